//! Integers held as narrowly as their range allows.

use multiversion::multiversion;
use overhand_sdk::arrow::buffer::ScalarBuffer;

use super::ints::{Word, width_of};
use super::prefetch::prefetch;

/// What a chunk costs beside its values.
const CHUNK_OVERHEAD: usize = 64;

pub(super) enum Words {
    /// This many zeros.
    Zeros(usize),
    U8(Vec<u8>),
    U16(Vec<u16>),
    U32(Vec<u32>),
    U64(ScalarBuffer<u64>),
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
            _ => Words::U64(Vec::<u64>::into($make)),
        }
    };
}

pub(super) use {match_words, words_for};

struct Chunk {
    min: i64,
    max: i64,
    /// What the words count from, wrapping. It is `min`, unless they are shared.
    base: i64,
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

    /// As [`extend`](Self::extend), for the numbers `base + value`. Twice as many fit a vector.
    pub(super) fn extend_above(&mut self, base: i64, values: impl ExactSizeIterator<Item = u32> + Clone) {
        if values.len() > 0 {
            self.add(narrow_above(base, values));
        }
    }

    /// Appends little-endian numbers of `LANES` words each, if all lie within 2^31 of the first. Most
    /// do, and this reads them only once.
    pub(super) fn extend_if_close<const LANES: usize>(&mut self, values: &[[[u8; 8]; LANES]]) -> bool {
        let close = distances(values);
        close.map(|(base, distances)| self.extend_above(base, distances.iter().copied())).is_some()
    }

    /// Appends 64-bit numbers as they lie. It claims every bound, so as not to read them.
    pub(super) fn share(&mut self, values: ScalarBuffer<u64>) {
        if !values.is_empty() {
            self.add(Chunk { min: i64::MIN, max: i64::MAX, base: 0, words: Words::U64(values) });
        }
    }

    pub(super) fn repeat(&mut self, value: i64, len: usize) {
        if len > 0 {
            self.add(Chunk { min: value, max: value, base: value, words: Words::Zeros(len) });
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

    pub(super) fn least(&self) -> i64 {
        if self.len == 0 { 0 } else { self.min }
    }

    pub(super) fn bounds(&self) -> Option<[i64; 2]> {
        (self.len > 0).then_some([self.min, self.max])
    }

    pub(super) fn range(&self) -> u64 {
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
        for Chunk { base, words, .. } in &self.chunks {
            match_words!(words,
                len => (0..*len).for_each(|_| visit(*base)),
                words => words.iter().for_each(|word| visit(base.wrapping_add(widen(*word) as i64)))
            );
        }
    }

    pub(super) fn reader(&self) -> Reader<'_> {
        Reader { chunks: &self.chunks, taken: 0, least: self.min }
    }
}

/// Reads values in the order of arrival, counted from the least of all.
pub(super) struct Reader<'a> {
    chunks: &'a [Chunk],
    /// Of the first chunk.
    taken: usize,
    least: i64,
}

impl Reader<'_> {
    /// ORs the next values into `joined`, from bit `shift` up.
    pub(super) fn join_into(&mut self, mut joined: &mut [u64], shift: u32) {
        while let Some(chunk) = self.chunks.first().filter(|_| !joined.is_empty()) {
            let (own, later) = joined.split_at_mut(joined.len().min(chunk.len() - self.taken));
            let lift = chunk.base.wrapping_sub(self.least) as u64;
            match_words!(&chunk.words,
                _ => own.iter_mut().for_each(|word| *word |= lift << shift),
                words => join(&words[self.taken..], lift, shift, own)
            );
            (self.taken, joined) = (self.taken + own.len(), later);
            if self.taken == chunk.len() {
                (self.chunks, self.taken) = (&self.chunks[1..], 0);
            }
        }
    }
}

#[multiversion(targets = "simd")]
fn join<W: Word>(words: &[W], lift: u64, shift: u32, joined: &mut [u64]) {
    for (joined, word) in joined.iter_mut().zip(words) {
        *joined |= widen(*word).wrapping_add(lift) << shift;
    }
}

#[inline(always)]
pub(super) fn widen(word: impl Word) -> u64 {
    word.into()
}

/// A base, and each value's distance above it, if all fit 32 bits.
#[multiversion(targets = "simd")]
fn distances<const LANES: usize>(values: &[[[u8; 8]; LANES]]) -> Option<(i64, Vec<u32>)> {
    const PIECE: usize = 64;
    const PIECES_AHEAD: usize = 3;
    let first = i64::from_le_bytes(values.first()?[0]);
    let base = first.checked_add(1 << 31).and(first.checked_sub(1 << 31))?;
    let mut distances = vec![0; values.len()];
    for (at, (piece, out)) in values.chunks(PIECE).zip(distances.chunks_mut(PIECE)).enumerate() {
        // The processor's own prefetcher stops at the end of each page of memory.
        (0..PIECE).step_by(8 / LANES).for_each(|row| prefetch(values, (at + PIECES_AHEAD) * PIECE + row));
        let mut outside = 0;
        for (distance, value) in out.iter_mut().zip(piece) {
            let low = i64::from_le_bytes(value[0]);
            let above = low.wrapping_sub(base) as u64;
            outside |= above >> 32;
            for high in &value[1..] {
                outside |= u64::from_le_bytes(*high).wrapping_add(low as u64 >> 63);
            }
            *distance = above as u32;
        }
        if outside != 0 {
            return None;
        }
    }
    Some((base, distances))
}

#[multiversion(targets = "simd")]
fn narrow_above<I: ExactSizeIterator<Item = u32> + Clone>(base: i64, values: I) -> Chunk {
    #[inline(always)]
    fn from_min<W: Word>(values: impl ExactSizeIterator<Item = u32>, min: u32) -> Vec<W> {
        let mut words = vec![W::default(); values.len()];
        for (word, value) in words.iter_mut().zip(values) {
            *word = W::truncate(value.wrapping_sub(min).into());
        }
        words
    }
    let (mut min, mut max) = (u32::MAX, 0);
    for value in values.clone() {
        (min, max) = (min.min(value), max.max(value));
    }
    let words = words_for!(u64::from(max - min), values.len(), from_min(values, min));
    let (min, max) = (base + i64::from(min), base + i64::from(max));
    Chunk { min, max, base: min, words }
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
    Chunk { min, max, base: min, words }
}
