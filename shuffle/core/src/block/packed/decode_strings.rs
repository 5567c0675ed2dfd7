//! Decoding pages of strings and binaries, into offsets or views.

use std::mem::take;
use std::sync::Arc;

use overhand_sdk::Result;
use overhand_sdk::arrow::array::{ArrayRef, GenericByteArray, GenericByteViewArray, OffsetSizeTrait};
use overhand_sdk::arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use overhand_sdk::arrow::datatypes::{
    BinaryType, BinaryViewType, ByteArrayType, ByteViewType, DataType, LargeBinaryType, LargeUtf8Type,
    StringViewType, Utf8Type,
};

use super::cursor::{Cursor, out_of_range};
use super::decode::{Work, snug, spread};
use super::dictionary::{LONGEST_ENTRY, MAX_ENTRIES, SHORT_ENTRY};
use super::ints::{read_ints, word_at};
use super::strings::LONGEST_INLINE_VIEW;
use super::text::read_text;
use crate::block::damaged;
use crate::normalize::not_normalized;

/// Every value that it holds lies within `data`, and is UTF-8 if `is_text`: [`read_values`] checks each
/// as it comes in. Arrow's own second check would take a tenth of a read.
pub(super) struct StringsBuilder {
    is_text: bool,
    data: Vec<u8>,
    index: Index,
    /// The entries of the last page that had any, since the next page often has the same.
    entries: Entries,
}

enum Index {
    /// Starts with 0, once it has values.
    Offsets(Vec<i32>),
    Views(Vec<u128>),
}

#[derive(Default)]
struct Entries {
    stored: Vec<u8>,
    /// With [`SHORT_ENTRY`] spare bytes.
    text: Vec<u8>,
    /// Each entry's start and length.
    spans: Vec<(u32, u32)>,
    longest: usize,
    /// Empty until the entries have been copied into this batch's data.
    views: Vec<u128>,
}

impl StringsBuilder {
    pub(super) fn new(data_type: &DataType) -> Result<Self> {
        use DataType as T;
        let index = match data_type {
            T::Utf8 | T::LargeUtf8 | T::Binary | T::LargeBinary => Index::Offsets(Vec::new()),
            T::Utf8View | T::BinaryView => Index::Views(Vec::new()),
            other => return Err(not_normalized(other)),
        };
        Ok(Self { is_text: data_type.is_string(), data: Vec::new(), index, entries: Entries::default() })
    }

    pub(super) fn read(&mut self, cursor: &mut Cursor, count: usize, work: &mut Work) -> Result<()> {
        match &mut self.index {
            Index::Views(views) => work.make_room(views, count)?,
            Index::Offsets(offsets) => {
                work.make_room(offsets, count)?;
                if offsets.is_empty() {
                    offsets.push(0);
                }
            }
        }
        match cursor.0.split_first() {
            Some((0, rest)) => {
                cursor.0 = rest;
                self.read_text(cursor, count, work)
            }
            _ => self.read_codes(cursor, count, work),
        }
    }

    fn read_text(&mut self, cursor: &mut Cursor, count: usize, work: &mut Work) -> Result<()> {
        let start = self.data.len();
        read_values(cursor, count, self.is_text, &mut self.data, work)?;
        let mut end = start as u32;
        let spans = work.lengths.iter().map(|len| {
            end += len;
            (end - len, *len)
        });
        match &mut self.index {
            Index::Offsets(offsets) => offsets.extend(spans.map(|(start, len)| (start + len) as i32)),
            Index::Views(views) => views.extend(spans.map(|(start, len)| view_of(&self.data, start, len))),
        }
        Ok(())
    }

    fn read_codes(&mut self, cursor: &mut Cursor, count: usize, work: &mut Work) -> Result<()> {
        let entries = &mut self.entries;
        entries.read(cursor, self.is_text, work)?;
        work.codes.clear();
        read_ints(cursor, count, &mut work.codes)?;
        if work.codes.iter().fold(0, |largest, code| largest.max(*code)) as usize >= entries.spans.len() {
            return Err(out_of_range());
        }
        match &mut self.index {
            Index::Offsets(offsets) => {
                work.make_room(&mut self.data, entries.estimate_size(&work.codes))?;
                entries.copy_out(&work.codes, &mut self.data, offsets);
            }
            Index::Views(views) => {
                work.admit(entries.estimate_size(&work.codes))?;
                if entries.views.is_empty() {
                    work.admit(entries.text.len())?;
                    let (data, shift) = (&mut self.data, entries.text.len() as u32);
                    data.extend_from_slice(&entries.text);
                    let view =
                        |(start, len): &(u32, u32)| view_of(data, data.len() as u32 - shift + start, *len);
                    entries.views.extend(entries.spans.iter().map(view));
                }
                views.extend(work.codes.iter().map(|code| entries.views[*code as usize]));
            }
        }
        Ok(())
    }

    pub(super) fn finish(&mut self, data_type: &DataType, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        use DataType as T;
        if data_type.is_string() != self.is_text {
            return Err(not_normalized(data_type));
        }
        self.entries.views.clear();
        let data = snug(take(&mut self.data));
        let offsets = match &mut self.index {
            Index::Offsets(offsets) => spread_offsets(take(offsets), nulls.as_ref()),
            Index::Views(views) => {
                let views = spread(take(views), nulls.as_ref());
                return match data_type {
                    T::Utf8View => view_array::<StringViewType>(views, data, nulls),
                    _ => view_array::<BinaryViewType>(views, data, nulls),
                };
            }
        };
        let widened = |offsets: Vec<i32>| offsets.into_iter().map(i64::from).collect();
        match data_type {
            T::Utf8 => byte_array::<Utf8Type>(offsets, data, nulls),
            T::Binary => byte_array::<BinaryType>(offsets, data, nulls),
            T::LargeUtf8 => byte_array::<LargeUtf8Type>(widened(offsets), data, nulls),
            _ => byte_array::<LargeBinaryType>(widened(offsets), data, nulls),
        }
    }
}

impl Entries {
    fn read(&mut self, cursor: &mut Cursor, is_text: bool, work: &mut Work) -> Result<()> {
        if let Some(rest) = cursor.0.strip_prefix(self.stored.as_slice()).filter(|_| !self.stored.is_empty())
        {
            cursor.0 = rest;
            return Ok(());
        }
        let before = cursor.0;
        let count = cursor.count(MAX_ENTRIES)?;
        self.text.clear();
        let mut own_work = Work::aside(MAX_ENTRIES * LONGEST_ENTRY);
        std::mem::swap(&mut own_work.lengths, &mut work.lengths);
        read_values(cursor, count, is_text, &mut self.text, &mut own_work)?;
        work.lengths = own_work.lengths;
        self.text.extend_from_slice(&[0; SHORT_ENTRY]);
        let mut end = 0;
        self.spans.clear();
        self.spans.extend(work.lengths.iter().map(|len| {
            end += len;
            (end - len, *len)
        }));
        self.longest = work.lengths.iter().max().map_or(0, |len| *len as usize);
        self.views.clear();
        self.stored.clear();
        self.stored.extend_from_slice(&before[..before.len() - cursor.0.len()]);
        if self.longest > LONGEST_ENTRY { Err(out_of_range()) } else { Ok(()) }
    }

    fn estimate_size(&self, codes: &[u32]) -> usize {
        match self.longest {
            ..=SHORT_ENTRY => codes.len() * self.longest,
            _ => codes.iter().map(|code| self.spans[*code as usize].1 as usize).sum(),
        }
    }

    fn copy_out(&self, codes: &[u32], data: &mut Vec<u8>, offsets: &mut Vec<i32>) {
        match self.longest {
            1 if self.text.len() == self.spans.len() + SHORT_ENTRY => {
                let (start, flags) = (data.len() as i32, self.text.as_slice());
                data.extend(codes.iter().map(|code| flags[*code as usize]));
                offsets.extend(start + 1..data.len() as i32 + 1);
            }
            0..=8 => self.copy_in_strides::<8>(codes, data, offsets),
            9..=SHORT_ENTRY => self.copy_in_strides::<SHORT_ENTRY>(codes, data, offsets),
            _ => offsets.extend(codes.iter().map(|code| {
                let (start, len) = self.spans[*code as usize];
                data.extend_from_slice(&self.text[start as usize..][..len as usize]);
                data.len() as i32
            })),
        }
    }

    fn copy_in_strides<const N: usize>(&self, codes: &[u32], data: &mut Vec<u8>, offsets: &mut Vec<i32>) {
        let (mut at, first) = (data.len(), offsets.len());
        data.resize(at + codes.len() * self.longest + N, 0);
        offsets.resize(first + codes.len(), 0);
        let (spans, text, out) = (self.spans.as_slice(), self.text.as_slice(), data.as_mut_slice());
        for (end, code) in offsets[first..].iter_mut().zip(codes) {
            let (start, len) = spans[*code as usize];
            out[at..at + N].copy_from_slice(&text[start as usize..start as usize + N]);
            at += len as usize;
            *end = at as i32;
        }
        data.truncate(at);
    }
}

/// Appends `count` values to `data`, each checked to be UTF-8 if `is_text`. Their lengths are left in `work`.
fn read_values(
    cursor: &mut Cursor,
    count: usize,
    is_text: bool,
    data: &mut Vec<u8>,
    work: &mut Work,
) -> Result<()> {
    work.lengths.clear();
    read_ints(cursor, count, &mut work.lengths)?;
    let (start, total) = (data.len(), work.lengths.iter().map(|len| *len as usize).sum());
    work.make_room(data, total)?;
    read_text(cursor, total, data)?;
    if is_text && !data[start..].is_ascii() {
        let not_text = || damaged("its text is not UTF-8");
        let mut text = simdutf8::basic::from_utf8(&data[start..]).map_err(|_| not_text())?;
        for len in &work.lengths {
            text = text.get(*len as usize..).ok_or_else(not_text)?;
        }
    }
    Ok(())
}

/// The view of `data[start..][..len]`, where `data` is buffer 0.
#[inline(always)]
fn view_of(data: &[u8], start: u32, len: u32) -> u128 {
    let at = start as usize;
    let head = u128::from(word_at(data, at)) | u128::from(word_at(data, at + 8)) << 64;
    let inline = head & ((1 << (8 * len.min(LONGEST_INLINE_VIEW as u32))) - 1);
    let outside = u128::from(head as u32) | u128::from(start) << 64;
    u128::from(len)
        | std::hint::select_unpredictable(len as usize <= LONGEST_INLINE_VIEW, inline, outside) << 32
}

/// Gives each null an empty span.
fn spread_offsets(offsets: Vec<i32>, nulls: Option<&NullBuffer>) -> Vec<i32> {
    let offsets = if offsets.is_empty() { vec![0] } else { offsets };
    let Some(nulls) = nulls else { return offsets };
    let (mut spread, mut values) = (vec![0; nulls.len() + 1], 0);
    for (ends, mut word) in spread[1..].chunks_mut(64).zip(nulls.inner().bit_chunks().iter_padded()) {
        for end in ends {
            (values, word) = (values + (word & 1) as usize, word >> 1);
            *end = offsets[values];
        }
    }
    spread
}

fn byte_array<T: ByteArrayType<Offset: OffsetSizeTrait>>(
    offsets: Vec<T::Offset>,
    data: Buffer,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    // SAFETY: the offsets start at 0, and each adds the length of a value that was appended to `data`
    // and, for a text type, found to be UTF-8. `spread_offsets` gave one more than `nulls` has rows.
    let array = unsafe {
        GenericByteArray::<T>::new_unchecked(OffsetBuffer::new_unchecked(snug(offsets).into()), data, nulls)
    };
    Ok(Arc::new(array))
}

fn view_array<T: ByteViewType>(
    views: Vec<u128>,
    data: Buffer,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    // SAFETY: each view is zeros, or was made by `view_of` from a value that lies in `data` and, for a
    // text type, was found to be UTF-8. `spread` gave as many as `nulls` has rows.
    Ok(Arc::new(unsafe {
        GenericByteViewArray::<T>::new_unchecked(snug(views).into(), Arc::<[_]>::from([data]), nulls)
    }))
}
