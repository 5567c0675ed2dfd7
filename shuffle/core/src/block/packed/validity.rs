//! Moving a column's nulls to their places. Only the rarer kind moves, so the time follows how many those are.

use multiversion::multiversion;
use overhand_sdk::arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};

/// Which values are not null, in their output order. It is taken page by page from the front.
pub(super) struct ArrangedValidity {
    /// `None` if all are valid.
    bits: Option<BooleanBuffer>,
    taken: usize,
}

impl ArrangedValidity {
    pub(super) fn new(nulls: Option<&NullBuffer>, places: &[u32]) -> Self {
        let arrange = |nulls: &NullBuffer| {
            let (usual, rare) = match nulls.null_count() < nulls.len() / 2 {
                true => (u8::MAX, !nulls.inner()),
                false => (0, nulls.inner().clone()),
            };
            let mut bytes = vec![usual; places.len().div_ceil(8)];
            for place in rare.set_indices().map(|row| places[row] as usize) {
                bytes[place / 8] ^= 1 << (place % 8);
            }
            BooleanBuffer::new(Buffer::from_vec(bytes), 0, places.len())
        };
        Self { bits: nulls.map(arrange), taken: 0 }
    }

    /// Where the values of the valid rows go, if the nulls have no place among them.
    pub(super) fn places_of_values(&self, nulls: &NullBuffer, places: &[u32]) -> Vec<u32> {
        self.bits.as_ref().map_or_else(|| places.to_vec(), |bits| ranks(bits, nulls, places))
    }

    /// How many of the next `count` are valid.
    pub(super) fn count_valid(&self, count: usize) -> usize {
        self.bits.as_ref().map_or(count, |bits| bits.inner().count_set_bits_offset(self.taken, count))
    }

    /// The next `count`, unless all are valid.
    #[inline]
    pub(super) fn take(&mut self, count: usize) -> Option<NullBuffer> {
        let page = NullBuffer::new(self.bits.as_ref()?.slice(self.taken, count));
        self.taken += count;
        (page.null_count() > 0).then_some(page)
    }
}

/// For each valid row, how many bits of `arranged` are set before its place.
#[multiversion(targets("x86_64+popcnt+bmi1+bmi2"))]
fn ranks(arranged: &BooleanBuffer, nulls: &NullBuffer, places: &[u32]) -> Vec<u32> {
    let (mut words, mut before) = (Vec::with_capacity(arranged.len() / 64 + 1), 0);
    for word in arranged.bit_chunks().iter_padded() {
        words.push((before, word));
        before += word.count_ones();
    }
    let mut ranks = Vec::with_capacity(before as usize);
    for row in nulls.valid_indices() {
        let place = places[row];
        let (before, word) = words[place as usize / 64];
        ranks.push(before + (word & ((1 << (place % 64)) - 1)).count_ones());
    }
    ranks
}

/// Drops the values that stand in for `nulls`.
pub(super) fn keep_valid<T: Copy>(values: &mut Vec<T>, nulls: &NullBuffer) {
    let (mut kept, mut start) = (0, 0);
    for null in (!nulls.inner()).set_indices().chain([values.len()]) {
        values.copy_within(start..null, kept);
        (kept, start) = (kept + null - start, null + 1);
    }
    values.truncate(kept);
}
