//! Single values: the literals of predicates and the bounds of statistics.

use std::cmp::Ordering;
use std::fmt;

use crate::arrow::array::{Array, AsArray, downcast_integer_array};
use crate::arrow::compute::cast;
use crate::arrow::datatypes::{
    DataType, Decimal128Type, Decimal256Type, DecimalType, Float64Type, Int64Type, TimeUnit, i256,
};
use crate::arrow::temporal_conversions::{date32_to_datetime, time64ns_to_time, timestamp_s_to_datetime};
use serde::{Deserialize, Serialize};

pub(crate) const NANOS_PER_SECOND: i128 = 1_000_000_000;
pub(crate) const NANOS_PER_DAY: i128 = 86_400 * NANOS_PER_SECOND;
const MAX_DECIMAL_DIGITS: u8 = 38;

/// One value, held exactly, whatever the width or unit of the column it meets.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Value {
    /// SQL's `NULL`.
    Null,
    /// `TRUE` or `FALSE`.
    Boolean(bool),
    /// A whole number.
    Int(i64),
    /// The number `unscaled / 10^scale`.
    Decimal {
        /// The digits.
        unscaled: i128,
        /// How many of them follow the point, up to 38.
        scale: u8,
    },
    /// A floating-point number.
    Float(#[serde(with = "float_bits")] f64),
    /// Text.
    Text(String),
    /// Bytes.
    Binary(Vec<u8>),
    /// Days since 1970-01-01.
    Date(i32),
    /// Nanoseconds since 1970-01-01 00:00 UTC.
    Timestamp(i128),
    /// Nanoseconds since midnight.
    Time(i64),
}

/// Exact values compare with those of their own family only.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Family {
    Number,
    Instant,
    TimeOfDay,
}

/// The exact value `numerator / denominator` of a family's base unit: one, or a nanosecond.
#[derive(Clone, Copy)]
pub(crate) struct Fraction {
    pub(crate) family: Family,
    pub(crate) numerator: i256,
    pub(crate) denominator: i256,
}

impl Fraction {
    fn new(family: Family, numerator: i128, scale: u8) -> Option<Self> {
        Some(Self {
            family,
            numerator: i256::from_i128(numerator),
            denominator: i256::from_i128(10).checked_pow(scale.into())?,
        })
    }

    /// What a stored 1 stands for in a column of this type.
    pub(crate) fn unit_of(data_type: &DataType) -> Option<Self> {
        use DataType as T;
        let nanos = |unit: &TimeUnit| match unit {
            TimeUnit::Second => NANOS_PER_SECOND,
            TimeUnit::Millisecond => 1_000_000,
            TimeUnit::Microsecond => 1_000,
            TimeUnit::Nanosecond => 1,
        };
        match data_type {
            T::Decimal32(_, s) | T::Decimal64(_, s) | T::Decimal128(_, s) | T::Decimal256(_, s) => {
                let whole = 10_i128.checked_pow(s.min(&0).unsigned_abs().into())?;
                Self::new(Family::Number, whole, s.max(&0).unsigned_abs())
            }
            T::Date32 => Self::new(Family::Instant, NANOS_PER_DAY, 0),
            T::Date64 => Self::new(Family::Instant, nanos(&TimeUnit::Millisecond), 0),
            T::Timestamp(unit, _) => Self::new(Family::Instant, nanos(unit), 0),
            T::Time32(unit) | T::Time64(unit) => Self::new(Family::TimeOfDay, nanos(unit), 0),
            other if other.is_integer() => Self::new(Family::Number, 1, 0),
            _ => None,
        }
    }
}

impl Value {
    /// The value in `row`, or `None` if its type or size has no `Value`, or there is no such row.
    pub fn from_array(array: &dyn Array, row: usize) -> Option<Self> {
        use DataType as T;
        let one = (row < array.len()).then(|| array.slice(row, 1))?;
        if one.logical_null_count() > 0 {
            return Some(Self::Null);
        }
        let as_type = |to: T| cast(&one, &to).ok().filter(|cast| cast.is_valid(0));
        let nanos = || {
            let stored = as_type(T::Int64)?.as_primitive::<Int64Type>().value(0);
            Some(i128::from(stored) * Fraction::unit_of(one.data_type())?.numerator.to_i128()?)
        };
        let decimal = |scale: i8| {
            let scale = scale.max(0);
            let wide = as_type(T::Decimal128(MAX_DECIMAL_DIGITS, scale))?;
            Some(Self::Decimal {
                unscaled: wide.as_primitive::<Decimal128Type>().value(0),
                scale: scale.unsigned_abs(),
            })
        };
        let plain = one.as_ref();
        Some(downcast_integer_array!(
            plain => Self::whole(plain.value(0).into()),
            T::Boolean => Self::Boolean(one.as_boolean().value(0)),
            T::Float16 | T::Float32 | T::Float64 => {
                Self::Float(as_type(T::Float64)?.as_primitive::<Float64Type>().value(0))
            }
            T::Decimal32(_, s) | T::Decimal64(_, s) | T::Decimal128(_, s) | T::Decimal256(_, s) => {
                decimal(*s)?
            }
            T::Utf8 | T::LargeUtf8 | T::Utf8View => {
                Self::Text(as_type(T::LargeUtf8)?.as_string::<i64>().value(0).to_owned())
            }
            T::Binary | T::LargeBinary | T::BinaryView | T::FixedSizeBinary(_) => {
                Self::Binary(as_type(T::LargeBinary)?.as_binary::<i64>().value(0).to_vec())
            }
            T::Date32 => Self::Date((nanos()? / NANOS_PER_DAY).try_into().ok()?),
            T::Date64 | T::Timestamp(..) => Self::Timestamp(nanos()?),
            T::Time32(_) | T::Time64(_) => Self::Time(nanos()?.try_into().ok()?),
            T::Dictionary(_, values) => Self::from_array(&as_type((**values).clone())?, 0)?,
            _ => return None
        ))
    }

    /// Orders two values as predicates do: exactly, with NaN above every number and -0.0 equal
    /// to 0.0. `None` if either is null, or they are of different kinds.
    pub fn compare(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Boolean(a), Self::Boolean(b)) => Some(a.cmp(b)),
            (Self::Text(a), Self::Text(b)) => Some(a.cmp(b)),
            (Self::Binary(a), Self::Binary(b)) => Some(a.cmp(b)),
            (Self::Float(a), Self::Float(b)) => Some(compare_floats(*a, *b)),
            _ => {
                let (a, b) = (self.fraction()?, other.fraction()?);
                let left = a.numerator.checked_mul(b.denominator)?;
                let right = b.numerator.checked_mul(a.denominator)?;
                (a.family == b.family).then(|| left.cmp(&right))
            }
        }
    }

    pub(crate) fn fraction(&self) -> Option<Fraction> {
        match *self {
            Self::Int(number) => Fraction::new(Family::Number, number.into(), 0),
            Self::Decimal { unscaled, scale } => Fraction::new(Family::Number, unscaled, scale),
            Self::Date(days) => Fraction::new(Family::Instant, i128::from(days) * NANOS_PER_DAY, 0),
            Self::Timestamp(nanos) => Fraction::new(Family::Instant, nanos, 0),
            Self::Time(nanos) => Fraction::new(Family::TimeOfDay, nanos.into(), 0),
            _ => None,
        }
    }

    fn whole(unscaled: i128) -> Self {
        i64::try_from(unscaled).map_or(Self::Decimal { unscaled, scale: 0 }, Self::Int)
    }

    /// Reads digits with an optional sign and point. `None` past 38 digits, or with an exponent.
    pub(crate) fn parse_exact(text: &str) -> Option<Self> {
        let (whole, part) = text.split_once('.').unwrap_or((text, ""));
        if !part.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let unscaled: i128 = format!("{whole}{part}").parse().ok()?;
        let scale = u8::try_from(part.len()).ok()?;
        let fits = Decimal128Type::is_valid_decimal_precision(unscaled, MAX_DECIMAL_DIGITS);
        match scale {
            _ if !fits || scale > MAX_DECIMAL_DIGITS => None,
            0 => Some(Self::whole(unscaled)),
            _ => Some(Self::Decimal { unscaled, scale }),
        }
    }
}

pub(crate) fn compare_floats(a: f64, b: f64) -> Ordering {
    a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
}

/// Writes the value as a SQL literal.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let typed = |f: &mut fmt::Formatter<'_>, name: &str, text: Option<String>| match text {
            Some(text) => write!(f, "{name} '{text}'"),
            None => write!(f, "{self:?}"),
        };
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Boolean(truth) => f.write_str(if *truth { "TRUE" } else { "FALSE" }),
            Self::Int(number) => write!(f, "{number}"),
            Self::Decimal { unscaled, scale } => {
                let scale = i8::try_from(*scale).unwrap_or(i8::MAX);
                let digits = i256::from_i128(*unscaled);
                f.write_str(&Decimal256Type::format_decimal(digits, 76, scale))
            }
            Self::Float(number) if number.is_finite() => write!(f, "{number:e}"),
            Self::Float(number) => write!(f, "DOUBLE '{number}'"),
            Self::Text(text) => write!(f, "'{}'", text.replace('\'', "''")),
            Self::Binary(bytes) => {
                f.write_str("X'")?;
                bytes.iter().try_for_each(|byte| write!(f, "{byte:02X}"))?;
                f.write_str("'")
            }
            Self::Date(days) => {
                let date = date32_to_datetime(*days).map(|at| at.date().to_string());
                typed(f, "DATE", date)
            }
            Self::Timestamp(nanos) => {
                let second = i64::try_from(nanos.div_euclid(NANOS_PER_SECOND)).ok();
                let rest = std::time::Duration::from_nanos(nanos.rem_euclid(NANOS_PER_SECOND) as u64);
                let at = second.and_then(timestamp_s_to_datetime);
                typed(f, "TIMESTAMP", at.map(|at| (at + rest).to_string()))
            }
            Self::Time(nanos) => typed(f, "TIME", time64ns_to_time(*nanos).map(|t| t.to_string())),
        }
    }
}

macro_rules! value_from {
    ($($source:ty => $make:expr),* $(,)?) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                $make(value.into())
            }
        }
    )*};
}

value_from! {
    bool => Self::Boolean, i32 => Self::Int, i64 => Self::Int, u32 => Self::Int, u64 => Self::whole,
    f32 => Self::Float, f64 => Self::Float, &str => Self::Text, String => Self::Text,
    &[u8] => Self::Binary, Vec<u8> => Self::Binary,
}

/// JSON has no NaN or infinity, so floats travel as their bits.
mod float_bits {
    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(value: &f64, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_u64(value.to_bits())
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<f64, D::Error> {
        u64::deserialize(from).map(f64::from_bits)
    }
}
