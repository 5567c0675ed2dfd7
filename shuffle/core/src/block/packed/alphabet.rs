//! Text that uses few distinct ASCII characters, such as ids, hex and digits, in as few bits as
//! number them. It saves less than FSST does on prose, but runs at the speed of a copy.
//!
//! ```text
//! | 128 bits: which characters occur | groups of 512 characters | the rest, as they are |
//! ```
//!
//! A group has a plane of 64 bytes for each bit of a character's number, lowest first. Character
//! `64 * row + column` is bit `row` of byte `column` in each plane.

use multiversion::multiversion;
use overhand_sdk::Result;

use super::cursor::{Cursor, out_of_range};
use super::ints::width_of;

const COLUMNS: usize = 64;
const ROWS: usize = 8;
pub(super) const GROUP: usize = ROWS * COLUMNS;
const ASCII: usize = 128;
/// Marks a byte that a table does not know.
const UNKNOWN: u8 = 0x80;
const LOW_BITS: u64 = u64::from_ne_bytes([1; 8]);

type Row = [u8; COLUMNS];
type Table = [u8; ASCII];

#[derive(Clone, Copy)]
pub(super) struct Alphabet {
    present: u128,
}

impl Alphabet {
    /// `None` unless `sample` is ASCII.
    pub(super) fn of(sample: &[u8]) -> Option<Self> {
        sample
            .is_ascii()
            .then(|| Self { present: sample.iter().fold(0, |present, byte| present | 1 << byte) })
    }

    fn characters(self) -> impl Iterator<Item = u8> {
        let rest = std::iter::successors(Some(self.present), |rest| Some(rest & rest.wrapping_sub(1)));
        rest.take_while(|rest| *rest != 0).map(|rest| rest.trailing_zeros() as u8)
    }

    fn width(self) -> usize {
        width_of(self.present.count_ones().saturating_sub(1).into()).max(1) as usize
    }

    /// The share of its size that text keeps.
    pub(super) fn ratio(self) -> f64 {
        self.width() as f64 / 8.0
    }

    /// Appends `text`. If that has a character which the sample lacked, the alphabet takes it in, so
    /// long as it is ASCII. If not, this returns false and appends nothing.
    pub(super) fn compress(&mut self, text: &[u8], out: &mut Vec<u8>) -> bool {
        let (start, (groups, rest)) = (out.len(), text.as_chunks::<GROUP>());
        let mut numbers = [UNKNOWN; ASCII];
        self.characters().zip(0..).for_each(|(character, number)| numbers[usize::from(character)] = number);
        out.extend_from_slice(&self.present.to_le_bytes());
        out.reserve(text.len());
        if pack(groups, &numbers, self.width(), out) {
            out.extend_from_slice(rest);
            return true;
        }
        out.truncate(start);
        let Some(own) = Self::of(text) else { return false };
        self.present |= own.present;
        self.compress(text, out)
    }
}

/// Appends the `len` bytes that follow at `cursor`.
pub(super) fn decompress(cursor: &mut Cursor, len: usize, out: &mut Vec<u8>) -> Result<()> {
    let present = cursor.take(size_of::<u128>())?.try_into().map_err(|_| out_of_range())?;
    let (alphabet, mut characters) = (Alphabet { present: u128::from_le_bytes(present) }, [UNKNOWN; ASCII]);
    characters.iter_mut().zip(alphabet.characters()).for_each(|(slot, character)| *slot = character);
    let planes = cursor.take(len / GROUP * alphabet.width() * COLUMNS)?.as_chunks().0;
    if !unpack(planes, &characters, alphabet.width(), out) {
        return Err(out_of_range());
    }
    out.extend_from_slice(cursor.take(len % GROUP)?);
    Ok(())
}

#[multiversion(targets = "simd")]
fn pack(groups: &[[u8; GROUP]], numbers: &Table, width: usize, out: &mut Vec<u8>) -> bool {
    let mut rows = [[0; COLUMNS]; ROWS];
    for group in groups {
        if !translate(group.as_chunks().0, numbers, ASCII, &mut rows) {
            return false;
        }
        out.extend_from_slice(transposed(&rows)[..width].as_flattened());
    }
    true
}

#[multiversion(targets = "simd")]
fn unpack(planes: &[Row], characters: &Table, width: usize, out: &mut Vec<u8>) -> bool {
    let (mut padded, mut rows) = ([[0; COLUMNS]; ROWS], [[0; COLUMNS]; ROWS]);
    for own in planes.chunks_exact(width) {
        padded[..width].copy_from_slice(own);
        if !translate(&transposed(&padded), characters, 1 << width, &mut rows) {
            return false;
        }
        out.extend_from_slice(rows.as_flattened());
    }
    true
}

/// Swaps rows with bits, in each column. Doing so twice gives the rows back.
#[inline(always)]
fn transposed(rows: &[Row; ROWS]) -> [Row; ROWS] {
    let mut swapped = [[0; COLUMNS]; ROWS];
    for at in 0..COLUMNS / 8 {
        let mut words: [u64; ROWS] =
            std::array::from_fn(|row| u64::from_le_bytes(rows[row].as_chunks().0[at]));
        for (gap, mask, firsts) in [(4, 0x0F, [0, 1, 2, 3]), (2, 0x33, [0, 1, 4, 5]), (1, 0x55, [0, 2, 4, 6])]
        {
            for first in firsts {
                let differing = (words[first] >> gap ^ words[first + gap]) & (mask * LOW_BITS);
                words[first + gap] ^= differing;
                words[first] ^= differing << gap;
            }
        }
        for (row, word) in swapped.iter_mut().zip(words) {
            row.as_chunks_mut().0[at] = word.to_le_bytes();
        }
    }
    swapped
}

/// Looks each byte up in `table`. False if one is not ASCII, or is [`UNKNOWN`] there. Each ASCII byte
/// must be below `bound`.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
fn translate(from: &[Row], table: &Table, bound: usize, to: &mut [Row; ROWS]) -> bool {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has the feature, as just checked.
        return unsafe {
            match bound {
                ..=32 => translate_by_shuffling::<2>(from, table, to),
                _ => translate_by_shuffling::<8>(from, table, to),
            }
        };
    }
    translate_plainly(from, table, to)
}

fn translate_plainly(from: &[Row], table: &Table, to: &mut [Row; ROWS]) -> bool {
    let pairs = from.as_flattened().iter().zip(to.as_flattened_mut());
    let marks = pairs.fold(0, |marks, (byte, slot)| {
        *slot = table[usize::from(*byte) % ASCII];
        marks | *slot | byte
    });
    marks & UNKNOWN == 0
}

/// No portable code compiles to these lookups of 32 bytes at once. Each covers a slice of 16 entries, and
/// gives zero for a byte below it. A slice holds its difference from the one before, so XOR leaves the last.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
#[inline]
fn translate_by_shuffling<const SLICES: usize>(from: &[Row], table: &Table, to: &mut [Row; ROWS]) -> bool {
    use std::arch::x86_64::*;
    use std::mem::transmute;
    // SAFETY: here and below, both types are of one size, and any bits are a valid value of either.
    let slices = unsafe { transmute::<Table, [__m128i; 8]>(*table) };
    let (mut changes, mut before) = ([_mm256_setzero_si256(); SLICES], _mm_setzero_si128());
    for (change, slice) in changes.iter_mut().zip(slices) {
        (*change, before) = (_mm256_broadcastsi128_si256(_mm_xor_si128(slice, before)), slice);
    }
    let mut marks = _mm256_setzero_si256();
    for (half, slot) in from.as_flattened().as_chunks().0.iter().zip(to.as_flattened_mut().as_chunks_mut().0)
    {
        // SAFETY: as above.
        let bytes = unsafe { transmute::<[u8; 32], __m256i>(*half) };
        let (mut found, mut rest) = (_mm256_setzero_si256(), bytes);
        for change in changes {
            found = _mm256_xor_si256(found, _mm256_shuffle_epi8(change, rest));
            rest = _mm256_sub_epi8(rest, _mm256_set1_epi8(16));
        }
        marks = _mm256_or_si256(marks, _mm256_or_si256(found, bytes));
        // SAFETY: as above.
        *slot = unsafe { transmute::<__m256i, [u8; 32]>(found) };
    }
    _mm256_movemask_epi8(marks) == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_ascii_comes_back_and_other_bytes_are_left_alone() {
        let mut random = fastrand::Rng::with_seed(9);
        for (letters, len) in [(1, 600), (2, 512), (17, 5000), (33, 511), (128, 2049)] {
            let mut text: Vec<u8> = (0..len).map(|_| 127 - random.u8(..letters)).collect();
            let (mut alphabet, mut stored, mut found) =
                (Alphabet::of(&text[..3]).unwrap(), Vec::new(), vec![7]);
            assert!(alphabet.compress(&text, &mut stored));
            decompress(&mut Cursor(&stored), len, &mut found).unwrap();
            assert!(found[0] == 7 && found[1..] == text, "{letters} letters");
            assert!(decompress(&mut Cursor(&stored[..stored.len() - 1]), len, &mut found).is_err());

            text.splice(..0, [0xE9; GROUP]);
            assert!(!alphabet.compress(&text, &mut Vec::new()));
        }
    }

    #[test]
    fn the_vector_lookup_is_the_plain_one() {
        let mut random = fastrand::Rng::with_seed(10);
        for (most_found, most) in [(127, 31), (128, 31), (127, 127), (128, 127), (127, 255)].repeat(10) {
            let table: Table = std::array::from_fn(|_| random.u8(..=most_found));
            let rows: [Row; ROWS] = std::array::from_fn(|_| std::array::from_fn(|_| random.u8(..=most)));
            let (mut fast, mut plain) = ([[0; COLUMNS]; ROWS], [[0; COLUMNS]; ROWS]);
            let is_known = translate(&rows, &table, usize::from(most) + 1, &mut fast);
            assert_eq!(is_known, translate_plainly(&rows, &table, &mut plain));
            assert!(!is_known || fast == plain);
        }
    }

    #[test]
    fn a_plane_holds_one_bit_of_every_row() {
        let mut random = fastrand::Rng::with_seed(11);
        let rows: [Row; ROWS] = std::array::from_fn(|_| std::array::from_fn(|_| random.u8(..)));
        let plain =
            |bit: usize, column: usize| (0..ROWS).map(|row| (rows[row][column] >> bit & 1) << row).sum();
        let planes: [Row; ROWS] = std::array::from_fn(|bit| std::array::from_fn(|column| plain(bit, column)));
        assert_eq!(transposed(&rows), planes);
    }
}
