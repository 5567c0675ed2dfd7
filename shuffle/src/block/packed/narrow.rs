//! Integers held as narrowly as their range allows, and scattered in that form.

use multiversion::multiversion;

use super::ints::{Word, width_of, write_constant, write_ints};
use super::prefetch::{AHEAD, prefetch};

/// What a chunk costs beside its values.
const CHUNK_OVERHEAD: usize = 64;

enum Words {
    /// This many zeros.
    Zeros(usize),
    U8(Vec<u8>),
    U16(Vec<u16>),
    U32(Vec<u32>),
    U64(Vec<u64>),
}

macro_rules! match_words {
    ($words:expr, $zeros:pat => $if_zeros:expr, $vec:ident => $otherwise:expr) => {
        match $words {
            Words::Zeros($zeros) => $if_zeros,
            Words::U8($vec) => $otherwise,
            Words::U16($vec) => $otherwise,
            Words::U32($vec) => $otherwise,
            Words::U64($vec) => $otherwise,
        }
    };
}

/// Builds the narrowest `Words` that holds `$range`, from an expression that fits any width.
macro_rules! words_for {
    ($range:expr, $len:expr, $make:expr) => {
        match width_of($range) {
            0 => Words::Zeros($len),
            1..=8 => Words::U8($make),
            9..=16 => Words::U16($make),
            17..=32 => Words::U32($make),
            _ => Words::U64($make),
        }
    };
}

struct Chunk {
    min: i64,
    max: i64,
    words: Words,
}

impl Chunk {
    fn len(&self) -> usize {
        match_words!(&self.words, len => *len, words => words.len())
    }
}

/// A column of integers, in the order of arrival. Each batch is narrowed while it is in cache.
pub(super) struct Ints {
    chunks: Vec<Chunk>,
    len: usize,
    min: i64,
    max: i64,
}

impl Default for Ints {
    fn default() -> Self {
        Self { chunks: Vec::new(), len: 0, min: i64::MAX, max: i64::MIN }
    }
}

impl Ints {
    /// Appends `values`, which is walked twice. It should be a plain map over slices, to vectorise.
    pub(super) fn extend(&mut self, values: impl ExactSizeIterator<Item = i64> + Clone) {
        if values.len() > 0 {
            self.add(narrow(values));
        }
    }

    pub(super) fn repeat(&mut self, value: i64, len: usize) {
        if len > 0 {
            self.add(Chunk { min: value, max: value, words: Words::Zeros(len) });
        }
    }

    fn add(&mut self, chunk: Chunk) {
        self.len += chunk.len();
        self.min = self.min.min(chunk.min);
        self.max = self.max.max(chunk.max);
        match (self.chunks.last_mut(), &chunk.words) {
            (Some(Chunk { min, words: Words::Zeros(run), .. }), Words::Zeros(len)) if *min == chunk.min => {
                *run += len
            }
            _ => self.chunks.push(chunk),
        }
    }

    pub(super) fn append(&mut self, later: Self) {
        later.chunks.into_iter().for_each(|chunk| self.add(chunk));
    }

    /// Goes back to when it had `len` values.
    pub(super) fn truncate(&mut self, len: usize) {
        for chunk in std::mem::take(self).chunks {
            match len - self.len {
                room if chunk.len() <= room => self.add(chunk),
                // Only runs of one value span several batches.
                room => self.repeat(chunk.min, room),
            }
        }
    }

    /// The sum of the values, which are lengths or flags.
    pub(super) fn sum(&self) -> usize {
        let sum_of = |Chunk { min, words, .. }: &Chunk| {
            match_words!(words,
                len => len * *min as usize,
                words => words.iter().map(|word| widen(*word) as usize + *min as usize).sum()
            )
        };
        self.chunks.iter().map(sum_of).sum()
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The largest value, for columns of lengths or codes.
    pub(super) fn largest(&self) -> usize {
        self.max.max(0) as usize
    }

    fn range(&self) -> u64 {
        if self.len == 0 { 0 } else { self.max.abs_diff(self.min) }
    }

    /// The bytes held once arranged, which is never less than now.
    pub(super) fn memory(&self) -> usize {
        let bytes_each = match width_of(self.range()) {
            0 => 0,
            width => width.div_ceil(8).next_power_of_two() as usize,
        };
        self.len * bytes_each + self.chunks.len() * CHUNK_OVERHEAD
    }

    /// Calls `visit` with each value, in the order of arrival.
    #[inline]
    pub(super) fn for_each(&self, mut visit: impl FnMut(i64)) {
        for Chunk { min, words, .. } in &self.chunks {
            match_words!(words,
                len => (0..*len).for_each(|_| visit(*min)),
                words => words.iter().for_each(|word| visit(min.wrapping_add(widen(*word) as i64)))
            );
        }
    }

    /// Moves each value to its place.
    pub(super) fn arrange(&self, places: &[u32]) -> Arranged {
        Arranged {
            base: if self.len == 0 { 0 } else { self.min },
            words: words_for!(self.range(), self.len, self.scatter(places)),
            written: 0,
        }
    }

    fn scatter<W: Word>(&self, mut places: &[u32]) -> Vec<W> {
        let mut arranged = vec![W::default(); self.len];
        for chunk in &self.chunks {
            let lift = chunk.min.abs_diff(self.min);
            let (own, later) = places.split_at(chunk.len());
            match_words!(&chunk.words,
                _ => own.iter().for_each(|place| arranged[*place as usize] = W::truncate(lift)),
                words => scatter(words, lift, places, &mut arranged)
            );
            places = later;
        }
        arranged
    }
}

#[inline(always)]
fn widen(word: impl Word) -> u64 {
    word.into()
}

/// `places` may go on past those of `words`.
fn scatter<From: Word, To: Word>(words: &[From], lift: u64, places: &[u32], arranged: &mut [To]) {
    let later = places.get(AHEAD..).unwrap_or_default();
    let (early, last) = words.split_at(later.len().min(words.len()));
    for ((word, place), later) in early.iter().zip(places).zip(later) {
        prefetch(arranged, *later as usize);
        arranged[*place as usize] = To::truncate(widen(*word) + lift);
    }
    for (word, place) in last.iter().zip(&places[early.len()..]) {
        arranged[*place as usize] = To::truncate(widen(*word) + lift);
    }
}

#[multiversion(targets = "simd")]
fn narrow<I: ExactSizeIterator<Item = i64> + Clone>(values: I) -> Chunk {
    #[inline(always)]
    fn from_min<W: Word>(values: impl ExactSizeIterator<Item = i64>, min: i64) -> Vec<W> {
        let mut words = vec![W::default(); values.len()];
        for (word, value) in words.iter_mut().zip(values) {
            *word = W::truncate(value.wrapping_sub(min) as u64);
        }
        words
    }
    let (mut min, mut max) = (i64::MAX, i64::MIN);
    for value in values.clone() {
        (min, max) = (min.min(value), max.max(value));
    }
    let words = words_for!(max.abs_diff(min), values.len(), from_min(values, min));
    Chunk { min, max, words }
}

/// Integers in their output order, written page by page from the front.
pub(super) struct Arranged {
    base: i64,
    words: Words,
    written: usize,
}

impl Arranged {
    /// Calls `visit` with each of the next `count` values, and stays where it is.
    #[inline(always)]
    pub(super) fn peek(&self, count: usize, mut visit: impl FnMut(i64)) {
        match_words!(&self.words,
            _ => (0..count).for_each(|_| visit(self.base)),
            words => for word in &words[self.written..][..count] {
                visit(self.base.wrapping_add(widen(*word) as i64));
            }
        );
    }

    /// Appends the next `count` values, which are lengths, and stays where it is.
    pub(super) fn extend_with_next(&self, count: usize, lengths: &mut Vec<u32>) {
        let base = self.base as u32;
        match_words!(&self.words,
            _ => lengths.resize(lengths.len() + count, base),
            words => lengths.extend(words[self.written..][..count].iter().map(|word| base + widen(*word) as u32))
        );
    }

    /// The sum of the next `count` values, which are lengths.
    pub(super) fn sum(&self, count: usize) -> usize {
        let above_base: u64 = match_words!(&self.words,
            _ => 0,
            words => words[self.written..][..count].iter().map(|word| widen(*word)).sum()
        );
        above_base as usize + count * self.base as usize
    }

    /// Where each value's items start, if the values are lengths.
    pub(super) fn starts(&self) -> Vec<u32> {
        let len = match_words!(&self.words, len => *len, words => words.len());
        let (mut starts, mut next) = (Vec::with_capacity(len), 0);
        self.peek(len, |length| {
            starts.push(next);
            next += length as u32;
        });
        starts
    }

    pub(super) fn skip(&mut self, count: usize) {
        self.written += count;
    }

    /// Writes the next `count` values as a page.
    #[inline]
    pub(super) fn write(&mut self, count: usize, out: &mut Vec<u8>) {
        match_words!(&self.words,
            _ => write_constant(self.base, out),
            words => write_ints(&words[self.written..][..count], self.base, out)
        );
        self.skip(count);
    }
}
