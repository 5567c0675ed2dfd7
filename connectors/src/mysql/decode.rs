//! From the server's values to Arrow columns.

use chrono::NaiveDate;
use mysql_async::Value;
use mysql_async::consts::{ColumnFlags, ColumnType};
use overhand_sdk::arrow::array::{ArrayRef, new_null_array};
use overhand_sdk::arrow::datatypes::*;
use overhand_sdk::{Error, Result};

use crate::database::columns::{as_is, lists, primitives, strings};

/// The number of the character set that is none.
const BINARY: u16 = 63;
const MICROS_PER_SECOND: i64 = 1_000_000;

/// What a day such as `0000-00-00` or `2024-02-30` is read as.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ZeroDates {
    Fail,
    Null,
}

pub(super) fn arrow_type(stored: &mysql_async::Column) -> DataType {
    use ColumnType::*;
    let is_unsigned = stored.flags().contains(ColumnFlags::UNSIGNED_FLAG);
    let by_sign = |signed, unsigned| if is_unsigned { unsigned } else { signed };
    match stored.column_type() {
        MYSQL_TYPE_NULL => DataType::Null,
        MYSQL_TYPE_TINY => by_sign(DataType::Int8, DataType::UInt8),
        MYSQL_TYPE_SHORT => by_sign(DataType::Int16, DataType::UInt16),
        MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG => by_sign(DataType::Int32, DataType::UInt32),
        MYSQL_TYPE_LONGLONG => by_sign(DataType::Int64, DataType::UInt64),
        MYSQL_TYPE_YEAR => DataType::Int16,
        MYSQL_TYPE_BIT => DataType::UInt64,
        MYSQL_TYPE_FLOAT => DataType::Float32,
        MYSQL_TYPE_DOUBLE => DataType::Float64,
        MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => {
            // The length counts the point and the sign.
            let scale = stored.decimals().min(DECIMAL128_MAX_PRECISION);
            let digits =
                stored.column_length().saturating_sub(u32::from(scale > 0) + u32::from(!is_unsigned));
            match (digits.min(DECIMAL256_MAX_PRECISION.into()) as u8).max(scale).max(1) {
                digits @ ..=DECIMAL128_MAX_PRECISION => DataType::Decimal128(digits, scale as i8),
                digits => DataType::Decimal256(digits, scale as i8),
            }
        }
        MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => DataType::Date32,
        MYSQL_TYPE_DATETIME => DataType::Timestamp(TimeUnit::Microsecond, None),
        MYSQL_TYPE_TIMESTAMP => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        MYSQL_TYPE_TIME => DataType::Duration(TimeUnit::Microsecond),
        MYSQL_TYPE_VECTOR => DataType::new_list(DataType::Float32, true),
        MYSQL_TYPE_JSON => DataType::Utf8,
        MYSQL_TYPE_GEOMETRY => DataType::Binary,
        _ if stored.character_set() == BINARY => DataType::Binary,
        _ => DataType::Utf8,
    }
}

fn changed_type() -> Error {
    Error::invalid_data("the server sent a value of another type").with_hint("open the table again")
}

fn integer<N: TryFrom<i64> + TryFrom<u64>>(value: &Value) -> Result<N> {
    let number = match *value {
        Value::Int(number) => N::try_from(number).ok(),
        Value::UInt(number) => N::try_from(number).ok(),
        _ => None,
    };
    number.ok_or_else(changed_type)
}

fn bytes(value: &Value) -> Result<&[u8]> {
    if let Value::Bytes(bytes) = value { Ok(bytes) } else { Err(changed_type()) }
}

/// The server writes every place of the scale.
#[inline(always)]
fn decimal<T: DecimalType>(value: &Value, precision: u8, scale: i8) -> Result<T::Native> {
    let text = bytes(value)?;
    let (unsigned, ten) = (text.strip_prefix(b"-").unwrap_or(text), T::Native::usize_as(10));
    let (mut sum, mut digits, mut places) = (T::Native::ZERO, 0, 0);
    for (at, byte) in unsigned.iter().enumerate() {
        match byte {
            b'0'..=b'9' => {
                sum = sum.mul_wrapping(ten).add_wrapping(T::Native::usize_as((byte - b'0').into()));
                digits += usize::from(digits > 0 || *byte != b'0');
            }
            b'.' => places = unsigned.len() - at - 1,
            _ => return Err(changed_type()),
        }
    }
    if digits > precision.into() || places != scale as usize {
        return Err(changed_type());
    }
    Ok(if unsigned.len() < text.len() { sum.neg_wrapping() } else { sum })
}

/// The day since 1970, unless the calendar has no such day.
fn day(value: &Value) -> Option<i32> {
    let Value::Date(year, month, day, ..) = *value else { return None };
    Some(NaiveDate::from_ymd_opt(year.into(), month.into(), day.into())?.to_epoch_days())
}

fn checked_day(value: &Value) -> Result<i32> {
    day(value).ok_or_else(|| match value {
        Value::Date(year, month, day, ..) => {
            Error::invalid_data(format!("{year:04}-{month:02}-{day:02} is no day"))
                .with_hint("the option zero_dates=null reads such a value as null")
        }
        _ => changed_type(),
    })
}

fn micros(days: i64, [hours, minutes, seconds]: [u8; 3], micros: u32) -> i64 {
    (((days * 24 + i64::from(hours)) * 60 + i64::from(minutes)) * 60 + i64::from(seconds)) * MICROS_PER_SECOND
        + i64::from(micros)
}

/// A column of `values`, whose type [`arrow_type`] chose.
pub(super) fn column<'a>(
    data_type: &DataType,
    values: impl Iterator<Item = Option<&'a Value>>,
    zero_dates: ZeroDates,
) -> Result<ArrayRef> {
    let is_there = |value: &&Value| match value {
        Value::NULL => false,
        Value::Date(..) => zero_dates == ZeroDates::Fail || day(value).is_some(),
        _ => true,
    };
    let values = &Vec::from_iter(values.map(|value| value.filter(is_there)));
    macro_rules! primitive {
        ($type:ty, $parse:expr) => {
            primitives::<$type, _>(data_type, values, $parse)
        };
    }
    match *data_type {
        DataType::Null if values.iter().all(Option::is_none) => Ok(new_null_array(data_type, values.len())),
        DataType::Int8 => primitive!(Int8Type, integer),
        DataType::Int16 => primitive!(Int16Type, integer),
        DataType::Int32 => primitive!(Int32Type, integer),
        DataType::Int64 => primitive!(Int64Type, integer),
        DataType::UInt8 => primitive!(UInt8Type, integer),
        DataType::UInt16 => primitive!(UInt16Type, integer),
        DataType::UInt32 => primitive!(UInt32Type, integer),
        DataType::UInt64 => primitive!(UInt64Type, integer),
        DataType::Float32 => {
            primitive!(Float32Type, |value| if let Value::Float(own) = value {
                Ok(*own)
            } else {
                Err(changed_type())
            })
        }
        DataType::Float64 => {
            primitive!(Float64Type, |value| if let Value::Double(own) = value {
                Ok(*own)
            } else {
                Err(changed_type())
            })
        }
        DataType::Decimal128(digits @ ..=DECIMAL64_MAX_PRECISION, scale) => {
            primitive!(Decimal128Type, |value| decimal::<Decimal64Type>(value, digits, scale).map(i128::from))
        }
        DataType::Decimal128(digits, scale) => {
            primitive!(Decimal128Type, |value| decimal::<Decimal128Type>(value, digits, scale))
        }
        DataType::Decimal256(digits, scale) => {
            primitive!(Decimal256Type, |value| decimal::<Decimal256Type>(value, digits, scale))
        }
        DataType::Date32 => primitive!(Date32Type, checked_day),
        DataType::Timestamp(..) => primitive!(TimestampMicrosecondType, |value| match *value {
            Value::Date(.., hours, minutes, seconds, rest) => {
                Ok(micros(checked_day(value)?.into(), [hours, minutes, seconds], rest))
            }
            _ => Err(changed_type()),
        }),
        DataType::Duration(_) => primitive!(DurationMicrosecondType, |value| match *value {
            Value::Time(is_negative, days @ ..=34, hours, minutes, seconds, rest) => {
                Ok(micros(days.into(), [hours, minutes, seconds], rest) * if is_negative { -1 } else { 1 })
            }
            _ => Err(changed_type()),
        }),
        DataType::List(_) => {
            let unpack = |value, items: &mut Vec<_>| {
                bytes(value).map(|bytes| items.extend(bytes.as_chunks().0.iter().copied().map(Some)))
            };
            lists(data_type, values, unpack, |item, items| {
                primitives::<Float32Type, _>(item.data_type(), items, |word| Ok(f32::from_le_bytes(word)))
            })
        }
        DataType::Utf8 | DataType::Binary => {
            strings(data_type, values, |value, out| as_is(bytes(value)?, out))
        }
        _ => Err(changed_type()),
    }
}
