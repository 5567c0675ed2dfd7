//! Decoding a row group whose bytes are at hand, in batches that are cut by their size.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use overhand_sdk::arrow::array::{RecordBatch, RecordBatchOptions};
use overhand_sdk::arrow::datatypes::{DataType, Fields, Schema};
use overhand_sdk::size::BATCH_BYTES;
use overhand_sdk::{ErrorKind, MemoryQuota, Result};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::{Encoding, Type};
use parquet::column::page::{Page, PageReader};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use super::bands::{Spool, bands};
use super::chunks::Chunks;
use super::flat::FlatReader;
use super::meter::{LARGE_VALUE_BYTES, Metered, Stop, decoder_bytes};
use super::row_group::{Wanted, chunks_in};
use super::types::with_leaves;
use super::{guarded, parquet_error, read_error};

/// Batches grow and shrink by this factor.
const STEP: usize = 16;

type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

pub(super) fn decode(chunks: Chunks, wanted: Wanted, memory: &MemoryQuota) -> Result<Batches> {
    /// Most writers end a page, and a dictionary, at 1 MiB.
    const USUAL_BYTES: u64 = 2 << 20;
    let held = |chunk: &ColumnChunkMetaData| {
        chunk.uncompressed_size().unsigned_abs().min(USUAL_BYTES) + decoder_bytes(chunk)
    };
    let sizes = Vec::from_iter(wanted.roots.iter().map(|root| {
        wanted.footer.leaves_of(*root).map(|leaf| held(wanted.metadata().column(leaf))).sum::<u64>()
    }));
    let most = memory.limit().map_or(u64::MAX, |limit| (3 * MemoryQuota::FREE_BYTES).max(limit / 2));
    let batch_rows = wanted.average_batch_rows();
    if sizes.iter().sum::<u64>() <= most {
        return Ok(Box::new(Decoder::new(chunks, wanted, batch_rows, memory)?));
    }
    // A filter's columns lie in other bands. The SDK applies it again in any case.
    let (mut spool, mut spooled) = (Spool::new(), Vec::new());
    for band in bands(sizes, MemoryQuota::FREE_BYTES) {
        let own = Wanted {
            roots: wanted.roots[band].to_vec(),
            tests_first: false,
            is_band: true,
            ..wanted.clone()
        };
        let places =
            Decoder::new(chunks.clone(), own, batch_rows, memory)?.map(|batch| spool.push_batch(&batch?));
        spooled.push((places.collect::<Result<_>>()?, None));
    }
    let mut joined = Joined { spool, bands: spooled };
    Ok(Box::new(std::iter::from_fn(move || joined.next().transpose())))
}

/// Puts the bands of a row group side by side again.
struct Joined {
    spool: Spool,
    /// For each band, where its batches lie, and what is left of the current one.
    bands: Vec<(VecDeque<Range<u64>>, Option<RecordBatch>)>,
}

impl Joined {
    fn next(&mut self) -> Result<Option<RecordBatch>> {
        let mut rows = usize::MAX;
        for (places, current) in &mut self.bands {
            if current.is_none() {
                *current = places.pop_front().map(|place| self.spool.batch(place)).transpose()?;
            }
            rows = rows.min(current.as_ref().map_or(0, RecordBatch::num_rows));
        }
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for (_, current) in self.bands.iter_mut().filter(|_| rows > 0) {
            let Some(batch) = current.take() else { continue };
            fields.extend(batch.schema_ref().fields().iter().cloned());
            columns.extend(batch.columns().iter().map(|column| column.slice(0, rows)));
            *current = (rows < batch.num_rows()).then(|| batch.slice(rows, batch.num_rows() - rows));
        }
        let count = RecordBatchOptions::new().with_row_count(Some(rows));
        (rows > 0)
            .then(|| {
                Ok(RecordBatch::try_new_with_options(
                    Arc::new(Schema::new(Fields::from(fields))),
                    columns,
                    &count,
                )?)
            })
            .transpose()
    }
}

/// Starts its reader anew, after the rows that it has given, whenever the batch size must change.
struct Decoder {
    pages: Metered,
    wanted: Wanted,
    /// With views for the columns whose dictionaries have large values, so that no row takes a copy until it is cut out.
    with_views: Option<ArrowReaderMetadata>,
    reader: Option<Reader>,
    is_flat: bool,
    /// By the crate's readers.
    rows_given: usize,
    batch_rows: usize,
    usual_batch_rows: usize,
    /// How many small batches in a row there have been, and after how many the size grows again.
    /// Starting anew skips rows, so it must get rarer.
    small_batches: (usize, usize),
    has_ended: bool,
}

enum Reader {
    Flat(FlatReader),
    General(ParquetRecordBatchReader),
}

impl Decoder {
    fn new(chunks: Chunks, wanted: Wanted, batch_rows: usize, memory: &MemoryQuota) -> Result<Self> {
        let mask = wanted.footer.mask(&wanted.roots);
        let pages = Metered::new(chunks, wanted.metadata(), chunks_in(wanted.metadata(), &mask), memory)?;
        let mut large = Vec::new();
        for chunk in chunks_in(wanted.metadata(), &mask) {
            let found = guarded(|| has_large_entry(&pages, chunk));
            large.extend(stopped(&pages, found)?.unwrap_or(true).then(|| chunk.column_path()));
        }
        let reader = &wanted.footer.reader;
        let views = || {
            let schema = with_leaves(reader.schema(), reader.parquet_schema(), |field, leaf| {
                match field.data_type() {
                    _ if !large.contains(&leaf.path()) => field,
                    DataType::Utf8 | DataType::LargeUtf8 => field.with_data_type(DataType::Utf8View),
                    DataType::Binary | DataType::LargeBinary => field.with_data_type(DataType::BinaryView),
                    _ => field,
                }
            });
            guarded(|| {
                ArrowReaderMetadata::try_new(
                    reader.metadata().clone(),
                    ArrowReaderOptions::new().with_schema(schema),
                )
                .map_err(parquet_error)
            })
        };
        let with_views = (!large.is_empty()).then(views).transpose()?;
        // Testing would write the values out.
        let wanted = Wanted { tests_first: wanted.tests_first && with_views.is_none(), ..wanted.clone() };
        Ok(Self {
            pages,
            is_flat: with_views.is_none() && FlatReader::can_read(&wanted),
            wanted,
            with_views,
            reader: None,
            rows_given: 0,
            batch_rows,
            usual_batch_rows: batch_rows,
            small_batches: (0, 4 * STEP),
            has_ended: false,
        })
    }

    fn start(&self) -> Result<Reader> {
        self.pages.start(self.batch_rows as u64, self.with_views.is_some());
        if self.is_flat {
            return FlatReader::new(&self.pages, &self.wanted, self.batch_rows).map(Reader::Flat);
        }
        let footer = self.with_views.as_ref().unwrap_or(&self.wanted.footer.reader).clone();
        let (builder, pages) = (
            ParquetRecordBatchReaderBuilder::new_with_metadata(self.pages.clone(), footer),
            self.pages.clone(),
        );
        let mut builder = self.wanted.configure(builder, self.batch_rows, move || _ = pages.next_batch())?;
        // The crate loads the pages that it skips, and they would count for the next batch. So it skips
        // to one that has been given already.
        let repeated = if self.rows_given >= self.batch_rows { self.batch_rows } else { 0 };
        if self.rows_given > repeated {
            builder = builder.with_offset(self.rows_given - repeated);
        }
        if let Some(limit) = self.wanted.limit {
            builder = builder.with_limit(limit + repeated - self.rows_given);
        }
        let mut reader = builder.build().map_err(parquet_error)?;
        if repeated > 0 {
            self.pages.set_catching_up(true);
            let outcome = reader.next().transpose();
            self.pages.set_catching_up(false);
            outcome.map_err(read_error)?;
        }
        Ok(Reader::General(reader))
    }

    fn decode(&mut self) -> Result<Option<RecordBatch>> {
        let reader = self.reader.take().map_or_else(|| self.start(), Ok)?;
        match self.reader.insert(reader) {
            Reader::General(reader) => {
                let batch = reader.next().transpose().map_err(read_error)?;
                self.rows_given += batch.as_ref().map_or(0, RecordBatch::num_rows);
                Ok(batch)
            }
            Reader::Flat(reader) => {
                let batch = reader.next_batch();
                let position = reader.position().unwrap_or(self.wanted.metadata().num_rows() as usize);
                let passed = position - std::mem::replace(&mut self.wanted.first_row, position);
                self.wanted.limit = self.wanted.limit.map(|limit| limit.saturating_sub(passed));
                if batch.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unsupported) {
                    (self.reader, self.is_flat) = (None, false);
                    return self.decode();
                }
                batch
            }
        }
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            let decoded = guarded(|| self.decode());
            let (decoded, bytes) = (stopped(&self.pages, decoded)?, self.pages.next_batch());
            let Some(batch) = decoded else {
                (self.reader, self.batch_rows, self.small_batches.0) =
                    (None, self.batch_rows.div_ceil(STEP), 0);
                continue;
            };
            let (count, patience) = &mut self.small_batches;
            *count = if bytes * (STEP as u64) < BATCH_BYTES as u64 { *count + 1 } else { 0 };
            if *count >= *patience && self.batch_rows < self.usual_batch_rows {
                (*count, *patience) = (0, 2 * *patience);
                (self.reader, self.batch_rows) = (None, self.usual_batch_rows.min(STEP * self.batch_rows));
            }
            return Ok(batch);
        }
    }
}

impl Iterator for Decoder {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = if self.has_ended { None } else { self.next_batch().transpose() };
        self.has_ended = !matches!(next, Some(Ok(_)));
        next
    }
}

/// `outcome`, with the meter's own error in place of the crate's. `None` if the batch had too many rows.
fn stopped<T>(pages: &Metered, outcome: Result<T>) -> Result<Option<T>> {
    match pages.take_stop() {
        Some(Stop::TooManyRows) => Ok(None),
        Some(Stop::Failed(error)) => Err(error),
        None => outcome.map(Some),
    }
}

/// Whether a few bytes of a data page can stand for a large value.
fn has_large_entry(pages: &Metered, chunk: &ColumnChunkMetaData) -> Result<bool> {
    let has_dictionary =
        chunk.encodings().any(|own| matches!(own, Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY));
    let is_small = chunk.uncompressed_size().unsigned_abs() <= LARGE_VALUE_BYTES
        || chunk
            .unencoded_byte_array_data_bytes()
            .is_some_and(|bytes| bytes.unsigned_abs() <= 2 * BATCH_BYTES as u64);
    if chunk.column_type() != Type::BYTE_ARRAY || !has_dictionary || is_small {
        return Ok(false);
    }
    pages.start(1, false);
    let mut reader =
        SerializedPageReader::new(Arc::new(pages.clone()), chunk, 0, None).map_err(parquet_error)?;
    let Some(Page::DictionaryPage { buf, .. }) = reader.get_next_page().map_err(parquet_error)? else {
        return Ok(false);
    };
    let mut rest = &buf[..];
    while let Some((len, after)) = rest.split_first_chunk() {
        let len = u32::from_le_bytes(*len);
        if u64::from(len) > LARGE_VALUE_BYTES {
            return Ok(true);
        }
        rest = after.get(len as usize..).unwrap_or_default();
    }
    Ok(false)
}
