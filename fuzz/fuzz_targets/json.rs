//! JSON: as a file, as a column of bytes, and against `serde_json`.
#![no_main]

use overhand_connectors::JsonRecords;
use overhand_fuzz::text::{file, read_every_way};
use overhand_shuffle::Result;
use overhand_shuffle::arrow::array::{Array, AsArray, BinaryArray};
use overhand_shuffle::arrow::datatypes::{DataType, Int64Type};
use overhand_shuffle::sdk::Options;
use serde_json::Value;

/// Whether the value in `row` is `value`, for the types that `serde_json` reads exactly.
fn is_same(column: &dyn Array, row: usize, value: &Value) -> bool {
    match (column.data_type(), value) {
        (DataType::Null, _) | (_, Value::Null) => {
            value.is_null() && column.logical_nulls().is_some_and(|own| own.is_null(row))
        }
        _ if column.is_null(row) => false,
        (DataType::Boolean, _) => value.as_bool() == Some(column.as_boolean().value(row)),
        (DataType::Int64, _) => {
            value.as_i64().is_none_or(|own| own == column.as_primitive::<Int64Type>().value(row))
        }
        // In a column of the type JSON, a string keeps its quotes.
        (DataType::Utf8, Value::String(text)) => {
            let own = column.as_string::<i32>().value(row);
            own == text || serde_json::from_str::<String>(own).is_ok_and(|own| own == *text)
        }
        (DataType::List(_), Value::Array(values)) => {
            let items = column.as_list::<i32>().value(row);
            items.len() == values.len()
                && values.iter().enumerate().all(|(at, value)| is_same(&items, at, value))
        }
        (DataType::Struct(_), Value::Object(values)) => values.iter().all(|(key, value)| {
            column.as_struct().column_by_name(key).is_some_and(|column| is_same(column, row, value))
        }),
        _ => true,
    }
}

fn check(input: &[u8]) -> Result<()> {
    let [chosen, split_bytes, text @ ..] = input else { return Ok(()) };
    let input = file("t.json", text)?;
    read_every_way(&if chosen % 4 == 0 { input.option("infer_rows", 1) } else { input }, *split_bytes);

    let records = BinaryArray::from_iter_values(text.split(|byte| *byte == b'\n'));
    let Ok(decoder) = JsonRecords::infer(&records, &Options::default()) else { return Ok(()) };
    let (rows, bad) = decoder.decode_good(&records)?;
    assert!(rows.columns().iter().all(|column| column.to_data().validate_full().is_ok()));
    let good = (0..records.len()).filter(|at| bad.iter().all(|(own, _)| own != at));
    assert_eq!(good.clone().count(), rows.num_rows());
    for (row, at) in good.enumerate() {
        if let Ok(Value::Object(values)) = serde_json::from_slice(records.value(at)) {
            for (key, value) in &values {
                assert!(
                    rows.column_by_name(key).is_some_and(|column| is_same(column, row, value)),
                    "{key}: {rows:?}"
                );
            }
        }
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| assert!(check(input).is_ok()));
