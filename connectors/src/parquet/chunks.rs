//! Giving the Parquet decoder its bytes.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use overhand_sdk::futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use overhand_sdk::{Error, MemoryQuota, QuotaReservation, Result, ScanMetrics};
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length};

use crate::StoredFile;
use crate::files::background::Started;

/// A gap this small is cheaper to fetch than to skip.
const JOINED_GAP: u64 = 64 << 10;
const REQUESTS_AT_ONCE: usize = 32;
const PAGE_HEADER_GUESS: usize = 128;

/// Asks for `ranges`, those near each other as one. It gives what was asked for, in order.
pub(super) fn fetch_joined(
    file: &StoredFile,
    mut ranges: Vec<Range<u64>>,
) -> Started<Vec<(Range<u64>, Bytes)>> {
    // In a lookup, what lies between the few wanted pages would be most of the bytes.
    let widest_gap = JOINED_GAP.min(total_len(&ranges) / 16);
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, joined| {
        let is_near = next.start <= joined.end.saturating_add(widest_gap);
        joined.end = if is_near { joined.end.max(next.end) } else { joined.end };
        is_near
    });
    let (file, mut reads) = (file.clone(), ranges.into_iter());
    let first: Vec<_> =
        reads.by_ref().take(REQUESTS_AT_ONCE).map(|range| (range.clone(), file.prefetch(range))).collect();
    let reads = first.into_iter().chain(reads.map(move |range| (range.clone(), file.prefetch(range))));
    let reads = stream::iter(reads).map(|(range, bytes)| bytes.map_ok(|bytes| (range, bytes)));
    reads.buffered(REQUESTS_AT_ONCE).try_collect().boxed()
}

pub(super) fn byte_range(column: &ColumnChunkMetaData) -> Result<Range<u64>> {
    let start = column.dictionary_page_offset().unwrap_or(column.data_page_offset());
    let range = u64::try_from(start).ok().zip(u64::try_from(column.compressed_size()).ok());
    range.map(|(start, len)| start..start + len).ok_or_else(|| Error::invalid_data("its footer is damaged"))
}

/// Bytes for the blocking parts of the `parquet` crate.
#[derive(Clone)]
pub(super) struct Chunks {
    size: u64,
    source: Arc<Source>,
}

enum Source {
    /// Read a page at a time, so that memory does not follow the row group's size.
    Local(File, ScanMetrics),
    /// Each range's start and bytes, in order.
    Fetched(Vec<(u64, Bytes)>, #[expect(dead_code, reason = "it is held, not read")] QuotaReservation),
}

impl Chunks {
    /// The whole file, if it is on a local disk.
    pub(super) async fn local(file: &StoredFile) -> Result<Option<Self>> {
        let local = file.open_local().await?;
        Ok(local
            .map(|(own, metrics)| Self { size: file.size(), source: Arc::new(Source::Local(own, metrics)) }))
    }

    /// At least `ranges` of any file.
    pub(super) async fn open(file: &StoredFile, ranges: Vec<Range<u64>>) -> Result<Self> {
        match Self::local(file).await? {
            Some(local) => Ok(local),
            None => Self::fetch(file, ranges)?.await,
        }
    }

    /// Whether twice these `ranges` fit in the budget. A task fetches one row group while it decodes another.
    pub(super) fn fit_in_memory(file: &StoredFile, ranges: &[Range<u64>]) -> bool {
        file.memory().limit().is_none_or(|limit| total_len(ranges) <= MemoryQuota::FREE_BYTES.max(limit / 4))
    }

    /// Starts to fetch `ranges` of a file on a store: into memory, or else to the same places in a temporary file.
    pub(super) fn fetch(file: &StoredFile, ranges: Vec<Range<u64>>) -> Result<Started<Self>> {
        let (file, size) = (file.clone(), file.size());
        if Self::fit_in_memory(&file, &ranges) {
            let mut memory = file.memory().reservation();
            memory.grow_to(total_len(&ranges), "fetching a row group")?;
            let hold = move |fetched: Vec<(Range<u64>, Bytes)>| {
                let fetched = fetched.into_iter().map(|(range, bytes)| (range.start, bytes)).collect();
                Self { size, source: Arc::new(Source::Fetched(fetched, memory)) }
            };
            return Ok(fetch_joined(&file, ranges).map_ok(hold).boxed());
        }
        let copy = async move {
            let spool = tempfile::tempfile()?;
            for range in ranges {
                let (mut position, mut pieces) = (range.start, file.stream(range));
                while let Some(piece) = pieces.try_next().await? {
                    spool.write_all_at(&piece, position)?;
                    position += piece.len() as u64;
                }
            }
            Ok(Self { size, source: Arc::new(Source::Local(spool, ScanMetrics::default())) })
        };
        Ok(copy.boxed())
    }

    /// Bytes that have been read before, and so do not count again.
    pub(super) fn read_again(&self, range: Range<u64>) -> io::Result<Bytes> {
        let len = range.end.saturating_sub(range.start) as usize;
        match &*self.source {
            Source::Local(file, _) => {
                let mut bytes = vec![0; len];
                file.read_exact_at(&mut bytes, range.start).map(|()| bytes.into())
            }
            Source::Fetched(ranges, _) => {
                let rest = fetched_from(ranges, range.start);
                Ok(rest.slice(..len.min(rest.len())))
            }
        }
    }
}

pub(super) fn total_len(ranges: &[Range<u64>]) -> u64 {
    ranges.iter().fold(0, |sum, range| sum.saturating_add(range.end.saturating_sub(range.start)))
}

fn fetched_from(ranges: &[(u64, Bytes)], start: u64) -> Bytes {
    let holder = ranges[..ranges.partition_point(|(first, _)| *first <= start)].last();
    holder.map_or(Bytes::new(), |(first, bytes)| bytes.slice(bytes.len().min((start - first) as usize)..))
}

impl Length for Chunks {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for Chunks {
    type T = BufReader<ReadFrom>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::with_capacity(
            PAGE_HEADER_GUESS,
            ReadFrom { source: self.source.clone(), position: start },
        ))
    }

    fn get_bytes(&self, start: u64, len: usize) -> Result<Bytes, ParquetError> {
        let past_end = || ParquetError::EOF("a page lies outside its file or column".into());
        match &*self.source {
            _ if start.saturating_add(len as u64) > self.size => Err(past_end()),
            Source::Local(file, metrics) => {
                let mut bytes = vec![0; len];
                file.read_exact_at(&mut bytes, start)?;
                metrics.add_bytes_read(len as u64);
                Ok(bytes.into())
            }
            Source::Fetched(ranges, _) => Some(fetched_from(ranges, start))
                .filter(|rest| len <= rest.len())
                .map(|rest| rest.slice(..len))
                .ok_or_else(past_end),
        }
    }
}

pub(super) struct ReadFrom {
    source: Arc<Source>,
    position: u64,
}

impl Read for ReadFrom {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = match &*self.source {
            Source::Local(file, metrics) => {
                file.read_at(buffer, self.position).inspect(|len| metrics.add_bytes_read(*len as u64))?
            }
            Source::Fetched(ranges, _) => fetched_from(ranges, self.position).as_ref().read(buffer)?,
        };
        self.position += len as u64;
        Ok(len)
    }
}
