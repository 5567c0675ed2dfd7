//! Readers and encoders cut batches by bytes, ask before they hold much, and say which budget would do.

use std::path::Path;
use std::sync::Arc;

use overhand_sdk::arrow::array::*;
use overhand_sdk::arrow::datatypes::{DataType, Field, Int64Type};
use overhand_sdk::size::{BATCH_BYTES, batch_size};
use overhand_sdk::{ErrorKind, Input, Output, Result};
use overhand_shuffle::{Event, History, Session};
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::properties::WriterProperties;

use super::parquet::foreign_file;
use super::{folder_of, write};
use crate::support::{batch, fails, read, row_count};

fn session(mib: usize) -> overhand_shuffle::SessionBuilder {
    Session::builder(overhand_connectors::registry()).memory(mib << 20)
}

async fn read_within(mib: usize, input: impl Into<Input>) -> Result<Vec<RecordBatch>> {
    session(mib).threads(2).build()?.read(input).await?.collect().await
}

/// Tiny values around 700 of 100 kB, of which `distinct` differ.
fn skewed(distinct: usize) -> StringArray {
    let value = |row: usize| {
        if (30_000..30_700).contains(&row) {
            format!("{:04}{}", row % distinct, "0".repeat(100_000))
        } else {
            "x".into()
        }
    };
    StringArray::from_iter_values((0..90_000).map(value))
}

#[track_caller]
fn assert_cut_by_bytes(batches: &[RecordBatch], expected: &dyn Array) {
    let held = |batch: &RecordBatch| {
        batch.column(0).to_data().buffers().iter().map(|buffer| buffer.len()).sum::<usize>()
    };
    assert!(
        batches.iter().all(|batch| batch_size(batch) <= 2 * BATCH_BYTES && held(batch) <= 4 * BATCH_BYTES)
    );
    assert!(batches.len() < 1500, "{} batches", batches.len());
    let columns = Vec::from_iter(batches.iter().map(|batch| batch.column(0).as_ref()));
    assert!(*overhand_sdk::arrow::compute::concat(&columns).unwrap() == *expected);
}

#[tokio::test]
async fn a_few_large_values_do_not_make_large_batches() {
    let folder = folder_of([]);
    let by_size = || WriterProperties::builder().set_write_batch_size(8);
    let in_lists = ListArray::new(
        Field::new_list_field(DataType::Utf8, true).into(),
        overhand_sdk::arrow::buffer::OffsetBuffer::from_repeated_length(1, 90_000),
        Arc::new(skewed(700)),
        None,
    );
    for (values, properties) in [
        (&skewed(700) as &dyn Array, by_size().set_dictionary_enabled(false)),
        (&skewed(2), by_size()),
        (&in_lists, by_size().set_dictionary_enabled(false)),
    ] {
        let rows = RecordBatch::try_from_iter([("s", make_array(values.to_data()))]).unwrap();
        // Beyond the free bytes, this budget has room for less than those values.
        assert_cut_by_bytes(
            &read_within(1, foreign_file(folder.path(), &rows, properties))
                .await
                .unwrap_or_else(|error| panic!("{}: {error}", values.data_type())),
            values,
        );
    }
    for name in ["t.csv", "t.jsonl"] {
        write(&[batch!("s" => skewed(700))], folder.path().join(name)).await.unwrap();
        let input = Input::new(folder.path().join(name)).option("infer_rows", 100);
        assert_cut_by_bytes(&read_within(1, input).await.unwrap(), &skewed(700));
    }
}

/// A file of one batch, or one page, of 80 MB.
fn large_file(folder: &Path, is_parquet: bool) -> std::path::PathBuf {
    let rows = batch!("n" => Int64Array::from_value(1, 10_000_000));
    if is_parquet {
        let one_page =
            WriterProperties::builder().set_dictionary_enabled(false).set_max_row_group_row_count(None);
        return foreign_file(
            folder,
            &rows,
            one_page
                .set_data_page_size_limit(1 << 30)
                .set_data_page_row_count_limit(1 << 30)
                .set_compression(parquet::basic::Compression::ZSTD(Default::default())),
        );
    }
    let file = std::fs::File::create(folder.join("t.arrow")).unwrap();
    let mut writer = overhand_sdk::arrow::ipc::writer::FileWriter::try_new(file, rows.schema_ref()).unwrap();
    writer.write(&rows).and_then(|()| writer.finish()).unwrap();
    folder.join("t.arrow")
}

#[tokio::test]
async fn what_cannot_fit_is_refused_with_a_budget_that_does() {
    for is_parquet in [false, true] {
        let folder = folder_of([]);
        let path = large_file(folder.path(), is_parquet);
        let error = fails(read_within(8, &path).await, &["t.", "77 MiB", "--memory"]);
        assert_eq!(error.kind(), ErrorKind::ResourceExhausted);
        let enough = error
            .hint()
            .unwrap()
            .split("--memory ")
            .nth(1)
            .unwrap()
            .split("MiB")
            .next()
            .unwrap()
            .parse()
            .unwrap();
        // Two such files fit only one after the other.
        let twice = Input::new(&path).and(&path);
        assert_eq!(
            session(enough).threads(2).build().unwrap().read(twice).await.unwrap().count().await.unwrap(),
            20_000_000
        );
        assert_eq!(row_count(&read_within(enough, Input::new(&path).and(&path)).await.unwrap()), 20_000_000);
    }
}

#[tokio::test]
async fn a_small_budget_runs_fewer_tasks_at_once() {
    for (mib, most) in [(64, 2), (400, 7)] {
        let folder = folder_of([]);
        let session = session(mib).threads(16).history(folder.path()).build().unwrap();
        let rows = batch!("n" => Int64Array::from(vec![1]));
        let table = overhand_sdk::Table::from_batches(rows.schema(), vec![vec![rows]; 64]);
        assert_eq!(row_count(&session.table(table).collect().await.unwrap()), 64);
        let history = History::new(folder.path());
        let events = history.job(&history.jobs().unwrap()[0].id).unwrap().events;
        assert!(events.iter().all(|event| !matches!(event, Event::Task(task) if task.thread >= most)));
        assert!(events.iter().any(|event| matches!(event, Event::Note { text, .. } if text.contains(&format!("room for {most} tasks")))));
    }
}

#[tokio::test]
async fn a_wide_table_is_written_and_read_in_bands() {
    let column = |at: i64| {
        (
            format!("c{at}"),
            Arc::new(Int64Array::from_iter_values((0..12_000).map(|row| row * 1000 + at))) as ArrayRef,
        )
    };
    let (rows, folder) = (RecordBatch::try_from_iter((0..600).map(column)).unwrap(), folder_of([]));
    let path = folder.path().join("t.parquet");
    write(std::slice::from_ref(&rows), Output::new(&path).option("compression", "none")).await.unwrap();
    let footer = ParquetMetaDataReader::new().parse_and_finish(&std::fs::File::open(&path).unwrap()).unwrap();
    assert_eq!(footer.num_row_groups(), 1);
    for batches in [read(&path).await.unwrap(), read_within(1, &path).await.unwrap()] {
        assert!(overhand_sdk::arrow::compute::concat_batches(rows.schema_ref(), &batches).unwrap() == rows);
    }
    let late = session(1)
        .build()
        .unwrap()
        .read(&path)
        .await
        .unwrap()
        .filter_sql("c599 = 11999599")
        .unwrap()
        .collect()
        .await
        .unwrap();
    assert_eq!(late[0]["c0"].as_primitive::<Int64Type>().values(), &[11_999_000]);
}
