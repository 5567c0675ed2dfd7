//! Moving the sequence of an identity or serial column past the values that a job has written.

use overhand_sdk::Result;

use super::target::Pair;
use crate::postgres::connection::Connection;
use crate::postgres::locks;

/// Gives a warning for each sequence that this role may not move.
pub(super) async fn advance(connection: &Connection, pairs: &[Pair<'_>], rows: &str) -> Result<Vec<String>> {
    let describe = "SELECT seqrelid::regclass::text, seqincrement > 0, seqmin, seqmax, \
        has_sequence_privilege(seqrelid, 'SELECT') AND has_sequence_privilege(seqrelid, 'UPDATE') \
        FROM pg_sequence WHERE seqrelid = $1";
    let is_number =
        |pair: &&Pair| ["smallint", "integer", "bigint", "numeric"].contains(&&*pair.target.unlimited);
    let mut owned: Vec<_> =
        pairs.iter().filter(is_number).filter_map(|pair| Some((pair.target.sequence?, pair))).collect();
    owned.sort_by_key(|(oid, _)| *oid);
    let mut warnings = Vec::new();
    for (oid, pair) in owned {
        let row = connection.row(describe, &[&oid]).await?;
        let (name, min, max): (String, i64, i64) =
            (connection.get(&row, 0)?, connection.get(&row, 2)?, connection.get(&row, 3)?);
        let (furthest, reaches) = if connection.get(&row, 1)? { ("max", ">=") } else { ("min", "<=") };
        let value = format!("{}::{}", pair.value(), pair.target.unlimited);
        let find =
            format!("SELECT {furthest}({value})::int8 FROM {rows} WHERE {value} BETWEEN {min} AND {max}");
        let Some(last) = connection.value::<Option<i64>>(&find, &[]).await? else { continue };
        if !connection.get::<bool>(&row, 4)? {
            warnings.push(format!(
                "the sequence {name} may hand out values that column {} now holds; move it past {last} with setval, \
                or grant this role SELECT and UPDATE on it",
                pair.job.name
            ));
            continue;
        }
        // Two jobs could otherwise both find it behind, and the later one set it back.
        locks::acquire(connection, &format!("sequence {oid}")).await?;
        let set = format!("SELECT setval($1::oid::regclass, $2) FROM {name} WHERE $2 {reaches} last_value");
        connection.rows(&set, &[&oid, &last]).await?;
    }
    Ok(warnings)
}
