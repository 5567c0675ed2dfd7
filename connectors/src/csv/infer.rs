//! Choosing a column's type from its text. A type is chosen only if it keeps every value as it is.

use overhand_sdk::arrow::array::timezone::Tz;
use overhand_sdk::arrow::datatypes::{DataType, TimeUnit};

use super::rows::Cell;
use super::spelling::{Numbers, is_null_spelling, parse_boolean, parse_moment, parse_time};

/// Whole numbers up to this are exact as doubles.
const EXACT_IN_DOUBLE: u128 = 1 << 53;
/// A double keeps any number of this many digits.
pub(super) const DIGITS_IN_DOUBLE: usize = 15;
const MOST_DECIMAL_DIGITS: usize = 38;

/// What some numbers need of their type.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Digits {
    whole: usize,
    scale: usize,
    fits_integer: bool,
    pub(super) fits_double: bool,
    /// An exponent, NaN or infinity.
    needs_double: bool,
}

impl Digits {
    const NONE: Self =
        Self { whole: 0, scale: 0, fits_integer: true, fits_double: true, needs_double: false };

    /// Digits with a leading zero or plus are a code or a phone number, not a number.
    pub(super) fn of(text: &str) -> Option<Self> {
        let digits = text.strip_prefix('-').unwrap_or(text);
        if let [b'0', b'0'..=b'9', ..] | [b'+', ..] | [] = digits.as_bytes() {
            return None;
        }
        let is_named = ["NaN", "nan", "inf", "Inf", "Infinity"].contains(&digits);
        let double = text.parse::<f64>().ok().filter(|number| number.is_finite() || is_named)?;
        if !digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
            return Some(Self { fits_integer: false, needs_double: true, ..Self::NONE });
        }
        let Some((whole, fraction)) = digits.split_once('.') else {
            let fits_double = digits.parse().is_ok_and(|number: u128| number <= EXACT_IN_DOUBLE);
            return Some(Self {
                whole: digits.len(),
                fits_integer: text.parse::<i64>().is_ok(),
                fits_double,
                ..Self::NONE
            });
        };
        let fits_double = significant_digits(digits) <= DIGITS_IN_DOUBLE
            || double.to_string() == text
            || format!("{double:.*}", fraction.len().min(MOST_DECIMAL_DIGITS * 10)) == text;
        Some(Self {
            whole: whole.len(),
            scale: fraction.len(),
            fits_integer: false,
            fits_double,
            needs_double: false,
        })
    }

    fn and(self, other: Self) -> Self {
        Self {
            whole: self.whole.max(other.whole),
            scale: self.scale.max(other.scale),
            fits_integer: self.fits_integer && other.fits_integer,
            fits_double: self.fits_double && other.fits_double,
            needs_double: self.needs_double || other.needs_double,
        }
    }

    fn data_type(self) -> Option<DataType> {
        let fits_decimal = !self.needs_double && self.whole + self.scale <= MOST_DECIMAL_DIGITS;
        match self {
            Self { fits_integer: true, .. } => Some(DataType::Int64),
            Self { fits_double: true, .. } => Some(DataType::Float64),
            _ => fits_decimal.then_some(DataType::Decimal128(MOST_DECIMAL_DIGITS as u8, self.scale as i8)),
        }
    }
}

pub(super) fn significant_digits(number: &str) -> usize {
    number.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count()
}

/// What all values of a column's sample could still be.
#[derive(Clone)]
pub(super) struct Evidence {
    /// The first value, to show in a warning.
    pub(super) example: Option<String>,
    /// A bare `NA` or the like, which in a text column stays text.
    pub(super) null_spelling: Option<String>,
    is_boolean: bool,
    is_time: bool,
    /// As numbers of the given or usual style, and with a decimal comma.
    numbers: [Option<Digits>; 2],
    /// Whether a comma stands where it cannot mark thousands.
    has_decimal_comma: bool,
    has_mark: bool,
    /// Whether nothing but digits and their marks was seen.
    is_like_number: bool,
    /// How many more values are numbers than are not, and the first that is not.
    lead_of_numbers: isize,
    first_stray: Option<String>,
    date_formats: Vec<String>,
    /// Whether two formats, both still possible, read a value as different days.
    is_date_ambiguous: bool,
    has_time: bool,
    has_nanos: bool,
    /// Whether values without an offset were seen, and values with one.
    zones: [bool; 2],
}

/// How to read a column.
#[derive(Debug, Clone)]
pub(super) struct Reading {
    pub(super) numbers: Numbers,
    pub(super) date_format: Option<String>,
    pub(super) is_inferred: bool,
}

impl Evidence {
    pub(super) fn new(date_formats: Vec<String>) -> Self {
        Self {
            example: None,
            null_spelling: None,
            is_boolean: true,
            is_time: true,
            numbers: [Some(Digits::NONE); 2],
            has_decimal_comma: false,
            has_mark: false,
            is_like_number: true,
            lead_of_numbers: 0,
            first_stray: None,
            date_formats,
            is_date_ambiguous: false,
            has_time: false,
            has_nanos: false,
            zones: [false; 2],
        }
    }

    pub(super) fn add(&mut self, cell: Cell, given: Option<Numbers>, utc: &Tz) {
        let Some(text) = cell.text() else { return };
        let text = text.trim_ascii();
        if is_null_spelling(text) {
            if matches!(cell, Cell::Bare(_)) && !text.is_empty() {
                self.null_spelling.get_or_insert_with(|| text.to_owned());
            }
            return;
        }
        self.example.get_or_insert_with(|| text.chars().take(40).collect());
        self.is_boolean = self.is_boolean && parse_boolean(text).is_some();
        // `1:30` may be a score or a duration.
        let time = self.is_time.then(|| parse_time(text)).flatten().filter(|_| text.len() >= "1:30:00".len());
        self.is_time = time.is_some_and(|nanos| nanos % 1000 == 0);
        for (digits, style) in self.numbers.iter_mut().zip([given.unwrap_or(Numbers::POINT), Numbers::COMMA])
        {
            *digits = digits.and_then(|known| Some(known.and(Digits::of(&style.plain(text)?)?)));
        }
        if text.bytes().all(|byte| b"0123456789+-.,eE".contains(&byte)) && text.ends_with(char::is_numeric) {
            self.lead_of_numbers += 1;
        } else {
            self.lead_of_numbers -= 1;
            self.first_stray.get_or_insert_with(|| text.chars().take(40).collect());
        }
        if self.is_like_number {
            let digits = text.strip_prefix('-').unwrap_or(text);
            self.is_like_number = digits.starts_with(|first: char| first.is_ascii_digit())
                && digits.chars().all(|own| own.is_ascii_digit() || ".,' \u{A0}\u{202F}".contains(own));
            self.has_mark |= digits.contains(|own: char| !own.is_ascii_digit());
            let marks_no_group =
                |(whole, rest): (&str, &str)| rest.len() != 3 || whole == "0" || whole.len() > 3;
            self.has_decimal_comma |= digits.split_once(',').is_some_and(marks_no_group);
        }
        self.add_moment(text, utc);
    }

    fn add_moment(&mut self, text: &str, utc: &Tz) {
        let mut moments = Vec::new();
        self.date_formats
            .retain(|format| parse_moment(text, format, utc).map(|moment| moments.push(moment)).is_some());
        let Some(moment) = moments.first() else { return };
        self.is_date_ambiguous = moments.len() > 1;
        self.has_time |= moment.has_time;
        self.has_nanos |= moment.nanos % 1000 != 0;
        self.zones[usize::from(moment.is_zoned)] = true;
    }

    /// Whether this column shows that its table has decimal commas.
    pub(super) fn proves_decimal_comma(&self) -> bool {
        self.has_decimal_comma && self.numbers[1].is_some()
    }

    /// The one format that fits, unless it is a guess. A year of two digits needs the user's word.
    pub(super) fn date_format(&self, is_given: bool) -> Option<&String> {
        let format = self.date_formats.first().filter(|_| is_given || self.example.is_some())?;
        (is_given || !(self.is_date_ambiguous || format.contains("%y"))).then_some(format)
    }

    /// `None` for text.
    pub(super) fn data_type(&self, has_commas: bool, is_format_given: bool) -> Option<DataType> {
        self.example.as_ref()?;
        let unit = if self.has_nanos { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
        let number = self.numbers[usize::from(has_commas)].and_then(Digits::data_type);
        match (self.date_format(is_format_given), self.zones) {
            (Some(_), [true, true]) => None,
            (Some(_), [_, is_zoned]) if self.has_time => {
                Some(DataType::Timestamp(unit, is_zoned.then(|| "UTC".into())))
            }
            (Some(_), _) => Some(DataType::Date32),
            _ if self.is_boolean => Some(DataType::Boolean),
            _ if self.is_time => Some(DataType::Time64(TimeUnit::Microsecond)),
            _ => number,
        }
    }

    /// Why a column that is read as text may have been meant otherwise, and the cure.
    pub(super) fn doubt(&self) -> Option<String> {
        let null = || {
            self.null_spelling
                .as_ref()
                .map(|null| format!("holds `{null}` as text; if that means null, set the option null={null}"))
        };
        let Some(example) = self.example.as_ref().map(|example| example.escape_debug()) else {
            return null();
        };
        if self.zones == [true, true] && !self.date_formats.is_empty() {
            Some("is read as text, since only some of its times have an offset; give a schema to read it as times".into())
        } else if !self.date_formats.is_empty() {
            let formats = self.date_formats.join(" or ");
            Some(format!(
                "is read as text, since a date such as `{example}` would be a guess; set the option date_format to {formats}"
            ))
        } else if self.is_like_number
            && self.has_mark
            && self.example.as_ref().is_some_and(|own| own.matches('.').count() < 2 || own.contains(','))
        {
            Some(format!(
                "is read as text; if values such as `{example}` are numbers, set the options decimal and thousands"
            ))
        } else if let Some(stray) = self.first_stray.as_ref().filter(|_| self.lead_of_numbers > 0) {
            Some(format!(
                "is mostly numbers, but is read as text because of `{}`; to read numbers, set the option null or skip_lines, or give a schema and the option rejects",
                stray.escape_debug()
            ))
        } else {
            null()
        }
    }
}
