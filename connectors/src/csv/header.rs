//! Whether the first line is a header. Taking a row or a title for one would lose that row, or every column's type.

use overhand_sdk::arrow::array::timezone::Tz;
use overhand_sdk::{Error, Result};

use super::reader::Head;
use crate::text::infer::{Evidence, Surroundings, is_year};
use crate::text::settings::Settings;
use crate::text::spelling::{DATE_FORMATS, is_null_spelling, parse_boolean, parse_moment};
use crate::text::verdict::Kind;

const CURE: &str = "set the option header=false, or header=true if it is one";

/// Whether `text` is a number, a date, a time or a truth value, however it is spelled.
pub(super) fn is_like_value(text: &str) -> bool {
    let text = text.trim();
    let is_date = |utc: Tz| DATE_FORMATS.iter().any(|format| parse_moment(text, format, &utc).is_some());
    parse_boolean(text).is_some()
        || (text.contains(|own: char| own.is_ascii_digit())
            && (text.chars().all(|own| own.is_ascii_digit() || "+-.,:/' ".contains(own))
                || text.parse::<f64>().is_ok()
                || "+00:00".parse().is_ok_and(is_date)))
}

/// Refuses a first line that is hardly a header, and gives a warning where it may not be one.
pub(super) fn check(
    head: &Head,
    columns: &[Evidence],
    settings: &Settings,
    around: Surroundings,
    utc: &Tz,
) -> Result<Option<String>> {
    let (first, line) = (&head.first_fields, head.first_line);
    let refuse = |what: &str, cure: &str| {
        let error = Error::invalid_data(format!("the first line looks like {what}, not a header"));
        Err(error.at(format_args!("line {line}")).with_hint(cure))
    };
    if first.len() > 1 && head.names.len() > 1 && first[1..].iter().all(|field| field.trim().is_empty()) {
        return refuse(
            "a title",
            "set the option skip_lines to the number of lines above the header, or header=true if it is one",
        );
    }
    let kind = |column: &Evidence| column.verdict(settings, around).kind;
    let is_typed = |column: &Evidence| !matches!(kind(column), Kind::Text | Kind::Empty);
    let filled = Vec::from_iter(
        first.iter().map(|field| field.trim()).zip(columns).filter(|(field, _)| !field.is_empty()),
    );
    let typed = Vec::from_iter(filled.iter().filter(|(_, column)| is_typed(column)));
    let stays_typed = |(field, column): &&(&str, &Evidence)| {
        let mut column = (*column).clone();
        column.add(field, settings, utc);
        is_null_spelling(field) || is_typed(&column)
    };
    if !typed.iter().all(stays_typed) {
        return Ok(None);
    }
    let is_year_over_others = |(field, column): &&(&str, &Evidence)| is_year(field) && !column.is_year;
    let is_in_order = typed.is_sorted_by(|a, b| a.0 < b.0) || typed.is_sorted_by(|a, b| a.0 > b.0);
    let has_periods = typed.len() > 1 && typed.iter().all(is_year_over_others) && is_in_order;
    let has_no_rows = columns.iter().all(|column| kind(column) == Kind::Empty);
    let has_only_values = !filled.is_empty() && filled.iter().all(|(field, _)| is_like_value(field));
    if (!typed.is_empty() && !has_periods) || (has_no_rows && has_only_values) {
        return refuse("a row of values", CURE);
    }
    Ok(filled.iter().find(|(field, _)| is_like_value(field)).map(|(field, _)| {
        format!(
            "line {line} is read as the header, though `{}` looks like a value; {CURE}",
            crate::text::excerpt(field)
        )
    }))
}
