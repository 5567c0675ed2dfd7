//! When a join's small side is broadcast, and how long its table lives.

use overhand_sdk::Table;
use overhand_sdk::arrow::array::Int64Array;
use overhand_shuffle::*;
use tempfile::TempDir;

use super::recovery::spoil;
use super::{Meter, ROWS, session_with, table};
use crate::support::batch;

fn numbers(session: &Session, name: &str, values: std::ops::Range<i64>) -> Dataset {
    let rows = batch!(name => Int64Array::from_iter_values(values));
    session.table(Table::from_batches(rows.schema(), vec![vec![rows]]))
}

/// The rows that it gives, and the rows in each of its shuffles.
async fn run(joined: &Dataset) -> (u64, Vec<u64>) {
    let report = joined.for_each(|_| Ok(())).await.unwrap();
    let rows = |shuffle: &ShuffleReport| shuffle.sizes.partitions().map(|size| size.rows).sum();
    (report.rows_written, report.shuffles.iter().map(rows).collect())
}

#[tokio::test]
async fn only_a_small_side_is_shuffled_where_the_kind_allows() {
    let (session, _scratch) = session_with(|builder| builder);
    let (large, small) = (|| session.table(table()), || numbers(&session, "key", 995..1005));
    let (alone, both) = (&[10][..], &[10, ROWS as u64][..]);
    for (left, right, kind, rows, shuffled) in [
        (large(), small(), JoinKind::Inner, 300, alone),
        (small(), large(), JoinKind::Inner, 300, alone),
        (large(), small(), JoinKind::Left, 60_000, alone),
        (small(), large(), JoinKind::Right, 60_000, alone),
        (large(), small(), JoinKind::Semi, 300, alone),
        (large(), small(), JoinKind::Anti, 59_700, alone),
        (small(), large(), JoinKind::Full, 60_005, both),
        (large(), small(), JoinKind::Right, 305, both),
        (small(), large(), JoinKind::Anti, 5, both),
    ] {
        let (found, sizes) = run(&left.join(right, ["key"], kind).unwrap()).await;
        assert_eq!((found, &crate::support::sorted(sizes)[..]), (rows, shuffled), "{kind}");
    }
}

#[tokio::test]
async fn both_are_shuffled_over_the_limit_or_if_the_large_side_cannot_be_read_again() {
    for (limit, small_rows, is_deterministic) in [(0, 10, true), (100_000, 5000, true), (100_000, 10, false)]
    {
        let (session, _scratch) = session_with(|builder| builder.broadcast_limit(limit));
        let large = Meter::default().after(session.table(table()));
        let large = if is_deterministic { large } else { large.non_deterministic().unwrap() };
        let joined = large.join(numbers(&session, "id", 0..small_rows), ["id"], JoinKind::Semi).unwrap();
        let (rows, shuffles) = run(&joined).await;
        assert_eq!((rows, shuffles.len()), (small_rows as u64, 2));
    }
}

#[tokio::test]
async fn the_table_goes_with_its_job_and_is_built_again_even_from_a_lost_shuffle() {
    let (budget, meter) = (MemoryBudget::new(64 << 20).unwrap(), Meter::default());
    // These blocks are too large to be served from what was read ahead before they were spoiled.
    let (session, scratch) = session_with(|builder| {
        builder.memory_pool(budget.clone()).broadcast_limit(1 << 20).serializer(Serializer::ArrowIpc)
    });
    let small = meter.after(numbers(&session, "id", 0..5000));
    let joined = session.table(table()).join(small, ["id"], JoinKind::Inner).unwrap();
    assert!(joined.explain().await.unwrap().contains("broadcast: input 2, if it fits in 1.0 MiB"));
    assert_eq!((run(&joined).await, meter.take(), budget.held()), ((5000, vec![5000]), 5000, 0));
    assert_eq!((run(&joined).await, meter.take(), budget.held()), ((5000, vec![]), 0, 0));
    spoil(scratch.path(), "data");
    assert_eq!((run(&joined).await.0, meter.take(), budget.held()), (5000, 5000, 0));
}

#[tokio::test]
async fn files_outside_the_range_of_the_small_sides_keys_are_skipped() {
    let ((session, _scratch), out) = (session_with(|builder| builder), TempDir::new().unwrap());
    session.table(table()).write(out.path()).await.unwrap();
    for (kind, written, is_pruned) in [(JoinKind::Inner, 20, true), (JoinKind::Anti, 59_980, false)] {
        let large = session.read(out.path()).await.unwrap();
        let joined = large.join(numbers(&session, "id", 9990..10_010), ["id"], kind).unwrap();
        let report = joined.for_each(|_| Ok(())).await.unwrap();
        assert_eq!((report.rows_written, report.rows_read < ROWS as u64), (written, is_pruned));
    }
}
