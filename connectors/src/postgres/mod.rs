//! PostgreSQL.

mod address;
mod connection;
mod copy;
mod decode;
mod filters;
mod locks;
mod sink;
mod snapshot;
mod source;
mod table;

use std::sync::Arc;

use overhand_sdk::{DataSource, Input, Output, Result, Sink, Table, async_trait};

use crate::database::address::only_location;
use crate::database::given::table_of;
use address::Address;

/// One table or query of a PostgreSQL server: `postgres://user@host/database?table=orders`.
///
/// A scan reads under one snapshot, which it shares with the scans of the same [`Table`] that overlap it in time.
/// A write shows all of its rows or none.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Postgres;

#[async_trait]
impl DataSource for Postgres {
    fn name(&self) -> &str {
        "postgres"
    }

    fn schemes(&self) -> &[&str] {
        &["postgres", "postgresql"]
    }

    fn read_options(&self) -> &[&str] {
        &[
            "table",
            "table_schema",
            "query",
            "password",
            "sslmode",
            "sslrootcert",
            "numeric_scale",
            "split_bytes",
            "hold_snapshot",
        ]
    }

    fn write_options(&self) -> &[&str] {
        &["table", "table_schema", "password", "sslmode", "sslrootcert", "cascade"]
    }

    async fn open(&self, input: &Input) -> Result<Table> {
        let address = Address::new(only_location(input)?, &input.options)?;
        table_of(table::PostgresTable::open(address).await?, input)
    }

    async fn sink(&self, output: &Output) -> Result<Arc<dyn Sink>> {
        Ok(Arc::new(sink::PostgresSink::new(Address::new(&output.location, &output.options)?)?))
    }
}
