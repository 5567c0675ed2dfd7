//! A stream is a sequence of tables: its source names offsets, and turns a range of them into a [`Table`].

use std::sync::Arc;

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::arrow::datatypes::SchemaRef;
use crate::payload::Payload;
use crate::{Folder, Result, Split, Table};

/// Rows that keep arriving, and can be read again after a crash: Spark's `MicroBatchStream`.
///
/// A query stores its offsets in its checkpoint, so a source need remember nothing.
#[async_trait]
pub trait StreamSource: Send + Sync {
    /// The columns of every range.
    fn schema(&self) -> SchemaRef;

    /// Where a new query starts.
    async fn initial_offset(&self) -> Result<Offset>;

    /// How far the batch that starts at `start` goes. That is `start` itself if nothing has arrived.
    async fn latest_offset(&self, start: &Offset, limit: ReadLimit) -> Result<LatestOffset>;

    /// The rows from `start` up to `end`. They must be the same each time, in any process.
    async fn table(&self, start: &Offset, end: &Offset) -> Result<Table>;

    /// Whether a cluster's executors can read its splits, each having opened the same input. If not, the
    /// query's own process reads the rows, and hands them on through the checkpoint's folder.
    fn has_portable_splits(&self) -> bool {
        false
    }

    /// For such an executor, a table that reads `splits`, which another process has planned for this range.
    /// No other call comes before it, not even [`recover`](Self::recover).
    async fn table_of_splits(&self, start: &Offset, end: &Offset, _splits: &[Split]) -> Result<Table> {
        self.table(start, end).await
    }

    /// Says that nothing before `end` will be asked for again. A crash may skip this call.
    async fn commit(&self, _end: &Offset) -> Result<()> {
        Ok(())
    }

    /// Gives it a folder of its own in the checkpoint, before any other call and again after a failure.
    /// `committed` is where the query stands, unless it is new.
    async fn recover(&self, _folder: Arc<dyn Folder>, _committed: Option<&Offset>) -> Result<()> {
        Ok(())
    }

    /// Has [`latest_offset`](Self::latest_offset) pass over all that arrives from now on, for a query that
    /// works off what is there. Such a query ends at the first batch that leaves no backlog.
    /// [`recover`](Self::recover) must undo this, so that a later run sees the rows that have come since.
    async fn freeze(&self) -> Result<()> {
        Ok(())
    }

    /// Whether more rows wait behind this split of the latest range, as in a Kafka partition with a backlog.
    /// The watermark does not pass such a split's rows, so that those which wait are not made late.
    fn has_backlog_after(&self, _split: &Split) -> bool {
        false
    }

    /// Tells its rows from another stream's, so that a checkpoint is not used for both. By default its location
    /// does. Put no secret in it.
    fn identity(&self) -> Option<String> {
        None
    }

    /// What the user should know, and has not been told by an earlier call.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }
}

/// A place between two rows of a stream. It is stored in checkpoints: put no secret in it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Offset(Payload);

impl Offset {
    /// An offset that carries `content`. Equal places must serialize alike, so use no `HashMap`.
    pub fn new(content: &impl Serialize) -> Result<Self> {
        Payload::encode(content).map(Self)
    }

    /// What [`new`](Self::new) was given.
    pub fn content<T: DeserializeOwned>(&self) -> Result<T> {
        self.0.decode("offset")
    }
}

/// How large a batch should be. A source may give more, where it cannot cut finer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReadLimit {
    /// About how many rows. It is at least 1.
    pub rows: u64,
}

impl ReadLimit {
    /// All that there is.
    pub const ALL: Self = Self { rows: u64::MAX };

    /// About `rows` rows.
    pub fn rows(rows: u64) -> Self {
        Self { rows: rows.max(1) }
    }
}

/// Where a batch ends.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct LatestOffset {
    /// Its end.
    pub offset: Offset,
    /// How much a limit has left for later batches, in the source's own unit, such as records or files.
    pub backlog: u64,
}

impl LatestOffset {
    /// A batch that ends at `offset`, with `backlog` left over.
    pub fn new(offset: Offset, backlog: u64) -> Self {
        Self { offset, backlog }
    }
}
