//! Map outputs as local files.

use std::fs::{self, File};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use foldhash::HashMap;
use overhand_sdk::{ErrorKind, Result, async_trait};

use super::ShuffleBlockResolver;
use super::open_output::OpenOutput;
use super::output::MapOutput;
use crate::scratch::{Scratch, io_error, unless_missing};
use crate::sync::lock;
use crate::{MapId, MapStatus, PartitionId, ShuffleHandle, ShuffleId};

/// Each takes two descriptors.
const MOST_OPEN_OUTPUTS: usize = 48;

/// Keeps each map's output as one `shuffle_<id>_<map>_0.data` and one `.index`, as Spark does.
///
/// An attempt commits by renaming, and the first valid one wins. Nothing is synced to disk: a
/// shuffle does not outlive its machine's uptime, and checksums catch what a crash spoils.
#[derive(Debug)]
pub struct IndexShuffleBlockResolver {
    pub(crate) scratch: Scratch,
    open: Mutex<HashMap<(ShuffleId, MapId), Arc<OpenOutput>>>,
    committing: Mutex<()>,
}

impl IndexShuffleBlockResolver {
    pub(crate) fn new(scratch: Scratch) -> Self {
        Self { scratch, open: Mutex::default(), committing: Mutex::default() }
    }

    /// Where the map's data file is, once committed.
    pub fn data_file(&self, shuffle: ShuffleId, map: MapId) -> PathBuf {
        self.scratch.folder(map.0 as usize).join(format!("{}{map}_0.data", name_prefix(shuffle)))
    }

    /// Where the map's index file is, once committed.
    pub fn index_file(&self, shuffle: ShuffleId, map: MapId) -> PathBuf {
        self.data_file(shuffle, map).with_extension("index")
    }

    pub(crate) fn create(&self, shuffle: &ShuffleHandle, map: MapId) -> Result<MapOutput> {
        let prefix = format!("{}{map}_0.", name_prefix(shuffle.id()));
        MapOutput::create(shuffle, map, self.scratch.folder(map.0 as usize), &prefix)
    }

    /// Publishes `output`, unless a valid one is there. Returns the status of the one that stands.
    pub(crate) fn commit(&self, shuffle: &ShuffleHandle, output: MapOutput) -> Result<MapStatus> {
        let finished = output.finish()?;
        let map = finished.status.map();
        let (data, index) = (self.data_file(shuffle.id(), map), self.index_file(shuffle.id(), map));
        let _among_threads = lock(&self.committing);
        let _among_processes = self.lock_shared_folder()?;
        match self.open_anew(shuffle, map).and_then(|open| open.verify(map, shuffle.0.stored.serializer)) {
            Ok(first) => return Ok(first),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidData) => {}
            Err(error) => return Err(error),
        }
        // The index goes first and comes last, so that one never stands beside another attempt's data.
        unless_missing(fs::remove_file(&index), &index)?;
        finished.data.persist(&data).map_err(|failed| io_error(failed.error, &data))?;
        finished.index.persist(&index).map_err(|failed| io_error(failed.error, &index))?;
        lock(&self.open).remove(&(shuffle.id(), map));
        Ok(finished.status)
    }

    fn lock_shared_folder(&self) -> Result<Option<File>> {
        let folder = self.scratch.folder(0);
        let locked = || File::open(folder).and_then(|file| file.lock().map(|()| file));
        self.scratch.is_shared().then(locked).transpose().map_err(|error| io_error(error, folder))
    }

    /// Removes every file of `shuffle`, committed or not.
    pub(crate) fn remove(&self, shuffle: ShuffleId) -> Result<()> {
        let _no_commit_meanwhile = lock(&self.committing);
        lock(&self.open).retain(|(open, _), _| *open != shuffle);
        let prefix = name_prefix(shuffle);
        for folder in self.scratch.folders() {
            for entry in fs::read_dir(folder).into_iter().flatten() {
                let path = entry.map_err(|error| io_error(error, folder))?.path();
                let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
                if name.starts_with(&prefix)
                    && [".data", ".index", ".tmp"].iter().any(|end| name.ends_with(end))
                {
                    unless_missing(fs::remove_file(&path), &path)?;
                }
            }
        }
        Ok(())
    }

    fn open_anew(&self, shuffle: &ShuffleHandle, map: MapId) -> Result<OpenOutput> {
        OpenOutput::open(
            self.data_file(shuffle.id(), map),
            self.index_file(shuffle.id(), map),
            shuffle.partitions(),
        )
    }

    fn with_output<T>(
        &self,
        shuffle: &ShuffleHandle,
        map: MapId,
        read: impl FnOnce(&OpenOutput) -> Result<T>,
    ) -> Result<T> {
        let key = (shuffle.id(), map);
        // Another process may replace a shared folder's files, which an open descriptor would not show.
        if self.scratch.is_shared() {
            return read(&self.open_anew(shuffle, map)?);
        }
        let known = lock(&self.open).get(&key).cloned();
        let output = match known {
            Some(output) => output,
            None => {
                let output = Arc::new(self.open_anew(shuffle, map)?);
                let mut open = lock(&self.open);
                // Readers pass over the maps in a cycle, where evicting the oldest would never hit.
                if open.len() >= MOST_OPEN_OUTPUTS {
                    let victim = open.keys().nth(fastrand::usize(..open.len())).copied();
                    victim.and_then(|victim| open.remove(&victim));
                }
                open.insert(key, output.clone());
                output
            }
        };
        read(&output).inspect_err(|_| drop(lock(&self.open).remove(&key)))
    }
}

fn name_prefix(shuffle: ShuffleId) -> String {
    format!("shuffle_{shuffle}_")
}

#[async_trait]
impl ShuffleBlockResolver for IndexShuffleBlockResolver {
    async fn locate(
        &self,
        shuffle: &ShuffleHandle,
        map: MapId,
        partitions: Range<PartitionId>,
    ) -> Result<Range<u64>> {
        self.with_output(shuffle, map, |output| output.locate(partitions))
    }

    async fn fetch(&self, shuffle: &ShuffleHandle, map: MapId, bytes: Range<u64>) -> Result<Bytes> {
        self.with_output(shuffle, map, |output| output.fetch(bytes))
    }
}
