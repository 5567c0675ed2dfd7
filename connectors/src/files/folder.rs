//! Any store's folder as plain files, for checkpoints and replicas.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use object_store::{GetOptions, ObjectStoreExt};
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{
    Error, Folder, FolderSource, FolderWriter, JobId, Location, Options, Result, async_trait,
};

use super::store_path::{Creation, StoreKind, StorePath};
use super::{Stores, Upload, cloud};

impl FolderSource for Stores {
    fn options(&self) -> Vec<&'static str> {
        cloud::options().collect()
    }

    fn open(&self, location: &Location, options: &Options) -> Result<Arc<dyn Folder>> {
        let place = self.resolve(location, options)?;
        match place.kind {
            StoreKind::Web => Err(Error::unsupported("a web address names no folder").at(location)),
            _ => Ok(Arc::new(StoreFolder(place))),
        }
    }
}

struct StoreFolder(StorePath);

impl fmt::Display for StoreFolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.name.trim_end_matches('/'))
    }
}

#[async_trait]
impl Folder for StoreFolder {
    async fn create(&self, name: &str) -> Result<Box<dyn FolderWriter>> {
        let target = self.0.child(name)?;
        // Two writers of one name must not meet in one unfinished file.
        let hidden = || target.parent().child(&format!(".{}.{}.tmp", target.file_name(), JobId::random()));
        let unfinished = target.local().map(|_| hidden()).transpose()?;
        let upload = Upload::new(unfinished.clone().unwrap_or_else(|| target.clone()), None)?;
        Ok(Box::new(NewFile { upload, target, unfinished: Unfinished(unfinished) }))
    }

    async fn create_if_absent(&self, name: &str, content: Bytes) -> Result<bool> {
        let file = self.0.child(name)?;
        // A store with no conditional puts still serves one writer at a time.
        match file.create(content, &file.parent()).await? {
            Creation::Exists => Ok(false),
            Creation::Created | Creation::Unguarded => file.parent().sync().map(|()| true),
        }
    }

    async fn read(&self, name: &str, bytes: Option<Range<u64>>) -> Result<Bytes> {
        let file = self.0.child(name)?;
        let (start, options) = (bytes.as_ref().map(|bytes| bytes.start), GetOptions::new().with_range(bytes));
        match async { file.store.get_opts(&file.path, options).await?.bytes().await }.await {
            // Stores have no error of their own for a range that starts past the end.
            Err(error) => match start {
                Some(start) if file.store.head(&file.path).await.is_ok_and(|found| found.size <= start) => {
                    Ok(Bytes::new())
                }
                _ => Err(file.failed(error)),
            },
            Ok(bytes) => Ok(bytes),
        }
    }

    async fn list(&self) -> Result<Vec<(String, u64)>> {
        let folder = &self.0.path;
        let files = self.0.store.list(Some(folder)).map_ok(|file| {
            let within = file.location.as_ref().strip_prefix(folder.as_ref()).unwrap_or_default();
            (within.trim_start_matches('/').to_owned(), file.size)
        });
        files.try_collect().await.map_err(|error| self.0.failed(error))
    }

    async fn delete(&self, names: &[String]) -> Result<()> {
        self.0.delete_within(names).await
    }
}

struct NewFile {
    upload: Upload,
    target: StorePath,
    unfinished: Unfinished,
}

/// Where a local file is until it is whole. A store needs no such place.
struct Unfinished(Option<StorePath>);

impl Drop for Unfinished {
    fn drop(&mut self) {
        // After the rename there is nothing to remove.
        let _ = self.0.as_ref().and_then(StorePath::local).map(std::fs::remove_file);
    }
}

#[async_trait]
impl FolderWriter for NewFile {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.upload.write(bytes).await
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        let Self { upload, target, unfinished } = *self;
        upload.finish_unless_failed(Ok(())).await?;
        let Some(whole) = &unfinished.0 else { return Ok(()) };
        whole.sync()?;
        whole.rename_to(&target).await?;
        target.parent().sync()
    }
}
