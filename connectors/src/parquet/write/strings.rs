//! Pages of `BYTE_ARRAY`.

use std::borrow::Cow;
use std::ops::Range;

use overhand_sdk::arrow::array::{Array, AsArray, GenericByteArray, GenericByteViewArray};
use overhand_sdk::arrow::datatypes::{ArrowNativeType, ByteArrayType, ByteViewType, DataType};
use parquet::basic::Encoding;
use parquet::errors::{ParquetError, Result};
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::bits::{LARGEST_DELTA, write_deltas};
use super::chunk::{Values, Written};
use super::dictionary::{Dictionary, Entries};
use super::settings::Settings;
use super::text_codes::{TextCodes, padded};

const LONGEST_BOUND: usize = 64;

pub(super) fn values_for(data_type: &DataType, settings: Settings) -> Option<Box<dyn Values>> {
    let is_binary = matches!(data_type, DataType::Binary | DataType::LargeBinary | DataType::BinaryView);
    let strings = Strings { is_text: !is_binary, uses_deltas: settings.uses_deltas, ..Strings::default() };
    (is_binary || data_type.is_string()).then(|| Box::new(strings) as _)
}

#[derive(Default)]
struct Strings {
    is_text: bool,
    uses_deltas: bool,
    codes: TextCodes,
    min: Option<Bound>,
    max: Option<Bound>,
}

#[derive(Clone)]
struct Bound {
    bytes: Vec<u8>,
    is_exact: bool,
}

/// Values end to end.
struct Joined<'a> {
    bytes: Cow<'a, [u8]>,
    /// From 0, with one more than there are values.
    starts: Vec<u32>,
}

/// Runs `$offsets` or `$views` on `$array` as its own type.
macro_rules! by_layout {
    ($array:expr, $offsets:ident, $views:ident) => {
        match $array.data_type() {
            DataType::Utf8 => $offsets($array.as_string::<i32>()),
            DataType::LargeUtf8 => $offsets($array.as_string::<i64>()),
            DataType::Binary => $offsets($array.as_binary::<i32>()),
            DataType::LargeBinary => $offsets($array.as_binary::<i64>()),
            DataType::Utf8View => $views($array.as_string_view()),
            _ => $views($array.as_binary_view()),
        }
    };
}

fn size_by_offsets<T: ByteArrayType>(array: &GenericByteArray<T>) -> usize {
    (array.offsets()[array.len()] - array.offsets()[0]).as_usize()
}

fn size_by_views<T: ByteViewType>(array: &GenericByteViewArray<T>) -> usize {
    array.lengths().map(|len| len as usize).sum()
}

fn join_offsets<T: ByteArrayType>(array: &GenericByteArray<T>) -> Joined<'_> {
    let first = array.offsets()[0];
    Joined {
        bytes: array.value_data()[first.as_usize()..][..size_by_offsets(array)].into(),
        starts: array.offsets().iter().map(|offset| (*offset - first).as_usize() as u32).collect(),
    }
}

fn join_views<T: ByteViewType>(array: &GenericByteViewArray<T>) -> Joined<'_> {
    let (mut bytes, mut starts) = (Vec::with_capacity(size_by_views(array)), vec![0]);
    starts.extend(array.bytes_iter().map(|value| {
        bytes.extend_from_slice(value);
        bytes.len() as u32
    }));
    Joined { bytes: bytes.into(), starts }
}

impl Joined<'_> {
    fn len(&self) -> usize {
        self.starts.len() - 1
    }

    /// The bytes from a value's start on, and its length.
    #[inline(always)]
    fn tail(&self, row: usize) -> (&[u8], usize) {
        (&self.bytes[self.starts[row] as usize..], (self.starts[row + 1] - self.starts[row]) as usize)
    }

    #[inline(always)]
    fn tails(&self, rows: Range<usize>) -> impl Iterator<Item = (&[u8], usize)> {
        let (bytes, starts) = (&*self.bytes, &self.starts[rows.start..=rows.end]);
        starts
            .iter()
            .zip(&starts[1..])
            .map(move |(start, end)| (&bytes[*start as usize..], (end - start) as usize))
    }

    /// `PLAIN`.
    fn write_with_lengths(&self, page: &mut Vec<u8>) {
        /// A copy of a fixed size needs no call and no branch. The next value writes over what is too much.
        const SHORT: usize = 64;
        let mut at = page.len();
        page.resize(at + self.len() * size_of::<u32>() + self.bytes.len() + SHORT, 0);
        for (tail, len) in self.tails(0..self.len()) {
            let (length, room) = page[at..].split_at_mut(size_of::<u32>());
            length.copy_from_slice(&(len as u32).to_le_bytes());
            match tail.first_chunk::<SHORT>().filter(|_| len <= SHORT) {
                Some(short) => room[..SHORT].copy_from_slice(short),
                None => room[..len].copy_from_slice(&tail[..len]),
            }
            at += size_of::<u32>() + len;
        }
        page.truncate(at);
    }

    fn bounds(&self, rows: impl Iterator<Item = usize>) -> Option<(&[u8], &[u8])> {
        let mut keyed = rows
            .map(|row| self.tail(row))
            .map(|(tail, len)| (padded::<1>(tail, len)[0].swap_bytes(), &tail[..len]));
        let first = keyed.next()?;
        let (mut min, mut max) = (first, first);
        for value in keyed {
            if value.0 <= min.0 || value.0 >= max.0 {
                (min, max) = (min.min(value), max.max(value));
            }
        }
        Some((min.1, max.1))
    }
}

impl Strings {
    fn lower_bound(&self, value: &[u8]) -> Bound {
        let mut start = &value[..value.len().min(LONGEST_BOUND)];
        if self.is_text {
            start = start.utf8_chunks().next().map_or(&[], |whole| whole.valid().as_bytes());
        }
        Bound { bytes: start.to_vec(), is_exact: start.len() == value.len() }
    }

    /// A long value's start, with its last character or byte raised by one.
    fn upper_bound(&self, value: &[u8]) -> Bound {
        let start = self.lower_bound(value);
        let raised = match std::str::from_utf8(&start.bytes).ok().filter(|_| self.is_text) {
            _ if start.is_exact => None,
            Some(text) => text.char_indices().rev().find_map(|(at, last)| {
                Some(format!("{}{}", &text[..at], char::from_u32(u32::from(last) + 1)?).into_bytes())
            }),
            None => (start.bytes.iter().rposition(|byte| *byte < u8::MAX))
                .map(|at| [&value[..at], &[value[at] + 1]].concat()),
        };
        Bound { is_exact: raised.is_none(), bytes: raised.unwrap_or_else(|| value.to_vec()) }
    }
}

impl Values for Strings {
    fn text_bytes(&self, array: &dyn Array) -> Option<usize> {
        Some(by_layout!(array, size_by_offsets, size_by_views))
    }

    fn write(
        &mut self,
        values: &dyn Array,
        dictionary: &mut Dictionary,
        page: &mut Vec<u8>,
    ) -> Result<Written> {
        if self.text_bytes(values).is_some_and(|bytes| bytes as u64 > LARGEST_DELTA) {
            return Err(ParquetError::General("a value is larger than 1 GiB".into()));
        }
        let values = by_layout!(values, join_offsets, join_views);
        let codes = dictionary.write(
            values.len(),
            usize::MAX,
            |rows, entries: &mut Entries, codes| self.codes.extend(values.tails(rows), entries, codes),
            page,
        );
        let lengths = values.starts.iter().zip(&values.starts[1..]).map(|(start, end)| end - start);
        let encoding = match (&codes, self.uses_deltas && values.len() > 0) {
            (Some(_), _) => Encoding::RLE_DICTIONARY,
            (None, true) => {
                write_deltas(&lengths.collect::<Vec<_>>(), page);
                page.extend_from_slice(&values.bytes);
                Encoding::DELTA_LENGTH_BYTE_ARRAY
            }
            (None, false) => {
                values.write_with_lengths(page);
                Encoding::PLAIN
            }
        };
        if codes.is_none() {
            self.codes = TextCodes::default();
        }
        let bounds = match codes.filter(|codes| dictionary.len() < codes.len()) {
            Some(codes) => {
                let mut row_of_code = vec![None; dictionary.len()];
                codes.iter().zip(0_u32..).for_each(|(code, row)| row_of_code[*code as usize] = Some(row));
                values.bounds(row_of_code.into_iter().flatten().map(|row| row as usize))
            }
            None => values.bounds(0..values.len()),
        };
        let (min, max) = bounds.map(|(min, max)| (self.lower_bound(min), self.upper_bound(max))).unzip();
        self.min = self.min.take().into_iter().chain(min.clone()).min_by(|a, b| a.bytes.cmp(&b.bytes));
        self.max = self.max.take().into_iter().chain(max.clone()).max_by(|a, b| a.bytes.cmp(&b.bytes));
        Ok(Written { encoding, bounds: min.zip(max).map(|(min, max)| (min.bytes, max.bytes)) })
    }

    fn memory(&self) -> usize {
        self.codes.memory()
    }

    fn statistics(&self, nulls: u64) -> Statistics {
        let [min, max] =
            [&self.min, &self.max].map(|bound| bound.as_ref().map(|bound| bound.bytes.clone().into()));
        let [min_is_exact, max_is_exact] =
            [&self.min, &self.max].map(|bound| bound.as_ref().is_some_and(|bound| bound.is_exact));
        let figures = ValueStatistics::new(min, max, None, Some(nulls), false);
        Statistics::ByteArray(figures.with_min_is_exact(min_is_exact).with_max_is_exact(max_is_exact))
    }
}
