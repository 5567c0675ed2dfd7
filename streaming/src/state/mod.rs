//! A query's state: a fixed number of partitions, each with its stores. The checkpoint holds their runs as
//! packed blocks. A batch adds its own runs, and now and then one that a compaction has made.

mod entries;
mod filter;
mod memory;
mod merge;
mod run;
mod store;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::{Error, Folder, JobId, Result};
use overhand_shuffle::{PackedDecoder, PackedEncoder, PartitionId};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, MutexGuard};

pub use entries::{Entries, Key};
pub use memory::StateMemory;
use run::{Body, Run, RunWriter};
pub use store::{Retention, Store};

pub(crate) const STATE_FOLDER: &str = "state";
/// The cure for a damaged checkpoint. A new one over the old output would add its rows again.
pub(crate) const RESTORE: &str = "restore the checkpoint, or start with a new one and a new output";
const CHUNK_BYTES: u64 = 4 << 20;
/// A larger run has a file of its own, so that no small one keeps it from being deleted.
const MAX_SHARED_BYTES: u64 = 1 << 20;

/// Where a run is in the checkpoint.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredRun {
    file: String,
    start: u64,
    pub(crate) bytes: u64,
    pub(crate) rows: u64,
}

impl StoredRun {
    pub(crate) fn path(&self) -> String {
        format!("{STATE_FOLDER}/{}", self.file)
    }
}

/// The types of a store's columns, as a checkpoint notes them.
pub(crate) fn describe(payload: &SchemaRef) -> String {
    let stored = entries::stored_schema(payload);
    Vec::from_iter(stored.fields().iter().map(|field| overhand_sdk::type_name(field.data_type()))).join(", ")
}

fn new_name(batch: u64) -> String {
    format!("{batch}-{}", JobId::random())
}

/// A path in the checkpoint for a passing file of `batch`. If a crash leaves it, a later batch deletes it.
pub fn new_state_file(batch: u64) -> String {
    format!("{STATE_FOLDER}/{}", new_name(batch))
}

/// The stores of some of a query's partitions. Clones share them.
#[derive(Clone)]
pub struct Stores {
    all: Arc<[Mutex<Store>]>,
    partitions: usize,
    held: Range<usize>,
}

impl Stores {
    /// How many partitions the state has.
    pub fn partitions(&self) -> usize {
        self.partitions
    }

    /// Those that are here.
    pub fn held(&self) -> Range<usize> {
        self.held.clone()
    }

    /// Store number `store` of a partition that is here.
    pub async fn lock(&self, partition: usize, store: usize) -> MutexGuard<'_, Store> {
        self.all[(partition - self.held.start) * (self.all.len() / self.held.len()) + store].lock().await
    }

    /// The stores of the partitions `held`, as `stored` describes them. That is empty for a new query.
    pub async fn load(
        folder: &dyn Folder,
        layouts: &[(SchemaRef, Retention)],
        (held, partitions): (Range<usize>, usize),
        memory: &Arc<StateMemory>,
        stored: &[Vec<StoredRun>],
    ) -> Result<Self> {
        let mut all = Vec::new();
        for (payload, retention) in held.clone().flat_map(|_| layouts) {
            let mut store = Store::new(payload, *retention, memory.clone());
            for run in stored.get(all.len()).into_iter().flatten() {
                let loaded =
                    load_run(folder, &store, run).await.map_err(|error| match error.is_retryable() {
                        true => error,
                        false => error.at(format_args!("{folder}/{}", run.path())).with_hint(RESTORE),
                    });
                store.runs.push(loaded?);
            }
            all.push(Mutex::new(store));
        }
        Ok(Self { all: all.into(), partitions, held })
    }

    /// Writes the runs that the checkpoint lacks, and says where all of them are.
    pub async fn save(&self, folder: &dyn Folder, batch: u64) -> Result<Vec<Vec<StoredRun>>> {
        let (shared_name, mut shared, mut shared_bytes, mut saved) = (new_name(batch), None, 0, Vec::new());
        for store in &*self.all {
            let (store, mut runs) = (store.lock().await, Vec::new());
            for run in &store.runs {
                if run.stored.get().is_none() {
                    let (mut chunks, bytes) = chunks_of(run, &store.schema)?;
                    let mut own = None;
                    let (name, start, file) = match bytes > MAX_SHARED_BYTES {
                        true => (new_name(batch), 0, &mut own),
                        false => (shared_name.clone(), shared_bytes, &mut shared),
                    };
                    shared_bytes += if name == shared_name { bytes } else { 0 };
                    let file = match file {
                        Some(file) => file,
                        none => none.insert(folder.create(&format!("{STATE_FOLDER}/{name}")).await?),
                    };
                    while let Some(chunk) = chunks.next().transpose()? {
                        file.write(chunk.into()).await?;
                    }
                    if let Some(own) = own {
                        own.finish().await?;
                    }
                    run.stored.get_or_init(|| (name, start, bytes));
                }
                runs.extend(run.stored.get().cloned().map(|(file, start, bytes)| StoredRun {
                    file,
                    start,
                    bytes,
                    rows: run.rows,
                }));
            }
            saved.push(runs);
        }
        if let Some(shared) = shared {
            shared.finish().await?;
        }
        Ok(saved)
    }
}

type Chunks<'a> = Box<dyn Iterator<Item = Result<Vec<u8>>> + Send + 'a>;

/// A run's packed blocks, and their length.
fn chunks_of<'a>(run: &'a Run, schema: &SchemaRef) -> Result<(Chunks<'a>, u64)> {
    match &run.body {
        Body::Memory(pages) => {
            let mut bytes = Vec::new();
            let size = PackedEncoder::new(schema)?.encode(
                PartitionId(0),
                pages.iter().map(|page| &page.batch),
                &mut bytes,
            )?;
            Ok((Box::new(std::iter::once(Ok(bytes))), size.bytes))
        }
        Body::Disk { file, starts, .. } => {
            let len = starts.last().copied().unwrap_or(0);
            let read = move |start: u64| {
                let mut chunk = vec![0; CHUNK_BYTES.min(len - start) as usize];
                Ok(file.read_exact_at(&mut chunk, start).map(|()| chunk)?)
            };
            Ok((Box::new((0..len).step_by(CHUNK_BYTES as usize).map(read)), len))
        }
    }
}

async fn load_run(folder: &dyn Folder, store: &Store, stored: &StoredRun) -> Result<Arc<Run>> {
    let (mut decoder, mut writer) =
        (PackedDecoder::new(&store.schema)?, RunWriter::new(&store.schema, &store.memory, stored.rows));
    let end = stored.start + stored.bytes;
    for start in (stored.start..end).step_by(CHUNK_BYTES as usize) {
        decoder.push(folder.read(&stored.path(), Some(start..end.min(start + CHUNK_BYTES))).await?)?;
        while let Some(batch) = decoder.next_batch()? {
            writer.push(Entries::of(batch))?;
        }
    }
    decoder.finish()?;
    let run = writer
        .finish()?
        .filter(|run| run.rows == stored.rows)
        .ok_or_else(|| Error::invalid_data("this file of state is cut off"))?;
    run.stored.get_or_init(|| (stored.file.clone(), stored.start, stored.bytes));
    Ok(run)
}
