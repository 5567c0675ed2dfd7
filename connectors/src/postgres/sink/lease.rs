//! A job's lease, as a shared advisory lock.

use overhand_sdk::{JobId, Result, async_trait};

use super::staging::Staging;
use crate::database::sql::lease::{self, LockHolder};
use crate::postgres::connection::{Connection, Server};

struct Holder {
    connection: Connection,
    key: i64,
}

impl Holder {
    async fn lock(server: &Server, key: i64) -> Result<Self> {
        let connection = server.connect().await?;
        connection.rows("SELECT pg_advisory_lock_shared($1)", &[&key]).await?;
        Ok(Self { connection, key })
    }
}

#[async_trait]
impl LockHolder for Holder {
    async fn renew(&mut self) -> Result<()> {
        if self.connection.batch("SELECT").await.is_err() {
            *self = Self::lock(&self.connection.server, self.key).await?;
        }
        Ok(())
    }

    async fn unlock(&mut self) -> Result<()> {
        self.connection.rows("SELECT pg_advisory_unlock_shared($1)", &[&self.key]).await.map(drop)
    }
}

pub(super) async fn acquire(server: &Server, staging: &Staging, owner: JobId) -> Result<()> {
    lease::keep(
        (server.name.clone(), staging.0.name.clone()),
        owner,
        Holder::lock(server, staging.lease_key()).await?,
    )
}

pub(super) async fn release(server: &Server, staging: &Staging, owner: JobId) {
    lease::release((server.name.clone(), staging.0.name.clone()), owner).await;
}
