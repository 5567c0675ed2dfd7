//! The page index, bloom filters and late decoding: each saves bytes, and none loses a row.

use std::sync::Arc;

use overhand_connectors::object_store::local::LocalFileSystem;
use overhand_connectors::{Stores, registry_over};
use overhand_sdk::arrow::array::*;
use overhand_sdk::arrow::datatypes::{DataType, Field};
use overhand_sdk::conformance::Conformance;
use overhand_sdk::{Estimate, Output, Table};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use tempfile::TempDir;

use super::conformance::varied_rows;
use super::parquet::{foreign_file, numbers};
use super::{folder_of, write};
use crate::support::{array, batch, fails, lines, read, row_count};

/// `t.parquet` as a local file, and as a store's object, which is decoded another way.
async fn both_ways(folder: &TempDir) -> [Table; 2] {
    let store = Arc::new(LocalFileSystem::new_with_prefix(folder.path()).unwrap());
    let registry = registry_over(Stores::default().with("store://", store));
    [registry.open(folder.path()).await.unwrap(), registry.open("store://t.parquet").await.unwrap()]
}

#[tokio::test]
async fn pages_and_bloom_filters_conform() {
    let (folder, rows) = (folder_of([]), varied_rows());
    let pages = WriterProperties::builder()
        .set_data_page_row_count_limit(4)
        .set_write_batch_size(2)
        .set_max_row_group_row_count(Some(25));
    let cut_bounds = pages.clone().set_column_index_truncate_length(Some(1)).set_dictionary_enabled(false);
    let only_blooms =
        pages.clone().set_statistics_enabled(EnabledStatistics::None).set_bloom_filter_enabled(true);
    for properties in [pages, cut_bounds, only_blooms] {
        foreign_file(folder.path(), &rows, properties);
        for table in both_ways(&folder).await {
            Conformance::new().cases(200).check_source(async || Ok(table.clone())).await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_lookup_fetches_only_the_pages_of_the_rows_that_pass() {
    let folder = folder_of([]);
    let properties = WriterProperties::builder()
        .set_data_page_row_count_limit(200)
        .set_write_batch_size(200)
        .set_dictionary_enabled(false);
    let size = foreign_file(folder.path(), &numbers(0..40_000), properties).metadata().unwrap().len();
    for table in both_ways(&folder).await {
        // The first is settled by the page index, and the second only by decoding `n`.
        for (sql, share) in [("n = 12345", 20), ("n + 1 = 12346", 7)] {
            let scan = table.scan().filter(sql.parse().unwrap()).build().unwrap();
            assert_eq!(row_count(&scan.collect().await.unwrap()), 1);
            assert!(
                scan.request().metrics.bytes_read() < size / share,
                "{sql}: {:?} of {size}",
                scan.request().metrics
            );
        }
    }
}

#[tokio::test]
async fn a_bloom_filter_is_probed_at_the_stored_width() {
    let decimals =
        |digits| array(Decimal128Array::from(vec![-100, 300]).with_precision_and_scale(digits, 2).unwrap());
    let unsigned = array(UInt32Array::from(vec![1, u32::MAX]));
    for (column, present) in [
        (array(Int8Array::from(vec![-1, 3])), "-1"),
        (unsigned, "4294967295"),
        (decimals(5), "-1"),
        (decimals(15), "-1.000"),
        (decimals(30), "-1"),
        (array(StringArray::from(vec!["1", "3"])), "'3'"),
    ] {
        let folder = folder_of([]);
        foreign_file(
            folder.path(),
            &batch!("x" => column),
            WriterProperties::builder().set_bloom_filter_enabled(true),
        );
        for table in both_ways(&folder).await {
            let scan =
                |value: &str| table.scan().filter(format!("x = {value}").parse().unwrap()).build().unwrap();
            assert_eq!(row_count(&scan(present).collect().await.unwrap()), 1, "{present}");
            assert_eq!(scan("'2'").plan().await.unwrap().splits.len(), 0, "{present}");
        }
    }
}

#[tokio::test]
async fn a_filter_narrows_the_estimates() {
    let folder = folder_of([]);
    write(&[numbers(0..1000)], Output::new(folder.path().join("t.parquet"))).await.unwrap();
    let [table, _] = both_ways(&folder).await;
    let plan = table.scan().filter("n >= 750".parse().unwrap()).build().unwrap().plan().await.unwrap();
    assert_eq!(plan.statistics.rows, Estimate::Estimated(250));
}

#[tokio::test]
async fn schemas_widen_only_where_no_value_changes() {
    let decimal = |value, digits, scale| {
        array(Decimal128Array::from(vec![value]).with_precision_and_scale(digits, scale).unwrap())
    };
    let one_field = |name: &str, value: ArrayRef| {
        array(StructArray::from(vec![(Arc::new(Field::new(name, value.data_type().clone(), false)), value)]))
    };
    let in_list = |items: ArrayRef| {
        let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
        array(ListArray::new(item, overhand_sdk::arrow::buffer::OffsetBuffer::from_lengths([1]), items, None))
    };
    let (int, long) = (array(Int32Array::from(vec![-1])), array(Int64Array::from(vec![i64::MAX])));
    for (a, b, expected) in [
        (int.clone(), array(UInt32Array::from(vec![u32::MAX])), Some("-1 4294967295")),
        (
            long.clone(),
            array(UInt64Array::from(vec![u64::MAX])),
            Some("9223372036854775807 18446744073709551615"),
        ),
        (int.clone(), array(Float32Array::from(vec![0.5])), Some("-1.0 0.5")),
        (decimal(12345, 5, 0), decimal(1, 3, 3), Some("12345.000 0.001")),
        (
            array(TimestampMillisecondArray::from(vec![1])),
            array(TimestampMicrosecondArray::from(vec![1])),
            Some("1970-01-01T00:00:00.001 1970-01-01T00:00:00.000001"),
        ),
        (
            in_list(one_field("a", int.clone())),
            in_list(one_field("b", int.clone())),
            Some("[{a: -1, b: NULL}] [{a: NULL, b: -1}]"),
        ),
        (long, array(Float64Array::from(vec![0.5])), None),
        (int, overhand_sdk::arrow::array::new_null_array(&DataType::Utf8, 1), None),
    ] {
        let folder = folder_of([]);
        write(&[batch!("x" => a)], folder.path().join("a.parquet")).await.unwrap();
        write(&[batch!("x" => b)], folder.path().join("b.parquet")).await.unwrap();
        match expected {
            Some(expected) => assert_eq!(lines(&read(folder.path()).await.unwrap()).join(" "), expected),
            None => drop(fails(read(folder.path()).await, &["`x`", "a.parquet", "b.parquet"])),
        }
    }
}
