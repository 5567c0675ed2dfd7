//! Sorting normalized batches by key, in runs on disk where they do not fit in memory, as Spark's `ExternalSorter` does.

use std::sync::Arc;

use overhand_sdk::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use overhand_sdk::arrow::compute::{concat, take};
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::arrow::row::Rows;
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{BatchStream, Result};

use super::merge::KeyMerge;
use super::{Batches, Spiller};
use crate::Reservation;
use crate::block::packed::Stage;
use crate::block::{BLOCK_BYTES, Layout};
use crate::keys::{KeyEncoder, SORT_HEADROOM_PER_ROW, sorted_order};
use crate::memory::may_hold;
use crate::normalize::{BATCH_ROWS, batch_of, batch_size, slices};
use crate::spill::{MAX_MERGED, SpillFile, SpilledRun, reduce_runs};

/// A merge holds one decoded block of each run, so spilled blocks are small.
const SPILL_BLOCK_BYTES: usize = 256 << 10;
/// A merged run holds a block with its keys, its stored bytes, and the block before it.
const BLOCKS_PER_MERGED_RUN: usize = 3;
/// A merge may take this much even where no memory is granted.
const MIN_MERGE_MEMORY: usize = 6 << 20;

pub(super) struct Sorter {
    normalized: SchemaRef,
    encoder: Arc<KeyEncoder>,
    spiller: Spiller,
    reservation: Box<dyn Reservation>,
    batches: Vec<RecordBatch>,
    keys: Rows,
    /// Of each column of `batches`.
    column_bytes: Vec<usize>,
    file: Option<SpillFile>,
    runs: Vec<SpilledRun>,
    heaviest_block: usize,
}

impl Sorter {
    pub(super) fn new(normalized: &SchemaRef, encoder: Arc<KeyEncoder>, spiller: Spiller) -> Self {
        Self {
            normalized: normalized.clone(),
            keys: encoder.no_rows(),
            encoder,
            reservation: spiller.task.reserve("shuffle sorter"),
            spiller,
            batches: Vec::new(),
            column_bytes: vec![0; normalized.fields().len()],
            file: None,
            runs: Vec::new(),
            heaviest_block: SPILL_BLOCK_BYTES,
        }
    }

    pub(super) async fn sort(mut self, mut normalized: BatchStream) -> Result<Batches> {
        while let Some(batch) = normalized.try_next().await? {
            self.hold(batch)?;
            // Columns are joined one at a time, so the largest exists twice.
            let largest = self.column_bytes.iter().max().unwrap_or(&0);
            let rows = self.column_bytes.iter().sum::<usize>() + largest;
            let keys = self.keys.size() + self.keys.num_rows() * SORT_HEADROOM_PER_ROW;
            if !may_hold(self.reservation.as_mut(), rows + keys) {
                self.spill()?;
            }
        }
        drop(normalized);
        self.finish()
    }

    /// Takes rows without asking for memory.
    pub(super) fn hold(&mut self, normalized: RecordBatch) -> Result<()> {
        self.encoder.append(&mut self.keys, &normalized)?;
        for (column, bytes) in self.column_bytes.iter_mut().enumerate() {
            *bytes += batch_size(&normalized.project(&[column])?);
        }
        self.batches.push(normalized);
        Ok(())
    }

    /// Writes the rows held as one sorted run.
    pub(super) fn spill(&mut self) -> Result<()> {
        let sorted = self.take_sorted()?;
        let file = SpillFile::in_slot(&mut self.file, &self.spiller.scratch)?;
        self.heaviest_block = self.heaviest_block.max(write_run(sorted, &self.normalized, file)?);
        let run = file.end_run()?;
        self.spiller.task.record(|metrics| metrics.read.spills.add(1, run.bytes()));
        self.runs.push(run);
        self.reservation.try_resize(0);
        Ok(())
    }

    fn take_sorted(&mut self) -> Result<Batches> {
        let keys = std::mem::replace(&mut self.keys, self.encoder.no_rows());
        let bytes: usize = self.column_bytes.iter_mut().map(std::mem::take).sum();
        let (normalized, task, rows) = (self.normalized.clone(), self.spiller.task.clone(), keys.num_rows());
        let step = (BLOCK_BYTES * rows / bytes.max(1)).clamp(1, BATCH_ROWS);
        // Rows that are in order need no copy, unless their batches are small. A partitioned write often has one key.
        if rows >= self.batches.len() * step / 4 && keys.iter().is_sorted() {
            let cut = move |batch: RecordBatch| {
                let rows = batch.num_rows();
                (0..rows).step_by(step).map(move |start| batch.slice(start, step.min(rows - start)))
            };
            let batches = std::mem::take(&mut self.batches).into_iter().flat_map(cut);
            return Ok(Box::new(batches.map(move |batch| task.check_cancelled().map(|()| batch))));
        }
        let order = UInt32Array::from(sorted_order(&keys));
        drop(keys);
        let mut pieces: Vec<Vec<ArrayRef>> = vec![Vec::new(); self.normalized.fields().len()];
        for batch in self.batches.drain(..) {
            pieces.iter_mut().zip(batch.columns()).for_each(|(pieces, column)| pieces.push(column.clone()));
        }
        let join = |pieces: Vec<ArrayRef>| concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>());
        let columns: Vec<_> =
            pieces.into_iter().filter(|pieces| !pieces.is_empty()).map(join).collect::<Result<_, _>>()?;
        Ok(Box::new((0..rows).step_by(step).map(move |start| {
            task.check_cancelled()?;
            let order = order.slice(start, step.min(rows - start));
            let columns = columns.iter().map(|column| take(column, &order, None));
            batch_of(&normalized, columns.collect::<Result<_, _>>()?, order.len())
        })))
    }

    pub(super) fn finish(mut self) -> Result<Batches> {
        if self.runs.is_empty() {
            return Ok(holding(self.take_sorted()?, self.reservation));
        }
        if !self.batches.is_empty() {
            self.spill()?;
        }
        let Self { normalized, encoder, spiller, mut reservation, runs, heaviest_block, .. } = self;
        let per_run = BLOCKS_PER_MERGED_RUN * heaviest_block;
        let least = (MIN_MERGE_MEMORY / per_run).max(2);
        let mut fan_in = runs.len().clamp(least, MAX_MERGED);
        while !reservation.try_resize(fan_in.min(runs.len()) * per_run) && fan_in > least {
            fan_in = (fan_in * 3 / 4).max(least);
        }
        let merge = |runs| KeyMerge::new(runs, &normalized, encoder.clone(), spiller.task.clone());
        let runs = reduce_runs(runs, fan_in, &spiller.scratch, |runs, file| {
            write_run(merge(runs)?, &normalized, file).map(drop)
        })?;
        Ok(holding(merge(runs)?, reservation))
    }
}

/// Keeps `reservation` until `batches` is dropped.
pub(super) fn holding(
    batches: impl Iterator<Item = Result<RecordBatch>> + Send + 'static,
    reservation: Box<dyn Reservation>,
) -> Batches {
    Box::new(batches.inspect(move |_| {
        let _ = &reservation;
    }))
}

/// Returns the most that one row can weigh.
pub fn write_run(
    sorted: impl Iterator<Item = Result<RecordBatch>>,
    normalized: &SchemaRef,
    file: &mut SpillFile,
) -> Result<usize> {
    let (mut stage, mut heaviest_row) = (Stage::new(normalized)?, 0);
    for batch in sorted {
        for slice in slices(&batch?) {
            let slice = slice?;
            stage.push(&slice)?;
            heaviest_row = stage.heaviest_row().min(batch_size(&slice)).max(heaviest_row);
            stage.drain(&Layout::unchanged(slice.num_rows()), SPILL_BLOCK_BYTES, &mut |block| {
                file.append(block.bytes)
            })?;
        }
    }
    Ok(heaviest_row)
}
