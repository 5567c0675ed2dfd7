//! The ways in which people write numbers, dates and times.

use std::borrow::Cow;

use chrono::format::{Parsed, StrftimeItems, parse_and_remainder};
use chrono::{DateTime, Datelike, NaiveTime, TimeDelta, TimeZone, Timelike};
use overhand_sdk::arrow::array::timezone::Tz;
use overhand_sdk::arrow::compute::kernels::cast_utils::{string_to_datetime, string_to_time_nanoseconds};
use overhand_sdk::arrow::datatypes::TimeUnit;
use overhand_sdk::{Error, Result};

/// Each is tried on a column's sample. A column is read as dates if the formats that fit all of
/// it agree on every value.
pub(crate) const DATE_FORMATS: [&str; 17] = [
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
pub(crate) const ISO_DATE: &str = "%Y-%m-%d";
pub(crate) const NANOS_PER_SECOND: i128 = 1_000_000_000;
pub(crate) const NANOS_PER_DAY: i128 = 86_400 * NANOS_PER_SECOND;

pub(crate) fn nanos_per(unit: TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => NANOS_PER_SECOND,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

/// Outside text columns these mean null, as does nothing at all.
pub(crate) fn is_null_spelling(text: &str) -> bool {
    matches!(text, "" | "NA" | "N/A" | "n/a" | "#N/A" | "<NA>" | "NULL" | "null" | "Null" | "None" | "\\N")
}

pub(crate) fn parse_boolean(text: &str) -> Option<bool> {
    [("true", true), ("false", false)]
        .into_iter()
        .find(|(word, _)| word.eq_ignore_ascii_case(text))
        .map(|(_, truth)| truth)
}

/// The marks within a number.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Numbers {
    decimal: char,
    thousands: Option<char>,
}

impl Numbers {
    pub(crate) const POINT: Self = Self { decimal: '.', thousands: None };
    pub(crate) const COMMA: Self = Self { decimal: ',', thousands: None };

    pub(crate) const fn grouped_by(self, mark: char) -> Self {
        Self { thousands: Some(mark), ..self }
    }

    /// The decimal mark, unless it may stand beside another.
    pub(crate) fn only_mark(self) -> Option<u8> {
        self.thousands.is_none().then_some(self.decimal as u8)
    }

    pub(crate) fn of_marks(decimal: Option<u8>, thousands: Option<u8>) -> Result<Option<Self>> {
        let mark = decimal.unwrap_or(if thousands == Some(b'.') { b',' } else { b'.' });
        if !b".,".contains(&mark) || thousands.is_some_and(|own| own == mark || !b".,' _".contains(&own)) {
            return Err(Error::invalid_argument(
                "option `decimal` must be . or , and `thousands` another of . , ' _ or space",
            ));
        }
        Ok(decimal.or(thousands).map(|_| Self { decimal: mark.into(), thousands: thousands.map(char::from) }))
    }

    /// `text` with a decimal point and no groups, or `None` if its marks are out of place.
    pub(crate) fn plain(self, text: &str) -> Option<Cow<'_, str>> {
        if self == Self::POINT {
            return Some(text.into());
        }
        // Spreadsheets group with spaces that do not break.
        let divides = |mark| {
            Some(mark) == self.thousands || (self.thousands == Some(' ') && "\u{A0}\u{202F}".contains(mark))
        };
        if !text.contains(|mark| divides(mark) || (self.decimal != '.' && ".,".contains(mark))) {
            return Some(text.into());
        }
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
pub(crate) struct Moment {
    /// Since 1970, in UTC.
    pub(crate) nanos: i128,
    pub(crate) has_time: bool,
    pub(crate) is_zoned: bool,
}

/// Reads a date in `format`, and any time that the format has or that follows it. One with no offset is read in `zone`.
pub(crate) fn parse_moment(text: &str, format: &str, zone: &Tz) -> Option<Moment> {
    let mut parsed = Parsed::new();
    let rest = parse_and_remainder(&mut parsed, text, StrftimeItems::new(format)).ok()?;
    if parsed.timestamp().is_some() {
        let at = parsed.to_naive_datetime_with_offset(0).ok().filter(|_| rest.is_empty())?;
        return Some(Moment { nanos: nanos_of(&at.and_utc()), has_time: true, is_zoned: true });
    }
    let date = parsed.to_naive_date().ok().filter(|_| !is_too_precise(text))?;
    // `%Y` would take the 24 of 1/2/24 for a year in antiquity.
    if format.contains("%Y") && date.year() < 1000 && !text.contains(&format!("{:04}", date.year().abs())) {
        return None;
    }
    let (time, suffix) = if parsed.hour_mod_12().is_some() || parsed.minute().is_some() {
        parsed.set_minute(parsed.minute().unwrap_or(0).into()).ok()?;
        let time = parsed.to_naive_time().ok()?;
        let seconds = i64::from(time.num_seconds_from_midnight());
        (Some(seconds * NANOS_PER_SECOND as i64 + i64::from(time.nanosecond())), rest.trim_start())
    } else if rest.is_empty() {
        (None, rest)
    } else {
        let (clock, suffix) = split_zone(rest.strip_prefix(['T', 't', ' ', ','])?.trim_start());
        (Some(string_to_time_nanoseconds(clock).ok()?), suffix)
    };
    let local =
        date.and_time(NaiveTime::MIN).checked_add_signed(TimeDelta::nanoseconds(time.unwrap_or(0)))?;
    let nanos = match (parsed.offset(), suffix) {
        (Some(offset), "") => nanos_of(&local.and_utc()) - i128::from(offset) * NANOS_PER_SECOND,
        (Some(_), _) => return None,
        (None, "") => nanos_of(&zone.from_local_datetime(&local).single()?),
        (None, "Z" | "z") => nanos_of(&local.and_utc()),
        (None, name) => nanos_of(&name.parse::<Tz>().ok()?.from_local_datetime(&local).single()?),
    };
    let is_zoned = parsed.offset().is_some() || !suffix.is_empty();
    Some(Moment { nanos, has_time: time.is_some() || is_zoned, is_zoned })
}

/// A time of day, and the offset or zone after it.
fn split_zone(text: &str) -> (&str, &str) {
    let digits = text.find(|own: char| !own.is_ascii_digit() && !":.".contains(own)).unwrap_or(text.len());
    let is_half_day = |word: &str| [" AM", " PM"].iter().any(|half| half.eq_ignore_ascii_case(word));
    let has_half_day = text.get(digits..digits + 3).is_some_and(is_half_day)
        && !text[digits + 3..].starts_with(char::is_alphabetic);
    let (clock, suffix) = text.split_at(if has_half_day { digits + 3 } else { digits });
    (clock, suffix.trim_start())
}

fn nanos_of(at: &DateTime<impl TimeZone>) -> i128 {
    i128::from(at.timestamp()) * NANOS_PER_SECOND + i128::from(at.timestamp_subsec_nanos())
}

/// The parsers would drop the digits after the ninth.
fn is_too_precise(text: &str) -> bool {
    let Some((_, fraction)) = text.rsplit_once('.') else { return false };
    fraction.bytes().take_while(u8::is_ascii_digit).skip(9).any(|digit| digit != b'0')
}

pub(crate) fn parse_iso_instant(text: &str, zone: &Tz) -> Option<i128> {
    Some(nanos_of(&string_to_datetime(zone, text).ok().filter(|_| !is_too_precise(text))?))
}

/// Nanoseconds since midnight, from `13:05`, `13:05:09.5` or `1:05 PM`.
pub(crate) fn parse_time(text: &str) -> Option<i64> {
    string_to_time_nanoseconds(text)
        .ok()
        .filter(|nanos| i128::from(*nanos) < NANOS_PER_DAY && !is_too_precise(text))
}

/// Nanoseconds, from ISO 8601's `PT1.5S` or `-P1DT2H3M`.
pub(crate) fn parse_duration(text: &str) -> Option<i128> {
    let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let text = text.strip_prefix('P').filter(|rest| !rest.is_empty())?;
    let (days, time) = text.split_once('T').unwrap_or((text, ""));
    let mut nanos = 0_i128;
    for (mut rest, units) in [(days, &[('D', 86_400)][..]), (time, &[('H', 3600), ('M', 60), ('S', 1)])] {
        for (letter, seconds) in units {
            if let Some((count, after)) = rest.split_once(*letter) {
                let count = super::digits::scaled(count, 9)?.to_i128()?;
                (nanos, rest) = (nanos.checked_add(count.checked_mul(*seconds)?)?, after);
            }
        }
        rest.is_empty().then_some(())?;
    }
    nanos.checked_mul(sign)
}

/// Appends the bytes that `text` spells: as hex, or as a UUID where it may be one.
pub(crate) fn parse_bytes(text: &str, may_be_uuid: bool, out: &mut Vec<u8>) -> Option<()> {
    let Some(uuid) = overhand_sdk::types::parse_uuid(text).filter(|_| may_be_uuid) else {
        return parse_hex(text.as_bytes(), out);
    };
    out.extend(uuid);
    Some(())
}

/// Appends the bytes that `text` spells in hex. If it spells none, some may have been appended.
pub(crate) fn parse_hex(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (pairs, []) = text.as_chunks() else { return None };
    for [high, low] in pairs {
        out.push((char::from(*high).to_digit(16)? << 4 | char::from(*low).to_digit(16)?) as u8);
    }
    Some(())
}
