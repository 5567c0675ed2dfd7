//! Showing that a job is alive: from `begin` to its end, its process holds a lock named after its staging table.
//!
//! The server frees the lock when the process dies. The lease belongs to the process and not to a sink,
//! because a job may be begun by one sink and ended by another.

use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use overhand_sdk::{JobId, Result, async_trait};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::files::background;

/// How soon a broken connection is replaced. The traffic also keeps it from being closed as idle.
const HEARTBEAT: Duration = Duration::from_secs(1);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

/// A connection that has taken the lock.
#[async_trait]
pub(crate) trait LockHolder: Send + 'static {
    /// Takes the lock again if it is lost, on a new connection if need be.
    async fn renew(&mut self) -> Result<()>;

    async fn unlock(&mut self) -> Result<()>;
}

/// The server's name, and the staging table's.
type Place = (String, String);

struct Lease {
    place: Place,
    /// Tells it from the lease of another run of the same job.
    owner: JobId,
    stop: oneshot::Sender<()>,
    keeper: JoinHandle<()>,
}

fn leases() -> MutexGuard<'static, Vec<Lease>> {
    static LEASES: Mutex<Vec<Lease>> = Mutex::new(Vec::new());
    crate::sync::lock(&LEASES)
}

pub(crate) fn keep(place: Place, owner: JobId, mut holder: impl LockHolder) -> Result<()> {
    let (stop, mut stopped) = oneshot::channel();
    let keeper = background::runtime()?.spawn(async move {
        while timeout(HEARTBEAT, &mut stopped).await.is_err() {
            // The next beat tries again.
            let _ = holder.renew().await;
        }
        // Closing frees it too, but not before the caller goes on.
        let _ = holder.unlock().await;
    });
    leases().push(Lease { place, owner, stop, keeper });
    Ok(())
}

/// Ends one of this process's leases on `place`: that of `owner`, if it has one.
pub(crate) async fn release(place: Place, owner: JobId) {
    let lease = {
        let mut leases = leases();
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
