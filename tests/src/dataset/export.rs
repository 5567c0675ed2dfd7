//! A dataset as a table or a stream for others, and a checkpoint as a sink.

use overhand_sdk::arrow::ffi_stream::ArrowArrayStreamReader;
use overhand_sdk::conformance::Conformance;
use overhand_sdk::{Error, ErrorKind, Input, Output, SaveMode};
use overhand_shuffle::Checkpoints;

use super::{Meter, ROWS, assert_all_rows, session, table};

#[tokio::test]
async fn a_dataset_is_a_conforming_table_whose_shuffle_runs_once() {
    let ((session, _scratch), meter) = (session(), Meter::default());
    let shuffled =
        meter.after(session.table(table())).repartition_by(["key"]).unwrap().partitions(5).unwrap();
    let few = shuffled.clone().filter_sql("id < 300").unwrap().into_table();
    Conformance::new().cases(10).check_source(async || Ok(few.clone())).await.unwrap();
    let scan = shuffled.into_table().scan().build().unwrap();
    let plan = scan.plan().await.unwrap();
    assert_eq!((plan.splits.len(), plan.partitions, plan.partitioning), (5, Some(5), vec!["key".to_owned()]));
    assert_all_rows(&scan.collect().await.unwrap());
    assert!(meter.take() <= 2 * ROWS);
}

#[test]
fn a_c_stream_needs_no_runtime_and_passes_errors_on() {
    let (session, _scratch) = session();
    let sorted = session.table(table()).sort(["key"]).unwrap();
    let reader = ArrowArrayStreamReader::try_new(sorted.to_c_stream().unwrap()).unwrap();
    assert_all_rows(&reader.collect::<Result<Vec<_>, _>>().unwrap());
    let failing = sorted.clone().map_batches(sorted.schema(), |_| Err(Error::external("bad\0byte")));
    let error =
        ArrowArrayStreamReader::try_new(failing.to_c_stream().unwrap()).unwrap().next().unwrap().unwrap_err();
    assert!(error.to_string().contains("bad\\0byte"), "{error}");
}

#[tokio::test]
async fn a_blocking_reader_works_within_a_runtime() {
    let (session, _scratch) = session();
    let parts = session.table(table()).repartition(300).unwrap();
    assert_all_rows(&parts.to_reader().unwrap().collect::<Result<Vec<_>, _>>().unwrap());
}

#[tokio::test]
async fn a_checkpoint_is_written_through_its_sink_whole_or_not_at_all() {
    let ((session, _scratch), folder) = (session(), tempfile::tempdir().unwrap());
    let (rows, output) = (session.table(table()), Output::new(folder.path()).format("checkpoint"));
    assert_eq!(rows.write(output.clone()).await.unwrap().rows_written, ROWS as u64);
    for mode in [SaveMode::Error, SaveMode::Append] {
        assert_eq!(rows.write(output.clone().mode(mode)).await.unwrap_err().kind(), ErrorKind::AlreadyExists);
    }
    assert!(rows.write(output.clone().mode(SaveMode::Ignore)).await.unwrap().skipped);
    let files = crate::support::files_in(folder.path());
    let failing = rows.clone().filter_sql("9223372036854745807 + id > 0").unwrap();
    failing.write(output.clone().mode(SaveMode::Overwrite)).await.unwrap_err();
    assert_eq!(crate::support::files_in(folder.path()), files);
    assert_all_rows(&session.read(Input::new(folder.path())).await.unwrap().collect().await.unwrap());
    rows.limit(0).write(output.mode(SaveMode::Overwrite)).await.unwrap();
    assert_eq!(Checkpoints::new(&Default::default()).verify(folder.path()).await.unwrap().rows, 0);
}
