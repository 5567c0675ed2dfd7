//! From the server's values to Arrow columns. Section 6 of its native protocol has each encoding.

use std::io::Write;
use std::net::IpAddr;
use std::sync::Arc;

use num_bigint::BigInt;
use overhand_sdk::arrow::array::{ArrayRef, StructArray};
use overhand_sdk::arrow::datatypes::*;
use overhand_sdk::{Error, Result};
use scylla::cluster::metadata::{CollectionType, ColumnType, NativeType};

use crate::database::columns::{as_is, booleans, lists, map_type, primitives, strings, structs};

pub(super) type Raw<'a> = Option<&'a [u8]>;

/// Turning a number into digits takes time that grows with the square of its length.
const MAX_NUMBER_BYTES: usize = 4096;

/// The parts of a tuple or a user-defined type, with their names.
pub(super) fn parts_of<'a>(cql_type: &'a ColumnType) -> Vec<(String, &'a ColumnType<'a>)> {
    match cql_type {
        ColumnType::Tuple(parts) => (1..).map(|number| format!("field_{number}")).zip(parts).collect(),
        ColumnType::UserDefinedType { definition, .. } => {
            definition.field_types.iter().map(|(name, own)| (name.to_string(), own)).collect()
        }
        _ => Vec::new(),
    }
}

/// A `decimal` has no scale of its own, so without `numeric_scale` it is text.
pub(super) fn arrow_type(cql_type: &ColumnType, numeric_scale: Option<u8>) -> DataType {
    let inner = |own: &ColumnType| arrow_type(own, numeric_scale);
    match cql_type {
        ColumnType::Native(native) => match native {
            NativeType::Boolean => DataType::Boolean,
            NativeType::TinyInt => DataType::Int8,
            NativeType::SmallInt => DataType::Int16,
            NativeType::Int => DataType::Int32,
            NativeType::BigInt | NativeType::Counter => DataType::Int64,
            NativeType::Float => DataType::Float32,
            NativeType::Double => DataType::Float64,
            NativeType::Varint => DataType::Decimal128(38, 0),
            NativeType::Decimal => {
                numeric_scale.map_or(DataType::Utf8, |scale| DataType::Decimal128(38, scale as i8))
            }
            NativeType::Ascii
            | NativeType::Text
            | NativeType::Uuid
            | NativeType::Timeuuid
            | NativeType::Inet => DataType::Utf8,
            NativeType::Date => DataType::Date32,
            NativeType::Time => DataType::Time64(TimeUnit::Nanosecond),
            NativeType::Timestamp => DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into())),
            NativeType::Duration => DataType::Interval(IntervalUnit::MonthDayNano),
            _ => DataType::Binary,
        },
        ColumnType::Collection { typ: CollectionType::List(item) | CollectionType::Set(item), .. }
        | ColumnType::Vector { typ: item, .. } => DataType::new_list(inner(item), true),
        ColumnType::Collection { typ: CollectionType::Map(key, value), .. } => {
            map_type(inner(key), inner(value))
        }
        ColumnType::Tuple(_) | ColumnType::UserDefinedType { .. } => DataType::Struct(
            parts_of(cql_type).into_iter().map(|(name, own)| Field::new(name, inner(own), true)).collect(),
        ),
        _ => DataType::Binary,
    }
}

fn malformed() -> Error {
    Error::invalid_data("the server sent a value of another type").with_hint("open the table again")
}

fn word<const N: usize>(bytes: &[u8]) -> Result<[u8; N]> {
    match bytes {
        [] => Err(Error::invalid_data("it holds an empty value, which is no null and has no equal in Arrow")),
        _ => bytes.try_into().map_err(|_| malformed()),
    }
}

fn take<'a>(rest: &mut &'a [u8], count: usize) -> Result<&'a [u8]> {
    rest.split_off(..count).ok_or_else(malformed)
}

/// A value after its length, which is negative for a null.
fn sized<'a>(rest: &mut &'a [u8]) -> Result<Raw<'a>> {
    usize::try_from(i32::from_be_bytes(word(take(rest, 4)?)?))
        .ok()
        .map(|length| take(rest, length))
        .transpose()
}

/// A number whose first byte has a leading 1 for each byte that follows.
fn unsigned_vint(rest: &mut &[u8]) -> Result<u64> {
    let first = take(rest, 1)?[0];
    let start = u64::from(first) & (0xFF >> first.leading_ones());
    Ok(take(rest, first.leading_ones() as usize)?.iter().fold(start, |sum, byte| sum << 8 | u64::from(*byte)))
}

fn duration(mut bytes: &[u8]) -> Result<IntervalMonthDayNano> {
    let mut part =
        || unsigned_vint(&mut bytes).map(|zigzag| (zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed());
    let (months, days) = (part()?.try_into(), part()?.try_into());
    Ok(IntervalMonthDayNano::new(months.map_err(|_| malformed())?, days.map_err(|_| malformed())?, part()?))
}

/// The scale of a `decimal` or a `varint`, and its digits in two's complement.
fn number_parts<'a>(native: &NativeType, mut bytes: &'a [u8]) -> Result<(i32, &'a [u8])> {
    bytes.first().map_or(word::<1>(bytes).map(drop), |_| Ok(()))?;
    let scale =
        if *native == NativeType::Decimal { i32::from_be_bytes(word(take(&mut bytes, 4)?)?) } else { 0 };
    match bytes.len() {
        1..=MAX_NUMBER_BYTES => Ok((scale, bytes)),
        _ => Err(Error::invalid_data(format!("it holds a number of over {MAX_NUMBER_BYTES} bytes"))),
    }
}

fn decimal(native: &NativeType, bytes: &[u8], scale: i8) -> Result<i128> {
    let (own_scale, digits) = number_parts(native, bytes)?;
    let (shift, sign) = (i64::from(scale) - i64::from(own_scale), i128::from(digits[0].cast_signed() >> 7));
    let fitted = || {
        let digits = (digits.len() <= 16)
            .then(|| digits.iter().fold(sign, |sum, byte| sum << 8 | i128::from(*byte)))?;
        let unit = || 10_i128.checked_pow(shift.unsigned_abs().try_into().ok()?);
        match shift {
            _ if shift == 0 || digits == 0 => Some(digits),
            1.. => digits.checked_mul(unit()?),
            _ => unit().filter(|unit| digits % unit == 0).map(|unit| digits / unit),
        }
    };
    fitted().filter(|own| Decimal128Type::is_valid_decimal_precision(*own, 38)).ok_or_else(|| {
        let error = Error::invalid_data(format!("it holds a number that DECIMAL(38, {scale}) cannot"));
        let hint = "set the option numeric_scale otherwise, or leave it out to read text";
        error.with_hint(if *native == NativeType::Decimal { hint } else { "leave the column out" })
    })
}

fn text(native: &NativeType, bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
    /// Beyond so many zeros, a power of ten is shorter.
    const MAX_PLACES: i32 = 100;
    match (native, bytes.len()) {
        (NativeType::Uuid | NativeType::Timeuuid, _) => {
            write!(out, "{}", uuid::Uuid::from_bytes(word(bytes)?))?
        }
        (NativeType::Inet, 4) => write!(out, "{}", IpAddr::from(word::<4>(bytes)?))?,
        (NativeType::Inet, _) => write!(out, "{}", IpAddr::from(word::<16>(bytes)?))?,
        (NativeType::Decimal, _) => {
            let (scale, digits) = number_parts(native, bytes)?;
            let number = BigInt::from_signed_bytes_be(digits);
            match scale {
                0 => write!(out, "{number}")?,
                1..=MAX_PLACES => {
                    let digits = format!("{:0>1$}", number.magnitude(), scale as usize + 1);
                    let (whole, places) = digits.split_at(digits.len() - scale as usize);
                    write!(out, "{}{whole}.{places}", if number < BigInt::ZERO { "-" } else { "" })?;
                }
                _ => write!(out, "{number}E{}", -i64::from(scale))?,
            }
        }
        _ => as_is(bytes, out)?,
    }
    Ok(())
}

fn natives(native: &NativeType, data_type: &DataType, values: &[Raw]) -> Result<ArrayRef> {
    macro_rules! primitive {
        ($type:ty, $number:ty) => {
            primitives::<$type, _>(data_type, values, |bytes| word(bytes).map(<$number>::from_be_bytes))
        };
    }
    match *data_type {
        DataType::Boolean => booleans(values, |bytes| Ok(word(bytes)? != [0])),
        DataType::Int8 => primitive!(Int8Type, i8),
        DataType::Int16 => primitive!(Int16Type, i16),
        DataType::Int32 => primitive!(Int32Type, i32),
        DataType::Int64 => primitive!(Int64Type, i64),
        DataType::Float32 => primitive!(Float32Type, f32),
        DataType::Float64 => primitive!(Float64Type, f64),
        DataType::Time64(_) => primitive!(Time64NanosecondType, i64),
        DataType::Timestamp(..) => primitive!(TimestampMillisecondType, i64),
        // 1970 is in the middle of the unsigned numbers.
        DataType::Date32 => primitives::<Date32Type, _>(data_type, values, |bytes| {
            Ok(i32::from_be_bytes(word(bytes)?) ^ i32::MIN)
        }),
        DataType::Interval(_) => primitives::<IntervalMonthDayNanoType, _>(data_type, values, duration),
        DataType::Decimal128(_, scale) => {
            primitives::<Decimal128Type, _>(data_type, values, |bytes| decimal(native, bytes, scale))
        }
        _ => strings(data_type, values, |bytes, out| text(native, bytes, out)),
    }
}

/// A collection is a count, and then `N` values for each of its items.
fn items_of<'a, const N: usize>(mut bytes: &'a [u8], all: &mut Vec<[Raw<'a>; N]>) -> Result<()> {
    for _ in 0..i32::from_be_bytes(word(take(&mut bytes, 4)?)?) {
        let mut item = [None; N];
        for part in &mut item {
            *part = sized(&mut bytes)?;
        }
        all.push(item);
    }
    Ok(())
}

/// A column of `values`, whose type [`arrow_type`] chose.
pub(super) fn column<'a>(
    cql_type: &ColumnType,
    data_type: &DataType,
    values: &[Raw<'a>],
) -> Result<ArrayRef> {
    match (cql_type, data_type) {
        (ColumnType::Native(native), _) => natives(native, data_type, values),
        (ColumnType::Collection { typ: CollectionType::List(own) | CollectionType::Set(own), .. }, _) => {
            lists(data_type, values, items_of::<1>, |item, items| {
                column(own, item.data_type(), items.as_flattened())
            })
        }
        (ColumnType::Collection { typ: CollectionType::Map(key, value), .. }, _) => {
            lists(data_type, values, items_of::<2>, |entry, entries| {
                let DataType::Struct(fields) = entry.data_type() else { return Err(malformed()) };
                let part = |at: usize, own| {
                    column(own, fields[at].data_type(), &Vec::from_iter(entries.iter().map(|pair| pair[at])))
                };
                Ok(Arc::new(StructArray::try_new(
                    fields.clone(),
                    vec![part(0, key)?, part(1, value)?],
                    None,
                )?))
            })
        }
        (ColumnType::Vector { typ: own, dimensions }, _) => {
            let unpack = |mut bytes: &'a [u8], all: &mut Vec<Raw<'a>>| {
                for _ in 0..*dimensions {
                    let size = own
                        .type_size_for_vector()
                        .map_or_else(|| unsigned_vint(&mut bytes).map(|size| size as usize), Ok)?;
                    all.push(Some(take(&mut bytes, size)?));
                }
                Ok(())
            };
            lists(data_type, values, unpack, |item, items| column(own, item.data_type(), items))
        }
        (_, DataType::Struct(fields)) => {
            let (parts, mut columns) = (parts_of(cql_type), vec![vec![None; values.len()]; fields.len()]);
            for (row, mut rest) in values.iter().map(|value| value.unwrap_or_default()).enumerate() {
                // A value that is older than its type's last fields ends before them.
                for column in &mut columns {
                    column[row] = if rest.is_empty() { None } else { sized(&mut rest)? };
                }
                rest.is_empty().then_some(()).ok_or_else(malformed)?;
            }
            structs(fields, values, |at, field| column(parts[at].1, field.data_type(), &columns[at]))
        }
        _ => strings(data_type, values, as_is),
    }
}
