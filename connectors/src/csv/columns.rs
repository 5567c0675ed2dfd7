//! From text fields to Arrow columns. Nothing is rounded, cut or guessed.

use std::str::FromStr;
use std::sync::Arc;

use overhand_sdk::arrow::array::timezone::Tz;
use overhand_sdk::arrow::array::{ArrayRef, BooleanArray, NullBufferBuilder, PrimitiveArray, StringArray};
use overhand_sdk::arrow::buffer::{NullBuffer, OffsetBuffer};
use overhand_sdk::arrow::compute::cast;
use overhand_sdk::arrow::compute::kernels::cast_utils::{Parser, parse_decimal};
use overhand_sdk::arrow::datatypes::*;
use overhand_sdk::{Error, Result};

use super::infer::{Digits, Reading, significant_digits};
use super::quick;
use super::rows::Cells;
use super::spelling::{
    ISO_DATE, Numbers, is_null_spelling, parse_boolean, parse_iso_instant, parse_moment, parse_time,
};

const NANOS_PER_DAY: i128 = 86_400_000_000_000;

/// Makes a column of cells. It adds the rows that are no values of its type to the list, and leaves them null.
pub(super) type Converter = Box<dyn Fn(Cells, &mut Vec<usize>) -> Result<ArrayRef> + Send + Sync>;

/// Where the type was inferred, a converter takes only what would have led to the same type: `007`
/// after a sample of numbers is an error, not 7.
pub(super) fn converter(data_type: &DataType, reading: &Reading) -> Result<Converter> {
    use DataType as T;
    let Reading { numbers, is_inferred, date_format: format, .. } = reading.clone();
    let plain = move |text: &str| {
        let is_code = matches!(text.trim_start_matches('-').as_bytes(), [b'0', b'0'..=b'9', ..] | [b'+', ..]);
        numbers.plain(text).filter(|_| !(is_inferred && is_code)).map(String::from)
    };
    macro_rules! integers {
        ($type:ty) => {
            typed::<$type>(
                data_type,
                |raw| quick::integer(raw)?.try_into().ok(),
                move |text| plain(text)?.parse().ok(),
            )
        };
    }
    let point =
        if numbers == Numbers::COMMA { Some(b',') } else { (numbers == Numbers::POINT).then_some(b'.') };
    Ok(match *data_type {
        T::Boolean => Box::new(|cells, misfits| {
            let (values, nulls) = parse_all(cells, misfits, |_| None, parse_boolean);
            Ok(Arc::new(BooleanArray::new(values.into(), nulls)))
        }),
        T::Int8 => integers!(Int8Type),
        T::Int16 => integers!(Int16Type),
        T::Int32 => integers!(Int32Type),
        T::Int64 => integers!(Int64Type),
        T::UInt8 => integers!(UInt8Type),
        T::UInt16 => integers!(UInt16Type),
        T::UInt32 => integers!(UInt32Type),
        T::UInt64 => integers!(UInt64Type),
        T::Float32 => {
            typed::<Float32Type>(data_type, |_| None, move |text| float(&plain(text)?, f32::is_infinite))
        }
        T::Float64 => typed::<Float64Type>(
            data_type,
            move |raw| quick::double(raw, point?),
            move |text| {
                let text = plain(text)?;
                // The last of 17 digits is a printed double's noise, unless it counts whole units or cents.
                let is_exact = |number: &f64| {
                    (text.len() <= "-0.00012345678901234567".len()
                        && number.abs() < 1e12
                        && significant_digits(&text) <= 17)
                        || Digits::of(&text).is_some_and(|digits| digits.fits_double)
                };
                float(&text, f64::is_infinite).filter(|number| !is_inferred || is_exact(number))
            },
        ),
        T::Decimal128(digits, scale) => {
            let quick = move |raw: &[u8]| quick::decimal(raw, point?, digits, scale);
            typed::<Decimal128Type>(data_type, quick, move |text| {
                let text = plain(text)?;
                let fraction =
                    text.split_once('.').map_or("", |(_, fraction)| fraction.trim_end_matches('0'));
                let fits = fraction.len() as i64 <= scale.into() && !text.contains(['e', 'E']);
                parse_decimal::<Decimal128Type>(&text, digits, scale).ok().filter(|_| fits)
            })
        }
        T::Date32 => {
            let (utc, is_iso): (Tz, _) =
                ("+00:00".parse()?, format.as_deref().is_none_or(|own| own == ISO_DATE));
            typed::<Date32Type>(
                data_type,
                move |raw| quick::iso_date(raw).filter(|_| is_iso),
                move |text| {
                    let moment = parse_moment(text, format.as_deref().unwrap_or(ISO_DATE), &utc)
                        .filter(|own| !own.has_time);
                    let as_arrow_reads = || {
                        Date32Type::parse(text)
                            .filter(|_| is_iso && !is_inferred && !text.contains([':', 'T', ' ']))
                    };
                    moment
                        .and_then(|moment| (moment.nanos / NANOS_PER_DAY).try_into().ok())
                        .or_else(as_arrow_reads)
                },
            )
        }
        T::Time64(TimeUnit::Microsecond) => typed::<Time64MicrosecondType>(
            data_type,
            |_| None,
            |text| in_unit(parse_time(text)?.into(), 1_000),
        ),
        T::Timestamp(TimeUnit::Second, _) => {
            timestamps::<TimestampSecondType>(data_type, 1_000_000_000, reading)?
        }
        T::Timestamp(TimeUnit::Millisecond, _) => {
            timestamps::<TimestampMillisecondType>(data_type, 1_000_000, reading)?
        }
        T::Timestamp(TimeUnit::Microsecond, _) => {
            timestamps::<TimestampMicrosecondType>(data_type, 1_000, reading)?
        }
        T::Timestamp(TimeUnit::Nanosecond, _) => {
            timestamps::<TimestampNanosecondType>(data_type, 1, reading)?
        }
        T::Utf8 | T::LargeUtf8 | T::Utf8View | T::Binary | T::LargeBinary | T::BinaryView => {
            let data_type = data_type.clone();
            Box::new(move |cells, _| Ok(cast(&texts(cells)?, &data_type)?))
        }
        _ => {
            return Err(
                Error::unsupported(format!("CSV cannot be read as {data_type}")).with_hint("read it as TEXT")
            );
        }
    })
}

/// A number too large for its type is no infinity.
fn float<F: FromStr + Copy>(text: &str, is_infinite: fn(F) -> bool) -> Option<F> {
    text.parse().ok().filter(|number| !is_infinite(*number) || text.contains(['i', 'I']))
}

fn in_unit(nanos: i128, nanos_per_unit: i128) -> Option<i64> {
    (nanos % nanos_per_unit == 0).then(|| (nanos / nanos_per_unit).try_into().ok())?
}

fn timestamps<T: ArrowTimestampType>(
    data_type: &DataType,
    nanos_per_unit: i128,
    reading: &Reading,
) -> Result<Converter> {
    let zone = match data_type {
        DataType::Timestamp(_, Some(zone)) => Some(zone.parse::<Tz>()?),
        _ => None,
    };
    let (is_zoned, zone) = (zone.is_some(), zone.map_or_else(|| "+00:00".parse(), Ok)?);
    let (is_inferred, format) = (reading.is_inferred, reading.date_format.clone().unwrap_or(ISO_DATE.into()));
    Ok(typed::<T>(
        data_type,
        |_| None,
        move |text| {
            let has_offset = || {
                text.bytes()
                    .skip("2024-01-31T".len())
                    .any(|byte| !byte.is_ascii_digit() && !b":.".contains(&byte))
            };
            let strict =
                (format == ISO_DATE).then(|| Some((parse_iso_instant(text, &zone)?, has_offset()))).flatten();
            let (nanos, has_offset) =
                strict.or_else(|| parse_moment(text, &format, &zone).map(|own| (own.nanos, own.is_zoned)))?;
            in_unit(nanos, nanos_per_unit).filter(|_| !is_inferred || has_offset == is_zoned)
        },
    ))
}

/// `quick` reads the usual spelling from a field's bytes. Where it gives up, `parse` decides.
fn typed<T: ArrowPrimitiveType>(
    data_type: &DataType,
    quick: impl Fn(&[u8]) -> Option<T::Native> + Send + Sync + 'static,
    parse: impl Fn(&str) -> Option<T::Native> + Send + Sync + 'static,
) -> Converter {
    let data_type = data_type.clone();
    Box::new(move |cells, misfits| {
        let (values, nulls) = parse_all(cells, misfits, &quick, &parse);
        Ok(Arc::new(PrimitiveArray::<T>::try_new(values.into(), nulls)?.with_data_type(data_type.clone())))
    })
}

fn parse_all<V: Default>(
    cells: Cells,
    misfits: &mut Vec<usize>,
    quick: impl Fn(&[u8]) -> Option<V>,
    parse: impl Fn(&str) -> Option<V>,
) -> (Vec<V>, Option<NullBuffer>) {
    let (mut valid, are_literal) = (NullBufferBuilder::new(cells.len), cells.are_literal());
    let mut with_care = |row: usize| {
        let text = cells.get(row).text();
        let text = text.as_deref().map_or("", str::trim_ascii);
        let value = if text.is_empty() { None } else { quick(text.as_bytes()).or_else(|| parse(text)) };
        if value.is_none() {
            misfits.extend((!is_null_spelling(text)).then_some(row));
            valid.append_n_non_nulls(row - valid.len());
            valid.append_null();
        }
        value.unwrap_or_default()
    };
    let value =
        |row| are_literal.then(|| quick(cells.raw(row).0)).flatten().unwrap_or_else(|| with_care(row));
    let values = (0..cells.len).map(value).collect();
    valid.append_n_non_nulls(cells.len - valid.len());
    (values, valid.finish())
}

fn texts(cells: Cells) -> Result<StringArray> {
    /// A field up to this long is copied as this many bytes, which needs no branch on its length.
    const STRIDE: usize = 48;
    let room: usize = (0..cells.len).map(|row| cells.raw(row).0.len()).sum();
    let (mut bytes, mut offsets, mut end) = (vec![0; room + STRIDE], vec![0; cells.len + 1], 0);
    let (mut valid, are_literal) = (NullBufferBuilder::new(cells.len), cells.are_literal());
    for (row, offset) in offsets[1..].iter_mut().enumerate() {
        let (raw, tail) = cells.raw(row);
        match tail.first_chunk::<STRIDE>() {
            Some(stride) if are_literal && (1..=STRIDE).contains(&raw.len()) && !cells.is_quoted(raw) => {
                bytes[end..end + STRIDE].copy_from_slice(stride);
                end += raw.len();
            }
            _ => match cells.get(row).bytes() {
                Some(value) => {
                    bytes[end..end + value.len()].copy_from_slice(&value);
                    end += value.len();
                }
                None => {
                    valid.append_n_non_nulls(row - valid.len());
                    valid.append_null();
                }
            },
        }
        *offset = end as i32;
    }
    bytes.truncate(end);
    valid.append_n_non_nulls(cells.len - valid.len());
    Ok(StringArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), valid.finish())?)
}
