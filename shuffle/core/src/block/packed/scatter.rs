//! Moving integers to their output order. A scattered store costs the same whatever its width, so
//! narrow columns travel together, as fields of one word.

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use multiversion::multiversion;
use overhand_sdk::arrow::buffer::NullBuffer;

use super::ints::{Word, width_of, write_constant, write_ints};
use super::narrow::{Ints, Words, match_words, widen, words_for};
use super::prefetch::{AHEAD, prefetch};
use super::validity::keep_valid;

/// Fields are joined for this many rows at a time, which stay in the fastest cache.
const TILE: usize = 1024;

/// The words that some columns share.
#[derive(Default)]
struct PackedWords {
    words: OnceCell<Words>,
    /// One field of the page being written.
    page: RefCell<Vec<u32>>,
}

/// Arranges columns whose values all go to the same places.
pub(super) struct Scatter<'a> {
    pub(super) places: &'a [u32],
    /// Each with the first bit of its field.
    waiting: Vec<(Ints, u32)>,
    bits: u32,
    packed: Rc<PackedWords>,
}

impl<'a> Scatter<'a> {
    /// What `arrange` gets from the scatter can be read only once this has returned.
    pub(super) fn with<T>(places: &'a [u32], arrange: impl FnOnce(&mut Self) -> T) -> T {
        let mut scatter = Self { places, waiting: Vec::new(), bits: 0, packed: Rc::default() };
        let arranged = arrange(&mut scatter);
        scatter.move_waiting();
        arranged
    }

    pub(super) fn arrange(&mut self, ints: Ints) -> Arranged {
        let width = width_of(ints.range());
        if width > u32::BITS || width == 0 {
            return ints.arrange(self.places);
        }
        if self.bits + width > u64::BITS {
            self.move_waiting();
        }
        let arranged = Arranged::of(&ints, self.packed.clone(), self.bits);
        self.waiting.push((ints, self.bits));
        self.bits += width;
        arranged
    }

    fn move_waiting(&mut self) {
        if self.waiting.is_empty() {
            return;
        }
        let (waiting, packed) = (std::mem::take(&mut self.waiting), std::mem::take(&mut self.packed));
        let fields: Vec<_> = waiting.iter().map(|(ints, shift)| (ints, *shift)).collect();
        let largest = u64::MAX >> (u64::BITS - std::mem::take(&mut self.bits));
        packed.words.get_or_init(|| words_for!(largest, 0, scatter_fields(&fields, self.places)));
    }
}

impl Ints {
    /// Moves each value to its place, at once and alone.
    pub(super) fn arrange(&self, places: &[u32]) -> Arranged {
        let words = words_for!(self.range(), self.len(), scatter_fields(&[(self, 0)], places));
        Arranged::of(self, Rc::new(PackedWords { words: words.into(), ..PackedWords::default() }), 0)
    }
}

fn scatter_fields<W: Word>(fields: &[(&Ints, u32)], places: &[u32]) -> Vec<W> {
    let (mut arranged, mut tile) = (vec![W::default(); places.len()], vec![0; TILE.min(places.len())]);
    let mut readers: Vec<_> = fields.iter().map(|(ints, shift)| (ints.reader(), *shift)).collect();
    for start in (0..places.len()).step_by(TILE) {
        let (places, tile) = (&places[start..], &mut tile[..TILE.min(places.len() - start)]);
        tile.fill(0);
        readers.iter_mut().for_each(|(reader, shift)| reader.join_into(tile, *shift));
        let first = places[0] as usize;
        if are_consecutive(&places[..tile.len()]) {
            arranged[first..].iter_mut().zip(&*tile).for_each(|(slot, word)| *slot = W::truncate(*word));
            continue;
        }
        let later = places.get(AHEAD..).unwrap_or_default();
        let (early, last) = tile.split_at(later.len().min(tile.len()));
        for ((word, place), later) in early.iter().zip(places).zip(later) {
            prefetch(&arranged, *later as usize);
            arranged[*place as usize] = W::truncate(*word);
        }
        for (word, place) in last.iter().zip(&places[early.len()..]) {
            arranged[*place as usize] = W::truncate(*word);
        }
    }
    arranged
}

fn are_consecutive(places: &[u32]) -> bool {
    let gaps = || {
        places.iter().zip(&places[1..]).fold(0, |gaps, (place, next)| gaps | (place.wrapping_add(1) ^ next))
    };
    places[places.len() - 1].wrapping_sub(places[0]) as usize + 1 == places.len() && gaps() == 0
}

/// Integers in their output order, written page by page from the front.
pub(super) struct Arranged {
    base: i64,
    packed: Rc<PackedWords>,
    shift: u32,
    /// The field's bits, once shifted down. With none, every value is `base`.
    mask: u64,
    len: usize,
    written: usize,
}

impl Arranged {
    fn of(ints: &Ints, packed: Rc<PackedWords>, shift: u32) -> Self {
        let mask = u64::MAX.unbounded_shr(ints.range().leading_zeros());
        Self { base: ints.least(), packed, shift, mask, len: ints.len(), written: 0 }
    }

    #[inline(always)]
    fn words(&self) -> &Words {
        const CONSTANT: &Words = &Words::Zeros(0);
        if self.mask == 0 { CONSTANT } else { self.packed.words.get().unwrap_or(CONSTANT) }
    }

    /// Calls `visit` with each of the next `count` values, and stays where it is.
    #[inline(always)]
    pub(super) fn peek(&self, count: usize, mut visit: impl FnMut(i64)) {
        let Self { base, shift, mask, .. } = *self;
        match_words!(self.words(),
            _ => (0..count).for_each(|_| visit(base)),
            words => for word in &words[self.written..][..count] {
                visit(base.wrapping_add((widen(*word) >> shift & mask) as i64));
            }
        );
    }

    /// Replaces `lengths` with the next `count` values, which are lengths, and stays where it is.
    pub(super) fn copy_next(&self, count: usize, lengths: &mut Vec<u32>) {
        self.copy_raised(count, self.base as u32, lengths);
    }

    #[inline]
    fn copy_raised(&self, count: usize, by: u32, out: &mut Vec<u32>) {
        out.resize(count, 0);
        match_words!(self.words(),
            _ => out.fill(by),
            words => copy_field(&words[self.written..][..count], self.shift, self.mask as u32, by, out)
        );
    }

    /// The sum of the next `count` values, which are lengths.
    #[inline]
    pub(super) fn sum(&self, count: usize) -> usize {
        let Self { shift, mask, .. } = *self;
        let above_base: u64 = match_words!(self.words(),
            _ => 0,
            words => words[self.written..][..count].iter().map(|word| widen(*word) >> shift & mask).sum()
        );
        above_base as usize + count * self.base as usize
    }

    /// Where each value's items start, if the values are lengths.
    pub(super) fn starts(&self) -> Vec<u32> {
        let (mut starts, mut next) = (Vec::with_capacity(self.len), 0);
        self.peek(self.len, |length| {
            starts.push(next);
            next += length as u32;
        });
        starts
    }

    pub(super) fn skip(&mut self, count: usize) {
        self.written += count;
    }

    /// The next `count` values but for `nulls`, counted from a base.
    pub(super) fn take_words(&mut self, count: usize, nulls: Option<&NullBuffer>) -> (Cow<'_, [u64]>, i64) {
        let (start, shift, mask) = (self.written, self.shift, self.mask);
        self.skip(count);
        let mut words = match self.words() {
            Words::U64(words) if mask > u32::MAX.into() => Cow::Borrowed(&words[start..][..count]),
            words => Cow::Owned(match_words!(words,
                _ => vec![0; count],
                words => words[start..][..count].iter().map(|word| widen(*word) >> shift & mask).collect()
            )),
        };
        nulls.into_iter().for_each(|nulls| keep_valid(words.to_mut(), nulls));
        (words, self.base)
    }

    /// Writes the next `count` values as a page.
    #[inline]
    pub(super) fn write(&mut self, count: usize, out: &mut Vec<u8>) {
        self.write_valid(count, None, out);
    }

    /// As [`write`](Self::write), without those that stand in for `nulls`.
    #[inline]
    pub(super) fn write_valid(&mut self, count: usize, nulls: Option<&NullBuffer>, out: &mut Vec<u8>) {
        if self.mask > u32::MAX.into() {
            let (words, base) = self.take_words(count, nulls);
            return write_ints(&words, base, out);
        }
        if self.mask == 0 {
            write_constant(self.base, out);
        } else {
            let page = &mut self.packed.page.borrow_mut();
            self.copy_raised(count, 0, page);
            nulls.into_iter().for_each(|nulls| keep_valid(page, nulls));
            write_ints(page, self.base, out);
        }
        self.skip(count);
    }
}

#[multiversion(targets = "simd")]
fn copy_field<W: Word>(words: &[W], shift: u32, mask: u32, raise: u32, out: &mut [u32]) {
    for (number, word) in out.iter_mut().zip(words) {
        *number = ((widen(*word) >> shift) as u32 & mask) + raise;
    }
}
