//! A file or folder in a store, and the single calls that act on one.

use std::path::{Path as LocalPath, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::{Error, Result};

use super::store_error::store_error;

#[derive(Clone)]
pub(super) struct Place {
    pub(super) store: Arc<dyn ObjectStore>,
    pub(super) path: Path,
    /// How messages call it.
    pub(super) name: String,
    pub(super) kind: PlaceKind,
}

#[derive(Clone)]
pub(super) enum PlaceKind {
    /// Local folders, unlike a store's, exist even when empty.
    Local(PathBuf),
    Store,
    /// One file that can only be read.
    #[cfg_attr(not(feature = "http"), expect(dead_code))]
    Web,
}

impl Place {
    pub(super) fn local(&self) -> Option<&LocalPath> {
        match &self.kind {
            PlaceKind::Local(path) => Some(path),
            _ => None,
        }
    }

    /// What lies at `path` within this folder. An empty path is the place itself.
    pub(super) fn child(&self, path: &str) -> Result<Self> {
        if path.is_empty() {
            return Ok(self.clone());
        }
        let joined = Path::parse(format!("{}/{path}", self.path).trim_start_matches('/'));
        Ok(Self {
            store: self.store.clone(),
            path: joined.map_err(|error| Error::invalid_argument(error.to_string()))?,
            name: match self.name.as_str() {
                "." => path.to_owned(),
                folder => format!("{}/{path}", folder.strip_suffix('/').unwrap_or(folder)),
            },
            kind: self.local().map_or(self.kind.clone(), |folder| PlaceKind::Local(folder.join(path))),
        })
    }

    pub(super) fn parent(&self) -> Self {
        let folder = self.local().and_then(LocalPath::parent);
        Self {
            store: self.store.clone(),
            path: self.path.parent().unwrap_or_default(),
            name: self
                .name
                .trim_end_matches('/')
                .rsplit_once('/')
                .map_or(".", |(folder, _)| folder)
                .to_owned(),
            kind: folder.map_or(self.kind.clone(), |folder| PlaceKind::Local(folder.to_owned())),
        }
    }

    pub(super) fn file_name(&self) -> &str {
        self.path.filename().unwrap_or_default()
    }

    pub(super) fn failed(&self, error: object_store::Error) -> Error {
        store_error(error).at(&self.name)
    }

    pub(super) fn failed_locally(&self, error: std::io::Error) -> Error {
        Error::from(error).at(&self.name)
    }

    pub(super) async fn put(&self, bytes: Bytes) -> Result<()> {
        self.store.put(&self.path, bytes.into()).await.map(drop).map_err(|error| self.failed(error))
    }

    pub(super) async fn rename_to(&self, to: &Self) -> Result<()> {
        to.store.rename(&self.path, &to.path).await.map_err(|error| to.failed(error))
    }

    /// Makes a local file or folder survive a loss of power. A store does so by itself.
    pub(super) fn sync(&self) -> Result<()> {
        let synced = self.local().map(|path| std::fs::File::open(path)?.sync_all());
        synced.unwrap_or(Ok(())).map_err(|error| self.failed_locally(error))
    }

    /// Deletes `paths` within this folder, and the local folders that this empties.
    pub(super) async fn delete_within(&self, paths: &[String]) -> Result<()> {
        let files = paths.iter().map(|path| Ok(Ok(self.child(path)?.path))).collect::<Result<Vec<_>>>()?;
        let mut outcomes = self.store.delete_stream(stream::iter(files).boxed());
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(self.failed(error)),
            }
        }
        for folder in paths.iter().flat_map(|path| folders_of(path).rev()) {
            self.child(folder)?.remove_if_empty();
        }
        Ok(())
    }

    pub(super) async fn remove_folder(&self) -> Result<()> {
        let Some(local) = self.local() else {
            let files = self.store.list(Some(&self.path)).map_ok(|file| file.location).boxed();
            let deleted = self.store.delete_stream(files).map_ok(drop).try_collect().await;
            return deleted.map_err(|error| self.failed(error));
        };
        match std::fs::remove_dir_all(local) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(self.failed_locally(error)),
            _ => Ok(()),
        }
    }

    pub(super) fn remove_if_empty(&self) {
        // Failing is how the system says that it is not empty.
        let _ = self.local().map(std::fs::remove_dir);
    }
}

/// `a` and `a/b`, for `a/b/c`.
pub(super) fn folders_of(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    path.match_indices('/').map(|(end, _)| &path[..end])
}

/// `c`, for `a/b/c`.
pub(super) fn last_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}
