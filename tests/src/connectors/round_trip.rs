//! A write and then a read give the same values and types in every format, or the write is refused.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use fastrand::Rng;
use overhand_sdk::arrow::array::*;
use overhand_sdk::arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use overhand_sdk::futures::FutureExt;
use overhand_sdk::{ErrorKind, Input, Output};

use super::{folder_of, write};
use crate::support::cells::{Cell, rows_of};
use crate::support::random::{self, flat_types};

const FORMATS: [&str; 6] = ["csv", "jsonl", "json", "parquet", "arrow", "arrow-ipc"];

/// Whether `parts` were written. Text has no types, so it is read with theirs, and has only one NaN.
async fn survives(format: &str, parts: &[RecordBatch]) -> bool {
    let (folder, schema) = (folder_of([]), parts[0].schema());
    let (path, is_text) = (folder.path().join("t"), ["csv", "jsonl", "json"].contains(&format));
    let case = format!("{format}, {}", schema.field(0).data_type());
    if let Err(error) = write(parts, Output::new(&path).format(format)).await {
        let is_refusal =
            matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::InvalidData | ErrorKind::Overflow);
        assert!(is_refusal && error.message().contains("`x`"), "{case}: {error}");
        return false;
    }
    let input = Input::new(&path).format(format);
    let read = async {
        let table = overhand_connectors::registry()
            .open(if is_text { input.schema(schema.clone()) } else { input })
            .await?;
        Ok::<_, overhand_sdk::Error>((table.schema(), table.scan().build()?.collect().await?))
    };
    let (found, batches) = read.await.unwrap_or_else(|error| panic!("{case}: {error}"));
    assert_eq!(found.field(0).data_type(), schema.field(0).data_type(), "{case}");
    let [found, written] = [&batches[..], parts].map(|batches| {
        Vec::from_iter(
            rows_of(batches).into_iter().map(|row| if is_text { one_nan(&row[0]) } else { row[0].clone() }),
        )
    });
    let differing = found.iter().zip(&written).find(|(found, written)| found != written);
    assert!(found.len() == written.len() && differing.is_none(), "{case}: {differing:?}");
    true
}

fn one_nan(cell: &Cell) -> Cell {
    let nan = rows_of(&[crate::support::batch!("x" => Float64Array::from(vec![f64::NAN]))])
        .remove(0)
        .remove(0)
        .canonical();
    match cell {
        Cell::Float(_) if cell.canonical() == nan => nan,
        Cell::Nested(cells) => Cell::Nested(cells.iter().map(one_nan).collect()),
        other => other.clone(),
    }
}

fn all_flat_types() -> Vec<DataType> {
    use {DataType::*, TimeUnit::*};
    let mut types = flat_types();
    for unit in [Second, Millisecond, Microsecond, Nanosecond] {
        types.extend([Duration(unit), Timestamp(unit, None), Timestamp(unit, Some("Asia/Tokyo".into()))]);
    }
    types.extend([
        Time32(Millisecond),
        Time64(Microsecond),
        Decimal128(5, -2),
        Decimal32(1, 0),
        Decimal256(20, 2),
        FixedSizeBinary(16),
    ]);
    types
}

/// The bytes of small numbers and of those at the ends of each width, and of each decimal precision.
fn extremes(width: usize) -> Vec<Vec<u8>> {
    let powers = [0, 1, 4, 8, 9, 15, 18, 38].map(|power| 10_i128.pow(power));
    let numbers =
        powers.into_iter().chain([86_400, 86_400_000, 1 << 31, 1 << 63]).flat_map(|n| [n - 1, n, -n, 1 - n]);
    let extended =
        |n: i128| n.to_le_bytes().into_iter().chain([if n < 0 { 0xFF } else { 0 }; 16]).take(width).collect();
    let ends = [(0xFF, 0x7F), (0, 0x80)].map(|(low, high)| [vec![low; width - 1], vec![high]].concat());
    numbers.map(extended).chain(ends).collect()
}

#[tokio::test]
async fn each_extreme_value_of_each_type() {
    for data_type in all_flat_types().into_iter().filter(DataType::is_primitive) {
        let mut values = extremes(data_type.primitive_width().unwrap());
        values.sort();
        values.dedup();
        let batch_of = |values: &[Vec<u8>]| {
            let data = ArrayData::builder(data_type.clone())
                .len(values.len())
                .add_buffer(values.concat().into())
                .align_buffers(true);
            RecordBatch::try_from_iter([("x", make_array(data.build().unwrap()))]).unwrap()
        };
        for format in ["csv", "jsonl", "parquet", "arrow"] {
            // Halving finds the values that are refused, so that all others are still read back.
            let (mut waiting, mut kept) = (vec![&values[..]], 0);
            while let Some(some) = waiting.pop() {
                match (survives(format, &[batch_of(some)]).await, some.len()) {
                    (true, len) => kept += len,
                    (false, 1) => {}
                    (false, len) => waiting.extend([&some[..len / 2], &some[len / 2..]]),
                }
            }
            let has_no_such_type = matches!(data_type, DataType::Interval(_) | DataType::Decimal128(_, ..0))
                && format == "parquet";
            assert!(kept > 0 || has_no_such_type, "{format} took no {data_type}");
        }
    }
}

#[tokio::test]
async fn random_columns_of_every_type() {
    let seeds = std::env::var("OVERHAND_ROUND_TRIPS").map_or(250, |count| count.parse().unwrap());
    let (flat, mut written, mut failed) = (all_flat_types(), [0; FORMATS.len()], Vec::new());
    for seed in 0..seeds {
        let mut random = Rng::with_seed(seed);
        let field = flat
            .get(seed as usize)
            .map_or_else(|| random::field(&mut random, "x", 3), |own| Field::new("x", own.clone(), true));
        let schema = Arc::new(Schema::new(vec![field]));
        let parts = [1, 30].map(|most| {
            let rows = random.usize(1..=most);
            random::batch(&mut random, &schema, rows)
        });
        for (format, count) in FORMATS.iter().zip(&mut written) {
            // A long run should show every failure.
            match AssertUnwindSafe(survives(format, &parts)).catch_unwind().await {
                Ok(is_written) => *count += u64::from(is_written),
                Err(_) => failed.push((seed, format)),
            }
        }
    }
    assert!(failed.is_empty(), "{failed:?}");
    assert!(written.iter().all(|count| *count > seeds / 3), "{written:?}");
}

#[tokio::test]
async fn narrow_keys_come_back_in_as_many_batches_as_they_need() {
    let part = |first: i32| {
        let names = Vec::from_iter((first..first + 100).map(|n| format!("v{n}")));
        crate::support::batch!("x" => DictionaryArray::<overhand_sdk::arrow::datatypes::Int8Type>::from_iter(names.iter().map(String::as_str)))
    };
    let table =
        overhand_sdk::Table::from_batches(part(0).schema(), vec![vec![part(0), part(100), part(200)]]);
    let (folder, session) =
        (folder_of([]), overhand_shuffle::Session::new(overhand_connectors::registry()).unwrap());
    session.table(table).write(folder.path().join("t.parquet")).await.unwrap();
    let batches = crate::support::read(folder.path()).await.unwrap();
    assert_eq!(
        (batches[0].schema(), rows_of(&batches)),
        (part(0).schema(), rows_of(&[part(0), part(100), part(200)]))
    );
}

#[tokio::test]
async fn a_dictionary_of_dictionaries_is_refused_by_name() {
    let dictionary = |values: ArrayRef| Arc::new(DictionaryArray::new(Int8Array::from(vec![0]), values));
    let nested = dictionary(dictionary(Arc::new(Int64Array::from(vec![7]))));
    let item = Arc::new(Field::new_list_field(nested.data_type().clone(), true));
    let list = Arc::new(FixedSizeListArray::new(item, 1, nested.clone(), None));
    for column in [nested as ArrayRef, list] {
        for format in ["parquet", "arrow", "arrow-ipc"] {
            assert!(!survives(format, &[RecordBatch::try_from_iter([("x", column.clone())]).unwrap()]).await);
        }
    }
}

#[tokio::test]
async fn runs_and_dictionaries_of_no_bytes_keep_their_rows() {
    let empty = FixedSizeBinaryArray::try_from_iter([[0_u8; 0]].into_iter()).unwrap();
    let runs = RunArray::try_new(&Int16Array::from(vec![3]), &empty).unwrap();
    let dictionary = DictionaryArray::new(Int8Array::from(vec![0, 0]), Arc::new(empty));
    let (item, values) = (Field::new_list_field(DataType::Int64, true), new_empty_array(&DataType::Int64));
    let lists = FixedSizeListArray::try_new_with_length(item.into(), 0, values, None, 1).unwrap();
    let lists = Arc::new(RunArray::try_new(&Int16Array::from(vec![3]), &lists).unwrap());
    assert!(survives("parquet", &[RecordBatch::try_from_iter([("x", lists as ArrayRef)]).unwrap()]).await);
    for column in [Arc::new(runs) as ArrayRef, Arc::new(dictionary)] {
        for format in ["csv", "jsonl", "arrow", "arrow-ipc"] {
            assert!(survives(format, &[RecordBatch::try_from_iter([("x", column.clone())]).unwrap()]).await);
        }
    }
}
