//! Spark's sort shuffle for Arrow batches, and nothing else. It runs on any executor:
//!
//! ```
//! use overhand_shuffle_core::arrow::array::{ArrayRef, RecordBatch, StringArray};
//! use overhand_shuffle_core::futures::{TryStreamExt, executor::block_on};
//! use overhand_shuffle_core::*;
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
//! | feature | gives |
//! | --- | --- |
//! | `arrow-59`, the default, or `arrow-60` | that version of [`arrow`]. One is needed, and 60 wins |
//! | `object-store` | shuffles that are kept in one |

mod adaptive;
mod block;
mod cancel;
mod codec;
mod combine;
mod dependency;
mod generate;
mod ids;
#[doc(hidden)]
pub mod internal;
mod keys;
mod manager;
mod memory;
mod normalize;
mod partition;
mod reader;
mod resolver;
mod scratch;
mod spill;
mod status;
mod sync;
mod task;
mod writer;

pub use bytes;
#[cfg(feature = "object-store")]
pub use object_store;
pub use overhand_sdk as sdk;
pub use overhand_sdk::{BatchStream, Error, ErrorKind, Result, SortKey, arrow, async_trait, futures};

pub use adaptive::ShuffleSizes;
pub use block::{Serializer, ShuffleCompression};
pub use codec::{PackedDecoder, PackedEncoder};
pub use combine::{Accumulator, Aggregate, Aggregation, Aggregator, avg, count, count_rows, max, min, sum};
pub use dependency::{HandleKind, ShuffleDependency, ShuffleHandle, WriterChoice};
pub use ids::{MapId, PartitionId, ShuffleId};
pub use manager::{ShuffleConfig, ShuffleManager, ShuffleManagers, SortShuffleManager, write_map};
pub use memory::{MemoryBudget, MemoryPool, Reservation};
pub use partition::{
    HashPartitioner, Partitioner, RangePartitioner, RangeSample, RoundRobinPartitioner, RowPosition,
};
pub use reader::{BlockStoreShuffleReader, ReadRange};
pub use resolver::{BlockError, BlockFault, IndexShuffleBlockResolver, ShuffleBlockResolver, ShuffleStorage};
pub use status::{MapStatus, PartitionSize};
pub use task::{ReadMetrics, Spills, TaskContext, TaskMetrics, WriteMetrics};
pub use writer::ShuffleWriter;
