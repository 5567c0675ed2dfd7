//! The writer for few partitions.

use overhand_sdk::Result;
use overhand_sdk::arrow::array::RecordBatch;

use super::layout::deal;
use super::{Algorithm, WriterContext};
use crate::block::{Block, BlockSink, Run};
use crate::resolver::MapOutput;
use crate::spill::{SpilledRun, WRITE_BUFFER};
use crate::{PartitionId, ShuffleHandle};

/// A window is encoded once it gives each partition about a full block.
const WINDOW_ROWS_PER_PARTITION: usize = 7680;
/// Where memory is short it is encoded sooner, to put off a spill, but not into smaller blocks than this.
const MIN_ROWS_PER_PARTITION: usize = 256;
const MIN_WINDOW_ROWS: usize = 64 << 10;

/// Appends rows to an output for each partition, and concatenates the outputs at the end.
///
/// Nothing is sorted or merged. Rows wait in a window, and once that is dealt out they take only
/// their encoded size, so it spills later than the other writers. Spilled outputs share one file.
pub(super) struct BypassMergeSortShuffleWriter {
    window: Window,
    outputs: Vec<Output>,
    encoded_bytes: usize,
    spills: Vec<Spill>,
}

struct Window {
    run: Run,
    partitions: Vec<PartitionId>,
    partition_count: u32,
}

/// The blocks of one partition that are in memory, each with its rows.
type Output = Vec<(usize, Vec<u8>)>;

/// The outputs at one moment, end to end, with the rows and bytes of each.
struct Spill {
    run: SpilledRun,
    sizes: Vec<(usize, u64)>,
}

impl Window {
    fn drain(&mut self, sink: BlockSink) -> Result<()> {
        let layout = deal(&std::mem::take(&mut self.partitions), self.partition_count - 1);
        self.run.drain(&layout, sink)
    }
}

impl BypassMergeSortShuffleWriter {
    pub(super) fn new(shuffle: &ShuffleHandle) -> Result<Self> {
        let partitions = shuffle.partitions() as usize;
        let run = Run::new(&shuffle.0.stored)?;
        Ok(Self {
            window: Window { run, partitions: Vec::new(), partition_count: shuffle.partitions() },
            outputs: vec![Output::default(); partitions],
            encoded_bytes: 0,
            spills: Vec::new(),
        })
    }

    fn memory(&self) -> usize {
        self.encoded_bytes + self.window.run.memory() + size_of_val(self.window.partitions.as_slice())
    }

    fn append_window(&mut self) -> Result<()> {
        self.window.drain(&mut |block| {
            self.outputs[block.partition.0 as usize].push((block.rows, block.bytes.to_vec()));
            self.encoded_bytes += block.bytes.len() + size_of::<(usize, Vec<u8>)>();
            Ok(())
        })
    }

    /// Each partition's encoded blocks and then its rows in the window, which is not held twice.
    fn drain(&mut self, sink: BlockSink) -> Result<()> {
        self.encoded_bytes = 0;
        let mut outputs = (0..).map(PartitionId).zip(&mut self.outputs).peekable();
        let mut drain_through = |last: PartitionId, sink: BlockSink| {
            while let Some((partition, output)) = outputs.next_if(|(partition, _)| *partition <= last) {
                let mut blocks = std::mem::take(output).into_iter();
                blocks.try_for_each(|(rows, bytes)| sink(Block { partition, rows, bytes: &bytes }))?;
            }
            Ok(())
        };
        self.window.drain(&mut |block| {
            drain_through(block.partition, sink)?;
            sink(block)
        })?;
        drain_through(PartitionId(u32::MAX), sink)
    }

    fn spill(&mut self, context: &mut WriterContext) -> Result<()> {
        let mut sizes = vec![(0, 0); self.outputs.len()];
        let run = context.spill(|file| {
            self.drain(&mut |block| {
                let (rows, bytes) = &mut sizes[block.partition.0 as usize];
                (*rows, *bytes) = (*rows + block.rows, *bytes + block.bytes.len() as u64);
                file.append(block.bytes)
            })
        })?;
        self.spills.push(Spill { run, sizes });
        Ok(())
    }
}

impl Algorithm for BypassMergeSortShuffleWriter {
    fn insert(
        &mut self,
        normalized: &RecordBatch,
        partitions: &[PartitionId],
        context: &mut WriterContext,
    ) -> Result<()> {
        let (held, was_empty) = (self.window.partitions.len(), self.encoded_bytes == 0);
        self.window.run.push(normalized)?;
        let fits = context.may_hold(self.memory());
        if !(fits || (held == 0 && was_empty)) {
            // One outlier can widen every row that is arranged with it.
            self.window.run.undo_push(held);
            self.spill(context)?;
            return self.insert(normalized, partitions, context);
        }
        self.window.partitions.extend_from_slice(partitions);
        if !fits {
            return self.spill(context);
        }
        // For a moment the window is held twice.
        let (rows, window) = (self.window.partitions.len(), self.window.run.memory());
        let is_due = rows >= (self.outputs.len() * WINDOW_ROWS_PER_PARTITION).max(MIN_WINDOW_ROWS)
            || (rows >= self.outputs.len() * MIN_ROWS_PER_PARTITION
                && !context.may_hold(self.memory() + window + window / 2));
        if is_due && context.may_hold(self.memory() + window) {
            self.append_window()?;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>, context: &mut WriterContext, output: &mut MapOutput) -> Result<()> {
        let mut spills = std::mem::take(&mut self.spills);
        let mut waiting = (0..self.outputs.len() as u32).map(PartitionId).peekable();
        let mut copy_spills_through = |last: PartitionId, output: &mut MapOutput| {
            while let Some(partition) = waiting.next_if(|partition| *partition <= last) {
                context.task.check_cancelled()?;
                for Spill { run, sizes } in &mut spills {
                    let (mut rows, mut bytes_left) = sizes[partition.0 as usize];
                    while bytes_left > 0 {
                        let bytes = run.read(bytes_left.min(WRITE_BUFFER as u64))?;
                        output.append(Block { partition, rows: std::mem::take(&mut rows), bytes: &bytes })?;
                        bytes_left -= bytes.len() as u64;
                    }
                }
            }
            Ok(())
        };
        self.drain(&mut |block| {
            copy_spills_through(block.partition, output)?;
            output.append(block)
        })?;
        copy_spills_through(PartitionId(u32::MAX), output)
    }
}
