//! Strings and binaries on their way into pages.
//!
//! ```text
//! | 0 | ints: lengths | text |
//! | varint: entries | ints: their lengths | their text | ints: codes |
//! ```

use overhand_sdk::Result;
use overhand_sdk::arrow::array::{Array, AsArray, OffsetSizeTrait};
use overhand_sdk::arrow::buffer::{Buffer, ScalarBuffer};
use overhand_sdk::arrow::datatypes::DataType;

use super::cursor::write_varint;
use super::dictionary::{Dictionary, MAX_ENTRIES, SHORT_ENTRY};
use super::ints::write_ints;
use super::narrow::Ints;
use super::prefetch::{AHEAD, prefetch};
use super::scatter::{Arranged, Scatter};
use super::text::{MIN_FOR_TRAINING, TextCodec};
use crate::ShuffleCompression;
use crate::normalize::not_normalized;

/// A value up to this long is copied as this many bytes, which needs no branch on its length.
const STRIDE: usize = 48;
pub(super) const LONGEST_INLINE_VIEW: usize = 12;
const OFFSET_BYTES: usize = 4;
/// Moving a shorter value costs as much as compressing it. For a longer one the codec takes most of the time.
const LONG_VALUE: usize = 64;

/// One column's strings: codes while few are distinct, and from then on text.
#[derive(Default)]
pub(super) struct Strings {
    dictionary: Dictionary,
    codes: Ints,
    text: Option<Text>,
    /// Outlives a run, so that the next one need not train again.
    codec: Option<TextCodec>,
    compression: ShuffleCompression,
}

#[derive(Default)]
struct Text {
    /// Values end to end.
    chunks: Vec<Chunk>,
    lengths: Ints,
    bytes: usize,
    /// What the chunks take, with their spare room.
    memory: usize,
}

struct Chunk {
    bytes: Buffer,
    values: usize,
}

impl Strings {
    pub(super) fn new(compression: ShuffleCompression) -> Self {
        Self { compression, ..Self::default() }
    }

    /// Appends `array`, which has no nulls.
    pub(super) fn push(&mut self, array: &dyn Array) -> Result<()> {
        macro_rules! push {
            (offsets $array:expr) => {
                self.push_offsets($array.value_offsets(), $array.values())
            };
            (views $array:expr) => {
                self.push_views($array.views(), $array.data_buffers())
            };
        }
        match array.data_type() {
            DataType::Utf8 => push!(offsets array.as_string::<i32>()),
            DataType::LargeUtf8 => push!(offsets array.as_string::<i64>()),
            DataType::Binary => push!(offsets array.as_binary::<i32>()),
            DataType::LargeBinary => push!(offsets array.as_binary::<i64>()),
            DataType::Utf8View => push!(views array.as_string_view()),
            DataType::BinaryView => push!(views array.as_binary_view()),
            other => return Err(not_normalized(other)),
        }
        Ok(())
    }

    fn push_offsets<O: OffsetSizeTrait>(&mut self, offsets: &[O], buffer: &Buffer) {
        let data = buffer.as_slice();
        let spans = offsets.iter().zip(&offsets[1..]).map(|(a, b)| (a.as_usize(), (*b - *a).as_usize()));
        let (first, last) = (offsets[0].as_usize(), offsets[offsets.len() - 1].as_usize());
        let are_flags =
            last - first == spans.len() && spans.clone().fold(true, |all, (_, len)| all & (len == 1));
        if are_flags
            && self.text.is_none()
            && let Some(codes) = self.dictionary.encode_flags(&data[first..last])
        {
            return self.codes.extend_above(0, codes.iter().map(|code| u32::from(*code)));
        }
        if let Some(text) = self.code_or_text(spans.clone().map(|(start, len)| (&data[start..], len))) {
            let own = if is_snug(buffer, last - first) {
                buffer.slice_with_length(first, last - first)
            } else {
                data[first..last].to_vec().into()
            };
            text.add(own, spans.map(|(_, len)| len));
        }
    }

    fn push_views(&mut self, views: &ScalarBuffer<u128>, buffers: &[Buffer]) {
        // A short value lies in the view itself, so the views count as buffer 0.
        let buffers: Vec<&[u8]> =
            std::iter::once(views.inner()).chain(buffers).map(Buffer::as_slice).collect();
        let values = views.iter().enumerate().map(|(row, view)| {
            let len = *view as u32 as usize;
            let (inline, outside) =
                ((0, row * 16 + 4), ((*view >> 64) as u32 as usize + 1, (*view >> 96) as usize));
            let (buffer, start) =
                std::hint::select_unpredictable(len <= LONGEST_INLINE_VIEW, inline, outside);
            (&buffers[buffer][start..], len)
        });
        if let Some(text) = self.code_or_text(values.clone()) {
            text.copy(values, views.iter().map(|view| *view as u32 as usize));
        }
    }

    /// Stores `values` as codes if it can. If not, returns the text to add them to.
    fn code_or_text<'a>(
        &mut self,
        values: impl ExactSizeIterator<Item = (&'a [u8], usize)>,
    ) -> Option<&mut Text> {
        if self.text.is_none() {
            let most_entries = ((self.codes.len() + values.len()) / 4).clamp(256, MAX_ENTRIES);
            if let Some(codes) = self.dictionary.encode(values, most_entries) {
                self.codes.extend_above(0, codes.iter().map(|code| u32::from(*code)));
                return None;
            }
        }
        Some(self.text.get_or_insert_default())
    }

    /// Goes back to when it had `len` values.
    pub(super) fn truncate(&mut self, len: usize) {
        self.text.take_if(|_| len <= self.codes.len());
        match &mut self.text {
            Some(text) => text.truncate(len - self.codes.len()),
            None => self.codes.truncate(len),
        }
    }

    pub(super) fn memory(&self) -> usize {
        let coded = self.dictionary.memory() + self.codes.memory();
        let Some(text) = &self.text else { return coded };
        // Codes before text turn into text as they are arranged.
        let decoded = self.codes.len() * (self.dictionary.longest() + OFFSET_BYTES + size_of::<Source>());
        coded + decoded + text.memory + text.lengths.memory() + text.lengths.len() * size_of::<Source>()
    }

    /// Each distinct value, if they are all held as codes.
    pub(super) fn distinct(&self) -> Option<impl Iterator<Item = &[u8]>> {
        self.text.is_none().then(|| (0..self.dictionary.len()).map(|code| self.dictionary.entry(code)))
    }

    /// The most that one value can weigh.
    pub(super) fn heaviest(&self) -> usize {
        OFFSET_BYTES
            + self.dictionary.longest().max(self.text.as_ref().map_or(0, |text| text.lengths.largest()))
    }

    /// Moves the values out, each to its place.
    pub(super) fn arrange(&mut self, scatter: &mut Scatter) -> ArrangedStrings<'_> {
        let (dictionary, codes) = (std::mem::take(&mut self.dictionary), std::mem::take(&mut self.codes));
        let Some(later) = self.text.take() else {
            return ArrangedStrings::Codes(ArrangedCodes::new(dictionary, scatter.arrange(codes)));
        };
        let mut text = Text::decoded(&dictionary, &codes);
        text.append(later);
        let is_in_haste = match self.compression {
            ShuffleCompression::Auto => text.bytes >= MIN_FOR_TRAINING.max(LONG_VALUE * text.lengths.len()),
            chosen => chosen == ShuffleCompression::Speed,
        };
        if is_in_haste {
            self.codec = Some(TextCodec::quick(&text.sample(1).concat()));
        } else if text.bytes >= MIN_FOR_TRAINING {
            let trial = text.sample(1).concat();
            if !self.codec.as_mut().is_some_and(|codec| codec.still_suits(&trial)) {
                self.codec = Some(TextCodec::train(text.sample(0), &trial));
            }
        }
        let codec = self.codec.get_or_insert_with(TextCodec::untrained);
        codec.start_run(self.compression);
        ArrangedStrings::Text(ArrangedText {
            sources: text.scatter_sources(scatter.places).into_iter(),
            lengths: scatter.arrange(text.lengths),
            chunks: text.chunks,
            codec,
            page_lengths: Vec::new(),
            gathered: Vec::new(),
        })
    }
}

/// Whether to share a buffer for `len` of its bytes, which keeps all of it alive. A foreign one does not tell its size.
pub(super) fn is_snug(buffer: &Buffer, len: usize) -> bool {
    (len..=len * 9 / 8).contains(&buffer.capacity())
}

/// A value's chunk, and its start there.
type Source = [u32; 2];

impl Text {
    fn decoded(dictionary: &Dictionary, codes: &Ints) -> Self {
        let (mut text, mut entries) = (Self::default(), Vec::with_capacity(codes.len()));
        codes.for_each(|code| entries.push(dictionary.entry(code as usize)));
        for entries in entries.chunks(super::PAGE) {
            text.copy(
                entries.iter().map(|entry| (*entry, entry.len())),
                entries.iter().map(|entry| entry.len()),
            );
        }
        text
    }

    fn copy<'a>(
        &mut self,
        values: impl Iterator<Item = (&'a [u8], usize)>,
        lengths: impl ExactSizeIterator<Item = usize> + Clone,
    ) {
        let (mut bytes, mut at) = (vec![0; lengths.clone().sum::<usize>() + STRIDE], 0);
        values.for_each(|(tail, len)| copy_value(tail, len, &mut bytes, &mut at));
        bytes.truncate(at);
        self.add(bytes.into(), lengths);
    }

    fn add(&mut self, bytes: Buffer, lengths: impl ExactSizeIterator<Item = usize> + Clone) {
        (self.bytes, self.memory) = (self.bytes + bytes.len(), self.memory + bytes.capacity());
        self.chunks.push(Chunk { bytes, values: lengths.len() });
        self.lengths.extend_above(0, lengths.map(|len| len as u32));
    }

    fn append(&mut self, later: Self) {
        (self.bytes, self.memory) = (self.bytes + later.bytes, self.memory + later.memory);
        self.chunks.extend(later.chunks);
        self.lengths.append(later.lengths);
    }

    fn truncate(&mut self, len: usize) {
        let mut values = self.lengths.len();
        while let Some(chunk) = self.chunks.pop_if(|_| values > len) {
            (values, self.bytes) = (values - chunk.values, self.bytes - chunk.bytes.len());
            self.memory -= chunk.bytes.capacity();
        }
        self.lengths.truncate(len);
    }

    /// Stretches from all over the text. Each `phase` of two gives other ones.
    fn sample(&self, phase: usize) -> Vec<&[u8]> {
        const STRETCHES: usize = 32;
        const STRETCH_BYTES: usize = 512;
        let gap = (self.bytes / STRETCHES).max(STRETCH_BYTES);
        let (mut stretches, mut next) = (Vec::new(), phase * gap / 2);
        for Chunk { bytes, .. } in &self.chunks {
            while let Some(rest) = bytes.get(next..).filter(|rest| !rest.is_empty()) {
                stretches.push(&rest[..STRETCH_BYTES.min(rest.len())]);
                next += gap;
            }
            next -= bytes.len();
        }
        stretches
    }

    fn scatter_sources(&self, places: &[u32]) -> Vec<Source> {
        let mut sources = vec![[0; 2]; places.len()];
        let (mut row, mut chunk_end, mut next_chunk, mut start) = (0, 0, 0, 0);
        self.lengths.for_each(|len| {
            while row == chunk_end {
                chunk_end += self.chunks[next_chunk].values;
                (next_chunk, start) = (next_chunk + 1, 0);
            }
            prefetch(&sources, places.get(row + AHEAD).map_or(0, |later| *later as usize));
            sources[places[row] as usize] = [next_chunk as u32 - 1, start];
            (row, start) = (row + 1, start + len as u32);
        });
        sources
    }
}

/// Copies `tail[..len]` to `out[at..]` and moves `at` on. It may spoil [`STRIDE`] bytes from `at`.
#[inline(always)]
fn copy_value(tail: &[u8], len: usize, out: &mut [u8], at: &mut usize) {
    match tail.first_chunk::<STRIDE>() {
        Some(stride) if len <= STRIDE => out[*at..*at + STRIDE].copy_from_slice(stride),
        _ => out[*at..*at + len].copy_from_slice(&tail[..len]),
    }
    *at += len;
}

pub(super) enum ArrangedStrings<'a> {
    Codes(ArrangedCodes),
    Text(ArrangedText<'a>),
}

impl ArrangedStrings<'_> {
    /// What the next `count` values weigh, at most.
    pub(super) fn estimate_size(&self, count: usize) -> usize {
        count * OFFSET_BYTES
            + match self {
                Self::Codes(codes) => codes.estimate_size(count),
                Self::Text(text) => text.lengths.sum(count),
            }
    }

    pub(super) fn write(&mut self, count: usize, out: &mut Vec<u8>) {
        match self {
            Self::Codes(codes) => codes.write(count, out),
            Self::Text(text) => text.write(count, out),
        }
    }
}

pub(super) struct ArrangedText<'a> {
    chunks: Vec<Chunk>,
    sources: std::vec::IntoIter<Source>,
    lengths: Arranged,
    codec: &'a mut TextCodec,
    page_lengths: Vec<u32>,
    gathered: Vec<u8>,
}

impl ArrangedText<'_> {
    fn write(&mut self, count: usize, out: &mut Vec<u8>) {
        self.lengths.copy_next(count, &mut self.page_lengths);
        let total = self.page_lengths.iter().map(|len| *len as usize).sum::<usize>();
        if self.gathered.len() < total + STRIDE {
            self.gathered.resize(total + STRIDE, 0);
        }
        let (chunks, gathered, mut at) = (self.chunks.as_slice(), self.gathered.as_mut_slice(), 0);
        let sources = self.sources.as_slice();
        for (row, ([chunk, start], len)) in sources.iter().zip(&self.page_lengths).enumerate() {
            if let Some([chunk, start]) = sources.get(row + AHEAD) {
                let bytes = chunks[*chunk as usize].bytes.as_slice();
                prefetch(bytes, *start as usize);
                prefetch(bytes, *start as usize + STRIDE - 1);
            }
            copy_value(&chunks[*chunk as usize].bytes[*start as usize..], *len as usize, gathered, &mut at);
        }
        self.sources.nth(count - 1);
        out.push(0);
        self.lengths.skip(count);
        write_ints(&self.page_lengths, 0, out);
        self.codec.write(&self.gathered[..total], out);
    }
}

pub(super) struct ArrangedCodes {
    dictionary: Dictionary,
    codes: Arranged,
    /// All entries, as a page stores them.
    all_entries: Vec<u8>,
    /// For each code, its code in the page being written.
    page_codes: Vec<Option<u16>>,
    /// A page of so many values has used nearly all entries. Picking them out again would save next to nothing.
    count_that_needs_most: usize,
}

impl ArrangedCodes {
    fn new(dictionary: Dictionary, codes: Arranged) -> Self {
        let (mut all_entries, all) = (Vec::new(), (0..dictionary.len()).collect::<Vec<_>>());
        write_entries(&dictionary, &all, &mut all_entries);
        Self {
            page_codes: vec![None; all.len()],
            dictionary,
            codes,
            all_entries,
            count_that_needs_most: usize::MAX,
        }
    }

    fn estimate_size(&self, count: usize) -> usize {
        if self.dictionary.longest() <= SHORT_ENTRY {
            return count * self.dictionary.longest();
        }
        let mut bytes = 0;
        self.codes.peek(count, |code| bytes += self.dictionary.entry(code as usize).len().max(SHORT_ENTRY));
        bytes
    }

    fn write(&mut self, count: usize, out: &mut Vec<u8>) {
        const ALWAYS_AFFORDABLE: usize = 64;
        /// Later pages may use far fewer entries, so only this many bytes are risked on them.
        const SMALL_DICTIONARY: usize = 256;
        if count >= self.count_that_needs_most || self.all_entries.len() <= ALWAYS_AFFORDABLE + count / 2 {
            out.extend_from_slice(&self.all_entries);
            return self.codes.write(count, out);
        }
        let (mut used, mut codes) = (Vec::with_capacity(count), Vec::with_capacity(count));
        self.codes.peek(count, |code| {
            codes.push(*self.page_codes[code as usize].get_or_insert_with(|| {
                used.push(code as usize);
                used.len() as u16 - 1
            }));
        });
        self.codes.skip(count);
        if used.len() > self.dictionary.len() * 7 / 8 && self.all_entries.len() <= SMALL_DICTIONARY {
            self.count_that_needs_most = count;
        }
        used.iter().for_each(|code| self.page_codes[*code] = None);
        write_entries(&self.dictionary, &used, out);
        write_ints(&codes, 0, out);
    }
}

fn write_entries(dictionary: &Dictionary, codes: &[usize], out: &mut Vec<u8>) {
    let entries: Vec<&[u8]> = codes.iter().map(|code| dictionary.entry(*code)).collect();
    let lengths: Vec<u16> = entries.iter().map(|entry| entry.len() as u16).collect();
    write_varint(entries.len() as u64, out);
    write_ints(&lengths, 0, out);
    TextCodec::untrained().write(&entries.concat(), out);
}
