//! Other programs' Parquet and Arrow files mean what their writers meant, and still do after a copy.

use std::path::Path;
use std::sync::Arc;

use overhand_sdk::arrow::array::*;
use overhand_sdk::arrow::datatypes::{DataType, Field, Int8Type, Schema};
use overhand_sdk::types::ordered_columns;
use overhand_sdk::{Estimate, Input, Output, SortKey};
use overhand_shuffle::{Dataset, Session};
use parquet::basic::LogicalType;
use parquet::file::metadata::{KeyValue, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::properties::WriterProperties;

use super::parquet::{foreign_file, numbers};
use super::{folder_of, look_at, write};
use crate::support::{batch, data_file, fails, lines, read};

fn foreign(name: &str) -> std::path::PathBuf {
    data_file("foreign").join(name)
}

async fn dataset(input: impl Into<Input>) -> Dataset {
    Session::new(overhand_connectors::registry()).unwrap().read(input).await.unwrap()
}

async fn matching(input: impl Into<Input>, sql: &str) -> Vec<String> {
    lines(&dataset(input).await.filter_sql(sql).unwrap().collect().await.unwrap())
}

fn footer(path: &Path) -> ParquetMetaData {
    ParquetMetaDataReader::new().parse_and_finish(&std::fs::File::open(path).unwrap()).unwrap()
}

async fn footer_of_copy(rows: Dataset) -> ParquetMetaData {
    let folder = folder_of([]);
    rows.write(folder.path().join("t.parquet")).await.unwrap();
    footer(&folder.path().join("t.parquet"))
}

fn value_of(footer: &ParquetMetaData, key: &str) -> Option<String> {
    footer.file_metadata().key_value_metadata()?.iter().find(|pair| pair.key == key)?.value.clone()
}

#[tokio::test]
async fn sparks_instants_and_calendars_are_kept() {
    look_at(foreign("spark-int96"), &[])
        .await
        .unwrap()
        .is("id INT, ts TIMESTAMPTZ", "1|2024-01-01T18:00:00Z");
    look_at(foreign("spark-int96"), &[("int96_zone", "none")])
        .await
        .unwrap()
        .is("id INT, ts TIMESTAMP", "1|2024-01-01T18:00:00");
    fails(
        look_at(data_file("int96.parquet"), &[("int96_unit", "ns")]).await,
        &["int96.parquet", "2262", "int96_unit=us"],
    );

    let legacy = foreign("spark-legacy-calendar");
    assert_eq!(matching(&legacy, "d = '0001-01-01'").await, ["0001-01-01|0001-01-01T00:00:00Z"]);
    assert!(
        look_at(&legacy, &[("calendar", "gregorian")])
            .await
            .unwrap()
            .rows
            .starts_with("0000-12-30|0000-12-30T00:07:02")
    );
    assert_eq!(
        value_of(&footer_of_copy(dataset(&legacy).await).await, "org.apache.spark.legacyDateTime"),
        None
    );
}

#[tokio::test]
async fn an_early_time_from_spark_2_needs_its_zone() {
    let days = Date32Array::from(vec![-141_427, -141_428, -171_596, -719_164]);
    let times =
        TimestampMicrosecondArray::from(vec![0, 0, 0, -719_164 * 86_400_000_000]).with_timezone("UTC");
    let rows =
        batch!("s" => StructArray::try_from(vec![("d", Arc::new(days) as ArrayRef)]).unwrap(), "t" => times);
    let version = KeyValue::new("org.apache.spark.version".into(), "2.4.8".to_owned());
    let folder = folder_of([]);
    let path = foreign_file(
        folder.path(),
        &rows,
        WriterProperties::builder().set_key_value_metadata(Some(vec![version])),
    );
    fails(read(&path).await, &["t.parquet", "`t`", "writer_zone"]);
    let found = lines(&read(Input::new(&path).option("writer_zone", "UTC")).await.unwrap());
    let days = Vec::from_iter(found.iter().map(|row| &row[4..14]));
    assert_eq!(days, ["1582-10-15", "1582-10-04", "1500-03-01", "0001-01-01"]);
    assert!(found[3].ends_with("|0001-01-01T00:00:00Z"), "{found:?}");
}

#[tokio::test]
async fn bounds_come_only_from_writers_known_to_be_right() {
    assert_eq!(matching(foreign("pyarrow3-decimals.parquet"), "p = 2").await, ["2.00"]);
    let rows = batch!("n" => Int32Array::from(vec![1]), "s" => StringArray::from(vec!["a"]));
    for (writer, option, expected) in [
        ("parquet-mr version 1.13.1 (build x)", None, [true, true]),
        ("parquet-mr version 1.9.0 (build x)", None, [true, false]),
        ("someone's own", None, [false, false]),
        ("someone's own", Some("trust"), [true, true]),
        ("parquet-cpp-arrow version 27.0.0", Some("ignore"), [false, false]),
    ] {
        let folder = folder_of([]);
        let input = Input::new(foreign_file(
            folder.path(),
            &rows,
            WriterProperties::builder().set_created_by(writer.into()),
        ));
        let table = overhand_connectors::registry()
            .open(option.into_iter().fold(input, |input, value| input.option("statistics", value)))
            .await;
        let figures = table.unwrap().scan().build().unwrap().plan().await.unwrap().statistics.columns;
        assert_eq!(
            ["n", "s"].map(|name| figures.get(name).is_some_and(|own| own.min != Estimate::Unknown)),
            expected,
            "{writer}"
        );
    }
}

#[tokio::test]
async fn files_that_differ_in_form_are_one_table() {
    look_at(foreign("spark-letter-case"), &[])
        .await
        .unwrap()
        .is("id INT, amount INT", "2|7 1|5")
        .warns(&["`Amount`", "`amount`"]);
    assert_eq!(matching(foreign("spark-letter-case"), "amount = 5").await, ["1|5"]);
    assert_eq!(
        look_at(foreign("spark-letter-case"), &[("schema", "amount INT, Amount INT")]).await.unwrap().rows,
        "7|NULL NULL|5"
    );
    look_at(foreign("spark-maps"), &[]).await.unwrap().is("id INT, m MAP<TEXT, INT>", "1|{a: 1} 2|{a: NULL}");
    look_at(foreign("binary-metadata.parquet"), &[]).await.unwrap().is("a BIGINT", "1");
    for name in ["a.parquet", "a.arrow"] {
        let folder = folder_of([(&name.replacen('a', "0", 1), b"")]);
        fails(read(folder.path()).await, &["0."]);
        write(&[batch!("n" => Int64Array::from(vec![1]))], folder.path().join(name)).await.unwrap();
        look_at(folder.path(), &[]).await.unwrap().is("n BIGINT", "1").warns(&["no bytes"]);
    }
}

#[tokio::test]
async fn logical_types_survive_a_copy() {
    assert_eq!(
        matching(foreign("uuid.parquet"), "u = '11111111-2222-3333-4444-555555555555'").await.len(),
        1
    );
    assert_eq!(look_at(foreign("uuid.parquet"), &[]).await.unwrap().columns, "u UUID, j JSON, tt TIME");
    let types = |footer: &ParquetMetaData| {
        Vec::from_iter(
            footer
                .file_metadata()
                .schema_descr()
                .columns()
                .iter()
                .map(|leaf| leaf.logical_type_ref().cloned()),
        )
    };
    let copy = footer_of_copy(dataset(foreign("uuid.parquet")).await.repartition(2).unwrap()).await;
    assert_eq!(types(&copy), types(&footer(&foreign("uuid.parquet"))));

    let (folder, bytes) = (folder_of([]), || BinaryArray::from(vec![&b"RED"[..]]));
    let columns =
        "message m { optional binary e (ENUM); optional binary b (BSON); optional binary g (GEOMETRY); }";
    let columns = parquet::schema::types::SchemaDescriptor::new(
        parquet::schema::parser::parse_message_type(columns).unwrap().into(),
    );
    let options = parquet::arrow::arrow_writer::ArrowWriterOptions::new()
        .with_parquet_schema(columns)
        .with_skip_arrow_metadata(true);
    let (rows, path) =
        (batch!("e" => bytes(), "b" => bytes(), "g" => bytes()), folder.path().join("t.parquet"));
    let mut writer = parquet::arrow::ArrowWriter::try_new_with_options(
        std::fs::File::create(&path).unwrap(),
        rows.schema(),
        options,
    )
    .unwrap();
    writer.write(&rows).and_then(|()| writer.close()).unwrap();
    assert_eq!(matching(&path, "e = 'RED'").await, ["RED|524544|524544"]);
    let expected = [LogicalType::String, LogicalType::Bson, LogicalType::geometry(None)].map(Some);
    assert_eq!(types(&footer_of_copy(dataset(&path).await).await), expected);
}

#[tokio::test]
async fn metadata_is_kept_while_it_is_true() {
    let geo = value_of(&footer(&foreign("geo.parquet")), "geo");
    assert_eq!(value_of(&footer_of_copy(dataset(foreign("geo.parquet")).await).await, "geo"), geo);

    let pairs = [("geo", r#"{"primary_column":"n","columns":{"n":{}}}"#), ("pandas", "{}"), ("owner", "me")];
    let (folder, pairs) =
        (folder_of([]), pairs.map(|(key, value)| KeyValue::new(key.into(), value.to_owned())));
    let path = foreign_file(
        folder.path(),
        &numbers(0..3),
        WriterProperties::builder().set_key_value_metadata(Some(pairs.into())),
    );
    let keys =
        |footer: ParquetMetaData| ["geo", "pandas", "owner"].map(|key| value_of(&footer, key).is_some());
    assert_eq!(keys(footer_of_copy(dataset(&path).await).await), [false, true, true]);
    assert_eq!(keys(footer_of_copy(dataset(&path).await.select(["n"]).unwrap()).await), [false, false, true]);
}

#[tokio::test]
async fn an_index_that_labels_rows_by_position_is_not_copied() {
    let pandas = r#"{"index_columns":[{"kind":"range","name":"year","start":2020,"stop":2023,"step":1}]}"#;
    let (folder, pairs) = (folder_of([]), vec![KeyValue::new("pandas".into(), pandas.to_owned())]);
    let path = foreign_file(
        folder.path(),
        &numbers(0..3),
        WriterProperties::builder().set_key_value_metadata(Some(pairs)),
    );
    look_at(&path, &[]).await.unwrap().warns(&["`year`", "reset_index"]);
    assert_eq!(
        value_of(&footer_of_copy(dataset(&path).await).await, "pandas").unwrap(),
        r#"{"index_columns":[]}"#
    );
}

#[tokio::test]
async fn categories_keep_their_order_or_lose_the_flag() {
    look_at(foreign("ordered-categories.parquet"), &[]).await.unwrap().warns(&["`p`", "ordered categories"]);
    let values = Arc::new(StringArray::from(vec!["low", "mid", "high"]));
    let ranks = DictionaryArray::<Int8Type>::new(vec![2, 0].into(), values.clone());
    let field = Field::new("p", ranks.data_type().clone(), true).with_dict_is_ordered(true);
    let rows = RecordBatch::try_new(Arc::new(Schema::new(vec![field])), vec![Arc::new(ranks)]).unwrap();
    let (folder, by_rank) = (folder_of([]), || [SortKey::from("p")]);
    let path = |name| folder.path().join(name);
    write(&[rows], path("t.feather")).await.unwrap();

    dataset(path("t.feather")).await.write(path("copy.feather")).await.unwrap();
    let copy = read(path("copy.feather")).await.unwrap().remove(0);
    assert!(
        ordered_columns(copy.schema_ref()) == ["p"] && **copy["p"].as_any_dictionary().values() == *values
    );

    dataset(path("t.feather")).await.sort(by_rank()).unwrap().write(path("sorted.feather")).await.unwrap();
    dataset(foreign("ordered-categories.parquet"))
        .await
        .sort(by_rank())
        .unwrap()
        .write(path("other.feather"))
        .await
        .unwrap();
    let report = dataset(path("t.feather")).await.write(path("t.parquet")).await.unwrap();
    assert!(report.warnings.concat().contains("without their order"));
    for name in ["sorted.feather", "other.feather", "t.parquet"] {
        assert!(ordered_columns(read(path(name)).await.unwrap()[0].schema_ref()).is_empty(), "{name}");
    }
}

#[tokio::test]
async fn bloom_filters_are_written_on_request_and_rule_out_row_groups() {
    let (folder, parts) = (folder_of([]), [numbers(0..3000), numbers(3000..6000).slice(7, 2000)]);
    let wanted = format!("noise = '{}'", parts[0]["noise"].as_string::<i32>().value(3));
    for (name, filtered, splits) in [("plain.parquet", None, 5), ("filtered.parquet", Some("noise"), 1)] {
        let output = Output::new(folder.path().join(name))
            .option("row_group_rows", 1000)
            .option("bloom_filter_fpp", 0.001);
        write(
            &parts,
            filtered.into_iter().fold(output, |output, names| output.option("bloom_filter", names)),
        )
        .await
        .unwrap();
        let table = overhand_connectors::registry().open(folder.path().join(name)).await.unwrap();
        let scan = table.scan().filter(wanted.parse().unwrap()).build().unwrap();
        assert_eq!(
            (scan.plan().await.unwrap().splits.len(), lines(&scan.collect().await.unwrap()).len()),
            (splits, 1)
        );
    }
    fails(
        write(&parts, Output::new(folder.path().join("t.parquet")).option("bloom_filter", "nosie")).await,
        &["bloom_filter", "`noise`"],
    );
}

#[tokio::test]
async fn a_given_schema_picks_and_converts_columns_without_rounding() {
    let rows = [batch!("a" => StringArray::from(vec!["1.239"]), "b" => Int32Array::from(vec![7]))];
    let folder = folder_of([]);
    for path in ["t.arrow", "t.arrows", "t.parquet"].map(|name| folder.path().join(name)) {
        write(&rows, &path).await.unwrap();
        look_at(&path, &[("schema", "b BIGINT, a DECIMAL(9,3)")])
            .await
            .unwrap()
            .is("b BIGINT, a DECIMAL(9,3)", "7|1.239");
        fails(look_at(&path, &[("schema", "a DECIMAL(9,2)")]).await, &["`a`", "would change a value"]);
        fails(look_at(&path, &[("schema", "a BIGINT")]).await, &["`a`", "TEXT", "BIGINT", "1.239"]);
        fails(look_at(&path, &[("schema", "c INT")]).await, &["`c`"]);
    }
}

#[tokio::test]
async fn a_type_that_only_polars_has_is_named() {
    fails(
        read(foreign("polars-int128.parquet")).await,
        &["polars-int128.parquet", "128-bit", "select the other columns"],
    );
}

#[tokio::test]
async fn the_types_that_a_file_of_ours_records_come_back() {
    let found = read(data_file("given-schema-v1.parquet")).await.unwrap();
    let types =
        Vec::from_iter(found[0].schema_ref().fields().iter().map(|field| field.data_type().to_string()));
    assert_eq!(
        types,
        [
            "Timestamp(s)",
            "Date64",
            &DataType::Dictionary(DataType::Int8.into(), DataType::Utf8.into()).to_string()
        ]
    );
    assert_eq!(lines(&found), ["1970-01-01T00:00:01|1970-01-02T00:00:00|a"]);
}
