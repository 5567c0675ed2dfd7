//! Bringing rows of the same group together, in bounded memory.

use std::collections::VecDeque;
use std::ops::Range;

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::compute::interleave_record_batch;
use overhand_sdk::size::{BATCH_ROWS, batch_size};
use overhand_sdk::{MemoryQuota, Result};

use crate::parquet::Spool;

const MAX_WAITING_BYTES: usize = MemoryQuota::FREE_BYTES as usize / 2;

pub(crate) struct Groups {
    waiting: Vec<RecordBatch>,
    waiting_bytes: usize,
    all: Vec<Group>,
    spool: Spool,
}

#[derive(Default)]
struct Group {
    /// The batch and the row of each that waits.
    rows: Vec<(usize, usize)>,
    spooled: VecDeque<Range<u64>>,
}

impl Groups {
    pub(crate) fn new() -> Self {
        Self { waiting: Vec::new(), waiting_bytes: 0, all: Vec::new(), spool: Spool::new() }
    }

    /// `groups` has a number for each row.
    pub(crate) fn push(&mut self, batch: RecordBatch, groups: impl Iterator<Item = usize>) -> Result<()> {
        for (row, group) in groups.enumerate() {
            if group >= self.all.len() {
                self.all.resize_with(group + 1, Group::default);
            }
            self.all[group].rows.push((self.waiting.len(), row));
        }
        self.waiting_bytes += batch_size(&batch) + batch.num_rows() * size_of::<(usize, usize)>();
        self.waiting.push(batch);
        if self.waiting_bytes > MAX_WAITING_BYTES { self.spill() } else { Ok(()) }
    }

    fn spill(&mut self) -> Result<()> {
        let batches = Vec::from_iter(&self.waiting);
        for group in &mut self.all {
            for rows in std::mem::take(&mut group.rows).chunks(BATCH_ROWS) {
                group.spooled.push_back(self.spool.push_batch(&interleave_record_batch(&batches, rows)?)?);
            }
        }
        (self.waiting, self.waiting_bytes) = Default::default();
        Ok(())
    }

    /// Takes the next rows of `group`, in the order in which they came.
    pub(crate) fn pop(&mut self, group: usize) -> Result<Option<RecordBatch>> {
        let Some(group) = self.all.get_mut(group) else { return Ok(None) };
        if let Some(place) = group.spooled.pop_front() {
            return self.spool.batch(place).map(Some);
        }
        let rows = std::mem::take(&mut group.rows);
        Ok((!rows.is_empty())
            .then(|| interleave_record_batch(&Vec::from_iter(&self.waiting), &rows))
            .transpose()?)
    }
}
