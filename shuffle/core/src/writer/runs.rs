//! Runs sorted by partition: holding one, spilling it, and merging the spilled ones.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use overhand_sdk::Result;
use overhand_sdk::arrow::array::RecordBatch;

use super::WriterContext;
use super::layout::{SORT_HEADROOM_PER_ROW, radix_sort};
use crate::PartitionId;
use crate::block::{BlockSink, Format, Frame, Run};
use crate::resolver::MapOutput;
use crate::spill::{MAX_MERGED, RunFrames, SpilledRun, reduce_runs};

/// A merge holds a block of each run, so it takes fewer runs where blocks are large.
const MERGE_MEMORY: usize = 16 << 20;

/// Rows in memory, with the partition of each, and the runs that were spilled before them.
pub(super) struct SortedRuns {
    run: Run,
    partitions: Vec<PartitionId>,
    spilled: Vec<SpilledRun>,
}

impl SortedRuns {
    pub(super) fn new(format: &Format) -> Result<Self> {
        Ok(Self { run: Run::new(format)?, partitions: Vec::new(), spilled: Vec::new() })
    }

    pub(super) fn push(&mut self, normalized: &RecordBatch, partitions: &[PartitionId]) -> Result<()> {
        self.partitions.extend_from_slice(partitions);
        self.run.push(normalized)
    }

    /// As [`push`](Self::push), but spills where memory is refused. One outlier can widen every row
    /// that is arranged with it, so rows that do not fit start the next run.
    pub(super) fn insert(
        &mut self,
        normalized: &RecordBatch,
        partitions: &[PartitionId],
        context: &mut WriterContext,
    ) -> Result<()> {
        let held = self.partitions.len();
        self.push(normalized, partitions)?;
        if context.may_hold(self.memory()) {
            return Ok(());
        }
        if held == 0 {
            return self.spill(context);
        }
        self.partitions.truncate(held);
        self.run.undo_push(held);
        self.spill(context)?;
        self.insert(normalized, partitions, context)
    }

    pub(super) fn memory(&self) -> usize {
        self.run.memory() + self.partitions.len() * SORT_HEADROOM_PER_ROW
    }

    pub(super) fn has_spilled(&self) -> bool {
        !self.spilled.is_empty()
    }

    /// Encodes the rows in memory, in partition order.
    pub(super) fn drain(&mut self, sink: BlockSink) -> Result<()> {
        let layout = radix_sort(&std::mem::take(&mut self.partitions));
        self.run.drain(&layout, sink)
    }

    pub(super) fn spill(&mut self, context: &mut WriterContext) -> Result<()> {
        let layout = radix_sort(&std::mem::take(&mut self.partitions));
        let run =
            context.spill(|file| self.run.drain_packed(&layout, &mut |block| file.append(block.bytes)))?;
        self.spilled.push(run);
        Ok(())
    }

    /// The blocks of all spilled runs, in partition order.
    pub(super) fn merge_spilled(&mut self, context: &WriterContext) -> Result<BlockMerge> {
        let largest_block = self.spilled.iter().map(SpilledRun::largest_block).fold(1, usize::max);
        let fan_in = (MERGE_MEMORY / largest_block).clamp(2, MAX_MERGED);
        let runs =
            reduce_runs(std::mem::take(&mut self.spilled), fan_in, context.scratch(), |runs, file| {
                context.task.check_cancelled()?;
                BlockMerge::new(runs)?
                    .copy_through(PartitionId(u32::MAX), &mut |block| file.append(block.bytes))
            })?;
        BlockMerge::new(runs)
    }

    /// Writes all rows without decoding any. The run in memory is encoded straight into place.
    pub(super) fn finish_by_copying(
        &mut self,
        context: &WriterContext,
        output: &mut MapOutput,
    ) -> Result<()> {
        let mut spilled = self.merge_spilled(context)?;
        self.drain(&mut |block| {
            context.task.check_cancelled()?;
            spilled.copy_through(block.partition, &mut |block| output.append(block))?;
            output.append(block)
        })?;
        spilled.copy_through(PartitionId(u32::MAX), &mut |block| output.append(block))
    }
}

/// Blocks by partition, and within one by the order of their runs.
pub(super) struct BlockMerge {
    runs: Vec<(RunFrames, Option<Frame>)>,
    waiting: BinaryHeap<Reverse<(PartitionId, usize)>>,
}

impl BlockMerge {
    fn new(runs: Vec<SpilledRun>) -> Result<Self> {
        let runs = runs.into_iter().map(|run| (run.into_frames(), None)).collect();
        let mut merge = Self { runs, waiting: BinaryHeap::new() };
        (0..merge.runs.len()).try_for_each(|run| merge.advance(run).map(drop))?;
        Ok(merge)
    }

    /// Reads the run's next block, and returns the one that was waiting.
    fn advance(&mut self, run: usize) -> Result<Option<Frame>> {
        let (frames, head) = &mut self.runs[run];
        let next = frames.next_frame()?;
        self.waiting
            .extend(next.as_ref().and_then(Frame::partition).map(|partition| Reverse((partition, run))));
        Ok(std::mem::replace(head, next))
    }

    /// The next block, unless its partition is past `last`.
    pub(super) fn next_through(&mut self, last: PartitionId) -> Result<Option<(PartitionId, Frame)>> {
        let Some(&Reverse((partition, run))) = self.waiting.peek().filter(|Reverse((next, _))| *next <= last)
        else {
            return Ok(None);
        };
        self.waiting.pop();
        Ok(self.advance(run)?.map(|frame| (partition, frame)))
    }

    fn copy_through(&mut self, last: PartitionId, sink: BlockSink) -> Result<()> {
        while let Some((partition, frame)) = self.next_through(last)? {
            sink(frame.as_block(partition))?;
        }
        Ok(())
    }
}
