//! Parquet prunes, and never prunes a match.

use std::path::{Path, PathBuf};

use overhand_sdk::arrow::array::*;
use overhand_sdk::{ErrorKind, Estimate, Input, Output, Scan, Value, parse_schema};
use parquet::arrow::ArrowWriter;
use parquet::file::metadata::{ParquetMetaDataReader, ParquetMetaDataWriter};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::file::statistics::Statistics;

use super::{folder_of, write};
use crate::support::{array, batch, data_file, fails, lines, read, row_count};

pub(super) fn foreign_file(
    folder: &Path,
    rows: &RecordBatch,
    properties: WriterPropertiesBuilder,
) -> PathBuf {
    let path = folder.join("t.parquet");
    let file = std::fs::File::create(&path).unwrap();
    let mut writer = ArrowWriter::try_new(file, rows.schema(), Some(properties.build())).unwrap();
    writer.write(rows).unwrap();
    writer.close().unwrap();
    path
}

async fn scan(path: &Path, columns: &[&str], sql: &str) -> Scan {
    let table = overhand_connectors::registry().open(path).await.unwrap();
    table.scan().select(columns.iter().copied()).filter(sql.parse().unwrap()).build().unwrap()
}

async fn matching(x: impl Array + 'static, properties: WriterPropertiesBuilder, sql: &str) -> Vec<String> {
    let folder = folder_of([]);
    let path = foreign_file(folder.path(), &batch!("x" => x), properties);
    lines(&scan(&path, &["x"], sql).await.collect().await.unwrap())
}

pub(super) fn numbers(range: std::ops::Range<i64>) -> RecordBatch {
    let mut random = fastrand::Rng::with_seed(1);
    batch!(
        "n" => Int64Array::from_iter_values(range.clone()),
        "noise" => StringArray::from_iter_values(range.map(|_| format!("{:064x}", random.u128(..)))),
    )
}

#[tokio::test]
async fn only_the_wanted_columns_and_row_groups_are_fetched() {
    let folder = folder_of([]);
    let path = folder.path().join("t.parquet");
    write(&[numbers(0..20_000)], Output::new(&path).option("row_group_rows", 1000)).await.unwrap();
    let size = path.metadata().unwrap().len();

    let lookup = scan(&path, &["noise"], "n = 1500 OR n >= 19999").await;
    assert_eq!(lookup.plan().await.unwrap().splits.len(), 2);
    assert_eq!(row_count(&lookup.collect().await.unwrap()), 2);
    assert!(lookup.request().metrics.bytes_read() < size / 8);

    let narrow = scan(&path, &["n"], "true").await;
    assert_eq!(row_count(&narrow.collect().await.unwrap()), 20_000);
    assert!(narrow.request().metrics.bytes_read() < size / 4);
}

#[tokio::test]
async fn statistics_reach_the_plan() {
    let folder = folder_of([]);
    write(&[numbers(5..10), numbers(10..30)], folder.path()).await.unwrap();
    let table = overhand_connectors::registry().open(folder.path()).await.unwrap();
    let statistics = table.scan().build().unwrap().plan().await.unwrap().statistics;
    assert_eq!(statistics.rows, Estimate::Exact(25));
    let n = &statistics.columns["n"];
    assert_eq!((&n.min, &n.max), (&Estimate::Exact(Value::Int(5)), &Estimate::Exact(Value::Int(29))));
}

#[tokio::test]
async fn statistics_never_prune_a_match() {
    let usual = WriterProperties::builder;
    assert_eq!(matching(Float64Array::from(vec![1.0, f64::NAN]), usual(), "x > 2").await, ["NaN"]);
    assert_eq!(matching(Float32Array::from(vec![3.0, f32::NAN, 3.0]), usual(), "x != 3").await, ["NaN"]);
    assert_eq!(matching(Float64Array::from(vec![-0.0]), usual(), "x >= 0").await, ["-0.0"]);
    assert_eq!(matching(UInt64Array::from(vec![1, 1 << 63]), usual(), "x = 1").await, ["1"]);
    let minus_one = Decimal128Array::from(vec![-1]).with_precision_and_scale(30, 0).unwrap();
    assert_eq!(matching(minus_one, usual(), "x < 0").await, ["-1"]);
    let with_null = || Int32Array::from(vec![Some(1), None]);
    let unknown = usual().set_statistics_enabled(EnabledStatistics::None);
    assert_eq!(matching(with_null(), unknown, "x IS NULL").await, ["NULL"]);
    assert_eq!(matching(with_null(), usual(), "x != 2").await, ["1"]);
    assert_eq!(matching(with_null(), usual(), "x > 0.5 AND x < 1.5").await, ["1"]);
    for word in ["aéé", "azz", "bzz"] {
        let (words, cut) =
            (StringArray::from(vec!["aéé", "azz", "bzz"]), usual().set_statistics_truncate_length(Some(2)));
        assert_eq!(matching(words, cut, &format!("x = '{word}'")).await, [word]);
    }
}

/// A file of the one column `x`, whose footer holds `statistics` as another writer would have left them.
fn file_with_statistics(folder: &Path, x: impl Array + 'static, statistics: Statistics) -> PathBuf {
    let properties = WriterProperties::builder().set_statistics_enabled(EnabledStatistics::None);
    let path = foreign_file(folder, &batch!("x" => x), properties);
    let mut file = std::fs::File::options().read(true).append(true).open(&path).unwrap();
    let mut footer = ParquetMetaDataReader::new().parse_and_finish(&file).unwrap().into_builder();
    let group = footer.take_row_groups().remove(0);
    let chunk = group.column(0).clone().into_builder().set_statistics(statistics).build().unwrap();
    let group = group.into_builder().set_column_metadata(vec![chunk]).build().unwrap();
    ParquetMetaDataWriter::new(&mut file, &footer.add_row_group(group).build()).finish().unwrap();
    path
}

#[tokio::test]
async fn old_and_partial_statistics_prune_no_match_and_claim_no_more_than_they_know() {
    let (folder, words) = (folder_of([]), || StringArray::from(vec!["aé", "az", "b"]));
    let bounds = |min: &str, max: &str, is_old| {
        Statistics::byte_array(Some(min.into()), Some(max.into()), None, Some(0), is_old)
    };
    // As signed bytes, `é` sorts before `z`.
    let path = file_with_statistics(folder.path(), words(), bounds("aé", "b", true));
    assert_eq!(lines(&scan(&path, &["x"], "x = 'az'").await.collect().await.unwrap()), ["az"]);

    let path = file_with_statistics(folder.path(), words(), bounds("a", "c", false));
    let found = scan(&path, &["x"], "true").await.plan().await.unwrap().statistics;
    assert_eq!(found.columns["x"].max, Estimate::Estimated(Value::from("c")));

    let no_null_count = Statistics::int32(Some(1), Some(1), None, None, false);
    let path = file_with_statistics(folder.path(), Int32Array::from(vec![Some(1), None]), no_null_count);
    assert_eq!(lines(&scan(&path, &["x"], "x IS NULL").await.collect().await.unwrap()), ["NULL"]);
}

#[tokio::test]
async fn footers_with_a_wrong_row_count_or_a_foreign_field_are_read() {
    let (folder, rows) =
        (folder_of([]), batch!("x" => Int32Array::from_iter((0..8).map(|n| (n > 2).then_some(n)))));
    // In Thrift: the file's 8 rows become 0, and the struct of size statistics gets the id of a number.
    let no_rows: [&[u8]; 2] = [&[0x16, 16, 0x19, 0x1C], &[0x16, 0, 0x19, 0x1C]];
    for [sound, odd] in [no_rows, [&[0x3C, 0x39, 0x26, 6, 10], &[0x2C]]] {
        let path = foreign_file(folder.path(), &rows, WriterProperties::builder());
        let mut bytes = std::fs::read(&path).unwrap();
        let at = bytes.windows(sound.len()).rposition(|window| window == sound).unwrap();
        bytes[at..][..odd.len()].copy_from_slice(odd);
        std::fs::write(&path, bytes).unwrap();
        assert_eq!(lines(&read(&path).await.unwrap()), lines(std::slice::from_ref(&rows)));
    }
}

#[tokio::test]
async fn files_are_merged_by_name_and_never_narrowed() {
    let folder = folder_of([]);
    let first = batch!("a" => Int32Array::from(vec![1]), "b" => StringArray::from(vec!["x"]));
    let second = batch!("c" => BooleanArray::from(vec![true]), "a" => Int64Array::from(vec![1 << 40]));
    write(&[first], folder.path().join("1.parquet")).await.unwrap();
    write(&[second], folder.path().join("2.parquet")).await.unwrap();
    assert_eq!(lines(&read(folder.path()).await.unwrap()), ["1|x|NULL", "1099511627776|NULL|true"]);
    fails(
        read(Input::new(folder.path()).schema(parse_schema("a INT").unwrap())).await,
        &["2.parquet", "`a`"],
    );

    write(&[batch!("a" => StringArray::from(vec!["1"]))], folder.path().join("3.parquet")).await.unwrap();
    fails(read(folder.path()).await, &["`a`", "3.parquet"]);
}

#[tokio::test]
async fn parts_join_into_one_file_under_every_compression() {
    let (folder, parts) = (folder_of([]), [numbers(0..100), numbers(100..300)]);
    for compression in ["none", "snappy", "zstd", "zstd(9)", "gzip", "lz4", "brotli"] {
        let path = folder.path().join(format!("{compression}.parquet"));
        write(&parts, Output::new(&path).option("compression", compression)).await.unwrap();
        assert_eq!(lines(&read(&path).await.unwrap()), lines(&parts));
    }
    fails(write(&parts, Output::new(folder.path().join("x")).option("compression", "zip")).await, &["`zip`"]);
}

#[tokio::test]
async fn a_damaged_file_is_an_error_that_names_it() {
    let folder = folder_of([("text.parquet", b"a,b\n1,2\n1,2\n"), ("empty.parquet", b"")]);
    for name in ["text.parquet", "empty.parquet"] {
        fails(read(folder.path().join(name)).await, &[name, "not a Parquet file"]);
    }
    let path = foreign_file(folder.path(), &numbers(0..20), WriterProperties::builder());
    let whole = std::fs::read(&path).unwrap();
    std::fs::write(&path, &whole[..whole.len() / 2]).unwrap();
    assert_eq!(fails(read(&path).await, &["t.parquet", "cut off"]).kind(), ErrorKind::InvalidData);
}

#[tokio::test]
async fn old_timestamps_do_not_wrap_and_intervals_do_not_lose_their_months() {
    assert_eq!(
        lines(&read(data_file("int96.parquet")).await.unwrap()),
        ["9999-12-31T00:00:00Z", "0001-01-01T00:00:00Z"]
    );
    fails(read(data_file("interval.parquet")).await, &["INTERVAL", "other columns"]);
}

#[tokio::test]
async fn narrow_keys_seconds_and_wide_dates_are_stored_as_any_reader_takes_them() {
    let part = |start: i64| {
        let labels = array(StringArray::from_iter_values((start..start + 100).map(|n| n.to_string())));
        batch!(
            "label" => Int8DictionaryArray::new(Int8Array::from_iter_values(0..100), labels),
            "at" => TimestampSecondArray::from_value(start, 100),
            "day" => Date64Array::from_value(86_400_000, 100),
        )
    };
    let (folder, parts) = (folder_of([]), vec![part(0), part(100), part(200)]);
    let table = overhand_sdk::Table::from_batches(parts[0].schema(), vec![parts]);
    let session = overhand_shuffle::Session::new(overhand_connectors::registry()).unwrap();
    session.table(table).write(folder.path()).await.unwrap();
    let found = read(folder.path()).await.unwrap();
    assert_eq!(lines(&found)[299], "299|1970-01-01T00:03:20|1970-01-02T00:00:00");
    assert_eq!(found[0]["at"].data_type().to_string(), "Timestamp(s)");
    let file = std::fs::File::open(
        crate::support::files_in(folder.path())
            .into_iter()
            .find(|name| name.ends_with(".parquet"))
            .map(|name| folder.path().join(name))
            .unwrap(),
    );
    let stored =
        parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder::try_new(file.unwrap()).unwrap();
    let types = Vec::from_iter(stored.schema().fields().iter().map(|field| field.data_type().to_string()));
    assert_eq!(types[1..], ["Timestamp(ms)", "Date32"]);
}
