//! From Arrow columns to the server's types, and to the text that `LOAD DATA` and `INSERT` both take.

use std::io::Write;

use overhand_sdk::Result;
use overhand_sdk::arrow::datatypes::{DataType, Decimal256Type, DecimalType};

use crate::database::cells::{Cell, Cells, in_units, no_type, out_of_range};
use crate::database::sql::select::{common_date, common_time};

/// 838:59:59.
const MAX_TIME_MICROS: u64 = 3_020_399_000_000;

/// What decides which columns a value may go to, and whether it can change on its way.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Family {
    /// With so many places.
    Exact(i8),
    Float,
    Text,
    Bytes,
    Date,
    Time,
    /// Only nulls.
    Null,
}

pub(super) struct SqlType {
    /// It holds every value.
    pub(super) staged: String,
    pub(super) family: Family,
    pub(super) is_instant: bool,
}

impl SqlType {
    pub(super) fn of(data_type: &DataType) -> Result<Self> {
        use DataType as T;
        let integer = |name: &str| {
            (
                format!("{name}{}", if data_type.is_unsigned_integer() { " UNSIGNED" } else { "" }),
                Family::Exact(0),
            )
        };
        let (staged, family) = match data_type {
            T::Boolean => integer("BOOLEAN"),
            T::Int8 | T::UInt8 => integer("TINYINT"),
            T::Int16 | T::UInt16 => integer("SMALLINT"),
            T::Int32 | T::UInt32 => integer("INT"),
            T::Int64 | T::UInt64 => integer("BIGINT"),
            T::Float16 | T::Float32 => ("FLOAT".into(), Family::Float),
            T::Float64 => ("DOUBLE".into(), Family::Float),
            T::Decimal32(digits, scale @ ..=30)
            | T::Decimal64(digits, scale @ ..=30)
            | T::Decimal128(digits, scale @ ..=30)
            | T::Decimal256(digits, scale @ ..=30) => {
                let (digits, places) =
                    ((i16::from(*digits) - i16::from(*scale).min(0)).min(65), *scale.max(&0));
                (format!("DECIMAL({digits},{places})"), Family::Exact(places))
            }
            T::Null => ("LONGTEXT CHARACTER SET utf8mb4".into(), Family::Null),
            own if own.is_string() => ("LONGTEXT CHARACTER SET utf8mb4".into(), Family::Text),
            own if own.is_binary() => ("LONGBLOB".into(), Family::Bytes),
            T::Date32 | T::Date64 => ("DATE".into(), Family::Date),
            T::Timestamp(..) => ("DATETIME(6)".into(), Family::Date),
            T::Time32(_) | T::Time64(_) | T::Duration(_) => ("TIME(6)".into(), Family::Time),
            T::Dictionary(_, values) => return Self::of(values),
            T::RunEndEncoded(_, values) => return Self::of(values.data_type()),
            other => return Err(no_type("MySQL", other)),
        };
        Ok(Self { staged, family, is_instant: matches!(data_type, T::Timestamp(_, Some(_))) })
    }
}

/// Appends a value that is not null, with a backslash before each byte that would end it.
pub(super) fn value(column: &Cells, cell: Cell, out: &mut Vec<u8>) -> Result<()> {
    match cell {
        Cell::Boolean(truth) => write!(out, "{}", u8::from(truth))?,
        Cell::Int(number) => write!(out, "{number}")?,
        Cell::Float(number) if number.is_finite() => write!(out, "{number:e}")?,
        Cell::Float(_) => return Err(out_of_range("NaN or an infinity")),
        Cell::Decimal(digits, scale) => {
            out.extend_from_slice(Decimal256Type::format_decimal(digits, u8::MAX, scale).as_bytes());
        }
        Cell::Text(text) => escape(text.as_bytes(), out),
        Cell::Bytes(bytes) => escape(bytes, out),
        Cell::Date(days) => write!(out, "{}", common_date(days).ok_or_else(|| out_of_range("a year"))?)?,
        Cell::Timestamp(nanos) => {
            in_units(nanos, 1000, "microseconds")?;
            write!(out, "{}", common_time(nanos).ok_or_else(|| out_of_range("a year"))?)?;
        }
        Cell::Time(nanos) | Cell::Duration(nanos) => {
            let micros = Some(in_units(nanos, 1000, "microseconds")?.unsigned_abs())
                .filter(|own| *own <= MAX_TIME_MICROS);
            let micros = micros.ok_or_else(|| out_of_range("a time beyond 838 hours"))?;
            let (sign, seconds) = (if nanos < 0 { "-" } else { "" }, micros / 1_000_000);
            write!(
                out,
                "{sign}{}:{:02}:{:02}.{:06}",
                seconds / 3600,
                seconds / 60 % 60,
                seconds % 60,
                micros % 1_000_000
            )?;
        }
        _ => return Err(no_type("MySQL", column.field.data_type())),
    }
    Ok(())
}

fn escape(bytes: &[u8], out: &mut Vec<u8>) {
    for byte in bytes {
        match byte {
            b'\\' | b'\'' => out.extend_from_slice(&[b'\\', *byte]),
            b'\t' => out.extend_from_slice(b"\\t"),
            b'\n' => out.extend_from_slice(b"\\n"),
            0 => out.extend_from_slice(b"\\0"),
            other => out.push(*other),
        }
    }
}
