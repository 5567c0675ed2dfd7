//! Values that are written out, in a page or in a dictionary, and the arrays that are made of them.

use std::ops::Range;
use std::sync::Arc;

use overhand_sdk::Result;
use overhand_sdk::arrow::array::{
    ArrayData, ArrayRef, BinaryArray, StringArray, StringViewArray, make_array,
};
use overhand_sdk::arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use overhand_sdk::arrow::compute::cast;
use overhand_sdk::arrow::datatypes::{ArrowNativeType, DataType};
use parquet::basic::Type;
use parquet::schema::types::ColumnDescriptor;

use super::runs::{cut_off, padded};
use crate::damage::damaged;

/// How a column's values are stored.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Layout {
    Bit,
    FourBytes,
    EightBytes,
    /// A decimal, with its most significant byte first.
    BigEndian(usize),
    Text,
}

impl Layout {
    /// `None` where the crate does more than widen or narrow a value to get `data_type`.
    pub(super) fn of(column: &ColumnDescriptor, data_type: &DataType) -> Option<Self> {
        use DataType as T;
        Some(match (column.physical_type(), data_type) {
            (Type::BOOLEAN, T::Boolean) => Self::Bit,
            (Type::FLOAT, T::Float32)
            | (Type::INT32, T::Int8 | T::Int16 | T::Int32 | T::UInt8 | T::UInt16 | T::UInt32)
            | (Type::INT32, T::Date32 | T::Time32(_) | T::Decimal128(..)) => Self::FourBytes,
            (Type::DOUBLE, T::Float64)
            | (Type::INT64, T::Int64 | T::UInt64 | T::Time64(_) | T::Timestamp(..) | T::Decimal128(..)) => {
                Self::EightBytes
            }
            (Type::FIXED_LEN_BYTE_ARRAY, T::Decimal128(..)) if (1..=16).contains(&column.type_length()) => {
                Self::BigEndian(column.type_length() as usize)
            }
            (
                Type::BYTE_ARRAY,
                T::Utf8 | T::LargeUtf8 | T::Utf8View | T::Binary | T::LargeBinary | T::BinaryView,
            ) => Self::Text,
            _ => return None,
        })
    }

    /// The bytes of each value, if that is fixed.
    fn width(self) -> Option<usize> {
        match self {
            Self::FourBytes => Some(4),
            Self::EightBytes => Some(8),
            Self::BigEndian(bytes) => Some(bytes),
            Self::Bit | Self::Text => None,
        }
    }
}

/// Which values to pick.
pub(super) enum Picks<'a> {
    Range(Range<u32>),
    /// In any order.
    List(&'a [u32]),
}

pub(super) struct Plain {
    layout: Layout,
    bytes: Buffer,
    /// For text, where each value starts, and one more. So many bytes of a length lie before each.
    starts: Vec<u32>,
    gap: u32,
}

impl Plain {
    /// `PLAIN`.
    pub(super) fn new(layout: Layout, bytes: Buffer, count: usize) -> Result<Self> {
        const LENGTH_BYTES: usize = 4;
        if count * layout.width().unwrap_or(LENGTH_BYTES) > bytes.len() {
            return Err(cut_off());
        }
        let (mut starts, mut at) = (vec![0; if layout == Layout::Text { count + 1 } else { 0 }], 0);
        if let Some((last, starts)) = starts.split_last_mut() {
            for start in starts {
                let len = bytes.get(at..).and_then(<[u8]>::first_chunk).ok_or_else(cut_off)?;
                (*start, at) =
                    ((at + LENGTH_BYTES) as u32, at + LENGTH_BYTES + u32::from_le_bytes(*len) as usize);
            }
            *last = (at + LENGTH_BYTES) as u32;
        }
        let plain = Self { layout, starts, gap: LENGTH_BYTES as u32, bytes };
        if at <= plain.bytes.len() { Ok(plain) } else { Err(cut_off()) }
    }

    /// `DELTA_LENGTH_BYTE_ARRAY`, where all `lengths` come before the text.
    pub(super) fn of_lengths(mut lengths: Vec<u32>, bytes: Buffer) -> Result<Self> {
        let mut end = 0;
        lengths.push(0);
        for len in &mut lengths {
            (*len, end) = (end as u32, end + *len as usize);
        }
        let plain = Self { layout: Layout::Text, starts: lengths, gap: 0, bytes };
        if end <= plain.bytes.len() { Ok(plain) } else { Err(cut_off()) }
    }

    /// The picked values, with `nulls` between them.
    pub(super) fn array(
        &self,
        picks: &Picks,
        nulls: Option<NullBuffer>,
        data_type: &DataType,
    ) -> Result<ArrayRef> {
        if self.layout == Layout::Text {
            return self.text(picks, nulls, data_type);
        }
        numbers(self.buffer(picks, nulls.as_ref(), data_type), nulls, data_type)
    }

    /// The numbers that `codes` stand for. A null has a code too.
    pub(super) fn look_up(
        &self,
        codes: &[u32],
        nulls: Option<NullBuffer>,
        data_type: &DataType,
    ) -> Result<ArrayRef> {
        numbers(self.buffer(&Picks::List(codes), None, data_type), nulls, data_type)
    }

    fn buffer(&self, picks: &Picks, nulls: Option<&NullBuffer>, data_type: &DataType) -> Buffer {
        fn pick<const N: usize, T: ArrowNativeType>(
            (bytes, picks, nulls): (&[u8], &Picks, Option<&NullBuffer>),
            convert: impl Fn([u8; N]) -> T,
        ) -> Buffer {
            let all = bytes.as_chunks().0;
            let values = match picks {
                Picks::Range(range) => {
                    all[range.start as usize..range.end as usize].iter().map(|own| convert(*own)).collect()
                }
                Picks::List(list) => list.iter().map(|at| convert(all[*at as usize])).collect(),
            };
            Buffer::from_vec(spread(values, nulls))
        }
        let source = (&self.bytes[..], picks, nulls);
        match (self.layout, data_type.primitive_width()) {
            (Layout::BigEndian(len), _) => {
                let value = |at: u32| {
                    let word = padded(&self.bytes, at as usize * len);
                    i128::from_be_bytes(word) >> (8 * (16 - len))
                };
                let values = match picks {
                    Picks::Range(range) => range.clone().map(value).collect(),
                    Picks::List(list) => list.iter().copied().map(value).collect(),
                };
                Buffer::from_vec(spread(values, nulls))
            }
            (Layout::FourBytes, Some(1)) => pick(source, |own| i32::from_le_bytes(own) as i8),
            (Layout::FourBytes, Some(2)) => pick(source, |own| i32::from_le_bytes(own) as i16),
            (Layout::FourBytes, Some(4)) => pick(source, i32::from_le_bytes),
            (Layout::FourBytes, _) => pick(source, |own| i128::from(i32::from_le_bytes(own))),
            (_, Some(8)) => pick(source, i64::from_le_bytes),
            _ => pick(source, |own| i128::from(i64::from_le_bytes(own))),
        }
    }

    fn text(&self, picks: &Picks, nulls: Option<NullBuffer>, data_type: &DataType) -> Result<ArrayRef> {
        if let (Picks::Range(range), DataType::Utf8View) = (picks, data_type)
            && let Some(views) = self.ascii_views(range, &nulls)
        {
            return Ok(Arc::new(views));
        }
        let (bytes, offsets) = match picks {
            Picks::Range(range) => self.join(range.clone()),
            Picks::List(list) => self.join(list.iter().copied()),
        };
        let end = bytes.len() as i32;
        let mut offsets = match &nulls {
            Some(nulls) => spread_with(offsets, end, nulls),
            None => offsets,
        };
        offsets.push(end);
        let (offsets, bytes) = (OffsetBuffer::new(offsets.into()), Buffer::from_vec(bytes));
        let array: ArrayRef = match data_type.is_string() {
            true => Arc::new(
                StringArray::try_new(offsets, bytes, nulls).map_err(|_| damaged("a text is not UTF-8"))?,
            ),
            false => Arc::new(BinaryArray::try_new(offsets, bytes, nulls)?),
        };
        Ok(cast(&array, data_type)?)
    }

    /// Views of one copy of the stretch, lengths and all. Sharing the page would keep all of it alive.
    /// This is 1.5 times as fast as joining the values and casting them.
    /// `None` unless each byte is ASCII, as that of a length under 128 is.
    fn ascii_views(&self, picks: &Range<u32>, nulls: &Option<NullBuffer>) -> Option<StringViewArray> {
        const INLINE: u32 = 12;
        let starts = self.starts.get(picks.start as usize..=picks.end as usize)?;
        let first = starts[0];
        let stretch = self.bytes.get(first as usize..(starts[picks.len()] - self.gap) as usize)?;
        if !stretch.is_ascii() {
            return None;
        }
        let views = starts.iter().zip(&starts[1..]).map(|(start, next)| {
            let (head, len) =
                (u128::from_le_bytes(padded(&self.bytes, *start as usize)), next - start - self.gap);
            let inline = head & ((1 << (8 * len.min(INLINE))) - 1);
            let outside = u128::from(head as u32) | u128::from(start - first) << 64;
            u128::from(len) | std::hint::select_unpredictable(len <= INLINE, inline, outside) << 32
        });
        let views = spread(views.collect(), nulls.as_ref());
        let buffers = Arc::<[Buffer]>::from([stretch.to_vec().into()]);
        // SAFETY: `new` and `of_lengths` have found each value to end before the next one starts, so all lie in
        // the stretch, which is ASCII. A null has another's view or zeros, and `spread` gave one for each row.
        Some(unsafe { StringViewArray::new_unchecked(views.into(), buffers, nulls.clone()) })
    }

    /// The values end to end, and where each starts.
    fn join(&self, picks: impl ExactSizeIterator<Item = u32> + Clone) -> (Vec<u8>, Vec<i32>) {
        /// A copy of a fixed size needs no call and no branch. The next value writes over what is too much.
        const SHORT: usize = 64;
        let span =
            |at: u32| self.starts[at as usize] as usize..(self.starts[at as usize + 1] - self.gap) as usize;
        let total = picks.clone().map(|at| span(at).len()).sum();
        let (mut bytes, mut offsets, mut end) =
            (vec![0; total + SHORT], Vec::with_capacity(picks.len() + 1), 0);
        offsets.extend(picks.map(span).map(|span| {
            match self.bytes[span.start..].first_chunk::<SHORT>().filter(|_| span.len() <= SHORT) {
                Some(short) => bytes[end..end + SHORT].copy_from_slice(short),
                None => bytes[end..end + span.len()].copy_from_slice(&self.bytes[span.clone()]),
            }
            end += span.len();
            (end - span.len()) as i32
        }));
        bytes.truncate(total);
        (bytes, offsets)
    }
}

fn numbers(values: Buffer, nulls: Option<NullBuffer>, data_type: &DataType) -> Result<ArrayRef> {
    let len = values.len() / data_type.primitive_width().unwrap_or(1);
    Ok(make_array(ArrayData::builder(data_type.clone()).len(len).add_buffer(values).nulls(nulls).build()?))
}

/// Makes room for the nulls among `values`.
pub(super) fn spread<T: Copy + Default>(values: Vec<T>, nulls: Option<&NullBuffer>) -> Vec<T> {
    match nulls {
        Some(nulls) => spread_with(values, T::default(), nulls),
        None => values,
    }
}

/// A null gets the value after it, or else `last`.
fn spread_with<T: Copy>(mut values: Vec<T>, last: T, nulls: &NullBuffer) -> Vec<T> {
    values.push(last);
    let (mut all, mut next) = (Vec::with_capacity(nulls.len() + 1), 0);
    for mut word in nulls.inner().bit_chunks().iter_padded() {
        all.extend((0..64.min(nulls.len() - all.len())).map(|_| {
            let value = values[next];
            (next, word) = (next + (word & 1) as usize, word >> 1);
            value
        }));
    }
    all
}
