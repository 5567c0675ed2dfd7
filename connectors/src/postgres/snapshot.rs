//! The one snapshot under which all of a table's splits are read.

use overhand_sdk::{ErrorKind, Result};
use postgres_protocol::escape::escape_literal;
use tokio_postgres::error::SqlState;

use super::connection::{Connection, Server};
use super::locks;
use super::source::Source;

pub(super) struct Snapshot {
    /// Its transaction keeps the snapshot valid, and the table from being rewritten.
    holder: Connection,
    pub(super) id: String,
    pub(super) size: Size,
}

#[derive(Default)]
pub(super) struct Size {
    pub(super) bytes: u64,
    pub(super) rows: Option<u64>,
    /// Set where the server can go straight to a range of pages, and they are all this table's own.
    pub(super) page_bytes: Option<u64>,
}

impl Snapshot {
    /// `TRUNCATE` and `ALTER TABLE` leave nothing for an older snapshot to see, so the lock must come first.
    /// `LOCK TABLE` serves only some relations. A statement locks them all, and under READ COMMITTED the
    /// next one has a snapshot of its own.
    pub(super) async fn take(server: &Server, source: &Source) -> Result<Self> {
        let holder = server.connect().await?;
        holder
            .batch("BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY; SET LOCAL idle_in_transaction_session_timeout = 0")
            .await?;
        locks::unless_deadlocked(&holder, holder.rows(&source.locking_statement(), &[])).await?;
        locks::mark_scan(&holder).await?;
        source.check_unchanged(&holder).await?;
        let id = holder.value("SELECT pg_export_snapshot()", &[]).await?;
        let size = if source.is_table { size_of(&holder, &source.from).await? } else { Size::default() };
        Ok(Self { holder, id, size })
    }

    pub(super) fn is_lost(&self) -> bool {
        self.holder.client.is_closed()
    }

    /// A connection that reads under the snapshot `id`.
    pub(super) async fn join(server: &Server, source: &Source, id: &str) -> Result<Connection> {
        let reader = server.connect().await?;
        // The holder has these locks, so any wait is behind a session that waits for the holder.
        let begin = format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT {}; SET LOCAL lock_timeout = 100",
            escape_literal(id)
        );
        reader.client.batch_execute(&begin).await.map_err(|error| match error.code() {
            Some(&SqlState::INVALID_PARAMETER_VALUE | &SqlState::UNDEFINED_OBJECT) => server.error(
                ErrorKind::Io,
                "the snapshot is gone: the scan has ended, or has lost its connection",
                "run the job again",
            ),
            _ => server.failed(error),
        })?;
        reader.client.execute(&source.locking_statement(), &[]).await.map_err(|error| {
            match error.code() {
                Some(&SqlState::LOCK_NOT_AVAILABLE) => locks::behind_exclusive_lock(server),
                _ => server.failed(error),
            }
        })?;
        reader.batch("SET LOCAL lock_timeout TO DEFAULT").await?;
        Ok(reader)
    }
}

async fn size_of(connection: &Connection, table: &str) -> Result<Size> {
    let describe = "SELECT coalesce(pg_relation_size(oid), 0), reltuples::int8, \
        CASE WHEN relkind IN ('r', 'm') AND NOT relhassubclass AND current_setting('server_version_num')::int >= 140000 \
            THEN current_setting('block_size')::int8 ELSE -1 END \
        FROM pg_class WHERE oid = $1::text::regclass";
    let row = connection.row(describe, &[&table]).await?;
    let figure = |at| connection.get(&row, at).map(|figure: i64| u64::try_from(figure).ok());
    Ok(Size {
        bytes: figure(0)?.unwrap_or(0),
        rows: figure(1)?,
        page_bytes: figure(2)?.filter(|bytes| *bytes > 0),
    })
}
