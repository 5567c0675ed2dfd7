//! Merging runs that are sorted by key.

use std::sync::Arc;

use overhand_sdk::Result;
use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::compute::interleave_record_batch;
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::arrow::row::Rows;

use crate::TaskContext;
use crate::block::packed::Decoder;
use crate::block::{BLOCK_BYTES, damaged};
use crate::keys::{KeyEncoder, prefix_of};
use crate::normalize::{BATCH_ROWS, batch_size};
use crate::spill::{RunFrames, SpilledRun};

/// The rows of all runs in key order. Equal keys keep the order of their runs.
pub(super) struct KeyMerge {
    encoder: Arc<KeyEncoder>,
    decoder: Decoder,
    task: TaskContext,
    cursors: Vec<Cursor>,
    /// Each unfinished cursor and the prefix of its key, with the smallest key on top.
    heap: Vec<(u128, usize)>,
}

struct Cursor {
    frames: RunFrames,
    batch: RecordBatch,
    keys: Rows,
    row: usize,
    row_bytes: usize,
}

impl KeyMerge {
    pub(super) fn new(
        runs: Vec<SpilledRun>,
        normalized: &SchemaRef,
        encoder: Arc<KeyEncoder>,
        task: TaskContext,
    ) -> Result<Self> {
        let cursor = |run: SpilledRun| Cursor {
            frames: run.into_frames(),
            batch: RecordBatch::new_empty(normalized.clone()),
            keys: encoder.no_rows(),
            row: 0,
            row_bytes: 0,
        };
        let cursors = runs.into_iter().map(cursor).collect();
        let mut merge = Self { cursors, decoder: Decoder::new(normalized)?, encoder, task, heap: Vec::new() };
        for run in 0..merge.cursors.len() {
            if merge.load(run)? {
                merge.heap.push((merge.prefix(run), run));
            }
        }
        (0..merge.heap.len()).rev().for_each(|at| merge.sift_down(at));
        Ok(merge)
    }

    /// Moves a cursor to its run's next block, if there is one.
    fn load(&mut self, run: usize) -> Result<bool> {
        let cursor = &mut self.cursors[run];
        let Some(frame) = cursor.frames.next_frame()? else { return Ok(false) };
        self.decoder.push(frame.rows(), frame.payload(), 0)?;
        cursor.batch = self.decoder.finish()?.ok_or_else(|| damaged("a spilled block has no rows"))?;
        cursor.keys = self.encoder.encode(&cursor.batch)?;
        (cursor.row, cursor.row_bytes) = (0, batch_size(&cursor.batch) / frame.rows());
        Ok(true)
    }

    fn key(&self, run: usize) -> &[u8] {
        let cursor = &self.cursors[run];
        cursor.keys.row(cursor.row).data()
    }

    fn prefix(&self, run: usize) -> u128 {
        prefix_of(self.key(run))
    }

    fn comes_first(&self, a: usize, b: usize) -> bool {
        let ((a_prefix, a), (b_prefix, b)) = (self.heap[a], self.heap[b]);
        if a_prefix == b_prefix { (self.key(a), a) < (self.key(b), b) } else { a_prefix < b_prefix }
    }

    fn sift_down(&mut self, mut at: usize) {
        while 2 * at + 1 < self.heap.len() {
            let left = 2 * at + 1;
            let child = left + usize::from(left + 1 < self.heap.len() && self.comes_first(left + 1, left));
            if !self.comes_first(child, at) {
                break;
            }
            self.heap.swap(child, at);
            at = child;
        }
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        self.task.check_cancelled()?;
        let mut sources: Vec<RecordBatch> = self.cursors.iter().map(|cursor| cursor.batch.clone()).collect();
        let mut source_of: Vec<usize> = (0..sources.len()).collect();
        let (mut rows, mut bytes) = (Vec::new(), 0);
        while let Some(&(_, run)) =
            self.heap.first().filter(|_| rows.len() < BATCH_ROWS && bytes < BLOCK_BYTES)
        {
            let cursor = &mut self.cursors[run];
            rows.push((source_of[run], cursor.row));
            bytes += cursor.row_bytes;
            cursor.row += 1;
            if cursor.row < cursor.batch.num_rows() {
                self.heap[0].0 = self.prefix(run);
            } else if self.load(run)? {
                source_of[run] = sources.len();
                sources.push(self.cursors[run].batch.clone());
                self.heap[0].0 = self.prefix(run);
            } else {
                self.heap.swap_remove(0);
            }
            self.sift_down(0);
        }
        let sources: Vec<&RecordBatch> = sources.iter().collect();
        Ok((!rows.is_empty()).then(|| interleave_record_batch(&sources, &rows)).transpose()?)
    }
}

impl Iterator for KeyMerge {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_batch().inspect_err(|_| self.heap.clear()).transpose()
    }
}
