//! The writer for many partitions.

use overhand_sdk::Result;
use overhand_sdk::arrow::array::RecordBatch;

use super::runs::SortedRuns;
use super::{Algorithm, WriterContext};
use crate::resolver::MapOutput;
use crate::{PartitionId, ShuffleHandle};

/// Holds as many narrowed rows as its memory allows, so that blocks stay large, and radix-sorts
/// them by partition. Spilled runs are merged by copying their bytes. It keeps nothing for each
/// partition. The name is Spark's: there is no unsafe code in it.
pub(super) struct UnsafeShuffleWriter(SortedRuns);

impl UnsafeShuffleWriter {
    pub(super) fn new(shuffle: &ShuffleHandle) -> Result<Self> {
        SortedRuns::new(&shuffle.0.stored).map(Self)
    }
}

impl Algorithm for UnsafeShuffleWriter {
    fn insert(
        &mut self,
        normalized: &RecordBatch,
        partitions: &[PartitionId],
        context: &mut WriterContext,
    ) -> Result<()> {
        self.0.insert(normalized, partitions, context)
    }

    fn finish(mut self: Box<Self>, context: &mut WriterContext, output: &mut MapOutput) -> Result<()> {
        self.0.finish_by_copying(context, output)
    }
}
