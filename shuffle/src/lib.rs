//! Spark's sort shuffle for Arrow batches, and a lazy [`Dataset`] on top of it.
//!
//! An engine takes a [`SortShuffleManager`] and nothing else. It runs on any executor:
//!
//! ```
//! use overhand_shuffle::arrow::array::{ArrayRef, RecordBatch, StringArray};
//! use overhand_shuffle::futures::{TryStreamExt, executor::block_on};
//! use overhand_shuffle::*;
//!
//! # fn main() -> Result<()> { block_on(async {
//! let users: ArrayRef = std::sync::Arc::new(StringArray::from(vec!["ann", "bo", "ann"]));
//! let batch = RecordBatch::try_from_iter([("user", users)])?;
//!
//! let manager = SortShuffleManager::new(ShuffleConfig::default())?;
//! let task = TaskContext::new(MemoryBudget::new(256 << 20)?);
//!
//! let by_user = ShuffleDependency::new(batch.schema(), HashPartitioner::new(["user"], 4));
//! let shuffle = manager.register_shuffle(ShuffleId(0), 1, by_user)?;
//!
//! let mut writer = manager.writer(&shuffle, MapId(0), &task)?;
//! writer.write(&batch).await?;
//! let status = writer.finish().await?;
//!
//! for size in status.partitions() {
//!     let reader = manager.reader(&shuffle, size.partition.into(), &task)?;
//!     let batches: Vec<_> = reader.try_collect().await?;
//!     assert_eq!(batches[0].num_rows() as u64, size.rows);
//! }
//! manager.stop().await
//! # }) }
//! ```
//!
//! An ETL program starts from a [`Session`], and chains calls on a [`Dataset`].

mod adaptive;
mod block;
mod checkpoint;
mod combine;
mod dataset;
mod dependency;
mod digest;
mod history;
mod ids;
mod join;
mod keys;
mod manager;
mod memory;
mod partition;
mod pipe;
mod plain;
mod reader;
mod resolver;
mod scratch;
mod shape;
mod spill;
mod status;
mod storage;
mod sync;
mod task;
mod writer;

pub use bytes;
pub use object_store;
pub use overhand_sdk as sdk;
pub use overhand_sdk::{
    BatchStream, Error, ErrorKind, Result, SortKey, arrow, async_trait, col, futures, lit,
};

pub use adaptive::ShuffleSizes;
pub use block::Serializer;
pub use checkpoint::{CheckpointInfo, Checkpoints};
pub use combine::{Accumulator, Aggregate, Aggregation, Aggregator, avg, count, count_rows, max, min, sum};
pub use dataset::{CheckpointReport, Dataset, JobReport, Progress, Session, SessionBuilder, ShuffleReport};
#[doc(hidden)]
pub use dataset::{bytes_for_tasks, check_side_outputs, max_tasks};
pub use dependency::{HandleKind, ShuffleDependency, ShuffleHandle, WriterChoice};
pub use history::{Event, History, JobLog, JobState, JobSummary, TaskRecord};
pub use ids::{DatasetId, MapId, PartitionId, ShuffleId};
pub use join::{JoinKey, JoinKind};
pub use manager::{ShuffleConfig, ShuffleManager, ShuffleManagers, SortShuffleManager, write_map};
pub use memory::{MemoryBudget, MemoryPool, Reservation};
pub use partition::{
    HashPartitioner, Partitioner, RangePartitioner, RangeSample, RoundRobinPartitioner, RowPosition,
};
pub use pipe::{Pipe, PipeFormat};
pub use reader::{BlockStoreShuffleReader, ReadRange};
pub use resolver::{BlockError, BlockFault, IndexShuffleBlockResolver, ShuffleBlockResolver, ShuffleStorage};
pub use status::{MapStatus, PartitionSize};
pub use storage::{
    BlockId, BlockManager, MemoryForm, Place, StorageConfig, StorageLevel, StorageUsage, TopologyMapper,
};
pub use task::{ReadMetrics, Spills, TaskContext, TaskMetrics, WriteMetrics};
pub use writer::ShuffleWriter;
