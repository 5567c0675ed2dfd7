//! What the tests share.

pub(crate) mod cells;
pub(crate) mod random;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use overhand_sdk::arrow::array::{ArrayRef, RecordBatch};
use overhand_sdk::arrow::util::display::{ArrayFormatter, FormatOptions};
use overhand_sdk::{Error, Result};

/// A batch of nullable columns: `batch!("a" => Int32Array::from(vec![1]))`.
macro_rules! batch {
    ($($name:expr => $array:expr),* $(,)?) => {
        overhand_sdk::arrow::array::RecordBatch::try_from_iter_with_nullable(
            [$(($name, $crate::support::array($array), true)),*]
        ).unwrap()
    };
}
pub(crate) use batch;

pub(crate) fn array(array: impl overhand_sdk::arrow::array::Array + 'static) -> ArrayRef {
    overhand_sdk::arrow::array::make_array(Arc::new(array).to_data())
}

pub(crate) fn data_file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("data").join(name)
}

#[cfg(feature = "all-crates")]
pub(crate) async fn read(input: impl Into<overhand_sdk::Input>) -> Result<Vec<RecordBatch>> {
    overhand_cli::registry().open(input).await?.scan().build()?.collect().await
}

/// Each row as `a|b|c`, with `NULL` for null.
pub(crate) fn lines(batches: &[RecordBatch]) -> Vec<String> {
    let options = FormatOptions::new().with_null("NULL");
    let mut lines = Vec::new();
    for batch in batches {
        let columns: Vec<_> =
            batch.columns().iter().map(|c| ArrayFormatter::try_new(c, &options).unwrap()).collect();
        let line =
            |row| columns.iter().map(|column| column.value(row).to_string()).collect::<Vec<_>>().join("|");
        lines.extend((0..batch.num_rows()).map(line));
    }
    lines
}

pub(crate) fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}

pub(crate) fn row_count(batches: &[RecordBatch]) -> usize {
    batches.iter().map(RecordBatch::num_rows).sum()
}

/// Every file under `folder`, relative to it and in order, but for the empty records of commit logs.
pub(crate) fn files_in(folder: &Path) -> Vec<String> {
    let (mut files, mut pending) = (Vec::new(), vec![folder.to_owned()]);
    while let Some(path) = pending.pop() {
        match std::fs::read_dir(&path) {
            Ok(entries) => pending.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) if is_log_record(&path) => {}
            Err(_) if path.exists() => files.push(path.strip_prefix(folder).unwrap().display().to_string()),
            Err(_) => {}
        }
    }
    sorted(files)
}

fn is_log_record(path: &Path) -> bool {
    path.parent().is_some_and(|folder| folder.ends_with("_overhand-log"))
        && path.metadata().is_ok_and(|file| file.len() == 0)
}

/// The error of `outcome`, which must say each of `phrases`.
#[track_caller]
pub(crate) fn fails<T>(outcome: Result<T>, phrases: &[&str]) -> Error {
    let Err(error) = outcome else { panic!("expected an error with {phrases:?}") };
    for phrase in phrases {
        assert!(error.to_string().contains(phrase), "`{phrase}` is not in: {error}");
    }
    error
}
