//! Finding a number's code in its column's dictionary.

use foldhash::HashMap;

const MAX_SLOTS: u64 = 1 << 15;
const VACANT: u32 = u32::MAX;

/// Numbers are known by their bits.
pub(super) enum NumberCodes {
    /// Integers that all differ by less than there are slots differ in their low bits, which pick the slot.
    Slots(Vec<u32>),
    Hashed(HashMap<u64, u32>),
}

impl Default for NumberCodes {
    fn default() -> Self {
        Self::Hashed(HashMap::default())
    }
}

impl NumberCodes {
    /// Gets ready for a column that will have had so many `values`, whose greatest lies `range` above its least.
    /// `known` are those that have codes, in that order.
    pub(super) fn fit(&mut self, range: Option<u64>, values: usize, known: impl Iterator<Item = u64>) {
        let slots = range.filter(|range| *range < MAX_SLOTS.min(2 * values as u64));
        match (slots.map(|range| (range as usize + 1).next_power_of_two()), &*self) {
            (None, Self::Hashed(_)) => {}
            (None, Self::Slots(_)) => *self = Self::Hashed(known.zip(0..).collect()),
            (Some(len), Self::Slots(slots)) if len <= slots.len() => {}
            (Some(len), _) => {
                let mut slots = vec![VACANT; len];
                known.zip(0..).for_each(|(bits, code)| slots[bits as usize & (len - 1)] = code);
                *self = Self::Slots(slots);
            }
        }
    }

    /// Appends the code of each value. `add` gives a new one its code.
    #[inline]
    pub(super) fn extend<N: Copy>(
        &mut self,
        values: &[N],
        bits: impl Fn(N) -> u64,
        mut add: impl FnMut(N) -> u32,
        codes: &mut Vec<u32>,
    ) {
        match self {
            Self::Slots(slots) => {
                let (mask, slots) = (slots.len() - 1, slots.as_mut_slice());
                codes.extend(values.iter().map(|value| {
                    let slot = &mut slots[bits(*value) as usize & mask];
                    if *slot == VACANT {
                        *slot = add(*value);
                    }
                    *slot
                }));
            }
            Self::Hashed(map) => codes.extend(values.iter().map(|value| match map.get(&bits(*value)) {
                Some(code) => *code,
                None => *map.entry(bits(*value)).or_insert(add(*value)),
            })),
        }
    }

    /// The dictionary counts a map's bytes with its own.
    pub(super) fn memory(&self) -> usize {
        match self {
            Self::Slots(slots) => size_of_val(slots.as_slice()),
            Self::Hashed(_) => 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_keeps_its_code_as_the_range_grows() {
        let mut random = fastrand::Rng::with_seed(1);
        for center in [0, -40_000, i64::MAX - (1 << 20)] {
            let (mut index, mut known, mut seen) = (NumberCodes::default(), Vec::<i64>::new(), 0);
            for (spread, count) in [(0, 1), (3, 50), (900, 20), (900, 2000), (9000, 9000), (70_000, 500)] {
                let values = Vec::from_iter((0..count).map(|_| center + random.i64(-spread..=spread)));
                seen += count;
                index.fit(Some(2 * spread as u64), seen, known.iter().map(|value| *value as u64));
                let mut codes = Vec::new();
                let add = |value| {
                    known.push(value);
                    known.len() as u32 - 1
                };
                index.extend(&values, |value| value as u64, add, &mut codes);
                assert!(codes.iter().map(|code| known[*code as usize]).eq(values));
                assert_eq!(known.iter().collect::<std::collections::HashSet<_>>().len(), known.len());
            }
        }
    }
}
