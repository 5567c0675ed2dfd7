//! Persisted partitions: in memory, on disk, and as replicas in other stores.

mod blocks;
mod content;
mod copies;
mod level;
mod pool;
mod stores;

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::lock::Mutex as AsyncMutex;
use overhand_sdk::futures::{StreamExt, TryFutureExt};
use overhand_sdk::{BatchStream, Error, ErrorKind, Location, Registry, Result};
use overhand_shuffle_core::internal::{Lease, Scratch, SharedReservation, lock};
use overhand_shuffle_core::{MemoryPool, PartitionId, Reservation, TaskContext};

pub use copies::LostBlock;
pub use level::{MemoryForm, StorageLevel};
pub use stores::TopologyMapper;

use crate::Place;
use blocks::{Block, Blocks, Pin};
use content::{Rows, Unrolled};
use pool::{EvictingPool, SparePool};
use stores::Stores;

/// One persisted dataset among those of a block manager.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DatasetId(pub u32);

impl fmt::Display for DatasetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One partition of one persisted dataset.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlockId {
    pub(crate) dataset: DatasetId,
    pub(crate) partition: PartitionId,
}

impl BlockId {
    /// That partition of that dataset.
    pub fn new(dataset: DatasetId, partition: PartitionId) -> Self {
        Self { dataset, partition }
    }
}

impl fmt::Display for BlockId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "partition {} of dataset {}", self.partition, self.dataset)
    }
}

/// How a [`BlockManager`] is set up. Start from `default()`, and set its fields.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct StorageConfig {
    /// The folders for blocks on disk. By default that is the system's temporary folder.
    pub scratch: Vec<PathBuf>,
    /// The folders and URLs that take replicas. The manager keeps to a folder of its own in each.
    pub replica_stores: Vec<Place>,
    /// Says which stores fail together. By default each fails on its own.
    pub topology: Arc<dyn TopologyMapper>,
    /// Whether a lost copy is made again from a surviving one: Spark's `storage.replication.proactive`.
    /// On by default.
    pub proactive_replication: bool,
    /// Whether a pin that outlasts its task is an error, and not only a warning: Spark's
    /// `storage.exceptionOnPinLeak`. Off by default.
    pub fail_on_pin_leak: bool,
}

impl Default for StorageConfig {
    fn default() -> Self {
        Self {
            scratch: vec![std::env::temp_dir()],
            replica_stores: Vec::new(),
            topology: Arc::new(Location::to_string),
            proactive_replication: true,
            fail_on_pin_leak: false,
        }
    }
}

/// How much of a dataset is stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StorageUsage {
    /// The partitions that are stored anywhere.
    pub partitions: usize,
    /// Those of them that are in memory.
    pub partitions_in_memory: usize,
    /// What those take.
    pub memory_bytes: u64,
    /// The bytes in the scratch folders.
    pub disk_bytes: u64,
    /// The bytes in replica stores.
    pub replica_bytes: u64,
}

/// Keeps computed partitions for later tasks. `Dataset::persist` is built
/// on it, and an engine can use it alone. Clones share the blocks.
#[derive(Debug, Clone)]
pub struct BlockManager(Arc<Shared>);

struct Shared {
    pool: Arc<dyn MemoryPool>,
    memory: SharedReservation,
    scratch: Arc<Scratch>,
    stores: Stores,
    is_proactive: bool,
    fails_on_pin_leak: bool,
    blocks: Mutex<Blocks>,
    computing: Mutex<HashMap<BlockId, Weak<AsyncMutex<()>>>>,
}

impl fmt::Debug for Shared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Blocks").field("memory", &self.memory).finish_non_exhaustive()
    }
}

impl BlockManager {
    /// Keeps blocks in what `pool` has spare. `registry` opens the replica stores that are URLs.
    pub fn new(config: &StorageConfig, pool: impl MemoryPool + 'static, registry: &Registry) -> Result<Self> {
        Self::within(Arc::new(Scratch::private(&config.scratch)?), config, Arc::new(pool), registry)
    }

    /// `scratch` was made from the folders of `config`.
    #[doc(hidden)]
    pub fn within(
        scratch: Arc<Scratch>,
        config: &StorageConfig,
        pool: Arc<dyn MemoryPool>,
        registry: &Registry,
    ) -> Result<Self> {
        Ok(Self(Arc::new(Shared {
            pool,
            memory: SharedReservation::default(),
            stores: Stores::open(config, &scratch, registry)?,
            scratch,
            is_proactive: config.proactive_replication,
            fails_on_pin_leak: config.fail_on_pin_leak,
            blocks: Mutex::default(),
            computing: Mutex::default(),
        })))
    }

    /// The pool for tasks. Before it refuses a shuffle, it moves cached blocks out.
    pub fn task_pool(&self) -> impl MemoryPool + use<> {
        EvictingPool { pool: self.0.pool.clone(), cache: Arc::downgrade(&self.0) }
    }

    /// `reservation`, for which cached blocks make room.
    #[doc(hidden)]
    pub fn evicting(&self, reservation: Box<dyn Reservation>) -> Box<dyn Reservation> {
        pool::evicting(reservation, Arc::downgrade(&self.0))
    }

    /// The rows of a block, which `compute` gives unless it is stored. Tasks that want the same block
    /// wait for the one that computes it. The block is pinned until the stream ends or is dropped.
    ///
    /// Where no copy of a stored block is sound, the stream fails with [`ErrorKind::FetchFailed`], and
    /// the next call computes it again.
    pub fn get_or_compute(
        &self,
        id: BlockId,
        level: StorageLevel,
        schema: SchemaRef,
        task: &TaskContext,
        compute: impl FnOnce() -> BatchStream + Send + 'static,
    ) -> BatchStream {
        let (manager, task) = (self.clone(), task.clone());
        let opened = async move {
            manager.check(level)?;
            let (shared, turn) = (&manager.0, manager.0.turn_at(id));
            // No row is handed out during a turn, so a slow reader cannot hold up another.
            let _turn = turn.lock().await;
            let stored = {
                let blocks = &mut *lock(&shared.blocks);
                blocks.stored.get(&id).cloned().map(|block| (block, Pin::new(shared, blocks, id, &task)))
            };
            match stored {
                Some((block, pin)) => Ok(shared.clone().read(id, block, pin)),
                None => shared.store(id, level, schema, Rows::Arrow(compute()), &task).await,
            }
        };
        opened.try_flatten_stream().boxed()
    }

    /// Releases the pins that `task` still holds, and returns their blocks. Call it when a task ends.
    pub fn end_task(&self, task: &TaskContext) -> Result<Vec<BlockId>> {
        let leaked = lock(&self.0.blocks).unpin_all(task);
        for id in &leaked {
            tracing::warn!(block = %id, "a task ended with a block still pinned");
        }
        match leaked.first().filter(|_| self.0.fails_on_pin_leak) {
            Some(id) => Err(Error::new(ErrorKind::External, format!("a task ended with {id} still pinned"))
                .with_hint("drop a block's stream before its task ends")),
            None => Ok(leaked),
        }
    }

    /// With proactive replication, makes again the copies of `dataset` that are gone or cut short.
    pub async fn restore_replicas(&self, dataset: DatasetId) {
        if self.0.is_proactive {
            self.0.restore(dataset).await;
        }
    }

    /// How much of `dataset` is stored.
    pub fn usage(&self, dataset: DatasetId) -> StorageUsage {
        let mut usage = StorageUsage::default();
        for (_, block) in lock(&self.0.blocks).of(dataset) {
            usage.partitions += 1;
            usage.partitions_in_memory += usize::from(block.memory.is_some());
            usage.memory_bytes += block.memory.as_ref().map_or(0, |memory| memory.lease.bytes() as u64);
            for copy in &block.copies {
                let is_local = self.0.stores.is_local(copy.store);
                *if is_local { &mut usage.disk_bytes } else { &mut usage.replica_bytes } += copy.file.bytes;
            }
        }
        usage
    }

    /// Forgets the blocks of `dataset`, and deletes their files.
    pub async fn remove(&self, dataset: DatasetId) -> Result<()> {
        let copies = {
            let blocks = &mut *lock(&self.0.blocks);
            let ids: Vec<_> = blocks.of(dataset).map(|(id, _)| *id).collect();
            ids.into_iter().filter_map(|id| blocks.remove(id)).flat_map(|block| block.copies).collect()
        };
        self.0.delete_copies(copies).await
    }

    /// Forgets all blocks, and deletes all that it has in replica stores. Local files also go when it is dropped.
    pub async fn clear(&self) -> Result<()> {
        let datasets: BTreeSet<_> = lock(&self.0.blocks).stored.keys().map(|id| id.dataset).collect();
        for dataset in datasets {
            self.remove(dataset).await?;
        }
        for folder in self.0.stores.replica_folders() {
            folder.delete(&Vec::from_iter(folder.list().await?.into_iter().map(|(name, _)| name))).await?;
        }
        Ok(())
    }

    /// Fails unless there are stores for all of the level's copies.
    #[doc(hidden)]
    pub fn check(&self, level: StorageLevel) -> Result<()> {
        let stores = self.0.stores.replica_store_count();
        if level.copies > stores + 1 {
            let message = format!(
                "{} copies need {} replica stores, and there are {stores}",
                level.copies,
                level.copies - 1
            );
            return Err(Error::invalid_argument(message).with_hint("name more in `replica_stores`"));
        }
        Ok(())
    }

    #[doc(hidden)]
    pub fn scratch(&self) -> &Arc<Scratch> {
        &self.0.scratch
    }
}

impl Shared {
    fn turn_at(&self, id: BlockId) -> Arc<AsyncMutex<()>> {
        let mut computing = lock(&self.computing);
        computing.retain(|_, turn| turn.strong_count() > 0);
        let turn = computing.get(&id).and_then(Weak::upgrade).unwrap_or_default();
        computing.insert(id, Arc::downgrade(&turn));
        turn
    }

    /// Stores `rows` as far as `level` allows, and returns them.
    async fn store(
        self: &Arc<Self>,
        id: BlockId,
        level: StorageLevel,
        schema: SchemaRef,
        rows: Rows,
        task: &TaskContext,
    ) -> Result<BatchStream> {
        let grow = |lease: &mut Lease, bytes: usize| {
            while !lease.try_grow(bytes) {
                if !self.evict(bytes, Some(id.dataset)) {
                    return false;
                }
            }
            true
        };
        let lease = self.memory.lease(Arc::new(SparePool(self.pool.clone())));
        let unrolled = match level.memory {
            Some(form) => rows.unroll(form, &schema, lease, grow).await?,
            None => Unrolled::TooLarge(rows),
        };
        let (memory, copies) = match unrolled {
            Unrolled::Fitted(memory) => (Some(Arc::new(memory)), Vec::new()),
            Unrolled::TooLarge(rows) if !level.uses_disk && level.copies == 1 => {
                return Ok(rows.into_batches(&schema));
            }
            Unrolled::TooLarge(rows) => (
                None,
                vec![self.write_copy(id, self.stores.local_for(id), rows.into_chunks(&schema)?).await?],
            ),
        };
        let mut block = Block { level, schema, memory, copies };
        let pin = {
            let blocks = &mut *lock(&self.blocks);
            blocks.insert(id, block.clone());
            Pin::new(self, blocks, id, task)
        };
        self.replicate(id).await;
        block = lock(&self.blocks).stored.get(&id).cloned().unwrap_or(block);
        Ok(self.clone().read(id, block, pin))
    }
}
