//! Files, stores and PostgreSQL.

mod commit;
mod conformance;
mod csv;
mod csv_splits;
mod folders;
mod json_lines;
mod outputs;
mod parquet;
mod parquet_pages;
mod parquet_pushdown;
mod partitions;
mod postgres;
mod s3_server;
mod stores;
mod writes;

use std::path::PathBuf;

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::{Output, Registry, Result, Table};
use overhand_shuffle::{JobReport, Session};
use tempfile::TempDir;

/// A folder with these files in it.
fn folder_of<const N: usize>(files: [(&str, &[u8]); N]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, bytes) in files {
        let path: PathBuf = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }
    folder
}

/// Writes each of `parts` as a partition.
async fn write_with(registry: Registry, parts: &[RecordBatch], output: Output) -> Result<JobReport> {
    let table = Table::from_batches(parts[0].schema(), parts.iter().map(|part| vec![part.clone()]).collect());
    Session::new(registry)?.table(table).write(output).await
}

async fn write(parts: &[RecordBatch], output: impl Into<Output>) -> Result<JobReport> {
    write_with(overhand_connectors::registry(), parts, output.into()).await
}
