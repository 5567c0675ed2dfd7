//! Finding each row's place from its partition.

use crate::PartitionId;
use crate::block::Layout;

/// A partition id, and two radix-sort records.
pub(super) const SORT_HEADROOM_PER_ROW: usize = 12;
const WIDEST_DIGIT: u32 = 17;

/// Gives each row the next free place of its partition.
pub(super) fn deal(partitions: &[PartitionId], largest: u32) -> Layout {
    let counts = histogram(partitions.iter().map(|id| id.0), largest);
    let mut next = starts_of(&counts);
    let place = |partition: &PartitionId| {
        let next = &mut next[partition.0 as usize];
        std::mem::replace(next, *next + 1)
    };
    let segments = (0..).map(PartitionId).zip(counts.iter().map(|count| *count as usize));
    Layout {
        places: partitions.iter().map(place).collect(),
        segments: segments.filter(|(_, rows)| *rows > 0).collect(),
    }
}

/// Sorts rows by partition, stably, in time and memory that follow the rows and not the
/// partition count. Ids of up to 17 bits take one pass, and wider ones two.
pub(super) fn radix_sort(partitions: &[PartitionId]) -> Layout {
    let largest = partitions.iter().fold(0, |largest, id| id.0.max(largest));
    let bits = u32::BITS - largest.leading_zeros();
    if bits <= WIDEST_DIGIT {
        return deal(partitions, largest);
    }
    let low_bits = bits / 2;
    let low_mask = (1 << low_bits) - 1;
    let mut next = starts_of(&histogram(partitions.iter().map(|id| id.0 & low_mask), low_mask));
    let mut by_low_digit = vec![(PartitionId(0), 0_u32); partitions.len()];
    for (id, row) in partitions.iter().zip(0..) {
        let next = &mut next[(id.0 & low_mask) as usize];
        by_low_digit[std::mem::replace(next, *next + 1) as usize] = (*id, row);
    }
    let mut next = starts_of(&histogram(partitions.iter().map(|id| id.0 >> low_bits), largest >> low_bits));
    let (mut places, mut sorted) = (vec![0; partitions.len()], vec![PartitionId(0); partitions.len()]);
    for (id, row) in by_low_digit {
        let next = &mut next[(id.0 >> low_bits) as usize];
        let place = std::mem::replace(next, *next + 1);
        (places[row as usize], sorted[place as usize]) = (place, id);
    }
    let segments = sorted.chunk_by(PartialEq::eq).map(|same| (same[0], same.len()));
    Layout { places, segments: segments.collect() }
}

fn histogram(digits: impl Iterator<Item = u32>, largest: u32) -> Vec<u32> {
    let mut counts = vec![0; largest as usize + 1];
    digits.for_each(|digit| counts[digit as usize] += 1);
    counts
}

fn starts_of(counts: &[u32]) -> Vec<u32> {
    counts.iter().scan(0, |next, count| Some(std::mem::replace(next, *next + count))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn radix_sort_matches_a_stable_sort() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in [1, 7, 200, 1 << 17, (1 << 17) + 1, 1 << 24, u32::MAX] {
            let few: Vec<u32> = (0..50).map(|_| random.u32(..count)).chain([count - 1]).collect();
            let ids: Vec<_> = (0..500).map(|_| PartitionId(few[random.usize(..few.len())])).collect();
            let mut order: Vec<usize> = (0..ids.len()).collect();
            order.sort_by_key(|row| ids[*row]);

            let layout = radix_sort(&ids);
            assert!(order.iter().zip(0..).all(|(row, place)| layout.places[*row] == place));
            let expanded = layout.segments.iter().flat_map(|(id, rows)| vec![*id; *rows]);
            assert!(expanded.eq(order.iter().map(|row| ids[*row])));
        }
    }
}
