//! Planning reads from what the maps really wrote, as Spark's adaptive execution does.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Arc;

use crate::{MapStatus, PartitionId, PartitionSize, ReadRange, ShuffleHandle};

/// The exact size of every partition of a shuffle, and plans for reading it in even shares.
/// Clones are cheap.
#[derive(Debug, Clone)]
pub struct ShuffleSizes {
    rows: Arc<Vec<u64>>,
    bytes: Arc<Vec<u64>>,
    maps: u32,
    statuses: Arc<[MapStatus]>,
}

impl ShuffleSizes {
    /// Adds up one status for each map of `shuffle`.
    pub fn new(shuffle: &ShuffleHandle, statuses: impl IntoIterator<Item = MapStatus>) -> Self {
        let mut statuses: Vec<_> = statuses.into_iter().collect();
        statuses.sort_by_key(MapStatus::map);
        statuses.dedup_by_key(|status| status.map());
        let partitions = shuffle.partitions() as usize;
        let (mut rows, mut bytes) = (vec![0_u64; partitions], vec![0_u64; partitions]);
        for size in statuses.iter().flat_map(MapStatus::partitions) {
            let at = size.partition.0 as usize;
            if let Some((rows, bytes)) = rows.get_mut(at).zip(bytes.get_mut(at)) {
                (*rows, *bytes) = (rows.saturating_add(size.rows), bytes.saturating_add(size.bytes));
            }
        }
        Self { rows: rows.into(), bytes: bytes.into(), maps: shuffle.maps(), statuses: statuses.into() }
    }

    /// The size of `partition`, over all maps.
    pub fn partition(&self, partition: PartitionId) -> PartitionSize {
        let of = |sizes: &[u64]| sizes.get(partition.0 as usize).copied().unwrap_or(0);
        PartitionSize::new(partition, of(&self.rows), of(&self.bytes))
    }

    /// The size of each partition, empty ones included.
    pub fn partitions(&self) -> impl ExactSizeIterator<Item = PartitionSize> + '_ {
        (0..self.rows.len() as u32).map(|partition| self.partition(PartitionId(partition)))
    }

    /// The stored bytes of all partitions.
    pub fn total_bytes(&self) -> u64 {
        self.statuses.iter().map(MapStatus::bytes).fold(0, u64::saturating_add)
    }

    /// Joins adjacent partitions into even ranges of about `target_bytes`, or less.
    ///
    /// The ranges cover every partition once, in order, and none is split, so keys stay together.
    pub fn coalesce(&self, target_bytes: NonZeroU64) -> Vec<ReadRange> {
        even_ranges(&self.bytes, target_bytes).into_iter().map(ReadRange::partitions).collect()
    }

    /// As [`coalesce`](Self::coalesce), but a skewed partition is read in several ranges of maps.
    /// One is skewed if it has over twice `target_bytes` and over five times the median.
    ///
    /// The rows of one key may then be in several ranges, as a join or a plain write allows.
    pub fn split_skewed(&self, target_bytes: NonZeroU64) -> Vec<ReadRange> {
        let mut sizes = self.bytes.to_vec();
        let middle = (sizes.len() - 1) / 2;
        let median = *sizes.select_nth_unstable(middle).1;
        let least_skewed = median.saturating_mul(5).max(target_bytes.get().saturating_mul(2));
        let skewed = self.partitions().filter(|size| size.bytes > least_skewed);
        let mut by_map: BTreeMap<_, _> =
            skewed.map(|size| (size.partition, vec![0; self.maps as usize])).collect();
        for status in self.statuses.iter().filter(|status| status.map().0 < self.maps) {
            for size in status.partitions() {
                if let Some(bytes) = by_map.get_mut(&size.partition) {
                    bytes[status.map().0 as usize] = size.bytes;
                }
            }
        }
        let between = |start: u32, end: u32| {
            let ranges = even_ranges(&self.bytes[start as usize..end as usize], target_bytes).into_iter();
            ranges.map(move |range| ReadRange::partitions(start + range.start..start + range.end))
        };
        let (mut plan, mut next) = (Vec::new(), 0);
        for (partition, bytes) in by_map {
            plan.extend(between(next, partition.0));
            let maps = even_ranges(&bytes, target_bytes).into_iter();
            plan.extend(maps.map(|maps| ReadRange::from(partition).of_maps(maps)));
            next = partition.0 + 1;
        }
        plan.extend(between(next, self.bytes.len() as u32));
        plan
    }
}

/// Gives each item to the equal share of the total in which its middle lies.
pub(crate) fn even_ranges(sizes: &[u64], target: NonZeroU64) -> Vec<Range<u32>> {
    let total: u128 = sizes.iter().map(|size| u128::from(*size)).sum();
    let shares = total.div_ceil(target.get().into());
    let share_bytes = total.div_ceil(shares.max(1)).max(1);
    let (mut ranges, mut before, mut last_share) = (Vec::<Range<u32>>::new(), 0, None);
    for (size, at) in sizes.iter().map(|size| u128::from(*size)).zip(0..) {
        let share = if size == 0 { last_share } else { Some((before + size / 2) / share_bytes) };
        match ranges.last_mut() {
            Some(range) if last_share.is_none() || share == last_share => range.end = at + 1,
            _ => ranges.push(at..at + 1),
        }
        (before, last_share) = (before + size, share);
    }
    ranges
}
