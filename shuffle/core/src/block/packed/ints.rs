//! A page of integers.
//!
//! ```text
//! | varint: width * 4 + 2 * has_step + is_delta | zigzag first, if is_delta | zigzag base |
//! | varint step, if has_step | low plane | high plane, if width > 32 |
//! ```
//!
//! A stored number stands for `base + step * stored`, wrapping at 64 bits. In a delta page these
//! are the differences that follow `first`. A plane holds up to 32 bits of each number: whole
//! groups of 256 in `BitPacker8x`'s layout, then the rest, least significant bit first.

use bitpacking::{BitPacker, BitPacker1x, BitPacker8x};
use multiversion::multiversion;
use overhand_sdk::Result;

use super::cursor::{Cursor, out_of_range, write_varint, write_zigzag};

const GROUP: usize = BitPacker8x::BLOCK_LEN;
/// `BitPacker1x` packs this many in the layout of the rest.
const SMALL_GROUP: usize = BitPacker1x::BLOCK_LEN;
const IS_DELTA: u64 = 1;
const HAS_STEP: u64 = 2;
/// Below this many values, vector code and the search for a better form cost more than they save.
const FEW: usize = 24;
const SMALL_PAGE: usize = 2 * SMALL_GROUP;
const STEP_SAMPLE: usize = 12;

/// An unsigned number, counted from a base that is kept beside it.
pub(super) trait Word: Copy + Default + Ord + Into<u64> + 'static {
    fn truncate(value: u64) -> Self;
}

/// What stored integers are decoded into. Wider types extend the sign.
pub(crate) trait FromStored: Copy {
    fn from_stored(value: i64) -> Self;
}

macro_rules! by_casting {
    ($trait:ident::$method:ident($from:ty) for $($to:ty),*) => {$(
        impl $trait for $to {
            #[inline(always)]
            fn $method(value: $from) -> Self {
                value as $to
            }
        }
    )*};
}

by_casting!(Word::truncate(u64) for u8, u16, u32, u64);
by_casting!(FromStored::from_stored(i64) for u8, i16, u32, i32, i64, u64, i128);

/// Writes a page of any signed numbers.
pub(crate) fn write_signed(values: impl Iterator<Item = i64>, out: &mut Vec<u8>) {
    let words: Vec<u64> = values.map(|value| value.wrapping_sub(i64::MIN) as u64).collect();
    write_ints(&words, i64::MIN, out);
}

#[inline]
pub(super) fn write_constant(value: i64, out: &mut Vec<u8>) {
    out.push(0);
    write_zigzag(value, out);
}

/// Writes a page of the numbers `base + word`.
#[inline]
pub(super) fn write_ints<W: Word>(words: &[W], base: i64, out: &mut Vec<u8>) {
    if words.len() >= FEW {
        return write_many(words, base, out);
    }
    let (min, max) = bounds(words);
    let width = width_of(max - min);
    write_varint(u64::from(width) << 2, out);
    write_zigzag(base.wrapping_add(min as i64), out);
    let stored = words.iter().map(|word| (*word).into() - min);
    pack_rest(stored.clone().map(|number| number as u32), width.min(32), out);
    if width > 32 {
        pack_rest(stored.map(|number| (number >> 32) as u32), width - 32, out);
    }
}

#[multiversion(targets = "simd")]
fn write_many<W: Word>(words: &[W], base: i64, out: &mut Vec<u8>) {
    let (min, max) = bounds(words);
    if max - min > 1 && words[..FEW].is_sorted() && is_sorted(words) {
        let pairs = words.iter().zip(&words[1..]);
        let deltas: Vec<W> = pairs.map(|(a, b)| W::truncate((*b).into() - (*a).into())).collect();
        let first = base.wrapping_add(min as i64);
        return write_page(&deltas, bounds(&deltas), 0, Some(first), out);
    }
    write_page(words, (min, max), base, None, out);
}

#[inline(always)]
fn write_page<W: Word>(
    words: &[W],
    (min, max): (u64, u64),
    base: i64,
    first: Option<i64>,
    out: &mut Vec<u8>,
) {
    let step = Step::find(words, min, max);
    let width = width_of(step.map_or(max - min, |step| step.divide(max - min)));
    let flags = step.map_or(0, |_| HAS_STEP) | first.map_or(0, |_| IS_DELTA);
    write_varint(u64::from(width) << 2 | flags, out);
    if let Some(first) = first {
        write_zigzag(first, out);
    }
    write_zigzag(base.wrapping_add(min as i64), out);
    match step {
        Some(step) => {
            write_varint(step.size, out);
            pack_planes(words, width, |word| step.divide(word.into() - min), out);
        }
        None => pack_planes(words, width, |word| word.into() - min, out),
    }
}

#[inline(always)]
fn bounds<W: Word>(words: &[W]) -> (u64, u64) {
    let first = words.first().copied().unwrap_or_default();
    let (min, max) = words.iter().fold((first, first), |(min, max), word| (min.min(*word), max.max(*word)));
    (min.into(), max.into())
}

/// Unlike `slice::is_sorted` this never stops early, so it vectorises.
#[inline(always)]
fn is_sorted<W: Word>(words: &[W]) -> bool {
    words.iter().zip(&words[1..]).fold(true, |sorted, (a, b)| sorted & (a <= b))
}

pub(super) fn width_of(largest: u64) -> u32 {
    u64::BITS - largest.leading_zeros()
}

/// A common factor, such as that of whole seconds stored as microseconds.
#[derive(Clone, Copy)]
struct Step {
    size: u64,
    /// Multiplying by this divides exactly by the odd part of `size`.
    inverse: u64,
}

impl Step {
    #[inline(always)]
    fn find<W: Word>(words: &[W], min: u64, max: u64) -> Option<Self> {
        if max - min < 64 || words.len() < GROUP / 2 {
            return None;
        }
        let mut size = max - min;
        for word in words.iter().step_by(words.len() / STEP_SAMPLE) {
            size = greatest_common_divisor(size, (*word).into() - min);
            if size < 4 {
                return None;
            }
        }
        let odd = size >> size.trailing_zeros();
        // Each round of Newton's method doubles the number of right bits.
        let refine = |x: u64, _| x.wrapping_mul(2_u64.wrapping_sub(odd.wrapping_mul(x)));
        let step = Self { size, inverse: (0..5).fold(odd, refine) };
        // A number that is no multiple comes out larger than any true quotient.
        let largest = words.iter().fold(0, |largest, word| step.divide((*word).into() - min).max(largest));
        (largest <= (max - min) / size).then_some(step)
    }

    #[inline(always)]
    fn divide(self, multiple: u64) -> u64 {
        multiple.wrapping_mul(self.inverse).rotate_right(self.size.trailing_zeros())
    }
}

fn greatest_common_divisor(mut a: u64, mut b: u64) -> u64 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}

#[inline(always)]
fn pack_planes<W: Word>(words: &[W], width: u32, stored: impl Fn(W) -> u64, out: &mut Vec<u8>) {
    pack_plane(words, width.min(32), |word| stored(word) as u32, out);
    if width > 32 {
        pack_plane(words, width - 32, |word| (stored(word) >> 32) as u32, out);
    }
}

#[inline(always)]
fn pack_plane<W: Word>(words: &[W], width: u32, bits: impl Fn(W) -> u32, out: &mut Vec<u8>) {
    if width == 0 {
        return;
    }
    let (start, (groups, rest)) = (out.len(), words.as_chunks::<GROUP>());
    out.resize(start + plane_len(words.len().next_multiple_of(SMALL_GROUP), width), 0);
    let mut at = start;
    for group in groups {
        let mut numbers = [0; GROUP];
        numbers.iter_mut().zip(group).for_each(|(number, word)| *number = bits(*word));
        at += BitPacker8x::new().compress(&numbers, &mut out[at..], width as u8);
    }
    for group in rest.chunks(SMALL_GROUP) {
        let mut numbers = [0; SMALL_GROUP];
        numbers.iter_mut().zip(group).for_each(|(number, word)| *number = bits(*word));
        at += BitPacker1x.compress(&numbers, &mut out[at..], width as u8);
    }
    out.truncate(start + plane_len(words.len(), width));
}

#[inline(always)]
fn pack_rest(numbers: impl Iterator<Item = u32>, width: u32, out: &mut Vec<u8>) {
    if width == 0 {
        return;
    }
    let (mut pending, mut filled) = (0_u64, 0);
    for number in numbers {
        pending |= u64::from(number) << filled;
        filled += width;
        if filled >= u64::BITS {
            out.extend_from_slice(&pending.to_le_bytes());
            filled -= u64::BITS;
            pending = u64::from(number) >> (width - filled);
        }
    }
    let end = out.len() + filled.div_ceil(8) as usize;
    out.extend_from_slice(&pending.to_le_bytes());
    out.truncate(end);
}

#[inline(always)]
fn plane_len(count: usize, width: u32) -> usize {
    (count * width as usize).div_ceil(8)
}

/// Skips the next page if it is all zeros.
#[inline]
pub(super) fn skip_zeros(cursor: &mut Cursor) -> bool {
    cursor.0.strip_prefix(&[0, 0]).map(|rest| cursor.0 = rest).is_some()
}

/// Appends the `count` numbers of the next page to `out`.
#[inline]
pub(crate) fn read_ints<T: FromStored>(cursor: &mut Cursor, count: usize, out: &mut Vec<T>) -> Result<()> {
    let head = cursor.varint()?;
    let is_delta = head & IS_DELTA != 0;
    if head >> 2 > 64 || (is_delta && count == 0) {
        return Err(out_of_range());
    }
    let first = if is_delta { Some(cursor.zigzag()?) } else { None };
    let base = cursor.zigzag()?;
    let step = if head & HAS_STEP != 0 { cursor.varint()? as i64 } else { 1 };
    let (width, count) = ((head >> 2) as u32, count - usize::from(is_delta));
    let low = Plane::take(cursor, count, width.min(32))?;
    let high = Plane::take(cursor, count, width.saturating_sub(32))?;
    if count < FEW && !is_delta && width <= 32 {
        let value = |index| base.wrapping_add(step.wrapping_mul(low.number_at(0, index).into()));
        out.extend((0..count).map(|index| T::from_stored(value(index))));
    } else {
        unpack(&Page { first, base, step, low, high, count }, out);
    }
    Ok(())
}

struct Page<'a> {
    first: Option<i64>,
    base: i64,
    step: i64,
    low: Plane<'a>,
    high: Plane<'a>,
    count: usize,
}

#[multiversion(targets = "simd")]
fn unpack<T: FromStored>(page: &Page, out: &mut Vec<T>) {
    out.reserve(page.count + 1);
    out.extend(page.first.map(T::from_stored));
    // Clearing room for a whole group would cost a small page more than unpacking it does.
    match page.count <= SMALL_PAGE {
        true => unpack_by::<T, SMALL_PAGE>(page, out),
        false => unpack_by::<T, GROUP>(page, out),
    }
}

#[inline(always)]
fn unpack_by<T: FromStored, const AT_ONCE: usize>(page: &Page, out: &mut Vec<T>) {
    let Page { first, base, step, .. } = *page;
    let (mut last, mut low) = (first.unwrap_or(0), [0; AT_ONCE]);
    let mut high = None;
    for start in (0..page.count).step_by(AT_ONCE) {
        let len = AT_ONCE.min(page.count - start);
        page.low.unpack(start, len, &mut low);
        if first.is_none() && step == 1 && page.high.width == 0 {
            out.extend(low[..len].iter().map(|low| T::from_stored(base.wrapping_add((*low).into()))));
            continue;
        }
        let high = high.get_or_insert([0; AT_ONCE]);
        page.high.unpack(start, len, high);
        let stored =
            low[..len].iter().zip(&*high).map(|(low, high)| i64::from(*low) | i64::from(*high) << 32);
        let value = |stored: i64| base.wrapping_add(step.wrapping_mul(stored));
        if first.is_some() {
            out.extend(stored.map(|stored| {
                last = last.wrapping_add(value(stored));
                T::from_stored(last)
            }));
        } else {
            out.extend(stored.map(|stored| T::from_stored(value(stored))));
        }
    }
}

struct Plane<'a> {
    /// From the plane's start to the block's end: reading past the plane lets loads be whole words.
    bytes: &'a [u8],
    width: u32,
}

impl<'a> Plane<'a> {
    #[inline(always)]
    fn take(cursor: &mut Cursor<'a>, count: usize, width: u32) -> Result<Self> {
        let bytes = cursor.0;
        cursor.take(plane_len(count, width))?;
        Ok(Self { bytes, width })
    }

    /// Unpacks `len` numbers, a whole group or the rest, from position `start`. Width 0 leaves zeros.
    #[inline(always)]
    fn unpack(&self, start: usize, len: usize, numbers: &mut [u32]) {
        let (at, small_len) = (plane_len(start, self.width), plane_len(SMALL_GROUP, self.width));
        if self.width == 0 {
        } else if len == GROUP {
            BitPacker8x::new().decompress(&self.bytes[at..], numbers, self.width as u8);
        } else {
            let groups = numbers.chunks_exact_mut(SMALL_GROUP).take(len.div_ceil(SMALL_GROUP));
            for (group, at) in groups.zip((at..).step_by(small_len)) {
                match self.bytes.get(at..at + small_len) {
                    Some(packed) => _ = BitPacker1x.decompress(packed, group, self.width as u8),
                    None => group
                        .iter_mut()
                        .enumerate()
                        .for_each(|(index, number)| *number = self.number_at(at, index)),
                }
            }
        }
    }

    #[inline(always)]
    fn number_at(&self, rest_at: usize, index: usize) -> u32 {
        let bit = index * self.width as usize;
        (word_at(self.bytes, rest_at + bit / 8) >> (bit % 8) & ((1 << self.width) - 1)) as u32
    }
}

/// The eight bytes from `at`, with zeros past the end.
#[inline(always)]
pub(super) fn word_at(bytes: &[u8], at: usize) -> u64 {
    #[cold]
    fn padded(tail: &[u8]) -> u64 {
        tail.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte))
    }
    match bytes.get(at..at + 8).and_then(<[u8]>::first_chunk) {
        Some(word) => u64::from_le_bytes(*word),
        None => padded(bytes.get(at..).unwrap_or_default()),
    }
}
