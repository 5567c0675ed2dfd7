//! Runs of blocks that wait on disk. All runs of one consumer share a file, so that spilling costs
//! one descriptor however many runs and partitions there are.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use overhand_sdk::{Error, Result};

use crate::Serializer;
use crate::block::{Frame, Frames, damaged};
use crate::scratch::{Scratch, io_error};

pub(crate) const WRITE_BUFFER: usize = 256 << 10;
const READ_BUFFER: u64 = 64 << 10;
/// How many runs are merged at once. More go in several passes.
pub(crate) const MAX_MERGED: usize = 64;

struct Stored {
    file: File,
    folder: PathBuf,
}

/// One file that holds all of a task's runs.
pub struct SpillFile {
    stored: Arc<Stored>,
    buffer: BufWriter<SharedFile>,
    len: u64,
    run_start: u64,
    largest_block: usize,
}

struct SharedFile(Arc<Stored>);

impl Write for SharedFile {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        (&self.0.file).write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl SpillFile {
    pub(crate) fn new(scratch: &Scratch) -> Result<Self> {
        let (file, folder) = scratch.spill_file()?;
        let stored = Arc::new(Stored { file, folder: folder.to_owned() });
        let buffer = BufWriter::with_capacity(WRITE_BUFFER, SharedFile(stored.clone()));
        Ok(Self { stored, buffer, len: 0, run_start: 0, largest_block: 0 })
    }

    /// The file in `slot`, which is made on first use.
    pub fn in_slot<'a>(slot: &'a mut Option<Self>, scratch: &Scratch) -> Result<&'a mut Self> {
        let file = slot.take().map_or_else(|| Self::new(scratch), Ok)?;
        Ok(slot.insert(file))
    }

    pub(crate) fn append(&mut self, block: &[u8]) -> Result<()> {
        self.len += block.len() as u64;
        self.largest_block = self.largest_block.max(block.len());
        self.buffer.write_all(block).map_err(|error| self.stored.failed(error))
    }

    /// All that was appended since the last run ended.
    pub fn end_run(&mut self) -> Result<SpilledRun> {
        self.buffer.flush().map_err(|error| self.stored.failed(error))?;
        let range = std::mem::replace(&mut self.run_start, self.len)..self.len;
        Ok(SpilledRun {
            stored: self.stored.clone(),
            range,
            largest_block: std::mem::take(&mut self.largest_block),
        })
    }
}

impl Stored {
    fn failed(&self, error: std::io::Error) -> Error {
        io_error(error, &self.folder).at("spilling")
    }
}

/// A stretch of a spill file, which keeps the file alive.
#[derive(Clone)]
pub struct SpilledRun {
    stored: Arc<Stored>,
    range: Range<u64>,
    largest_block: usize,
}

impl SpilledRun {
    pub(crate) fn largest_block(&self) -> usize {
        self.largest_block
    }

    /// Its size on disk.
    pub fn bytes(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// Takes up to `most` bytes off the front.
    pub(crate) fn read(&mut self, most: u64) -> Result<Bytes> {
        let mut bytes = vec![0; most.min(self.bytes()) as usize];
        let outcome = self.stored.file.read_exact_at(&mut bytes, self.range.start);
        outcome.map_err(|error| self.stored.failed(error))?;
        self.range.start += bytes.len() as u64;
        Ok(bytes.into())
    }

    /// Reads the run as packed blocks.
    pub fn into_frames(self) -> RunFrames {
        let mut frames = Frames::new(Serializer::Packed);
        frames.expect(self.bytes());
        RunFrames { run: self, frames }
    }
}

pub struct RunFrames {
    run: SpilledRun,
    frames: Frames,
}

impl RunFrames {
    pub fn next_frame(&mut self) -> Result<Option<Frame>> {
        while self.frames.remaining() > 0 {
            match self.frames.next_frame() {
                Ok(None) if self.run.bytes() > 0 => self.frames.feed(self.run.read(READ_BUFFER)?),
                Ok(Some(frame)) => return Ok(Some(frame)),
                Ok(None) => return Err(self.damaged(damaged("it ends early"))),
                Err(error) => return Err(self.damaged(error)),
            }
        }
        Ok(None)
    }

    fn damaged(&self, error: Error) -> Error {
        error
            .at(format_args!("a spill in {} is damaged", self.run.stored.folder.display()))
            .with_hint("check that disk, and run the task again")
    }
}

/// Merges `runs` in passes of `fan_in` neighbours, until at most `fan_in` are left.
pub(crate) fn reduce_runs(
    mut runs: Vec<SpilledRun>,
    fan_in: usize,
    scratch: &Scratch,
    mut merge: impl FnMut(Vec<SpilledRun>, &mut SpillFile) -> Result<()>,
) -> Result<Vec<SpilledRun>> {
    while runs.len() > fan_in {
        let mut file = SpillFile::new(scratch)?;
        let mut rest = std::mem::take(&mut runs).into_iter();
        // A pass stops early once what is left fits one merge.
        while rest.len() > 1 && runs.len() + rest.len() > fan_in {
            merge(rest.by_ref().take(fan_in).collect(), &mut file)?;
            runs.push(file.end_run()?);
        }
        runs.extend(rest);
    }
    Ok(runs)
}
