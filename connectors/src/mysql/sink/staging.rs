//! The table in which a job's rows wait for its commit, and the lease that keeps it.

use std::sync::Arc;

use overhand_sdk::{ErrorKind, JobId, Result, WriteJob, async_trait};
use serde::{Deserialize, Serialize};

use super::target::Target;
use super::{Column, ledger};
use crate::database::joined;
use crate::database::sql::lease::{self, LockHolder};
use crate::database::sql::{STAGING_PATTERN, staging_name};
use crate::mysql::connection::{Connection, Server, code_of, quoted};

pub(super) struct Staging {
    /// Not quoted. It names the lease too.
    pub(super) name: String,
    pub(super) columns: Vec<Column>,
}

/// What one attempt has staged: its commit message.
#[derive(Serialize, Deserialize)]
pub(super) struct Staged {
    pub(super) attempt: u64,
    pub(super) rows: u64,
}

/// Where a new table is filled before it gets its name, since `CREATE TABLE` is part of no transaction.
pub(super) fn draft_of(staging: &str) -> String {
    format!("{staging}_new")
}

impl Staging {
    pub(super) fn of(server: &Server, table: &str, job: &WriteJob, columns: Vec<Column>) -> Self {
        let types = joined(&columns, ", ", |column| column.sql_type.staged.clone());
        Self {
            name: staging_name(job, &format!("{}.{} {types}", quoted(server.database()), quoted(table))),
            columns,
        }
    }

    /// Takes the lease, and creates the table unless another run of the same id has.
    pub(super) async fn create(&self, mut connection: Connection, owner: JobId) -> Result<()> {
        const DENIED: u16 = 1142;
        connection.lock(&self.name, 0).await?;
        let columns =
            joined(&self.columns, ", ", |column| format!("{} {}", column.staged, column.sql_type.staged));
        let create = format!(
            "CREATE TABLE IF NOT EXISTS {} (attempt BIGINT UNSIGNED, place BIGINT UNSIGNED, {columns}, \
            PRIMARY KEY (attempt, place)) ENGINE = InnoDB",
            quoted(&self.name)
        );
        connection.run(&create).await.map_err(|error| match code_of(&error) {
            Some(DENIED) => error.with_hint(
                "rows are staged in a table: grant CREATE, DROP, INSERT and SELECT on the database",
            ),
            _ => error,
        })?;
        let place = (connection.server.name.clone(), self.name.clone());
        lease::keep(place, owner, Holder { connection, name: self.name.clone() })
    }

    /// The rows of the chosen attempts, as a subquery called `staged`, once all are seen to be there.
    pub(super) async fn rows(
        &self,
        connection: &mut Connection,
        chosen: &[Staged],
        may_repeat: bool,
    ) -> Result<String> {
        let attempts = joined(chosen, "", |staged| format!(", {}", staged.attempt));
        let from = format!("FROM {} WHERE attempt IN (NULL{attempts})", quoted(&self.name));
        // No ledger stops a second commit of a job without an id.
        let marks = format!("SELECT 1 FROM {} WHERE attempt = 0", quoted(&self.name));
        let is_there = Target::find(connection, &self.name).await?.is_some()
            && (may_repeat || !connection.has_row(&marks, ()).await?)
            && connection.first(&format!("SELECT count(*) {from}"), ()).await?
                == Some(chosen.iter().map(|staged| staged.rows).sum::<u64>());
        match is_there {
            true => Ok(format!("(SELECT * {from}) AS staged")),
            false => Err(connection.server.error(ErrorKind::Io, "staged rows are gone", "run the job again")),
        }
    }

    /// Clears what this job has staged, and then what dead ones have. Unless `is_forced`, the lease of another run
    /// of the same id keeps this job's.
    pub(super) async fn clean_up(&self, server: &Arc<Server>, owner: JobId, is_forced: bool) -> Result<()> {
        lease::release((server.name.clone(), self.name.clone()), owner).await;
        let connection = &mut server.connect().await?;
        // An attempt that was given up may still be loading.
        connection.run("SET lock_wait_timeout = 2").await?;
        let list = "SELECT TABLE_NAME FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() \
            AND TABLE_NAME LIKE '_overhand_staging%' AND CONVERT(TABLE_NAME USING utf8mb4) REGEXP ?";
        let mut outcome = Ok(());
        for name in connection.rows::<String>(list, (STAGING_PATTERN,)).await? {
            if connection.lock(&name, 0).await? || (is_forced && name == self.name) {
                outcome = outcome.and(clear(connection, &name).await);
            }
        }
        outcome
    }
}

/// Drops the draft of `staging`, if there is one. Once it is gone, its mark and its row in the ledger would count as
/// if it had been renamed, so those go first.
pub(super) async fn drop_draft(connection: &mut Connection, staging: &str) -> Result<()> {
    let draft = draft_of(staging);
    if Target::find(connection, &draft).await?.is_some() {
        ledger::forget_draft(connection, &draft).await?;
        let (staging, draft) = (quoted(staging), quoted(&draft));
        connection
            .run(&format!("DELETE FROM {staging} WHERE attempt = 0; DROP TABLE IF EXISTS {draft}"))
            .await?;
    }
    Ok(())
}

async fn clear(connection: &mut Connection, name: &str) -> Result<()> {
    drop_draft(connection, name).await?;
    connection.run(&format!("DROP TABLE IF EXISTS {}", quoted(name))).await
}

struct Holder {
    connection: Connection,
    name: String,
}

#[async_trait]
impl LockHolder for Holder {
    /// A lock has one holder, so another run of the same id gets it only when the first has ended.
    async fn renew(&mut self) -> Result<()> {
        let take = "SELECT IF(IS_USED_LOCK(?) <=> CONNECTION_ID(), 1, GET_LOCK(?, 0))";
        if self.connection.has_row(take, (&self.name, &self.name)).await.is_err() {
            self.connection = self.connection.server.connect().await?;
            self.connection.lock(&self.name, 0).await?;
        }
        Ok(())
    }

    async fn unlock(&mut self) -> Result<()> {
        self.connection.has_row("SELECT RELEASE_LOCK(?)", (&self.name,)).await.map(drop)
    }
}
