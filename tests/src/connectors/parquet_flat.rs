//! Our decoder of flat columns gives what the `parquet` crate's does, whichever rows are picked.

use std::fs::File;
use std::sync::Arc;

use fastrand::Rng;
use overhand_sdk::arrow::array::*;
use overhand_sdk::arrow::buffer::BooleanBuffer;
use overhand_sdk::arrow::compute::{concat_batches, take};
use overhand_sdk::arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{Expr, Filter, Predicate, RuntimeFilter, Table, col};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder, WriterVersion};

use super::folder_of;
use super::parquet::foreign_file;
use crate::support::cells::{Cell, rows_of};
use crate::support::random::{column, pick};
use crate::support::{array, batch, row_count};

fn random_rows(random: &mut Rng) -> RecordBatch {
    use DataType::*;
    #[rustfmt::skip]
    let types = [
        Boolean, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64, Float32, Float64, Date32,
        Decimal128(9, 2), Decimal128(15, 2), Decimal128(22, 0), Decimal128(38, 10), Time64(TimeUnit::Microsecond),
        Timestamp(TimeUnit::Nanosecond, Some("UTC".into())), Utf8, LargeUtf8, Utf8View, Binary, BinaryView,
    ];
    let rows = pick(random, &[1, 70, 1500, 1500, 3000]);
    let mut fields = vec![Field::new("id", Int64, false), Field::new("k", Int32, true)];
    let keys = (0..rows).map(|_| (random.u8(..20) > 0).then(|| random.i32(0..100)));
    let mut columns =
        vec![array(Int64Array::from_iter_values(0..rows as i64)), array(Int32Array::from_iter(keys))];
    for at in 0..3 {
        fields.push(Field::new(format!("c{at}"), pick(random, &types), random.u8(..4) > 0));
        // Values that repeat make runs, and small dictionaries.
        let (distinct, run) = (pick(random, &[1, 3, 300, rows]), pick(random, &[1, 1, 5, 90]));
        let picks = UInt32Array::from_iter_values((0..rows).map(|row| (row / run * 7919 % distinct) as u32));
        columns.push(take(&column(random, &fields[at + 2], distinct), &picks, None).unwrap());
    }
    // ASCII has a way of its own, until a length needs its eighth bit.
    let longest = pick(random, &[0, 14, 40, 130]);
    let ascii = (0..rows).map(|_| {
        (random.u8(..9) > 0)
            .then(|| String::from_iter((0..random.usize(..=longest)).map(|_| random.alphanumeric())))
    });
    fields.push(Field::new("ascii", Utf8View, true));
    columns.push(array(StringViewArray::from_iter(ascii)));
    RecordBatch::try_new(Arc::new(Schema::new(fields)), columns).unwrap()
}

fn random_layout(random: &mut Rng, schema: &Schema) -> WriterPropertiesBuilder {
    let mut properties = WriterProperties::builder()
        .set_writer_version(pick(random, &[WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0]))
        .set_compression(pick(random, &[Compression::UNCOMPRESSED, Compression::SNAPPY]))
        .set_encoding(Encoding::PLAIN)
        .set_write_batch_size(pick(random, &[13, 200]))
        .set_data_page_row_count_limit(pick(random, &[13, 700, 20_000]))
        .set_data_page_size_limit(pick(random, &[500, 1 << 20]))
        .set_dictionary_page_size_limit(pick(random, &[100, 1 << 20]))
        .set_dictionary_enabled(random.u8(..4) > 0);
    for field in schema.fields() {
        let encoding = match field.data_type() {
            _ if random.bool() => continue,
            DataType::Boolean => Encoding::RLE,
            own if own.is_floating() => Encoding::BYTE_STREAM_SPLIT,
            own if own.is_integer() || own.is_temporal() => Encoding::DELTA_BINARY_PACKED,
            own if own.is_string() => Encoding::DELTA_LENGTH_BYTE_ARRAY,
            _ => continue,
        };
        properties = properties.set_column_encoding(field.name().as_str().into(), encoding);
    }
    properties
}

/// Passes about one value in `every`, whatever its type.
fn one_in(every: usize, name: &str) -> (RuntimeFilter, impl Fn(&Cell) -> bool + use<>) {
    let passes = move |cell: &Cell| format!("{cell:?}").bytes().map(usize::from).sum::<usize>() % every == 0;
    let test = move |values: &ArrayRef| {
        Ok(BooleanBuffer::from_iter(
            rows_of(&[batch!("v" => values.clone())]).iter().map(|row| passes(&row[0])),
        ))
    };
    (RuntimeFilter::new(name, Filter::And(Vec::new()), test), passes)
}

async fn read_with(table: &Table, filter: Expr, runtime: RuntimeFilter) -> Vec<RecordBatch> {
    let scan = table.scan().filter(filter).build().unwrap();
    let splits = scan.plan().await.unwrap().splits;
    scan.read_all_with(splits, move || vec![runtime.clone()]).try_collect().await.unwrap()
}

#[tokio::test]
async fn random_files_read_as_the_crate_reads_them() {
    let folder = folder_of([]);
    for seed in 0..150 {
        let random = &mut Rng::with_seed(seed);
        let rows = random_rows(random);
        let path = foreign_file(folder.path(), &rows, random_layout(random, rows.schema_ref()));
        let reader =
            ParquetRecordBatchReaderBuilder::try_new(File::open(&path).unwrap()).unwrap().build().unwrap();
        let all = concat_batches(rows.schema_ref(), &reader.map(Result::unwrap).collect::<Vec<_>>()).unwrap();
        let table = overhand_connectors::registry().open(path).await.unwrap();
        let whole = table.scan().build().unwrap().collect().await.unwrap();
        whole.iter().flat_map(RecordBatch::columns).for_each(|own| own.to_data().validate_full().unwrap());
        assert_eq!(rows_of(&whole), rows_of(std::slice::from_ref(&all)), "seed {seed}");
        let limit = random.usize(..=rows.num_rows());
        let first = table.scan().limit(limit).build().unwrap().collect().await.unwrap();
        assert_eq!(rows_of(&first), rows_of(&[all.slice(0, limit)]), "seed {seed}");
        for _ in 0..3 {
            let filters = [
                "k < 60",
                "k = 7 OR k IS NULL",
                "id > 1100",
                "id % 400 = 3",
                "k + id < 900 AND c0 IS NOT NULL",
            ];
            let (filter, at): (Expr, _) = (pick(random, &filters).parse().unwrap(), random.usize(..5));
            let (runtime, passes) = one_in(pick(random, &[1, 2, 9]), rows.schema().field(at).name());
            let expected = Predicate::new(filter.clone(), rows.schema_ref()).unwrap().filter(&all).unwrap();
            let [found, expected] = [read_with(&table, filter, runtime).await, vec![expected]]
                .map(|batches| Vec::from_iter(rows_of(&batches).into_iter().filter(|row| passes(&row[at]))));
            assert_eq!(found, expected, "seed {seed}");
        }
    }
}

#[tokio::test]
async fn a_runtime_filter_spares_rows_pages_and_row_groups_but_not_under_a_limit() {
    let (folder, count) = (folder_of([]), 100_000);
    let rows = batch!("id" => Int64Array::from_iter_values(0..count));
    let layout =
        WriterProperties::builder().set_max_row_group_row_count(Some(50_000)).set_dictionary_enabled(false);
    let path = foreign_file(
        folder.path(),
        &rows,
        layout.set_data_page_row_count_limit(1000).set_write_batch_size(1000),
    );
    let (size, table) =
        (path.metadata().unwrap().len(), overhand_connectors::registry().open(path).await.unwrap());
    let is_wanted = |ids: &ArrayRef| {
        Ok(as_primitive_array::<types::Int64Type>(ids).values().iter().map(|id| *id == 70_000).collect())
    };
    let filter = RuntimeFilter::new("id", Filter::from_expr(&col("id").eq(70_000)).unwrap(), is_wanted);
    for (scan, expected, most_bytes) in
        [(table.scan(), 1, size / 20), (table.scan().limit(60_000), 60_000, 2 * size)]
    {
        let (scan, filter) = (scan.build().unwrap(), filter.clone());
        let batches = scan.read_all_with(scan.plan().await.unwrap().splits, move || vec![filter.clone()]);
        assert_eq!(row_count(&batches.try_collect::<Vec<_>>().await.unwrap()), expected);
        assert!(scan.request().metrics.bytes_read() < most_bytes, "{:?} of {size}", scan.request().metrics);
    }
}

#[tokio::test]
async fn a_page_that_is_too_long_for_us_is_left_to_the_crate_midway() {
    let (folder, count) = (folder_of([]), 1_300_000);
    // The dictionary is given up after its first page, and the differences of all other rows fit in one.
    let rows = batch!("id" => Int32Array::from_iter_values(0..count));
    let layout = WriterProperties::builder()
        .set_max_row_group_row_count(None)
        .set_data_page_row_count_limit(usize::MAX)
        .set_dictionary_page_size_limit(100_000)
        .set_encoding(Encoding::DELTA_BINARY_PACKED);
    let table =
        overhand_connectors::registry().open(foreign_file(folder.path(), &rows, layout)).await.unwrap();
    for (scan, expected) in [
        (table.scan(), 0..count),
        (table.scan().limit(40_000), 0..40_000),
        (table.scan().filter(col("id").gt(99)), 100..count),
    ] {
        let batches = scan.build().unwrap().collect().await.unwrap();
        let ids = batches.iter().flat_map(|batch| batch["id"].as_primitive::<types::Int32Type>().values());
        assert!(ids.copied().eq(expected));
    }
}

#[tokio::test]
async fn distinct_values_are_guessed_from_the_dictionaries() {
    let (folder, ids, mut random) = (folder_of([]), 0..60_000, Rng::with_seed(1));
    let rows = batch!(
        "id" => Int64Array::from_iter_values(ids.clone()),
        "shop" => Int32Array::from_iter_values(ids.clone().map(|_| random.i32(0..50) * 1_000_003)),
        "colour" => StringArray::from_iter_values(ids.map(|_| format!("colour {}", random.u8(..8)))),
    );
    let layout = WriterProperties::builder()
        .set_max_row_group_row_count(Some(20_000))
        .set_compression(Compression::SNAPPY);
    let table =
        overhand_connectors::registry().open(foreign_file(folder.path(), &rows, layout)).await.unwrap();
    let figures = table.scan().build().unwrap().plan().await.unwrap().statistics.columns;
    for (name, count) in [("id", 60_000), ("shop", 50), ("colour", 8)] {
        let guess = *figures[name].distinct.value().unwrap();
        assert!((count / 2..=2 * count).contains(&guess), "{name}: {guess}");
    }
}
