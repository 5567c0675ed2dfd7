//! Planning reads from what the maps really wrote, as Spark's adaptive execution does.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Arc;

use overhand_sdk::size::even_shares;

use crate::{MapStatus, PartitionId, PartitionSize, ReadRange, ShuffleHandle};

/// The exact size of every partition of a shuffle, and plans for reading it in even shares.
/// Clones are cheap.
#[derive(Debug, Clone)]
pub struct ShuffleSizes {
    /// In ascending order. An empty partition takes no room.
    filled: Arc<[PartitionSize]>,
    partitions: u32,
    maps: u32,
    statuses: Arc<[MapStatus]>,
}

impl ShuffleSizes {
    /// Adds up one status for each map of `shuffle`.
    pub fn new(shuffle: &ShuffleHandle, statuses: impl IntoIterator<Item = MapStatus>) -> Self {
        let mut statuses: Vec<_> = statuses.into_iter().collect();
        statuses.sort_by_key(MapStatus::map);
        statuses.dedup_by_key(|status| status.map());
        let (mut totals, partitions) = (foldhash::HashMap::default(), shuffle.partitions());
        for size in
            statuses.iter().flat_map(MapStatus::partitions).filter(|size| size.partition.0 < partitions)
        {
            let total = totals.entry(size.partition).or_insert(PartitionSize::new(size.partition, 0, 0));
            (total.rows, total.bytes) =
                (total.rows.saturating_add(size.rows), total.bytes.saturating_add(size.bytes));
        }
        let mut filled: Vec<_> = totals.into_values().collect();
        filled.sort_unstable_by_key(|size| size.partition);
        let maps = match shuffle.maps() {
            ShuffleHandle::UNCOUNTED => statuses.last().map_or(0, |last| last.map().0.saturating_add(1)),
            count => count,
        };
        Self { filled: filled.into(), partitions, maps, statuses: statuses.into() }
    }

    /// The partitions in `range` that have rows.
    #[doc(hidden)]
    pub fn filled(&self, range: &Range<PartitionId>) -> &[PartitionSize] {
        let before = |bound| self.filled.partition_point(|size| size.partition < bound);
        &self.filled[before(range.start)..before(range.end)]
    }

    /// The size of `partition`, over all maps.
    pub fn partition(&self, partition: PartitionId) -> PartitionSize {
        let found = self.filled.binary_search_by_key(&partition, |size| size.partition);
        found.map_or(PartitionSize::new(partition, 0, 0), |at| self.filled[at])
    }

    /// The size of each partition, empty ones included.
    pub fn partitions(&self) -> impl ExactSizeIterator<Item = PartitionSize> + '_ {
        let mut filled = self.filled.iter().copied().peekable();
        (0..self.partitions).map(PartitionId).map(move |partition| {
            filled.next_if(|size| size.partition == partition).unwrap_or(PartitionSize::new(partition, 0, 0))
        })
    }

    /// The stored bytes of all partitions.
    pub fn total_bytes(&self) -> u64 {
        self.statuses.iter().map(MapStatus::bytes).fold(0, u64::saturating_add)
    }

    /// Coalesces adjacent partitions into even ranges of about `target_bytes`, or less.
    ///
    /// The ranges cover every partition once, in order, and none is split, so keys stay together.
    pub fn coalesce(&self, target_bytes: NonZeroU64) -> Vec<ReadRange> {
        self.coalesce_within(0..self.partitions, target_bytes)
    }

    fn coalesce_within(&self, within: Range<u32>, target_bytes: NonZeroU64) -> Vec<ReadRange> {
        let filled = self.filled(&(PartitionId(within.start)..PartitionId(within.end)));
        let shares = shares_of_size(&filled.iter().map(|size| size.bytes).collect::<Vec<_>>(), target_bytes);
        let cuts = shares.iter().skip(1).map(|share| filled[share.start as usize].partition.0);
        let bounds: Vec<u32> = [within.start].into_iter().chain(cuts).chain([within.end]).collect();
        bounds
            .windows(2)
            .filter(|pair| pair[0] < pair[1])
            .map(|pair| ReadRange::partitions(pair[0]..pair[1]))
            .collect()
    }

    /// As [`coalesce`](Self::coalesce), but a skewed partition is read in several ranges of maps.
    /// One is skewed if it has over twice `target_bytes` and over five times the median.
    ///
    /// The rows of one key may then be in several ranges, as a join or a plain write allows.
    pub fn split_skewed(&self, target_bytes: NonZeroU64) -> Vec<ReadRange> {
        let mut sizes: Vec<u64> = self.filled.iter().map(|size| size.bytes).collect();
        let middle = ((self.partitions as usize - 1) / 2).checked_sub(self.partitions as usize - sizes.len());
        let median = middle.map_or(0, |middle| *sizes.select_nth_unstable(middle).1);
        let least_skewed = median.saturating_mul(5).max(target_bytes.get().saturating_mul(2));
        let skewed = self.filled.iter().filter(|size| size.bytes > least_skewed);
        let mut by_map: BTreeMap<_, _> =
            skewed.map(|size| (size.partition, vec![0; self.maps as usize])).collect();
        for status in self.statuses.iter().filter(|status| status.map().0 < self.maps) {
            for size in status.partitions() {
                if let Some(bytes) = by_map.get_mut(&size.partition) {
                    bytes[status.map().0 as usize] = size.bytes;
                }
            }
        }
        let (mut plan, mut next) = (Vec::new(), 0);
        for (partition, bytes) in by_map {
            plan.extend(self.coalesce_within(next..partition.0, target_bytes));
            let maps = shares_of_size(&bytes, target_bytes).into_iter();
            plan.extend(maps.map(|maps| ReadRange::from(partition).of_maps(maps)));
            next = partition.0 + 1;
        }
        plan.extend(self.coalesce_within(next..self.partitions, target_bytes));
        plan
    }
}

/// [`even_shares`] of about `target` bytes each.
pub fn shares_of_size(sizes: &[u64], target: NonZeroU64) -> Vec<Range<u32>> {
    let total = sizes.iter().copied().fold(0, u64::saturating_add);
    let shares = even_shares(sizes, total.div_ceil(target.get()));
    shares.into_iter().map(|share| share.start as u32..share.end as u32).collect()
}
