//! Turning strings with few distinct values into codes.

use std::hash::BuildHasher;

use super::ints::word_at;

pub(super) const MAX_ENTRIES: usize = 4096;
/// Longer values stay text, so that a few stored bytes cannot stand for very many.
pub(super) const LONGEST_ENTRY: usize = 1024;
/// Where no entry is longer, each value is counted as the longest, and copied with no branch.
pub(super) const SHORT_ENTRY: usize = 32;
const KEY_BYTES: usize = 24;
const SLOT_BITS: u32 = 14;
const TINY_SLOTS: usize = 512;
const SPREADER: u64 = 0x9E37_79B9_7F4A_7C15;
const VACANT: u16 = u16::MAX;

/// A value's first bytes, padded with zeros, and its length. For a short value that is all of it,
/// so it is compared without a branch on its length.
type Key = [u64; 4];

/// For each length, the bits of a key's words that belong to the value.
const KEY_MASKS: [[u64; 3]; KEY_BYTES + 1] = {
    let mut masks = [[0; 3]; KEY_BYTES + 1];
    let mut len = 1;
    while len <= KEY_BYTES {
        masks[len] = masks[len - 1];
        masks[len][(len - 1) / 8] |= 0xFF << ((len - 1) % 8 * 8);
        len += 1;
    }
    masks
};

pub(super) struct Dictionary {
    slots: Box<[u16]>,
    /// Recent values of up to seven bytes, each as one word with its length, and their codes.
    tiny: Option<Box<[(u64, u16); TINY_SLOTS]>>,
    keys: Vec<Key>,
    ends: Vec<u32>,
    bytes: Vec<u8>,
    longest: usize,
}

impl Default for Dictionary {
    fn default() -> Self {
        Self {
            slots: Box::default(),
            tiny: None,
            keys: Vec::new(),
            ends: vec![0],
            bytes: Vec::new(),
            longest: 0,
        }
    }
}

impl Dictionary {
    pub(super) fn len(&self) -> usize {
        self.keys.len()
    }

    pub(super) fn longest(&self) -> usize {
        self.longest
    }

    pub(super) fn memory(&self) -> usize {
        size_of_val(&*self.slots)
            + self.tiny.as_deref().map_or(0, size_of_val)
            + self.keys.capacity() * (size_of::<Key>() + 4)
            + self.bytes.capacity()
    }

    pub(super) fn entry(&self, code: usize) -> &[u8] {
        &self.bytes[self.ends[code] as usize..self.ends[code + 1] as usize]
    }

    /// The code of each value, or `None` once there would be over `most_entries`.
    ///
    /// A value is given as its length and the buffer from its start on, so whole words can be read.
    #[inline]
    pub(super) fn encode<'a>(
        &mut self,
        values: impl ExactSizeIterator<Item = (&'a [u8], usize)>,
        most_entries: usize,
    ) -> Option<Vec<u16>> {
        if self.slots.is_empty() {
            self.slots = vec![VACANT; 1 << SLOT_BITS].into();
        }
        let mut codes = vec![0; values.len()];
        let mut pairs = codes.iter_mut().zip(values);
        if self.longest < size_of::<u64>() && self.len() < TINY_SLOTS / 8 {
            let mut tiny = self.tiny.take().unwrap_or_else(|| Box::new([(u64::MAX, 0); TINY_SLOTS]));
            for (code, (tail, len)) in &mut pairs {
                if len >= size_of::<u64>() {
                    *code = self.code_of_rare(tail, len, most_entries)?;
                    break;
                }
                let key = (word_at(tail, 0) & KEY_MASKS[len][0]) | (len as u64) << 56;
                let recent = &mut tiny[(key.wrapping_mul(SPREADER) >> (64 - TINY_SLOTS.ilog2())) as usize];
                if recent.0 != key {
                    *recent = (key, self.code_of_rare(tail, len, most_entries)?);
                }
                *code = recent.1;
            }
            self.tiny = Some(tiny);
        }
        for (code, (tail, len)) in pairs {
            *code = self.code_of(tail, len, most_entries)?;
        }
        Some(codes)
    }

    /// As [`encode`](Self::encode), for values of one byte each.
    pub(super) fn encode_flags(&mut self, flags: &[u8]) -> Option<Vec<u16>> {
        let (mut occurs, mut code_of) = ([false; 256], [0; 256]);
        flags.iter().for_each(|flag| occurs[usize::from(*flag)] = true);
        let distinct: Vec<u8> = (0..=u8::MAX).filter(|flag| occurs[usize::from(*flag)]).collect();
        let codes = self.encode(distinct.chunks(1).map(|flag| (flag, 1)), MAX_ENTRIES)?;
        distinct.iter().zip(codes).for_each(|(flag, code)| code_of[usize::from(*flag)] = code);
        Some(flags.iter().map(|flag| code_of[usize::from(*flag)]).collect())
    }

    #[inline(always)]
    fn code_of(&mut self, tail: &[u8], len: usize, most_entries: usize) -> Option<u16> {
        let key = key_of(tail, len);
        let slot = slot_of(&key);
        let code = self.slots[slot];
        let is_hit = self.keys.get(usize::from(code)).is_some_and(|known| same(known, &key));
        if is_hit && len <= KEY_BYTES {
            Some(code)
        } else {
            self.find_or_add(&tail[..len], key, slot, most_entries)
        }
    }

    #[cold]
    #[inline(never)]
    fn code_of_rare(&mut self, tail: &[u8], len: usize, most_entries: usize) -> Option<u16> {
        self.code_of(tail, len, most_entries)
    }

    #[inline(never)]
    fn find_or_add(&mut self, value: &[u8], key: Key, mut slot: usize, most_entries: usize) -> Option<u16> {
        if value.len() > LONGEST_ENTRY {
            return None;
        }
        if value.len() > KEY_BYTES {
            slot = (foldhash::fast::FixedState::default().hash_one(value) >> (64 - SLOT_BITS)) as usize;
        }
        while self.slots[slot] != VACANT {
            if self.entry(self.slots[slot].into()) == value {
                return Some(self.slots[slot]);
            }
            slot = (slot + 1) % self.slots.len();
        }
        if self.len() >= most_entries {
            return None;
        }
        self.slots[slot] = self.len() as u16;
        self.keys.push(key);
        self.bytes.extend_from_slice(value);
        self.ends.push(self.bytes.len() as u32);
        self.longest = self.longest.max(value.len());
        Some(self.slots[slot])
    }
}

#[inline(always)]
fn key_of(tail: &[u8], len: usize) -> Key {
    let words = match tail.first_chunk::<KEY_BYTES>() {
        Some(whole) => [0, 8, 16].map(|at| word_at(whole, at)),
        None => [0, 8, 16].map(|at| word_at(tail, at)),
    };
    let masks = &KEY_MASKS[len.min(KEY_BYTES)];
    [words[0] & masks[0], words[1] & masks[1], words[2] & masks[2], len as u64]
}

#[inline(always)]
fn slot_of(key: &Key) -> usize {
    let mixed = key[0] ^ key[1].rotate_left(21) ^ key[2].rotate_left(42);
    (mixed.wrapping_mul(SPREADER) >> (64 - SLOT_BITS)) as usize
}

#[inline(always)]
fn same(a: &Key, b: &Key) -> bool {
    (a[0] ^ b[0]) | (a[1] ^ b[1]) | (a[2] ^ b[2]) | (a[3] ^ b[3]) == 0
}
