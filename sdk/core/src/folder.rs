//! Plain files in a folder, for checkpoints and replicas.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use crate::{ErrorKind, Location, Options, Result};

/// Opens the folders that URLs name. A [`Registry`](crate::Registry) holds one.
pub trait FolderSource: Send + Sync {
    /// The options that [`open`](Self::open) takes. The registry refuses all others.
    fn options(&self) -> Vec<&'static str> {
        Vec::new()
    }

    /// The folder at `location`, which need not exist yet.
    fn open(&self, location: &Location, options: &Options) -> Result<Arc<dyn Folder>>;
}

/// Files, named by paths within a folder. It displays as its location, with no secrets.
#[doc(alias("FileSystem"))]
#[async_trait]
pub trait Folder: Send + Sync + fmt::Display {
    /// Starts a file. It appears, in place of any other of that name, only once it is finished.
    async fn create(&self, name: &str) -> Result<Box<dyn FolderWriter>>;

    /// Makes a whole file, unless there is one of that name, and returns whether it did. Of several calls at once
    /// only one may succeed: this is what orders the writers of a checkpoint.
    ///
    /// The default looks and then writes, which is safe only for one writer at a time. Override it with one
    /// atomic step, such as a conditional put.
    async fn create_if_absent(&self, name: &str, content: Bytes) -> Result<bool> {
        match self.read(name, None).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            found => return found.map(|_| false),
        }
        let mut file = self.create(name).await?;
        file.write(content).await?;
        file.finish().await.map(|()| true)
    }

    /// Those bytes of a file as far as it reaches, or all of them. A missing file is [`NotFound`](crate::ErrorKind::NotFound).
    async fn read(&self, name: &str, bytes: Option<Range<u64>>) -> Result<Bytes>;

    /// The name and size of every file, at any depth and in any order.
    async fn list(&self) -> Result<Vec<(String, u64)>>;

    /// Deletes those of `names` that exist.
    async fn delete(&self, names: &[String]) -> Result<()>;
}

/// A file being written. Dropping it unfinished leaves nothing.
#[async_trait]
pub trait FolderWriter: Send {
    /// Appends `bytes`.
    async fn write(&mut self, bytes: Bytes) -> Result<()>;

    /// Makes the file appear, whole and durably.
    async fn finish(self: Box<Self>) -> Result<()>;
}
