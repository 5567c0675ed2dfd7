//! Reading and writing the bytes of one file.

use std::fmt;
use std::ops::Range;

use bytes::Bytes;
use object_store::buffered::BufWriter;
use object_store::{GetOptions, GetResult, ObjectMeta};
use overhand_sdk::futures::StreamExt;
use overhand_sdk::futures::stream::{self, BoxStream};
use overhand_sdk::{Error, Result, ScanMetrics};
use tokio::io::AsyncWriteExt;

use super::stores::{Place, changed, store_error};

/// Reads start small, for callers that want only a sample, and double up to the largest.
const FIRST_CHUNK: u64 = 256 << 10;
const LARGEST_CHUNK: u64 = 4 << 20;
/// The smallest part that cloud stores take.
const UPLOAD_PART: usize = 5 << 20;

/// A file as it was when it was listed. Reading fails if it has changed since.
#[derive(Clone)]
pub struct StoredFile {
    place: Place,
    size: u64,
    e_tag: Option<String>,
    metrics: ScanMetrics,
}

impl StoredFile {
    pub(super) fn new(place: Place, meta: ObjectMeta) -> Self {
        Self { place, size: meta.size, e_tag: meta.e_tag, metrics: ScanMetrics::default() }
    }

    /// The same file, counting what is fetched in `metrics`.
    pub(super) fn counting(&self, metrics: &ScanMetrics) -> Self {
        Self { metrics: metrics.clone(), ..self.clone() }
    }

    /// Its path or URL, with no secrets. It tells the file from the others of its table.
    pub fn name(&self) -> &str {
        &self.place.name
    }

    /// Its length in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    async fn get(&self, range: Range<u64>) -> Result<GetResult> {
        let options =
            GetOptions { if_match: self.e_tag.clone(), range: Some(range.into()), ..GetOptions::default() };
        self.place.store.get_opts(&self.place.path, options).await.map_err(store_error)
    }

    /// The bytes in `range`.
    pub async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        if range.start > range.end || range.end > self.size {
            return Err(Error::invalid_data("it points past its own end, so it is cut off or damaged"));
        }
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        let bytes = self.get(range.clone()).await?.bytes().await.map_err(store_error)?;
        self.metrics.add_bytes_read(bytes.len() as u64);
        if bytes.len() as u64 == range.end - range.start { Ok(bytes) } else { Err(changed()) }
    }

    /// The bytes in `range`, a few megabytes at a time.
    pub fn stream(&self, range: Range<u64>) -> BoxStream<'static, Result<Bytes>> {
        let (file, mut start, mut len) = (self.clone(), range.start, FIRST_CHUNK);
        let chunks = std::iter::from_fn(move || {
            let chunk = start..range.end.min(start.saturating_add(len));
            (start, len) = (chunk.end, LARGEST_CHUNK.min(2 * len));
            (!chunk.is_empty()).then_some(chunk)
        });
        let read = move |chunk| {
            let file = file.clone();
            async move { file.read(chunk).await }
        };
        stream::iter(chunks).then(read).boxed()
    }

    /// The open file and its counters, if it is on a local disk.
    #[cfg(feature = "parquet")]
    pub(crate) async fn open_local(&self) -> Result<Option<(std::fs::File, ScanMetrics)>> {
        if self.place.local.is_none() || self.size == 0 {
            return Ok(None);
        }
        Ok(match self.get(0..self.size).await?.payload {
            object_store::GetResultPayload::File(file, _) => Some((file, self.metrics.clone())),
            object_store::GetResultPayload::Stream(_) => None,
        })
    }
}

impl fmt::Debug for StoredFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StoredFile").field(&self.name()).finish()
    }
}

/// A file being written. It appears whole, or not at all.
pub struct Upload {
    place: Place,
    writer: BufWriter,
}

impl Upload {
    pub(super) fn new(place: Place) -> Self {
        let writer = BufWriter::with_capacity(place.store.clone(), place.path.clone(), UPLOAD_PART);
        Self { place, writer: writer.with_max_concurrency(2) }
    }

    /// Appends `bytes`.
    pub async fn write(&mut self, bytes: Bytes) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        self.writer.put(bytes).await.map_err(|error| self.place.failed(error))
    }

    /// Completes the file, or aborts it and returns the error that `written` holds.
    pub(super) async fn finish_unless_failed(mut self, written: Result<()>) -> Result<()> {
        if written.is_err() {
            return written.and(self.abort().await);
        }
        self.writer.shutdown().await.map_err(|error| match error.downcast() {
            Ok(error) => self.place.failed(error),
            Err(error) => Error::from(error).at(&self.place.name),
        })
    }

    pub(super) async fn abort(mut self) -> Result<()> {
        self.writer.abort().await.map_err(|error| self.place.failed(error))
    }
}
