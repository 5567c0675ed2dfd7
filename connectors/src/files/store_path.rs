//! A file or folder in a store, and the single calls that act on one.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::ErrorKind as IoKind;
use std::path::{Path as LocalPath, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{ListResult, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::{Error, ErrorKind, MemoryQuota, Result};
use tempfile::TempPath;

use super::store_error::store_error;
use super::{FILES_AT_ONCE, local};

/// What came of a create-if-absent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Creation {
    Created,
    Exists,
    /// The store cannot do it, so the file was written whether or not it was there.
    Unguarded,
}

#[derive(Clone)]
pub(crate) struct StorePath {
    pub(crate) store: Arc<dyn ObjectStore>,
    pub(crate) path: Path,
    /// How messages call it.
    pub(crate) name: String,
    pub(crate) kind: StoreKind,
    /// What those who read or write there draw on.
    pub(crate) memory: MemoryQuota,
}

#[derive(Clone)]
pub(crate) enum StoreKind {
    /// Local folders, unlike a store's, exist even when empty.
    Local(PathBuf),
    Store,
    /// One file that can only be read.
    #[cfg_attr(not(feature = "http"), expect(dead_code))]
    Web,
}

impl StorePath {
    pub(crate) fn local(&self) -> Option<&LocalPath> {
        match &self.kind {
            StoreKind::Local(path) => Some(path),
            _ => None,
        }
    }

    /// What lies at `path` within this folder. An empty path is the place itself.
    pub(crate) fn child(&self, path: &str) -> Result<Self> {
        if path.is_empty() {
            return Ok(self.clone());
        }
        let joined = Path::parse(format!("{}/{path}", self.path).trim_start_matches('/'));
        Ok(Self {
            store: self.store.clone(),
            memory: self.memory.clone(),
            path: joined.map_err(|error| Error::invalid_argument(error.to_string()))?,
            name: match self.name.as_str() {
                "." => path.to_owned(),
                folder => format!("{}/{path}", folder.strip_suffix('/').unwrap_or(folder)),
            },
            kind: self.local().map_or(self.kind.clone(), |folder| StoreKind::Local(folder.join(path))),
        })
    }

    pub(crate) fn parent(&self) -> Self {
        let folder = self.local().and_then(LocalPath::parent);
        Self {
            store: self.store.clone(),
            memory: self.memory.clone(),
            path: self.path.parent().unwrap_or_default(),
            name: self
                .name
                .trim_end_matches('/')
                .rsplit_once('/')
                .map_or(".", |(folder, _)| folder)
                .to_owned(),
            kind: folder.map_or(self.kind.clone(), |folder| StoreKind::Local(folder.to_owned())),
        }
    }

    pub(crate) fn file_name(&self) -> &str {
        self.path.filename().unwrap_or_default()
    }

    pub(crate) fn failed(&self, error: object_store::Error) -> Error {
        store_error(error).at(&self.name)
    }

    pub(crate) fn failed_locally(&self, error: std::io::Error) -> Error {
        Error::from(error).at(&self.name)
    }

    /// Tells it from other places that the same stores reach.
    pub(crate) fn key(&self) -> String {
        self.local()
            .map_or_else(|| self.name.trim_end_matches('/').to_owned(), |path| path.display().to_string())
    }

    fn unless_missing<T>(&self, outcome: object_store::Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            other => other.map(Some).map_err(|error| self.failed(error)),
        }
    }

    pub(crate) async fn get(&self) -> Result<Option<Bytes>> {
        self.unless_missing(async { self.store.get(&self.path).await?.bytes().await }.await)
    }

    pub(crate) async fn head(&self) -> Result<Option<ObjectMeta>> {
        self.unless_missing(self.store.head(&self.path).await)
    }

    /// A store may answer that it has written a file, and not have it.
    pub(crate) async fn must_have_size(&self, size: u64) -> Result<()> {
        match self.head().await? {
            Some(found) if found.size == size => Ok(()),
            _ => Err(Error::new(ErrorKind::Io, "it was written, but is not there whole").at(&self.name)),
        }
    }

    pub(crate) async fn list(&self) -> Result<ListResult> {
        self.store.list_with_delimiter(Some(&self.path)).await.map_err(|error| self.failed(error))
    }

    /// The names of the files in this folder. On disk, those of its folders too.
    pub(crate) async fn file_names(&self) -> Result<Vec<String>> {
        if let Some(folder) = self.local() {
            return local::names_in(folder).map_err(|error| self.failed_locally(error));
        }
        let files = self.list().await?.objects;
        Ok(files.iter().filter_map(|file| file.location.filename()).map(str::to_owned).collect())
    }

    /// Writes the file whole or not at all. On disk it is synced in the folder `scratch` first, so that
    /// neither a kill nor a loss of power leaves a piece of it here.
    pub(crate) async fn put(&self, bytes: Bytes, scratch: &Self) -> Result<()> {
        let Some((path, folder)) = self.local().zip(scratch.local()) else { return self.write(bytes).await };
        let draft = local::draft(folder, &bytes);
        draft.and_then(|draft| Ok(draft.persist(path)?)).map_err(|error| self.failed_locally(error))
    }

    /// On disk, a reader may find the file empty or cut off.
    pub(crate) async fn write(&self, bytes: Bytes) -> Result<()> {
        match self.local() {
            Some(path) => local::in_folder_of(path, || std::fs::write(path, &bytes))
                .map_err(|error| self.failed_locally(error)),
            None => {
                self.store.put(&self.path, bytes.into()).await.map(drop).map_err(|error| self.failed(error))
            }
        }
    }

    /// As [`put`](Self::put), unless the file is there.
    pub(crate) async fn create(&self, bytes: Bytes, scratch: &Self) -> Result<Creation> {
        if let Some(folder) = scratch.local() {
            let draft = local::draft(folder, &bytes).map_err(|error| self.failed_locally(error))?;
            return self.create_from(draft);
        }
        match self.put_if_absent(bytes.clone()).await? {
            Some(creation) => Ok(creation),
            None => self.write(bytes).await.map(|()| Creation::Unguarded),
        }
    }

    /// As [`create`](Self::create), but it never writes without the guard. False if the file is there.
    #[cfg(feature = "_lake")]
    pub(crate) async fn create_guarded(&self, bytes: Bytes, scratch: &Self) -> Result<bool> {
        let creation = match scratch.local() {
            Some(folder) => {
                let draft = local::draft(folder, &bytes).map_err(|error| self.failed_locally(error))?;
                self.rename_if_absent(draft)?.ok()
            }
            None => self.put_if_absent(bytes).await?,
        };
        creation.map(|creation| creation == Creation::Created).ok_or_else(|| {
            Error::unsupported(
                "this store cannot create a file only if it is absent, so a commit could be lost",
            )
            .at(&self.name)
            .with_hint("use a store that has conditional writes")
        })
    }

    /// `None` if the store cannot do that.
    async fn put_if_absent(&self, bytes: Bytes) -> Result<Option<Creation>> {
        use object_store::Error::{AlreadyExists, NotImplemented, NotSupported, Precondition};
        match self.store.put_opts(&self.path, bytes.into(), PutMode::Create.into()).await {
            Ok(_) => Ok(Some(Creation::Created)),
            Err(AlreadyExists { .. } | Precondition { .. }) => Ok(Some(Creation::Exists)),
            Err(NotImplemented { .. } | NotSupported { .. }) => Ok(None),
            Err(error) if error.to_string().contains("501 Not Implemented") => Ok(None),
            Err(error) => Err(self.failed(error)),
        }
    }

    /// Gives a local file this name, unless it is taken.
    pub(crate) fn create_from(&self, file: TempPath) -> Result<Creation> {
        self.rename_if_absent(file)?.or_else(|file| {
            let renamed = file.persist(self.local_file()?);
            renamed.map(|()| Creation::Unguarded).map_err(|refused| self.failed_locally(refused.into()))
        })
    }

    fn local_file(&self) -> Result<&LocalPath> {
        self.local().ok_or_else(|| Error::invalid_argument("this is no local file").at(&self.name))
    }

    /// Gives `file` back where that cannot be done: some mounted stores have neither links nor a guarded rename.
    fn rename_if_absent(&self, file: TempPath) -> Result<Result<Creation, TempPath>> {
        let Err(refused) = file.persist_noclobber(self.local_file()?) else {
            return Ok(Ok(Creation::Created));
        };
        match refused.error.kind() {
            IoKind::AlreadyExists => Ok(Ok(Creation::Exists)),
            IoKind::Unsupported | IoKind::PermissionDenied => Ok(Err(refused.path)),
            _ => Err(self.failed_locally(refused.error)),
        }
    }

    /// Makes an empty file, or renews its time. On disk that needs no draft, which a kill would leave.
    pub(crate) async fn touch(&self) -> Result<()> {
        let Some(path) = self.local() else { return self.write(Bytes::new()).await };
        match File::create_new(path) {
            Err(_) if path.symlink_metadata().is_ok_and(|found| found.is_file()) => {
                // It may be another user's.
                let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
                Ok(())
            }
            made => made.map(drop).map_err(|error| self.failed_locally(error)),
        }
    }

    pub(crate) fn make_shared_folder(&self) -> Result<()> {
        self.local().map_or(Ok(()), local::make_shared_folder).map_err(|error| self.failed_locally(error))
    }

    /// The first of the folders of `path`, within this one, that is a link.
    pub(crate) fn link_in<'a>(&self, path: &'a str) -> Option<&'a str> {
        let root = self.local()?;
        folders_of(path).find(|folder| root.join(folder).is_symlink())
    }

    pub(crate) async fn rename_to(&self, to: &Self) -> Result<()> {
        to.store.rename(&self.path, &to.path).await.map_err(|error| to.failed(error))
    }

    /// Makes a local file or folder survive a loss of power. A store does so by itself.
    pub(crate) fn sync(&self) -> Result<()> {
        let synced = self.local().map(|path| File::open(path)?.sync_all());
        synced.unwrap_or(Ok(())).map_err(|error| self.failed_locally(error))
    }

    /// Deletes `paths` within this folder, and the local folders that this empties.
    pub(crate) async fn delete_within(&self, paths: &[String]) -> Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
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

    /// As [`delete_within`](Self::delete_within), and sees that they are gone. It never follows a link.
    pub(crate) async fn erase_within(&self, paths: &[String]) -> Result<()> {
        if let Some(link) = paths.iter().find_map(|path| self.link_in(path)) {
            let error = Error::unsupported(format!("`{link}` is a link, and nothing is deleted through one"));
            return Err(error.at(&self.name));
        }
        self.delete_within(paths).await?;
        let mut by_folder = BTreeMap::<&str, HashSet<&str>>::new();
        for path in paths.iter().filter(|_| self.local().is_none()) {
            let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
            by_folder.entry(folder).or_default().insert(name);
        }
        let by_folder = Vec::from_iter(by_folder);
        let checks = stream::iter(0..by_folder.len()).map(|at| {
            let (folder, deleted) = &by_folder[at];
            async move {
                let folder = self.child(folder)?;
                let left = folder.file_names().await?.into_iter().find(|name| deleted.contains(&**name));
                left.map_or(Ok(()), |name| Err(folder.child(&name)?.still_there()))
            }
        });
        checks.buffered(FILES_AT_ONCE).try_collect().await
    }

    fn still_there(&self) -> Error {
        Error::new(ErrorKind::Io, "it was deleted, but is still there").at(&self.name)
    }

    /// Deletes the files in this folder, and sees that they are gone.
    pub(crate) async fn remove_folder(&self) -> Result<()> {
        if let Some(folder) = self.local() {
            let removed = local::unless_missing(std::fs::remove_dir_all(folder));
            return removed.map(drop).map_err(|error| self.failed_locally(error));
        }
        let names = self.file_names().await?;
        self.erase_within(&names).await
    }

    /// Whether this was an empty local folder.
    pub(crate) fn remove_if_empty(&self) -> bool {
        // Failing is how the system says that it is not empty.
        self.local().is_some_and(|folder| std::fs::remove_dir(folder).is_ok())
    }
}

/// Whether the caller may not do it, as against a call that went wrong.
pub(crate) fn is_denied(error: &Error) -> bool {
    error.cause_as::<std::io::Error>().is_some_and(|cause| cause.kind() == IoKind::PermissionDenied)
        || ["401 Unauthorized", "403 Forbidden"].iter().any(|status| error.message().contains(status))
}

/// `a` and `a/b`, for `a/b/c`.
pub(crate) fn folders_of(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    path.match_indices('/').map(|(end, _)| &path[..end])
}

/// `c`, for `a/b/c`.
pub(crate) fn last_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}
