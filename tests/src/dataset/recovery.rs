//! Failed tasks and lost blocks.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering};

use overhand_sdk::arrow::array::{Int64Array, RecordBatch};
use overhand_shuffle::*;
use tempfile::TempDir;

use super::{Meter, ROWS, assert_all_rows, files_named, flip, session_with, table};
use crate::support::{fails, read};

/// Runs `act` as the batch with this number, counted from 0, passes.
pub(super) fn at_batch(
    dataset: Dataset,
    act: impl Fn(usize) -> Result<()> + Send + Sync + 'static,
) -> Dataset {
    let (seen, schema) = (AtomicUsize::new(0), dataset.schema());
    dataset.map_batches(schema, move |batch| act(seen.fetch_add(1, Ordering::Relaxed)).map(|()| batch))
}

/// One thread, and blocks too large to be served from what was read ahead before they were spoiled.
pub(super) fn session() -> (Session, TempDir) {
    session_with(|builder| builder.threads(1).serializer(Serializer::ArrowIpc))
}

pub(super) fn passing() -> Result<()> {
    Err(Error::new(ErrorKind::Io, "the line dropped").with_retryable(true))
}

/// Damages the first file whose name has `part`. An open file would outlive its deletion.
pub(super) fn spoil(scratch: &Path, part: &str) {
    let file =
        files_named(scratch, part).into_iter().find(|file| file.extension().unwrap() != "index").unwrap();
    std::fs::File::options().write(true).open(file).unwrap().set_len(1).unwrap();
}

#[tokio::test]
async fn a_passing_failure_is_retried_a_bounded_number_of_times() {
    let ((session, _scratch), out) =
        (session_with(|builder| builder.threads(1).attempts(3)), TempDir::new().unwrap());
    let flaky = |rows| at_batch(rows, |seen| if matches!(seen, 1 | 2) { passing() } else { Ok(()) });
    let report =
        flaky(flaky(session.table(table())).repartition(2).unwrap()).write(out.path()).await.unwrap();
    assert_eq!(report.task_retries, 4);
    assert_all_rows(&read(out.path()).await.unwrap());

    let meter = Meter::default();
    fails(
        at_batch(meter.after(session.table(table())), |_| passing()).count().await,
        &["after 3 attempts", "line dropped"],
    );
    assert_eq!(meter.take(), 3 * ROWS / 6);
    fails(
        at_batch(meter.after(session.table(table())), |_| Err(Error::external("boom"))).count().await,
        &["boom"],
    );
    assert_eq!(meter.take(), ROWS / 6);
}

#[tokio::test]
async fn a_lost_block_reruns_only_its_map() {
    let ((session, scratch), meter) = (session(), Meter::default());
    let first = meter.after(session.table(table())).repartition_by(["key"]).unwrap().partitions(4).unwrap();
    let second = first.repartition_by(["id"]).unwrap().partitions(3).unwrap();
    second.count().await.unwrap();
    meter.take();

    flip(&files_named(scratch.path(), "shuffle_1_2_0.data")[0], 500).unwrap();
    assert_all_rows(&second.collect().await.unwrap());
    assert_eq!(meter.take(), 0);

    spoil(scratch.path(), "shuffle_1_1_");
    spoil(scratch.path(), "shuffle_0_4_");
    let report = second.write("memory://out").await.unwrap();
    assert_eq!((report.maps_rerun, report.rows_written, meter.take()), (2, ROWS as u64, ROWS / 6));
}

#[tokio::test]
async fn rows_that_are_lost_again_and_again_end_the_job() {
    let (session, scratch) = session();
    let folder = scratch.path().to_owned();
    let shuffled = session.table(table()).repartition_by(["key"]).unwrap().partitions(1).unwrap();
    let doomed = shuffled.clone().map_partitions(shuffled.schema(), move |batches| {
        spoil(&folder, "shuffle_0_0_");
        batches
    });
    assert_eq!(fails(doomed.count().await, &["shuffle 0, map 0", "damaged"]).kind(), ErrorKind::FetchFailed);
}

#[tokio::test]
async fn a_lost_cached_block_is_computed_from_its_lineage() {
    let ((session, scratch), meter) = (session(), Meter::default());
    let cached = meter.after(session.table(table())).persist(StorageLevel::DISK_ONLY).unwrap();
    cached.count().await.unwrap();
    let files = files_named(scratch.path(), "cache_");
    std::fs::remove_file(&files[0]).unwrap();
    flip(&files[3], 700).unwrap();
    assert_all_rows(&cached.collect().await.unwrap());
    assert_eq!((meter.take(), files_named(scratch.path(), "cache_").len()), (ROWS + 2 * ROWS / 6, 6));
}

/// Sends each row to a partition that differs each time it is computed.
fn scattered(rows: Dataset, level: Option<StorageLevel>) -> Result<Dataset> {
    let (next, schema) =
        (AtomicI64::new(0), overhand_sdk::parse_schema("id BIGINT, key BIGINT, name TEXT, salt BIGINT")?);
    let salted = rows.map_batches(schema.clone(), move |batch| {
        let start = next.fetch_add(batch.num_rows() as i64, Ordering::Relaxed);
        let salt = Int64Array::from_iter_values(start..start + batch.num_rows() as i64);
        Ok(RecordBatch::try_new(schema.clone(), [batch.columns(), &[Arc::new(salt)]].concat())?)
    });
    let salted = level.into_iter().try_fold(salted.non_deterministic()?, Dataset::persist)?;
    salted.repartition_by(["salt"])?.partitions(4)?.select(["id", "key", "name"])
}

#[tokio::test]
async fn where_a_rerun_could_change_rows_all_that_depends_on_it_runs_again() {
    type Deal = fn(Dataset) -> Result<Dataset>;
    let cases: [(Deal, &[&str]); 3] = [
        (|rows| rows.repartition(4), &["shuffle_0_1_"]),
        (|rows| scattered(rows, None), &["shuffle_0_1_"]),
        (|rows| scattered(rows, Some(StorageLevel::DISK_ONLY)), &["shuffle_0_1_", "cache_0_1_"]),
    ];
    for (deal, lost) in cases {
        let ((session, scratch), meter, out) = (session(), Meter::default(), TempDir::new().unwrap());
        let folder = scratch.path().to_owned();
        // By then some partitions of the next stage are complete.
        let losing = at_batch(deal(meter.after(session.table(table()))).unwrap(), move |seen| {
            lost.iter().filter(|_| seen == 4).for_each(|part| spoil(&folder, part));
            Ok(())
        });
        losing.repartition_by(["key"]).unwrap().write(out.path()).await.unwrap();
        assert_all_rows(&read(out.path()).await.unwrap());
        assert_eq!(meter.take(), 2 * ROWS);
    }
}

#[tokio::test]
async fn a_stream_goes_on_from_its_last_row_or_fails() {
    for has_fixed_order in [true, false] {
        let (session, scratch) = session();
        let (all, mut found) = (session.table(table()), Vec::new());
        let all = if has_fixed_order { all } else { Meter::default().after(all) };
        let keep = |batch| {
            if found.is_empty() {
                spoil(scratch.path(), "shuffle_0_5_");
            }
            found.push(batch);
            Ok(())
        };
        let outcome = all.repartition_by(["key"]).unwrap().partitions(1).unwrap().for_each(keep).await;
        match has_fixed_order {
            true => {
                assert_eq!(outcome.unwrap().maps_rerun, 1);
                assert_all_rows(&found);
            }
            false => _ = fails(outcome, &["map 5", "handed over already"]),
        }
    }
}
