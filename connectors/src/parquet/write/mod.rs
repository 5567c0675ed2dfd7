//! Writing Parquet in bounded memory.
//!
//! The `parquet` crate lays out the file and encodes any column. Flat columns of the usual types
//! are encoded here instead, a batch to a page, which takes a third of the time.

mod bits;
mod chunk;
mod codec;
mod dictionary;
mod numbers;
mod readers;
mod settings;
mod strings;

use bytes::Bytes;
use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::compute::concat_batches;
use overhand_sdk::arrow::datatypes::{DataType, IntervalUnit, SchemaRef};
use overhand_sdk::{Error, Options, Result};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;

use super::{parquet_error, schema, types};
use crate::FileEncoder;
use chunk::FlatChunk;
use codec::Codec;
pub(super) use readers::reader_warnings;
pub(super) use settings::OPTIONS;
use settings::Settings;

/// A row group is held in memory until it is complete, so it ends at about this size.
const ROW_GROUP_MEMORY: usize = 16 << 20;
const MOST_PAGE_ROWS: usize = 16 << 10;
/// Smaller batches are joined, unless they are heavy.
const LEAST_PAGE_ROWS: usize = 2 << 10;
const MOST_WAITING_BYTES: usize = 1 << 20;

pub(super) struct ParquetEncoder {
    given: SchemaRef,
    schema: SchemaRef,
    settings: Settings,
    file: SerializedFileWriter<Vec<u8>>,
    general_writers: ArrowRowGroupWriterFactory,
    /// `None` for a compression that only the `parquet` crate has.
    codec: Option<Codec>,
    /// One for each leaf column, or none between row groups.
    chunks: Vec<Chunk>,
    rows_in_group: usize,
    waiting: Waiting,
}

enum Chunk {
    Flat(Box<FlatChunk>),
    General(Box<ArrowColumnWriter>),
}

#[derive(Default)]
struct Waiting {
    batches: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
}

impl ParquetEncoder {
    pub(super) fn new(options: &Options, schema: &SchemaRef) -> Result<Self> {
        if schema.fields().is_empty() {
            return Err(Error::unsupported("Parquet cannot hold rows with no columns"));
        }
        if let Some(field) = schema.flattened_fields().iter().find(|field| !is_writable(field.data_type())) {
            let message = format!("Parquet cannot hold `{}`, of type {}", field.name(), field.data_type());
            return Err(Error::unsupported(message).with_hint("leave that column out"));
        }
        let (settings, given, schema) =
            (Settings::new(options)?, schema.clone(), types::stored_schema(schema));
        let properties = WriterProperties::builder().set_compression(settings.compression).build();
        let (file, general_writers) = ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties))
            .and_then(ArrowWriter::into_serialized_writer)
            .map_err(parquet_error)?;
        Ok(Self {
            given,
            schema,
            codec: Codec::new(settings.compression)?,
            settings,
            file,
            general_writers,
            chunks: Vec::new(),
            rows_in_group: 0,
            waiting: Waiting::default(),
        })
    }

    fn start_group(&mut self) -> ParquetResult<()> {
        let leaves = self.file.schema_descr();
        let flat_chunk = |leaf| {
            let data_type = self.schema.field(leaves.get_column_root_idx(leaf)).data_type();
            FlatChunk::new(data_type, leaves.column(leaf), self.settings).filter(|_| self.codec.is_some())
        };
        let flat: Vec<_> = (0..leaves.num_columns()).map(flat_chunk).collect();
        let mut general = match flat.iter().all(Option::is_some) {
            true => Vec::new().into_iter(),
            false => {
                self.general_writers.create_column_writers(self.file.flushed_row_groups().len())?.into_iter()
            }
        };
        let either = |flat: Option<FlatChunk>| {
            let general = general.next().map(|writer| Chunk::General(writer.into()));
            flat.map(|flat| Chunk::Flat(flat.into())).or(general)
        };
        self.chunks = flat.into_iter().filter_map(either).collect();
        Ok(())
    }

    fn write_waiting(&mut self) -> ParquetResult<()> {
        match std::mem::take(&mut self.waiting).batches.as_slice() {
            [] => Ok(()),
            [only] => self.write(only),
            several => self.write(&concat_batches(&self.schema, several)?),
        }
    }

    fn write(&mut self, batch: &RecordBatch) -> ParquetResult<()> {
        let mut start = 0;
        while start < batch.num_rows() {
            let room = self.settings.row_group_rows - self.rows_in_group;
            let rows = (batch.num_rows() - start).min(MOST_PAGE_ROWS).min(room);
            self.write_pages(&batch.slice(start, rows))?;
            start += rows;
            let memory = self.chunks.iter().map(|chunk| match chunk {
                Chunk::Flat(chunk) => chunk.memory(),
                Chunk::General(writer) => writer.memory_size(),
            });
            if rows == room || memory.sum::<usize>() >= ROW_GROUP_MEMORY {
                self.end_group()?;
            }
        }
        Ok(())
    }

    fn write_pages(&mut self, batch: &RecordBatch) -> ParquetResult<()> {
        if self.rows_in_group == 0 {
            self.start_group()?;
        }
        self.rows_in_group += batch.num_rows();
        let mut chunks = self.chunks.iter_mut().peekable();
        for (field, column) in self.schema.fields().iter().zip(batch.columns()) {
            let flat = chunks.next_if(|chunk| matches!(chunk, Chunk::Flat(_)));
            if let Some((Chunk::Flat(chunk), codec)) = flat.zip(self.codec.as_mut()) {
                chunk.write(column, codec)?;
                continue;
            }
            for leaf in compute_leaves(field, column)? {
                match chunks.next() {
                    Some(Chunk::General(writer)) => writer.write(&leaf)?,
                    _ => {
                        return Err(ParquetError::General(format!("`{}` has too many leaves", field.name())));
                    }
                }
            }
        }
        Ok(())
    }

    fn end_group(&mut self) -> ParquetResult<()> {
        if std::mem::take(&mut self.rows_in_group) == 0 {
            return Ok(());
        }
        let mut group = self.file.next_row_group()?;
        for chunk in self.chunks.drain(..) {
            match (chunk, &mut self.codec) {
                (Chunk::Flat(chunk), Some(codec)) => chunk.append_to(&mut group, codec)?,
                (Chunk::Flat(_), None) => {}
                (Chunk::General(writer), _) => writer.close()?.append_to_row_group(&mut group)?,
            }
        }
        group.close().map(drop)
    }
}

fn is_writable(data_type: &DataType) -> bool {
    !matches!(data_type, DataType::Union(..) | DataType::Interval(IntervalUnit::MonthDayNano))
}

impl FileEncoder for ParquetEncoder {
    fn encode(&mut self, batch: &RecordBatch) -> Result<Bytes> {
        // This refuses other types than the file's, and nulls where it allows none.
        let batch = RecordBatch::try_new(self.given.clone(), batch.columns().to_vec())?;
        let batch = schema::adapt(&batch, &self.schema)?;
        // Joining dictionaries could overflow their keys.
        let has_keys = |field: &&overhand_sdk::arrow::datatypes::Field| {
            matches!(field.data_type(), DataType::Dictionary(..) | DataType::RunEndEncoded(..))
        };
        if batch.num_rows() >= LEAST_PAGE_ROWS || self.schema.flattened_fields().iter().any(has_keys) {
            self.write_waiting().and_then(|()| self.write(&batch)).map_err(parquet_error)?;
        } else {
            self.waiting.rows += batch.num_rows();
            self.waiting.bytes += batch.get_array_memory_size();
            self.waiting.batches.push(batch);
            if self.waiting.rows >= LEAST_PAGE_ROWS || self.waiting.bytes >= MOST_WAITING_BYTES {
                self.write_waiting().map_err(parquet_error)?;
            }
        }
        Ok(std::mem::take(self.file.inner_mut()).into())
    }

    fn finish(mut self: Box<Self>) -> Result<Bytes> {
        self.write_waiting().and_then(|()| self.end_group()).map_err(parquet_error)?;
        self.file.into_inner().map(Bytes::from).map_err(parquet_error)
    }
}
