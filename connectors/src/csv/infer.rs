//! Choosing a column's type from its text. A type is chosen only if it keeps every value as it is.

use overhand_sdk::arrow::compute::kernels::cast_utils::Parser;
use overhand_sdk::arrow::datatypes::{DataType, Date32Type, TimeUnit};

use super::columns::{is_null_spelling, parse_boolean, parse_instant};

/// Whole numbers up to this are exact as doubles.
const EXACT_IN_DOUBLE: u128 = 1 << 53;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub(super) enum Kind {
    /// No value yet.
    #[default]
    Unknown,
    Boolean,
    SmallInteger,
    Integer,
    LongInteger,
    Float,
    Date,
    Timestamp {
        is_zoned: bool,
        has_nanos: bool,
    },
    Text,
}

impl Kind {
    pub(super) fn of(text: &str) -> Self {
        let text = text.trim_ascii();
        if is_null_spelling(text) {
            return Self::Unknown;
        }
        if parse_boolean(text).is_some() {
            return Self::Boolean;
        }
        Self::of_number(text).or_else(|| Self::of_instant(text)).unwrap_or(Self::Text)
    }

    /// Digits with a leading zero or plus are a code or a phone number, not a number.
    pub(super) fn of_number(text: &str) -> Option<Self> {
        let digits = text.strip_prefix('-').unwrap_or(text);
        if let [b'0', b'0'..=b'9', ..] | [b'+', ..] | [] = digits.as_bytes() {
            return None;
        }
        if !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            let is_named = ["NaN", "nan", "inf", "Inf", "Infinity"].contains(&digits);
            return text
                .parse::<f64>()
                .ok()
                .filter(|number| number.is_finite() || is_named)
                .map(|_| Self::Float);
        }
        match text.parse::<i128>().ok().filter(|_| digits.len() <= 38)? {
            number if number.unsigned_abs() <= EXACT_IN_DOUBLE => Some(Self::SmallInteger),
            number if i64::try_from(number).is_ok() => Some(Self::Integer),
            _ => Some(Self::LongInteger),
        }
    }

    /// Only ISO 8601, where day and month cannot be mistaken.
    fn of_instant(text: &str) -> Option<Self> {
        match text.as_bytes() {
            [_, _, _, _, b'-', _, _, b'-', _, _] => Date32Type::parse(text).map(|_| Self::Date),
            [_, _, _, _, b'-', _, _, b'-', _, _, b'T' | b' ', ..] => Some(Self::Timestamp {
                has_nanos: parse_instant(text, &"+00:00".parse().ok()?)? % 1000 != 0,
                is_zoned: Self::time_is_zoned(text),
            }),
            _ => None,
        }
    }

    /// Whether anything but digits follows the date and its separator: `Z`, an offset or a zone.
    pub(super) fn time_is_zoned(instant: &str) -> bool {
        instant.bytes().skip("2024-01-31T".len()).any(|byte| !byte.is_ascii_digit() && !b":.".contains(&byte))
    }

    /// The kind that holds the values of both.
    pub(super) fn or(self, other: Self) -> Self {
        match (self.min(other), self.max(other)) {
            (a, b) if a == b || a == Self::Unknown => b,
            (Self::SmallInteger, b @ (Self::Integer | Self::LongInteger | Self::Float)) => b,
            (Self::Integer, b @ Self::LongInteger)
            | (Self::Date, b @ Self::Timestamp { is_zoned: false, .. }) => b,
            (Self::Timestamp { is_zoned: a, .. }, b @ Self::Timestamp { is_zoned, .. }) if a == is_zoned => b,
            _ => Self::Text,
        }
    }

    pub(super) fn data_type(self) -> DataType {
        match self {
            Self::Unknown | Self::Text => DataType::Utf8,
            Self::Boolean => DataType::Boolean,
            Self::SmallInteger | Self::Integer => DataType::Int64,
            Self::LongInteger => DataType::Decimal128(38, 0),
            Self::Float => DataType::Float64,
            Self::Date => DataType::Date32,
            Self::Timestamp { is_zoned, has_nanos } => {
                let unit = if has_nanos { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
                DataType::Timestamp(unit, is_zoned.then(|| "UTC".into()))
            }
        }
    }
}
