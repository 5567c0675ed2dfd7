//! Plain files in a folder, for checkpoints and replicas.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use crate::{Location, Options, Result};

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
#[async_trait]
pub trait Folder: Send + Sync + fmt::Display {
    /// Starts a file. It appears, in place of any other of that name, only once it is finished.
    async fn create(&self, name: &str) -> Result<Box<dyn FolderWriter>>;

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
