//! Committing and finding the outputs of all maps.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use foldhash::HashMap;
use overhand_sdk::{Result, async_trait, futures};

use super::index_file::PageDigest;
use super::open_output::OpenOutput;
use super::output::{FinishedOutput, MapOutput};
use super::remote::Remote;
use super::spool::Spool;
use super::stored::Stored;
use super::{BlockError, IsWanted, ShuffleBlockResolver, ShuffleStorage, local, unless_spoiled};
use crate::block::damaged;
use crate::memory::SharedReservation;
use crate::scratch::{Scratch, io_error};
use crate::sync::lock;
use crate::{MapId, MapStatus, PartitionId, ShuffleHandle, ShuffleId, TaskContext};

/// Each takes two descriptors.
const MAX_OPEN_FILES: usize = 48;
/// Each takes up to 72 KiB.
const MAX_OPEN_OBJECTS: usize = 512;

/// Keeps each map's output as one `shuffle_<id>_<map>_0.data` and one `.index`, as Spark does, or
/// as the same bytes in another [`ShuffleStorage`].
///
/// An attempt commits by renaming, and the first valid one wins. Nothing is synced to disk: a
/// shuffle does not outlive its machine's uptime, and checksums catch what a crash spoils.
#[derive(Debug)]
pub struct IndexShuffleBlockResolver {
    #[doc(hidden)]
    pub scratch: Arc<Scratch>,
    shared_folder: Option<Scratch>,
    memory: Option<SharedReservation>,
    remote: Option<Remote>,
    /// Whether another run may have left outputs under the same names.
    may_meet_other_runs: bool,
    outputs: Mutex<Outputs>,
    committing: futures::lock::Mutex<()>,
}

#[derive(Debug, Default)]
struct Outputs {
    /// Each map that has committed through this resolver.
    committed: HashMap<(ShuffleId, MapId), Arc<[PageDigest]>>,
    in_memory: HashMap<(ShuffleId, MapId), Arc<OpenOutput>>,
    recently_read: HashMap<(ShuffleId, MapId), Arc<OpenOutput>>,
}

/// How a map's commit ended.
pub(crate) enum Committed {
    /// The output that stands is this run's.
    Ours(MapStatus),
    /// Another manager's output stands, and may be another run's.
    Theirs { standing: Attempt, own: Attempt },
}

/// One attempt's output, open for reading.
pub(crate) struct Attempt {
    pub(crate) status: MapStatus,
    pub(crate) blocks: Arc<dyn ShuffleBlockResolver>,
}

impl IndexShuffleBlockResolver {
    pub(crate) fn new(scratch: &[PathBuf], storage: &ShuffleStorage, run_id: Option<u64>) -> Result<Self> {
        let run = run_id.map(|id| format!("run-{id:016x}"));
        let remote = Remote::of(storage, run.as_deref());
        Ok(Self {
            scratch: Arc::new(Scratch::private(scratch)?),
            shared_folder: match storage {
                ShuffleStorage::SharedFolder(folder) => {
                    Some(Scratch::shared(&run.iter().fold(folder.clone(), |folder, run| folder.join(run)))?)
                }
                _ => None,
            },
            memory: matches!(storage, ShuffleStorage::Memory).then(SharedReservation::default),
            may_meet_other_runs: run.is_none()
                && (remote.is_some() || matches!(storage, ShuffleStorage::SharedFolder(_))),
            remote,
            outputs: Mutex::default(),
            committing: futures::lock::Mutex::default(),
        })
    }

    /// Where the map's data file is, once committed to a folder.
    pub fn data_file(&self, shuffle: ShuffleId, map: MapId) -> PathBuf {
        local::data_file(self.folders(), shuffle, map)
    }

    /// Where the map's index file is, once committed to a folder.
    pub fn index_file(&self, shuffle: ShuffleId, map: MapId) -> PathBuf {
        self.data_file(shuffle, map).with_extension("index")
    }

    /// The manager's first private folder. An engine may keep files of its own there: they go when the
    /// manager does, or, after a crash, when the next one starts.
    pub fn private_folder(&self) -> &Path {
        self.scratch.folder(0)
    }

    /// Where outputs go that are files.
    fn folders(&self) -> &Scratch {
        self.shared_folder.as_ref().unwrap_or(&self.scratch)
    }

    /// Whether other processes see its outputs.
    pub(crate) fn is_shared(&self) -> bool {
        self.is_remote() || self.shared_folder.is_some()
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.remote.is_some()
    }

    /// What `write` appends, under temporary names.
    pub(crate) fn stage(
        &self,
        shuffle: &ShuffleHandle,
        map: MapId,
        task: &TaskContext,
        write: impl FnOnce(&mut MapOutput) -> Result<()>,
    ) -> Result<FinishedOutput> {
        let (folder, prefix) =
            (self.folders().folder(map.0 as usize), format!("{}{map}_0.", local::name_prefix(shuffle.id())));
        let spool = || {
            let lease = self.memory.as_ref().map(|memory| memory.lease(task.pool()));
            Spool::new(folder, &prefix, lease).map_err(|error| io_error(error, folder))
        };
        let (mut data, mut index) = (spool()?, spool()?);
        let mut output = MapOutput::new(shuffle, map, &mut data, &mut index);
        write(&mut output)?;
        let (status, digests) = output.finish()?;
        Ok(FinishedOutput { data, index, digests, status })
    }

    /// Publishes `output`, unless a valid one is there.
    pub(crate) async fn commit(
        &self,
        shuffle: &ShuffleHandle,
        output: FinishedOutput,
        is_wanted: IsWanted<'_>,
    ) -> Result<Committed> {
        let (status, map) = (output.status.clone(), output.status.map());
        let is_first_here = !lock(&self.outputs).committed.contains_key(&(shuffle.id(), map));
        // Open files stay readable once a commit that was not needed has removed them.
        let files = match output.data.path().zip(output.index.path()) {
            Some((data, index)) if self.may_meet_other_runs && is_first_here => {
                Some((Stored::file(data.into())?, Stored::file(index.into())?))
            }
            _ => None,
        };
        Ok(match (self.publish(shuffle, output, is_wanted).await?, files) {
            (Some(earlier), Some((data, index))) => {
                let own = OpenOutput::open(data, index, shuffle.partitions()).await?;
                let standing = Attempt { status: earlier, blocks: self.output(shuffle, map).await? };
                self.forget(shuffle, map);
                Committed::Theirs { standing, own: Attempt { status, blocks: Arc::new(own) } }
            }
            (earlier, _) => Committed::Ours(earlier.unwrap_or(status)),
        })
    }

    /// Returns the status of an earlier attempt, if that stands instead.
    async fn publish(
        &self,
        shuffle: &ShuffleHandle,
        output: FinishedOutput,
        is_wanted: IsWanted<'_>,
    ) -> Result<Option<MapStatus>> {
        let (map, key) = (output.status.map(), (shuffle.id(), output.status.map()));
        let standing = || async {
            self.forget(shuffle, map);
            unless_spoiled(async { self.output(shuffle, map).await?.verify(shuffle, map).await }.await)
        };
        if !shuffle.dependency().partitioner.is_repeatable()
            && lock(&self.outputs).committed.contains_key(&key)
        {
            return standing().await?.map(Some).ok_or_else(|| {
                let why = "the map cannot run again, since it might send its rows to other partitions";
                BlockError::wrap(damaged(why), shuffle, map, PartitionId(0))
            });
        }
        if let Some(remote) = &self.remote {
            let earlier = remote.commit(shuffle, output, is_wanted).await;
            self.forget(shuffle, map);
            if matches!(earlier, Ok(None)) {
                lock(&self.outputs).committed.insert(key, Arc::default());
            }
            return earlier;
        }
        let _among_threads = self.committing.lock().await;
        let _among_processes = local::lock_if_shared(self.folders())?;
        is_wanted()?;
        if let Some(first) = standing().await? {
            return Ok(Some(first));
        }
        let digests = output.digests.clone();
        if !(output.data.is_in_memory() && output.index.is_in_memory()) {
            local::publish(self.folders(), shuffle.id(), output)?;
            lock(&self.outputs).in_memory.remove(&key);
        } else if let Some((data, index)) = output.data.into_chunks().zip(output.index.into_chunks()) {
            let kept =
                OpenOutput::open(Stored::memory(data), Stored::memory(index), shuffle.partitions()).await?;
            lock(&self.outputs).in_memory.insert(key, Arc::new(kept));
        }
        lock(&self.outputs).committed.insert(key, digests);
        self.forget(shuffle, map);
        Ok(None)
    }

    /// Removes all that `shuffle` has stored, committed or not.
    pub(crate) async fn remove(&self, shuffle: ShuffleId) -> Result<()> {
        let _no_commit_meanwhile = self.committing.lock().await;
        {
            let Outputs { committed, in_memory, recently_read } = &mut *lock(&self.outputs);
            committed.retain(|(id, _), _| *id != shuffle);
            [in_memory, recently_read]
                .into_iter()
                .for_each(|outputs| outputs.retain(|(id, _), _| *id != shuffle));
        }
        if let Some(remote) = &self.remote {
            remote.remove(shuffle).await?;
        }
        local::remove(self.folders(), shuffle)
    }

    async fn output(&self, shuffle: &ShuffleHandle, map: MapId) -> Result<Arc<OpenOutput>> {
        let key = (shuffle.id(), map);
        {
            let outputs = lock(&self.outputs);
            if let Some(known) = outputs.recently_read.get(&key).or_else(|| outputs.in_memory.get(&key)) {
                return Ok(known.clone());
            }
        }
        let (output, most) = match &self.remote {
            Some(remote) => (Box::pin(remote.open(shuffle, map)).await?, MAX_OPEN_OBJECTS),
            None => (Box::pin(local::open(self.folders(), shuffle, map)).await?, MAX_OPEN_FILES),
        };
        let digests = lock(&self.outputs).committed.get(&key).filter(|_| !self.is_shared()).cloned();
        let output = Arc::new(output.with_digests(digests.unwrap_or_default())?);
        // Another process may replace a shared folder's files, which an open descriptor would not show.
        if self.shared_folder.is_none() {
            let open = &mut lock(&self.outputs).recently_read;
            // Readers pass over the maps in a cycle, where evicting the oldest would never hit.
            if open.len() >= most {
                let victim = open.keys().nth(fastrand::usize(..open.len())).copied();
                victim.and_then(|victim| open.remove(&victim));
            }
            open.insert(key, output.clone());
        }
        Ok(output)
    }

    /// Makes the next read start afresh, with nothing that was read ahead.
    pub(crate) fn forget(&self, shuffle: &ShuffleHandle, map: MapId) {
        lock(&self.outputs).recently_read.remove(&(shuffle.id(), map));
    }
}

#[async_trait]
impl ShuffleBlockResolver for IndexShuffleBlockResolver {
    async fn locate(
        &self,
        shuffle: &ShuffleHandle,
        map: MapId,
        partitions: Range<PartitionId>,
    ) -> Result<Range<u64>> {
        self.output(shuffle, map).await?.locate(partitions).await.inspect_err(|_| self.forget(shuffle, map))
    }

    async fn fetch(&self, shuffle: &ShuffleHandle, map: MapId, bytes: Range<u64>) -> Result<Bytes> {
        self.output(shuffle, map).await?.fetch(bytes).await.inspect_err(|_| self.forget(shuffle, map))
    }
}
