//! MySQL and MariaDB.

mod connection;
mod decode;
mod filters;
mod rows;
mod sink;
mod snapshot;
mod source;
mod splits;
mod table;

use std::sync::Arc;

use overhand_sdk::{DataSource, Input, Location, Output, Result, Sink, Table, async_trait};

use crate::database::address::only_location;
use crate::database::bad_rows::rejects_of;
use crate::database::given::table_of;
use connection::Server;

const READ_OPTIONS: &[&str] = &[
    "table",
    "query",
    "password",
    "sslmode",
    "sslrootcert",
    "zero_dates",
    "rejects",
    "split_rows",
    "connections",
    "snapshot",
];
const WRITE_OPTIONS: &[&str] = &["table", "password", "sslmode", "sslrootcert", "cascade"];

/// One table or query of a MySQL or MariaDB server: `mysql://user@host/database?table=orders`.
///
/// A write shows all of its rows or none.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct MySql;

#[async_trait]
impl DataSource for MySql {
    fn name(&self) -> &str {
        "mysql"
    }

    fn schemes(&self) -> &[&str] {
        &["mysql", "mariadb"]
    }

    fn read_options(&self) -> &[&str] {
        READ_OPTIONS
    }

    fn write_options(&self) -> &[&str] {
        WRITE_OPTIONS
    }

    fn side_outputs(&self, input: &Input) -> Vec<Location> {
        rejects_of(input)
    }

    async fn open(&self, input: &Input) -> Result<Table> {
        table_of(table::MySqlTable::open(Server::new(only_location(input)?, &input.options)?).await?, input)
    }

    async fn sink(&self, output: &Output) -> Result<Arc<dyn Sink>> {
        Ok(Arc::new(sink::MySqlSink::new(Server::new(&output.location, &output.options)?)?))
    }
}
