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
//!
//! This crate gathers three. To build less, depend on the one that you use:
//!
//! | crate | has |
//! | --- | --- |
//! | `overhand-shuffle-core` | the shuffle alone |
//! | `overhand-shuffle-storage` | [`BlockManager`] and [`Checkpoints`] |
//! | `overhand-shuffle-dataset` | [`Session`] and [`Dataset`] |

pub use overhand_sdk::{col, lit};
pub use overhand_shuffle_core::*;
pub use overhand_shuffle_dataset::*;
pub use overhand_shuffle_storage::{
    BlockId, BlockManager, CheckpointInfo, Checkpoints, DatasetId, MemoryForm, Place, StorageConfig,
    StorageLevel, StorageUsage, TopologyMapper,
};
