//! The writer for few partitions.

use overhand_sdk::Result;
use overhand_sdk::arrow::array::RecordBatch;

use super::layout::deal;
use super::{Algorithm, Site};
use crate::block::{Block, BlockSink, Run};
use crate::resolver::MapOutput;
use crate::spill::{SpilledRun, WRITE_BUFFER};
use crate::{PartitionId, ShuffleHandle};

/// A window is encoded once it gives each partition about this many rows.
const WINDOW_ROWS_PER_PARTITION: usize = 2048;
const LEAST_WINDOW_ROWS: usize = 64 << 10;

/// Appends rows to an output for each partition, and concatenates the outputs at the end.
///
/// Nothing is sorted or merged. Rows wait in a small window, which is dealt out while it is still
/// in cache, and from then on they take only their encoded size. Spilled outputs share one file.
pub(super) struct BypassMergeSortShuffleWriter {
    window: Window,
    outputs: Vec<Output>,
    encoded_bytes: usize,
    spills: Vec<Spill>,
}

struct Window {
    run: Run,
    partitions: Vec<PartitionId>,
    counts: Vec<u32>,
}

/// The blocks of one partition that are in memory.
#[derive(Default, Clone)]
struct Output {
    blocks: Vec<Vec<u8>>,
    rows: usize,
}

/// The outputs at one moment, end to end, with the rows and bytes of each.
struct Spill {
    run: SpilledRun,
    sizes: Vec<(usize, u64)>,
}

impl Window {
    fn drain(&mut self, sink: BlockSink) -> Result<()> {
        let layout = deal(&std::mem::take(&mut self.partitions), &self.counts);
        self.counts.fill(0);
        self.run.drain(&layout, sink)
    }
}

impl BypassMergeSortShuffleWriter {
    pub(super) fn new(shuffle: &ShuffleHandle) -> Result<Self> {
        let partitions = shuffle.partitions() as usize;
        let run = Run::new(&shuffle.0.stored)?;
        Ok(Self {
            window: Window { run, partitions: Vec::new(), counts: vec![0; partitions] },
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
            let output = &mut self.outputs[block.partition.0 as usize];
            output.rows += block.rows;
            output.blocks.push(block.bytes.to_vec());
            self.encoded_bytes += block.bytes.len() + size_of::<Vec<u8>>();
            Ok(())
        })
    }

    fn spill(&mut self, site: &mut Site) -> Result<()> {
        let mut sizes = Vec::with_capacity(self.outputs.len());
        let run = site.spill(|file| {
            for Output { blocks, rows } in self.outputs.iter_mut().map(std::mem::take) {
                blocks.iter().try_for_each(|block| file.append(block))?;
                sizes.push((rows, blocks.iter().map(|block| block.len() as u64).sum()));
            }
            Ok(())
        })?;
        self.encoded_bytes = 0;
        self.spills.push(Spill { run, sizes });
        Ok(())
    }
}

impl Algorithm for BypassMergeSortShuffleWriter {
    fn insert(&mut self, plain: &RecordBatch, partitions: &[PartitionId], site: &mut Site) -> Result<()> {
        let window = &mut self.window;
        window.run.push(plain)?;
        window.partitions.extend_from_slice(partitions);
        partitions.iter().for_each(|id| window.counts[id.0 as usize] += 1);
        let full_rows = (self.outputs.len() * WINDOW_ROWS_PER_PARTITION).max(LEAST_WINDOW_ROWS);
        let is_full = window.partitions.len() >= full_rows;
        let fits = site.may_hold(self.memory());
        if is_full || !fits {
            self.append_window()?;
        }
        if !fits {
            self.spill(site)?;
        }
        Ok(())
    }

    fn finish(self: Box<Self>, site: &mut Site, output: &mut MapOutput) -> Result<()> {
        let Self { mut window, outputs, mut spills, .. } = *self;
        let mut outputs = (0..).map(PartitionId).zip(outputs).peekable();
        let mut concatenate_through = |last: PartitionId, output: &mut MapOutput| {
            while let Some((partition, held)) = outputs.next_if(|(partition, _)| *partition <= last) {
                site.task.check_cancelled()?;
                for Spill { run, sizes } in &mut spills {
                    let (mut rows, mut bytes_left) = sizes[partition.0 as usize];
                    while bytes_left > 0 {
                        let bytes = run.read(bytes_left.min(WRITE_BUFFER as u64))?;
                        output.append(Block { partition, rows: std::mem::take(&mut rows), bytes: &bytes })?;
                        bytes_left -= bytes.len() as u64;
                    }
                }
                let mut rows = held.rows;
                for bytes in &held.blocks {
                    output.append(Block { partition, rows: std::mem::take(&mut rows), bytes })?;
                }
            }
            Result::Ok(())
        };
        window.drain(&mut |block| {
            concatenate_through(block.partition, output)?;
            output.append(block)
        })?;
        concatenate_through(PartitionId(u32::MAX), output)
    }
}
