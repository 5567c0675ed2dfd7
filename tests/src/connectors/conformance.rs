//! Our own connectors pass the kit.

use overhand_sdk::arrow::array::*;
use overhand_sdk::conformance::Conformance;
use overhand_sdk::*;

use super::{folder_of, write_with};
use crate::support::batch;

/// With nulls, NaN, both zeros, odd text, and a column in order.
pub(super) fn varied_rows() -> RecordBatch {
    let texts = ["", "a", "az", "aé", "B", "b", "x\ny,\"z\"", "it's \\", "NA", "../..", " "];
    let floats = [0.0, -0.0, 1.5, -2.25, f64::NAN, f64::INFINITY, 0.1, 1e300];
    let some = |every: i64| (0..60_i64).map(move |n| (n % every > 0).then_some(n));
    batch!(
        "id" => Int64Array::from_iter_values(0..60),
        "small" => Int16Array::from_iter(some(7).map(|n| n.map(|n| (n * n % 11 - 5) as i16))),
        "float" => Float64Array::from_iter(some(9).map(|n| n.map(|n| floats[n as usize / 3 % floats.len()]))),
        "single" => Float32Array::from_iter(some(8).map(|n| n.map(|n| n as f32 / 10.0))),
        "te\"xt" => StringArray::from_iter(some(13).map(|n| n.map(|n| texts[n as usize / 2 % texts.len()]))),
        "price" => Decimal128Array::from_iter(some(5).map(|n| n.map(|n| i128::from(n - 30) * 1234))).with_precision_and_scale(9, 2).unwrap(),
        "day" => Date32Array::from_iter(some(11).map(|n| n.map(|n| n as i32 * 400 - 3000))),
        "at" => TimestampMicrosecondArray::from_iter(some(6).map(|n| n.map(|n| n * 77_777_777_777_777))),
        "flag" => BooleanArray::from_iter(some(4).map(|n| n.map(|n| n % 3 == 0))),
    )
}

/// Checks a format's sink and source in new folders under `root`.
pub(super) async fn check_files(root: &str, format: &str, options: &Options, partition_by: &[&str]) {
    let (registry, mut rows) = (overhand_cli::registry(), varied_rows());
    if format.starts_with("json") {
        rows.remove_column(2);
    }
    let output = |place: usize| {
        let mut output =
            Output::new(format!("{root}/{place}")).format(format).partition_by(partition_by.iter().copied());
        output.options = options.clone();
        output
    };
    let open = async |place: usize| {
        let mut input = Input::new(format!("{root}/{place}")).format(format).schema(rows.schema());
        input.options = options.clone();
        registry.open(if format != "parquet" { input.option("split_bytes", 900) } else { input }).await
    };
    let read = async |place| open(place).await?.scan().build()?.collect().await;
    Conformance::new()
        .check_sink(&rows, async |place| registry.sink(&output(place)).await, read)
        .await
        .unwrap();

    let small_groups = if format == "parquet" { output(99).option("row_group_rows", 16) } else { output(99) };
    write_with(registry.clone(), &[rows.slice(0, 25), rows.slice(25, 35)], small_groups).await.unwrap();
    let cases = if root.contains("://") { 25 } else { 150 };
    Conformance::new()
        .cases(cases)
        .expect_rows([rows.clone()])
        .check_source(async || open(99).await)
        .await
        .unwrap();
}

#[tokio::test]
async fn every_file_format_conforms() {
    for format in ["csv", "parquet", "json", "jsonl"] {
        check_files(folder_of([]).path().to_str().unwrap(), format, &Options::default(), &[]).await;
    }
}

#[tokio::test]
async fn partition_folders_conform() {
    check_files(folder_of([]).path().to_str().unwrap(), "parquet", &Options::default(), &["te\"xt", "flag"])
        .await;
}

#[tokio::test]
async fn tpch_conforms() {
    let open = async || overhand_cli::registry().open("tpch://supplier?scale=0.01").await;
    Conformance::new().cases(60).check_source(open).await.unwrap();
}
