//! Finding sources, and what may travel or be shown.

use overhand_cli::registry;
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{Input, Output, Split, parse_schema};

use crate::support::{fails, read, row_count};

#[tokio::test]
async fn a_source_is_found_by_name_scheme_extension_or_content() {
    let folder = tempfile::tempdir().unwrap();
    let (data, other) = (folder.path().join("data"), folder.path().join("rows.txt"));
    std::fs::create_dir(&data).unwrap();
    for file in [&data.join("a.CSV"), &other] {
        std::fs::write(file, "n\n1\n").unwrap();
    }
    assert_eq!(row_count(&read("TPCH://region").await.unwrap()), 5);
    for input in [Input::new(data.join("a.CSV")), Input::new(&data), Input::new(&other).format("Csv")] {
        assert_eq!(row_count(&read(input).await.unwrap()), 1);
    }
    fails(read(&other).await, &["cannot tell the format", "csv", "parquet", "tpch"]);
}

#[tokio::test]
async fn a_mistyped_name_gets_the_nearest_one() {
    fails(read(Input::new("a.csv").format("parqet")).await, &["parqet", "`parquet`"]);
    fails(read(Input::new("a.csv").option("delimeter", ";")).await, &["delimeter", "`delimiter`"]);
    fails(registry().sink(&Output::new("a").option("compresion", "zstd")).await, &["`compression`"]);
    let table = registry().open("tpch://region").await.unwrap();
    fails(table.scan().select(["r_nme"]).build(), &["r_nme", "`r_name`"]);
}

#[tokio::test]
async fn a_source_with_its_own_schema_refuses_another() {
    let input = Input::new("tpch://region").schema(parse_schema("id BIGINT").unwrap());
    fails(read(input).await, &["schema of its own"]);
}

#[tokio::test]
async fn secrets_stay_out_of_errors_and_debug_output() {
    let input = Input::new("s3://key:hunter2@bucket/a.csv?token=hunter2").option("skip_lines", "hunter2");
    let shown = format!("{input:?} {:?}", fails(read(input.clone()).await, &["s3://bucket/", "credentials"]));
    assert!(!shown.contains("hunter2"), "{shown}");
}

#[tokio::test]
async fn a_split_can_be_read_by_the_same_table_opened_elsewhere() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.csv"), "n\n1\n").unwrap();
    std::fs::write(folder.path().join("b.csv"), "n\n2\n3\n").unwrap();
    let scan = async || registry().open(folder.path()).await.unwrap().scan().build().unwrap();
    let sent = serde_json::to_string(&scan().await.plan().await.unwrap().splits[1]).unwrap();

    let split: Split = serde_json::from_str(&sent).unwrap();
    let batches: Vec<_> = scan().await.read(&split).await.unwrap().try_collect().await.unwrap();
    assert_eq!(row_count(&batches), 2);
}

#[test]
fn a_working_source_takes_at_most_25_lines() {
    let program = include_str!("../../../examples/examples/connector.rs");
    let source = program.split("#[tokio::main]").next().unwrap();
    assert!(source.trim().lines().count() <= 25);
}
