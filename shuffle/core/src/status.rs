//! What a map task wrote: exact rows and bytes for each partition, bit-packed.

use overhand_sdk::{Error, Result};

use crate::block::packed::{Cursor, PAGE, read_ints, write_signed, write_varint};
use crate::{MapId, PartitionId};

/// How much of a shuffle, or of one map's output, is in one partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionSize {
    /// The partition.
    pub partition: PartitionId,
    /// Its stored rows.
    pub rows: u64,
    /// Its stored bytes.
    pub bytes: u64,
}

impl PartitionSize {
    /// `rows` rows of `partition`, stored in `bytes` bytes.
    pub fn new(partition: PartitionId, rows: u64, bytes: u64) -> Self {
        Self { partition, rows, bytes }
    }
}

/// The result of a map task. It takes about two bytes for each partition that has rows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MapStatus {
    map: MapId,
    rows: u64,
    bytes: u64,
    /// Pages of `| varint: count | ints: partitions | ints: rows | ints: bytes |`.
    pages: Box<[u8]>,
}

impl MapStatus {
    /// The status of `map`, whose partitions with rows are `sizes`, in ascending order.
    pub fn new(map: MapId, sizes: impl IntoIterator<Item = PartitionSize>) -> Self {
        let mut builder = StatusBuilder::default();
        sizes.into_iter().for_each(|size| builder.push(size));
        builder.finish(map)
    }

    /// The map that wrote the output.
    pub fn map(&self) -> MapId {
        self.map
    }

    /// The rows in all partitions.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// The size of the data file.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Each partition that has rows, in ascending order.
    pub fn partitions(&self) -> impl Iterator<Item = PartitionSize> + '_ {
        let mut cursor = Cursor(&self.pages);
        std::iter::from_fn(move || (!cursor.0.is_empty()).then(|| read_page(&mut cursor).ok())?).flatten()
    }

    /// The status as bytes, to send to another process of the same release.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.pages.len() + 5);
        write_varint(self.map.0.into(), &mut bytes);
        bytes.extend_from_slice(&self.pages);
        bytes
    }

    /// Reads what [`to_bytes`](Self::to_bytes) gave.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let read = || {
            let mut cursor = Cursor(bytes);
            let map = MapId(cursor.count(u32::MAX as usize)? as u32);
            let mut status = Self { map, rows: 0, bytes: 0, pages: cursor.0.into() };
            while !cursor.0.is_empty() {
                for size in read_page(&mut cursor)? {
                    status.rows = status.rows.saturating_add(size.rows);
                    status.bytes = status.bytes.saturating_add(size.bytes);
                }
            }
            Ok(status)
        };
        read().map_err(|error: Error| error.at("cannot read a map status"))
    }
}

fn read_page(cursor: &mut Cursor) -> Result<Vec<PartitionSize>> {
    let count = cursor.count(PAGE)?;
    let (mut partitions, mut rows, mut bytes) = (Vec::new(), Vec::new(), Vec::new());
    read_ints(cursor, count, &mut partitions)?;
    read_ints(cursor, count, &mut rows)?;
    read_ints(cursor, count, &mut bytes)?;
    Ok((0..count).map(|at| PartitionSize::new(PartitionId(partitions[at]), rows[at], bytes[at])).collect())
}

#[derive(Default)]
pub(crate) struct StatusBuilder {
    page: Vec<PartitionSize>,
    pages: Vec<u8>,
    rows: u64,
    bytes: u64,
}

impl StatusBuilder {
    pub(crate) fn push(&mut self, size: PartitionSize) {
        self.rows = self.rows.saturating_add(size.rows);
        self.bytes = self.bytes.saturating_add(size.bytes);
        self.page.push(size);
        if self.page.len() == PAGE {
            self.write_page();
        }
    }

    fn write_page(&mut self) {
        let (sizes, out) = (self.page.iter(), &mut self.pages);
        write_varint(sizes.len() as u64, out);
        write_signed(sizes.clone().map(|size| size.partition.0.into()), out);
        write_signed(sizes.clone().map(|size| size.rows as i64), out);
        write_signed(sizes.map(|size| size.bytes as i64), out);
        self.page.clear();
    }

    pub(crate) fn finish(mut self, map: MapId) -> MapStatus {
        if !self.page.is_empty() {
            self.write_page();
        }
        MapStatus { map, rows: self.rows, bytes: self.bytes, pages: self.pages.into() }
    }
}
