//! The transaction that publishes a job, up to its `COMMIT`.
//!
//! All writers lock in one order: the job's id, a new table's name, a new ledger's, the table, its sequences.

use std::fs::File;

use overhand_sdk::{Begin, CommitMessage, Error, ErrorKind, Result, SaveMode, WriteJob, column_index};

use super::ledger::Ledger;
use super::outcome::Transaction;
use super::spool::{self, Attempt};
use super::staging::Staging;
use super::target::{Pair, Target};
use super::{Column, PostgresSink, cascade, fit, joined, sequences, upsert};
use crate::postgres::connection::Connection;
use crate::postgres::locks;
use crate::sync::lock;

impl PostgresSink {
    /// `None` if it turns out that there is nothing to do.
    pub(super) async fn prepare(
        &self,
        job: &WriteJob,
        columns: &[Column],
        staging: &Staging,
        messages: &[CommitMessage],
    ) -> Result<Option<Transaction>> {
        let spool = lock(&self.spools).remove(&job.id);
        let connection = self.server.connect().await?;
        let (mut staged, mut files) = (Vec::new(), Vec::new());
        for message in messages {
            let Attempt { file, on_server } = message.content()?;
            let take = |id| {
                spool.as_ref().and_then(|spool| spool.take(id)).ok_or_else(|| Staging::gone(&connection))
            };
            if file.is_none() && on_server.is_none() {
                return Err(Error::invalid_argument("this commit message comes from another connector"));
            }
            files.extend(file.map(take).transpose()?);
            staged.extend(on_server);
        }
        // Whatever the role's default, a statement must see what was committed while it waited for a lock.
        connection.batch("BEGIN ISOLATION LEVEL READ COMMITTED").await?;
        let work = async {
            let Some(target) = self.claim(&connection, job, columns).await? else { return Ok(false) };
            let pairs = target.pair(&connection, columns).await?;
            let mut rows = staging.rows(&connection, columns, &staged).await?;
            // The table may have been changed, or been created by another job, since this one began.
            if !files.is_empty() && !spool::fits(&connection, job, &target, &pairs).await? {
                rows =
                    through_temporary_table(&connection, columns, std::mem::take(&mut files), &rows).await?;
            }
            if job.mode == SaveMode::Upsert {
                staging.analyze(&connection, &staged).await?;
            }
            let rows = Some(&*rows).filter(|_| files.is_empty() || !staged.is_empty());
            self.publish(&connection, job, &target, &pairs, rows, files).await?;
            if !job.may_repeat {
                // No ledger stops a second commit of this job, so its rows must go with the first.
                staging.try_drop(&connection, &staged).await?;
            }
            Ok(true)
        };
        match locks::unless_deadlocked(&connection, work).await? {
            true => Transaction::new(connection).await.map(Some),
            false => Ok(None),
        }
    }

    /// Finds or creates the table, records the job's id, and takes the lock that the mode needs.
    async fn claim(
        &self,
        connection: &Connection,
        job: &WriteJob,
        columns: &[Column],
    ) -> Result<Option<Target>> {
        if job.may_repeat {
            locks::acquire(connection, &format!("write {} {}", job.id, self.table.name)).await?;
        }
        let mut found = Target::find(connection, &self.table).await?;
        if found.is_none() {
            locks::acquire(connection, &format!("create {}", self.table.name)).await?;
            found = Target::find(connection, &self.table).await?;
        }
        let target = match (self.decide(connection, job, found.as_ref()).await?, found) {
            (Begin::Write, Some(target)) => target,
            (Begin::Write, None) => self.create(connection, job, columns).await?,
            (nothing_to_do, _) => {
                self.remarks.skip(job, nothing_to_do);
                return Ok(None);
            }
        };
        let (table, ledger) = (target.name.sql(), Ledger::beside(&target.name));
        if job.may_repeat {
            ledger.create(connection).await?;
        }
        match job.mode {
            SaveMode::Overwrite => connection.batch(&format!("LOCK TABLE {table} IN EXCLUSIVE MODE")).await?,
            SaveMode::Upsert => {
                connection.batch(&format!("LOCK TABLE {table} IN SHARE ROW EXCLUSIVE MODE")).await?
            }
            // Parsing takes an insert's lock, also where `LOCK TABLE` is not allowed. The columns then stay as they are.
            _ => {
                let parsed = connection.client.prepare(&format!("INSERT INTO {table} DEFAULT VALUES")).await;
                parsed.map_err(|error| self.server.failed(error))?;
            }
        }
        // The name may have passed to another table during the wait.
        let target = self.existing(connection).await?;
        if job.may_repeat {
            ledger.record(connection, target.oid, job.id).await?;
        }
        if let Some(epoch) = job.epoch {
            ledger.forget_before(connection, target.oid, epoch).await?;
        }
        Ok(Some(target))
    }

    async fn create(&self, connection: &Connection, job: &WriteJob, columns: &[Column]) -> Result<Target> {
        let mut parts = joined(columns, ", ", |column| format!("{} {}", column.name, column.sql_type));
        if job.mode == SaveMode::Upsert {
            parts +=
                &format!(", PRIMARY KEY ({})", joined(key_of(job)?, ", ", |at| columns[at].name.clone()));
        }
        connection.batch(&format!("CREATE TABLE {} ({parts})", self.table.sql())).await?;
        self.existing(connection).await
    }

    async fn existing(&self, connection: &Connection) -> Result<Target> {
        let gone = || self.server.error(ErrorKind::NotFound, "the table is gone", "run the job again");
        Target::find(connection, &self.table).await?.ok_or_else(gone)
    }

    async fn publish(
        &self,
        connection: &Connection,
        job: &WriteJob,
        target: &Target,
        pairs: &[Pair<'_>],
        rows: Option<&str>,
        files: Vec<File>,
    ) -> Result<()> {
        if let Some(rows) = rows {
            fit::refuse_changes(connection, pairs, rows).await?;
        }
        let (table, mut only_new) = (target.name.sql(), String::new());
        match (job.mode, rows) {
            (SaveMode::Overwrite, _) => {
                if !self.cascade {
                    cascade::refuse(connection, target).await?;
                }
                // TRUNCATE would show older snapshots an empty table, and wait for this job's own scan of it.
                connection.batch(&format!("DELETE FROM {table}")).await?;
            }
            (SaveMode::Upsert, Some(rows)) => {
                only_new = upsert::update(connection, &table, pairs, &key_of(job)?, rows).await?
            }
            _ => {}
        }
        let (names, values) =
            (joined(pairs, ", ", |pair| pair.job.name.clone()), joined(pairs, ", ", Pair::value));
        if !files.is_empty() {
            spool::copy(connection, &table, &names, files).await?;
        }
        let Some(rows) = rows else { return Ok(()) };
        let insert = format!(
            "INSERT INTO {table} ({names}) OVERRIDING SYSTEM VALUE SELECT {values} FROM {rows} {only_new}"
        );
        connection.batch(&insert).await?;
        sequences::advance(connection, pairs, rows).await?.iter().for_each(|warning| self.warn(warning));
        Ok(())
    }
}

/// `rows`, with those of `files` among them.
async fn through_temporary_table(
    connection: &Connection,
    columns: &[Column],
    files: Vec<File>,
    rows: &str,
) -> Result<String> {
    const TABLE: &str = "pg_temp._overhand_spool";
    let declared = joined(columns, ", ", |column| format!("{} {}", column.staged, column.sql_type));
    connection.batch(&format!("CREATE TEMPORARY TABLE {TABLE} ({declared}) ON COMMIT DROP")).await?;
    spool::copy(connection, TABLE, &joined(columns, ", ", |column| column.staged.clone()), files).await?;
    Ok(format!("(SELECT * FROM {rows} UNION ALL TABLE {TABLE}) AS staged"))
}

fn key_of(job: &WriteJob) -> Result<Vec<usize>> {
    job.key.iter().map(|name| column_index(&job.schema, name)).collect()
}
