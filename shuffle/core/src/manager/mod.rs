//! The entry point for engines: Spark's six shuffle operations.

mod choice;
mod sort;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use overhand_sdk::{BatchStream, Error, Result, async_trait};

pub use choice::choose_writer;
pub use sort::SortShuffleManager;

use crate::{
    HandleKind, MapId, MapStatus, ReadRange, ShuffleBlockResolver, ShuffleCompression, ShuffleDependency,
    ShuffleHandle, ShuffleId, ShuffleStorage, ShuffleWriter, TaskContext,
};

/// Moves rows from map tasks to partitions. [`SortShuffleManager`] is the one that ships.
#[async_trait]
pub trait ShuffleManager: Send + Sync + fmt::Debug {
    /// Declares a shuffle that maps `0..maps` will write, and chooses its writer. `maps` may be
    /// [`ShuffleHandle::UNCOUNTED`].
    fn register_shuffle(
        &self,
        id: ShuffleId,
        maps: u32,
        dependency: ShuffleDependency,
    ) -> Result<ShuffleHandle>;

    /// A writer for one attempt at one map.
    fn writer(
        &self,
        shuffle: &ShuffleHandle,
        map: MapId,
        task: &TaskContext,
    ) -> Result<Box<dyn ShuffleWriter>>;

    /// The rows of `range`. A map that has not committed is an error, never a gap.
    fn reader(&self, shuffle: &ShuffleHandle, range: ReadRange, task: &TaskContext) -> Result<BatchStream>;

    /// Removes a shuffle's output. Returns whether it was registered.
    async fn unregister_shuffle(&self, id: ShuffleId) -> Result<bool>;

    /// The source of stored bytes, for an engine that serves them to other machines.
    fn block_resolver(&self) -> Arc<dyn ShuffleBlockResolver>;

    /// Unregisters every shuffle, and takes no more.
    async fn stop(&self) -> Result<()>;
}

/// Writes all of `batches` as one map. The short way to use [`ShuffleManager::writer`].
pub async fn write_map(
    manager: &dyn ShuffleManager,
    shuffle: &ShuffleHandle,
    map: MapId,
    task: &TaskContext,
    mut batches: BatchStream,
) -> Result<MapStatus> {
    use overhand_sdk::futures::TryStreamExt;
    let mut writer = manager.writer(shuffle, map, task)?;
    while let Some(batch) = batches.try_next().await? {
        writer.write(&batch).await?;
    }
    drop(batches);
    writer.finish().await
}

/// How a manager is set up. Start from `default()`.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ShuffleConfig {
    /// The folders for shuffle files and spills, which share the load. The manager makes a private
    /// folder in each. Those go when it does, or, after a crash, when the next one starts.
    pub scratch: Vec<PathBuf>,
    /// Where map outputs go.
    pub storage: ShuffleStorage,
    /// Tells one run of a job from all others that use the same shared storage. Give all of its processes the
    /// same one. Its outputs then lie in a folder of their own, and the first valid attempt at a map stands,
    /// whatever its rows. Without it, an attempt fails where another manager has stored other rows for its map.
    pub run_id: Option<u64>,
    /// The most partitions for which the bypass writer is chosen: 200, as in Spark.
    pub bypass_merge_threshold: u32,
    /// Uses this writer in place of Spark's choice. A shuffle that it cannot write is refused.
    pub forced_writer: Option<HandleKind>,
    /// Whether writers favour speed or size. Choose size if you send their output to other machines.
    pub compression: ShuffleCompression,
}

impl Default for ShuffleConfig {
    fn default() -> Self {
        Self {
            scratch: vec![std::env::temp_dir()],
            storage: ShuffleStorage::Scratch,
            run_id: None,
            bypass_merge_threshold: 200,
            forced_writer: None,
            compression: ShuffleCompression::Auto,
        }
    }
}

impl ShuffleConfig {
    /// Sets [`scratch`](Self::scratch). By default that is the system's temporary folder.
    #[must_use]
    pub fn with_scratch(self, folders: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self { scratch: folders.into_iter().map(Into::into).collect(), ..self }
    }

    /// Sets [`storage`](Self::storage).
    #[must_use]
    pub fn with_storage(self, storage: ShuffleStorage) -> Self {
        Self { storage, ..self }
    }

    /// Sets [`compression`](Self::compression).
    #[must_use]
    pub fn with_compression(self, compression: ShuffleCompression) -> Self {
        Self { compression, ..self }
    }

    /// Sets [`run_id`](Self::run_id).
    #[must_use]
    pub fn with_run_id(self, run_id: u64) -> Self {
        Self { run_id: Some(run_id), ..self }
    }

    /// Sets [`bypass_merge_threshold`](Self::bypass_merge_threshold).
    #[must_use]
    pub fn with_bypass_merge_threshold(self, bypass_merge_threshold: u32) -> Self {
        Self { bypass_merge_threshold, ..self }
    }

    /// Sets [`forced_writer`](Self::forced_writer).
    #[must_use]
    pub fn with_forced_writer(self, writer: HandleKind) -> Self {
        Self { forced_writer: Some(writer), ..self }
    }
}

type Factory = Arc<dyn Fn(ShuffleConfig) -> Result<Arc<dyn ShuffleManager>> + Send + Sync>;

/// Finds a manager by name, in any letter case, as `spark.shuffle.manager` does.
///
/// By default `sort` and `tungsten-sort` both give a [`SortShuffleManager`].
#[derive(Clone)]
pub struct ShuffleManagers(BTreeMap<String, Factory>);

impl Default for ShuffleManagers {
    fn default() -> Self {
        let sort = |config| Ok(Arc::new(SortShuffleManager::new(config)?) as Arc<dyn ShuffleManager>);
        Self(BTreeMap::new()).with("sort", sort).with("tungsten-sort", sort)
    }
}

impl ShuffleManagers {
    /// Has `create` make the manager called `name`.
    #[must_use]
    pub fn with(
        mut self,
        name: &str,
        create: impl Fn(ShuffleConfig) -> Result<Arc<dyn ShuffleManager>> + Send + Sync + 'static,
    ) -> Self {
        self.0.insert(name.to_lowercase(), Arc::new(create));
        self
    }

    /// Starts the manager called `name`.
    pub fn create(&self, name: &str, config: ShuffleConfig) -> Result<Arc<dyn ShuffleManager>> {
        let create = self.0.get(&name.to_lowercase()).ok_or_else(|| {
            let known: Vec<&str> = self.0.keys().map(String::as_str).collect();
            Error::invalid_argument(format!("there is no shuffle manager `{name}`"))
                .with_hint(format!("the managers are {}", known.join(", ")))
        })?;
        create(config)
    }
}

impl fmt::Debug for ShuffleManagers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
