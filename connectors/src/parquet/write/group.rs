//! Encoding the columns of one row group, or a band of them.

use std::ops::Range;

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::compute::concat_batches;
use overhand_sdk::arrow::datatypes::{DataType, Field, Schema};
use overhand_sdk::size::batch_size;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, compute_leaves};
use parquet::errors::{ParquetError, Result};
use parquet::file::writer::SerializedRowGroupWriter;

use super::chunk::FlatChunk;
use super::codec::Codec;
use super::output::Output;

pub(super) const MAX_PAGE_ROWS: usize = 16 << 10;
/// Smaller batches are joined, unless they are heavy.
const MIN_PAGE_ROWS: usize = 2 << 10;
const MAX_WAITING_BYTES: usize = 1 << 20;

/// The encoder of one leaf column.
pub(super) enum Chunk {
    Flat(Box<FlatChunk>),
    General(Box<ArrowColumnWriter>),
}

pub(super) struct Columns {
    chunks: Vec<Chunk>,
    /// Joining dictionaries could overflow their keys.
    may_join: bool,
    is_band: bool,
    waiting: Vec<RecordBatch>,
    waiting_size: (usize, usize),
    pages: u64,
}

impl Columns {
    /// `chunks` has an encoder for each leaf of the columns of `schema` at `band`.
    pub(super) fn new(schema: &Schema, band: Range<usize>, chunks: Vec<Chunk>) -> Self {
        let has_keys = |field: &&Field| matches!(field.data_type(), DataType::Dictionary(..));
        let is_band = band.len() < schema.fields().len();
        let may_join = !Schema::new(&schema.fields()[band]).flattened_fields().iter().any(has_keys);
        Self { chunks, may_join, is_band, waiting: Vec::new(), waiting_size: (0, 0), pages: 0 }
    }

    pub(super) fn memory(&self) -> usize {
        let of = |chunk: &Chunk| match chunk {
            Chunk::Flat(chunk) => chunk.memory(),
            Chunk::General(writer) => writer.memory_size(),
        };
        self.chunks.iter().map(of).sum()
    }

    /// A slice keeps all of its batch. The columns of a band come from one small buffer, which would count for each.
    fn estimate_size(&self, batch: &RecordBatch) -> usize {
        if self.is_band { batch_size(batch) } else { batch.get_array_memory_size() }
    }

    pub(super) fn write(&mut self, batch: RecordBatch, codec: &mut Option<Codec>) -> Result<()> {
        if batch.num_rows() >= MIN_PAGE_ROWS || !self.may_join {
            return self.write_waiting(codec).and_then(|()| self.write_pages(&batch, codec));
        }
        let (rows, bytes) =
            (self.waiting_size.0 + batch.num_rows(), self.waiting_size.1 + self.estimate_size(&batch));
        self.waiting.push(batch);
        self.waiting_size = (rows, bytes);
        if rows >= MIN_PAGE_ROWS || bytes >= MAX_WAITING_BYTES { self.write_waiting(codec) } else { Ok(()) }
    }

    fn write_waiting(&mut self, codec: &mut Option<Codec>) -> Result<()> {
        self.waiting_size = (0, 0);
        match std::mem::take(&mut self.waiting).as_slice() {
            [] => Ok(()),
            [only] => self.write_pages(only, codec),
            several => self.write_pages(&concat_batches(several[0].schema_ref(), several)?, codec),
        }
    }

    fn write_pages(&mut self, batch: &RecordBatch, codec: &mut Option<Codec>) -> Result<()> {
        for start in (0..batch.num_rows()).step_by(MAX_PAGE_ROWS) {
            let page = batch.slice(start, MAX_PAGE_ROWS.min(batch.num_rows() - start));
            self.pages += self.chunks.len() as u64;
            let mut chunks = self.chunks.iter_mut().peekable();
            for (field, column) in batch.schema_ref().fields().iter().zip(page.columns()) {
                let flat = chunks.next_if(|chunk| matches!(chunk, Chunk::Flat(_)));
                if let Some((Chunk::Flat(chunk), codec)) = flat.zip(codec.as_mut()) {
                    chunk.write(column, codec)?;
                    continue;
                }
                for leaf in compute_leaves(field, column)? {
                    match chunks.next() {
                        Some(Chunk::General(writer)) => writer.write(&leaf)?,
                        _ => {
                            return Err(ParquetError::General(format!(
                                "`{}` has too many leaves",
                                field.name()
                            )));
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// Appends its chunks to `group`, and says how many pages they have.
    pub(super) fn finish(
        mut self,
        group: &mut SerializedRowGroupWriter<Output>,
        codec: &mut Option<Codec>,
    ) -> Result<u64> {
        self.write_waiting(codec)?;
        for chunk in self.chunks {
            match (chunk, &mut *codec) {
                (Chunk::Flat(chunk), Some(codec)) => chunk.append_to(group, codec)?,
                (Chunk::Flat(_), None) => {}
                (Chunk::General(writer), _) => writer.close()?.append_to_row_group(group)?,
            }
        }
        Ok(self.pages)
    }
}
