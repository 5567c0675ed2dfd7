//! Our own page encoders, against the `parquet` crate's reader and writer.

use std::sync::Arc;

use fastrand::Rng;
use overhand_connectors::bytes::Bytes;
use overhand_connectors::{FileFormat, Parquet};
use overhand_sdk::Options;
use overhand_sdk::arrow::array::*;
use overhand_sdk::arrow::compute::{cast, concat_batches, nullif};
use overhand_sdk::arrow::datatypes::{DataType, Int32Type, TimeUnit};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelector};
use parquet::basic::Encoding;
use parquet::file::metadata::PageIndexPolicy;

use crate::support::random::pick;
use crate::support::{array, batch, fails};

fn ours(batches: &[RecordBatch], options: &[(&str, &str)]) -> overhand_sdk::Result<Bytes> {
    let options: Options = options.iter().copied().collect();
    let (mut encoder, mut file) = (Parquet::default().encoder(&options, &batches[0].schema())?, Vec::new());
    for batch in batches {
        file.extend(encoder.encode(batch)?);
    }
    file.extend(encoder.finish()?);
    Ok(file.into())
}

fn theirs(rows: &RecordBatch) -> Bytes {
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), None).unwrap();
    writer.write(rows).unwrap();
    writer.into_inner().unwrap().into()
}

fn open(file: Bytes) -> ParquetRecordBatchReaderBuilder<Bytes> {
    let options = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Required);
    ParquetRecordBatchReaderBuilder::try_new_with_options(file, options).unwrap()
}

fn rows_in(file: ParquetRecordBatchReaderBuilder<Bytes>) -> RecordBatch {
    concat_batches(&file.schema().clone(), &file.build().unwrap().map(Result::unwrap).collect::<Vec<_>>())
        .unwrap()
}

/// Stretches that are constant, few, ascending, close or anything, so that encodings change midway.
fn numbers(random: &mut Rng, rows: usize) -> Int64Array {
    let mut values = Vec::new();
    while values.len() < rows {
        let (kind, base) = (random.u8(..6), random.i64(..) >> random.u32(..64));
        values.extend((0..random.i64(1..4000)).map(|at| match kind {
            0 => base,
            1 => random.i64(-3..4) * 1000,
            2 => base.wrapping_add(at * 3),
            3 => base.wrapping_add(random.i64(0..1 << 20)),
            4 => pick(random, &[i64::MIN, i64::MAX, 0]),
            _ => random.i64(..),
        }));
    }
    values[..rows].to_vec().into()
}

fn column(random: &mut Rng, rows: usize) -> ArrayRef {
    use DataType::*;
    let source = numbers(random, rows);
    let as_any =
        |values: ArrayRef, types: &[DataType], random: &mut Rng| cast(&values, &pick(random, types)).unwrap();
    let within = |limit: i64| source.values().iter().map(move |value| value % limit);
    let values = match random.u8(..8) {
        0 => as_any(
            array(source.clone()),
            &[Int64, Duration(TimeUnit::Second), Timestamp(TimeUnit::Microsecond, None)],
            random,
        ),
        1 => as_any(
            array(Int32Array::from_iter_values(source.values().iter().map(|n| *n as i32))),
            &[Int32, Date32],
            random,
        ),
        2 => as_any(
            array(Int64Array::from_iter_values(within(100).map(i64::abs))),
            &[Int8, Int16, UInt8, UInt16, UInt64, Boolean],
            random,
        ),
        3 => {
            let digits = pick(random, &[1, 9, 18, 25]);
            let decimals =
                Decimal128Array::from_iter_values(within(10_i64.pow(digits.min(18))).map(i128::from));
            array(decimals.with_precision_and_scale(digits as u8, 1).unwrap())
        }
        4 => {
            let float = |n: i64| [f64::NAN, -0.0, 0.0].get(n as usize).copied().unwrap_or(n as f64 / 7.0);
            as_any(
                array(Float64Array::from_iter_values(within(1 << 40).map(float))),
                &[Float64, Float32],
                random,
            )
        }
        _ => {
            let text = |n: i64| format!("{n}é\0").repeat(n.rem_euclid(5) as usize);
            let types = [Utf8, LargeUtf8, Utf8View, Binary, LargeBinary, BinaryView];
            as_any(array(StringArray::from_iter_values(within(i64::MAX).map(text))), &types, random)
        }
    };
    let (share, null_until) = (pick(random, &[0.0, 0.0, 0.01, 0.5, 1.0]), pick(random, &[0, 0, rows / 2]));
    nullif(&values, &(0..rows).map(|row| Some(row < null_until || random.f64() < share)).collect()).unwrap()
}

#[test]
fn rows_and_statistics_are_those_of_the_parquet_crate() {
    for seed in 0..60 {
        let random = &mut Rng::with_seed(seed);
        let count = pick(random, &[1, 2, 33, 129, 130, 5000, 12_000]);
        let lists =
            ListArray::from_iter_primitive::<Int32Type, _, _>((0..count as i32).map(|n| Some([Some(n)])));
        let mut columns: Vec<_> = (0..4).map(|_| column(random, count)).collect();
        columns.insert(random.usize(..5), Arc::new(lists));
        let rows =
            RecordBatch::try_from_iter(columns.into_iter().enumerate().map(|(at, c)| (at.to_string(), c)))
                .unwrap();
        let step = pick(random, &[700, 2500, 12_000]);
        let batches: Vec<_> =
            (0..count).step_by(step).map(|at| rows.slice(at, step.min(count - at))).collect();
        let options = [
            ("compression", pick(random, &["snappy", "zstd", "none"])),
            ("delta", pick(random, &["true", "true", "false"])),
        ];

        let (file, skipped) = (ours(&batches, &options).unwrap(), random.usize(..count));
        assert!(rows_in(open(file.clone())) == rows, "seed {seed}");
        let tail = vec![RowSelector::skip(skipped), RowSelector::select(count - skipped)];
        assert!(
            rows_in(open(file.clone()).with_row_selection(tail.into()))
                == rows.slice(skipped, count - skipped)
        );

        let (found, expected) = (open(file), open(theirs(&rows)));
        for (found, expected) in
            found.metadata().row_group(0).columns().iter().zip(expected.metadata().row_group(0).columns())
        {
            let (found, expected) = (found.statistics().unwrap(), expected.statistics().unwrap());
            assert_eq!(found.null_count_opt(), expected.null_count_opt(), "seed {seed}");
            assert_eq!(found.min_bytes_opt(), expected.min_bytes_opt(), "seed {seed}");
            match expected.max_is_exact() {
                true => assert_eq!(found.max_bytes_opt(), expected.max_bytes_opt(), "seed {seed}"),
                false => assert!(!found.max_is_exact(), "seed {seed}"),
            }
        }
    }
}

#[test]
fn a_long_values_bound_is_short_and_still_above_it() {
    for value in
        ["z".repeat(100), "犬".repeat(100), format!("a{}", "\u{10FFFF}".repeat(50)), "\u{D7FF}a".repeat(40)]
    {
        for column in
            [array(StringArray::from(vec![value.as_str()])), array(BinaryArray::from(vec![value.as_bytes()]))]
        {
            let file = open(ours(&[batch!("x" => column)], &[]).unwrap());
            let figures = file.metadata().row_group(0).column(0).statistics().unwrap();
            let (min, max) = (figures.min_bytes_opt().unwrap(), figures.max_bytes_opt().unwrap());
            assert!(min <= value.as_bytes() && value.as_bytes() < max && max.len() < 70);
        }
    }
}

#[test]
fn each_column_gets_the_encoding_that_pays() {
    let rows = [batch!(
        "few" => Int64Array::from_iter_values((0..8192).map(|n| n * 7919 % 50 * 1000)),
        "ids" => Int64Array::from_iter_values(0..8192),
        "text" => StringArray::from_iter_values((0..8192).map(|n| n.to_string())),
    )];
    let encodings = |delta| {
        let file = open(ours(&rows, &[("delta", delta)]).unwrap());
        let columns = file.metadata().row_group(0).columns().iter();
        columns
            .map(|column| column.encodings().filter(|own| *own != Encoding::RLE).last().unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        encodings("true"),
        [Encoding::RLE_DICTIONARY, Encoding::DELTA_BINARY_PACKED, Encoding::DELTA_LENGTH_BYTE_ARRAY]
    );
    assert_eq!(encodings("false"), [Encoding::RLE_DICTIONARY, Encoding::PLAIN, Encoding::PLAIN]);
}

#[test]
fn a_decimal_that_outgrows_its_storage_is_refused() {
    let too_large = Decimal128Array::from(vec![1 << 70]).with_precision_and_scale(18, 0).unwrap();
    fails(ours(&[batch!("x" => too_large)], &[]), &["too large"]);
}
