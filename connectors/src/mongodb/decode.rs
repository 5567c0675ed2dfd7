//! From BSON values to Arrow columns. Nothing is rounded, and only a null or a missing field is null.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;

use bson::spec::BinarySubtype;
use bson::{Bson, Decimal128, RawBsonRef, RawDocument};
use overhand_sdk::arrow::array::{Array, ArrayRef, StructArray};
use overhand_sdk::arrow::datatypes::*;
use overhand_sdk::{Error, Result, type_name};

use crate::database::cells::cast;
use crate::database::columns::{as_is, booleans, lists, primitives, strings, structs};

const JSON: &str = "arrow.json";
const MAX_SHOWN_CHARS: usize = 60;

pub(super) type Value<'a> = Option<RawBsonRef<'a>>;

/// What becomes of a field that has no column.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum UnknownFields {
    Fail,
    Ignore,
}

/// A column that holds any value, as relaxed Extended JSON.
pub(super) fn as_json(name: &str) -> Field {
    let extension = [("ARROW:extension:name", JSON), ("ARROW:extension:metadata", "")];
    Field::new(name, DataType::Utf8, true)
        .with_metadata(extension.map(|(key, value)| (key.into(), value.into())).into())
}

pub(super) fn is_json(field: &Field) -> bool {
    field.extension_type_name() == Some(JSON) && field.data_type().is_string()
}

pub(super) fn json_of(value: RawBsonRef) -> Result<String> {
    Ok(Bson::try_from(value).map_err(malformed)?.into_relaxed_extjson().to_string())
}

pub(super) fn malformed(why: bson::error::Error) -> Error {
    Error::invalid_data(format!("the document is malformed: {why}"))
}

pub(super) fn misfit(value: RawBsonRef, wanted: &str) -> Error {
    let shown = String::from_iter(json_of(value).unwrap_or_default().chars().take(MAX_SHOWN_CHARS));
    Error::invalid_data(format!("{shown} is not a value of type {wanted}")).with_hint(
        "set the option infer_rows=all, name the column in the option text_columns, or give another schema",
    )
}

pub(super) fn unless_null(value: RawBsonRef) -> Value {
    Some(value).filter(|value| !matches!(value, RawBsonRef::Null | RawBsonRef::Undefined))
}

/// The digits and the power of ten of a finite number, in IEEE 754's binary encoding.
pub(super) fn decimal_parts(number: Decimal128) -> Option<(i128, i32)> {
    const DIGIT_BITS: u32 = 113;
    const BIAS: i32 = 6176;
    let bits = u128::from_le_bytes(number.bytes());
    let (digits, exponent) = ((bits & ((1 << DIGIT_BITS) - 1)) as i128, (bits >> DIGIT_BITS) as i32 & 0x3FFF);
    (exponent >> 12 != 0b11).then_some((if bits >> 127 == 1 { -digits } else { digits }, exponent - BIAS))
}

/// `value` in units of 10 to the `-scale`, if that is a whole number.
fn scaled(value: RawBsonRef, scale: i8) -> Option<i128> {
    let (digits, power) = match value {
        RawBsonRef::Int32(number) => (number.into(), 0),
        RawBsonRef::Int64(number) => (number.into(), 0),
        RawBsonRef::Decimal128(number) => decimal_parts(number)?,
        RawBsonRef::Double(number) if number.fract() == 0.0 && number.abs() < 1e38 => (number as i128, 0),
        // It stands for the shortest text that gives it.
        RawBsonRef::Double(number) => decimal_parts(format!("{number:e}").parse().ok()?)?,
        _ => return None,
    };
    match power + i32::from(scale) {
        power if power == 0 || digits == 0 => Some(digits),
        power @ 1.. => digits.checked_mul(10_i128.checked_pow(power.unsigned_abs())?),
        power => 10_i128
            .checked_pow(power.unsigned_abs())
            .filter(|unit| digits % unit == 0)
            .map(|unit| digits / unit),
    }
}

fn double(value: RawBsonRef) -> Option<f64> {
    match value {
        RawBsonRef::Double(number) => Some(number),
        RawBsonRef::Int32(number) => Some(number.into()),
        RawBsonRef::Int64(number) => Some(number as f64).filter(|own| *own as i128 == number.into()),
        _ => None,
    }
}

fn text(value: RawBsonRef, out: &mut Vec<u8>) -> Result<()> {
    match value {
        RawBsonRef::String(text) | RawBsonRef::Symbol(text) => as_is(text.as_bytes(), out),
        RawBsonRef::ObjectId(id) => as_is(id.to_hex().as_bytes(), out),
        RawBsonRef::Binary(own) if own.subtype == BinarySubtype::Uuid => {
            Ok(write!(out, "{}", uuid::Uuid::from_slice(own.bytes).map_err(|_| misfit(value, "TEXT"))?)?)
        }
        _ => Err(misfit(value, "TEXT")),
    }
}

/// The values of each of `names` in `documents`.
pub(super) fn by_field<'a>(
    documents: impl ExactSizeIterator<Item = Option<&'a RawDocument>>,
    names: &[&str],
    unknown: UnknownFields,
) -> Result<Vec<Vec<Value<'a>>>> {
    let mut columns = Vec::from_iter(names.iter().map(|_| vec![None; documents.len()]));
    let positions: HashMap<&str, usize> = names.iter().copied().zip(0..).collect();
    for (row, document) in documents.enumerate() {
        // Most documents have their fields in the same order.
        let mut next = 0;
        for element in document.into_iter().flatten() {
            let (name, value) = element.map_err(malformed)?;
            let (name, value) = (name.as_str(), unless_null(value));
            match if names.get(next) == Some(&name) { Some(next) } else { positions.get(name).copied() } {
                Some(at) if columns[at][row].is_some() => {
                    return Err(Error::invalid_data(format!("it has the field `{name}` twice")));
                }
                Some(at) => (columns[at][row], next) = (value, at + 1),
                None if value.is_none() || unknown == UnknownFields::Ignore => {}
                None => {
                    return Err(Error::invalid_data(format!(
                        "it has a field `{name}`, which no sampled document has"
                    ))
                    .with_hint("set the option infer_rows=all or unknown_fields=ignore, or give a schema"));
                }
            }
        }
    }
    Ok(columns)
}

pub(super) fn column(field: &Field, values: &[Value], unknown: UnknownFields) -> Result<ArrayRef> {
    use DataType as T;
    let (data_type, wrong) = (field.data_type(), |value| misfit(value, &type_name(field.data_type())));
    if !field.is_nullable() && values.iter().any(Option::is_none) {
        return Err(Error::invalid_data("the value is missing").with_hint("take NOT NULL out of the schema"));
    }
    macro_rules! primitive {
        ($type:ty, $parse:expr) => {
            primitives::<$type, _>(data_type, values, |value| $parse(value).ok_or_else(|| wrong(value)))
        };
    }
    macro_rules! whole {
        ($type:ty) => {
            primitive!($type, |value| scaled(value, 0).and_then(|own| own.try_into().ok()))
        };
    }
    // In units of which `millis` make `count`.
    let instant = |value: RawBsonRef, count: i64, millis: i64| {
        let own = value.as_datetime()?.timestamp_millis();
        (own / millis).checked_mul(count).filter(|_| own % millis == 0)
    };
    match *data_type {
        T::Utf8 if is_json(field) => {
            strings(data_type, values, |value, out| as_is(json_of(value)?.as_bytes(), out))
        }
        T::Utf8 => strings(data_type, values, text),
        T::Binary => strings(data_type, values, |value, out| {
            as_is(value.as_binary().ok_or_else(|| wrong(value))?.bytes, out)
        }),
        T::Boolean => booleans(values, |value| value.as_bool().ok_or_else(|| wrong(value))),
        T::Int8 => whole!(Int8Type),
        T::Int16 => whole!(Int16Type),
        T::Int32 => whole!(Int32Type),
        T::Int64 => whole!(Int64Type),
        T::UInt8 => whole!(UInt8Type),
        T::UInt16 => whole!(UInt16Type),
        T::UInt32 => whole!(UInt32Type),
        T::UInt64 => whole!(UInt64Type),
        T::Float64 => primitive!(Float64Type, double),
        T::Float32 => primitive!(Float32Type, |value| {
            double(value).filter(|own| own.is_nan() || f64::from(*own as f32) == *own).map(|own| own as f32)
        }),
        T::Decimal128(digits, scale) => primitive!(Decimal128Type, |value| {
            scaled(value, scale).filter(|own| Decimal128Type::is_valid_decimal_precision(*own, digits))
        }),
        T::Date32 => primitive!(Date32Type, |value| instant(value, 1, 86_400_000)
            .and_then(|days| days.try_into().ok())),
        T::Timestamp(TimeUnit::Second, _) => primitive!(TimestampSecondType, |value| instant(value, 1, 1000)),
        T::Timestamp(TimeUnit::Millisecond, _) => {
            primitive!(TimestampMillisecondType, |value| instant(value, 1, 1))
        }
        T::Timestamp(TimeUnit::Microsecond, _) => {
            primitive!(TimestampMicrosecondType, |value| instant(value, 1000, 1))
        }
        T::Timestamp(TimeUnit::Nanosecond, _) => {
            primitive!(TimestampNanosecondType, |value| instant(value, 1_000_000, 1))
        }
        T::List(_) => lists(
            data_type,
            values,
            |value, items| items_of(value, items, wrong),
            |item, items| column(item, items, unknown),
        ),
        T::Map(..) => lists(
            data_type,
            values,
            |value, all| entries_of(value, all, wrong),
            |entry, all| entries(entry, all, unknown),
        ),
        T::Struct(ref fields) => {
            let documents = values
                .iter()
                .map(|value| value.map(|own| own.as_document().ok_or_else(|| wrong(own))).transpose());
            let names = Vec::from_iter(fields.iter().map(|field| field.name().as_str()));
            let columns = by_field(documents.collect::<Result<Vec<_>>>()?.into_iter(), &names, unknown)?;
            structs(fields, values, |at, field| {
                column(&field.clone().with_nullable(true), &columns[at], unknown)
            })
        }
        _ => {
            cast(&column(&field.clone().with_data_type(plain_form(data_type)?), values, unknown)?, data_type)
        }
    }
}

/// The type through which one with another layout is read.
fn plain_form(data_type: &DataType) -> Result<DataType> {
    Ok(match data_type {
        DataType::LargeUtf8 | DataType::Utf8View => DataType::Utf8,
        DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => DataType::Binary,
        DataType::LargeList(item) => DataType::List(item.clone()),
        DataType::Dictionary(_, values) => (**values).clone(),
        DataType::Decimal32(digits, scale) | DataType::Decimal64(digits, scale) => {
            DataType::Decimal128(*digits, *scale)
        }
        other => {
            let error = Error::unsupported(format!("documents cannot be read as {}", type_name(other)));
            return Err(error.with_hint("give it another type"));
        }
    })
}

fn items_of<'a>(
    value: RawBsonRef<'a>,
    all: &mut Vec<Value<'a>>,
    wrong: impl Fn(RawBsonRef<'a>) -> Error,
) -> Result<()> {
    let mut items = value.as_array().ok_or_else(|| wrong(value))?.into_iter();
    items.try_for_each(|item| item.map(|item| all.push(unless_null(item))).map_err(malformed))
}

fn entries_of<'a>(
    value: RawBsonRef<'a>,
    all: &mut Vec<[Value<'a>; 2]>,
    wrong: impl Fn(RawBsonRef<'a>) -> Error,
) -> Result<()> {
    for entry in value.as_document().ok_or_else(|| wrong(value))? {
        let (key, value) = entry.map_err(malformed)?;
        all.push([Some(RawBsonRef::String(key.as_str())), unless_null(value)]);
    }
    Ok(())
}

fn entries(entry: &Field, all: &[[Value; 2]], unknown: UnknownFields) -> Result<ArrayRef> {
    let DataType::Struct(fields) = entry.data_type() else {
        return Err(Error::external("a map has no entries"));
    };
    let part = |(at, field): (usize, &FieldRef)| {
        column(field, &Vec::from_iter(all.iter().map(|own| own[at])), unknown)
    };
    let parts = fields.iter().take(2).enumerate().map(part).collect::<Result<_>>()?;
    Ok(Arc::new(StructArray::try_new(fields.clone(), parts, None)?) as Arc<dyn Array>)
}
