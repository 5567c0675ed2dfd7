//! Numbers as digits, with no double on the way.

use overhand_sdk::arrow::datatypes::{DataType, i256};

/// Whole numbers up to this are exact as doubles.
const EXACT_IN_DOUBLE: u128 = 1 << 53;
/// A double keeps any number of this many digits.
pub(crate) const DIGITS_IN_DOUBLE: usize = 15;
/// This many are enough to print any double.
pub(crate) const DIGITS_OF_DOUBLE: usize = 17;
const MAX_DECIMAL_DIGITS: u16 = 38;

/// What some numbers need of their type.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Digits {
    whole: u16,
    pub(crate) scale: u16,
    fits_integer: bool,
    pub(crate) fits_double: bool,
    /// An exponent, NaN or infinity.
    needs_double: bool,
}

impl Digits {
    pub(crate) const NONE: Self =
        Self { whole: 0, scale: 0, fits_integer: true, fits_double: true, needs_double: false };

    /// `None` if `text` is no number, or [a code](is_code).
    pub(crate) fn of(text: &str) -> Option<Self> {
        let (digits, count) =
            (text.strip_prefix('-').unwrap_or(text), |own: &str| own.len().try_into().unwrap_or(u16::MAX));
        let double = text.parse::<f64>().ok().filter(|_| !is_code(text))?;
        if !digits.starts_with(|first: char| first.is_ascii_digit() || first == '.') {
            let is_named = ["NaN", "nan", "inf", "Inf", "Infinity"].contains(&digits);
            return is_named.then_some(Self { fits_integer: false, needs_double: true, ..Self::NONE });
        }
        if let Some((mantissa, _)) = digits.split_once(['e', 'E']) {
            let own = significant_digits(mantissa);
            let fits_double = match own.len() {
                0 => true,
                _ if double == 0.0 || !double.is_finite() => false,
                len => len <= DIGITS_OF_DOUBLE || is_print_of(double, &own),
            };
            return Some(Self { fits_integer: false, fits_double, needs_double: true, ..Self::NONE });
        }
        let Some((whole, fraction)) = digits.split_once('.') else {
            let fits_double = digits.parse().is_ok_and(|number: u128| number <= EXACT_IN_DOUBLE);
            return Some(Self {
                whole: count(digits),
                fits_integer: text.parse::<i64>().is_ok(),
                fits_double,
                ..Self::NONE
            });
        };
        let fits_double = digits.len() <= DIGITS_IN_DOUBLE || {
            let own = significant_digits(digits);
            own.is_empty()
                || (double.is_normal() && (own.len() <= DIGITS_IN_DOUBLE || is_print_of(double, &own)))
        };
        Some(Self {
            whole: count(whole),
            scale: count(fraction),
            fits_integer: false,
            fits_double,
            needs_double: false,
        })
    }

    /// For text that JSON's grammar has found to be a number.
    pub(crate) fn of_number(text: &str) -> Self {
        let padded = || Self::of(&text.replacen(['e', 'E'], "e+", 1));
        Self::of(text).or_else(padded).unwrap_or(Self {
            fits_integer: false,
            fits_double: false,
            needs_double: true,
            ..Self::NONE
        })
    }

    pub(crate) fn and(self, other: Self) -> Self {
        Self {
            whole: self.whole.max(other.whole),
            scale: self.scale.max(other.scale),
            fits_integer: self.fits_integer && other.fits_integer,
            fits_double: self.fits_double && other.fits_double,
            needs_double: self.needs_double || other.needs_double,
        }
    }

    /// Whether all are written as whole numbers.
    pub(crate) fn are_whole(self) -> bool {
        self.scale == 0 && !self.needs_double
    }

    /// `None` if no type holds them all.
    pub(crate) fn data_type(self) -> Option<DataType> {
        let fits_decimal = !self.needs_double && self.whole.saturating_add(self.scale) <= MAX_DECIMAL_DIGITS;
        match self {
            Self { fits_integer: true, .. } => Some(DataType::Int64),
            Self { fits_double: true, .. } => Some(DataType::Float64),
            _ => fits_decimal.then_some(DataType::Decimal128(MAX_DECIMAL_DIGITS as u8, self.scale as i8)),
        }
    }
}

/// Whether printing `double`, shortest or with as many digits, gives the significant `digits`.
fn is_print_of(double: f64, digits: &str) -> bool {
    const MAX_PRINTED: usize = 800;
    let prints = |text: String| significant_digits(text.split('e').next().unwrap_or_default()) == digits;
    digits.len() <= MAX_PRINTED
        && (prints(format!("{double:e}")) || prints(format!("{double:.*e}", digits.len() - 1)))
}

/// `0870`, `+4930` and `32E0134` are codes or phone numbers: no program prints a number so.
pub(crate) fn is_code(text: &str) -> bool {
    let is_padded = |digits: &str| matches!(digits.as_bytes(), [b'0', b'0'..=b'9', ..]);
    let text = text.trim_start_matches('-');
    is_padded(text) || text.starts_with('+') || bare_exponent(text).is_some_and(is_padded)
}

/// The exponent of `12E3`, which has neither a point nor a sign.
pub(crate) fn bare_exponent(text: &str) -> Option<&str> {
    let is_digits = |own: &str| !own.is_empty() && own.bytes().all(|byte| byte.is_ascii_digit());
    text.split_once(['e', 'E'])
        .filter(|(before, after)| is_digits(before) && is_digits(after))
        .map(|(_, after)| after)
}

pub(crate) fn significant_digits(number: &str) -> String {
    number.trim_matches(['-', '0', '.']).replace('.', "")
}

/// The number times ten to the `scale`, if that is whole and has at most 76 digits.
pub(crate) fn scaled(text: &str, scale: i8) -> Option<i256> {
    let (is_negative, text) = (text.starts_with('-'), text.strip_prefix(['-', '+']).unwrap_or(text));
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = [whole, fraction].concat();
    let exponent: i32 =
        exponent.parse().ok().filter(|_| !all.is_empty() && all.bytes().all(|byte| byte.is_ascii_digit()))?;
    let (digits, zeros) = (all.trim_matches('0'), all.len() - all.trim_end_matches('0').len());
    if digits.is_empty() {
        return Some(i256::ZERO);
    }
    let power = i64::from(exponent) + i64::from(scale) + zeros as i64 - fraction.len() as i64;
    let power = u32::try_from(power).ok().filter(|power| digits.len() + *power as usize <= 76)?;
    let size = i256::from_string(digits)?.checked_mul(i256::from_i128(10).checked_pow(power)?)?;
    Some(if is_negative { -size } else { size })
}
