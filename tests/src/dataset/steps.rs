//! The steps of a dataset, and how its jobs end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use overhand_sdk::arrow::array::{AsArray, Int64Array, RecordBatch};
use overhand_sdk::arrow::datatypes::{Int64Type, SchemaRef};
use overhand_sdk::futures::{StreamExt, stream};
use overhand_sdk::{Table, TableScan};
use overhand_shuffle::*;
use tempfile::TempDir;
use tokio::sync::Notify;

use super::{ROWS, row, rows, session, session_with, table};
use crate::support::{batch, fails, files_in, lines, read, row_count, sorted};

#[tokio::test]
async fn a_chain_of_steps_matches_a_plain_computation() {
    let mut expected = BTreeMap::<String, (i64, i64)>::new();
    for (id, _, name) in (0..ROWS).map(row).filter(|row| row.1 < 500) {
        let (total, count) = expected.entry(name).or_default();
        (*total, *count) = (*total + 2 * id, *count + 1);
    }
    let expected: Vec<_> =
        expected.iter().rev().map(|(name, (total, n))| format!("{name}|{total}|{n}")).collect();

    let (session, scratch) = session();
    let kept = session.table(table()).filter_sql("key < 500").unwrap().select(["name", "id"]).unwrap();
    let schema = kept.schema();
    let doubled = kept.map_batches(schema, |batch| {
        let ids: Int64Array = batch["id"].as_primitive::<Int64Type>().unary(|id| 2 * id);
        Ok(RecordBatch::try_new(batch.schema(), vec![batch["name"].clone(), Arc::new(ids)])?)
    });
    let grouped = doubled.repartition(5).unwrap().group_by(["name"], [sum("id"), count_rows()]).unwrap();
    assert_eq!(rows(grouped.sort([SortKey::desc("name")])).await, expected);
    assert_eq!(files_in(scratch.path()), [""; 0]);
}

#[tokio::test]
async fn a_sort_is_total_across_its_parts() {
    let mut expected: Vec<_> = (0..ROWS).map(row).collect();
    expected.sort_by_key(|(id, key, _)| (*key, -id));
    let expected: Vec<_> = expected.iter().map(|(id, key, name)| format!("{id}|{key}|{name}")).collect();

    let ((session, _scratch), out) = (session(), TempDir::new().unwrap());
    let ordered = session.table(table()).sort([SortKey::asc("key"), SortKey::desc("id")]).unwrap();
    for (name, partitions) in [("four", 4), ("one.parquet", 3)] {
        let report =
            ordered.clone().partitions(partitions).unwrap().write(out.path().join(name)).await.unwrap();
        assert_eq!((report.rows_read, report.rows_written), (ROWS as u64, ROWS as u64));
        assert!(lines(&read(out.path().join(name)).await.unwrap()) == expected, "{name}");
    }
    assert_eq!(files_in(&out.path().join("four")).len(), 5);
    assert_eq!(rows(Ok(ordered.limit(3))).await, expected[..3]);
}

#[tokio::test]
async fn parts_are_numbered_by_sparks_hash_and_the_count_decides_the_writer() {
    let (session, _scratch) = session();
    for (partitions, writer) in [(200, HandleKind::BypassMergeSort), (201, HandleKind::Serialized)] {
        let out = TempDir::new().unwrap();
        let shuffled =
            session.table(table()).repartition_by(["name"]).unwrap().partitions(partitions).unwrap();
        let report = shuffled.write(out.path()).await.unwrap();
        assert_eq!(report.shuffles[0].writer.kind, writer);
        let mut found = 0;
        for name in files_in(out.path()).iter().filter(|name| name.starts_with("part-")) {
            for batch in read(out.path().join(name)).await.unwrap() {
                let hashes = HashPartitioner::new(["name"], partitions).hashes(&batch).unwrap();
                assert!(
                    hashes
                        .iter()
                        .all(|hash| format!("{:05}", hash.rem_euclid(partitions as i32)) == name[5..10])
                );
                found += batch.num_rows();
            }
        }
        assert_eq!(found, ROWS as usize);
    }
}

#[tokio::test]
async fn with_no_count_small_partitions_are_joined_and_a_rebalance_divides_a_hot_one() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut part = |_| {
        vec![batch!(
            "key" => Int64Array::from_iter_values((0..50_000).map(|row| if row % 10 == 0 { row } else { -1 })),
            "noise" => Int64Array::from_iter_values((0..50_000).map(|_| random.i64(..))),
        )]
    };
    let parts: Vec<_> = (0..8).map(&mut part).collect();
    let session = Session::builder(overhand_cli::registry()).threads(8).build().unwrap();
    let all = session.table(Table::from_batches(parts[0][0].schema(), parts));
    for (shuffled, parts_with_hot_key) in
        [(all.clone().repartition_by(["key"]), 1..2), (all.rebalance_by(["key"]), 4..9)]
    {
        let out = TempDir::new().unwrap();
        assert_eq!(shuffled.unwrap().write(out.path()).await.unwrap().rows_written, 400_000);
        let (files, mut hot) = (files_in(out.path()), 0);
        for name in &files[1..] {
            let batches = read(out.path().join(name)).await.unwrap();
            hot += usize::from(
                batches.iter().any(|batch| batch["key"].as_primitive::<Int64Type>().values().contains(&-1)),
            );
        }
        assert!(files.len() < 14 && parts_with_hot_key.contains(&hot), "{hot} of {files:?}");
    }
}

#[tokio::test]
async fn distinct_and_whole_table_aggregates() {
    let (session, _scratch) = session();
    let all = session.table(table());
    let names = rows(all.clone().select(["name"]).unwrap().distinct()).await;
    assert_eq!(sorted(names), (0..7).map(|n| format!("name {n}")).collect::<Vec<_>>());
    assert_eq!(rows(all.clone().aggregate([count_rows(), max("id")])).await, ["60000|59999"]);
    assert_eq!(
        rows(all.filter_sql("id < 0").unwrap().aggregate([count_rows(), max("id")])).await,
        ["0|NULL"]
    );
}

#[tokio::test]
async fn a_filter_does_not_move_ahead_of_a_limit() {
    let (session, _scratch) = session();
    let first = session.table(table()).select(["id"]).unwrap().limit(3);
    assert_eq!(rows(first.filter_sql("id > 1")).await, ["2"]);
}

#[tokio::test]
async fn steps_are_lazy_but_check_their_names_at_once() {
    let ((session, _scratch), calls) = (session(), Arc::new(AtomicUsize::new(0)));
    let (all, counter) = (session.table(table()), calls.clone());
    let counted = all.clone().map_batches(all.schema(), move |batch| {
        counter.fetch_add(1, Ordering::Relaxed);
        Ok(batch)
    });
    let shuffled = counted.repartition_by(["key"]).unwrap();
    assert!(shuffled.explain().await.unwrap().contains("writer: bypass"));
    assert_eq!(calls.load(Ordering::Relaxed), 0);
    assert_eq!(row_count(&shuffled.collect().await.unwrap()), ROWS as usize);

    fails(all.clone().sort(["nme"]), &["`name`"]);
    fails(all.clone().repartition_by(["ky"]), &["`key`"]);
    fails(all.clone().group_by(["key"], [sum("name")]), &["sum(name)", "not a number"]);
    fails(all.partitions(3), &["after a shuffle"]);
}

#[tokio::test]
async fn a_failure_or_panic_in_a_function_leaves_nothing() {
    let ((session, scratch), out) = (session(), TempDir::new().unwrap());
    let shuffled = session.table(table()).repartition(8).unwrap();
    for panics in [false, true] {
        let calls = AtomicUsize::new(0);
        let failing = shuffled.clone().map_batches(shuffled.schema(), move |batch| {
            match calls.fetch_add(1, Ordering::Relaxed) {
                5 if panics => panic!("boom"),
                5 => Err(Error::external("boom")),
                _ => Ok(batch),
            }
        });
        fails(failing.write(out.path().join("t")).await, &["boom"]);
        assert_eq!(std::fs::read_dir(out.path()).unwrap().count(), 0);
        assert_eq!(files_in(scratch.path()), [""; 0]);
    }
}

/// Its first partition has rows, and its second never answers.
struct Stalling(RecordBatch, Arc<Notify>);

#[async_trait]
impl TableScan for Stalling {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn partitions(&self) -> usize {
        2
    }

    async fn scan(&self, partition: usize) -> Result<BatchStream> {
        if partition == 0 {
            return Ok(stream::iter([Ok(self.0.clone())]).boxed());
        }
        self.1.notify_one();
        Ok(stream::pending().boxed())
    }
}

#[tokio::test]
async fn cancelling_stops_a_job_that_waits_for_its_source() {
    let ((session, scratch), out, stalled) = (session(), TempDir::new().unwrap(), Arc::new(Notify::new()));
    let source = Table::from_scan(Stalling(batch!("n" => Int64Array::from(vec![1])), stalled.clone()));
    let shuffled = session.table(source).repartition(2).unwrap();
    let cancel = async {
        stalled.notified().await;
        session.cancel();
    };
    let (outcome, ()) = tokio::join!(shuffled.write(out.path().join("t")), cancel);
    assert_eq!(fails(outcome, &[]).kind(), ErrorKind::Cancelled);
    assert_eq!((files_in(scratch.path()), files_in(out.path())), (vec![], vec![]));
}

/// The runtime has one thread. Were the functions run on it, neither could see the other or the timer.
#[tokio::test]
async fn tasks_run_side_by_side_and_leave_the_runtime_free() {
    let (session, _scratch) = session_with(|builder| builder.memory(128 << 20));
    let timer_fired = Arc::new(std::sync::OnceLock::new());
    let (all, barrier, waited_for) =
        (session.table(table()), std::sync::Barrier::new(3), timer_fired.clone());
    let blocking = all.clone().map_batches(all.schema(), move |batch| {
        barrier.wait();
        waited_for.wait();
        Ok(batch)
    });
    let timer = async {
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        timer_fired.set(()).unwrap();
    };
    let counted = blocking.repartition(1).unwrap();
    let (batches, ()) = tokio::join!(counted.collect(), timer);
    assert_eq!(row_count(&batches.unwrap()), ROWS as usize);
}

#[tokio::test]
async fn a_scan_that_few_rows_pass_is_still_shared_among_tasks() {
    let ((session, _scratch), out) = (session(), tempfile::TempDir::new().unwrap());
    let part = vec![crate::support::batch!("a" => Int64Array::from_iter_values(0..100_000))];
    session.table(Table::from_batches(part[0].schema(), vec![part; 3])).write(out.path()).await.unwrap();
    let few = session.read(out.path()).await.unwrap().filter_sql("a < 1").unwrap();
    assert_eq!(few.into_table().scan().build().unwrap().plan().await.unwrap().splits.len(), 3);
}
