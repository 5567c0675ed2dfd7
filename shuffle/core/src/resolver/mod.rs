//! Where map outputs are kept, and how readers get their bytes.

mod index_file;
mod index_resolver;
mod local;
mod open_output;
mod output;
#[cfg(feature = "object-store")]
mod remote;
#[cfg(not(feature = "object-store"))]
#[path = "no_remote.rs"]
mod remote;
mod spool;
mod stored;

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;

use bytes::Bytes;
use overhand_sdk::{Error, ErrorKind, Result, async_trait};

pub use index_resolver::IndexShuffleBlockResolver;
pub(crate) use index_resolver::{Attempt, Committed};
pub(crate) use output::MapOutput;

use crate::{MapId, PartitionId, ShuffleHandle, ShuffleId};

/// Where a manager keeps map outputs. Spills always go to its folders.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub enum ShuffleStorage {
    /// In its scratch folders.
    #[default]
    Scratch,
    /// In memory, and in its scratch folders what does not fit. All outputs together are one
    /// consumer of the writing tasks' pool.
    Memory,
    /// Straight in this folder, where other processes that register the same shuffle find them.
    /// They stay until it is unregistered. A map that finds other rows than its own there fails: give each run of
    /// a job a [`run_id`](crate::ShuffleConfig::run_id).
    SharedFolder(PathBuf),
    /// As `SharedFolder`, under this path of a store. The store must support conditional puts.
    #[cfg(feature = "object-store")]
    ObjectStore(std::sync::Arc<dyn object_store::ObjectStore>, object_store::path::Path),
}

const RUN_ALL_AGAIN: &str = "unregister the shuffle, and run all of its maps and readers again";

/// Fails once the task is cancelled or its shuffle is unregistered.
pub(crate) type IsWanted<'a> = &'a (dyn Fn() -> Result<()> + Sync);

/// `None` for an output that is missing or damaged, and so may be replaced.
fn unless_spoiled<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidData) => Ok(None),
        other => other.map(Some),
    }
}

/// Gives readers byte ranges of map outputs. Implement it to fetch over an engine's transport.
///
/// Readers verify what it returns, and turn its errors into [`BlockError`]s:
/// [`ErrorKind::NotFound`] as missing, and [`ErrorKind::InvalidData`] as damaged.
#[async_trait]
pub trait ShuffleBlockResolver: Send + Sync + fmt::Debug {
    /// The bytes of the map's data file that hold `partitions`, as its index gives them.
    async fn locate(
        &self,
        shuffle: &ShuffleHandle,
        map: MapId,
        partitions: Range<PartitionId>,
    ) -> Result<Range<u64>>;

    /// Those bytes of the map's data file.
    async fn fetch(&self, shuffle: &ShuffleHandle, map: MapId, bytes: Range<u64>) -> Result<Bytes>;
}

/// A block that could not be read. It is the cause of every [`ErrorKind::FetchFailed`]:
/// get it with `error.cause_as::<BlockError>()`, and run that map again.
#[derive(Debug)]
#[non_exhaustive]
pub struct BlockError {
    /// The shuffle.
    pub shuffle: ShuffleId,
    /// The map whose output holds the block.
    pub map: MapId,
    /// The partition. Where several were read together, the first that is affected.
    pub partition: PartitionId,
    /// What is wrong with it.
    pub fault: BlockFault,
    cause: Error,
}

/// What is wrong with a block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum BlockFault {
    /// The map has not committed, or its files are gone.
    Missing,
    /// The bytes are not those that were written.
    Damaged,
    /// The disk or transport failed.
    Unreadable,
}

impl BlockError {
    /// The error for a block that could not be read because of `cause`, whose kind gives the fault.
    /// A manager of your own reports lost blocks with it.
    pub fn wrap(cause: Error, shuffle: &ShuffleHandle, map: MapId, partition: PartitionId) -> Error {
        let fault = match cause.kind() {
            ErrorKind::Cancelled | ErrorKind::FetchFailed => return cause,
            ErrorKind::NotFound => BlockFault::Missing,
            ErrorKind::InvalidData => BlockFault::Damaged,
            _ => BlockFault::Unreadable,
        };
        let is_retryable = cause.is_retryable();
        let hint = match shuffle.dependency().partitioner.is_repeatable() {
            true => format!("run map {map} again"),
            false => RUN_ALL_AGAIN.to_owned(),
        };
        Error::from_cause(
            ErrorKind::FetchFailed,
            Self { shuffle: shuffle.id(), map, partition, fault, cause },
        )
        .with_hint(hint)
        .with_retryable(is_retryable)
    }
}

impl fmt::Display for BlockError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { shuffle, map, partition, fault, cause } = self;
        let fault = match fault {
            BlockFault::Missing => "missing",
            BlockFault::Damaged => "damaged",
            BlockFault::Unreadable => "unreadable",
        };
        write!(
            f,
            "the block of shuffle {shuffle}, map {map}, partition {partition} is {fault}: {}",
            cause.message()
        )
    }
}

impl std::error::Error for BlockError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.cause)
    }
}
