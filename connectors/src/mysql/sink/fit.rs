//! Refusing a value that the server would round, cut or replace to fit its column, as it does even in strict mode.

use overhand_sdk::{ErrorKind, Result};

use super::encode::Family;
use super::target::Pair;
use crate::database::{hex, joined};
use crate::mysql::connection::Connection;

const MAX_SHOWN_CHARS: usize = 60;

pub(super) async fn refuse_changes(
    connection: &mut Connection,
    pairs: &[Pair<'_>],
    rows: &str,
) -> Result<()> {
    let tests = Vec::from_iter(pairs.iter().filter_map(|pair| Some((pair, changes(pair)?))));
    let any = joined(&tests, " OR ", |(_, test)| format!("({test})"));
    if tests.is_empty()
        || !connection.has_row(&format!("SELECT 1 FROM {rows} WHERE {any} LIMIT 1"), ()).await?
    {
        return Ok(());
    }
    for (Pair { job, target }, test) in tests {
        let shown = format!("LEFT(CAST({} AS CHAR), {MAX_SHOWN_CHARS})", job.staged);
        let find = format!("SELECT {shown} FROM {rows} WHERE {test} LIMIT 1");
        let Some(value) = connection.first::<Option<Vec<u8>>>(&find, ()).await? else { continue };
        let value = value.map_or("NULL".to_owned(), |own| String::from_utf8_lossy(&own).into_owned());
        let (name, declared) = (&job.name, &target.declared);
        let (why, hint) = match target.length.filter(|_| target.base != "enum") {
            Some(_) => (
                format!(
                    "column {name} is {declared}, for which `{value}` is too long, or would be padded or trimmed"
                ),
                "widen the column, or shorten the values first",
            ),
            None => (
                format!("column {name} is {declared}, which would change a value: `{value}`"),
                "create the table with a wider type, or convert the values first",
            ),
        };
        return Err(connection.server.error(ErrorKind::InvalidData, why, hint));
    }
    Ok(())
}

/// SQL that is true for a row whose value would change, if one can.
fn changes(Pair { job, target }: &Pair) -> Option<String> {
    let (value, from, places) = (&job.staged, job.sql_type.family, target.places.unwrap_or(0));
    // The optimizer takes two casts that differ only in their places for one, and so `a <> b` for false.
    let has_more_places = |as_type: &str| {
        format!(
            "MICROSECOND(CAST({value} AS {as_type}(6))) % {} <> 0",
            10_u32.pow(6_u32.saturating_sub(places.into()))
        )
    };
    let below_micros = match from {
        Family::Text => format!(" OR {value} REGEXP '[.][0-9]{{6}}[0-9]*[1-9]'"),
        _ => String::new(),
    };
    Some(match (&*target.base, target.family(), from) {
        ("year", ..) => {
            format!("{value} <> ROUND({value}) OR ({value} <> 0 AND {value} NOT BETWEEN 1901 AND 2155)")
        }
        (_, Family::Exact(_), Family::Exact(own)) if own <= places as i8 => return None,
        (_, Family::Exact(_), Family::Text) => {
            format!("CAST({value} AS DECIMAL(65,{places})) - CAST({value} AS DECIMAL(65,30)) <> 0")
        }
        (_, Family::Exact(_), _) => format!("CAST({value} AS DECIMAL(65,{places})) <> {value}"),
        (float, Family::Float, _) => {
            let stored = format!("CAST({value} AS {float})");
            let rounded =
                target.places.map_or(String::new(), |_| format!(" OR ROUND({value}, {places}) <> {value}"));
            match from {
                Family::Exact(own) => format!("CAST({stored} AS DECIMAL(65,{own})) <> {value}{rounded}"),
                Family::Text => format!(
                    "({stored} <> {value} + 0 AND CAST({stored} AS CHAR) + 0 <> {value} + 0){rounded}"
                ),
                _ => format!("{stored} <> {value}{rounded}"),
            }
        }
        ("date", ..) => format!("CAST({value} AS DATE) <> CAST({value} AS DATETIME(6))"),
        (base, Family::Date, _) => {
            // Some servers put the present in place of a null.
            let is_filled_in = base == "timestamp" && !target.is_nullable;
            let null = if is_filled_in { format!(" OR {value} IS NULL") } else { String::new() };
            let offset = match from {
                Family::Text if base == "datetime" => {
                    format!(" OR ({value} REGEXP '[+-][0-9]{{2}}:[0-9]{{2}}$' AND {value} NOT LIKE '%00:00')")
                }
                _ => String::new(),
            };
            has_more_places("DATETIME") + &below_micros + &null + &offset
        }
        (_, Family::Time, _) => has_more_places("TIME") + &below_micros,
        // It takes a number for a position, and a name in any letter case.
        ("enum", ..) => {
            let (quote, backslash) = ("CHAR(39)", "CHAR(92)");
            let doubled = |text: &str, sign: &str| format!("REPLACE({text}, {sign}, REPEAT({sign}, 2))");
            let spelled = doubled(&doubled(&format!("CAST({value} AS BINARY)"), backslash), quote);
            format!("LOCATE(CONCAT({quote}, {spelled}, {quote}), X'{}') = 0", hex(target.declared.as_bytes()))
        }
        ("binary", ..) => format!("LENGTH({value}) <> {}", target.length?),
        ("char", ..) => {
            format!("CHAR_LENGTH({value}) > {} OR CAST(RIGHT({value}, 1) AS BINARY) = X'20'", target.length?)
        }
        ("longtext" | "longblob" | "set", ..) => return None,
        _ => format!("CHAR_LENGTH({value}) > {}", target.length?),
    })
}
