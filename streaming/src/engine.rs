//! What runs each batch as a bounded job.

use std::sync::Arc;
use std::time::SystemTime;

use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::future::BoxFuture;
use overhand_sdk::{BatchStream, MemoryQuota, Result, async_trait};

use crate::Stream;
use crate::state::{Retention, StateMemory, Stores};
use crate::stream::{Nanos, Scanned};

/// The watermarks of one batch. `None` is before all time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Watermarks {
    /// The previous batch's, by which rows are late. A step may so take all that the one before it closes now.
    pub late: Option<Nanos>,
    /// This batch's, by which windows close and state expires.
    pub closing: Option<Nanos>,
}

/// What a query is, for its whole life.
pub struct Layout {
    /// Its inputs.
    pub streams: Vec<Stream>,
    /// The columns of its result.
    pub schema: SchemaRef,
    /// Its plan as text, which tells it from other queries.
    pub plan: String,
    /// The version of what made that text. Texts of different versions are not compared.
    pub planner: String,
    /// The stores of each state partition.
    pub stores: Vec<(SchemaRef, Retention)>,
    /// How many state partitions a new checkpoint gets.
    pub partitions: usize,
    /// Whether a watermark that moves can give rows, or free state.
    pub follows_watermark: bool,
    /// What the user should know of the plan.
    pub warnings: Vec<String>,
    /// What state may hold, and where the rest goes.
    pub memory: Arc<StateMemory>,
    /// What the sink's encoders draw on.
    pub quota: MemoryQuota,
}

/// One batch to run.
pub struct Batch {
    /// Its number, from 1.
    pub number: u64,
    /// What `now()` is in it, each time it runs.
    pub time: SystemTime,
    /// Its rows, for each stream.
    pub inputs: Vec<Scanned>,
    /// Its watermarks.
    pub watermarks: Watermarks,
    /// The state, as the batch before left it.
    pub stores: Stores,
}

/// A batch that has started.
pub struct Outcome {
    /// Its result.
    pub partitions: Vec<BatchStream>,
    /// Once those have ended, this waits until the state is up to date, and gives the number of late rows.
    pub finished: BoxFuture<'static, Result<u64>>,
}

/// Runs batches.
#[async_trait]
pub trait Engine: Send + Sync {
    /// Starts `batch`.
    async fn start(&self, batch: Arc<Batch>) -> Result<Outcome>;
}
