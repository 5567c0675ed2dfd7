//! From text to values of a fixed width. Nothing is rounded, cut or guessed.

use std::str::FromStr;

use overhand_sdk::arrow::array::timezone::Tz;
use overhand_sdk::arrow::compute::kernels::cast_utils::{
    Parser, parse_interval_day_time, parse_interval_month_day_nano, parse_interval_year_month,
};
use overhand_sdk::arrow::datatypes::*;
use overhand_sdk::{Error, Result, type_name};

use super::digits::{DIGITS_OF_DOUBLE, Digits, is_code, scaled, significant_digits};
use super::quick;
use super::settings::Settings;
use super::spelling::{
    ISO_DATE, NANOS_PER_DAY, Numbers, nanos_per, parse_duration, parse_iso_instant, parse_moment, parse_time,
};

/// How to read one column of one file.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Reading {
    pub(crate) numbers: Numbers,
    pub(crate) date_format: String,
    /// Then only what would have led to the same type fits: `007` after a sample of numbers is an error, not 7.
    pub(crate) is_inferred: bool,
    /// In JSON `1.0` and `1e3` are whole numbers, and a time may be a count, which is then passed as `@1700000000`.
    pub(crate) is_json: bool,
    /// What such a count counts. By default it is the column's own unit.
    pub(crate) epoch_unit: Option<TimeUnit>,
}

impl Reading {
    /// For a column whose values show nothing more than `settings` say.
    pub(crate) fn usual(settings: &Settings, is_inferred: bool) -> Self {
        Self {
            numbers: settings.numbers.unwrap_or(Numbers::POINT),
            date_format: settings.date_format.clone().unwrap_or(ISO_DATE.into()),
            is_inferred,
            is_json: false,
            epoch_unit: None,
        }
    }

    /// The number with a decimal point and no groups.
    fn plain(&self, text: &str) -> Option<String> {
        let is_code = self.is_inferred && !self.is_json && is_code(text);
        self.numbers.plain(text).filter(|_| !is_code).map(String::from)
    }

    /// How many of a timestamp's units one count is, where a count may stand for one and that is a whole number.
    #[cfg(feature = "json")]
    pub(crate) fn units_per_count(&self, data_type: &DataType) -> Option<i64> {
        let DataType::Timestamp(unit, _) = *data_type else { return None };
        whole(nanos_per(self.epoch_unit.unwrap_or(unit)), nanos_per(unit)).filter(|_| !self.is_inferred)
    }

    /// The nanoseconds that `@123` stands for, in a column that counts by `own` of them.
    fn count(&self, text: &str, own: i128) -> Option<i128> {
        let billionths =
            scaled(text.strip_prefix('@').filter(|_| self.is_json && !self.is_inferred)?, 9)?.to_i128()?;
        whole(billionths.checked_mul(self.epoch_unit.map_or(own, nanos_per))?, 1_000_000_000)
    }
}

/// What a format makes of the two parsers of a type.
pub(crate) trait FromParsers: Sized {
    /// `quick` reads the usual spelling from a value's bytes. Where it gives up, `parse` decides.
    fn of<T: ArrowPrimitiveType>(
        data_type: &DataType,
        quick: impl Fn(&[u8]) -> Option<T::Native> + Send + Sync + 'static,
        parse: impl Fn(&str) -> Option<T::Native> + Send + Sync + 'static,
    ) -> Self;
}

pub(crate) fn parsers_for<P: FromParsers>(data_type: &DataType, reading: &Reading) -> Result<P> {
    use DataType as T;
    use TimeUnit::{Microsecond, Millisecond, Nanosecond, Second};
    let (own, point) = (reading.clone(), reading.numbers.only_mark());
    Ok(match *data_type {
        T::Int8 => integers::<P, Int8Type>(own),
        T::Int16 => integers::<P, Int16Type>(own),
        T::Int32 => integers::<P, Int32Type>(own),
        T::Int64 => integers::<P, Int64Type>(own),
        T::UInt8 => integers::<P, UInt8Type>(own),
        T::UInt16 => integers::<P, UInt16Type>(own),
        T::UInt32 => integers::<P, UInt32Type>(own),
        T::UInt64 => integers::<P, UInt64Type>(own),
        T::Float16 => P::of::<Float16Type>(
            data_type,
            |_| None,
            move |text| {
                let single = float(&own.plain(text)?, f32::is_infinite)?;
                Some(<Float16Type as ArrowPrimitiveType>::Native::from_f32(single))
                    .filter(|half| half.is_finite() == single.is_finite())
            },
        ),
        T::Float32 => {
            P::of::<Float32Type>(data_type, |_| None, move |text| float(&own.plain(text)?, f32::is_infinite))
        }
        T::Float64 => P::of::<Float64Type>(
            data_type,
            move |raw| quick::double(raw, point?),
            move |text| double(text, &own),
        ),
        T::Decimal32(digits, scale) => {
            decimals::<P, Decimal32Type>(digits, scale, own, |wide| wide.to_i128()?.try_into().ok())
        }
        T::Decimal64(digits, scale) => {
            decimals::<P, Decimal64Type>(digits, scale, own, |wide| wide.to_i128()?.try_into().ok())
        }
        T::Decimal128(digits, scale) => decimals::<P, Decimal128Type>(digits, scale, own, i256::to_i128),
        T::Decimal256(digits, scale) => decimals::<P, Decimal256Type>(digits, scale, own, Some),
        T::Date32 => dates(own)?,
        T::Date64 => instants::<P, Date64Type>(data_type, Millisecond, own)?,
        T::Timestamp(Second, _) => instants::<P, TimestampSecondType>(data_type, Second, own)?,
        T::Timestamp(Millisecond, _) => instants::<P, TimestampMillisecondType>(data_type, Millisecond, own)?,
        T::Timestamp(Microsecond, _) => instants::<P, TimestampMicrosecondType>(data_type, Microsecond, own)?,
        T::Timestamp(Nanosecond, _) => instants::<P, TimestampNanosecondType>(data_type, Nanosecond, own)?,
        T::Time32(Second) => spans::<P, Time32SecondType>(Second, own, time),
        T::Time32(Millisecond) => spans::<P, Time32MillisecondType>(Millisecond, own, time),
        T::Time64(Microsecond) => spans::<P, Time64MicrosecondType>(Microsecond, own, time),
        T::Time64(Nanosecond) => spans::<P, Time64NanosecondType>(Nanosecond, own, time),
        T::Duration(Second) => spans::<P, DurationSecondType>(Second, own, parse_duration),
        T::Duration(Millisecond) => spans::<P, DurationMillisecondType>(Millisecond, own, parse_duration),
        T::Duration(Microsecond) => spans::<P, DurationMicrosecondType>(Microsecond, own, parse_duration),
        T::Duration(Nanosecond) => spans::<P, DurationNanosecondType>(Nanosecond, own, parse_duration),
        T::Interval(IntervalUnit::YearMonth) => {
            P::of::<IntervalYearMonthType>(data_type, |_| None, |text| parse_interval_year_month(text).ok())
        }
        T::Interval(IntervalUnit::DayTime) => {
            P::of::<IntervalDayTimeType>(data_type, |_| None, |text| parse_interval_day_time(text).ok())
        }
        T::Interval(IntervalUnit::MonthDayNano) => P::of::<IntervalMonthDayNanoType>(
            data_type,
            |_| None,
            |text| parse_interval_month_day_nano(text).ok(),
        ),
        _ => {
            let message = format!("this format cannot be read as {}", type_name(data_type));
            return Err(Error::unsupported(message).with_hint("read it as TEXT"));
        }
    })
}

fn integers<P: FromParsers, T: ArrowPrimitiveType<Native: TryFrom<i128>>>(reading: Reading) -> P {
    let parse = move |text: &str| match reading.is_json {
        true => scaled(text, 0)?.to_i128(),
        // In CSV `12.000` could be twelve thousand.
        false => reading.plain(text)?.parse().ok(),
    };
    P::of::<T>(
        &T::DATA_TYPE,
        |raw| i128::from(quick::integer(raw)?).try_into().ok(),
        move |text| parse(text)?.try_into().ok(),
    )
}

/// A number too large for its type is no infinity.
fn float<F: FromStr + Copy>(text: &str, is_infinite: fn(F) -> bool) -> Option<F> {
    text.parse().ok().filter(|number| !is_infinite(*number) || text.contains(['i', 'I']))
}

fn double(text: &str, reading: &Reading) -> Option<f64> {
    let text = if reading.is_json { text.into() } else { std::borrow::Cow::from(reading.plain(text)?) };
    // The last of 17 digits is a printed double's noise, unless it counts whole units or cents.
    let is_short =
        || text.len() <= DIGITS_OF_DOUBLE + 1 || significant_digits(&text).len() <= DIGITS_OF_DOUBLE;
    let is_exact = |number: &f64| {
        (number.is_normal() && number.abs() < 1e12 && is_short())
            || Digits::of(&text).is_some_and(|digits| digits.fits_double)
    };
    float(&text, f64::is_infinite).filter(|number| !reading.is_inferred || is_exact(number))
}

fn decimals<P: FromParsers, T: DecimalType>(
    digits: u8,
    scale: i8,
    reading: Reading,
    narrow: impl Fn(i256) -> Option<T::Native> + Copy + Send + Sync + 'static,
) -> P {
    let point = reading.numbers.only_mark();
    P::of::<T>(
        &T::TYPE_CONSTRUCTOR(digits, scale),
        move |raw| narrow(i256::from_i128(quick::decimal(raw, point?, digits, scale)?)),
        move |text| {
            narrow(scaled(&reading.plain(text)?, scale)?)
                .filter(|value| T::is_valid_decimal_precision(*value, digits))
        },
    )
}

/// How many `unit`s make `nanos`, if that is a whole number that fits.
fn whole<N: TryFrom<i128>>(nanos: i128, unit: i128) -> Option<N> {
    (nanos % unit == 0).then(|| (nanos / unit).try_into().ok())?
}

fn dates<P: FromParsers>(reading: Reading) -> Result<P> {
    let (utc, format): (Tz, _) = ("+00:00".parse()?, reading.date_format.clone());
    let is_iso = format == ISO_DATE;
    let parse = move |text: &str| {
        // A given DATE takes a midnight, as pandas and Excel write dates.
        let moment = parse_moment(text, &format, &utc)
            .filter(|own| !(own.is_zoned || (own.has_time && reading.is_inferred)));
        let as_arrow_reads =
            || Date32Type::parse(text).filter(|_| !reading.is_inferred && !text.contains([':', 'T', ' ']));
        match moment.map(|moment| moment.nanos).or_else(|| reading.count(text, NANOS_PER_DAY)) {
            Some(nanos) => whole(nanos, NANOS_PER_DAY),
            None if is_iso || !format.starts_with("%Y") => as_arrow_reads(),
            None => None,
        }
    };
    Ok(P::of::<Date32Type>(&DataType::Date32, move |raw| quick::iso_date(raw).filter(|_| is_iso), parse))
}

fn instants<P: FromParsers, T: ArrowPrimitiveType<Native = i64>>(
    data_type: &DataType,
    unit: TimeUnit,
    reading: Reading,
) -> Result<P> {
    let zone = if let DataType::Timestamp(_, zone) = data_type { zone.as_deref() } else { None };
    let (is_zoned, zone): (_, Tz) = (zone.is_some(), zone.unwrap_or("+00:00").parse()?);
    let (format, unit) = (reading.date_format.clone(), nanos_per(unit));
    let parse = move |text: &str| {
        let has_offset = || {
            text.bytes()
                .skip("2024-01-31T".len())
                .any(|byte| !byte.is_ascii_digit() && !b":.".contains(&byte))
        };
        let as_iso = || Some((parse_iso_instant(text, &zone)?, has_offset()));
        let in_format = || parse_moment(text, &format, &zone).map(|own| (own.nanos, own.is_zoned));
        let found = match format.as_str() {
            ISO_DATE => as_iso().or_else(in_format),
            other if reading.is_inferred || other.starts_with("%Y") => in_format(),
            _ => in_format().or_else(as_iso),
        };
        let (nanos, has_offset) = found.or_else(|| Some((reading.count(text, unit)?, is_zoned)))?;
        whole(nanos, unit).filter(|_| !reading.is_inferred || has_offset == is_zoned)
    };
    Ok(P::of::<T>(data_type, |_| None, parse))
}

fn time(text: &str) -> Option<i128> {
    parse_time(text).map(i128::from)
}

/// Times of day and durations.
fn spans<P: FromParsers, T: ArrowPrimitiveType<Native: TryFrom<i128>>>(
    unit: TimeUnit,
    reading: Reading,
    parse: fn(&str) -> Option<i128>,
) -> P {
    let unit = nanos_per(unit);
    P::of::<T>(
        &T::DATA_TYPE,
        |_| None,
        move |text| whole(parse(text).or_else(|| reading.count(text, unit))?, unit),
    )
}
