//! The shuffle manager that ships.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex};

use overhand_sdk::{BatchStream, Error, ErrorKind, Result, async_trait};

use super::choose_writer;
use crate::sync::lock;
use crate::writer::MapWriter;
use crate::{
    BlockStoreShuffleReader, IndexShuffleBlockResolver, MapId, ReadRange, ShuffleBlockResolver,
    ShuffleCompression, ShuffleConfig, ShuffleDependency, ShuffleHandle, ShuffleId, ShuffleManager,
    ShuffleStorage, ShuffleWriter, TaskContext,
};

/// Spark's sort shuffle: each map leaves one data file, ordered by partition, and one index.
///
/// It spawns nothing and needs no particular runtime. The [crate docs](crate) have an example.
#[derive(Debug)]
pub struct SortShuffleManager {
    config: ShuffleConfig,
    resolver: Arc<IndexShuffleBlockResolver>,
    shuffles: Arc<Shuffles>,
}

/// `None` once stopped.
#[derive(Debug)]
struct Shuffles(Mutex<Option<HashMap<ShuffleId, ShuffleHandle>>>);

impl Shuffles {
    /// A handle from before an id was unregistered and used again must not reach the new files.
    fn check(&self, shuffle: &ShuffleHandle) -> Result<()> {
        match lock(&self.0).as_ref().ok_or_else(stopped)?.get(&shuffle.id()) {
            Some(registered) if Arc::ptr_eq(&registered.0, &shuffle.0) => Ok(()),
            _ => Err(Error::invalid_argument(format!(
                "shuffle {} is not registered with this manager",
                shuffle.id()
            ))),
        }
    }
}

fn stopped() -> Error {
    Error::invalid_argument("the shuffle manager has been stopped")
}

impl SortShuffleManager {
    /// Starts a manager, and makes its folders.
    pub fn new(config: ShuffleConfig) -> Result<Self> {
        Ok(Self {
            resolver: Arc::new(IndexShuffleBlockResolver::new(
                &config.scratch,
                &config.storage,
                config.run_id,
            )?),
            config,
            shuffles: Arc::new(Shuffles(Mutex::new(Some(HashMap::new())))),
        })
    }

    /// Its [`block_resolver`](ShuffleManager::block_resolver), which also knows the files' paths.
    pub fn index_resolver(&self) -> Arc<IndexShuffleBlockResolver> {
        self.resolver.clone()
    }
}

#[async_trait]
impl ShuffleManager for SortShuffleManager {
    fn register_shuffle(
        &self,
        id: ShuffleId,
        maps: u32,
        dependency: ShuffleDependency,
    ) -> Result<ShuffleHandle> {
        let choice = choose_writer(&dependency, &self.config)?;
        let compression = match (self.config.compression, &self.config.storage) {
            (ShuffleCompression::Auto, storage) if !matches!(storage, ShuffleStorage::Scratch) => {
                ShuffleCompression::Size
            }
            (chosen, _) => chosen,
        };
        let handle = ShuffleHandle::with_compression(id, maps, dependency, choice, compression)?;
        match lock(&self.shuffles.0).as_mut().ok_or_else(stopped)?.entry(id) {
            Entry::Vacant(vacant) => Ok(vacant.insert(handle).clone()),
            Entry::Occupied(_) => {
                Err(Error::new(ErrorKind::AlreadyExists, format!("shuffle {id} is already registered"))
                    .with_hint("use another id, or unregister it first"))
            }
        }
    }

    fn writer(
        &self,
        shuffle: &ShuffleHandle,
        map: MapId,
        task: &TaskContext,
    ) -> Result<Box<dyn ShuffleWriter>> {
        self.shuffles.check(shuffle)?;
        shuffle.start_map(map)?;
        let (shuffles, handle) = (self.shuffles.clone(), shuffle.clone());
        let is_registered = Box::new(move || shuffles.check(&handle));
        Ok(Box::new(MapWriter::new(shuffle, map, task, self.resolver.clone(), is_registered)?))
    }

    fn reader(&self, shuffle: &ShuffleHandle, range: ReadRange, task: &TaskContext) -> Result<BatchStream> {
        self.shuffles.check(shuffle)?;
        Ok(BlockStoreShuffleReader::new(shuffle, range, task, self.resolver.clone())?.read())
    }

    async fn unregister_shuffle(&self, id: ShuffleId) -> Result<bool> {
        let was_registered =
            lock(&self.shuffles.0).as_mut().and_then(|shuffles| shuffles.remove(&id)).is_some();
        self.resolver.remove(id).await?;
        Ok(was_registered)
    }

    fn block_resolver(&self) -> Arc<dyn ShuffleBlockResolver> {
        self.resolver.clone()
    }

    async fn stop(&self) -> Result<()> {
        let shuffles = lock(&self.shuffles.0).take().unwrap_or_default();
        for id in shuffles.into_keys().filter(|_| !self.resolver.is_shared()) {
            self.resolver.remove(id).await?;
        }
        self.resolver.scratch.remove()
    }
}
