//! What runs each batch as a bounded job.

use std::sync::Arc;
use std::time::SystemTime;

use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::future::BoxFuture;
use overhand_sdk::{BatchStream, Folder, MemoryQuota, Result, async_trait};
use overhand_shuffle::Place;
use serde::{Deserialize, Serialize};

use crate::Stream;
use crate::scanned::Scanned;
use crate::state::{Retention, StateMemory, StoredRun, Stores};
use crate::stream::Nanos;

/// The watermarks of one batch. `None` is before all time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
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
    /// Whether other processes run its batches, and hold its state.
    pub is_remote: bool,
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
    /// Set where other processes run it. `stores` then holds nothing.
    pub remote: Option<RemoteBatch>,
}

/// What other processes need to run a batch.
pub struct RemoteBatch {
    /// The checkpoint.
    pub checkpoint: Place,
    /// The same, open.
    pub folder: Arc<dyn Folder>,
    /// The runs of each store, partition by partition. A new query has no entries.
    pub state: Vec<Vec<StoredRun>>,
    /// Whether batches start at an interval.
    pub is_paced: bool,
    /// The time of the batch before, over that interval.
    pub load: Option<f64>,
}

/// What is known once a batch's state is up to date.
#[derive(Default)]
pub struct Finished {
    /// The rows that came too late.
    pub late_rows: u64,
    /// How many state partitions were read from the checkpoint, because their process did not hold them.
    pub state_loads: u64,
    /// The runs of each store, if other processes have saved them.
    pub saved: Option<Vec<Vec<StoredRun>>>,
    /// Whether files may have been written to the checkpoint that nothing names.
    pub left_files: bool,
}

/// A batch that has started.
pub struct Outcome {
    /// Its result.
    pub partitions: Vec<BatchStream>,
    /// Once those have ended, this waits until the state is up to date.
    pub finished: BoxFuture<'static, Result<Finished>>,
}

/// Runs batches.
#[async_trait]
pub trait Engine: Send + Sync {
    /// Starts `batch`.
    async fn start(&self, batch: Arc<Batch>) -> Result<Outcome>;
}
