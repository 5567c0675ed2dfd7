//! Dropping the rows that cannot be among the first of a sort.

use std::sync::Arc;

use overhand_sdk::arrow::array::{BooleanArray, RecordBatch};
use overhand_sdk::arrow::buffer::BooleanBuffer;
use overhand_sdk::arrow::compute::filter_record_batch;
use overhand_sdk::arrow::row::Rows;
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{BatchStream, Result};

use crate::generate::generate;
use crate::keys::KeyEncoder;
use crate::{ShuffleHandle, TaskContext};

/// A few rows can keep the buffers of whole batches alive, so they are passed on even where memory is plenty.
const MAX_HELD_BYTES: usize = 64 << 20;

/// Some of the rows, in the order of arrival, with the first `rows` of the shuffle's ordering among them.
/// They are just those, unless memory is short.
pub fn top_candidates(
    mut normalized: BatchStream,
    shuffle: &ShuffleHandle,
    rows: usize,
    task: &TaskContext,
) -> BatchStream {
    let Some(encoder) = shuffle.0.ordering.clone() else { return normalized };
    let (mut top, mut reservation) = (Top::new(encoder, rows.max(1)), task.reserve("top rows"));
    generate(async move |mut out| {
        while let Some(batch) = normalized.try_next().await? {
            top.add(&batch)?;
            let bytes = top.bytes + top.keys.size();
            if bytes > MAX_HELD_BYTES || !reservation.try_resize(bytes) {
                for batch in top.take()? {
                    out.give(batch).await?;
                }
            }
        }
        for batch in top.take()? {
            out.give(batch).await?;
        }
        Ok(())
    })
}

struct Top {
    encoder: Arc<KeyEncoder>,
    wanted: usize,
    batches: Vec<RecordBatch>,
    keys: Rows,
    bytes: usize,
    /// Enough rows up to this key have been seen. A later row with an equal key comes after them.
    bound: Option<Vec<u8>>,
}

impl Top {
    fn new(encoder: Arc<KeyEncoder>, wanted: usize) -> Self {
        Self { keys: encoder.no_rows(), encoder, wanted, batches: Vec::new(), bytes: 0, bound: None }
    }

    fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let bound = self.bound.as_deref();
        let batch =
            &bound.map_or_else(|| Ok(batch.clone()), |bound| self.encoder.maybe_up_to(bound, batch))?;
        let keys = self.encoder.encode(batch)?;
        let is_kept = |row| bound.is_none_or(|bound| keys.row(row).data() < bound);
        self.hold(batch, BooleanBuffer::collect_bool(keys.num_rows(), is_kept), &keys, 0)?;
        if self.keys.num_rows() >= 2 * self.wanted { self.narrow() } else { Ok(()) }
    }

    /// The batch's keys are those of `keys` from `first` on.
    fn hold(&mut self, batch: &RecordBatch, kept: BooleanBuffer, keys: &Rows, first: usize) -> Result<()> {
        if kept.count_set_bits() > 0 {
            kept.set_indices().for_each(|row| self.keys.push(keys.row(first + row)));
            let rows = filter_record_batch(batch, &BooleanArray::new(kept, None))?;
            self.bytes += rows.get_array_memory_size();
            self.batches.push(rows);
        }
        Ok(())
    }

    /// Keeps only as many rows as are wanted.
    fn narrow(&mut self) -> Result<()> {
        if self.keys.num_rows() < self.wanted {
            return Ok(());
        }
        let (batches, keys) = self.release();
        let rank = |row| (keys.row(row).data(), row);
        let last = *Vec::from_iter((0..keys.num_rows()).map(rank)).select_nth_unstable(self.wanted - 1).1;
        let mut first = 0;
        for batch in batches {
            let kept = BooleanBuffer::collect_bool(batch.num_rows(), |row| rank(first + row) <= last);
            self.hold(&batch, kept, &keys, first)?;
            first += batch.num_rows();
        }
        self.bound = Some(last.0.to_vec());
        Ok(())
    }

    fn take(&mut self) -> Result<Vec<RecordBatch>> {
        self.narrow().map(|()| self.release().0)
    }

    fn release(&mut self) -> (Vec<RecordBatch>, Rows) {
        self.bytes = 0;
        (std::mem::take(&mut self.batches), std::mem::replace(&mut self.keys, self.encoder.no_rows()))
    }
}
