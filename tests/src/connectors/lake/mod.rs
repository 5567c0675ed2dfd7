//! Delta Lake and Iceberg. `tests/lakes` holds them to other programs too.

mod delta;
mod faults;
mod iceberg;
mod streams;

use std::path::Path;

use overhand_sdk::arrow::array::*;
use overhand_sdk::arrow::compute::cast;
use overhand_sdk::arrow::datatypes::DataType;
use overhand_sdk::conformance::Conformance;
use overhand_sdk::*;

use super::commit::Waiting;
use super::conformance::varied_rows;
use super::{folder_of, write, write_with};
use crate::support::{batch, fails, files_in, lines, read, sorted};

const FORMATS: [&str; 2] = ["delta", "iceberg"];

fn rows(pairs: &[(i64, &str)]) -> [RecordBatch; 1] {
    let (ids, kinds): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
    [batch!("id" => Int64Array::from(ids), "kind" => StringArray::from(kinds))]
}

async fn rows_at(input: impl Into<Input>) -> String {
    sorted(lines(&read(input).await.unwrap())).join(" ")
}

async fn append(table: &Path, format: &str, pairs: &[(i64, &str)]) {
    write(&rows(pairs), Output::new(table).format(format).mode(SaveMode::Append)).await.unwrap();
}

/// The rows that pass, and how many splits were planned.
async fn scan(input: impl Into<Input>, filter: &str) -> (String, usize) {
    let table = overhand_connectors::registry().open(input).await.unwrap();
    let scan = table.scan().filter(filter.parse().unwrap()).build().unwrap();
    (sorted(lines(&scan.collect().await.unwrap())).join(" "), scan.plan().await.unwrap().splits.len())
}

/// Checks a format's sink and source at the places that start with `root`.
async fn check_kit(root: &str, format: &str, options: &Options, partition_by: &[&str]) {
    let (registry, all) = (overhand_cli::registry(), varied_rows());
    // Iceberg has no narrower integers.
    let column = |(field, own): (&arrow::datatypes::FieldRef, &ArrayRef)| match own.data_type() {
        DataType::Int16 => (field.name().clone(), cast(own, &DataType::Int32).unwrap(), true),
        _ => (field.name().clone(), own.clone(), true),
    };
    let rows =
        RecordBatch::try_from_iter_with_nullable(all.schema().fields().iter().zip(all.columns()).map(column))
            .unwrap();
    let output = |place: usize| {
        let mut output =
            Output::new(format!("{root}{place}")).format(format).partition_by(partition_by.iter().copied());
        output.options = options.clone();
        output
    };
    let open = async |place: usize| {
        let mut input = Input::new(format!("{root}{place}")).format(format);
        input.options = options.clone();
        registry.open(input).await
    };
    let read = async |place| open(place).await?.scan().build()?.collect().await;
    Conformance::new()
        .check_sink(&rows, async |place| registry.sink(&output(place)).await, read)
        .await
        .unwrap();
    let parts = [rows.slice(0, 25), rows.slice(25, 35)];
    write_with(registry.clone(), &parts, output(99).option("row_group_rows", 8)).await.unwrap();
    let kit = Conformance::new().cases(if options.iter().count() > 0 { 10 } else { 60 }).expect_rows([rows]);
    kit.check_source(async || open(99).await).await.unwrap();
}

#[tokio::test]
async fn both_pass_the_kit() {
    for format in FORMATS {
        let folder = folder_of([]);
        check_kit(&format!("{}/a b%20#", folder.path().display()), format, &Options::default(), &[]).await;
        check_kit("memory://lake/t", format, &Options::default(), &["flag"]).await;
    }
}

#[tokio::test]
async fn a_table_is_recognised_and_written_as_one_with_its_own_partitions() {
    for format in FORMATS {
        let (folder, odd) = (folder_of([]), [(1, "A/A"), (2, "B B"), (3, "%20"), (4, ".."), (5, "é?#+")]);
        let table = folder.path().join("sales");
        write(&rows(&odd), Output::new(&table).format(format).partition_by(["kind"])).await.unwrap();
        fails(write(&rows(&odd), &table).await, &["exists", "append"]);
        write(&rows(&[(6, "B B")]), Output::new(&table).mode(SaveMode::Append)).await.unwrap();
        assert_eq!(rows_at(&table).await, "1|A/A 2|B B 3|%20 4|.. 5|é?#+ 6|B B");
        assert_eq!(scan(&table, "kind = 'B B'").await, ("2|B B 6|B B".into(), 2));
        assert_eq!(scan(&table, "id = 3").await, ("3|%20".into(), 1));
        let by_id = Output::new(&table).mode(SaveMode::Append).partition_by(["id"]);
        fails(write(&rows(&odd), by_id).await, &["partitioned by", "kind"]);
        fails(
            write(&rows(&odd), Output::new(&table).format("parquet").mode(SaveMode::Overwrite)).await,
            &["own log"],
        );
    }
}

#[tokio::test]
async fn a_plan_has_the_logs_figures_and_opens_no_data_file() {
    for format in FORMATS {
        let folder = folder_of([]);
        append(folder.path(), format, &[(1, "a"), (2, "b")]).await;
        let plan = async || {
            overhand_connectors::registry()
                .open(folder.path())
                .await
                .unwrap()
                .scan()
                .build()
                .unwrap()
                .plan()
                .await
                .unwrap()
        };
        let first = plan().await.version;
        append(folder.path(), format, &[(9, "c")]).await;
        for file in files_in(folder.path()).iter().filter(|file| file.ends_with(".parquet")) {
            std::fs::remove_file(folder.path().join(file)).unwrap();
        }
        let second = plan().await;
        let ids = &second.statistics.columns["id"];
        assert_eq!((second.statistics.rows, ids.nulls), (Estimate::Exact(3), Estimate::Exact(0)));
        assert_eq!((ids.min.value(), ids.max.value()), (Some(&Value::Int(1)), Some(&Value::Int(9))));
        assert!(
            second.version.is_some() && second.version != first && second.version == plan().await.version
        );
        fails(read(folder.path()).await, &[".parquet", "vacuum"]);
    }
}

#[tokio::test]
async fn a_job_must_fit_the_tables_columns_and_loses_nothing() {
    for format in FORMATS {
        let folder = folder_of([]);
        append(folder.path(), format, &[(1, "a")]).await;
        let add =
            async |rows: RecordBatch| write(&[rows], Output::new(folder.path()).mode(SaveMode::Append)).await;
        let before = files_in(folder.path());
        fails(
            add(batch!("id" => Int64Array::from(vec![2]), "more" => Int64Array::from(vec![2]))).await,
            &["no column `more`"],
        );
        fails(add(batch!("id" => Float64Array::from(vec![2.5]))).await, &["`id`", "would change a value"]);
        for unfit in
            [batch!("kind" => Float64Array::from(vec![1.1])), batch!("id" => Date32Array::from(vec![1]))]
        {
            fails(add(unfit).await, &["in the table", "--schema"]);
        }
        assert_eq!(files_in(folder.path()), before);
        add(batch!("KIND" => StringViewArray::from(vec!["b"]), "id" => UInt8Array::from(vec![2])))
            .await
            .unwrap();
        add(batch!("id" => Int64Array::from(vec![3]))).await.unwrap();
        assert_eq!(rows_at(folder.path()).await, "1|a 2|b 3|NULL");
        assert_eq!(
            rows_at(Input::new(folder.path()).schema(parse_schema("kind TEXT").unwrap())).await,
            "NULL a b"
        );
    }
}

#[tokio::test]
async fn a_uuid_is_one_value_as_text_too_and_empty_json_fits_nested_columns() {
    let id = "123e4567-e89b-12d3-a456-426614174000";
    for format in FORMATS {
        let row = format!(r#"{{"u": "{id}", "l": [], "s": null}}"#);
        let folder = folder_of([("a.jsonl", row.as_bytes())]);
        let (file, table) = (Input::new(folder.path().join("a.jsonl")), folder.path().join("t"));
        let typed =
            file.clone().schema(parse_schema("u UUID, l ARRAY<STRUCT<x INT>>, s STRUCT<y INT>").unwrap());
        for input in [typed, file] {
            write(&read(input).await.unwrap(), Output::new(&table).format(format).mode(SaveMode::Append))
                .await
                .unwrap();
        }
        let spelled = if format == "delta" { id.to_owned() } else { id.replace('-', "") };
        assert_eq!(rows_at(&table).await, format!("{spelled}|[]|NULL {spelled}|[]|NULL"));
    }
}

#[tokio::test]
async fn a_new_table_needs_a_folder_of_its_own_and_shows_nothing_before_its_commit() {
    for format in FORMATS {
        let folder = folder_of([("taken/a.csv", b"n\n1\n")]);
        let output = |name: &str| Output::new(folder.path().join(name)).format(format).mode(SaveMode::Append);
        fails(write(&rows(&[(1, "a")]), output("taken")).await, &["other files"]);
        fails(
            write(&[batch!("t" => DurationSecondArray::from(vec![1]))], output("new")).await,
            &["`t`", "no type"],
        );
        let waiting = Waiting::with(rows(&[(1, "a")]), output("new")).await;
        assert_eq!(fails(read(folder.path().join("new")).await, &["table"]).kind(), ErrorKind::NotFound);
        fails(read(Input::new(folder.path().join("new")).format("parquet")).await, &["own log"]);
        waiting.sink.abort(&waiting.job).await.unwrap();
        assert_eq!(files_in(folder.path()), ["taken/a.csv"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_append_is_lost_among_rivals_who_all_create_the_table() {
    for format in FORMATS {
        let folder = folder_of([]);
        let rival = |rival: i64| {
            let table = folder.path().join("t");
            tokio::spawn(async move {
                for step in 0..4 {
                    append(&table, format, &[(rival * 4 + step + 10, "a")]).await;
                }
            })
        };
        futures::future::try_join_all((0..4).map(rival)).await.unwrap();
        assert_eq!(
            rows_at(folder.path().join("t")).await,
            Vec::from_iter((10..26).map(|id| format!("{id}|a"))).join(" ")
        );
    }
}

#[tokio::test]
async fn rows_in_any_order_give_few_files_for_each_partition() {
    let (folder, count) = (folder_of([]), 300_000_i64);
    let all = batch!("id" => Int64Array::from_iter_values(0..count), "text" => StringArray::from_iter_values((0..count).map(|id| format!("{id:020}"))));
    let output = Output::new(folder.path()).format("iceberg").option("partition_spec", "bucket(5, id)");
    write(&[all], output).await.unwrap();
    assert_eq!(files_in(folder.path()).iter().filter(|file| file.ends_with(".parquet")).count(), 5);
    assert_eq!(scan(folder.path(), "id = 123456").await, (format!("123456|{:020}", 123_456), 1));
    let ids = read(folder.path())
        .await
        .unwrap()
        .into_iter()
        .map(|rows| rows.column(0).as_primitive::<arrow::datatypes::Int64Type>().values().to_vec());
    assert!(sorted(ids.flatten().collect()).into_iter().eq(0..count));
}

#[tokio::test]
#[ignore = "needs SeaweedFS: run `.ci/with-servers cargo test -- --ignored`"]
async fn both_pass_the_kit_on_s3_and_iceberg_in_a_rest_catalog() {
    let setting = |name| std::env::var(name).unwrap();
    let endpoint = setting("OVERHAND_TEST_S3");
    let options = Options::from_iter([
        ("aws_endpoint_url", &*endpoint),
        ("aws_access_key_id", "tester"),
        ("aws_secret_access_key", "tester-secret"),
    ]);
    for format in FORMATS {
        check_kit(&format!("s3://bucket/{}/t", JobId::random()), format, &options, &["flag"]).await;
    }
    let root = format!("iceberg+{}/tests.t{}", setting("OVERHAND_TEST_ICEBERG"), JobId::random());
    check_kit(&root, "iceberg", &options, &["flag"]).await;

    let output = || {
        let mut output = Output::new(format!("{root}raced")).mode(SaveMode::Append);
        output.options = options.clone();
        output
    };
    let parts = Vec::from_iter((0..6).map(|id| rows(&[(id, "a")])));
    futures::future::try_join_all(parts.iter().map(|rows| write(rows, output()))).await.unwrap();
    let mut input = Input::new(format!("{root}raced"));
    input.options = options.clone();
    assert_eq!(rows_at(input).await, "0|a 1|a 2|a 3|a 4|a 5|a");
}
