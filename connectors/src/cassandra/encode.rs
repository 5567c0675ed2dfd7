//! From Arrow's values to the server's. A value is written only as what equals it.

use std::net::IpAddr;

use num_bigint::BigInt;
use overhand_sdk::arrow::datatypes::{DataType, IntervalMonthDayNano};
use overhand_sdk::{Error, Result};
use scylla::cluster::metadata::{CollectionType, ColumnType, NativeType};

use super::decode::parts_of;
use crate::database::cells::{Cell, Cells, NANOS_PER_DAY, in_units, no_type, out_of_range};

const MAX_NUMBER_CHARS: usize = 4096;

/// The type of a new table's column.
pub(super) fn cql_type(data_type: &DataType) -> Result<String> {
    use DataType as T;
    let inner = |own: &DataType| {
        cql_type(own).map(|name| if own.is_nested() { format!("frozen<{name}>") } else { name })
    };
    Ok(match data_type {
        T::Boolean => "boolean",
        T::Int8 => "tinyint",
        T::UInt8 | T::Int16 => "smallint",
        T::UInt16 | T::Int32 => "int",
        T::UInt32 | T::Int64 => "bigint",
        T::UInt64 => "varint",
        T::Float16 | T::Float32 => "float",
        T::Float64 => "double",
        own if own.is_numeric() => "decimal",
        own if own.is_string() || own.is_null() => "text",
        own if own.is_binary() => "blob",
        T::Date32 | T::Date64 => "date",
        T::Timestamp(..) => "timestamp",
        T::Time32(_) | T::Time64(_) => "time",
        T::Duration(_) | T::Interval(_) => "duration",
        T::Dictionary(_, values) => return cql_type(values),
        T::List(item) | T::LargeList(item) | T::FixedSizeList(item, _) => {
            return Ok(format!("list<{}>", inner(item.data_type())?));
        }
        T::Map(entry, _) => match entry.data_type() {
            T::Struct(parts) => {
                return Ok(format!(
                    "map<{}, {}>",
                    inner(parts[0].data_type())?,
                    inner(parts[1].data_type())?
                ));
            }
            other => return Err(no_type("Cassandra", other)),
        },
        T::Struct(_) => {
            let error = Error::unsupported("a struct needs a user-defined type");
            return Err(error.with_hint("create the type and the table first"));
        }
        other => return Err(no_type("Cassandra", other)),
    }
    .to_owned())
}

/// For a value of a kind that the column never takes.
fn mismatch(cql_type: &ColumnType) -> Error {
    let name = match cql_type {
        ColumnType::Native(native) => format!("{native:?}").to_lowercase(),
        ColumnType::Collection { typ: CollectionType::Map(..), .. } => "map".into(),
        ColumnType::Collection { .. } | ColumnType::Vector { .. } => "list".into(),
        _ => "struct".into(),
    };
    Error::unsupported(format!("the table has a {name} there, which takes no such value"))
        .with_hint("convert it first")
}

fn not(what: &str, text: &str) -> Error {
    Error::invalid_data(format!("`{}` is no {what}", String::from_iter(text.chars().take(60))))
}

fn unsigned_vint(number: u64, out: &mut Vec<u8>) {
    let following = (number.max(1).ilog2() / 7).min(8) as usize;
    let first = number.checked_shr(8 * following as u32).unwrap_or(0) as u8;
    out.push(first | !(0xFF_u16 >> following) as u8);
    out.extend_from_slice(&number.to_be_bytes()[8 - following..]);
}

/// The digits and the scale of a number.
fn number(cell: &Cell) -> Option<Result<(BigInt, i32)>> {
    let of_text = |text: &str| {
        let (digits, power) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, places) = digits.split_once('.').unwrap_or((digits, ""));
        let is_plain =
            text.len() <= MAX_NUMBER_CHARS && !text.contains('_') && !places.starts_with(['+', '-']);
        let scale = (places.len() as i32).checked_sub(power.parse().ok()?).filter(|_| is_plain)?;
        Some((format!("{whole}{places}").parse().ok()?, scale))
    };
    Some(match cell {
        Cell::Int(number) => Ok(((*number).into(), 0)),
        Cell::Decimal(digits, scale) => {
            Ok((BigInt::from_signed_bytes_le(&digits.to_le_bytes()), (*scale).into()))
        }
        // It stands for the shortest text that gives it.
        Cell::Float(number) => of_text(&number.to_string()).ok_or_else(|| out_of_range("NaN or an infinity")),
        Cell::Text(text) => of_text(text).ok_or_else(|| not("number", text)),
        _ => return None,
    })
}

fn whole((digits, scale): (BigInt, i32)) -> Result<BigInt> {
    let unit = (scale.unsigned_abs() as usize <= MAX_NUMBER_CHARS)
        .then(|| BigInt::from(10).pow(scale.unsigned_abs()));
    match unit {
        Some(unit) if scale <= 0 => Ok(digits * unit),
        Some(unit) if &digits % &unit == BigInt::ZERO => Ok(digits / unit),
        _ => Err(Error::invalid_data("it holds a fraction, and the table a whole number")
            .with_hint("round it first")),
    }
}

fn native(cell: Cell, native: &NativeType, out: &mut Vec<u8>) -> Result<()> {
    use NativeType as N;
    let wrong = || mismatch(&ColumnType::Native(native.clone()));
    let mut put = |bytes: &[u8]| out.extend_from_slice(bytes);
    let integer = || match cell {
        Cell::Int(number) => Ok(number),
        Cell::Text(_) => Err(wrong()),
        _ => i128::try_from(whole(number(&cell).ok_or_else(wrong)??)?).map_err(|_| out_of_range("a number")),
    };
    let double = || match cell {
        Cell::Float(number) => Ok(number),
        Cell::Int(number) => {
            Some(number as f64).filter(|own| *own as i128 == number).ok_or_else(|| out_of_range("digits"))
        }
        _ => Err(wrong()),
    };
    let too_large = |_| out_of_range("a number");
    match (native, &cell) {
        (N::Boolean, Cell::Boolean(truth)) => put(&[u8::from(*truth)]),
        (N::TinyInt, _) => put(&i8::try_from(integer()?).map_err(too_large)?.to_be_bytes()),
        (N::SmallInt, _) => put(&i16::try_from(integer()?).map_err(too_large)?.to_be_bytes()),
        (N::Int, _) => put(&i32::try_from(integer()?).map_err(too_large)?.to_be_bytes()),
        (N::BigInt, _) => put(&i64::try_from(integer()?).map_err(too_large)?.to_be_bytes()),
        (N::Double, _) => put(&double()?.to_be_bytes()),
        (N::Float, _) => {
            let single = Some(double()?).filter(|own| own.is_nan() || f64::from(*own as f32) == *own);
            let rounded = || out_of_range("digits").with_hint("cast the column to FLOAT, which rounds it");
            put(&(single.ok_or_else(rounded)? as f32).to_be_bytes());
        }
        (N::Varint, _) => put(&whole(number(&cell).ok_or_else(wrong)??)?.to_signed_bytes_be()),
        (N::Decimal, _) => {
            let (digits, scale) = number(&cell).ok_or_else(wrong)??;
            put(&scale.to_be_bytes());
            put(&digits.to_signed_bytes_be());
        }
        (N::Ascii, Cell::Text(text)) if !text.is_ascii() => return Err(not("ASCII", text)),
        (N::Text | N::Ascii | N::Blob, Cell::Text(text)) => put(text.as_bytes()),
        (N::Blob, Cell::Bytes(bytes)) => put(bytes),
        (N::Uuid | N::Timeuuid, Cell::Text(text)) => {
            put(uuid::Uuid::parse_str(text).map_err(|_| not("UUID", text))?.as_bytes())
        }
        (N::Uuid | N::Timeuuid, Cell::Bytes(bytes)) => {
            put(uuid::Uuid::from_slice(bytes).map_err(|_| out_of_range("a UUID"))?.as_bytes())
        }
        (N::Inet, Cell::Text(text)) => match text.parse().map_err(|_| not("IP address", text))? {
            IpAddr::V4(address) => put(&address.octets()),
            IpAddr::V6(address) => put(&address.octets()),
        },
        (N::Date, Cell::Date(days)) => put(&(days ^ i32::MIN).to_be_bytes()),
        (N::Date, Cell::Timestamp(nanos)) => {
            put(&(i32::try_from(in_units(*nanos, NANOS_PER_DAY, "days")?).map_err(too_large)? ^ i32::MIN)
                .to_be_bytes());
        }
        (N::Timestamp, Cell::Date(days)) => put(&(i64::from(*days) * 86_400_000).to_be_bytes()),
        (N::Timestamp, Cell::Timestamp(nanos)) => {
            put(&in_units(*nanos, 1_000_000, "milliseconds")?.to_be_bytes())
        }
        (N::Time, Cell::Time(nanos @ 0..NANOS_PER_DAY)) => put(&(*nanos as i64).to_be_bytes()),
        (N::Duration, Cell::Duration(nanos)) => {
            duration(IntervalMonthDayNano::new(0, 0, in_units(*nanos, 1, "nanoseconds")?), out)
        }
        (N::Duration, Cell::Interval(interval)) => duration(*interval, out),
        _ => return Err(wrong()),
    }
    Ok(())
}

fn duration(IntervalMonthDayNano { months, days, nanoseconds }: IntervalMonthDayNano, out: &mut Vec<u8>) {
    for part in [months.into(), days.into(), nanoseconds] {
        unsigned_vint((part << 1 ^ part >> 63).cast_unsigned(), out);
    }
}

/// Appends a value after its length.
fn sized(cell: Cell, cql_type: &ColumnType, out: &mut Vec<u8>) -> Result<()> {
    out.extend_from_slice(&(-1_i32).to_be_bytes());
    let start = out.len();
    if !matches!(cell, Cell::Null) {
        value(cell, cql_type, out)?;
        let length = i32::try_from(out.len() - start).map_err(|_| out_of_range("a value"))?;
        out[start - 4..start].copy_from_slice(&length.to_be_bytes());
    }
    Ok(())
}

fn item(items: &Cells, row: usize) -> Result<Cell<'_>> {
    match items.get(row) {
        Cell::Null => Err(Error::invalid_data("a collection has a null, which Cassandra's cannot")
            .with_hint("remove those first")),
        cell => Ok(cell),
    }
}

/// Appends a value that is not null.
pub(super) fn value(cell: Cell, cql_type: &ColumnType, out: &mut Vec<u8>) -> Result<()> {
    match (cql_type, cell) {
        (ColumnType::Native(own), cell) => native(cell, own, out),
        (
            ColumnType::Collection { typ: CollectionType::List(own) | CollectionType::Set(own), .. },
            Cell::List(items, mut rows),
        ) => {
            out.extend_from_slice(&(rows.len() as i32).to_be_bytes());
            rows.try_for_each(|row| sized(item(items, row)?, own, out))
        }
        (
            ColumnType::Collection { typ: CollectionType::Map(key, own), .. },
            Cell::Map([keys, values], mut rows),
        ) => {
            out.extend_from_slice(&(rows.len() as i32).to_be_bytes());
            rows.try_for_each(|row| {
                sized(item(keys, row)?, key, out).and_then(|()| sized(item(values, row)?, own, out))
            })
        }
        (ColumnType::Vector { typ: own, dimensions }, Cell::List(items, rows)) => {
            if rows.len() != usize::from(*dimensions) {
                return Err(Error::invalid_data(format!(
                    "it has {} items, and the table's vector {dimensions}",
                    rows.len()
                )));
            }
            for row in rows {
                let mut bytes = Vec::new();
                value(item(items, row)?, own, &mut bytes)?;
                if own.type_size_for_vector().is_none() {
                    unsigned_vint(bytes.len() as u64, out);
                }
                out.extend(bytes);
            }
            Ok(())
        }
        (ColumnType::Tuple(parts), Cell::Struct(fields, row)) if parts.len() == fields.len() => {
            fields.iter().zip(parts).try_for_each(|(field, own)| sized(field.get(row), own, out))
        }
        (ColumnType::UserDefinedType { .. }, Cell::Struct(fields, row)) => {
            let parts = parts_of(cql_type);
            if let Some(other) =
                fields.iter().find(|field| parts.iter().all(|(name, _)| name != field.field.name()))
            {
                return Err(Error::unsupported(format!(
                    "the table's type has no field `{}`",
                    other.field.name()
                )));
            }
            let named = |name: &String| {
                fields.iter().find(|field| field.field.name() == name).map_or(Cell::Null, |own| own.get(row))
            };
            parts.iter().try_for_each(|(name, own)| sized(named(name), own, out))
        }
        _ => Err(mismatch(cql_type)),
    }
}
