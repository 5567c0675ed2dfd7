//! The ways in which people write numbers, dates and times.

use std::borrow::Cow;

use chrono::{Datelike, NaiveDate};
use overhand_sdk::arrow::array::timezone::Tz;
use overhand_sdk::arrow::compute::kernels::cast_utils::{string_to_datetime, string_to_time_nanoseconds};
use overhand_sdk::{Error, Result};

/// Each is tried on a column's sample. A column is read as dates if the formats that fit all of
/// it agree on every value.
pub(super) const DATE_FORMATS: [&str; 17] = [
    ISO_DATE,
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%Y",
    "%m.%d.%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d %B %Y",
    "%d-%B-%Y",
    "%B %d, %Y",
    "%B %d %Y",
    "%d/%m/%y",
    "%m/%d/%y",
    "%d-%B-%y",
    "%d.%m.%y",
];
pub(super) const ISO_DATE: &str = "%Y-%m-%d";
const NANOS_PER_SECOND: i128 = 1_000_000_000;

/// Outside text columns these mean null, as does nothing at all.
pub(super) fn is_null_spelling(text: &str) -> bool {
    matches!(text, "" | "NA" | "N/A" | "n/a" | "#N/A" | "<NA>" | "NULL" | "null" | "Null" | "None" | "\\N")
}

pub(super) fn parse_boolean(text: &str) -> Option<bool> {
    [("true", true), ("false", false)]
        .into_iter()
        .find(|(word, _)| word.eq_ignore_ascii_case(text))
        .map(|(_, truth)| truth)
}

/// The marks within a number.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Numbers {
    decimal: char,
    thousands: Option<char>,
}

impl Numbers {
    pub(super) const POINT: Self = Self { decimal: '.', thousands: None };
    pub(super) const COMMA: Self = Self { decimal: ',', thousands: None };

    pub(super) fn of_marks(decimal: Option<u8>, thousands: Option<u8>) -> Result<Option<Self>> {
        let mark = decimal.unwrap_or(if thousands == Some(b'.') { b',' } else { b'.' });
        if !b".,".contains(&mark) || thousands.is_some_and(|own| own == mark || !b".,' _".contains(&own)) {
            return Err(Error::invalid_argument(
                "option `decimal` must be . or , and `thousands` another of . , ' _ or space",
            ));
        }
        Ok(decimal.or(thousands).map(|_| Self { decimal: mark.into(), thousands: thousands.map(char::from) }))
    }

    /// `text` with a decimal point and no groups, or `None` if its marks are out of place.
    pub(super) fn plain(self, text: &str) -> Option<Cow<'_, str>> {
        if self == Self::POINT {
            return Some(text.into());
        }
        // Spreadsheets group with spaces that do not break.
        let divides = |mark| {
            Some(mark) == self.thousands || (self.thousands == Some(' ') && "\u{A0}\u{202F}".contains(mark))
        };
        let (whole, fraction) =
            text.split_once(self.decimal).map_or((text, None), |(whole, rest)| (whole, Some(rest)));
        let groups: Vec<&str> = whole.split(divides).collect();
        let is_grouped = (1..=3).contains(&groups[0].trim_start_matches('-').len())
            && groups[1..].iter().all(|group| group.len() == 3);
        let whole = groups.concat();
        if (groups.len() > 1 && !is_grouped) || whole.contains('.') {
            return None;
        }
        Some(fraction.map_or(whole.clone(), |fraction| format!("{whole}.{fraction}")).into())
    }
}

/// A date, perhaps with a time of day, perhaps with its offset.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Moment {
    /// Since 1970, in UTC.
    pub(super) nanos: i128,
    pub(super) has_time: bool,
    pub(super) is_zoned: bool,
}

/// Reads a date in `format`, and any time after it. One with no offset is read in `zone`.
pub(super) fn parse_moment(text: &str, format: &str, zone: &Tz) -> Option<Moment> {
    let (date, rest) = NaiveDate::parse_and_remainder(text, format).ok()?;
    // `%Y` would take the 24 of 1/2/24 for a year in antiquity.
    if format.contains("%Y") && date.year() < 1000 && !text.contains(&format!("{:04}", date.year())) {
        return None;
    }
    let time = if rest.is_empty() { "" } else { rest.strip_prefix(['T', ' ', ','])?.trim_start() };
    let (iso, is_zoned) = match parse_time(time) {
        _ if rest.is_empty() => (date.to_string(), false),
        Some(nanos) => {
            let (seconds, fraction) = (nanos / NANOS_PER_SECOND as i64, nanos % NANOS_PER_SECOND as i64);
            (
                format!(
                    "{date}T{:02}:{:02}:{:02}.{fraction:09}",
                    seconds / 3600,
                    seconds / 60 % 60,
                    seconds % 60
                ),
                false,
            )
        }
        None if time.contains(':') => (format!("{date}T{time}"), true),
        None => return None,
    };
    Some(Moment { nanos: parse_iso_instant(&iso, zone)?, has_time: !rest.is_empty(), is_zoned })
}

pub(super) fn parse_iso_instant(text: &str, zone: &Tz) -> Option<i128> {
    let at = string_to_datetime(zone, text).ok()?;
    Some(i128::from(at.timestamp()) * NANOS_PER_SECOND + i128::from(at.timestamp_subsec_nanos()))
}

/// Nanoseconds since midnight, from `13:05`, `13:05:09.5` or `1:05 PM`.
pub(super) fn parse_time(text: &str) -> Option<i64> {
    string_to_time_nanoseconds(text).ok()
}
