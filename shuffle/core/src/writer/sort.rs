//! The writer that can do everything.

use overhand_sdk::Result;
use overhand_sdk::arrow::array::RecordBatch;

use super::runs::{BlockMerge, SortedRuns};
use super::{Algorithm, WriterContext};
use crate::block::{Decoder, Format};
use crate::combine::GroupTable;
use crate::normalize::slices;
use crate::resolver::MapOutput;
use crate::{PartitionId, ShuffleHandle};

/// Combining is judged once it has seen this many rows.
const TRIAL_ROWS: usize = 100_000;
/// It goes on only if it keeps less than this share of them.
const MAX_KEPT: f64 = 0.8;
/// While merging, finished partitions are written once they take this much.
const MERGE_WINDOW: usize = 4 << 20;

/// Combines rows by key if asked, and sorts them by partition. Spilled runs are decoded as they
/// are merged, so that their keys are combined again, or their rows stored by a serializer that is
/// not relocatable.
pub(super) struct SortShuffleWriter {
    runs: SortedRuns,
    groups: Option<Groups>,
    rows_seen: usize,
    groups_spilled: usize,
    /// False once nearly every key has proved distinct, so that a table would only cost time.
    is_reducing: bool,
}

/// A table, with the partition of each group.
struct Groups {
    table: GroupTable,
    partitions: Vec<PartitionId>,
}

impl Groups {
    fn new(table: GroupTable) -> Self {
        Self { table, partitions: Vec::new() }
    }

    fn add(&mut self, normalized: &RecordBatch, partitions: &[PartitionId]) -> Result<()> {
        for (group, partition) in self.table.add(normalized)?.iter().zip(partitions) {
            if *group as usize == self.partitions.len() {
                self.partitions.push(*partition);
            }
        }
        Ok(())
    }

    fn move_into(&mut self, runs: &mut SortedRuns) -> Result<()> {
        let partitions = std::mem::take(&mut self.partitions);
        let mut rest = partitions.as_slice();
        for states in slices(&self.table.take_states()?) {
            let (states, own) = (states?, rest);
            rest = &rest[states.num_rows()..];
            runs.push(&states, &own[..states.num_rows()])?;
        }
        Ok(())
    }
}

impl SortShuffleWriter {
    pub(super) fn new(shuffle: &ShuffleHandle) -> Result<Self> {
        let combiner = shuffle.0.combiner.as_ref().filter(|_| shuffle.dependency().map_side_combine);
        Ok(Self {
            runs: SortedRuns::new(&shuffle.0.stored)?,
            groups: combiner.map(GroupTable::of_rows).transpose()?.map(Groups::new),
            rows_seen: 0,
            groups_spilled: 0,
            is_reducing: true,
        })
    }

    fn memory(&self) -> usize {
        const PER_GROUP: usize = 32;
        let groups =
            self.groups.as_ref().map_or(0, |groups| groups.table.memory() + groups.table.len() * PER_GROUP);
        groups + self.runs.memory()
    }

    fn empty_table(&mut self) -> Result<()> {
        let Some(groups) = &mut self.groups else { return Ok(()) };
        self.groups_spilled += groups.table.len();
        groups.move_into(&mut self.runs)
    }

    /// Decodes `spilled` in partition order, and writes it out a window at a time.
    fn merge_decoded(
        &mut self,
        mut spilled: BlockMerge,
        context: &mut WriterContext,
        output: &mut MapOutput,
    ) -> Result<()> {
        let combiner =
            context.shuffle.0.combiner.as_ref().filter(|_| self.groups.is_some() && self.is_reducing);
        self.groups = combiner.map(GroupTable::of_states).transpose()?.map(Groups::new);
        let mut decoder = Decoder::new(&Format::for_spills(&context.shuffle.0.stored.normalized))?;
        let mut partitions: Vec<PartitionId> = Vec::new();
        while let Some((partition, frame)) = spilled.next_through(PartitionId(u32::MAX))? {
            context.task.check_cancelled()?;
            let starts_partition = partitions.last() != Some(&partition);
            if let Some(normalized) = decoder.push(&frame, u64::MAX)? {
                self.add_merged(&normalized, &std::mem::take(&mut partitions))?;
                let memory = self.memory();
                if memory >= MERGE_WINDOW && (starts_partition || !context.may_hold(memory)) {
                    self.write_window(output)?;
                }
            }
            partitions.resize(partitions.len() + frame.rows(), partition);
        }
        if let Some(normalized) = decoder.finish()? {
            self.add_merged(&normalized, &partitions)?;
        }
        self.write_window(output)
    }

    fn add_merged(&mut self, normalized: &RecordBatch, partitions: &[PartitionId]) -> Result<()> {
        match &mut self.groups {
            Some(groups) => groups.add(normalized, partitions),
            None => self.runs.push(normalized, partitions),
        }
    }

    fn write_window(&mut self, output: &mut MapOutput) -> Result<()> {
        self.empty_table()?;
        self.runs.drain(&mut |block| output.append(block))
    }
}

impl Algorithm for SortShuffleWriter {
    fn insert(
        &mut self,
        normalized: &RecordBatch,
        partitions: &[PartitionId],
        context: &mut WriterContext,
    ) -> Result<()> {
        match &mut self.groups {
            None => return self.runs.insert(normalized, partitions, context),
            Some(groups) if !self.is_reducing => {
                return self.runs.insert(&groups.table.pass_through(normalized)?, partitions, context);
            }
            Some(groups) => {
                groups.add(normalized, partitions)?;
                self.rows_seen += normalized.num_rows();
                let kept = self.groups_spilled + groups.table.len();
                if self.rows_seen >= TRIAL_ROWS && kept as f64 > MAX_KEPT * self.rows_seen as f64 {
                    self.is_reducing = false;
                    self.empty_table()?;
                }
            }
        }
        if !context.may_hold(self.memory()) {
            self.empty_table()?;
            self.runs.spill(context)?;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>, context: &mut WriterContext, output: &mut MapOutput) -> Result<()> {
        self.empty_table()?;
        let combines_again = self.groups.is_some() && self.is_reducing;
        let gains_by_decoding = combines_again || !context.shuffle.0.stored.serializer.is_relocatable();
        if !(self.runs.has_spilled() && gains_by_decoding) {
            return self.runs.finish_by_copying(context, output);
        }
        self.runs.spill(context)?;
        let spilled = self.runs.merge_spilled(context)?;
        self.merge_decoded(spilled, context, output)
    }
}
