//! One map's committed output, open for reading.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use overhand_sdk::{Result, async_trait};

use super::ShuffleBlockResolver;
use super::index_file::{ENTRY_LEN, PAGE_PARTITIONS, PageDigest, index_len, parse_entries};
use super::stored::Stored;
use crate::block::{Frames, damaged};
use crate::status::StatusBuilder;
use crate::sync::lock;
use crate::{MapId, MapStatus, PartitionId, PartitionSize, ShuffleHandle};

/// A small read that follows the one before fetches this much, for those that come next.
const READ_AHEAD: u64 = 64 << 10;
const SCAN_CHUNK: u64 = 1 << 20;

#[derive(Debug)]
pub(super) struct OpenOutput {
    data: Stored,
    index: Stored,
    partitions: u32,
    /// Empty where another process may have written the index.
    digests: Arc<[PageDigest]>,
    recent: Mutex<Recent>,
}

#[derive(Debug, Default)]
struct Recent {
    first_entry: u32,
    entries: Vec<u64>,
    data_start: u64,
    data: Bytes,
}

impl Recent {
    fn offset(&self, PartitionId(entry): PartitionId) -> Option<u64> {
        self.entries.get(entry.checked_sub(self.first_entry)? as usize).copied()
    }
}

impl OpenOutput {
    pub(super) async fn open(data: Stored, index: Stored, partitions: u32) -> Result<Self> {
        if index.len != index_len(partitions) {
            return Err(index.located(damaged("its index has the wrong length")));
        }
        let output = Self { data, index, partitions, digests: Arc::default(), recent: Mutex::default() };
        // An index that a crash left all zeros would otherwise pass for empty partitions.
        output.offset(PartitionId(partitions)).await?;
        Ok(output)
    }

    /// Holds the index to what was written.
    pub(super) fn with_digests(self, digests: Arc<[PageDigest]>) -> Result<Self> {
        let output = Self { digests, ..self };
        let recent = lock(&output.recent);
        output.check_digest(recent.first_entry, &recent.entries)?;
        drop(recent);
        Ok(output)
    }

    fn check_digest(&self, first: u32, entries: &[u64]) -> Result<()> {
        match self.digests.get((first / PAGE_PARTITIONS) as usize) {
            Some(written) if *written != PageDigest::of(entries) => {
                Err(self.index.located(damaged("its index is not the one that was written")))
            }
            _ => Ok(()),
        }
    }

    async fn offset(&self, entry: PartitionId) -> Result<u64> {
        if let Some(offset) = lock(&self.recent).offset(entry) {
            return Ok(offset);
        }
        let first = entry.0 - entry.0 % PAGE_PARTITIONS;
        let last = first.saturating_add(PAGE_PARTITIONS).min(self.partitions);
        let bytes = self.index.read(u64::from(first) * ENTRY_LEN..index_len(last)).await?;
        let entries = parse_entries(&bytes, first, self.partitions, self.data.len);
        let entries = entries.map_err(|error| self.index.located(error))?;
        self.check_digest(first, &entries)?;
        let mut recent = lock(&self.recent);
        (recent.first_entry, recent.entries) = (first, entries);
        recent.offset(entry).ok_or_else(|| damaged("it has no such partition"))
    }

    pub(super) async fn locate(&self, partitions: Range<PartitionId>) -> Result<Range<u64>> {
        Ok(self.offset(partitions.start).await?..self.offset(partitions.end).await?)
    }

    pub(super) async fn fetch(&self, range: Range<u64>) -> Result<Bytes> {
        if range.start >= range.end || range.end - range.start > READ_AHEAD / 8 {
            return self.data.read(range).await;
        }
        let len = (range.end - range.start) as usize;
        let follows = {
            let recent = lock(&self.recent);
            let skipped = range.start.checked_sub(recent.data_start);
            if let Some(at) = skipped.filter(|at| at + len as u64 <= recent.data.len() as u64) {
                return Ok(recent.data.slice(at as usize..at as usize + len));
            }
            skipped.is_some_and(|skipped| skipped <= recent.data.len() as u64 + READ_AHEAD / 8)
        };
        let ahead = if follows { (range.start + READ_AHEAD).min(self.data.len) } else { 0 };
        let data = self.data.read(range.start..range.end.max(ahead)).await?;
        let mut recent = lock(&self.recent);
        (recent.data_start, recent.data) = (range.start, data);
        Ok(recent.data.slice(..len))
    }

    /// Verifies every block, and counts what each partition holds.
    pub(super) async fn verify(&self, shuffle: &ShuffleHandle, map: MapId) -> Result<MapStatus> {
        let (mut status, mut frames) = (StatusBuilder::default(), Frames::new(shuffle.0.stored.serializer));
        for partition in (0..self.partitions).map(PartitionId) {
            let mut range = self.locate(partition..PartitionId(partition.0 + 1)).await?;
            let mut size = PartitionSize::new(partition, 0, range.end.saturating_sub(range.start));
            frames.expect(size.bytes);
            while frames.remaining() > 0 {
                match frames.next_frame()? {
                    Some(frame) if frame.partition().is_none_or(|own| own == partition) => {
                        size.rows += frame.rows() as u64
                    }
                    Some(_) => return Err(damaged("it belongs to another partition")),
                    None => {
                        let end = range.end.min(range.start + SCAN_CHUNK);
                        frames.feed(self.fetch(std::mem::replace(&mut range.start, end)..end).await?);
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

/// Serves this one output, whichever map is asked for.
#[async_trait]
impl ShuffleBlockResolver for OpenOutput {
    async fn locate(
        &self,
        _: &ShuffleHandle,
        _: MapId,
        partitions: Range<PartitionId>,
    ) -> Result<Range<u64>> {
        Self::locate(self, partitions).await
    }

    async fn fetch(&self, _: &ShuffleHandle, _: MapId, bytes: Range<u64>) -> Result<Bytes> {
        Self::fetch(self, bytes).await
    }
}
