//! Advisory locks, and waiting for a table's lock without waiting for ever.
//!
//! A scan keeps a lock in an idle transaction. An `ALTER TABLE` waits for that, and the job's next connection
//! waits for the `ALTER TABLE`. The server sees no deadlock, since it cannot know that both are one job.

use std::pin::pin;
use std::time::Duration;

use overhand_sdk::futures::future::{self, Either};
use overhand_sdk::{Error, ErrorKind, JobId, Result};

use super::connection::{Connection, Server};
use crate::files::background;

/// The first key of the advisory lock by which a scan's idle transaction is known: "OVHD".
const SCAN_MARK: i32 = 0x4F56_4844;
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The advisory lock that `name` stands for, in every process and release.
pub(super) fn key(name: &str) -> i64 {
    JobId::named(&format!("overhand {name}")).0.cast_signed()
}

/// Waits for the advisory lock `name`, and holds it until the transaction ends.
pub(super) async fn acquire(connection: &Connection, name: &str) -> Result<()> {
    connection.rows("SELECT pg_advisory_xact_lock($1)", &[&key(name)]).await.map(drop)
}

/// Marks the open transaction as one that stays idle, with its locks, until a job is done.
pub(super) async fn mark_scan(connection: &Connection) -> Result<()> {
    connection.rows("SELECT pg_advisory_xact_lock_shared($1, 0)", &[&SCAN_MARK]).await.map(drop)
}

pub(super) fn behind_exclusive_lock(server: &Server) -> Error {
    server.error(
        ErrorKind::Io,
        "another session waits to lock the table, as ALTER TABLE or TRUNCATE does, while it is being scanned",
        "run the job again when that statement is done",
    )
}

/// Awaits `work`, which runs in the open transaction of `connection`, unless it comes to wait for a scan.
pub(super) async fn unless_deadlocked<T>(
    connection: &Connection,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let pid: i32 = connection.value("SELECT pg_backend_pid()", &[]).await?;
    let (server, token) = (connection.server.clone(), connection.client.cancel_token());
    let watch = background::start(async move {
        // The watch is a safeguard. Where it fails, the work goes on and the next check may succeed.
        while !is_deadlocked_soon(&server, pid).await.unwrap_or(false) {}
        Ok(())
    });
    match future::select(pin!(work), watch).await {
        Either::Left((done, _)) => done,
        Either::Right((watched, _)) => {
            watched?;
            // A session that waits for a lock does not notice that its client has gone.
            let server = connection.server.clone();
            let _ = background::start(async move { server.cancel(&token).await }).await;
            Err(behind_exclusive_lock(&connection.server))
        }
    }
}

async fn is_deadlocked_soon(server: &Server, pid: i32) -> Result<bool> {
    let waits_for_scan = "WITH RECURSIVE blocker(pid) AS (SELECT unnest(pg_blocking_pids($1)) \
            UNION SELECT unnest(pg_blocking_pids(pid)) FROM blocker) \
        SELECT EXISTS (SELECT FROM blocker JOIN pg_locks USING (pid) \
            WHERE locktype = 'advisory' AND classid = $2::int::oid AND objsubid = 2)";
    tokio::time::sleep(CHECK_INTERVAL).await;
    let observer = server.connect().await?;
    while !observer.value::<bool>(waits_for_scan, &[&pid, &SCAN_MARK]).await? {
        tokio::time::sleep(CHECK_INTERVAL).await;
    }
    Ok(true)
}
