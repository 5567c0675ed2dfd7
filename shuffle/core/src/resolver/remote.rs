//! Map outputs in an object store.
//!
//! Stores cannot rename. So each attempt uploads under names of its own, and commits by creating
//! `<map>.commit`, which only one can do. It holds two big-endian 64-bit numbers: the attempt's
//! random id, and the length of its data.

use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode, PutPayload, UpdateVersion};
use overhand_sdk::futures::{StreamExt, TryStreamExt};
use overhand_sdk::random_id;
use overhand_sdk::{Error, Result};

use super::index_file::index_len;
use super::open_output::OpenOutput;
use super::output::FinishedOutput;
use super::spool::Spool;
use super::stored::Stored;
use super::{IsWanted, ShuffleStorage, unless_spoiled};
use crate::block::damaged;
use crate::{MapId, MapStatus, ShuffleHandle, ShuffleId};

/// Above the least that cloud stores take.
const PART_BYTES: u64 = 8 << 20;
const MAX_PARTS: u64 = 10_000;

#[derive(Debug)]
pub(super) struct Remote {
    store: Arc<dyn ObjectStore>,
    folder: Path,
}

#[derive(Clone, Copy, PartialEq)]
struct Attempt {
    id: u64,
    data_len: u64,
}

/// The objects of one map.
struct MapObjects<'a> {
    store: &'a Arc<dyn ObjectStore>,
    folder: Path,
    shuffle: &'a ShuffleHandle,
    map: MapId,
}

fn store_error(error: object_store::Error, path: &Path) -> Error {
    let is_missing = matches!(error, object_store::Error::NotFound { .. });
    Error::from_store(&error, is_missing.then_some("there is no such object")).at(path)
}

/// A committed data or index file.
#[derive(Debug)]
pub(super) struct Object(Arc<dyn ObjectStore>, Path);

impl Object {
    pub(super) fn located(&self, error: Error) -> Error {
        error.at(&self.1)
    }

    /// `None` if it is shorter than the `len` that was committed.
    pub(super) async fn read(&self, range: Range<u64>, len: u64) -> Result<Option<Bytes>> {
        let (Self(store, path), wanted) = (self, range.end - range.start);
        match store.get_range(path, range).await {
            Ok(bytes) => Ok(Some(bytes).filter(|bytes| bytes.len() as u64 == wanted)),
            // Stores have no error of their own for a range that starts past the end.
            Err(error) => match store.head(path).await {
                Ok(found) if found.size < len => Ok(None),
                _ => Err(store_error(error, path)),
            },
        }
    }
}

impl Remote {
    /// `None` unless `storage` is an object store.
    pub(super) fn of(storage: &ShuffleStorage, run: Option<&str>) -> Option<Self> {
        let ShuffleStorage::ObjectStore(store, folder) = storage else { return None };
        Some(Self { store: store.clone(), folder: run.into_iter().fold(folder.clone(), Path::join) })
    }

    fn folder_of(&self, shuffle: ShuffleId) -> Path {
        self.folder.clone().join(format!("shuffle_{shuffle}"))
    }

    fn objects<'a>(&'a self, shuffle: &'a ShuffleHandle, map: MapId) -> MapObjects<'a> {
        MapObjects { store: &self.store, folder: self.folder_of(shuffle.id()), shuffle, map }
    }

    pub(super) async fn open(&self, shuffle: &ShuffleHandle, map: MapId) -> Result<OpenOutput> {
        let objects = self.objects(shuffle, map);
        objects.open(objects.committed().await?.0).await
    }

    /// Returns the status of an earlier attempt, if that stands instead.
    pub(super) async fn commit(
        &self,
        shuffle: &ShuffleHandle,
        output: FinishedOutput,
        is_wanted: IsWanted<'_>,
    ) -> Result<Option<MapStatus>> {
        let FinishedOutput { data, index, status, .. } = output;
        let (objects, own) =
            (self.objects(shuffle, status.map()), Attempt { id: random_id(), data_len: status.bytes() });
        let uploads = async {
            objects.upload(data, &objects.path(own, "data"), is_wanted).await?;
            objects.upload(index, &objects.path(own, "index"), is_wanted).await?;
            is_wanted()
        };
        // A claim that fails may still have arrived, so only a failed upload is safe to take back.
        let earlier = match uploads.await {
            Ok(()) => Ok(objects.claim(own).await?),
            Err(error) => Err(error),
        };
        if !matches!(earlier, Ok(None)) {
            objects.discard(own).await;
        }
        earlier
    }

    pub(super) async fn remove(&self, shuffle: ShuffleId) -> Result<()> {
        let folder = self.folder_of(shuffle);
        let objects = self.store.list(Some(&folder)).map_ok(|object| object.location).boxed();
        let mut removals = self.store.delete_stream(objects);
        while let Some(removal) = removals.next().await {
            match removal {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(store_error(error, &folder)),
            }
        }
        Ok(())
    }
}

impl MapObjects<'_> {
    fn path(&self, attempt: Attempt, extension: &str) -> Path {
        self.folder.clone().join(format!("{}_{:016x}.{extension}", self.map, attempt.id))
    }

    fn marker(&self) -> Path {
        self.folder.clone().join(format!("{}.commit", self.map))
    }

    /// `None` where the marker is damaged.
    async fn committed(&self) -> Result<(Option<Attempt>, UpdateVersion)> {
        let failed = |error| store_error(error, &self.marker());
        let found = self.store.get(&self.marker()).await.map_err(failed)?;
        let version = UpdateVersion { e_tag: found.meta.e_tag.clone(), version: found.meta.version.clone() };
        let attempt = match found.bytes().await.map_err(failed)?.as_chunks() {
            ([id, len], []) => {
                Some(Attempt { id: u64::from_be_bytes(*id), data_len: u64::from_be_bytes(*len) })
            }
            _ => None,
        };
        Ok((attempt, version))
    }

    async fn open(&self, attempt: Option<Attempt>) -> Result<OpenOutput> {
        let attempt = attempt.ok_or_else(|| damaged("it has the wrong length").at(self.marker()))?;
        let stored =
            |extension, len| Stored::object(Object(self.store.clone(), self.path(attempt, extension)), len);
        let partitions = self.shuffle.partitions();
        OpenOutput::open(stored("data", attempt.data_len), stored("index", index_len(partitions)), partitions)
            .await
    }

    /// Commits `own`, unless a valid attempt stands. Then it returns that one's status.
    async fn claim(&self, own: Attempt) -> Result<Option<MapStatus>> {
        use object_store::Error::{AlreadyExists, NotImplemented, Precondition};
        let content = PutPayload::from([own.id, own.data_len].map(u64::to_be_bytes).concat());
        let (mut mode, mut spoiled) = (PutMode::Create, None);
        loop {
            match self.store.put_opts(&self.marker(), content.clone(), mode.clone().into()).await {
                Ok(_) => break,
                Err(NotImplemented { .. }) if matches!(mode, PutMode::Update(_)) => mode = PutMode::Overwrite,
                Err(error @ (AlreadyExists { .. } | Precondition { .. })) => {
                    let (standing, version) = self.committed().await?;
                    // A request that was sent twice meets its own marker.
                    if standing == Some(own) {
                        break;
                    }
                    let verified = async { self.open(standing).await?.verify(self.shuffle, self.map).await };
                    if let Some(status) = unless_spoiled(verified.await)? {
                        return Ok(Some(status));
                    }
                    if mode != PutMode::Create {
                        return Err(store_error(error, &self.marker()).with_retryable(true));
                    }
                    (mode, spoiled) = (PutMode::Update(version), standing);
                }
                Err(error) => return Err(store_error(error, &self.marker())),
            }
        }
        if let Some(spoiled) = spoiled {
            self.discard(spoiled).await;
        }
        Ok(None)
    }

    /// Best effort: what is left goes when the shuffle is unregistered.
    async fn discard(&self, attempt: Attempt) {
        for extension in ["data", "index"] {
            let _ = self.store.delete(&self.path(attempt, extension)).await;
        }
    }

    async fn upload(&self, spool: Spool, path: &Path, is_wanted: IsWanted<'_>) -> Result<()> {
        let (file, failed) = (spool.into_file()?, |error| store_error(error, path));
        let len = file.as_file().metadata()?.len();
        let part_len = PART_BYTES.max(len.div_ceil(MAX_PARTS));
        let part = |start: u64| -> Result<PutPayload> {
            is_wanted()?;
            let mut bytes = vec![0; part_len.min(len - start) as usize];
            file.as_file().read_exact_at(&mut bytes, start)?;
            Ok(PutPayload::from(bytes))
        };
        if len <= part_len {
            return self.store.put(path, part(0)?).await.map(drop).map_err(failed);
        }
        let mut upload = self.store.put_multipart(path).await.map_err(failed)?;
        let parts = async {
            for start in (0..len).step_by(part_len as usize) {
                upload.put_part(part(start)?).await.map_err(failed)?;
            }
            upload.complete().await.map(drop).map_err(failed)
        };
        let outcome = parts.await;
        if outcome.is_err() {
            // The first error is the one to act on.
            let _ = upload.abort().await;
        }
        outcome
    }
}
