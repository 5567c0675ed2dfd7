//! Giving the Parquet decoder its bytes.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use overhand_sdk::futures::future::try_join_all;
use overhand_sdk::{Error, Result, ScanMetrics};
use parquet::DecodeResult;
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    ColumnChunkMetaData, PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder,
};
use parquet::file::reader::{ChunkReader, Length};

use super::parquet_error;
use crate::StoredFile;

/// Most footers are within this, and then take one request.
const FOOTER_GUESS: u64 = 64 << 10;
/// A gap this small is cheaper to fetch than to skip.
const JOINED_GAP: u64 = 64 << 10;
const PAGE_HEADER_GUESS: usize = 128;

pub(super) async fn read_footer(file: &StoredFile, page_index: PageIndexPolicy) -> Result<ParquetMetaData> {
    let mut wanted = vec![Range { start: file.size().saturating_sub(FOOTER_GUESS), end: file.size() }];
    let not_parquet = |error: ParquetError| {
        parquet_error(error)
            .at("this is not a Parquet file, or is cut off")
            .with_hint("check the file, or name its real format")
    };
    let decoder = ParquetMetaDataPushDecoder::try_new(file.size()).map_err(not_parquet)?;
    let mut decoder = decoder.with_page_index_policy(page_index);
    loop {
        for range in wanted {
            decoder.push_range(range.clone(), file.read(range).await?).map_err(not_parquet)?;
        }
        wanted = match decoder.try_decode().map_err(not_parquet)? {
            DecodeResult::Data(metadata) => return Ok(metadata),
            DecodeResult::NeedsData(ranges) => ranges,
            DecodeResult::Finished => return Err(Error::invalid_data("it has no Parquet footer")),
        };
    }
}

pub(super) fn byte_range(column: &ColumnChunkMetaData) -> Result<Range<u64>> {
    let start = column.dictionary_page_offset().unwrap_or(column.data_page_offset());
    let range = u64::try_from(start).ok().zip(u64::try_from(column.compressed_size()).ok());
    range.map(|(start, len)| start..start + len).ok_or_else(|| Error::invalid_data("its footer is damaged"))
}

/// The column chunks of one row group.
#[derive(Clone)]
pub(super) struct Chunks {
    size: u64,
    source: Arc<Source>,
}

enum Source {
    /// Read a page at a time, so that memory does not follow the row group's size.
    Local(File, ScanMetrics),
    /// Each range's start and bytes, in order.
    Fetched(Vec<(u64, Bytes)>),
}

impl Chunks {
    pub(super) async fn open(file: &StoredFile, mut ranges: Vec<Range<u64>>) -> Result<Self> {
        let source = match file.open_local().await? {
            Some((file, metrics)) => Source::Local(file, metrics),
            None => {
                ranges.sort_by_key(|range| range.start);
                ranges.dedup_by(|next, joined| {
                    let is_near = next.start <= joined.end.saturating_add(JOINED_GAP);
                    joined.end = if is_near { joined.end.max(next.end) } else { joined.end };
                    is_near
                });
                let bytes = try_join_all(ranges.iter().map(|range| file.read(range.clone()))).await?;
                Source::Fetched(ranges.iter().map(|range| range.start).zip(bytes).collect())
            }
        };
        Ok(Self { size: file.size(), source: Arc::new(source) })
    }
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
            Source::Fetched(ranges) => Some(fetched_from(ranges, start))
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
            Source::Fetched(ranges) => fetched_from(ranges, self.position).as_ref().read(buffer)?,
        };
        self.position += len as u64;
        Ok(len)
    }
}
