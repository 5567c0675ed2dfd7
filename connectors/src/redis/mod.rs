//! Redis and Valkey.

mod connection;
mod distinct;
mod entries;
mod fetch;
mod fields;
mod keys;
mod nodes;
mod pattern;
mod reply;
mod rows;
mod sample;
mod sink;
mod stream;
mod table;
mod wire;

use std::sync::Arc;

use overhand_sdk::{
    DataSource, Error, Input, Location, Output, Result, Sink, StreamSource, Table, async_trait,
};

use crate::database::address::only_location;
use crate::database::bad_rows::rejects_of;
use connection::{Server, Subject};

const READ_OPTIONS: &[&str] = &[
    "keys",
    "stream",
    "password",
    "sslmode",
    "sslrootcert",
    "type",
    "other_types",
    "value_format",
    "infer_rows",
    "text_columns",
    "date_format",
    "null",
    "unknown_fields",
    "rejects",
];
const STREAM_OPTIONS: &[&str] = &["start", "on_data_loss"];
const WRITE_OPTIONS: &[&str] = &[
    "keys",
    "stream",
    "password",
    "sslmode",
    "sslrootcert",
    "type",
    "value_format",
    "key_columns",
    "ttl",
    "max_length",
];

/// The keys that match a pattern, as in `redis://host/0?keys=user:*`, or the entries of a stream, as in
/// `redis://host/0?stream=events`. It reads Redis and Valkey, alone or as a cluster.
///
/// Rows show as they are written.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Redis;

#[async_trait]
impl DataSource for Redis {
    fn name(&self) -> &str {
        "redis"
    }

    fn schemes(&self) -> &[&str] {
        &["redis", "rediss", "valkey", "valkeys"]
    }

    fn read_options(&self) -> &[&str] {
        READ_OPTIONS
    }

    fn stream_options(&self) -> &[&str] {
        STREAM_OPTIONS
    }

    fn value_formats(&self) -> &[&str] {
        &["json"]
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
        let server = Server::new(only_location(input)?, &input.options)?;
        match server.subject.clone() {
            Subject::Keys(pattern) => {
                table::KeysTable::open(server, pattern, input.schema.clone()).await.map(Table::new)
            }
            Subject::Stream(key) => {
                entries::Log::open(server, key, input.schema.clone()).await.map(Table::new)
            }
        }
    }

    async fn stream(&self, input: &Input) -> Result<Arc<dyn StreamSource>> {
        let server = Server::new(only_location(input)?, &input.options)?;
        let Subject::Stream(key) = server.subject.clone() else {
            return Err(Error::unsupported("keys are no stream")
                .at(&server.name)
                .with_hint("name one, as in ?stream=events"));
        };
        Ok(Arc::new(stream::RedisStream::new(entries::Log::open(server, key, input.schema.clone()).await?)?))
    }

    async fn sink(&self, output: &Output) -> Result<Arc<dyn Sink>> {
        Ok(Arc::new(sink::RedisSink::new(Server::new(&output.location, &output.options)?)))
    }
}
