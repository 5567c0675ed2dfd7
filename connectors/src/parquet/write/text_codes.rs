//! Finding a text's code in its column's dictionary.

use foldhash::HashMap;

use super::dictionary::Entries;

/// A shorter value fits a key together with its length, and so needs no `memcmp`.
const KEY_BYTES: usize = 32;
const RECENT_BITS: u32 = 7;
const SPREADER: u64 = 0x9E37_79B9_7F4A_7C15;
/// No value is so long.
const VACANT: Key = [u64::MAX; _];

type Key = [u64; KEY_BYTES / 8];

#[derive(Default)]
pub(super) struct TextCodes {
    /// Most columns of codes have a few short values, which are all found here.
    recent: Vec<(Key, u32)>,
    short: HashMap<Key, u32>,
    long: HashMap<Box<[u8]>, u32>,
}

/// The first `8 * N` bytes of `tail[..len]`, padded with zeros. It has no branch on `len`.
#[inline(always)]
pub(super) fn padded<const N: usize>(tail: &[u8], len: usize) -> [u64; N] {
    static MASKS: [[u8; KEY_BYTES]; 2] = [[0xFF; KEY_BYTES], [0; KEY_BYTES]];
    let masks = MASKS.as_flattened()[KEY_BYTES - len.min(KEY_BYTES)..][..8 * N].as_chunks().0;
    let words = match tail.as_chunks().0.first_chunk::<N>() {
        Some(whole) => *whole,
        None => std::array::from_fn(|word| std::array::from_fn(|at| *tail.get(8 * word + at).unwrap_or(&0))),
    };
    std::array::from_fn(|at| u64::from_le_bytes(words[at]) & u64::from_le_bytes(masks[at]))
}

impl TextCodes {
    /// Appends the code of each value, which is given as the bytes from its start on, and its length.
    #[inline]
    pub(super) fn extend<'a>(
        &mut self,
        values: impl Iterator<Item = (&'a [u8], usize)>,
        entries: &mut Entries,
        codes: &mut Vec<u32>,
    ) {
        let mut recent = std::mem::take(&mut self.recent);
        recent.resize(1 << RECENT_BITS, (VACANT, 0));
        codes.extend(values.map(|(tail, len)| {
            if len >= KEY_BYTES {
                return self.code_of_long(&tail[..len], entries);
            }
            let [a, b, c, d] = padded(tail, len);
            let d = d | (len as u64) << 56;
            let mixed =
                (a ^ b.rotate_left(17) ^ c.rotate_left(34) ^ d.rotate_left(51)).wrapping_mul(SPREADER);
            let (known, code) = &mut recent[(mixed >> (u64::BITS - RECENT_BITS)) as usize];
            if (known[0] ^ a) | (known[1] ^ b) | (known[2] ^ c) | (known[3] ^ d) != 0 {
                *known = [a, b, c, d];
                *code = self.code_of_short(known, &tail[..len], entries);
            }
            *code
        }));
        self.recent = recent;
    }

    #[inline(never)]
    fn code_of_short(&mut self, key: &Key, value: &[u8], entries: &mut Entries) -> u32 {
        *self.short.entry(*key).or_insert_with(|| add(value, entries))
    }

    #[inline(never)]
    fn code_of_long(&mut self, value: &[u8], entries: &mut Entries) -> u32 {
        let known = self.long.get(value).copied();
        known.unwrap_or_else(|| *self.long.entry(value.into()).or_insert(add(value, entries)))
    }

    /// The dictionary counts the maps' bytes with its own.
    pub(super) fn memory(&self) -> usize {
        size_of_val(self.recent.as_slice())
    }
}

fn add(value: &[u8], entries: &mut Entries) -> u32 {
    entries.add(&[&(value.len() as u32).to_le_bytes(), value])
}
