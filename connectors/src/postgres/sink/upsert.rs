//! An upsert: an `UPDATE`, and then an `INSERT` of the other rows, under a lock that keeps other writers out.
//!
//! `ON CONFLICT` would need a unique index, and would refuse even to update a row where the job lacks a
//! `NOT NULL` column.

use overhand_sdk::{ErrorKind, Result};

use super::joined;
use super::target::Pair;
use crate::database::sql::bad_key;
use crate::postgres::connection::Connection;

const MAX_SHOWN_CHARS: usize = 200;

/// Updates the rows that have one of the job's keys. Gives the clause that picks the job's other rows.
pub(super) async fn update(
    connection: &Connection,
    table: &str,
    pairs: &[Pair<'_>],
    key: &[usize],
    rows: &str,
) -> Result<String> {
    let others = pairs.iter().enumerate().filter(|(at, _)| !key.contains(at)).map(|(_, pair)| pair);
    let (fixed, updated): (Vec<_>, Vec<_>) = others.partition(|pair| pair.target.is_always_identity);
    let key: Vec<&Pair> = key.iter().map(|at| &pairs[*at]).collect();
    check_key(connection, &key, rows).await?;
    let matches = joined(&key, " AND ", |pair| format!("target.{} = {}", pair.job.name, as_stored(pair)));
    for pair in fixed {
        let (name, value) = (&pair.job.name, pair.value());
        let differs = format!(
            "SELECT EXISTS (SELECT FROM {table} AS target, {rows} WHERE {matches} AND target.{name} IS DISTINCT FROM {value})"
        );
        if connection.value(&differs, &[]).await? {
            let why = format!("column {name} is GENERATED ALWAYS, and the job would change it in a row");
            return Err(connection.server.error(ErrorKind::InvalidData, why, "leave the column out"));
        }
    }
    if !updated.is_empty() {
        let assignments = joined(updated, ", ", |pair| format!("{} = {}", pair.job.name, pair.value()));
        connection
            .batch(&format!("UPDATE {table} AS target SET {assignments} FROM {rows} WHERE {matches}"))
            .await?;
    }
    Ok(format!("WHERE NOT EXISTS (SELECT FROM {table} AS target WHERE {matches})"))
}

/// Keys are equal when the table holds them so, as two spellings of a uuid are.
fn as_stored(pair: &Pair) -> String {
    let collation = pair.target.collation.as_ref().map_or(String::new(), |name| format!(" COLLATE {name}"));
    let bare = if pair.target.arrays == 0 { &pair.target.unlimited } else { &pair.target.declared };
    format!("({}::{bare}{collation})", pair.value())
}

async fn check_key(connection: &Connection, key: &[&Pair<'_>], rows: &str) -> Result<()> {
    let values = joined(key, ", ", |pair| as_stored(pair));
    let names = joined(key, ", ", |pair| pair.job.staged.clone());
    let shown = joined(key, ", ", |pair| format!("coalesce({}::text, 'NULL')", pair.job.staged));
    let has_null = format!("num_nulls({names}) > 0");
    let find = format!(
        "SELECT left(concat_ws(', ', {shown}), {MAX_SHOWN_CHARS}), {has_null}, count(*) \
        FROM (SELECT {values} FROM {rows}) AS keys({names}) \
        GROUP BY {names} HAVING count(*) > 1 OR {has_null} LIMIT 1"
    );
    let Some(row) = connection.rows(&find, &[]).await?.pop() else { return Ok(()) };
    let (values, count): (String, i64) = (connection.get(&row, 0)?, connection.get(&row, 2)?);
    let key = format!("({}) = ({values})", joined(key, ", ", |pair| pair.job.name.clone()));
    Err(bad_key(&key, connection.get(&row, 1)?, count).at(&connection.server.name))
}
