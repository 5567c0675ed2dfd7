//! Spark's index file: for N partitions, N + 1 big-endian 64-bit offsets into the data file, from 0.

use std::io::{self, Write};

use overhand_sdk::Result;

use crate::block::damaged;

pub(super) const ENTRY_LEN: u64 = 8;
/// Readers load this many partitions' entries at once, and the entry that ends the last.
pub(super) const PAGE_PARTITIONS: u32 = 1024;

pub(super) fn index_len(partitions: u32) -> u64 {
    (u64::from(partitions) + 1) * ENTRY_LEN
}

pub(super) struct IndexWriter<W> {
    pub(super) out: W,
    entries: u64,
    pub(super) digests: Vec<PageDigest>,
}

/// The format has no checksum, and a wrong offset that lands on a block's start would hide rows. So
/// a manager remembers a digest of each page that it wrote.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct PageDigest(u64);

impl PageDigest {
    fn add(self, offset: u64) -> Self {
        Self((self.0 ^ offset).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(29))
    }

    pub(super) fn of(offsets: &[u64]) -> Self {
        offsets.iter().copied().fold(Self::default(), Self::add)
    }
}

impl<W: Write> IndexWriter<W> {
    pub(super) fn new(out: W) -> Self {
        Self { out, entries: 0, digests: Vec::new() }
    }

    /// Says that `partition` starts at `offset`, and so do the empty ones before it.
    pub(super) fn start(&mut self, partition: u32, offset: u64) -> io::Result<()> {
        while self.entries <= partition.into() {
            self.out.write_all(&offset.to_be_bytes())?;
            if let Some(digest) = self.digests.last_mut() {
                *digest = digest.add(offset);
            }
            if self.entries.is_multiple_of(PAGE_PARTITIONS.into()) {
                self.digests.push(PageDigest::of(&[offset]));
            }
            self.entries += 1;
        }
        Ok(())
    }
}

/// Reads consecutive entries, and checks them against each other and the data file's length.
pub(super) fn parse_entries(bytes: &[u8], first: u32, partitions: u32, data_len: u64) -> Result<Vec<u64>> {
    let offsets: Vec<u64> = bytes.as_chunks().0.iter().map(|entry| u64::from_be_bytes(*entry)).collect();
    let holds_last = u64::from(first) + offsets.len() as u64 > partitions.into();
    let is_sound = offsets.is_sorted()
        && (first > 0 || offsets.first() == Some(&0))
        && offsets.last().is_some_and(|last| *last == data_len || (*last < data_len && !holds_last));
    if is_sound { Ok(offsets) } else { Err(damaged("its index does not fit its data")) }
}
