//! An upsert: an `UPDATE`, and then an `INSERT` of the other rows.
//!
//! `ON DUPLICATE KEY` would also replace a row that only another of the table's unique keys matches.

use overhand_sdk::{ErrorKind, Result, WriteJob, column_index};

use super::encode::Family;
use super::target::{OWN, Pair, Target};
use crate::database::joined;
use crate::database::sql::bad_key;
use crate::mysql::connection::{Connection, quoted};

const MAX_SHOWN_CHARS: usize = 200;

pub(super) fn key_of<'a, 'b>(job: &WriteJob, pairs: &'a [Pair<'b>]) -> Result<Vec<&'a Pair<'b>>> {
    job.key.iter().map(|name| Ok(&pairs[column_index(&job.schema, name)?])).collect()
}

/// Without an index, the server would read the table once for each row.
pub(super) async fn check_index(
    connection: &mut Connection,
    target: &Target,
    key: &[&Pair<'_>],
) -> Result<()> {
    let list = format!("SELECT COLUMN_NAME FROM information_schema.STATISTICS {OWN} AND SEQ_IN_INDEX = 1");
    let indexed: Vec<Option<String>> = connection.rows(&list, (&target.name,)).await?;
    let is_in_key =
        |name: &String| key.iter().any(|pair| pair.job.name.to_lowercase() == quoted(name).to_lowercase());
    if indexed.iter().flatten().any(is_in_key) {
        return Ok(());
    }
    let names = joined(key, ", ", |pair| pair.job.name.clone());
    let hint = format!("create one: ALTER TABLE {} ADD INDEX ({names})", quoted(&target.name));
    Err(connection.server.error(ErrorKind::InvalidArgument, "an upsert needs an index on its key", hint))
}

/// Keys are equal when the table holds them so, as `a` and `A` may be.
fn as_stored(Pair { job, target }: &Pair) -> String {
    let value = format!("staged.{}", job.staged);
    match (&target.collation, target.family(), job.sql_type.family) {
        (Some((character_set, collation)), ..) => {
            format!("CONVERT({value} USING {}) COLLATE {}", quoted(character_set), quoted(collation))
        }
        (_, Family::Exact(places), Family::Text | Family::Float) => {
            format!("CAST({value} AS DECIMAL(65,{places}))")
        }
        (_, Family::Date, Family::Text) => format!("CAST({value} AS DATETIME(6))"),
        (_, Family::Time, Family::Text) => format!("CAST({value} AS TIME(6))"),
        (_, Family::Bytes, _) if target.length.is_some() => format!("CAST({value} AS BINARY)"),
        _ => value,
    }
}

/// Updates the rows that have one of the job's keys. Gives the clause that picks the job's other rows.
pub(super) async fn update(
    connection: &mut Connection,
    table: &str,
    pairs: &[Pair<'_>],
    key: &[&Pair<'_>],
    rows: &str,
) -> Result<String> {
    check_key(connection, key, rows).await?;
    let matches = joined(key, " AND ", |pair| format!("target.{} = {}", pair.job.name, as_stored(pair)));
    let others = pairs.iter().filter(|pair| key.iter().all(|own| own.job.name != pair.job.name));
    let assignments =
        joined(others, ", ", |pair| format!("target.{} = staged.{}", pair.job.name, pair.job.staged));
    if !assignments.is_empty() {
        connection
            .run(&format!("UPDATE {rows} STRAIGHT_JOIN {table} AS target ON {matches} SET {assignments}"))
            .await?;
    }
    Ok(format!("WHERE NOT EXISTS (SELECT 1 FROM {table} AS target WHERE {matches})"))
}

async fn check_key(connection: &mut Connection, key: &[&Pair<'_>], rows: &str) -> Result<()> {
    let shown = joined(key, ", ", |pair| format!("coalesce(CAST({} AS CHAR), 'NULL')", pair.job.staged));
    let has_null = joined(key, " OR ", |pair| format!("{} IS NULL", pair.job.staged));
    let find = format!(
        "SELECT min(LEFT(CONCAT_WS(', ', {shown}), {MAX_SHOWN_CHARS})), max({has_null}) AS has_null, count(*) AS count \
        FROM {rows} GROUP BY {} HAVING count > 1 OR has_null LIMIT 1",
        joined(key, ", ", |pair| as_stored(pair))
    );
    // Long text is grouped by its first 1,024 bytes otherwise.
    connection.run("SET max_sort_length = 16384, sort_buffer_size = 4194304").await?;
    let Some((values, has_null, count)) = connection.first::<(Vec<u8>, _, _)>(&find, ()).await? else {
        return Ok(());
    };
    let key = format!(
        "({}) = ({})",
        joined(key, ", ", |pair| pair.job.name.clone()),
        String::from_utf8_lossy(&values)
    );
    Err(bad_key(&key, has_null, count).at(&connection.server.name))
}
