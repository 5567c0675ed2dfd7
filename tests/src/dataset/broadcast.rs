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

#[tokio::test]
async fn a_join_reads_only_the_columns_that_a_later_step_needs() {
    let (session, _scratch) = session_with(|builder| builder);
    let side = |batch: overhand_sdk::arrow::array::RecordBatch| {
        session.table(Table::from_batches(batch.schema(), vec![vec![batch]]))
    };
    let column = |values: [i64; 3]| Int64Array::from_iter_values(values);
    let narrow = overhand_sdk::arrow::array::Int32Array::from(vec![1, 2, 9]);
    let sales = side(batch!("spare" => column([0; 3]), "item" => narrow, "sold" => column([10, 20, 90])));
    let items =
        side(batch!("item" => column([1, 2, 3]), "unused" => column([0; 3]), "shop" => column([7, 8, 7])));
    let shops =
        side(batch!("id" => column([7, 8, 6]), "idle" => column([0; 3]), "town" => column([70, 80, 60])));
    let joined = sales.rename("sold", "amount").unwrap().join(items, ["item"], JoinKind::Full).unwrap();
    let chosen =
        joined.join(shops, [("shop", "id")], JoinKind::Inner).unwrap().select(["town", "amount"]).unwrap();
    let plan = chosen.explain().await.unwrap();
    assert!(["spare", "unused", "idle"].iter().all(|name| !plan.contains(name)), "{plan}");
    assert!(
        plan.contains("item, sold") && plan.contains("item, shop") && plan.contains("id, town"),
        "{plan}"
    );
    assert_eq!(crate::support::sorted(super::rows(Ok(chosen)).await), ["70|10", "70|NULL", "80|20"]);
}

#[tokio::test]
async fn keys_at_the_ends_of_their_type_find_their_partners_and_no_others() {
    let (session, _scratch) = session_with(|builder| builder);
    let side = |values: Vec<Option<i64>>| {
        let rows = batch!("key" => Int64Array::from(values));
        session.table(Table::from_batches(rows.schema(), vec![vec![rows]]))
    };
    let all = [i64::MIN, i64::MIN + 1, -1, 0, 1, i64::MAX - 1, i64::MAX];
    for small in [&all[..2], &all[2..5], &all[5..], &[i64::MIN, i64::MAX]] {
        let large = side(all.iter().copied().map(Some).chain([None]).collect());
        let joined = large.join(side(small.iter().copied().map(Some).collect()), ["key"], JoinKind::Inner);
        let expected = crate::support::sorted(Vec::from_iter(small.iter().map(i64::to_string)));
        assert_eq!(crate::support::sorted(super::rows(joined).await), expected);
    }
}
