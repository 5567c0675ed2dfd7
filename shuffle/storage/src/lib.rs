//! Rows that outlast a shuffle: a [`BlockManager`] persists and replicates partitions, and [`Checkpoints`]
//! keeps them across processes. Both store packed blocks.

mod cache;
mod checkpoint;
mod chunk;
#[doc(hidden)]
mod digest;
#[doc(hidden)]
mod local;
#[doc(hidden)]
mod partitioning;
mod place;

pub use cache::{
    BlockId, BlockManager, DatasetId, MemoryForm, StorageConfig, StorageLevel, StorageUsage, TopologyMapper,
};
pub use checkpoint::{CheckpointInfo, Checkpoints};
pub use place::Place;

/// What `overhand-shuffle-dataset` of the same version builds on. It is no public interface.
#[doc(hidden)]
pub mod internal {
    pub use crate::cache::LostBlock;
    pub use crate::checkpoint::{Draft, Origin, table_of, unix_ms};
    pub use crate::digest::{Digest, Encode};
    pub use crate::local::LocalFolder;
    pub use crate::partitioning::Partitioning;
}
