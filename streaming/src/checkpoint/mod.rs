//! A stream's checkpoint: the offset log, the commit log, and the files of state that the last commit names.
//!
//! Each entry is made by create-if-absent, so of two processes only one gets on. Old entries are deleted, oldest
//! first. A process that slept could create one of those anew, so each then looks that the commit before is there.

mod records;

use std::collections::HashSet;
use std::fs::{File, TryLockError};
use std::path::Path;
use std::sync::Arc;

use overhand_sdk::{Error, ErrorKind, Folder, Registry, Result};
use overhand_shuffle::Place;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use records::{Committed, Metadata, Planned, SourceRecord, StreamTimes};

use crate::state::{RESTORE, STATE_FOLDER};

const METADATA: &str = "metadata";
const LOCK: &str = "lock";
const OFFSETS: &str = "offsets";
const COMMITS: &str = "commits";
const SOURCES: &str = "sources";
/// The entries of so many batches stay.
const KEPT_BATCHES: u64 = 2;

pub(crate) struct Checkpoint {
    pub(crate) folder: Arc<dyn Folder>,
    /// Whether no query had claimed it when it was opened.
    pub(crate) is_new: bool,
    pub(crate) place: Place,
    _lock: Option<Lock>,
    _temporary: Option<tempfile::TempDir>,
}

struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough: a child process that is just starting has a copy of the descriptor.
        let _ = self.0.unlock();
    }
}

/// Where a query stands.
pub(crate) struct Position {
    pub(crate) batch: u64,
    pub(crate) committed: Committed,
    /// The next batch, if an earlier run began it.
    pub(crate) pending: Option<Planned>,
}

/// The batch of `offsets/7`, of `state/7-…`, or of the unfinished `commits/.7.….tmp`.
fn batch_of(name: &str) -> Option<(&str, u64)> {
    let (folder, file) =
        name.split_once('/').filter(|(folder, _)| [OFFSETS, COMMITS, STATE_FOLDER].contains(folder))?;
    Some((folder, file.trim_start_matches('.').split(['.', '-']).next()?.parse().ok()?))
}

fn in_use(folder: &dyn Folder) -> Error {
    Error::new(ErrorKind::AlreadyExists, "another process is using this checkpoint")
        .at(folder)
        .with_hint("stop it first, or give each query a checkpoint of its own")
}

/// For a process that runs tasks. A path on another host would be another folder, and the state would be lost.
pub async fn check_is_visible(folder: &dyn Folder) -> Result<()> {
    match folder.read(METADATA, Some(0..1)).await {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Err(Error::invalid_argument("an executor cannot see the checkpoint")
                .at(folder)
                .with_hint("put it in an object store, or in a folder that all hosts share"))
        }
        found => found.map(drop),
    }
}

impl Checkpoint {
    pub(crate) async fn open(registry: &Registry, place: Option<Place>) -> Result<Self> {
        let (place, temporary) = match place {
            Some(place) => (place, None),
            None => tempfile::TempDir::with_prefix("overhand-stream-")
                .map(|made| (Place::new(made.path()), Some(made)))?,
        };
        let folder = place.open(registry)?;
        let names = folder.list().await?;
        let is_own = |name: &str| name.starts_with('.') || [METADATA, LOCK].contains(&name);
        let is_new = names.iter().all(|(name, _)| name != METADATA);
        if let Some((stranger, _)) = names.iter().find(|(name, _)| is_new && !is_own(name)) {
            return Err(Error::invalid_argument(format!(
                "this is no stream's checkpoint, and it holds `{stranger}`"
            ))
            .at(&folder)
            .with_hint("name an empty or a new folder"));
        }
        let mut lock = None;
        if let (None, path) = (place.location.scheme(), Path::new(place.location.as_str())) {
            let file = std::fs::create_dir_all(path)
                .and_then(|()| File::options().create(true).append(true).open(path.join(LOCK)));
            let file = file.map_err(|error| Error::from(error).at(&folder))?;
            // Where the file system has no locks, the logs still tell.
            if let Err(TryLockError::WouldBlock) = file.try_lock() {
                return Err(in_use(&*folder));
            }
            lock = Some(Lock(file));
        }
        Ok(Self { folder, is_new, place, _lock: lock, _temporary: temporary })
    }

    /// The folder that source number `index` has to itself.
    pub(crate) fn source_folder(&self, registry: &Registry, index: usize) -> Result<Arc<dyn Folder>> {
        self.place.child(&format!("{SOURCES}/{index}")).open(registry)
    }

    async fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        match self.folder.read(name, None).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            bytes => records::decode(&bytes?)
                .map(Some)
                .map_err(|error| error.at(format_args!("{}/{name}", self.folder))),
        }
    }

    /// The stored metadata, which is `new` if there was none.
    pub(crate) async fn metadata(&self, new: &Metadata) -> Result<Metadata> {
        if let Some(stored) = self.read::<Metadata>(METADATA).await? {
            return stored.check(new).map(|()| stored).map_err(|error| error.at(&self.folder));
        }
        self.create(METADATA, new).await.map(|()| new.clone())
    }

    /// `None` for a query that has not yet found where it starts.
    pub(crate) async fn position(&self) -> Result<Option<Position>> {
        let names = self.folder.list().await?;
        let finished =
            names.iter().filter(|(name, _)| !name.contains("/.")).filter_map(|(name, _)| batch_of(name));
        let latest = |log| finished.clone().filter(|(own, _)| *own == log).map(|(_, batch)| batch).max();
        let batch = match (latest(COMMITS), latest(OFFSETS)) {
            (None, None) => return Ok(None),
            (Some(batch), planned) if planned <= Some(batch + 1) => batch,
            _ => {
                let error =
                    Error::invalid_data("this checkpoint has lost its latest commit").at(&self.folder);
                return Err(error.with_hint(RESTORE));
            }
        };
        let committed =
            self.read(&format!("{COMMITS}/{batch}")).await?.ok_or_else(|| in_use(&*self.folder))?;
        Ok(Some(Position {
            batch,
            committed,
            pending: self.read(&format!("{OFFSETS}/{}", batch + 1)).await?,
        }))
    }

    async fn create(&self, name: &str, record: &impl Serialize) -> Result<()> {
        let bytes = records::encode(record)?;
        // A store's client may repeat a call whose answer was lost, and so find its own file.
        match self.folder.create_if_absent(name, bytes.clone()).await?
            || self.folder.read(name, None).await.is_ok_and(|own| own == bytes)
        {
            true => Ok(()),
            false => Err(in_use(&*self.folder)),
        }
    }

    async fn append(&self, log: &str, batch: u64, record: &impl Serialize) -> Result<()> {
        self.create(&format!("{log}/{batch}"), record).await?;
        let Some(before) = batch.checked_sub(1) else { return Ok(()) };
        match self.folder.read(&format!("{COMMITS}/{before}"), Some(0..1)).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Err(in_use(&*self.folder)),
            found => found.map(drop),
        }
    }

    pub(crate) async fn plan(&self, batch: u64, planned: &Planned) -> Result<()> {
        self.append(OFFSETS, batch, planned).await
    }

    pub(crate) async fn commit(&self, batch: u64, committed: &Committed) -> Result<()> {
        self.append(COMMITS, batch, committed).await
    }

    /// Deletes what the commit of `batch` has outdated. Without the commit `before`, it lists the folder for
    /// what earlier runs have left too.
    pub(crate) async fn clean(
        &self,
        batch: u64,
        committed: &Committed,
        before: Option<&Committed>,
    ) -> Result<()> {
        let files = |commit: &Committed| {
            HashSet::<String>::from_iter(commit.state.iter().flatten().map(|run| run.path()))
        };
        let (live, last_old) = (files(committed), batch.checked_sub(KEPT_BATCHES));
        let mut old = match before {
            Some(before) => {
                let entries =
                    last_old.into_iter().flat_map(|old| [COMMITS, OFFSETS].map(|log| format!("{log}/{old}")));
                Vec::from_iter(entries.chain(files(before)))
            }
            None => self.folder.list().await?.into_iter().map(|(name, _)| name).collect(),
        };
        old.retain(|name| match batch_of(name) {
            Some((STATE_FOLDER, own)) => own <= batch && !live.contains(name),
            Some((_, own)) => Some(own) <= last_old || (own <= batch && name.ends_with(".tmp")),
            None => false,
        });
        old.sort_by_key(|name| batch_of(name).map(|(log, own)| (own, log != COMMITS)));
        // A store may delete a list in any order.
        for name in old {
            self.folder.delete(&[name]).await?;
        }
        Ok(())
    }
}
