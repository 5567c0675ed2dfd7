//! A stream's batch, as its steps travel to executors and their findings come back.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::datatypes::SchemaRef;
use overhand_datafusion::internal::StreamTable;
use overhand_sdk::{
    Error, Input, LatestOffset, Offset, ReadLimit, Registry, Result, StreamSource, Table, async_trait,
};
use overhand_shuffle::{Checkpoints, Place};
use overhand_streaming::Stream;
use overhand_streaming::internal::{Seen, Share, StoredRun, Watermarks};
use serde::{Deserialize, Serialize};

use super::address::{Columns, TableAddress};

/// How to open a stream.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct StreamSpec {
    place: TableAddress,
    has_given_columns: bool,
    outline: Outline,
}

impl StreamSpec {
    /// `None` if only this process can read it.
    pub(crate) async fn of(stream: Stream, registry: &Registry) -> Result<Option<Self>> {
        let Some(input) = stream.portable_input() else { return Ok(None) };
        let source = registry.source_for_input(input).await?;
        let input = input.clone().for_source(&**source);
        let place = TableAddress::new(&**source, input.locations(), &input.options)?;
        Ok(Some(Self { place, has_given_columns: input.schema.is_some(), outline: Outline::of(&stream)? }))
    }

    /// It is held to the columns that the client has found.
    pub(crate) async fn open(&self, registry: &Registry) -> Result<Stream> {
        let (mut input, schema) =
            (Input::new(self.place.first()).format(&self.place.format), self.outline.columns.schema()?);
        input.options = self.place.options();
        let as_it_is =
            if self.has_given_columns { None } else { Stream::open(registry, input.clone()).await.ok() };
        match as_it_is.filter(|stream| stream.schema().fields() == schema.fields()) {
            Some(stream) => self.outline.timed(stream),
            None => self.outline.timed(Stream::open(registry, input.schema(schema)).await?),
        }
    }
}

/// All that a plan needs of a stream.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Outline {
    columns: Columns,
    watermark: Option<(usize, Duration)>,
}

impl Outline {
    pub(super) fn of(stream: &Stream) -> Result<Self> {
        Ok(Self { columns: Columns::new(&stream.schema())?, watermark: stream.watermark() })
    }

    fn timed(&self, stream: Stream) -> Result<Stream> {
        let schema = stream.schema();
        match self.watermark.and_then(|(at, delay)| Some((schema.fields().get(at)?, delay))) {
            Some((column, delay)) => stream.with_watermark(column.name(), delay),
            None => Ok(stream),
        }
    }

    pub(super) fn to_table(&self) -> Result<StreamTable> {
        self.timed(Stream::new(Arc::new(Unread(self.columns.schema()?)))).map(StreamTable)
    }
}

/// Stands for a stream in a plan that is only compiled.
struct Unread(SchemaRef);

fn unread<T>() -> Result<T> {
    Err(Error::unsupported("only its client can read this stream"))
}

#[async_trait]
impl StreamSource for Unread {
    fn schema(&self) -> SchemaRef {
        self.0.clone()
    }

    async fn initial_offset(&self) -> Result<Offset> {
        unread()
    }

    async fn latest_offset(&self, _: &Offset, _: ReadLimit) -> Result<LatestOffset> {
        unread()
    }

    async fn table(&self, _: &Offset, _: &Offset) -> Result<Table> {
        unread()
    }
}

/// One run of one streaming query.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct QuerySpec {
    pub(crate) id: u64,
    checkpoint: TableAddress,
}

impl QuerySpec {
    pub(crate) fn new(id: u64, checkpoint: &Place, registry: &Registry) -> Result<Self> {
        let address = TableAddress::new(
            &Checkpoints::new(registry),
            [&checkpoint.location].into_iter(),
            &checkpoint.options,
        );
        Ok(Self { id, checkpoint: address.map_err(|error| error.at("the checkpoint"))? })
    }

    pub(crate) fn checkpoint(&self) -> Place {
        let mut place = Place::new(self.checkpoint.first());
        place.options = self.checkpoint.options();
        place
    }
}

/// The settings of a source step.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SourceSettings {
    pub(crate) query: QuerySpec,
    pub(crate) reader: usize,
    pub(crate) columns: Vec<usize>,
    pub(crate) range: (Offset, Offset),
}

/// Its assignment.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum SourceShare {
    Nothing,
    Splits(Box<StreamSpec>, Share),
    /// Rows that the client has read: the name and size of a file of packed blocks in the checkpoint.
    Spooled(String, u64),
}

/// The settings of an operator's step, and of those that route its inputs.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct OperatorSettings {
    pub(crate) query: QuerySpec,
    /// The query's plan, as a protocol buffer, and its output mode.
    pub(crate) program: (Vec<u8>, String),
    pub(crate) first_store: usize,
    /// The input that is routed.
    pub(crate) side: usize,
    pub(crate) partitions: usize,
    pub(crate) batch: u64,
    pub(crate) watermarks: Watermarks,
}

/// An operator's stores in one partition. It is a task's assignment, and then what the task has made of that.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct StatePartition {
    pub(crate) partition: usize,
    pub(crate) stores: Vec<Vec<StoredRun>>,
}

/// What a task tells the client.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Finding {
    Read { reader: usize, seen: Seen },
    Saved { first_store: usize, state: StatePartition, late_rows: u64, was_loaded: bool },
}
