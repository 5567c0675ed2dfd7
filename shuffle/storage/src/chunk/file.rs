//! One partition as a file of chunks.
//!
//! ```text
//! | chunk … | index |          chunk = each column's blocks
//! index = for each chunk: varint rows, and a varint length for each column
//! ```

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::future::try_join_all;
use overhand_sdk::futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use overhand_sdk::{BatchStream, Error, ErrorKind, Folder, Result, ScanMetrics};
use overhand_shuffle_core::internal::damaged;
use overhand_shuffle_core::internal::packed::{Cursor, write_varint};
use serde::{Deserialize, Serialize};

use super::{Chunk, Chunks, MAX_CHUNK_ROWS, decode};

/// What is needed to read a file and to know that it is the one that was written. Checkpoints store it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ChunkFile {
    pub(crate) name: String,
    pub(crate) rows: u64,
    pub(crate) bytes: u64,
    index_start: u64,
    index_crc: u32,
}

/// A chunk's rows, and where each of its columns lies.
type Entry = (usize, Vec<Range<u64>>);

impl ChunkFile {
    pub(crate) async fn write(folder: &dyn Folder, name: String, mut chunks: Chunks) -> Result<Self> {
        let (mut out, mut index, mut rows, mut bytes) = (folder.create(&name).await?, Vec::new(), 0, 0);
        while let Some(chunk) = chunks.try_next().await? {
            (rows, bytes) = (rows + chunk.rows as u64, bytes + chunk.bytes() as u64);
            write_varint(chunk.rows as u64, &mut index);
            for column in chunk.columns {
                write_varint(column.len() as u64, &mut index);
                out.write(column).await?;
            }
        }
        drop(chunks);
        let (index_crc, whole) = (crc32fast::hash(&index), bytes + index.len() as u64);
        out.write(index.into()).await?;
        out.finish().await?;
        Ok(Self { name, rows, bytes: whole, index_start: bytes, index_crc })
    }

    /// The rows, with only the `wanted` columns of `schema`. Those are ascending.
    pub(crate) fn batches(
        &self,
        folder: &Arc<dyn Folder>,
        schema: &SchemaRef,
        wanted: &[usize],
        metrics: &ScanMetrics,
    ) -> Result<BatchStream> {
        let reader = Reader::new(self, folder, metrics);
        let chunks = reader.clone().chunks(schema.fields().len(), wanted.to_vec());
        let batches = decode(chunks, Arc::new(schema.project(wanted)?));
        Ok(batches.map_err(move |error| reader.located(error)).boxed())
    }

    /// Every chunk, with its checksums verified.
    pub(crate) fn verified(&self, folder: &Arc<dyn Folder>, columns: usize) -> Chunks {
        let reader = Reader::new(self, folder, &ScanMetrics::default());
        let chunks = reader.clone().chunks(columns, (0..columns).collect());
        let verify = |chunk: Result<Chunk>| chunk.and_then(|chunk| chunk.verify().map(|()| chunk));
        chunks.map(verify).map_err(move |error| reader.located(error)).boxed()
    }
}

struct Reader {
    file: ChunkFile,
    folder: Arc<dyn Folder>,
    metrics: ScanMetrics,
}

impl Reader {
    fn new(file: &ChunkFile, folder: &Arc<dyn Folder>, metrics: &ScanMetrics) -> Arc<Self> {
        Arc::new(Self { file: file.clone(), folder: folder.clone(), metrics: metrics.clone() })
    }

    /// The folder's own errors name the file already.
    fn located(&self, error: Error) -> Error {
        match error.kind() {
            ErrorKind::InvalidData => error.at(format_args!("{}/{} is damaged", self.folder, self.file.name)),
            _ => error,
        }
    }

    async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let len = range.end.checked_sub(range.start).ok_or_else(|| damaged("its index is out of place"))?;
        let bytes = match len {
            0 => Bytes::new(),
            _ => self.folder.read(&self.file.name, Some(range)).await?,
        };
        self.metrics.add_bytes_read(len);
        if bytes.len() as u64 == len { Ok(bytes) } else { Err(damaged("it is too short")) }
    }

    async fn index(&self, columns: usize) -> Result<Vec<Entry>> {
        let bytes = self.read(self.file.index_start..self.file.bytes).await?;
        if crc32fast::hash(&bytes) != self.file.index_crc {
            return Err(damaged("the checksum of its index does not match"));
        }
        let (mut cursor, mut entries, mut end) = (Cursor(&bytes), Vec::<Entry>::new(), 0);
        while !cursor.0.is_empty() {
            let rows = cursor.count(MAX_CHUNK_ROWS)?;
            let next = |_| {
                let start = end;
                end += cursor.count((self.file.index_start - start) as usize)? as u64;
                Ok(start..end)
            };
            entries.push((rows, (0..columns).map(next).collect::<Result<_>>()?));
        }
        match entries.iter().map(|(rows, _)| *rows as u64).sum::<u64>() == self.file.rows {
            true => Ok(entries),
            false => Err(damaged("it has another number of rows than was written")),
        }
    }

    /// Neighbouring columns take one request.
    async fn chunk(&self, (rows, ranges): Entry, wanted: &[usize]) -> Result<Chunk> {
        let ranges = &ranges;
        let read = |neighbours: &[usize]| {
            let own: Vec<_> = neighbours.iter().map(|column| ranges[*column].clone()).collect();
            self.read(own[0].start..own[own.len() - 1].end).map_ok(move |mut bytes| {
                own.iter().map(|range| bytes.split_to((range.end - range.start) as usize)).collect::<Vec<_>>()
            })
        };
        let reads: Vec<_> = wanted.chunk_by(|a, b| a + 1 == *b).map(read).collect();
        Ok(Chunk { rows, columns: try_join_all(reads).await?.concat() })
    }

    fn chunks(self: Arc<Self>, columns: usize, wanted: Vec<usize>) -> Chunks {
        const IN_FLIGHT: usize = 2;
        let wanted: Arc<[usize]> = wanted.into();
        let opened = async move {
            let entries = self.index(columns).await?;
            let fetch = move |entry| {
                let (reader, wanted) = (self.clone(), wanted.clone());
                async move { reader.chunk(entry, &wanted).await }
            };
            Ok(stream::iter(entries).map(fetch).buffered(IN_FLIGHT))
        };
        opened.try_flatten_stream().boxed()
    }
}
