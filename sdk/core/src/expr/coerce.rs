//! Fitting a literal to the column that it meets, without rounding it.

use std::sync::Arc;

use crate::arrow::array::timezone::Tz;
use crate::arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int64Array, NullArray,
    StringArray, Time64NanosecondArray, TimestampNanosecondArray,
};
use crate::arrow::compute::kernels::cast_utils::{string_to_datetime, string_to_time_nanoseconds};
use crate::arrow::datatypes::DataType;
use crate::arrow::temporal_conversions::date32_to_datetime;
use crate::types::parse_uuid;
use crate::value::{Family, Fraction, NANOS_PER_DAY, NANOS_PER_SECOND};
use crate::{Error, ErrorKind, Result, Value, type_name};

pub(super) fn is_binary(data_type: &DataType) -> bool {
    use DataType as T;
    matches!(data_type, T::Binary | T::LargeBinary | T::BinaryView | T::FixedSizeBinary(_))
}

/// Gives `value` the kind of `data_type`: `'2024-01-01'` becomes a date beside a date column.
pub(crate) fn coerce_literal(value: Value, data_type: &DataType) -> Result<Value> {
    let family = Fraction::unit_of(data_type).map(|unit| unit.family);
    let coerced = match (&value, family) {
        (Value::Null, _) => Some(Value::Null),
        _ if data_type.is_null() => Some(value.clone()),
        (Value::Text(text), Some(Family::Instant)) => parse_instant(text, data_type),
        (Value::Date(days), _) if matches!(data_type, DataType::Timestamp(_, Some(_))) => {
            date32_to_datetime(*days).and_then(|midnight| parse_instant(&midnight.to_string(), data_type))
        }
        (Value::Text(text), Some(Family::TimeOfDay)) => {
            string_to_time_nanoseconds(text).ok().map(Value::Time)
        }
        (Value::Text(text), Some(Family::Number)) => Value::parse_exact(text),
        // A float that no decimal can spell is so large or small that floats order it rightly.
        (Value::Float(number), Some(Family::Number)) => {
            Value::parse_exact(&number.to_string()).or(Some(value.clone()))
        }
        (_, Some(family)) => value.fraction().filter(|f| f.family == family).map(|_| value.clone()),
        (Value::Text(text), _) if data_type.is_floating() => text.parse().ok().map(Value::Float),
        (Value::Int(_) | Value::Decimal { .. }, _) if data_type.is_floating() => {
            value.to_string().parse().ok().map(Value::Float)
        }
        (Value::Text(text), _) if *data_type == DataType::FixedSizeBinary(16) && text.len() != 16 => {
            parse_uuid(text).map(|bytes| bytes.as_slice().into())
        }
        (Value::Text(text), _) if is_binary(data_type) => Some(text.as_bytes().into()),
        (Value::Float(_), _) => data_type.is_floating().then(|| value.clone()),
        (Value::Text(_), _) => data_type.is_string().then(|| value.clone()),
        (Value::Binary(_), _) => is_binary(data_type).then(|| value.clone()),
        (Value::Boolean(_), _) => (*data_type == DataType::Boolean).then(|| value.clone()),
        _ => None,
    };
    coerced.ok_or_else(|| {
        let hint = match family {
            Some(Family::Instant) if matches!(data_type, DataType::Timestamp(_, Some(_))) => {
                "write it as '2024-01-31 12:00:00', and add an offset such as +01:00 where clocks skip or repeat that time"
            }
            Some(Family::Instant) => "write dates as '2024-01-31' or '2024-01-31 12:00:00'",
            Some(Family::TimeOfDay) => "write times as '12:00:00'",
            _ if *data_type == DataType::FixedSizeBinary(16) => "write a UUID with its four hyphens, or bytes as X'00FF'",
            _ if data_type.is_string() => "put text in 'single quotes'",
            _ => "use a constant of the column's type",
        };
        Error::invalid_argument(format!("{value} is not a value of type {}", type_name(data_type))).with_hint(hint)
    })
}

/// Text without an offset is read in the column's zone, which is the one that its values are shown in.
fn parse_instant(text: &str, data_type: &DataType) -> Option<Value> {
    let zone = if let DataType::Timestamp(_, Some(zone)) = data_type { zone } else { "+00:00" };
    let zone = zone.parse::<Tz>().ok()?;
    let at =
        string_to_datetime(&zone, text).or_else(|_| string_to_datetime(&zone, &format!("{text}:00"))).ok()?;
    let nanos = i128::from(at.timestamp()) * NANOS_PER_SECOND + i128::from(at.timestamp_subsec_nanos());
    Some(match data_type {
        DataType::Date32 if nanos % NANOS_PER_DAY == 0 => {
            Value::Date((nanos / NANOS_PER_DAY).try_into().ok()?)
        }
        _ => Value::Timestamp(nanos),
    })
}

/// A column that holds `value` in each of `rows` rows.
pub(super) fn repeat(value: &Value, rows: usize) -> Result<ArrayRef> {
    Ok(match value {
        Value::Null => Arc::new(NullArray::new(rows)),
        Value::Boolean(truth) => Arc::new(BooleanArray::from(vec![*truth; rows])),
        Value::Int(number) => Arc::new(Int64Array::from_value(*number, rows)),
        Value::Float(number) => Arc::new(Float64Array::from_value(*number, rows)),
        Value::Decimal { unscaled, scale } => {
            let scale = i8::try_from(*scale).unwrap_or(i8::MAX);
            Arc::new(Decimal128Array::from_value(*unscaled, rows).with_precision_and_scale(38, scale)?)
        }
        Value::Text(text) => Arc::new(StringArray::new_repeated(text, rows)),
        Value::Binary(bytes) => Arc::new(BinaryArray::new_repeated(bytes, rows)),
        Value::Date(days) => Arc::new(Date32Array::from_value(*days, rows)),
        Value::Time(nanos) => Arc::new(Time64NanosecondArray::from_value(*nanos, rows)),
        Value::Timestamp(nanos) => {
            let nanos = i64::try_from(*nanos)
                .map_err(|_| Error::new(ErrorKind::Overflow, format!("{value} is out of range")))?;
            Arc::new(TimestampNanosecondArray::from_value(nanos, rows))
        }
    })
}
