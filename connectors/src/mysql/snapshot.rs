//! One snapshot for all of a scan's splits.
//!
//! The server cannot pass a snapshot from one connection to another. So each takes its own, while a lock keeps the
//! table's writers waiting. Only this process can then read under it.

use std::sync::{Arc, Mutex};

use overhand_sdk::futures::future::try_join_all;
use overhand_sdk::{ErrorKind, Result};
use tokio::sync::Semaphore;

use super::connection::{Connection, Server, code_of};
use crate::sync::lock;

pub(super) struct Snapshot {
    server: Arc<Server>,
    /// The connections that no split is using, and how many there are in all.
    pool: Mutex<(Vec<Connection>, usize)>,
    idle: Semaphore,
}

/// A connection in a transaction that only reads.
pub(super) struct Reader {
    pub(super) connection: Connection,
    lent: Option<Lent>,
}

/// Counts its connection as lost, unless that is given back.
struct Lent(Option<Arc<Snapshot>>);

impl Snapshot {
    /// `None` if the user may not lock `table`, or a writer's transaction has it for over a second.
    pub(super) async fn take(
        mut locker: Connection,
        table: &str,
        connections: usize,
    ) -> Result<Option<Arc<Self>>> {
        let server = locker.server.clone();
        let mut readers = try_join_all((0..connections).map(|_| server.connect())).await?;
        match locker.run(&format!("SET lock_wait_timeout = 1; LOCK TABLES {table} READ")).await {
            Err(error) if code_of(&error).is_some() => return Ok(None),
            locked => locked?,
        }
        let start = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";
        try_join_all(readers.iter_mut().map(|reader| reader.run(start))).await?;
        // That this is answered shows that the lock was held until now.
        locker.run("UNLOCK TABLES").await?;
        Ok(Some(Arc::new(Self {
            server,
            pool: Mutex::new((readers, connections)),
            idle: Semaphore::new(connections),
        })))
    }

    /// Any of its connections will do for any split.
    pub(super) async fn reader(self: Arc<Self>) -> Result<Reader> {
        let permit = self.idle.acquire().await.map(tokio::sync::SemaphorePermit::forget);
        let connection = permit.ok().and_then(|()| lock(&self.pool).0.pop()).ok_or_else(|| {
            let hint =
                "run the job again; with the option snapshot=false, each split can be read again by itself";
            self.server.error(ErrorKind::Io, "every connection that had the scan's snapshot is lost", hint)
        })?;
        Ok(Reader { connection, lent: Some(Lent(Some(self))) })
    }
}

impl Reader {
    /// One with a snapshot of its own.
    pub(super) async fn alone(server: &Arc<Server>) -> Result<Self> {
        let mut connection = server.connect().await?;
        connection.run("START TRANSACTION READ ONLY").await?;
        Ok(Self { connection, lent: None })
    }

    /// Call it when its statement has given all its rows.
    pub(super) fn give_back(self) {
        if let Some(snapshot) = self.lent.and_then(|mut lent| lent.0.take()) {
            lock(&snapshot.pool).0.push(self.connection);
            snapshot.idle.add_permits(1);
        }
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let Some(snapshot) = &self.0 else { return };
        let (_, left) = &mut *lock(&snapshot.pool);
        *left -= 1;
        if *left == 0 {
            snapshot.idle.close();
        }
    }
}
