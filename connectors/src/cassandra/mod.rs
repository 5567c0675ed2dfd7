//! Apache Cassandra.

mod aggregates;
mod catalog;
mod connection;
mod decode;
mod encode;
mod pages;
mod restrictions;
mod rows;
mod sink;
mod table;

use std::sync::Arc;

use overhand_sdk::{DataSource, Input, Location, Output, Result, Sink, Table, async_trait};

use crate::database::address::only_location;
use crate::database::bad_rows::rejects_of;
use crate::database::given::table_of;
use connection::Cluster;

const READ_OPTIONS: &[&str] = &[
    "table",
    "password",
    "sslmode",
    "sslrootcert",
    "consistency",
    "datacenter",
    "allow_filtering",
    "numeric_scale",
    "rejects",
    "splits",
];
const WRITE_OPTIONS: &[&str] = &[
    "table",
    "password",
    "sslmode",
    "sslrootcert",
    "consistency",
    "datacenter",
    "ttl",
    "nulls",
    "key_columns",
];

/// One table of a Cassandra cluster: `cassandra://user@host/keyspace?table=orders`.
///
/// Every write replaces the rows that have its keys. Rows show as they are written.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Cassandra;

#[async_trait]
impl DataSource for Cassandra {
    fn name(&self) -> &str {
        "cassandra"
    }

    fn schemes(&self) -> &[&str] {
        &["cassandra"]
    }

    fn read_options(&self) -> &[&str] {
        READ_OPTIONS
    }

    fn write_options(&self) -> &[&str] {
        WRITE_OPTIONS
    }

    fn is_secret(&self, name: &str) -> bool {
        name.eq_ignore_ascii_case("password")
    }

    fn side_outputs(&self, input: &Input) -> Vec<Location> {
        rejects_of(input)
    }

    async fn open(&self, input: &Input) -> Result<Table> {
        let cluster = Cluster::connect(only_location(input)?, &input.options).await?;
        table_of(table::CassandraTable::open(cluster).await?, input)
    }

    async fn sink(&self, output: &Output) -> Result<Arc<dyn Sink>> {
        Ok(Arc::new(sink::CassandraSink::new(Cluster::connect(&output.location, &output.options).await?)?))
    }
}
