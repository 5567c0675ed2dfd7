//! One input of an operator, shuffled into pieces, and which of them to take together.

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

/// As many as the bypass writer takes. A piece that is still too large is divided again.
pub(super) const PIECES: u32 = 200;

#[derive(Clone)]
pub(super) struct Stored {
    shuffle: Arc<Registered>,
    /// What it takes to hold each piece.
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
        let mut memory = vec![0; PIECES as usize];
        for piece in status.partitions() {
            // Stored bytes give away a piece whose rows are wider than the others.
            let share = f64::max(
                piece.rows as f64 / status.rows() as f64,
                piece.bytes as f64 / status.bytes() as f64,
            );
            memory[piece.partition.0 as usize] =
                operator.memory_for((bytes as f64 * share) as usize, piece.rows as usize);
        }
        Ok(Self { shuffle, memory: memory.into() })
    }

    pub(super) fn memory(&self, pieces: &Range<u32>) -> usize {
        self.memory[pieces.start as usize..pieces.end as usize].iter().sum()
    }

    pub(super) fn read(
        &self,
        pieces: &Range<u32>,
        task: &TaskContext,
        batch_rows: usize,
    ) -> Result<SendableRecordBatchStream> {
        let batches =
            self.shuffle.clone().read(ReadRange::partitions(pieces.clone()), task).map_err(to_engine)?;
        let schema = self.shuffle.handle().output_schema();
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(
            schema,
            sliced(batches, batch_rows).map_err(to_engine),
        ))))
    }
}

/// Runs of neighbouring pieces that take at most `budget`, or else single pieces.
pub(super) fn runs_within(budget: usize, memory: impl Fn(&Range<u32>) -> usize) -> Vec<Range<u32>> {
    let mut runs: Vec<Range<u32>> = Vec::new();
    for piece in 0..PIECES {
        match runs.last_mut() {
            Some(run) if memory(&(run.start..piece + 1)) <= budget => run.end = piece + 1,
            _ => runs.push(piece..piece + 1),
        }
    }
    runs
}
