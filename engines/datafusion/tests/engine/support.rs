//! TPC-H data and comparable rows. The cluster's tests use it too.

use std::path::{Path, PathBuf};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::prelude::{ParquetReadOptions, SessionContext};
use overhand_connectors::tpch_queries::{self, TABLES};
use overhand_datafusion::SessionContextExt;
use overhand_sdk::{Output, SaveMode};
use overhand_shuffle::Session;
use tokio::sync::OnceCell;

const SCALE: f64 = 0.01;

/// A folder of Parquet files for each table. The large ones have five.
pub(crate) async fn tpch_folder() -> &'static Path {
    static FOLDER: OnceCell<PathBuf> = OnceCell::const_new();
    let generate = async || {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(concat!("tpch-", env!("CARGO_CRATE_NAME")));
        let session = Session::new(overhand_cli::registry()).unwrap();
        for (at, table) in TABLES.iter().enumerate() {
            let rows = session.read(format!("tpch://{table}?scale={SCALE}")).await.unwrap();
            let rows = if at < 5 { rows.repartition(5).unwrap() } else { rows };
            rows.write(Output::new(folder.join(table)).mode(SaveMode::Overwrite)).await.unwrap();
        }
        folder
    };
    FOLDER.get_or_init(generate).await
}

pub(crate) async fn register_tpch(context: &SessionContext) {
    for table in TABLES {
        context.register_input(table, tpch_folder().await.join(table)).await.unwrap();
    }
}

/// Each query, with the rows that DataFusion gives with nothing of ours.
pub(crate) async fn stock_answers() -> &'static [(String, Vec<String>)] {
    static ANSWERS: OnceCell<Vec<(String, Vec<String>)>> = OnceCell::const_new();
    let compute = async || {
        let (stock, mut answers) = (SessionContext::new(), Vec::new());
        for table in TABLES {
            let path = tpch_folder().await.join(table);
            stock
                .register_parquet(table, path.to_str().unwrap(), ParquetReadOptions::default())
                .await
                .unwrap();
        }
        for query in tpch_queries::all(SCALE) {
            let answer = rows(&stock, &query).await;
            answers.push((query, answer));
        }
        assert!(answers.len() == 22 && answers.iter().all(|(_, rows)| !rows.is_empty()));
        answers
    };
    ANSWERS.get_or_init(compute).await
}

pub(crate) async fn assert_stock_answers(context: &SessionContext) {
    for ((query, answer), number) in stock_answers().await.iter().zip(1..) {
        assert_eq!(rows(context, query).await, *answer, "query {number}");
    }
}

pub(crate) fn lines(batches: &[RecordBatch]) -> Vec<String> {
    let (options, mut lines) = (FormatOptions::default().with_null("NULL"), Vec::new());
    for batch in batches {
        let columns: Vec<_> =
            batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options).unwrap()).collect();
        let line = |row| Vec::from_iter(columns.iter().map(|column| column.value(row).to_string())).join("|");
        lines.extend((0..batch.num_rows()).map(line));
    }
    lines
}

pub(crate) async fn try_rows(context: &SessionContext, sql: &str) -> datafusion::error::Result<Vec<String>> {
    Ok(lines(&context.sql(sql).await?.collect().await?))
}

pub(crate) async fn rows(context: &SessionContext, sql: &str) -> Vec<String> {
    try_rows(context, sql).await.unwrap_or_else(|error| panic!("{sql}\n{error}"))
}

pub(crate) async fn text(context: &SessionContext, sql: &str) -> String {
    rows(context, sql).await.join("\n")
}

pub(crate) async fn error_of(context: &SessionContext, sql: &str) -> String {
    try_rows(context, sql).await.unwrap_err().to_string()
}

/// At any depth. Files may come and go meanwhile.
pub(crate) fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

/// Waits for what happens in the background. The deadline only ends a test that would hang.
pub(crate) async fn eventually(what: &str, holds: impl Fn() -> bool) {
    for _ in 0..12_000 {
        if holds() {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    panic!("never: {what}");
}

#[track_caller]
pub(crate) fn assert_has(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "`{phrase}` is not in:\n{text}");
    }
}
