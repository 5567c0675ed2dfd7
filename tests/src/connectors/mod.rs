//! Files, stores and databases.

mod cassandra;
mod commit;
mod conformance;
mod csv;
mod csv_layouts;
mod csv_splits;
mod damage;
mod databases;
mod folders;
mod json;
mod json_files;
mod lake;
mod memory;
mod mongodb;
mod mysql;
mod outputs;
mod own_files;
mod parquet;
mod parquet_flat;
mod parquet_meaning;
mod parquet_pages;
mod parquet_pushdown;
mod partitions;
mod postgres;
mod redis;
mod round_trip;
mod s3_server;
mod stores;
mod streams;
mod text;
mod writes;

use std::path::PathBuf;

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::{Input, Location, Output, Registry, Result, Table, parse_schema};
use overhand_shuffle::{JobReport, Session};
use tempfile::TempDir;

use crate::support::lines;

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

/// What opening and scanning a table gives.
#[derive(Debug, PartialEq)]
struct Seen {
    /// As `a BIGINT, b TEXT`.
    columns: String,
    /// As `1|x 2|y`.
    rows: String,
    warnings: String,
}

/// Reads `location`. The option `schema` stands for a given one.
async fn look_at(location: impl Into<Location>, options: &[(&str, &str)]) -> Result<Seen> {
    let input = options.iter().fold(Input::new(location), |input, (key, value)| match *key {
        "schema" => input.schema(parse_schema(value).unwrap()),
        _ => input.option(key, value),
    });
    let table = overhand_connectors::registry().open(input).await?;
    Ok(Seen {
        columns: overhand_sdk::types::describe_columns(table.schema().fields()),
        rows: lines(&table.scan().build()?.collect().await?).join(" "),
        warnings: table.warnings().join("\n"),
    })
}

/// As [`look_at`], for one file called `name`.
async fn look(name: &str, bytes: impl AsRef<[u8]>, options: &[(&str, &str)]) -> Result<Seen> {
    let folder = folder_of([(name, bytes.as_ref())]);
    look_at(folder.path().join(name), options).await
}

impl Seen {
    #[track_caller]
    fn is(&self, columns: &str, rows: &str) -> &Self {
        assert_eq!((self.columns.as_str(), self.rows.as_str()), (columns, rows));
        self
    }

    /// With no phrases, it must have no warning.
    #[track_caller]
    fn warns(&self, phrases: &[&str]) {
        let has_all = phrases.iter().all(|phrase| self.warnings.contains(phrase));
        assert!(has_all && phrases.is_empty() == self.warnings.is_empty(), "{phrases:?}: {self:?}");
    }
}

/// Writes each of `parts` as a partition.
async fn write_with(registry: Registry, parts: &[RecordBatch], output: Output) -> Result<JobReport> {
    let table = Table::from_batches(parts[0].schema(), parts.iter().map(|part| vec![part.clone()]).collect());
    Session::new(registry)?.table(table).write(output).await
}

async fn write(parts: &[RecordBatch], output: impl Into<Output>) -> Result<JobReport> {
    write_with(overhand_connectors::registry(), parts, output.into()).await
}
