//! Our stores, as the crate's storage. An append only reads and writes whole files through it.

use std::fmt;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use iceberg::io::{
    FileMetadata, FileRead, FileWrite, InputFile, OutputFile, Storage, StorageConfig, StorageFactory,
};
use iceberg::{Error, ErrorKind, Result};
use overhand_sdk::async_trait;
use overhand_sdk::futures::stream::BoxStream;
use serde::{Deserialize, Serialize};

use crate::files::StorePath;
use crate::iceberg::manifests::fetch;
use crate::lake::Places;
use crate::sync::lock;

/// The crate asks that it can be serialized, which an append never does.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct OverhandStorage {
    #[serde(skip)]
    places: Option<Arc<Places>>,
    #[serde(skip)]
    written: Arc<Mutex<Vec<StorePath>>>,
}

fn unneeded<T>() -> Result<T> {
    Err(Error::new(ErrorKind::FeatureUnsupported, "this storage serves only appends"))
}

fn failed(error: overhand_sdk::Error) -> Error {
    Error::new(ErrorKind::Unexpected, "a store has failed").with_source(error)
}

impl OverhandStorage {
    pub(super) fn new(places: Arc<Places>) -> Self {
        Self { places: Some(places), written: Arc::default() }
    }

    pub(super) fn written(&self) -> Vec<StorePath> {
        lock(&self.written).clone()
    }

    fn places(&self) -> Result<&Places> {
        self.places.as_deref().map_or_else(unneeded, Ok)
    }
}

impl fmt::Debug for OverhandStorage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("OverhandStorage")
    }
}

#[typetag::serde]
impl StorageFactory for OverhandStorage {
    fn build(&self, _: &StorageConfig) -> Result<Arc<dyn Storage>> {
        Ok(Arc::new(self.clone()))
    }
}

#[async_trait]
#[typetag::serde]
impl Storage for OverhandStorage {
    async fn read(&self, url: &str) -> Result<Bytes> {
        fetch(self.places()?, url).await.map_err(failed)
    }

    async fn write(&self, url: &str, bytes: Bytes) -> Result<()> {
        let place = self.places()?.of(url).map_err(failed)?;
        lock(&self.written).push(place.clone());
        let size = bytes.len() as u64;
        place.put(bytes, &place.parent()).await.map_err(failed)?;
        place.must_have_size(size).await.map_err(failed)
    }

    async fn writer(&self, url: &str) -> Result<Box<dyn FileWrite>> {
        Ok(Box::new(Buffered(self.clone(), url.to_owned(), Vec::new())))
    }

    fn new_input(&self, url: &str) -> Result<InputFile> {
        Ok(InputFile::new(Arc::new(self.clone()), url.to_owned()))
    }

    fn new_output(&self, url: &str) -> Result<OutputFile> {
        Ok(OutputFile::new(Arc::new(self.clone()), url.to_owned()))
    }

    async fn exists(&self, _: &str) -> Result<bool> {
        unneeded()
    }

    async fn metadata(&self, _: &str) -> Result<FileMetadata> {
        unneeded()
    }

    async fn reader(&self, _: &str) -> Result<Box<dyn FileRead>> {
        unneeded()
    }

    async fn delete(&self, _: &str) -> Result<()> {
        unneeded()
    }

    async fn delete_prefix(&self, _: &str) -> Result<()> {
        unneeded()
    }

    async fn delete_stream(&self, _: BoxStream<'static, String>) -> Result<()> {
        unneeded()
    }
}

struct Buffered(OverhandStorage, String, Vec<u8>);

#[async_trait]
impl FileWrite for Buffered {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.2.extend_from_slice(&bytes);
        Ok(())
    }

    async fn close(&mut self) -> Result<FileMetadata> {
        let size = self.2.len() as u64;
        self.0.write(&self.1, std::mem::take(&mut self.2).into()).await.map(|()| FileMetadata { size })
    }
}
