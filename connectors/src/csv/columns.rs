//! From text fields to Arrow columns. Nothing is rounded, cut or guessed.

use std::str::FromStr;
use std::sync::Arc;

use overhand_sdk::arrow::array::timezone::Tz;
use overhand_sdk::arrow::array::{ArrayRef, BooleanBuilder, PrimitiveBuilder, StringBuilder};
use overhand_sdk::arrow::compute::kernels::cast_utils::{
    Parser, parse_decimal, string_to_datetime, string_to_time_nanoseconds,
};
use overhand_sdk::arrow::compute::{CastOptions, cast_with_options};
use overhand_sdk::arrow::datatypes::*;
use overhand_sdk::{Error, Result};

use super::infer::Kind;

pub(super) trait Column: Send {
    /// Appends a field or a null. False if the text is no value of the column's type.
    fn push(&mut self, text: Option<&str>) -> bool;

    fn finish(&mut self) -> Result<ArrayRef>;
}

/// Outside text columns these mean null, as does nothing at all.
pub(super) fn is_null_spelling(text: &str) -> bool {
    matches!(text, "" | "NA" | "N/A" | "n/a" | "#N/A" | "NULL" | "null" | "None" | "\\N")
}

pub(super) fn parse_boolean(text: &str) -> Option<bool> {
    [("true", true), ("false", false)]
        .into_iter()
        .find(|(word, _)| word.eq_ignore_ascii_case(text))
        .map(|(_, truth)| truth)
}

/// Nanoseconds since 1970. Text with no offset is read in `zone`.
pub(super) fn parse_instant(text: &str, zone: &Tz) -> Option<i128> {
    let at = string_to_datetime(zone, text).ok()?;
    Some(i128::from(at.timestamp()) * 1_000_000_000 + i128::from(at.timestamp_subsec_nanos()))
}

/// A builder for `data_type`. Where the type was inferred, it takes only what would have led to the
/// same type: `007` after a sample of numbers is an error, not 7.
pub(super) fn column_for(data_type: &DataType, is_inferred: bool) -> Result<Box<dyn Column>> {
    use DataType as T;
    fn number<N: FromStr>(text: &str) -> Option<N> {
        text.parse().ok()
    }
    let is_plain = move |text: &str| {
        !is_inferred
            || !matches!(
                text.as_bytes(),
                [b'0', b'0'..=b'9', ..] | [b'-', b'0', b'0'..=b'9', ..] | [b'+', ..]
            )
    };
    Ok(match *data_type {
        T::Boolean => Box::new(BooleanBuilder::new()),
        T::Int8 => typed::<Int8Type>(data_type, number),
        T::Int16 => typed::<Int16Type>(data_type, number),
        T::Int32 => typed::<Int32Type>(data_type, number),
        T::Int64 => typed::<Int64Type>(data_type, move |text| number(text).filter(|_| is_plain(text))),
        T::UInt8 => typed::<UInt8Type>(data_type, number),
        T::UInt16 => typed::<UInt16Type>(data_type, number),
        T::UInt32 => typed::<UInt32Type>(data_type, number),
        T::UInt64 => typed::<UInt64Type>(data_type, number),
        T::Float32 => typed::<Float32Type>(data_type, |text| {
            number(text).filter(|n: &f32| !n.is_infinite() || names_infinity(text))
        }),
        T::Float64 => typed::<Float64Type>(data_type, move |text| {
            let is_exact =
                || !is_inferred || matches!(Kind::of_number(text), Some(Kind::Float | Kind::SmallInteger));
            number(text).filter(|n: &f64| {
                is_plain(text)
                    && (n.abs() < 9e15 || (is_exact() && (!n.is_infinite() || names_infinity(text))))
            })
        }),
        T::Decimal128(digits, scale) => typed::<Decimal128Type>(data_type, move |text| {
            let fraction = text.split_once('.').map_or("", |(_, fraction)| fraction.trim_end_matches('0'));
            let fits = fraction.len() as i64 <= scale.into() && !text.contains(['e', 'E']) && is_plain(text);
            parse_decimal::<Decimal128Type>(text, digits, scale).ok().filter(|_| fits)
        }),
        T::Date32 => typed::<Date32Type>(data_type, move |text| {
            let is_whole = if is_inferred { text.len() == 10 } else { !text.contains([':', 'T', ' ']) };
            Date32Type::parse(text).filter(|_| is_whole)
        }),
        T::Time64(TimeUnit::Microsecond) => typed::<Time64MicrosecondType>(data_type, |text| {
            in_unit(string_to_time_nanoseconds(text).ok()?.into(), 1_000)
        }),
        T::Timestamp(TimeUnit::Second, _) => {
            timestamps::<TimestampSecondType>(data_type, 1_000_000_000, is_inferred)?
        }
        T::Timestamp(TimeUnit::Millisecond, _) => {
            timestamps::<TimestampMillisecondType>(data_type, 1_000_000, is_inferred)?
        }
        T::Timestamp(TimeUnit::Microsecond, _) => {
            timestamps::<TimestampMicrosecondType>(data_type, 1_000, is_inferred)?
        }
        T::Timestamp(TimeUnit::Nanosecond, _) => {
            timestamps::<TimestampNanosecondType>(data_type, 1, is_inferred)?
        }
        T::Utf8 | T::LargeUtf8 | T::Utf8View | T::Binary | T::LargeBinary | T::BinaryView => {
            Box::new(Texts { builder: StringBuilder::new(), data_type: data_type.clone() })
        }
        _ => {
            return Err(
                Error::unsupported(format!("CSV cannot be read as {data_type}")).with_hint("read it as TEXT")
            );
        }
    })
}

fn names_infinity(text: &str) -> bool {
    text.contains(['i', 'I'])
}

fn in_unit(nanos: i128, nanos_per_unit: i128) -> Option<i64> {
    (nanos % nanos_per_unit == 0).then(|| (nanos / nanos_per_unit).try_into().ok())?
}

fn timestamps<T: ArrowTimestampType>(
    data_type: &DataType,
    nanos_per_unit: i128,
    is_inferred: bool,
) -> Result<Box<dyn Column>> {
    let zone = match data_type {
        DataType::Timestamp(_, Some(zone)) => Some(zone.parse::<Tz>()?),
        _ => None,
    };
    let (is_zoned, zone) = (zone.is_some(), zone.map_or_else(|| "+00:00".parse(), Ok)?);
    Ok(typed::<T>(data_type, move |text| {
        let is_like_sample = !is_inferred || Kind::time_is_zoned(text) == is_zoned;
        in_unit(parse_instant(text, &zone).filter(|_| is_like_sample)?, nanos_per_unit)
    }))
}

struct Typed<T: ArrowPrimitiveType, P> {
    builder: PrimitiveBuilder<T>,
    parse: P,
}

fn typed<T: ArrowPrimitiveType>(
    data_type: &DataType,
    parse: impl Fn(&str) -> Option<T::Native> + Send + 'static,
) -> Box<dyn Column> {
    Box::new(Typed { builder: PrimitiveBuilder::<T>::new().with_data_type(data_type.clone()), parse })
}

/// The value of a field, `Some(None)` for null, or `None` if it is neither.
#[inline]
fn parse_field<V>(text: Option<&str>, parse: impl Fn(&str) -> Option<V>) -> Option<Option<V>> {
    let Some(text) = text.map(str::trim_ascii) else { return Some(None) };
    parse(text).map(Some).or_else(|| is_null_spelling(text).then_some(None))
}

impl<T: ArrowPrimitiveType, P: Fn(&str) -> Option<T::Native> + Send> Column for Typed<T, P> {
    fn push(&mut self, text: Option<&str>) -> bool {
        parse_field(text, &self.parse).map(|value| self.builder.append_option(value)).is_some()
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        Ok(Arc::new(self.builder.finish()))
    }
}

impl Column for BooleanBuilder {
    fn push(&mut self, text: Option<&str>) -> bool {
        parse_field(text, parse_boolean).map(|value| self.append_option(value)).is_some()
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        Ok(Arc::new(BooleanBuilder::finish(self)))
    }
}

struct Texts {
    builder: StringBuilder,
    data_type: DataType,
}

impl Column for Texts {
    fn push(&mut self, text: Option<&str>) -> bool {
        self.builder.append_option(text);
        true
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        Ok(cast_with_options(&self.builder.finish(), &self.data_type, &CastOptions::default())?)
    }
}
