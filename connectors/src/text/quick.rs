//! Parsers for the usual spelling of a value. `None` only means that a general parser must decide.

use super::digits::DIGITS_IN_DOUBLE;

/// Any number of this many digits fits 63 bits.
const DIGITS_IN_INTEGER: usize = 18;
const POWERS: [f64; DIGITS_IN_DOUBLE + 1] =
    [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];

/// Whether it is negative, its digits as one number, and how many of them follow the point.
#[inline(always)]
fn scaled(text: &[u8], point: Option<u8>, most_digits: usize) -> Option<(bool, i64, usize)> {
    let (is_negative, text) = text.strip_prefix(b"-").map_or((false, text), |digits| (true, digits));
    if text.len() > most_digits || matches!(text, [] | [b'0', b'0'..=b'9', ..]) {
        return None;
    }
    let (mut number, mut scale) = (0, 0);
    for (at, byte) in text.iter().enumerate() {
        match byte.wrapping_sub(b'0') {
            digit @ 0..=9 => number = number * 10 + i64::from(digit),
            _ if Some(*byte) == point && scale == 0 && at > 0 && at + 1 < text.len() => {
                scale = text.len() - at - 1
            }
            _ => return None,
        }
    }
    Some((is_negative, number, scale))
}

#[inline(always)]
pub(crate) fn integer(text: &[u8]) -> Option<i64> {
    scaled(text, None, DIGITS_IN_INTEGER)
        .map(|(is_negative, number, _)| if is_negative { -number } else { number })
}

/// Both sides of the division are exact, so its result is the nearest double.
#[inline(always)]
pub(crate) fn double(text: &[u8], point: u8) -> Option<f64> {
    let (is_negative, number, scale) = scaled(text, Some(point), DIGITS_IN_DOUBLE)?;
    let size = number as f64 / POWERS.get(scale)?;
    Some(if is_negative { -size } else { size })
}

#[inline(always)]
pub(crate) fn decimal(text: &[u8], point: u8, precision: u8, scale: i8) -> Option<i128> {
    let (is_negative, number, own_scale) = scaled(text, Some(point), DIGITS_IN_INTEGER)?;
    let missing = usize::try_from(scale).ok()?.checked_sub(own_scale)?;
    let number = i128::from(number) * i128::from(10_i64.checked_pow(missing as u32)?);
    (text.len() + missing <= usize::from(precision)).then_some(if is_negative { -number } else { number })
}

/// Days since 1970.
#[inline(always)]
pub(crate) fn iso_date(text: &[u8]) -> Option<i32> {
    let &[a, b, c, d, b'-', e, f, b'-', g, h] = text else { return None };
    let digits = [a, b, c, d, e, f, g, h].map(|digit| u32::from(digit.wrapping_sub(b'0')));
    let [a, b, c, d, e, f, g, h] =
        Some(digits).filter(|digits| digits.iter().fold(0, |most, own| most.max(*own)) <= 9)?;
    let (year, month, day) = (a * 1000 + b * 100 + c * 10 + d, e * 10 + f, g * 10 + h);
    // Each of chrono's two calls costs more than all of this. Years start in March, so that a leap day comes last.
    const MONTH_DAYS: [u32; 13] = [0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    const DAYS_SINCE_MARCH: [u32; 13] = [0, 306, 337, 0, 31, 61, 92, 122, 153, 184, 214, 245, 275];
    /// From 1 March 400 years before the year 0, so that nothing is negative.
    const DAYS_TO_1970: i32 = 865_565;
    if day.wrapping_sub(1) >= *MONTH_DAYS.get(month as usize)? {
        return chrono::NaiveDate::from_ymd_opt(year as i32, month, day).map(|date| date.to_epoch_days());
    }
    let years = year + 400 - u32::from(month < 3);
    let days =
        years * 365 + years / 4 - years / 100 + years / 400 + DAYS_SINCE_MARCH[month as usize] + day - 1;
    Some(days as i32 - DAYS_TO_1970)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_date_is_the_one_that_chrono_gives() {
        for year in (0..10_000).step_by(97).chain([1900, 1970, 2000, 2024, 9999]) {
            for (month, day) in (0..14).flat_map(|month| (0..33).map(move |day| (month, day))) {
                let expected =
                    chrono::NaiveDate::from_ymd_opt(year, month, day).map(|date| date.to_epoch_days());
                assert_eq!(super::iso_date(format!("{year:04}-{month:02}-{day:02}").as_bytes()), expected);
            }
        }
    }
}
