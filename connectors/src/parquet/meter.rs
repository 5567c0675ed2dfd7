//! Watching the pages that the decoder loads.
//!
//! The crate cuts batches by rows, and only a page's header tells how large its rows are. So each header is looked at
//! before its page is unpacked. If a batch is getting too large it is given up, and read again with fewer rows. If the
//! pages alone are large, there must be room for them.

use std::io::BufReader;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use overhand_sdk::size::BATCH_BYTES;
use overhand_sdk::{Error, MemoryQuota, QuotaReservation, Result};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};

use super::chunks::{Chunks, ReadFrom, byte_range};
use super::thrift::PageHeader;
use crate::damage::damaged;
use crate::sync::lock;

/// Pages of smaller values cannot make a batch much larger than its average says.
pub(super) const LARGE_VALUE_BYTES: u64 = 1024;
const MAX_BATCH_BYTES: u64 = 3 * BATCH_BYTES as u64;
/// A value's offset and levels, beside its bytes in the page.
const BYTES_PER_VALUE: u64 = 12;

/// What a column's decoder holds beside its pages.
pub(super) fn decoder_bytes(chunk: &ColumnChunkMetaData) -> u64 {
    if matches!(chunk.compression(), Compression::ZSTD(_)) { 160 << 10 } else { 8 << 10 }
}

/// Why the decoder was stopped.
pub(super) enum Stop {
    TooManyRows,
    Failed(Error),
}

#[derive(Clone)]
pub(super) struct Metered {
    chunks: Chunks,
    meter: Arc<Mutex<Meter>>,
}

struct Meter {
    /// By where they start.
    columns: Vec<Column>,
    batch_rows: u64,
    /// Whether a batch keeps the pages that it was read from, as views do.
    keeps_pages: bool,
    /// Whether the batch under way is known to fit, and the pages before it are only skipped.
    is_catching_up: bool,
    /// The bytes of the batch under way, as far as they are unusual.
    batch_bytes: u64,
    /// The bytes of each column's decoder, dictionary and current page.
    page_bytes: u64,
    decoder_bytes: u64,
    stop: Option<Stop>,
    memory: QuotaReservation,
}

struct Column {
    range: Range<u64>,
    /// No page can have more.
    bytes: u64,
    values: u64,
    /// `None` for a flat column, which has one.
    values_per_row: Option<u64>,
    /// The last two places that were read from as a stream. One of them is the header of the next page.
    streamed: [Option<u64>; 2],
    page: u64,
    /// What the current page adds to the batch if the batch reads on past it.
    uncharged: u64,
}

impl Metered {
    pub(super) fn new<'a>(
        chunks: Chunks,
        group: &RowGroupMetaData,
        wanted: impl Iterator<Item = &'a ColumnChunkMetaData>,
        memory: &MemoryQuota,
    ) -> Result<Self> {
        let (mut columns, mut page_bytes) = (Vec::new(), 0);
        for chunk in wanted {
            let values = chunk.num_values().unsigned_abs();
            let values_per_row = (chunk.column_descr().max_rep_level() > 0)
                .then(|| values.div_ceil(group.num_rows().unsigned_abs().max(1)));
            let (range, bytes) = (byte_range(chunk)?, chunk.uncompressed_size().unsigned_abs());
            columns.push(Column {
                range,
                bytes,
                values,
                values_per_row,
                streamed: [None; 2],
                page: 0,
                uncharged: 0,
            });
            page_bytes += decoder_bytes(chunk);
        }
        columns.sort_by_key(|column| column.range.start);
        let meter = Meter {
            columns,
            batch_rows: 1,
            keeps_pages: false,
            is_catching_up: false,
            batch_bytes: 0,
            page_bytes,
            decoder_bytes: page_bytes,
            stop: None,
            memory: memory.reservation(),
        };
        Ok(Self { chunks, meter: Arc::new(Mutex::new(meter)) })
    }

    pub(super) fn set_catching_up(&self, is_on: bool) {
        lock(&self.meter).is_catching_up = is_on;
    }

    /// For a new decoder.
    pub(super) fn start(&self, batch_rows: u64, keeps_pages: bool) {
        let meter = &mut *lock(&self.meter);
        (meter.batch_rows, meter.keeps_pages, meter.stop) = (batch_rows, keeps_pages, None);
        meter.page_bytes = meter.decoder_bytes;
        meter.columns.iter_mut().for_each(|column| (column.page, column.streamed) = (0, [None; 2]));
    }

    /// Starts the next batch, and says how many unusual bytes the last one had.
    pub(super) fn next_batch(&self) -> u64 {
        let meter = &mut *lock(&self.meter);
        meter.columns.iter_mut().for_each(|column| column.uncharged = 0);
        std::mem::take(&mut meter.batch_bytes)
    }

    /// Where the page of these bytes starts, and its header. With a page index the crate asks for a page with its
    /// header. Without one, it has read the header as a stream just before.
    fn header_of(&self, start: u64, len: u64) -> std::io::Result<(u64, Option<PageHeader>)> {
        const USUAL_BYTES: u64 = 256;
        const MAX_BYTES: u64 = 16 << 20;
        let streamed = lock(&self.meter).column_at(start.saturating_sub(1)).and_then(|column| {
            column.streamed.into_iter().flatten().find(|own| *own < start && start + len <= column.range.end)
        });
        let (position, end) =
            streamed.map_or((start, self.len().min(start.saturating_add(len))), |own| (own, start));
        let read = |most: u64| {
            Ok::<_, std::io::Error>(PageHeader::read(
                &self.chunks.read_again(position..end.min(position.saturating_add(most)))?,
            ))
        };
        Ok((position, read(USUAL_BYTES)?.map_or_else(|| read(MAX_BYTES), |header| Ok(Some(header)))?))
    }

    /// Why the decoder failed, if it was stopped here. The crate keeps only the text of an error.
    pub(super) fn take_stop(&self) -> Option<Stop> {
        lock(&self.meter).stop.take()
    }
}

impl Meter {
    fn column_at(&mut self, position: u64) -> Option<&mut Column> {
        let at = self.columns.partition_point(|column| column.range.start <= position).checked_sub(1)?;
        Some(&mut self.columns[at])
    }

    fn admit(&mut self, position: u64, header: &PageHeader, stored_bytes: u64) -> Result<(), Stop> {
        let (batch_rows, keeps_pages) = (self.batch_rows, self.keeps_pages);
        let Some(column) = self.column_at(position) else { return Ok(()) };
        let PageHeader { uncompressed_bytes: bytes, values, is_dictionary } = *header;
        // Some old writers left the dictionary out of a chunk's size.
        let is_possible = match is_dictionary {
            true => values <= bytes.saturating_mul(8).max(1),
            false => bytes <= column.bytes.max(MAX_BATCH_BYTES) && values <= column.values,
        };
        if !is_possible {
            return Err(Stop::Failed(damaged("a page claims more than its column holds")));
        }
        let (mut charged, mut replaced) = (0, 0);
        if !is_dictionary {
            let size = bytes + values * BYTES_PER_VALUE;
            let share = |values_wanted: u64| {
                (u128::from(size) * u128::from(values_wanted.min(values)) / u128::from(values.max(1))) as u64
            };
            let (now, later) = match column.values_per_row {
                _ if keeps_pages => {
                    (share(batch_rows.saturating_mul(column.values_per_row.unwrap_or(1))), size)
                }
                Some(each) => (share(batch_rows.saturating_mul(each)), size),
                None if bytes > values * LARGE_VALUE_BYTES => (share(batch_rows), 0),
                None => (0, 0),
            };
            charged = now + std::mem::replace(&mut column.uncharged, later.saturating_sub(now));
            replaced = std::mem::replace(&mut column.page, bytes);
        }
        if self.is_catching_up {
            charged = 0;
        }
        // A dictionary is decoded into a copy.
        let (kept, passing) = if is_dictionary { (bytes + 4 * values, bytes) } else { (bytes, replaced) };
        (self.batch_bytes, self.page_bytes) = (self.batch_bytes + charged, self.page_bytes + kept - replaced);
        if self.batch_bytes > MAX_BATCH_BYTES && batch_rows > 1 {
            return Err(Stop::TooManyRows);
        }
        let needed =
            self.page_bytes + passing + stored_bytes + self.batch_bytes.saturating_sub(MAX_BATCH_BYTES);
        self.memory.grow_to(needed, "reading its pages").map_err(|error| {
            let hint = format!("{}; or select fewer columns", error.hint().unwrap_or("get a sound file"));
            Stop::Failed(error.with_hint(hint))
        })
    }

    fn stop(&mut self, stop: Stop) -> ParquetError {
        self.stop = Some(stop);
        ParquetError::General("the decoder was stopped".into())
    }
}

impl Length for Metered {
    fn len(&self) -> u64 {
        self.chunks.len()
    }
}

impl ChunkReader for Metered {
    type T = BufReader<ReadFrom>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        if let Some(column) = lock(&self.meter).column_at(start) {
            column.streamed = [Some(start), column.streamed[0]];
        }
        self.chunks.get_read(start)
    }

    fn get_bytes(&self, start: u64, len: usize) -> Result<Bytes, ParquetError> {
        let (position, header) = self.header_of(start, len as u64)?;
        let meter = &mut *lock(&self.meter);
        let header = header.ok_or_else(|| Stop::Failed(damaged("a page's header cannot be read")));
        header
            .and_then(|header| meter.admit(position, &header, len as u64))
            .map_err(|stop| meter.stop(stop))?;
        self.chunks.get_bytes(start, len)
    }
}
