//! The sources, memory, threads and scratch space that datasets share.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use overhand_sdk::{Error, Input, Registry, Result, Table};

use super::{Dataset, Progress};
use crate::sync::lock;
use crate::{
    MemoryBudget, MemoryPool, Serializer, ShuffleConfig, ShuffleId, ShuffleManager, ShuffleStorage,
    SortShuffleManager, TaskContext,
};

const DEFAULT_MEMORY: usize = 1 << 30;

/// Where datasets come from and run. Clones share everything.
#[derive(Debug, Clone)]
pub struct Session(pub(super) Arc<Shared>);

#[derive(Debug)]
pub(super) struct Shared {
    pub(super) registry: Registry,
    pub(super) manager: Arc<dyn ShuffleManager>,
    pub(super) serializer: Serializer,
    pub(super) threads: usize,
    /// The parent of every job's tasks.
    pub(super) root: TaskContext,
    pub(super) progress: Mutex<Option<super::job::StageProgress>>,
    next_shuffle: AtomicU32,
}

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
        }
    }

    /// Opens a file, folder, glob or URL. Only its schema is read now.
    pub async fn read(&self, input: impl Into<Input>) -> Result<Dataset> {
        let input = input.into();
        let names: Vec<String> = input.locations().map(ToString::to_string).collect();
        let table = self.0.registry.open(input).await?;
        Ok(Dataset::of_table(self, table, names.join(", ")))
    }

    /// The rows of `table`.
    pub fn table(&self, table: Table) -> Dataset {
        Dataset::of_table(self, table, "a table".to_owned())
    }

    /// How far the latest stage has come, while one is running.
    pub fn progress(&self) -> Option<Progress> {
        lock(&self.0.progress).as_ref().map(|stage| stage.snapshot())
    }

    /// Cancels every job of this session, now and later. Each cleans up before it returns.
    pub fn cancel(&self) {
        self.0.root.cancel();
    }

    pub(super) fn next_shuffle_id(&self) -> ShuffleId {
        ShuffleId(self.0.next_shuffle.fetch_add(1, Ordering::Relaxed))
    }
}

impl SessionBuilder {
    /// The budget that all shuffle writers and readers share, in bytes.
    pub fn memory(self, bytes: usize) -> Self {
        Self { memory: bytes, ..self }
    }

    /// Draws on `pool`, in place of a budget of its own.
    pub fn memory_pool(self, pool: impl MemoryPool + 'static) -> Self {
        Self { pool: Some(Arc::new(pool)), ..self }
    }

    /// How many tasks of a job run at once.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// The folders for shuffle files and spills.
    pub fn scratch(self, folders: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self { config: self.config.with_scratch(folders), ..self }
    }

    /// Where shuffles keep their output. By default that is the scratch folders. In a shared place
    /// the session takes a folder of its own, so that it never meets another run's output.
    pub fn storage(self, storage: ShuffleStorage) -> Self {
        let config = match storage {
            ShuffleStorage::SharedFolder(folder) => self.config.with_scratch([folder]),
            ShuffleStorage::ObjectStore(store, folder) => {
                let own = folder.join(format!("overhand-{:016x}", crate::scratch::random_id()));
                self.config.with_storage(ShuffleStorage::ObjectStore(store, own))
            }
            private => self.config.with_storage(private),
        };
        Self { config, ..self }
    }

    /// How shuffles store their rows.
    pub fn serializer(self, serializer: Serializer) -> Self {
        Self { serializer, ..self }
    }

    /// Shuffles through `manager`, in place of a [`SortShuffleManager`] of its own. The session
    /// numbers its shuffles from 0.
    pub fn shuffle_manager(self, manager: Arc<dyn ShuffleManager>) -> Self {
        Self { manager: Some(manager), ..self }
    }

    /// Checks the settings, and makes the scratch folders.
    pub fn build(self) -> Result<Session> {
        let cores = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let threads = self.threads.unwrap_or_else(cores);
        if !(1..=super::job::MOST_THREADS).contains(&threads) && self.threads.is_some() {
            return Err(Error::invalid_argument(format!("cannot run on {threads} threads"))
                .with_hint(format!("give 1 to {}", super::job::MOST_THREADS)));
        }
        let threads = threads.min(super::job::MOST_THREADS);
        let root = match self.pool {
            Some(pool) => TaskContext::new(pool),
            None => TaskContext::new(MemoryBudget::new(self.memory)?.shared_by_at_least(threads)),
        };
        let manager = match self.manager {
            Some(manager) => manager,
            None => Arc::new(SortShuffleManager::new(self.config)?),
        };
        Ok(Session(Arc::new(Shared {
            registry: self.registry,
            manager,
            serializer: self.serializer,
            threads,
            root,
            progress: Mutex::default(),
            next_shuffle: AtomicU32::new(0),
        })))
    }
}
