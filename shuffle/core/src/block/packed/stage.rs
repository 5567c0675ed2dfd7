//! Rows held narrowed, column by column, until they are arranged and written as blocks.

use overhand_sdk::Result;
use overhand_sdk::arrow::array::{ArrayRef, RecordBatch};
use overhand_sdk::arrow::datatypes::{DataType, Schema};

use super::arranged::{ArrangedColumn, estimate_sizes};
use super::column::{Column, HEADROOM_PER_VALUE, arrange_all, heaviest_of};
use super::scatter::Scatter;
use super::{MAX_GROWTH, PAGE};
use crate::PartitionId;
use crate::block::{Block, BlockSink, Header, Layout, ShuffleCompression};

/// A decoder counts at most this many times what a writer estimates: views are wider than offsets.
const DECODED_PER_WEIGHED: usize = 8;

/// Rows that wait, narrowed, to be written as blocks.
pub struct Stage {
    columns: Vec<Column>,
    rows: usize,
}

impl Stage {
    /// An empty one, which favours size.
    pub fn new(normalized: &Schema) -> Result<Self> {
        Self::with_compression(normalized, ShuffleCompression::Size)
    }

    pub(crate) fn with_compression(normalized: &Schema, compression: ShuffleCompression) -> Result<Self> {
        Ok(Self { columns: Column::for_each_of(normalized.fields(), compression)?, rows: 0 })
    }

    /// Narrows and keeps the rows.
    pub fn push(&mut self, normalized: &RecordBatch) -> Result<()> {
        self.rows += normalized.num_rows();
        let mut pairs = self.columns.iter_mut().zip(normalized.columns());
        pairs.try_for_each(|(column, array)| column.push(array))
    }

    /// Goes back to when it had `rows` rows.
    pub(crate) fn truncate(&mut self, rows: usize) {
        self.rows = rows;
        self.columns.iter_mut().for_each(|column| column.truncate(rows));
    }

    /// The bytes held, with the headroom that [`drain`](Self::drain) needs.
    pub(crate) fn memory(&self) -> usize {
        self.rows * HEADROOM_PER_VALUE + self.columns.iter().map(Column::memory).sum::<usize>()
    }

    /// A few of a column's values, with its least and greatest among them, where narrowing has found those.
    /// It holds only if nothing was truncated.
    pub fn extremes(&self, column: usize, data_type: &DataType) -> Option<ArrayRef> {
        self.columns[column].extremes(data_type)
    }

    /// The most that one row can weigh once decoded.
    pub(crate) fn heaviest_row(&self) -> usize {
        heaviest_of(&self.columns)
    }

    /// Writes all rows as blocks that decode to about `block_bytes`, and leaves the stage empty.
    pub fn drain(&mut self, layout: &Layout, block_bytes: usize, sink: BlockSink) -> Result<()> {
        self.rows = 0;
        let heaviest_row = self.heaviest_row();
        let mut columns = Scatter::with(&layout.places, |scatter| arrange_all(&mut self.columns, scatter));
        let mut band = Band::default();
        for &(partition, mut rows_left) in &layout.segments {
            while rows_left > 0 {
                let mut rows = rows_left.div_ceil(rows_left.div_ceil(PAGE));
                // Weighing starts from what has been written.
                if band.is_full(rows, heaviest_row, block_bytes) {
                    band.write(&mut columns, sink)?;
                }
                while rows > 1 && rows.saturating_mul(heaviest_row) > block_bytes {
                    match estimate_sizes(&columns, rows).div_ceil(block_bytes) {
                        0 | 1 => break,
                        parts => rows = (rows / parts).max(1),
                    }
                }
                let oversized =
                    if rows == 1 && heaviest_row > block_bytes { estimate_sizes(&columns, 1) } else { 0 };
                // Padding lets decoders refuse any block that claims far more than its size justifies.
                band.add(partition, rows, oversized * DECODED_PER_WEIGHED / MAX_GROWTH);
                rows_left -= rows;
            }
        }
        band.write(&mut columns, sink)
    }
}

/// Small blocks that are written together, a column at a time. Each column is then read in long stretches.
#[derive(Default)]
struct Band {
    /// Each with its rows, and the least length that it must have.
    blocks: Vec<(PartitionId, usize, usize)>,
    rows: usize,
    buffers: Vec<Vec<u8>>,
}

impl Band {
    fn is_full(&self, more_rows: usize, heaviest_row: usize, block_bytes: usize) -> bool {
        const MAX_BLOCKS: usize = 64;
        const MAX_WEIGHT_IN_BLOCKS: usize = 4;
        let rows = self.rows + more_rows;
        self.blocks.len() == MAX_BLOCKS
            || rows > PAGE / 2
            || more_rows.saturating_mul(heaviest_row) > block_bytes
            || rows.saturating_mul(heaviest_row) / MAX_WEIGHT_IN_BLOCKS > block_bytes
    }

    fn add(&mut self, partition: PartitionId, rows: usize, least_len: usize) {
        self.blocks.push((partition, rows, least_len));
        self.rows += rows;
    }

    fn write(&mut self, columns: &mut [ArrangedColumn], sink: BlockSink) -> Result<()> {
        self.buffers.resize(self.buffers.len().max(self.blocks.len()), Vec::new());
        let buffers = &mut self.buffers[..self.blocks.len()];
        buffers.iter_mut().for_each(|bytes| bytes.resize(Header::LEN, 0));
        for column in columns {
            buffers.iter_mut().zip(&self.blocks).for_each(|(bytes, (_, rows, _))| column.write(*rows, bytes));
        }
        self.rows = 0;
        buffers.iter_mut().zip(self.blocks.drain(..)).try_for_each(|(bytes, (partition, rows, least_len))| {
            bytes.resize(bytes.len().max(least_len), 0);
            Header::seal(bytes, 0, partition, rows);
            sink(Block { partition, rows, bytes })
        })
    }
}
