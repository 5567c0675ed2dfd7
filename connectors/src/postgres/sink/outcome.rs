//! `COMMIT`, and finding out what became of it when its answer is lost.

use overhand_sdk::{CommitOutcome, Result, async_trait};
use tokio_postgres::error::Severity;

use crate::database::sql::outcome::{Witness, settle};
use crate::postgres::connection::{Connection, Server};

/// Differs on another server, and after a restart or a crash, which resets the statistics. The id of a
/// transaction that was lost there may have been given to another.
const INCARNATION: &str =
    "concat(pg_postmaster_start_time(), ' ', (SELECT stats_reset FROM pg_stat_bgwriter))";

/// A transaction that lacks only its `COMMIT`.
pub(super) struct Transaction {
    connection: Connection,
    identity: Identity,
}

struct Identity {
    server: Server,
    id: i64,
    pid: i32,
    incarnation: String,
}

impl Transaction {
    pub(super) async fn new(connection: Connection) -> Result<Self> {
        let row =
            connection.row(&format!("SELECT txid_current(), pg_backend_pid(), {INCARNATION}"), &[]).await?;
        let (id, pid, incarnation) =
            (connection.get(&row, 0)?, connection.get(&row, 1)?, connection.get(&row, 2)?);
        Ok(Self {
            identity: Identity { server: connection.server.clone(), id, pid, incarnation },
            connection,
        })
    }

    pub(super) async fn commit(self) -> Result<()> {
        let Self { connection: Connection { client, server }, identity } = self;
        let Err(error) = client.batch_execute("COMMIT").await else { return Ok(()) };
        drop(client);
        // A deferred constraint, say. A FATAL, on the other hand, can come after the commit.
        let is_refusal = error.as_db_error().is_some_and(|refusal| {
            refusal.parsed_severity() == Some(Severity::Error)
                && refusal.code().code().starts_with(['2', '4', 'P'])
        });
        let error = server.failed(error);
        if is_refusal {
            Err(error.with_commit_outcome(CommitOutcome::NotCommitted))
        } else {
            settle(error, identity).await
        }
    }
}

#[async_trait]
impl Witness for Identity {
    async fn ask(&self, ends_session: bool) -> Result<Option<CommitOutcome>> {
        let connection = self.server.connect().await?;
        if connection.value::<String>(&format!("SELECT {INCARNATION}"), &[]).await? != self.incarnation {
            return Ok(Some(CommitOutcome::Unknown));
        }
        Ok(
            match connection.value::<Option<String>>("SELECT txid_status($1)", &[&self.id]).await?.as_deref()
            {
                Some("committed") => Some(CommitOutcome::Committed),
                Some("aborted") => Some(CommitOutcome::NotCommitted),
                _ if ends_session => {
                    let end = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
                    WHERE pid = $1 AND backend_xid::text::int8 = $2::int8 % 4294967296 AND state = 'idle in transaction'";
                    connection.rows(end, &[&self.pid, &self.id]).await?;
                    None
                }
                _ => None,
            },
        )
    }
}
