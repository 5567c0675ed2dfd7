//! The table that remembers each write whose id the caller chose.
//!
//! A write that creates its table records the draft that it filled. Its row counts once that has been renamed.

use overhand_sdk::{Epoch, ErrorKind, JobId, Result, WriteJob};

use super::target::Target;
use crate::database::sql::{LEDGER, ids_of_query, ids_to_forget};
use crate::mysql::connection::Connection;

const VERSION: i32 = 1;
const COLUMNS: &str = "target VARBINARY(256), write_id VARBINARY(16), version INT NOT NULL, draft VARBINARY(64), \
    committed_at DATETIME NOT NULL DEFAULT CURRENT_TIMESTAMP, PRIMARY KEY (target, write_id)";

async fn exists(connection: &mut Connection) -> Result<bool> {
    Ok(Target::find(connection, LEDGER).await?.is_some())
}

/// Call it outside a transaction, which it would commit.
pub(super) async fn create(connection: &mut Connection) -> Result<()> {
    if !exists(connection).await? {
        connection.run(&format!("CREATE TABLE IF NOT EXISTS {LEDGER} ({COLUMNS}) ENGINE = InnoDB")).await?;
    }
    Ok(())
}

/// The greatest id from `first` to `last` that `table` has.
async fn latest(
    connection: &mut Connection,
    table: &str,
    [first, last]: [String; 2],
) -> Result<Option<JobId>> {
    if !exists(connection).await? {
        return Ok(None);
    }
    let newer = format!("SELECT version FROM {LEDGER} WHERE target = ? AND version > {VERSION} LIMIT 1");
    if let Some(version) = connection.first::<i32>(&newer, (table,)).await? {
        let why = format!("{LEDGER} has a row of version {version}, and this is version {VERSION}");
        return Err(connection.server.error(ErrorKind::Unsupported, why, "use a newer Overhand"));
    }
    let ask = format!(
        "SELECT write_id, draft FROM {LEDGER} WHERE target = ? AND write_id BETWEEN ? AND ? ORDER BY write_id DESC LIMIT 1"
    );
    Ok(match connection.first::<(String, Option<String>)>(&ask, (table, first, last)).await? {
        Some((_, Some(draft))) if Target::find(connection, &draft).await?.is_some() => None,
        found => found.map(|(id, _)| JobId::named(&id)),
    })
}

pub(super) async fn has(connection: &mut Connection, table: &str, job: &WriteJob) -> Result<bool> {
    if let Some(epoch) = job.epoch
        && last_batch(connection, table, epoch.query).await? >= epoch.batch
    {
        return Ok(true);
    }
    Ok(latest(connection, table, [job.id; 2].map(|id| id.to_string())).await?.is_some())
}

/// The latest batch of `query` in `table`, or 0.
pub(super) async fn last_batch(connection: &mut Connection, table: &str, query: JobId) -> Result<u64> {
    Ok(latest(connection, table, ids_of_query(query))
        .await?
        .and_then(|id| Epoch::batch_of(query, id))
        .unwrap_or(0))
}

pub(super) async fn record(
    connection: &mut Connection,
    table: &str,
    job: &WriteJob,
    draft: Option<&str>,
) -> Result<()> {
    let insert =
        format!("REPLACE INTO {LEDGER} (target, write_id, version, draft) VALUES (?, ?, {VERSION}, ?)");
    connection.has_row(&insert, (table, job.id.to_string(), draft)).await?;
    if let Some([first, last]) = job.epoch.and_then(ids_to_forget) {
        let delete = format!("DELETE FROM {LEDGER} WHERE target = ? AND write_id BETWEEN ? AND ?");
        connection.has_row(&delete, (table, first, last)).await?;
    }
    Ok(())
}

/// For a table that is new: the ids are those of a dropped one of the same name.
pub(super) async fn forget_table(connection: &mut Connection, table: &str) -> Result<()> {
    forget(connection, "target", table).await
}

pub(super) async fn forget_draft(connection: &mut Connection, draft: &str) -> Result<()> {
    forget(connection, "draft", draft).await
}

async fn forget(connection: &mut Connection, column: &str, name: &str) -> Result<()> {
    if exists(connection).await? {
        connection.has_row(&format!("DELETE FROM {LEDGER} WHERE {column} = ?"), (name,)).await?;
    }
    Ok(())
}
