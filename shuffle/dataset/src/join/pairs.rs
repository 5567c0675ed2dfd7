//! Gathering matched rows into batches of a bounded size.

use std::ops::Range;

use overhand_sdk::Result;
use overhand_sdk::arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array, new_null_array};
use overhand_sdk::arrow::compute::{interleave, take};
use overhand_shuffle_core::internal::{BATCH_BYTES, BATCH_ROWS, Yield, batch_of, row_sizes};

use super::{Joiner, Side};

/// A row of each side's current batch, or of only one.
pub(super) type Pair = [Option<u32>; 2];

pub(super) struct Pairs<'a> {
    joiner: &'a Joiner,
    /// Each side's current batch, with the weight of each row.
    batches: [(RecordBatch, Vec<usize>); 2],
    waiting: Vec<Pair>,
    bytes: usize,
    out: Yield<RecordBatch>,
}

impl<'a> Pairs<'a> {
    pub(super) fn new(joiner: &'a Joiner, out: Yield<RecordBatch>) -> Self {
        let batches = joiner
            .inputs
            .each_ref()
            .map(|input| (RecordBatch::new_empty(input.normalized.clone()), Vec::new()));
        Self { joiner, batches, waiting: Vec::new(), bytes: 0, out }
    }

    /// Makes `batch` the one that rows of `side` are counted in.
    pub(super) async fn turn_to(&mut self, side: Side, batch: &RecordBatch) -> Result<()> {
        self.flush().await?;
        self.batches[side as usize] = (batch.clone(), row_sizes(batch));
        Ok(())
    }

    pub(super) async fn add(&mut self, pairs: impl Iterator<Item = Pair>) -> Result<()> {
        for pair in pairs {
            let weight = |side: usize| pair[side].map_or(0, |row| self.batches[side].1[row as usize]);
            self.bytes += weight(0) + weight(1);
            self.waiting.push(pair);
            if self.waiting.len() >= BATCH_ROWS || self.bytes >= BATCH_BYTES {
                self.flush().await?;
            }
        }
        Ok(())
    }

    pub(super) async fn flush(&mut self) -> Result<()> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        let batch = self.gather()?;
        self.waiting.clear();
        self.bytes = 0;
        self.out.give(batch).await
    }

    fn gather(&self) -> Result<RecordBatch> {
        let rows = [0, 1].map(|side| self.waiting.iter().map(|pair| pair[side]).collect::<UInt32Array>());
        let column = |side: usize, at: usize| self.batches[side].0.column(at);
        let taken = |side: usize, at: usize| match rows[side].null_count() == rows[side].len() {
            true => Ok(new_null_array(column(side, at).data_type(), rows[side].len())),
            false => take(column(side, at), &rows[side], None),
        };
        let gather = |sources: &[Option<usize>; 2]| match *sources {
            [Some(left), Some(right)] => {
                let either =
                    |pair: &Pair| pair[0].map_or((1, pair[1].unwrap_or(0) as usize), |row| (0, row as usize));
                interleave(
                    &[column(0, left), column(1, right)],
                    &self.waiting.iter().map(either).collect::<Vec<_>>(),
                )
            }
            [Some(left), None] => taken(0, left),
            [None, right] => taken(1, right.unwrap_or(0)),
        };
        let columns: Vec<ArrayRef> = self.joiner.sources.iter().map(gather).collect::<Result<_, _>>()?;
        batch_of(&self.joiner.normalized, columns, self.waiting.len())
    }
}

pub(super) fn alone(side: Side, rows: Range<usize>) -> impl Iterator<Item = Pair> + Send {
    rows.map(move |row| Side::BOTH.map(|each| (each == side).then_some(row as u32)))
}

pub(super) fn crossed(left: Range<usize>, right: Range<usize>) -> impl Iterator<Item = Pair> + Send {
    left.flat_map(move |a| right.clone().map(move |b| [Some(a as u32), Some(b as u32)]))
}
