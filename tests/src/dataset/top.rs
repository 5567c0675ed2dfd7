//! A sort with a limit, against the first rows of the whole sort.

use std::sync::Arc;

use fastrand::Rng;
use overhand_sdk::Table;
use overhand_sdk::arrow::array::{Int64Array, RecordBatch};
use overhand_sdk::arrow::datatypes::Schema;
use overhand_shuffle::*;
use tempfile::TempDir;

use super::{Meter, ROWS, rows, session, session_with, table};
use crate::support::cells::rows_of;
use crate::support::{batch, random};

async fn with_report(dataset: Dataset) -> (Vec<RecordBatch>, JobReport) {
    let mut found = Vec::new();
    let report = dataset
        .for_each(|batch| {
            found.push(batch);
            Ok(())
        })
        .await
        .unwrap();
    (found, report)
}

#[tokio::test]
async fn the_rows_are_those_of_the_whole_sort_for_keys_of_any_type() {
    let (session, _scratch) = session();
    for seed in 0..150 {
        let random = &mut Rng::with_seed(seed);
        let schema = Arc::new(Schema::new(Vec::from(
            ["a", "b", "c"].map(|name| random::field(random, name, seed as usize % 2)),
        )));
        let parts = [[0, 30, 1], [20, 7, 40]]
            .map(|rows| Vec::from(rows.map(|rows| random::batch(random, &schema, rows))));
        let mut input = session.table(Table::from_batches(schema, parts.into()));
        if seed % 3 > 0 {
            // It skips rows by a filter, so it is asked for the keys first.
            input = input.local_checkpoint().await.unwrap();
        }
        let key = |name: &&str| {
            if random.bool() { SortKey::asc(*name) } else { SortKey::desc(*name) }
                .with_nulls_first(random.bool())
        };
        let keys = Vec::from_iter(["a", "b"][..1 + seed as usize / 2 % 2].iter().map(key));
        let (sort, count) =
            (|| input.clone().sort(keys.clone()).unwrap(), random::pick(random, &[0, 1, 2, 5, 13, 98, 200]));
        let (all, (first, report)) =
            (rows_of(&sort().collect().await.unwrap()), with_report(sort().limit(count)).await);
        assert!(
            rows_of(&first) == all[..count.min(all.len())],
            "seed {seed}: {keys:?} of {:?}",
            input.schema()
        );
        assert_eq!(report.shuffles.len(), 0);
    }
}

#[tokio::test]
async fn ties_keep_their_order_also_where_memory_is_short() {
    let budget = MemoryBudget::new(MemoryBudget::MIN).unwrap();
    let (session, _scratch) = session_with(|builder| builder.memory_pool(budget.clone()));
    for key in [SortKey::asc("name"), SortKey::desc("id"), SortKey::asc("key")] {
        let sort = || session.table(table()).sort([key.clone()]).unwrap().select(["id"]).unwrap();
        let all = rows(Ok(sort())).await;
        for count in [3, 9000, 50_000] {
            assert!(rows(Ok(sort().limit(count))).await == all[..count], "{count} by {key}");
        }
    }
    assert_eq!(budget.held(), 0);
}

#[tokio::test]
async fn the_input_is_read_once_for_all_actions() {
    let ((session, _scratch), meter) = (session(), Meter::default());
    let first = meter.after(session.table(table())).sort([SortKey::desc("id")]).unwrap().limit(2);
    assert!(first.explain().await.unwrap().contains("skipped: each task keeps its first 2 rows"));
    for read in [ROWS, 0] {
        assert_eq!(rows(first.clone().select(["id"])).await, ["59999", "59998"]);
        assert_eq!(meter.take(), read);
    }
}

#[tokio::test]
async fn of_parquet_only_the_files_with_the_first_rows_are_read_whole() {
    let ((session, _scratch), out) = (session(), TempDir::new().unwrap());
    let numbers = |part: i64| Int64Array::from_iter_values((0..1000).map(|row| row * 7 % 1000 + part * 1000));
    let parts = Vec::from_iter((0..4).map(|part| vec![batch!("a" => numbers(part), "b" => numbers(-part))]));
    session.table(Table::from_batches(parts[0][0].schema(), parts)).write(out.path()).await.unwrap();
    let first = session.read(out.path()).await.unwrap().sort([SortKey::desc("a")]).unwrap().limit(2);
    let (found, report) = with_report(first).await;
    assert_eq!(crate::support::lines(&found), ["3999|-2001", "3998|-2002"]);
    assert!(report.rows_read <= 1000, "{}", report.rows_read);
}

#[tokio::test]
async fn ties_in_the_first_key_are_ruled_out_by_the_next() {
    let ((session, _scratch), out) = (session(), TempDir::new().unwrap());
    let numbers = |step: i64| Int64Array::from_iter_values((0..4000).map(|row| row * step % 4000));
    let all = batch!("a" => numbers(2000), "b" => numbers(7), "c" => numbers(1));
    session.table(Table::from_batches(all.schema(), vec![vec![all]])).write(out.path()).await.unwrap();
    let keys = [SortKey::desc("a"), SortKey::asc("b")];
    let (found, report) =
        with_report(session.read(out.path()).await.unwrap().sort(keys).unwrap().limit(2)).await;
    assert_eq!(crate::support::lines(&found), ["2000|1|1143", "2000|3|3429"]);
    assert_eq!(report.rows_read, 2);
}
