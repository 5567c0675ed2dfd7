//! One input of an operator, shuffled into buckets, and which of them to take together.

use std::ops::Range;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use overhand_sdk::futures::TryStreamExt;
use overhand_shuffle::{MapId, ReadRange, TaskContext};

use super::operator::Operator;
use crate::error::to_engine;
use crate::memory::{arrow_bytes, sliced};
use crate::shuffle::Registered;

/// As many as the bypass writer takes. A bucket that is still too large is divided again.
pub(super) const BUCKETS: u32 = 200;

#[derive(Clone)]
pub(super) struct Stored {
    shuffle: Arc<Registered>,
    /// What it takes to hold each bucket.
    memory: Arc<[usize]>,
}

impl Stored {
    pub(super) async fn write(
        operator: &Operator,
        shuffle: Arc<Registered>,
        task: &TaskContext,
        batches: SendableRecordBatchStream,
    ) -> Result<Self> {
        let mut bytes = 0;
        let status = shuffle.write(MapId(0), task, batches, |batch| bytes += arrow_bytes(batch)).await?;
        let mut memory = vec![0; BUCKETS as usize];
        for bucket in status.partitions() {
            // Stored bytes give away a bucket whose rows are wider than the others.
            let share = f64::max(
                bucket.rows as f64 / status.rows() as f64,
                bucket.bytes as f64 / status.bytes() as f64,
            );
            memory[bucket.partition.0 as usize] =
                operator.memory_for((bytes as f64 * share) as usize, bucket.rows as usize);
        }
        Ok(Self { shuffle, memory: memory.into() })
    }

    pub(super) fn memory(&self, buckets: &Range<u32>) -> usize {
        self.memory[buckets.start as usize..buckets.end as usize].iter().sum()
    }

    pub(super) fn read(
        &self,
        buckets: &Range<u32>,
        task: &TaskContext,
        batch_rows: usize,
    ) -> Result<SendableRecordBatchStream> {
        let batches =
            self.shuffle.clone().read(ReadRange::partitions(buckets.clone()), task).map_err(to_engine)?;
        let schema = self.shuffle.handle().output_schema();
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(
            schema,
            sliced(batches, batch_rows).map_err(to_engine),
        ))))
    }
}

/// Runs of neighbouring buckets that take at most `budget`, or else single buckets.
pub(super) fn runs_within(budget: usize, memory: impl Fn(&Range<u32>) -> usize) -> Vec<Range<u32>> {
    let mut runs: Vec<Range<u32>> = Vec::new();
    for bucket in 0..BUCKETS {
        match runs.last_mut() {
            Some(run) if memory(&(run.start..bucket + 1)) <= budget => run.end = bucket + 1,
            _ => runs.push(bucket..bucket + 1),
        }
    }
    runs
}
