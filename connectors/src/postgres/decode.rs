//! From the server's binary values to Arrow columns.

use overhand_sdk::arrow::array::ArrayRef;
use overhand_sdk::arrow::datatypes::*;
use overhand_sdk::{Error, Result};
use tokio_postgres::types::{FromSql, Kind, Type};

use crate::database::columns::{as_is, booleans, lists, primitives, strings};

/// The server counts from 2000-01-01.
pub(super) const EPOCH_DAYS: i32 = 10_957;
pub(super) const MICROS_PER_DAY: i64 = 86_400_000_000;
pub(super) const MAX_DECIMAL_DIGITS: u8 = 38;

const POWERS_OF_TEN: [i128; MAX_DECIMAL_DIGITS as usize + 1] = {
    let (mut powers, mut at) = ([1; MAX_DECIMAL_DIGITS as usize + 1], 1);
    while at < powers.len() {
        powers[at] = 10 * powers[at - 1];
        at += 1;
    }
    powers
};

/// A value's bytes, whatever its type.
struct Raw<'a>(&'a [u8]);

impl<'a> FromSql<'a> for Raw<'a> {
    fn from_sql(_: &Type, bytes: &'a [u8]) -> Result<Self, Box<dyn std::error::Error + Sync + Send>> {
        Ok(Self(bytes))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

/// The Arrow type that holds every value of `stored`, or `None` if only text does.
pub(super) fn arrow_type(stored: &Type, modifier: i32, numeric_scale: Option<u8>) -> Option<DataType> {
    Some(match *stored {
        Type::BOOL => DataType::Boolean,
        Type::INT2 => DataType::Int16,
        Type::INT4 => DataType::Int32,
        Type::INT8 => DataType::Int64,
        Type::FLOAT4 => DataType::Float32,
        Type::FLOAT8 => DataType::Float64,
        Type::TEXT | Type::VARCHAR => DataType::Utf8,
        Type::BYTEA => DataType::Binary,
        Type::DATE => DataType::Date32,
        Type::TIME => DataType::Time64(TimeUnit::Microsecond),
        Type::TIMESTAMP => DataType::Timestamp(TimeUnit::Microsecond, None),
        Type::TIMESTAMPTZ => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        Type::NUMERIC => {
            // The modifier is 4 more than precision and scale side by side.
            let declared = modifier.checked_sub(4).filter(|packed| *packed >= 0);
            let declared = declared
                .and_then(|packed| u8::try_from(packed >> 16).ok().zip(u8::try_from(packed & 0xFFFF).ok()));
            let fits = |(precision, scale): &(u8, u8)| scale <= precision && *precision <= MAX_DECIMAL_DIGITS;
            let (precision, scale) = declared
                .filter(fits)
                .or(numeric_scale.map(|scale| (MAX_DECIMAL_DIGITS, scale)))
                .filter(fits)?;
            DataType::Decimal128(precision, scale as i8)
        }
        _ => match stored.kind() {
            Kind::Array(item) => DataType::new_list(arrow_type(item, modifier, numeric_scale)?, true),
            _ => return None,
        },
    })
}

fn misfit(what: &str) -> Error {
    Error::invalid_data(format!("it holds {what}"))
        .with_hint("leave the column or those rows out, or read a view that converts them")
}

fn word<const N: usize>(bytes: &[u8]) -> Result<[u8; N]> {
    bytes.try_into().map_err(|_| changed_type())
}

fn changed_type() -> Error {
    Error::invalid_data("the server sent a value of another type").with_hint("open the table again")
}

/// A column of `values`, whose type [`arrow_type`] chose.
pub(super) fn column(data_type: &DataType, values: &[Option<&[u8]>]) -> Result<ArrayRef> {
    macro_rules! primitive {
        ($type:ty, $parse:expr) => {
            primitives::<$type, _>(data_type, values, $parse)?
        };
    }
    let endless = || misfit("infinity, or a time past what Arrow can hold");
    Ok(match data_type {
        DataType::Boolean => booleans(values, |bytes| Ok(bytes == [1]))?,
        DataType::Int16 => primitive!(Int16Type, |bytes| word(bytes).map(i16::from_be_bytes)),
        DataType::Int32 => primitive!(Int32Type, |bytes| word(bytes).map(i32::from_be_bytes)),
        DataType::Int64 => primitive!(Int64Type, |bytes| word(bytes).map(i64::from_be_bytes)),
        DataType::Float32 => primitive!(Float32Type, |bytes| word(bytes).map(f32::from_be_bytes)),
        DataType::Float64 => primitive!(Float64Type, |bytes| word(bytes).map(f64::from_be_bytes)),
        DataType::Decimal128(precision, scale) => {
            primitive!(Decimal128Type, |bytes| decimal(bytes, *precision, *scale))
        }
        DataType::Date32 => primitive!(Date32Type, |bytes| {
            let days = Some(i32::from_be_bytes(word(bytes)?)).filter(|days| *days != i32::MIN);
            days.and_then(|days| days.checked_add(EPOCH_DAYS)).ok_or_else(endless)
        }),
        DataType::Timestamp(..) => primitive!(TimestampMicrosecondType, |bytes| {
            let micros = Some(i64::from_be_bytes(word(bytes)?)).filter(|micros| *micros != i64::MIN);
            micros
                .and_then(|micros| micros.checked_add(i64::from(EPOCH_DAYS) * MICROS_PER_DAY))
                .ok_or_else(endless)
        }),
        DataType::Time64(_) => primitive!(Time64MicrosecondType, |bytes| {
            Some(i64::from_be_bytes(word(bytes)?))
                .filter(|micros| *micros < MICROS_PER_DAY)
                .ok_or_else(|| misfit("the time 24:00"))
        }),
        DataType::List(_) => {
            lists(data_type, values, items_of, |item, items| column(item.data_type(), items))?
        }
        _ => strings(data_type, values, as_is)?,
    })
}

fn items_of<'a>(array: &'a [u8], all: &mut Vec<Option<&'a [u8]>>) -> Result<()> {
    if array.first_chunk().is_some_and(|dimensions| i32::from_be_bytes(*dimensions) > 1) {
        return Err(misfit("an array of several dimensions"));
    }
    let items = Vec::<Option<Raw>>::from_sql(&Type::BYTEA_ARRAY, array).map_err(|_| changed_type())?;
    all.extend(items.into_iter().map(|item| item.map(|Raw(bytes)| bytes)));
    Ok(())
}

/// A numeric is a count, a weight, a sign and a scale, and then its digits in base 10,000.
fn decimal(bytes: &[u8], precision: u8, scale: i8) -> Result<i128> {
    const NEGATIVE: u16 = 0x4000;
    let [_, weight, sign, _, digits @ ..] = bytes.as_chunks::<2>().0 else { return Err(changed_type()) };
    let sign = match u16::from_be_bytes(*sign) {
        0 => 1,
        NEGATIVE => -1,
        _ => return Err(misfit("NaN or infinity, which a decimal cannot")),
    };
    let add = |sum: i128, (digit, place): (&[u8; 2], i32)| {
        let exponent = 4 * (i32::from(i16::from_be_bytes(*weight)) - place) + i32::from(scale);
        let (digit, power) =
            (u16::from_be_bytes(*digit), *POWERS_OF_TEN.get(exponent.unsigned_abs() as usize)?);
        let part = match exponent {
            // The product is below 10^38.
            0..=33 => i128::from(digit) * power,
            34.. => i128::from(digit).checked_mul(power)?,
            _ => u16::try_from(power)
                .ok()
                .filter(|power| digit % power == 0)
                .map(|power| digit / power)?
                .into(),
        };
        sum.checked_add(part)
    };
    let size =
        digits.iter().zip(0..).try_fold(0, add).filter(|size| *size < POWERS_OF_TEN[usize::from(precision)]);
    size.map(|size| sign * size).ok_or_else(|| {
        Error::invalid_data(format!("it holds a number that DECIMAL({precision}, {scale}) cannot"))
            .with_hint("set the option numeric_scale otherwise, or leave it out to read text")
    })
}
