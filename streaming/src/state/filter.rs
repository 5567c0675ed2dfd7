//! A Bloom filter that spares reading a run for the keys which it lacks. It is never stored.

use super::entries::Key;

/// With four bits of one word for each key, about one lookup in a hundred is in vain.
const BITS_PER_KEY: usize = 12;

pub(super) struct BloomFilter(Vec<u64>);

impl BloomFilter {
    pub(super) fn bytes_for(keys: usize) -> usize {
        8 * (keys * BITS_PER_KEY).div_ceil(64).max(1)
    }

    pub(super) fn new(keys: usize) -> Self {
        Self(vec![0; Self::bytes_for(keys) / 8])
    }

    #[inline]
    fn place(&self, (time, hash): Key) -> (usize, u64) {
        let mix = |a: u64, b: u64| {
            let product = u128::from(a) * u128::from(b);
            product as u64 ^ (product >> 64) as u64
        };
        let mixed = mix(
            mix(time as u64 ^ 0x243F_6A88_85A3_08D3, 0x9E37_79B9_7F4A_7C15) ^ hash as u64,
            0xD6E8_FEB8_6659_FD93,
        );
        let word = (u128::from(mixed) * self.0.len() as u128) >> 64;
        (word as usize, (0..4).fold(0, |bits, at| bits | 1 << (mixed >> (6 * at) & 63)))
    }

    pub(super) fn insert(&mut self, key: Key) {
        let (word, bits) = self.place(key);
        self.0[word] |= bits;
    }

    #[inline]
    pub(super) fn may_have(&self, key: Key) -> bool {
        let (word, bits) = self.place(key);
        self.0[word] & bits == bits
    }
}
