//! Showing that a job is alive: from `begin` to its end, its process holds a shared advisory lock.
//!
//! The server frees the lock when the process dies. The lease belongs to the process and not to a sink,
//! because a job may be begun by one sink and ended by another.

use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use overhand_sdk::{JobId, Result};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::staging::Staging;
use crate::files::background;
use crate::postgres::connection::{Connection, Server};

/// How soon a broken connection is replaced. The traffic also keeps it from being closed as idle.
const HEARTBEAT: Duration = Duration::from_secs(1);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

struct Lease {
    /// The server's name, and the lock.
    place: (String, i64),
    owner: JobId,
    stop: oneshot::Sender<()>,
    keeper: JoinHandle<()>,
}

fn leases() -> MutexGuard<'static, Vec<Lease>> {
    static LEASES: Mutex<Vec<Lease>> = Mutex::new(Vec::new());
    crate::sync::lock(&LEASES)
}

async fn lock(server: &Server, key: i64) -> Result<Connection> {
    let connection = server.connect().await?;
    connection.rows("SELECT pg_advisory_lock_shared($1)", &[&key]).await?;
    Ok(connection)
}

pub(super) async fn acquire(server: &Server, staging: &Staging, owner: JobId) -> Result<()> {
    let (key, (stop, stopped)) = (staging.lease_key(), oneshot::channel());
    let connection = lock(server, key).await?;
    let keeper = background::runtime()?.spawn(keep(connection, key, stopped));
    leases().push(Lease { place: (server.name.clone(), key), owner, stop, keeper });
    Ok(())
}

async fn keep(mut connection: Connection, key: i64, mut stopped: oneshot::Receiver<()>) {
    while timeout(HEARTBEAT, &mut stopped).await.is_err() {
        if connection.batch("SELECT").await.is_err()
            && let Ok(again) = lock(&connection.server, key).await
        {
            connection = again;
        }
    }
    // Closing frees it too, but not before the caller goes on.
    let _ = connection.rows("SELECT pg_advisory_unlock_shared($1)", &[&key]).await;
}

/// Ends one of this process's leases on `staging`: that of `owner`, if it has one.
pub(super) async fn release(server: &Server, staging: &Staging, owner: JobId) {
    let lease = {
        let (mut leases, place) = (leases(), (server.name.clone(), staging.lease_key()));
        let held = leases.iter().enumerate().filter(|(_, lease)| lease.place == place);
        let at = held.min_by_key(|(_, lease)| lease.owner != owner).map(|(at, _)| at);
        at.map(|at| leases.remove(at))
    };
    if let Some(Lease { stop, mut keeper, .. }) = lease {
        drop(stop);
        let ended = background::start(async move {
            if timeout(RELEASE_TIMEOUT, &mut keeper).await.is_err() {
                keeper.abort();
            }
            Ok(())
        });
        let _ = ended.await;
    }
}
