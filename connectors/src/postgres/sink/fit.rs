//! Refusing a value that the server would round or cut to fit its column, as it does without a word.

use overhand_sdk::{ErrorKind, Result};
use tokio_postgres::types::Type;

use super::joined;
use super::target::{Pair, TargetColumn};
use crate::postgres::connection::Connection;

const MAX_SHOWN_CHARS: usize = 60;

pub(super) async fn refuse_changes(connection: &Connection, pairs: &[Pair<'_>], rows: &str) -> Result<()> {
    let tests: Vec<_> =
        pairs.iter().enumerate().filter_map(|(at, pair)| Some((at, pair, changes(pair)?))).collect();
    if tests.is_empty() {
        return Ok(());
    }
    let cases = joined(&tests, " ", |(at, pair, test)| {
        format!("WHEN {test} THEN ARRAY['{at}', left({}::text, {MAX_SHOWN_CHARS})]", pair.job.staged)
    });
    let find = format!(
        "SELECT found[1]::int, found[2] FROM (SELECT CASE {cases} END AS found FROM {rows}) AS tested WHERE found IS NOT NULL LIMIT 1"
    );
    let Some(row) = connection.rows(&find, &[]).await?.pop() else { return Ok(()) };
    let (at, value): (i32, String) = (connection.get(&row, 0)?, connection.get(&row, 1)?);
    let Pair { job, target } = &pairs[at as usize];
    let (name, declared) = (&job.name, &target.declared);
    let (why, hint) = match target.base {
        Some(Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::CHAR) => (
            format!("column {name} is {declared}, for which `{value}` is too long"),
            "widen the column, or shorten the values first",
        ),
        _ => (
            format!("column {name} is {declared}, which would change a value: `{value}`"),
            "widen the column, or round the values first",
        ),
    };
    Err(connection.server.error(ErrorKind::InvalidData, why, hint))
}

/// SQL that is true for a row whose value would change, if one can.
fn changes(pair: &Pair) -> Option<String> {
    let (staged, sql_type, target) = (&pair.job.staged, &pair.job.sql_type, &pair.target);
    if !pair.is_text() {
        // Money is cast to nothing but a numeric.
        let via = if target.base == Some(Type::MONEY) { "::numeric" } else { "" };
        let (declared, brackets) =
            (&target.declared, if via.is_empty() || target.arrays == 0 { "" } else { "[]" });
        return (declared != sql_type).then(|| {
            format!(
                "{}::{declared}{via}{brackets}::{sql_type} IS DISTINCT FROM {staged}",
                pair.as_assigned(staged)
            )
        });
    }
    match target.arrays {
        0 => text_changes(&format!("{staged}::text"), target),
        1 => text_changes("item", target)
            .map(|test| format!("EXISTS (SELECT FROM unnest({staged}::text[]) AS item WHERE {test})")),
        _ => None,
    }
}

/// Text is first parsed as the bare type, and then fitted to a length or precision. Either can lose something.
fn text_changes(text: &str, target: &TargetColumn) -> Option<String> {
    let parsed = format!("{text}::{}", target.unlimited);
    let fitting = target.limited.as_ref().map(|limited| match target.base {
        // Its `=` takes no notice of spaces at the end, and padding is what it is for.
        Some(Type::BPCHAR) => format!("octet_length({parsed}::{limited}) < octet_length({text})"),
        _ => format!("{parsed}::{limited} <> {parsed}"),
    });
    let below_micros = format!("{text} ~ '[.][0-9]{{6}}[0-9]*[1-9]'");
    let has_date = format!("{text} ~ '[0-9][-/][0-9]+[-/][0-9]'");
    // A float's text is its shortest, or has all the digits that tell floats apart.
    let float = |decimals: usize| {
        let full = format!("to_char({parsed}::float8, '9.{}EEEE')", "9".repeat(decimals));
        format!(
            "CASE WHEN {text} ~ '[0-9]' THEN {text}::numeric NOT IN ({parsed}::text::numeric, {full}::numeric) END"
        )
    };
    // Signs and separators depend on the server's locale.
    let digits = |of: &str| format!("btrim(regexp_replace({of}, '[^0-9]', '', 'g'), '0')");
    let parsing = match target.base {
        Some(Type::FLOAT4) => Some(float(8)),
        Some(Type::FLOAT8) => Some(float(16)),
        Some(Type::MONEY) => Some(format!("{} <> {}", digits(text), digits(&format!("{parsed}::text")))),
        Some(Type::NAME | Type::CHAR) => Some(format!("{parsed}::text <> {text}")),
        Some(Type::DATE) => {
            Some(format!("CASE WHEN {text} ~ '[0-9][:T][0-9]' THEN {text}::timestamp <> {parsed} END"))
        }
        // These two drop an offset. The session's own zone is UTC.
        Some(Type::TIMESTAMP) => {
            Some(format!("{below_micros} OR {text}::timestamptz <> {parsed}::timestamptz"))
        }
        Some(Type::TIME) => {
            Some(format!("{below_micros} OR {has_date} OR {text}::timetz <> {parsed}::timetz"))
        }
        Some(Type::TIMETZ) => Some(format!("{below_micros} OR {has_date}")),
        Some(Type::TIMESTAMPTZ | Type::INTERVAL | Type::TS_RANGE | Type::TSTZ_RANGE) => Some(below_micros),
        _ => None,
    };
    parsing.into_iter().chain(fitting).reduce(|either, or| format!("{either} OR {or}"))
}
