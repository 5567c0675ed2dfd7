//! `Dataset`, as an ETL author uses it.

mod barrier;
mod broadcast;
mod checkpoint;
mod checkpoint_writers;
mod columns;
mod export;
mod faults;
mod fingerprint;
mod golden;
mod history;
mod join;
mod limit_by;
mod live;
mod persist;
mod pipe;
mod recovery;
mod reuse;
mod simulation;
mod steps;
mod top;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use overhand_sdk::Table;
use overhand_sdk::arrow::array::{Int64Array, StringArray};
use overhand_shuffle::{Dataset, MemoryBudget, Result, Session, SessionBuilder};
use tempfile::TempDir;

use crate::support::{batch, files_in, lines, sorted};

const ROWS: i64 = 60_000;

fn row(id: i64) -> (i64, i64, String) {
    (id, id * 7919 % 1000, format!("name {}", id * 31 % 7))
}

/// `id`, `key` and `name`, in six partitions.
fn table() -> Table {
    let part = |start: i64| {
        let rows = || (start..start + ROWS / 6).map(row);
        vec![batch!(
            "id" => Int64Array::from_iter_values(rows().map(|row| row.0)),
            "key" => Int64Array::from_iter_values(rows().map(|row| row.1)),
            "name" => StringArray::from_iter_values(rows().map(|row| row.2)),
        )]
    };
    let parts: Vec<_> = (0..6).map(|at| part(at * ROWS / 6)).collect();
    Table::from_batches(parts[0][0].schema(), parts)
}

fn session() -> (Session, TempDir) {
    session_with(|builder| builder)
}

fn session_with(change: impl FnOnce(SessionBuilder) -> SessionBuilder) -> (Session, TempDir) {
    let scratch = TempDir::new().unwrap();
    let builder = Session::builder(overhand_cli::registry()).memory(MemoryBudget::MIN).threads(3);
    (change(builder.scratch([scratch.path()])).build().unwrap(), scratch)
}

async fn rows(dataset: Result<Dataset>) -> Vec<String> {
    lines(&dataset.unwrap().collect().await.unwrap())
}

#[track_caller]
fn assert_all_rows(batches: &[overhand_sdk::arrow::array::RecordBatch]) {
    let expected = (0..ROWS).map(row).map(|(id, key, name)| format!("{id}|{key}|{name}"));
    assert!(sorted(lines(batches)) == sorted(expected.collect()), "other rows came back");
}

/// Counts the rows that pass through a step.
#[derive(Clone, Default)]
struct Meter(Arc<AtomicUsize>);

impl Meter {
    fn after(&self, dataset: Dataset) -> Dataset {
        let (meter, schema) = (self.clone(), dataset.schema());
        dataset.map_batches(schema, move |batch| {
            meter.0.fetch_add(batch.num_rows(), Ordering::Relaxed);
            Ok(batch)
        })
    }

    /// The rows since the last call.
    fn take(&self) -> i64 {
        self.0.swap(0, Ordering::Relaxed) as i64
    }
}

fn files_named(folder: &Path, part: &str) -> Vec<PathBuf> {
    files_in(folder).iter().filter(|name| name.contains(part)).map(|name| folder.join(name)).collect()
}

/// Flips a bit `thousandths` of the way through a file, in place.
fn flip(path: &Path, thousandths: u64) -> std::io::Result<()> {
    use std::os::unix::fs::FileExt;
    let (file, mut byte) = (std::fs::File::options().read(true).write(true).open(path)?, [0]);
    let at = file.metadata()?.len() * thousandths / 1000;
    file.read_exact_at(&mut byte, at)?;
    file.write_all_at(&[byte[0] ^ 4], at)
}
