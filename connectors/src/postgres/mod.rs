//! PostgreSQL.

mod address;
mod certificate;
mod connection;
mod decode;
mod filters;
mod locks;
mod sink;
mod snapshot;
mod source;
mod table;
mod tls;

use std::sync::Arc;

use overhand_sdk::{DataSource, Input, Output, Result, Sink, Table, async_trait};

use address::Address;

/// One table or query of a PostgreSQL server: `postgres://user@host/database?table=orders`.
///
/// A [`Table`] reads under one snapshot, which it takes at its first scan and holds until it is
/// dropped. A write shows all of its rows or none.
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
        ]
    }

    fn write_options(&self) -> &[&str] {
        &["table", "table_schema", "password", "sslmode", "sslrootcert", "cascade"]
    }

    async fn open(&self, input: &Input) -> Result<Table> {
        if !input.more_locations.is_empty() {
            return Err(overhand_sdk::Error::unsupported("PostgreSQL is read one table at a time"));
        }
        let address = Address::new(&input.location, &input.options)?;
        table::PostgresTable::open(address).await.map(Table::new)
    }

    async fn sink(&self, output: &Output) -> Result<Arc<dyn Sink>> {
        Ok(Arc::new(sink::PostgresSink::new(Address::new(&output.location, &output.options)?)?))
    }
}
