//! What one column of one file could be. A type is chosen only if it keeps every value as it is.

use std::borrow::Cow;

use overhand_sdk::arrow::array::timezone::Tz;

use super::digits::{Digits, bare_exponent};
use super::excerpt;
use super::parse::Reading;
use super::settings::Settings;
use super::spelling::{DATE_FORMATS, Numbers, parse_boolean, parse_moment, parse_time};
use super::verdict::{Kind, Moments, Verdict};

/// The ways to write a number that are tried. Given marks take the place of all.
const STYLES: [Numbers; 7] = [
    Numbers::POINT,
    Numbers::COMMA,
    Numbers::POINT.grouped_by(','),
    Numbers::COMMA.grouped_by('.'),
    Numbers::POINT.grouped_by(' '),
    Numbers::COMMA.grouped_by(' '),
    Numbers::POINT.grouped_by('\''),
];
const POINT: usize = 0;
const COMMA: usize = 1;
const GROUPED_BY_COMMAS: usize = 2;
const GROUPED_BY_POINTS: usize = 3;

/// What the file around a column says. It can hold a reading back, but never decides for one.
#[derive(Clone, Copy, Default)]
pub(crate) struct Surroundings {
    /// Between commas, `"1,5"` may as well be a list.
    pub(crate) is_between_commas: bool,
    /// Beside a column with decimal commas, `1.250` is hardly a fraction.
    pub(crate) has_decimal_commas: bool,
}

/// What all sampled values could still be.
#[derive(Clone)]
pub(crate) struct Evidence {
    /// The first value, to show in a warning.
    example: Option<String>,
    /// Where the type is given, a value that is of none is a bad row, and says nothing of the others.
    skips_strays: bool,
    is_boolean: bool,
    is_time: bool,
    pub(crate) is_hex: bool,
    pub(crate) is_year: bool,
    numbers: [Option<Digits>; STYLES.len()],
    /// The first value with a mark, while nothing but digits and their marks has been seen.
    marked: Option<String>,
    is_like_number: bool,
    has_whole_number: bool,
    has_trailing_zero: bool,
    /// A value such as `12E3`, while none has a point or a signed exponent.
    code: Option<String>,
    has_fraction: bool,
    /// How many more values are numbers than are not, and the first that is not.
    lead_of_numbers: isize,
    first_stray: Option<String>,
    /// A bit for each format that has read every value.
    date_formats: u32,
    moments: Moments,
}

pub(crate) fn is_year(text: &str) -> bool {
    text.len() == 4 && text.parse().is_ok_and(|year: u16| (1800..=2200).contains(&year))
}

fn formats(settings: &Settings, among: u32) -> impl Iterator<Item = (usize, &str)> {
    let usual = DATE_FORMATS.iter().copied().filter(|_| settings.date_format.is_none());
    settings
        .date_format
        .as_deref()
        .into_iter()
        .chain(usual)
        .enumerate()
        .filter(move |(at, _)| among >> at & 1 == 1)
}

impl Evidence {
    pub(crate) fn new(is_type_given: bool) -> Self {
        Self {
            example: None,
            skips_strays: is_type_given,
            is_boolean: true,
            is_time: true,
            is_hex: true,
            is_year: true,
            numbers: [Some(Digits::NONE); STYLES.len()],
            marked: None,
            is_like_number: true,
            has_whole_number: false,
            has_trailing_zero: false,
            code: None,
            has_fraction: false,
            lead_of_numbers: 0,
            first_stray: None,
            date_formats: u32::MAX,
            moments: Moments::default(),
        }
    }

    /// Takes a value that could be anything, as a field of CSV can.
    pub(crate) fn add(&mut self, text: &str, settings: &Settings, utc: &Tz) {
        self.is_boolean = self.is_boolean && parse_boolean(text).is_some();
        self.is_year = self.is_year && is_year(text);
        self.is_hex = self.is_hex
            && text.len().is_multiple_of(2)
            && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        self.add_number(text, settings.numbers);
        self.add_moment(text, settings, utc);
    }

    /// Takes a value that its writer called text. Only dates and times have no other way to be written.
    pub(crate) fn add_string(&mut self, text: &str, settings: &Settings, utc: &Tz) {
        (self.is_boolean, self.is_like_number, self.numbers) = (false, false, [None; STYLES.len()]);
        self.add_moment(text, settings, utc);
    }

    fn add_number(&mut self, text: &str, given: Option<Numbers>) {
        let (mut as_it_stands, mut numbers) = (None, self.numbers);
        for (at, known) in numbers.iter_mut().enumerate() {
            *known = known.filter(|_| given.is_none() || at == POINT).and_then(|known| {
                Some(known.and(match given.unwrap_or(STYLES[at]).plain(text)? {
                    Cow::Borrowed(text) => (*as_it_stands.get_or_insert_with(|| Digits::of(text)))?,
                    Cow::Owned(plain) => Digits::of(&plain)?,
                }))
            });
        }
        let digits = text.strip_prefix('-').unwrap_or(text);
        let is_like_number = digits.starts_with(|first: char| first.is_ascii_digit())
            && digits.chars().all(|own| own.is_ascii_digit() || ".,' \u{A0}\u{202F}".contains(own));
        if !self.skips_strays || is_like_number || numbers.iter().any(Option::is_some) {
            self.numbers = numbers;
        }
        self.is_like_number &= is_like_number;
        if text.bytes().all(|byte| b"0123456789+-.,eE".contains(&byte)) && text.ends_with(char::is_numeric) {
            self.lead_of_numbers += 1;
        } else {
            self.lead_of_numbers -= 1;
            self.first_stray.get_or_insert_with(|| excerpt(text));
        }
        if digits.bytes().all(|byte| byte.is_ascii_digit()) {
            self.has_whole_number = true;
        } else if bare_exponent(text).is_some() {
            self.code.get_or_insert_with(|| excerpt(text));
        } else {
            (self.has_fraction, self.has_trailing_zero) =
                (true, self.has_trailing_zero || text.ends_with('0'));
            if is_like_number {
                self.marked.get_or_insert_with(|| excerpt(text));
            }
        }
    }

    fn add_moment(&mut self, text: &str, settings: &Settings, utc: &Tz) {
        self.example.get_or_insert_with(|| excerpt(text));
        // `1:30` may be a score or a duration.
        self.is_time = self.is_time
            && text.len() >= "1:30:00".len()
            && parse_time(text).is_some_and(|nanos| nanos % 1000 == 0);
        let (mut fitting, mut first) = (0, None);
        for (at, format) in formats(settings, self.date_formats) {
            let Some(moment) = parse_moment(text, format, utc) else { continue };
            (fitting, first) = (fitting | 1 << at, first.or(Some(moment)));
        }
        if fitting != 0 || !self.skips_strays {
            self.date_formats = fitting;
        }
        first.into_iter().for_each(|moment| self.moments.add(moment));
    }

    /// Whether its commas cannot mark thousands.
    pub(crate) fn proves_decimal_comma(&self) -> bool {
        self.numbers[POINT].is_none()
            && self.numbers[GROUPED_BY_COMMAS].is_none()
            && (self.numbers[COMMA].is_some()
                || self.numbers[GROUPED_BY_POINTS].is_some_and(|own| own.scale > 0))
    }

    /// Whether each point could as well mark thousands, as in `12.500`.
    fn points_may_group(&self) -> bool {
        self.numbers[GROUPED_BY_POINTS].is_some()
            && self.numbers[POINT].is_some_and(|digits| digits.scale > 0)
    }

    /// The one style that its numbers are written in.
    fn style(&self, around: Surroundings) -> Option<usize> {
        if self.numbers[POINT].is_some() {
            return (!(around.has_decimal_commas && self.points_may_group())).then_some(POINT);
        }
        if self.numbers[COMMA].is_some() {
            return (self.proves_decimal_comma() && !around.is_between_commas).then_some(COMMA);
        }
        // With no decimal mark beside them, groups could be a list or a phone number.
        let mut fitting =
            (0..STYLES.len()).filter(|at| self.numbers[*at].is_some_and(|digits| digits.scale > 0));
        fitting.next().filter(|_| fitting.next().is_none())
    }

    /// The one format that fits, unless it is a guess. A year of two digits needs the user's word.
    fn date_format<'a>(&self, settings: &'a Settings) -> Option<&'a str> {
        let mut fitting = formats(settings, self.date_formats).filter(|_| self.example.is_some());
        let (_, format) = fitting.next()?;
        (settings.date_format.is_some() || (fitting.next().is_none() && !format.contains("%y")))
            .then_some(format)
    }

    /// Whether more rows could show which of two readings is right.
    pub(crate) fn is_undecided(&self, settings: &Settings) -> bool {
        let commas_may_group =
            self.numbers[POINT].is_none() && self.numbers[COMMA].is_some() && !self.proves_decimal_comma();
        commas_may_group || (self.example.is_some() && formats(settings, self.date_formats).count() > 1)
    }

    /// How to read the column in this file.
    pub(crate) fn reading(&self, settings: &Settings, around: Surroundings, usual: &Reading) -> Reading {
        let found = self.style(around).map(|at| STYLES[at]);
        // Points that are in doubt must not pass for fractions.
        let unknown = if self.points_may_group() { Numbers::COMMA } else { Numbers::POINT };
        Reading {
            numbers: settings.numbers.or(found).unwrap_or(unknown),
            date_format: self.date_format(settings).unwrap_or(&usual.date_format).to_owned(),
            ..usual.clone()
        }
    }

    pub(crate) fn verdict(&self, settings: &Settings, around: Surroundings) -> Verdict {
        let kind = match self.style(around).and_then(|at| self.numbers[at]) {
            _ if self.example.is_none() => Kind::Empty,
            _ if self.date_format(settings).is_some() => Kind::Moment(self.moments),
            _ if self.is_boolean => Kind::Boolean,
            _ if self.is_time => Kind::Time,
            Some(digits) => Kind::Number(digits),
            None => Kind::Text,
        };
        Verdict {
            doubt: (kind == Kind::Text).then(|| self.doubt(settings)).flatten(),
            guess: matches!(kind, Kind::Number(_)).then(|| self.guess(around)).flatten(),
            kind,
            lead_of_numbers: self.lead_of_numbers,
            first_stray: self.first_stray.clone(),
        }
    }

    /// Why values that are left as text may have been meant otherwise, and the cure.
    fn doubt(&self, settings: &Settings) -> Option<String> {
        let formats = Vec::from_iter(formats(settings, self.date_formats).map(|(_, format)| format));
        if !formats.is_empty() {
            let (example, formats) = (self.example.as_ref()?, formats.join(" or "));
            return Some(format!(
                "is read as text, since a date such as `{example}` would be a guess; set the option date_format to {formats}"
            ));
        }
        let example = self.marked.as_ref().filter(|_| self.is_like_number)?;
        let cures = [
            (COMMA, "decimal=,"),
            (GROUPED_BY_COMMAS, "thousands=,"),
            (GROUPED_BY_POINTS, "thousands=."),
            (POINT, "decimal=."),
        ];
        let cures =
            Vec::from_iter(cures.iter().filter(|(at, _)| self.numbers[*at].is_some()).map(|(_, cure)| *cure));
        let cure = match cures[..] {
            // Versions and addresses have several points.
            [] if example.matches('.').count() > 1 && !example.contains(',') => return None,
            [] => "options decimal and thousands".to_owned(),
            _ => format!("option {}", cures[..cures.len().min(2)].join(" or ")),
        };
        Some(format!("is read as text; if values such as `{example}` are numbers, set the {cure}"))
    }

    /// How values that are read as numbers may have been meant otherwise, and the cure.
    fn guess(&self, around: Surroundings) -> Option<String> {
        // A program prints every fraction with as many digits, or none with a zero at its end.
        let is_unusual = !around.is_between_commas || (self.has_whole_number && self.has_trailing_zero);
        if let Some(example) = self.marked.as_ref().filter(|_| self.points_may_group() && is_unusual) {
            return Some(format!(
                "is read with a decimal point, though the one in `{example}` could mark thousands; set the option thousands=. or decimal=."
            ));
        }
        let is_unproved = !self.has_fraction && !self.skips_strays && self.numbers[COMMA].is_some();
        self.code.as_ref().filter(|_| is_unproved).map(|example| {
            format!("is read as numbers, though `{example}` could be a code; name it in the option text_columns, or set the option decimal=.")
        })
    }
}
