//! One map's committed output, open for reading.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Mutex;

use bytes::Bytes;
use overhand_sdk::Result;

use super::index::{ENTRY_LEN, PAGE_PARTITIONS, index_len, parse_entries};
use crate::block::{Frames, damaged};
use crate::scratch::io_error;
use crate::status::StatusBuilder;
use crate::sync::lock;
use crate::{MapId, MapStatus, PartitionId, PartitionSize, Serializer};

/// A small read that follows the one before fetches this much, for those that come next.
const READ_AHEAD: u64 = 64 << 10;
const SCAN_CHUNK: u64 = 1 << 20;

#[derive(Debug)]
struct Stored {
    file: File,
    path: PathBuf,
    len: u64,
}

impl Stored {
    fn open(path: PathBuf) -> Result<Self> {
        let open = |file: File| Ok((file.metadata()?.len(), file));
        let (len, file) = File::open(&path).and_then(open).map_err(|error| io_error(error, &path))?;
        Ok(Self { file, path, len })
    }

    fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let too_short = || damaged("the file is too short").at(self.path.display());
        if range.start > range.end || range.end > self.len {
            return Err(too_short());
        }
        let mut bytes = vec![0; (range.end - range.start) as usize];
        match self.file.read_exact_at(&mut bytes, range.start) {
            Ok(()) => Ok(bytes.into()),
            Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => Err(too_short()),
            Err(error) => Err(io_error(error, &self.path)),
        }
    }
}

#[derive(Debug)]
pub(super) struct OpenOutput {
    data: Stored,
    index: Stored,
    partitions: u32,
    recent: Mutex<Recent>,
}

#[derive(Debug, Default)]
struct Recent {
    first_entry: u32,
    entries: Vec<u64>,
    data_start: u64,
    data: Bytes,
}

impl OpenOutput {
    pub(super) fn open(data: PathBuf, index: PathBuf, partitions: u32) -> Result<Self> {
        let index = Stored::open(index)?;
        let output = Self { data: Stored::open(data)?, index, partitions, recent: Mutex::default() };
        if output.index.len != index_len(partitions) {
            return Err(damaged("its index has the wrong length").at(output.index.path.display()));
        }
        // An index that a crash left all zeros would otherwise pass for empty partitions.
        output.entries(partitions, partitions)?;
        Ok(output)
    }

    fn entries(&self, first: u32, last: u32) -> Result<Vec<u64>> {
        let bytes = self.index.read(u64::from(first) * ENTRY_LEN..index_len(last))?;
        parse_entries(&bytes, first, self.partitions, self.data.len)
            .map_err(|e| e.at(self.index.path.display()))
    }

    pub(super) fn locate(&self, partitions: Range<PartitionId>) -> Result<Range<u64>> {
        let mut recent = lock(&self.recent);
        let mut offset = |PartitionId(entry)| {
            let known = entry.checked_sub(recent.first_entry).and_then(|at| recent.entries.get(at as usize));
            if let Some(offset) = known {
                return Ok(*offset);
            }
            let first = entry - entry % PAGE_PARTITIONS;
            let entries = self.entries(first, first.saturating_add(PAGE_PARTITIONS).min(self.partitions))?;
            (recent.first_entry, recent.entries) = (first, entries);
            recent
                .entries
                .get((entry - first) as usize)
                .copied()
                .ok_or_else(|| damaged("it has no such partition"))
        };
        Ok(offset(partitions.start)?..offset(partitions.end)?)
    }

    pub(super) fn fetch(&self, range: Range<u64>) -> Result<Bytes> {
        if range.start >= range.end || range.end - range.start > READ_AHEAD / 8 {
            return self.data.read(range);
        }
        let mut recent = lock(&self.recent);
        let held = recent.data_start..recent.data_start + recent.data.len() as u64;
        if range.start < held.start || range.end > held.end {
            let follows = held.start <= range.start && range.start <= held.end + READ_AHEAD / 8;
            let ahead = if follows { (range.start + READ_AHEAD).min(self.data.len) } else { 0 };
            recent.data = self.data.read(range.start..range.end.max(ahead))?;
            recent.data_start = range.start;
        }
        Ok(recent
            .data
            .slice((range.start - recent.data_start) as usize..(range.end - recent.data_start) as usize))
    }

    /// Verifies every block, and counts what each partition holds.
    pub(super) fn verify(&self, map: MapId, serializer: Serializer) -> Result<MapStatus> {
        let (mut status, mut frames) = (StatusBuilder::default(), Frames::new(serializer));
        for partition in (0..self.partitions).map(PartitionId) {
            let mut range = self.locate(partition..PartitionId(partition.0 + 1))?;
            let mut size = PartitionSize::new(partition, 0, range.end.saturating_sub(range.start));
            frames.expect(size.bytes);
            while frames.remaining() > 0 {
                match frames.next()? {
                    Some(frame) if frame.partition().is_none_or(|own| own == partition) => {
                        size.rows += frame.rows() as u64
                    }
                    Some(_) => return Err(damaged("it belongs to another partition")),
                    None => {
                        let end = range.end.min(range.start + SCAN_CHUNK);
                        frames.feed(self.fetch(std::mem::replace(&mut range.start, end)..end)?);
                    }
                }
            }
            if size.bytes > 0 {
                status.push(size);
            }
        }
        Ok(status.finish(map))
    }
}
