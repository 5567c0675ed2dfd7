//! Reading the bytes of one file.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;

use bytes::Bytes;
use object_store::{GetOptions, GetResult, ObjectMeta};
use overhand_sdk::futures::stream::{self, BoxStream};
use overhand_sdk::futures::{FutureExt, StreamExt, TryStreamExt};
use overhand_sdk::{Error, MemoryQuota, Result, ScanMetrics};
use serde::{Deserialize, Serialize};

use super::background::{self, Started};
use super::compression::Compression;
use super::store_error::{changed, store_error};
use super::store_path::StorePath;

/// A stream from the start begins small, for callers that want only a sample.
const FIRST_CHUNK: u64 = 256 << 10;
/// Small enough to be parsed while it is in cache.
const LOCAL_CHUNK: u64 = 512 << 10;
const REMOTE_CHUNK: u64 = 4 << 20;
const CHUNKS_AHEAD: usize = 4;
/// Stands for the time of a file that nobody has listed.
const ANY_TIME: i64 = i64::MIN;

/// A file as it was when it was listed. Reading fails if it has changed since.
#[derive(Clone)]
pub struct StoredFile {
    place: StorePath,
    version: Version,
    metrics: ScanMetrics,
}

/// What tells a file from a later one of the same name.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Version {
    size: u64,
    e_tag: Option<String>,
    modified_second: i64,
}

impl From<ObjectMeta> for Version {
    fn from(meta: ObjectMeta) -> Self {
        Self { size: meta.size, e_tag: meta.e_tag, modified_second: meta.last_modified.timestamp() }
    }
}

impl Version {
    pub(super) fn size(&self) -> u64 {
        self.size
    }

    pub(super) fn modified_second(&self) -> i64 {
        self.modified_second
    }

    pub(super) fn is_same(&self, other: &Self) -> bool {
        // Some stores quote a tag in a header but not in a listing.
        let is_same_write = match self.e_tag.as_ref().zip(other.e_tag.as_ref()) {
            Some((own, other)) => own.trim_matches('"') == other.trim_matches('"'),
            None => [ANY_TIME, other.modified_second].contains(&self.modified_second),
        };
        is_same_write && self.size == other.size
    }
}

impl StoredFile {
    pub(super) fn new(place: StorePath, version: Version) -> Self {
        Self { place, version, metrics: ScanMetrics::default() }
    }

    /// A file that is never written again, and of which only the size is known.
    #[cfg(feature = "_lake")]
    pub(crate) fn unchanging(place: StorePath, size: u64) -> Self {
        Self::new(place, Version { size, e_tag: None, modified_second: ANY_TIME })
    }

    /// The same file, counting what is fetched in `metrics`.
    pub(crate) fn counting(self, metrics: &ScanMetrics) -> Self {
        Self { metrics: metrics.clone(), ..self }
    }

    /// Its path or URL, with no secrets.
    pub fn name(&self) -> &str {
        &self.place.name
    }

    /// Its length in bytes.
    pub fn size(&self) -> u64 {
        self.version.size
    }

    /// Where a decoder asks before it holds much of it.
    pub fn memory(&self) -> &MemoryQuota {
        &self.place.memory
    }

    #[cfg(any(feature = "json", feature = "parquet"))]
    pub(crate) fn is_local(&self) -> bool {
        self.place.local().is_some()
    }

    pub(super) fn place(&self) -> &StorePath {
        &self.place
    }

    pub(crate) fn version(&self) -> &Version {
        &self.version
    }

    async fn get(&self, range: Range<u64>) -> Result<GetResult> {
        // A weak tag matches nothing, so it is only compared afterwards.
        let if_match = self.version.e_tag.clone().filter(|tag| !tag.starts_with("W/"));
        let options = GetOptions { if_match, range: Some(range.into()), ..GetOptions::default() };
        let found = self.place.store.get_opts(&self.place.path, options).await.map_err(store_error)?;
        if self.version.is_same(&found.meta.clone().into()) { Ok(found) } else { Err(changed()) }
    }

    /// The bytes in `range`.
    pub async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        if range.start > range.end || range.end > self.size() {
            return Err(Error::invalid_data("it points past its own end, so it is cut off or damaged"));
        }
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        let bytes = self.get(range.clone()).await?.bytes().await.map_err(store_error)?;
        self.metrics.add_bytes_read(bytes.len() as u64);
        if bytes.len() as u64 == range.end - range.start { Ok(bytes) } else { Err(changed()) }
    }

    /// As [`read`](Self::read), but a store is asked at once, and answers in the background.
    pub(crate) fn prefetch(&self, range: Range<u64>) -> Started<Bytes> {
        let file = self.clone();
        let read = async move { file.read(range).await };
        if self.place.local().is_some() { read.boxed() } else { background::start(read) }
    }

    /// The bytes in `range`, in pieces. A store is asked for a few pieces ahead.
    pub fn stream(&self, range: Range<u64>) -> BoxStream<'static, Result<Bytes>> {
        let largest = if self.place.local().is_some() { LOCAL_CHUNK } else { REMOTE_CHUNK };
        let (mut len, mut ahead) = if range.start == 0 { (FIRST_CHUNK, 1) } else { (largest, CHUNKS_AHEAD) };
        let (file, mut start) = (self.clone(), range.start);
        let mut chunks = std::iter::from_fn(move || {
            let chunk = start..range.end.min(start.saturating_add(len));
            (start, len) = (chunk.end, largest.min(4 * len));
            (!chunk.is_empty()).then(|| file.prefetch(chunk))
        });
        let mut asked: VecDeque<_> = chunks.by_ref().take(ahead).collect();
        let next = std::iter::from_fn(move || {
            asked.extend(chunks.by_ref().take(ahead.saturating_sub(asked.len())));
            ahead = CHUNKS_AHEAD.min(ahead + 1);
            asked.pop_front()
        });
        stream::iter(next).then(std::convert::identity).boxed()
    }

    /// The whole file in pieces, unpacked if it is gzip or zstd.
    pub async fn unpacked(&self) -> Result<BoxStream<'static, Result<Bytes>>> {
        let mut rest = self.stream(0..self.size());
        let first = rest.try_next().await?.unwrap_or_default();
        let compression = Compression::of_content(&first);
        let stored = stream::iter([Ok(first)]).chain(rest).boxed();
        Ok(match compression {
            Some(compression) => compression.unpack(stored),
            None => stored,
        })
    }

    /// Whether it is gzip or zstd, and so can be read only from its start.
    pub async fn is_compressed(&self) -> Result<bool> {
        Ok(Compression::of_content(&self.read(0..self.size().min(4)).await?).is_some())
    }

    /// The open file and its counters, if it is on a local disk.
    #[cfg(feature = "parquet")]
    pub(crate) async fn open_local(&self) -> Result<Option<(std::fs::File, ScanMetrics)>> {
        if self.place.local().is_none() || self.size() == 0 {
            return Ok(None);
        }
        Ok(match self.get(0..self.size()).await?.payload {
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
