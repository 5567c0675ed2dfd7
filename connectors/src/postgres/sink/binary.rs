//! Rows in the form of a binary COPY, with the types that [`sql_type`] chose.

use std::ops::RangeInclusive;

use overhand_sdk::Result;
use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::datatypes::{DataType, i256};
use overhand_sdk::size::batch_size;
use tokio_postgres::types::Type;

use super::encode::{nanoseconds, outside_calendar, sql_type};
use crate::database::cells::{Cell, Cells, in_column, no_type};
use crate::postgres::decode::{EPOCH_DAYS, MICROS_PER_DAY};

/// From 4714 BC to the years 5874897 and 294276, counted from 2000.
const DAYS: RangeInclusive<i64> = -2_451_545..=2_145_031_948;
const MICROS: RangeInclusive<i128> = -211_813_488_000_000_000..=9_223_371_331_199_999_999;

/// The type of a column's values, or of their items.
fn wire_type(data_type: &DataType) -> Result<Type> {
    Ok(match sql_type(data_type)?.trim_end_matches("[]") {
        "boolean" => Type::BOOL,
        "smallint" => Type::INT2,
        "integer" => Type::INT4,
        "bigint" => Type::INT8,
        "real" => Type::FLOAT4,
        "double precision" => Type::FLOAT8,
        "text" => Type::TEXT,
        "bytea" => Type::BYTEA,
        "date" => Type::DATE,
        "time without time zone" => Type::TIME,
        "timestamp without time zone" => Type::TIMESTAMP,
        "timestamp with time zone" => Type::TIMESTAMPTZ,
        _ => Type::NUMERIC,
    })
}

/// Each row starts with the number of its `attempt`, if it has one.
pub(super) fn rows(batch: &RecordBatch, attempt: Option<i64>) -> Result<Vec<u8>> {
    let columns = Cells::of_batch(batch)?;
    let types =
        columns.iter().map(|column| wire_type(column.field.data_type())).collect::<Result<Vec<_>>>()?;
    let mut start = (columns.len() as u16 + u16::from(attempt.is_some())).to_be_bytes().to_vec();
    start
        .extend(attempt.iter().flat_map(|number| [&8_i32.to_be_bytes()[..], &number.to_be_bytes()].concat()));
    let mut out =
        Vec::with_capacity(batch_size(batch) + batch.num_rows() * (start.len() + 4 * columns.len()));
    for row in 0..batch.num_rows() {
        out.extend_from_slice(&start);
        for (column, stored) in columns.iter().zip(&types) {
            match (column.get(row), stored) {
                // The most usual values are spared a call.
                (Cell::Int(number), &Type::INT4) => sized((number as i32).to_be_bytes(), &mut out),
                (Cell::Int(number), &Type::INT8) => sized((number as i64).to_be_bytes(), &mut out),
                (Cell::Text(text), _) if let Ok(length) = i32::try_from(text.len()) => {
                    out.extend_from_slice(&length.to_be_bytes());
                    out.extend_from_slice(text.as_bytes());
                }
                _ => value(column, row, stored, &mut out).map_err(|error| in_column(&column.field, error))?,
            }
        }
    }
    Ok(out)
}

#[inline(always)]
fn sized<const N: usize>(value: [u8; N], out: &mut Vec<u8>) {
    out.extend_from_slice(&(N as i32).to_be_bytes());
    out.extend_from_slice(&value);
}

fn micros(nanos: i128) -> Result<i128> {
    if nanos % 1000 == 0 { Ok(nanos / 1000) } else { Err(nanoseconds()) }
}

/// Appends one value after its length.
fn value(column: &Cells, row: usize, stored: &Type, out: &mut Vec<u8>) -> Result<()> {
    out.extend_from_slice(&(-1_i32).to_be_bytes());
    let start = out.len();
    // Each type is wide enough for its column's values.
    match (column.get(row), stored) {
        (Cell::Null, _) => return Ok(()),
        (Cell::Boolean(truth), _) => out.push(truth.into()),
        (Cell::Int(number), &Type::INT2) => out.extend_from_slice(&(number as i16).to_be_bytes()),
        (Cell::Int(number), &Type::INT4) => out.extend_from_slice(&(number as i32).to_be_bytes()),
        (Cell::Int(number), &Type::INT8) => out.extend_from_slice(&(number as i64).to_be_bytes()),
        (Cell::Int(number), _) => numeric(i256::from_i128(number), 0, out),
        (Cell::Float(number), &Type::FLOAT4) => out.extend_from_slice(&(number as f32).to_be_bytes()),
        (Cell::Float(number), _) => out.extend_from_slice(&number.to_be_bytes()),
        (Cell::Decimal(digits, scale), _) => numeric(digits, scale, out),
        (Cell::Text(text), _) => out.extend_from_slice(text.as_bytes()),
        (Cell::Bytes(bytes), _) => out.extend_from_slice(bytes),
        (Cell::Date(days), _) => {
            let days = Some(i64::from(days) - i64::from(EPOCH_DAYS)).filter(|days| DAYS.contains(days));
            out.extend_from_slice(&(days.ok_or_else(|| outside_calendar(false))? as i32).to_be_bytes());
        }
        (Cell::Timestamp(nanos), _) => {
            let micros = micros(nanos)? - i128::from(EPOCH_DAYS) * i128::from(MICROS_PER_DAY);
            let micros = Some(micros).filter(|micros| MICROS.contains(micros));
            out.extend_from_slice(&(micros.ok_or_else(|| outside_calendar(true))? as i64).to_be_bytes());
        }
        (Cell::Time(nanos), _) => out.extend_from_slice(&(micros(nanos)? as i64).to_be_bytes()),
        (Cell::List(items, rows), _) => {
            // Dimensions, a flag that the server works out itself, the items' type, their count, and the first index.
            let header = [1, 0, stored.oid(), rows.len() as u32, 1];
            header.iter().for_each(|word| out.extend_from_slice(&word.to_be_bytes()));
            rows.into_iter().try_for_each(|row| value(items, row, stored, out))?;
        }
        _ => return Err(no_type("PostgreSQL", column.field.data_type())),
    }
    let length =
        i32::try_from(out.len() - start).map_err(|_| crate::database::cells::out_of_range("a value"))?;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

/// A count, the weight of the first digit, a sign and a scale, and then digits in base 10,000.
fn numeric(unscaled: i256, scale: i8, out: &mut Vec<u8>) {
    const BASE: u64 = 10_000;
    // The point must fall between two digits, so the last one is filled up with zeros.
    let places = (i16::from(scale) + 3).div_euclid(4);
    let (mut digits, mut count) = ([0_u16; 21], 0);
    let (mut rest, mut factor) =
        (unscaled.wrapping_abs(), [1, 10, 100, 1000][(4 * places - i16::from(scale)) as usize]);
    // Dividing in 256 bits is slow, and seldom needed.
    let mut small = loop {
        match rest.to_i128().and_then(|rest| u64::try_from(rest).ok()?.checked_mul(factor)) {
            Some(small) => break small,
            None if count == digits.len() => break 0,
            None => {
                let taken = i256::from_i128((BASE / factor).into());
                digits[count] = ((rest % taken).as_i128() as u64).wrapping_mul(factor) as u16;
                (rest, factor, count) = (rest / taken, 1, count + 1);
            }
        }
    };
    while small > 0 && count < digits.len() {
        (digits[count], small, count) = ((small % BASE) as u16, small / BASE, count + 1);
    }
    let sign = if unscaled.is_negative() { 0x4000 } else { 0 };
    let header = [count as i16, count as i16 - 1 - places, sign, scale.max(0).into()];
    out.extend_from_slice(header.map(i16::to_be_bytes).as_flattened());
    digits[..count].iter().rev().for_each(|digit| out.extend_from_slice(&digit.to_be_bytes()));
}
