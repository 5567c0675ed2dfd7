//! `SortShuffleManager`, as an engine uses it.

mod adaptive;
mod aggregates;
mod codec;
mod compression;
mod engines;
mod failures;
mod files;
mod partitioners;
mod pitfalls;
mod property;
mod runs;
#[cfg(feature = "all-crates")]
mod spark;
mod storage;

use std::sync::{Arc, Mutex};

use overhand_shuffle::arrow::array::{Int64Array, RecordBatch, StringArray};
use overhand_shuffle::futures::TryStreamExt;
use overhand_shuffle::futures::executor::block_on;
use overhand_shuffle::*;
use tempfile::TempDir;

use crate::support::{batch, files_in};

const WRITERS: [HandleKind; 3] = [HandleKind::BypassMergeSort, HandleKind::Serialized, HandleKind::Base];

/// Every writer with every serializer that it can write.
const SETUPS: [(HandleKind, Serializer); 5] = [
    (HandleKind::BypassMergeSort, Serializer::Packed),
    (HandleKind::BypassMergeSort, Serializer::ArrowIpc),
    (HandleKind::Serialized, Serializer::Packed),
    (HandleKind::Base, Serializer::Packed),
    (HandleKind::Base, Serializer::ArrowIpc),
];

/// An engine's own pool, which refuses a share of all requests.
#[derive(Debug, Clone)]
struct Stingy {
    refused: f64,
    random: Arc<Mutex<fastrand::Rng>>,
}

impl Stingy {
    fn task(refused: f64, seed: u64) -> TaskContext {
        TaskContext::new(Self { refused, random: Arc::new(fastrand::Rng::with_seed(seed).into()) })
    }
}

impl MemoryPool for Stingy {
    fn reserve(&self, _consumer: &str) -> Box<dyn Reservation> {
        Box::new(self.clone())
    }
}

impl Reservation for Stingy {
    fn try_resize(&mut self, bytes: usize) -> bool {
        bytes == 0 || self.random.lock().unwrap().f64() >= self.refused
    }
}

/// One registered shuffle, with its manager and scratch folder.
struct Rig {
    manager: SortShuffleManager,
    shuffle: ShuffleHandle,
    task: TaskContext,
    scratch: TempDir,
}

impl Rig {
    fn new(dependency: ShuffleDependency, maps: usize, writer: Option<HandleKind>) -> Self {
        let mut config = ShuffleConfig::default();
        config.forced_writer = writer;
        Self::configured(dependency, maps, config)
    }

    fn configured(dependency: ShuffleDependency, maps: usize, config: ShuffleConfig) -> Self {
        let scratch = TempDir::new().unwrap();
        let manager = SortShuffleManager::new(config.with_scratch([scratch.path()])).unwrap();
        let shuffle = manager.register_shuffle(ShuffleId(7), maps as u32, dependency).unwrap();
        Self { manager, shuffle, task: Stingy::task(0.0, 0), scratch }
    }

    fn with_task(self, task: TaskContext) -> Self {
        Self { task, ..self }
    }

    fn write(&self, map: u32, batches: impl IntoIterator<Item = RecordBatch>) -> Result<MapStatus> {
        let mut writer = self.manager.writer(&self.shuffle, MapId(map), &self.task)?;
        batches.into_iter().try_for_each(|batch| block_on(writer.write(&batch)))?;
        block_on(writer.finish())
    }

    fn write_all(&self, maps: &[Vec<RecordBatch>]) -> Vec<MapStatus> {
        maps.iter().zip(0..).map(|(batches, map)| self.write(map, batches.clone()).unwrap()).collect()
    }

    fn stream(&self, range: impl Into<ReadRange>) -> Result<BatchStream> {
        self.manager.reader(&self.shuffle, range.into(), &self.task)
    }

    fn read(&self, range: impl Into<ReadRange>) -> Result<Vec<RecordBatch>> {
        block_on(self.stream(range)?.try_collect())
    }

    fn everything(&self) -> ReadRange {
        ReadRange::partitions(0..self.shuffle.partitions())
    }

    fn read_each(&self) -> Vec<Vec<RecordBatch>> {
        (0..self.shuffle.partitions()).map(|partition| self.read(PartitionId(partition)).unwrap()).collect()
    }

    fn data_file(&self, map: u32) -> std::path::PathBuf {
        self.manager.index_resolver().data_file(self.shuffle.id(), MapId(map))
    }

    fn index_file(&self, map: u32) -> std::path::PathBuf {
        self.manager.index_resolver().index_file(self.shuffle.id(), MapId(map))
    }

    fn files(&self) -> Vec<String> {
        files_in(self.scratch.path()).iter().map(|path| path.rsplit('/').next().unwrap().to_owned()).collect()
    }
}

/// Rows with `key` from `keys`, and a `text` made of it.
fn numbered(keys: std::ops::Range<i64>) -> RecordBatch {
    batch!(
        "key" => Int64Array::from_iter_values(keys.clone()),
        "text" => StringArray::from_iter_values(keys.map(|key| format!("row number {key}"))),
    )
}

fn by_key(like: &RecordBatch, partitions: u32) -> ShuffleDependency {
    ShuffleDependency::new(like.schema(), HashPartitioner::new(["key"], partitions))
}
