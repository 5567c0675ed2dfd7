//! Setting up a session.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Mutex};

use overhand_sdk::random_id;
use overhand_sdk::{Error, Registry, Result};
use overhand_shuffle_core::internal::Scratch;
use overhand_shuffle_core::{
    MemoryBudget, MemoryPool, Serializer, ShuffleCompression, ShuffleConfig, ShuffleManager, ShuffleStorage,
    SortShuffleManager, TaskContext,
};
use overhand_shuffle_storage::{BlockManager, Checkpoints, Place, StorageConfig, TopologyMapper};

use super::workspace::{Workspace, max_tasks};
use super::{Session, Shared};
use crate::threads::MAX_THREADS;

/// As Spark's `task.maxFailures`.
const DEFAULT_ATTEMPTS: u32 = 4;
const DEFAULT_MEMORY: usize = 1 << 30;
/// A table is one batch, whose offsets have 32 bits.
const MAX_BROADCAST: usize = 512 << 20;

/// Sets up a [`Session`].
#[derive(Debug)]
#[must_use]
pub struct SessionBuilder {
    registry: Registry,
    memory: usize,
    pool: Option<Arc<dyn MemoryPool>>,
    threads: Option<usize>,
    config: ShuffleConfig,
    manager: Option<Arc<dyn ShuffleManager>>,
    serializer: Serializer,
    storage: StorageConfig,
    attempts: u32,
    history: Option<PathBuf>,
    broadcast_limit: Option<usize>,
}

impl Session {
    /// A session with default settings: 1 GiB of memory, all cores, and the system's temporary folder.
    pub fn new(registry: Registry) -> Result<Self> {
        Self::builder(registry).build()
    }

    /// Starts from the default settings. `registry` holds the sources that it can read and write.
    pub fn builder(registry: Registry) -> SessionBuilder {
        SessionBuilder {
            registry,
            memory: DEFAULT_MEMORY,
            pool: None,
            threads: None,
            config: ShuffleConfig::default(),
            manager: None,
            serializer: Serializer::default(),
            storage: StorageConfig::default(),
            attempts: DEFAULT_ATTEMPTS,
            history: None,
            broadcast_limit: None,
        }
    }
}

impl SessionBuilder {
    /// The budget that all shuffles, joins, cached blocks, readers and encoders share, in bytes.
    pub fn memory(self, bytes: usize) -> Self {
        Self { memory: bytes, ..self }
    }

    /// Shuffles, joins and cached blocks draw on `pool`, in place of a budget of its own. All else has no limit then.
    pub fn memory_pool(self, pool: impl MemoryPool + 'static) -> Self {
        Self { pool: Some(Arc::new(pool)), ..self }
    }

    /// How many tasks of a job run at once, if the budget has room: 80 MiB for each after the second.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// The folders for shuffle files, spills, cached blocks and local checkpoints.
    pub fn scratch(self, folders: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self { config: self.config.with_scratch(folders), ..self }
    }

    /// Where shuffles keep their output. By default that is the scratch folders. In a shared place
    /// the session takes a folder of its own, so that it never meets another run's output.
    pub fn storage(self, storage: ShuffleStorage) -> Self {
        let config = match storage {
            ShuffleStorage::SharedFolder(folder) => match self.config.with_scratch([folder]) {
                config if config.compression == ShuffleCompression::Auto => {
                    config.with_compression(ShuffleCompression::Size)
                }
                config => config,
            },
            ShuffleStorage::ObjectStore(store, folder) => {
                let own = folder.join(format!("overhand-{:016x}", random_id()));
                self.config.with_storage(ShuffleStorage::ObjectStore(store, own))
            }
            private => self.config.with_storage(private),
        };
        Self { config, ..self }
    }

    /// The most bytes that a job holds of its joins' small sides, in place of shuffling the large ones.
    /// By default it is an eighth of the budget, and it is never over 512 MiB. With 0, every join shuffles both.
    pub fn broadcast_limit(self, bytes: usize) -> Self {
        Self { broadcast_limit: Some(bytes), ..self }
    }

    /// How shuffles store their rows.
    pub fn serializer(self, serializer: Serializer) -> Self {
        Self { serializer, ..self }
    }

    /// Whether shuffles favour speed or size.
    pub fn shuffle_compression(self, compression: ShuffleCompression) -> Self {
        Self { config: self.config.with_compression(compression), ..self }
    }

    /// Shuffles through `manager`, in place of a [`SortShuffleManager`] of its own. The session
    /// numbers its shuffles from 0.
    pub fn shuffle_manager(self, manager: Arc<dyn ShuffleManager>) -> Self {
        Self { manager: Some(manager), ..self }
    }

    /// How often a task may run before its job fails, and how often the same rows may be lost: 4 by default.
    pub fn attempts(self, attempts: u32) -> Self {
        Self { attempts: attempts.max(1), ..self }
    }

    /// Has each job write an event log in `folder`. [`History`](crate::History) reads them.
    pub fn history(self, folder: impl Into<PathBuf>) -> Self {
        Self { history: Some(folder.into()), ..self }
    }

    /// The folders and URLs that take the replicas of [`replicated`](overhand_shuffle_storage::StorageLevel::replicated) levels.
    pub fn replica_stores(mut self, stores: impl IntoIterator<Item = impl Into<Place>>) -> Self {
        self.storage.replica_stores = stores.into_iter().map(Into::into).collect();
        self
    }

    /// Sets [`StorageConfig::topology`].
    pub fn topology(mut self, mapper: impl TopologyMapper + 'static) -> Self {
        self.storage.topology = Arc::new(mapper);
        self
    }

    /// Sets [`StorageConfig::proactive_replication`].
    pub fn proactive_replication(mut self, is_on: bool) -> Self {
        self.storage.proactive_replication = is_on;
        self
    }

    /// Sets [`StorageConfig::fail_on_pin_leak`].
    pub fn fail_on_pin_leak(mut self, is_on: bool) -> Self {
        self.storage.fail_on_pin_leak = is_on;
        self
    }

    /// Checks the settings, and makes the scratch folders.
    pub fn build(mut self) -> Result<Session> {
        let cores = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let threads = self.threads.unwrap_or_else(cores);
        if !(1..=MAX_THREADS).contains(&threads) && self.threads.is_some() {
            return Err(Error::invalid_argument(format!("cannot run on {threads} threads"))
                .with_hint(format!("give 1 to {}", MAX_THREADS)));
        }
        let threads = threads.min(MAX_THREADS);
        let (pool, budget) = match self.pool {
            Some(pool) => (pool, None),
            None => {
                let budget =
                    MemoryBudget::new(self.memory)?.shared_by_at_least(threads.min(max_tasks(self.memory)));
                (Arc::new(budget.clone()) as _, Some(budget))
            }
        };
        self.history.iter().try_for_each(|folder| crate::history::check_is_local(folder))?;
        self.storage.scratch = self.config.scratch.clone();
        let (scratch, manager) = match self.manager {
            Some(manager) => (Arc::new(Scratch::private(&self.storage.scratch)?), manager),
            None => {
                let own = SortShuffleManager::new(self.config)?;
                (own.index_resolver().scratch.clone(), Arc::new(own) as _)
            }
        };
        let blocks = BlockManager::within(scratch, &self.storage, pool, &self.registry)?;
        let checkpoints = Checkpoints::new(&self.registry);
        Ok(Session(Arc::new(Shared {
            registry: self.registry.with(checkpoints),
            manager,
            serializer: self.serializer,
            threads,
            workspace: budget
                .map(|budget| Workspace::new(budget.limit(), blocks.evicting(budget.set_aside()))),
            root: TaskContext::new(blocks.task_pool()),
            progress: Mutex::default(),
            blocks,
            scratch: self.storage.scratch,
            attempts: self.attempts,
            history: self.history,
            broadcast_limit: self.broadcast_limit.unwrap_or(self.memory / 8).min(MAX_BROADCAST),
            next_shuffle: AtomicU32::new(0),
            next_dataset: AtomicU32::new(0),
            stored: Mutex::default(),
            runtime: Mutex::default(),
        })))
    }
}
