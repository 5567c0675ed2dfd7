//! The table that remembers each write whose id the caller chose.

use overhand_sdk::{Epoch, Error, ErrorKind, JobId, Result};

use super::target::{Target, may_create};
use crate::database::sql::{LEDGER, ids_of_query, ids_to_forget};
use crate::postgres::address::TableName;
use crate::postgres::connection::Connection;
use crate::postgres::locks;

const VERSION: i32 = 1;
/// A `regclass` follows its table through a rename or a dump, and never means a new table of the same name.
const COLUMNS: &str = "target regclass, write_id text, version integer NOT NULL, \
    committed_at timestamptz NOT NULL DEFAULT now(), PRIMARY KEY (target, write_id)";

const AMONG: &str = "target = $1::oid::regclass AND write_id COLLATE \"C\" BETWEEN $2 AND $3";

pub(super) struct Ledger(TableName);

impl Ledger {
    pub(super) fn beside(target: &TableName) -> Self {
        Self(target.sibling(LEDGER))
    }

    fn not_allowed(&self, connection: &Connection) -> Error {
        let table = self.0.sql();
        connection.server.error(
            ErrorKind::Unsupported,
            format!("this role may not keep the ids of writes in {table}"),
            format!("leave the id out, or grant it SELECT and INSERT after CREATE TABLE IF NOT EXISTS {table} ({COLUMNS})"),
        )
    }

    /// An error if it exists, but is not open to this role.
    async fn exists(&self, connection: &Connection) -> Result<bool> {
        let Some(Target { oid, .. }) = Target::find(connection, &self.0).await? else { return Ok(false) };
        let ask = "SELECT has_table_privilege($1::oid, 'SELECT') AND has_table_privilege($1::oid, 'INSERT')";
        if connection.value(ask, &[&oid]).await? { Ok(true) } else { Err(self.not_allowed(connection)) }
    }

    pub(super) async fn check_writable(&self, connection: &Connection) -> Result<()> {
        let is_writable = self.exists(connection).await? || may_create(connection, &self.0).await?;
        if is_writable { Ok(()) } else { Err(self.not_allowed(connection)) }
    }

    pub(super) async fn has(&self, connection: &Connection, target: u32, id: JobId) -> Result<bool> {
        if !self.exists(connection).await? {
            return Ok(false);
        }
        let ask = format!(
            "SELECT coalesce(max(version), 0), coalesce(bool_or(write_id = $2), false) FROM {} \
            WHERE target = $1::oid::regclass AND (write_id = $2 OR version > {VERSION})",
            self.0.sql()
        );
        let row = connection.row(&ask, &[&target, &id.to_string()]).await?;
        match connection.get::<i32>(&row, 0)? {
            ..=VERSION => connection.get(&row, 1),
            version => {
                let why =
                    format!("{} has a row of version {version}, and this is version {VERSION}", self.0.sql());
                Err(connection.server.error(ErrorKind::Unsupported, why, "use a newer Overhand"))
            }
        }
    }

    /// Creates it if it is missing, in the open transaction.
    pub(super) async fn create(&self, connection: &Connection) -> Result<()> {
        if !self.exists(connection).await? {
            locks::acquire(connection, &format!("create {}", self.0.sql())).await?;
            if !self.exists(connection).await? {
                connection.batch(&format!("CREATE TABLE {} ({COLUMNS})", self.0.sql())).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn record(&self, connection: &Connection, target: u32, id: JobId) -> Result<()> {
        let insert = format!(
            "INSERT INTO {} (target, write_id, version) VALUES ($1::oid::regclass, $2, {VERSION})",
            self.0.sql()
        );
        connection.rows(&insert, &[&target, &id.to_string()]).await.map(drop)
    }

    /// The latest batch of `query` in `target`, or 0.
    pub(super) async fn last_batch(&self, connection: &Connection, target: u32, query: JobId) -> Result<u64> {
        if !self.exists(connection).await? {
            return Ok(0);
        }
        let ask = format!("SELECT max(write_id COLLATE \"C\") FROM {} WHERE {AMONG}", self.0.sql());
        let [first, last] = ids_of_query(query);
        let found: Option<String> = connection.value(&ask, &[&target, &first, &last]).await?;
        Ok(found.and_then(|id| Epoch::batch_of(query, JobId::named(&id))).unwrap_or(0))
    }

    /// Deletes the ids of a stream's earlier batches, if the role may.
    pub(super) async fn forget_before(
        &self,
        connection: &Connection,
        target: u32,
        epoch: Epoch,
    ) -> Result<()> {
        let table = self.0.sql();
        if let Some([first, last]) = ids_to_forget(epoch)
            && connection.value("SELECT has_table_privilege($1::text, 'DELETE')", &[&table]).await?
        {
            connection.rows(&format!("DELETE FROM {table} WHERE {AMONG}"), &[&target, &first, &last]).await?;
        }
        Ok(())
    }
}
