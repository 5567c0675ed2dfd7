//! MongoDB.

mod aggregates;
mod collection;
mod connection;
mod decode;
mod filters;
mod paths;
mod sample;
mod sink;
mod table;

use std::sync::Arc;

use overhand_sdk::{DataSource, Input, Location, Output, Result, Sink, Table, async_trait};

use crate::database::address::only_location;
use crate::database::bad_rows::rejects_of;
use connection::Server;

const READ_OPTIONS: &[&str] = &[
    "collection",
    "pipeline",
    "password",
    "sslmode",
    "sslrootcert",
    "infer_rows",
    "text_columns",
    "unknown_fields",
    "rejects",
    "split_bytes",
];
const WRITE_OPTIONS: &[&str] = &["collection", "password", "sslmode", "sslrootcert", "object_ids"];
/// In a field's metadata, the BSON type that its text stands for: `objectId` or `uuid`.
const BSON_TYPE: &str = "overhand:bson_type";

/// One collection of a MongoDB deployment: `mongodb://user@host/database?collection=orders`.
///
/// Its documents get nested types from a sample, or from a given schema. Rows show as they are written.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct MongoDb;

#[async_trait]
impl DataSource for MongoDb {
    fn name(&self) -> &str {
        "mongodb"
    }

    fn schemes(&self) -> &[&str] {
        &["mongodb", "mongodb+srv"]
    }

    fn read_options(&self) -> &[&str] {
        READ_OPTIONS
    }

    fn write_options(&self) -> &[&str] {
        WRITE_OPTIONS
    }

    fn is_secret(&self, name: &str) -> bool {
        let name = name.to_lowercase();
        name.ends_with("password") || name == "authmechanismproperties"
    }

    fn side_outputs(&self, input: &Input) -> Vec<Location> {
        rejects_of(input)
    }

    async fn open(&self, input: &Input) -> Result<Table> {
        let server = Server::connect(only_location(input)?, &input.options).await?;
        table::MongoTable::open(server, input.schema.clone()).await.map(Table::new)
    }

    async fn sink(&self, output: &Output) -> Result<Arc<dyn Sink>> {
        Ok(Arc::new(sink::MongoSink::new(Server::connect(&output.location, &output.options).await?)?))
    }
}
