//! Where a job's rows wait for its commit: in an unlogged table or, for a role that may create none, in
//! large objects. Either is on the server, so tasks can run in any process.

use overhand_sdk::{Error, ErrorKind, Result, WriteJob};
use postgres_protocol::escape::escape_literal;
use serde::{Deserialize, Serialize};

use super::target::{Target, may_create};
use super::{Column, joined};
use crate::database::sql::{STAGING_PATTERN, staging_name};
use crate::postgres::address::TableName;
use crate::postgres::connection::Connection;
use crate::postgres::locks;

/// An attempt that was given up may still be copying.
const DROP_TIMEOUT: &str = "SET LOCAL lock_timeout = '2s'";
/// Each takes a place in the server's lock table until its transaction ends.
const MAX_UNLINKS_AT_ONCE: i64 = 50;
/// Large objects of this role, with the name that each has as its comment.
const OBJECTS: &str = "pg_description JOIN pg_largeobject_metadata o ON o.oid = objoid \
    WHERE classoid = 'pg_largeobject'::regclass AND pg_has_role(lomowner, 'USAGE')";

/// The name of the table, and the comment on each large object.
pub(super) struct Staging(pub(super) TableName);

/// What one attempt has staged on the server.
#[derive(Serialize, Deserialize)]
pub(super) struct Staged {
    pub(super) rows: u64,
    pub(super) place: StagedRows,
}

#[derive(Serialize, Deserialize)]
pub(super) enum StagedRows {
    /// The table's rows with this number. It is random, since two runs of one id count their attempts alike.
    Table { attempt: i64 },
    /// JSON arrays of rows, one after another, with these lengths in bytes.
    LargeObject { oid: u32, chunks: Vec<u32> },
}

impl Staging {
    pub(super) fn of(target: &TableName, job: &WriteJob, columns: &[Column]) -> Self {
        let layout = format!("{} {}", target.sql(), joined(columns, ", ", |column| column.sql_type.clone()));
        Self(target.sibling(staging_name(job, &layout)))
    }

    pub(super) fn lease_key(&self) -> i64 {
        locks::key(&self.0.name)
    }

    /// Creates the table, if this role may and another run of the same id has not.
    pub(super) async fn create(&self, connection: &Connection, columns: &[Column]) -> Result<()> {
        if !may_create(connection, &self.0).await? {
            let ask = "SELECT has_function_privilege('lo_create(oid)', 'EXECUTE')";
            return connection.value::<bool>(ask, &[]).await?.then_some(()).ok_or_else(|| {
                let why = "this role may create neither a table nor a large object, to stage rows in";
                connection.server.error(ErrorKind::Unsupported, why, "grant it CREATE on the schema")
            });
        }
        let columns = joined(columns, ", ", |column| format!("{} {}", column.staged, column.sql_type));
        connection.batch("BEGIN ISOLATION LEVEL READ COMMITTED").await?;
        locks::acquire(connection, &format!("create {}", self.0.name)).await?;
        let table = self.0.sql();
        connection
            .batch(&format!(
                "CREATE UNLOGGED TABLE IF NOT EXISTS {table} (attempt bigint, {columns}); COMMIT"
            ))
            .await
    }

    pub(super) async fn has_table(&self, connection: &Connection) -> Result<bool> {
        Ok(Target::find(connection, &self.0).await?.is_some())
    }

    pub(super) fn gone(connection: &Connection) -> Error {
        connection.server.error(ErrorKind::Io, "staged rows are gone", "run the job again")
    }

    /// The rows of the chosen attempts, as a subquery called `staged`, once all are seen to be there.
    pub(super) async fn rows(
        &self,
        connection: &Connection,
        columns: &[Column],
        chosen: &[Staged],
    ) -> Result<String> {
        let (mut attempts, mut table_rows, mut objects, mut chunks) = (Vec::new(), 0, Vec::new(), Vec::new());
        for Staged { rows, place } in chosen {
            match place {
                StagedRows::Table { attempt } => {
                    attempts.push(attempt);
                    table_rows += rows;
                }
                StagedRows::LargeObject { oid, chunks: lengths } => {
                    objects.push(*oid);
                    lengths.iter().fold(0, |start, length| {
                        chunks.push([u64::from(*oid), start, u64::from(*length)]);
                        start + u64::from(*length)
                    });
                }
            }
        }
        let mut parts = Vec::new();
        if !attempts.is_empty() {
            let attempts = joined(attempts, ", ", |attempt| format!("({attempt})"));
            let from = format!("FROM {} WHERE attempt IN (VALUES {attempts})", self.0.sql());
            // A crash of the server empties an unlogged table.
            if !self.has_table(connection).await?
                || connection.value::<i64>(&format!("SELECT count(*) {from}"), &[]).await?.unsigned_abs()
                    != table_rows
            {
                return Err(Self::gone(connection));
            }
            parts.push(format!("SELECT {} {from}", joined(columns, ", ", |column| column.staged.clone())));
        }
        if !objects.is_empty() || parts.is_empty() {
            let count = "SELECT count(*) FROM pg_largeobject_metadata WHERE oid = ANY ($1)";
            if connection.value::<i64>(count, &[&objects]).await?.unsigned_abs() != objects.len() as u64 {
                return Err(Self::gone(connection));
            }
            let values = joined(columns.iter().enumerate(), ", ", |(at, Column { staged, sql_type, .. })| {
                format!("(fields ->> {at})::{sql_type} AS {staged}")
            });
            let [oids, starts, lengths] =
                [0, 1, 2].map(|at| joined(&chunks, ",", |chunk| chunk[at].to_string()));
            parts.push(format!(
                "SELECT {values} FROM unnest('{{{oids}}}'::oid[], '{{{starts}}}'::int8[], '{{{lengths}}}'::int4[]) AS chunk(id, start, length), \
                jsonb_array_elements(convert_from(lo_get(id, start, length), 'UTF8')::jsonb) AS fields"
            ));
        }
        Ok(format!("({}) AS staged", parts.join(" UNION ALL ")))
    }

    /// Lets the planner choose well how to join the staged rows to the target.
    pub(super) async fn analyze(&self, connection: &Connection, chosen: &[Staged]) -> Result<()> {
        if is_in_table(chosen) {
            connection.batch(&format!("ANALYZE {}", self.0.sql())).await
        } else {
            Ok(())
        }
    }

    /// Drops the table, or a large object without which the rest is of no use, in the open transaction. If
    /// that fails, the transaction goes on.
    pub(super) async fn try_drop(&self, connection: &Connection, chosen: &[Staged]) -> Result<()> {
        let drop = match chosen.first().map(|staged| &staged.place) {
            Some(StagedRows::Table { .. }) => format!("DROP TABLE {}", self.0.sql()),
            Some(StagedRows::LargeObject { oid, .. }) => format!("SELECT lo_unlink({oid})"),
            None => return Ok(()),
        };
        let tried = format!("SAVEPOINT published; {DROP_TIMEOUT}; {drop}; SET LOCAL lock_timeout TO DEFAULT");
        match connection.batch(&tried).await {
            Ok(()) => Ok(()),
            Err(_) => connection.batch("ROLLBACK TO published").await,
        }
    }

    /// Removes all that is staged under this name. Unless `is_forced`, a lease keeps it.
    pub(super) async fn clear(&self, connection: &Connection, is_forced: bool) -> Result<()> {
        let name = escape_literal(&self.0.name);
        let unlink = format!(
            "SELECT count(lo_unlink(objoid)) FROM (SELECT objoid FROM {OBJECTS} AND description = {name} LIMIT {MAX_UNLINKS_AT_ONCE}) AS some_objects"
        );
        let step = async || {
            connection.batch(&format!("BEGIN ISOLATION LEVEL READ COMMITTED; {DROP_TIMEOUT}")).await?;
            if !is_forced
                && !connection
                    .value::<bool>("SELECT pg_try_advisory_xact_lock($1)", &[&self.lease_key()])
                    .await?
            {
                return Ok(0);
            }
            if self.has_table(connection).await? {
                connection.batch(&format!("DROP TABLE IF EXISTS {}", self.0.sql())).await?;
            }
            connection.value::<i64>(&unlink, &[]).await
        };
        loop {
            let unlinked: Result<i64> = step().await;
            // After an error this rolls back.
            let ended = connection.batch("COMMIT").await;
            if unlinked.and_then(|count| ended.map(|()| count))? < MAX_UNLINKS_AT_ONCE {
                return Ok(());
            }
        }
    }
}

fn is_in_table(chosen: &[Staged]) -> bool {
    chosen.iter().any(|staged| matches!(staged.place, StagedRows::Table { .. }))
}

/// Clears what this role's dead jobs have left in the schema of `own`, and in large objects.
pub(super) async fn clear_abandoned(connection: &Connection, own: &Staging) -> Result<()> {
    let list = format!(
        "SELECT relname::text FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace \
        WHERE nspname = coalesce($1::text::name, current_schema) AND relname ~ $2 AND relkind = 'r' AND pg_has_role(relowner, 'USAGE') \
        UNION SELECT description FROM {OBJECTS} AND description ~ $2"
    );
    let mut outcome = Ok(());
    for row in connection.rows(&list, &[&own.0.schema, &STAGING_PATTERN]).await? {
        let name: String = connection.get(&row, 0)?;
        if name != own.0.name {
            outcome = outcome.and(Staging(own.0.sibling(name)).clear(connection, false).await);
        }
    }
    outcome
}
