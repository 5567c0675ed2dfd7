//! Kafka, by the direct approach: a query's checkpoint holds the offsets, and no consumer group is joined.
//!
//! | step | files |
//! | --- | --- |
//! | the URL, and the calls to the brokers | `address`, `cluster` |
//! | from offsets to ranges | `offsets`, `stream` |
//! | from a range to rows | `table`, `fetch`, `rows`, `avro` |
//! | writing | `sink` |

mod address;
mod avro;
mod cluster;
mod fetch;
mod offsets;
mod rows;
mod sink;
mod stream;
mod table;

use std::sync::Arc;

use overhand_sdk::{
    DataSource, Error, Input, Location, Output, Result, Sink, StreamSource, Table, async_trait,
};

use address::{Address, READ_OPTIONS, STREAM_OPTIONS, WRITE_OPTIONS};

/// Topics of Kafka 3.9 or later, as a stream, a table or a sink: `kafka://host:9092/topic`.
///
/// Only committed records are read. A write is one transaction.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Kafka;

fn address_of(input: &Input, known: &[&str]) -> Result<Address> {
    if !input.more_locations.is_empty() {
        return Err(Error::unsupported("Kafka takes one URL")
            .with_hint("list its topics in it, as in kafka://host/a,b"));
    }
    Address::new(&input.location, &input.options, known)
}

#[async_trait]
impl DataSource for Kafka {
    fn name(&self) -> &str {
        "kafka"
    }

    fn schemes(&self) -> &[&str] {
        &["kafka"]
    }

    fn read_options(&self) -> &[&str] {
        READ_OPTIONS
    }

    fn stream_options(&self) -> &[&str] {
        STREAM_OPTIONS
    }

    fn write_options(&self) -> &[&str] {
        WRITE_OPTIONS
    }

    fn value_formats(&self) -> &[&str] {
        &["json", "jsonl", "csv", "avro", "text"]
    }

    fn is_secret(&self, name: &str) -> bool {
        name == "password"
    }

    fn side_outputs(&self, input: &Input) -> Vec<Location> {
        input.options.get("rejects").map(Location::from).into_iter().collect()
    }

    async fn open(&self, input: &Input) -> Result<Table> {
        table::open(address_of(input, READ_OPTIONS)?, input.schema.clone()).await
    }

    async fn stream(&self, input: &Input) -> Result<Arc<dyn StreamSource>> {
        let address = address_of(input, &[READ_OPTIONS, STREAM_OPTIONS].concat())?;
        Ok(Arc::new(stream::KafkaStream::open(address, input.schema.clone()).await?))
    }

    async fn sink(&self, output: &Output) -> Result<Arc<dyn Sink>> {
        Ok(Arc::new(
            sink::KafkaSink::open(Address::new(&output.location, &output.options, WRITE_OPTIONS)?).await?,
        ))
    }
}
