//! One data page: which of its rows are null, and the values of the others.

use bytes::Bytes;
use overhand_sdk::Result;
use overhand_sdk::arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use parquet::basic::Encoding;
use parquet::column::page::Page;

use super::deltas;
use super::plain::{Layout, Plain};
use super::rows::Rows;
use super::runs::{Runs, cut_off};
use crate::damage::damaged;

/// Levels and differences are unpacked for a whole page, and a few bytes can stand for billions of them.
const MAX_ROWS: u32 = 1 << 20;

pub(super) struct DataPage {
    levels: Option<Levels>,
    pub(super) values: Values,
}

pub(super) enum Values {
    /// Truth values count as the codes of false and true.
    Codes(Runs),
    Plain(Plain),
}

/// Of a page with nulls.
struct Levels {
    is_valid: BooleanBuffer,
    /// The same bits in words, each with the count of values before it.
    words: Vec<(u64, u32)>,
}

impl Levels {
    fn new(is_valid: BooleanBuffer) -> Self {
        let mut count = 0;
        let counted = |word: u64| {
            count += word.count_ones();
            (word, count - word.count_ones())
        };
        let words = is_valid.bit_chunks().iter_padded().map(counted).collect();
        Self { is_valid, words }
    }

    #[inline]
    fn values_before(&self, row: u32) -> u32 {
        let (word, before) = self.words[row as usize / 64];
        before + (word & ((1 << (row % 64)) - 1)).count_ones()
    }
}

/// Takes off the front of `bytes` what has its length before it.
fn split_sized(bytes: &mut Bytes) -> Result<Bytes> {
    let len = u32::from_le_bytes(*bytes.first_chunk().ok_or_else(cut_off)?) as usize;
    Ok(split(bytes, 4 + len)?.slice(4..))
}

fn split(bytes: &mut Bytes, len: usize) -> Result<Bytes> {
    (len <= bytes.len()).then(|| bytes.split_to(len)).ok_or_else(cut_off)
}

/// `count` values, from a stream for each of their `N` bytes.
fn interleaved<const N: usize>(bytes: &[u8], count: usize) -> Result<Buffer> {
    let stride = bytes.len() / N;
    if stride < count {
        return Err(cut_off());
    }
    let streams: [&[u8]; N] = std::array::from_fn(|byte| &bytes[byte * stride..][..count]);
    let values = Vec::from_iter((0..count).map(|at| streams.map(|stream| stream[at])));
    Ok(Buffer::from_vec(values.into_flattened()))
}

impl DataPage {
    pub(super) fn can_read(encoding: Encoding, layout: Layout) -> bool {
        match encoding {
            Encoding::PLAIN | Encoding::RLE => true,
            Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY => layout != Layout::Bit,
            Encoding::DELTA_BINARY_PACKED | Encoding::BYTE_STREAM_SPLIT => {
                matches!(layout, Layout::FourBytes | Layout::EightBytes)
            }
            Encoding::DELTA_LENGTH_BYTE_ARRAY => layout == Layout::Text,
            _ => false,
        }
    }

    /// `None` if the page is too long, or has an encoding that the footer did not own to.
    pub(super) fn new(page: &Page, layout: Layout, is_optional: bool) -> Result<Option<Self>> {
        let (mut bytes, rows, encoding) = (page.buffer().clone(), page.num_values(), page.encoding());
        let levels = match *page {
            _ if rows > MAX_ROWS => return Ok(None),
            Page::DataPage { .. } if !is_optional => None,
            Page::DataPage { def_level_encoding: Encoding::RLE, .. } => Some(split_sized(&mut bytes)?),
            Page::DataPageV2 { rep_levels_byte_len, def_levels_byte_len, .. } => {
                split(&mut bytes, rep_levels_byte_len as usize)?;
                Some(split(&mut bytes, def_levels_byte_len as usize)?).filter(|_| is_optional)
            }
            _ => return Ok(None),
        };
        let levels = levels.map(|levels| Runs::new(levels, 1)?.into_bits(rows as usize)).transpose()?;
        let levels = levels.flatten().map(Levels::new);
        let count = levels.as_ref().map_or(rows, |levels| levels.values_before(rows)) as usize;
        let plain = |numbers: Buffer| Plain::new(layout, numbers, count).map(Values::Plain);
        let values = match (encoding, layout) {
            _ if !Self::can_read(encoding, layout) => return Ok(None),
            (_, Layout::Bit) if encoding == Encoding::PLAIN || count == 0 => {
                Values::Codes(Runs::of_bits(bytes))
            }
            (_, Layout::Bit) => Values::Codes(Runs::new(split_sized(&mut bytes)?, 1)?),
            _ if encoding == Encoding::PLAIN || count == 0 => plain(bytes.into())?,
            (Encoding::RLE, _) => return Err(damaged("a page has an encoding that its type cannot have")),
            (Encoding::DELTA_BINARY_PACKED, Layout::FourBytes) => {
                plain(Buffer::from_vec(deltas::read(&bytes, count, |own| (own as i32).to_le())?.0))?
            }
            (Encoding::DELTA_BINARY_PACKED, _) => {
                plain(Buffer::from_vec(deltas::read(&bytes, count, i64::to_le)?.0))?
            }
            (Encoding::BYTE_STREAM_SPLIT, Layout::FourBytes) => plain(interleaved::<4>(&bytes, count)?)?,
            (Encoding::BYTE_STREAM_SPLIT, _) => plain(interleaved::<8>(&bytes, count)?)?,
            (Encoding::DELTA_LENGTH_BYTE_ARRAY, _) => {
                let (lengths, end) = deltas::read(&bytes, count, |len| len as u32)?;
                Values::Plain(Plain::of_lengths(lengths, bytes.slice(end..).into())?)
            }
            _ => {
                let width = split(&mut bytes, 1)?[0];
                Values::Codes(Runs::new(bytes, width)?)
            }
        };
        Ok(Some(Self { levels, values }))
    }

    /// The positions among its values of those `rows` that are not null, and which those are.
    pub(super) fn locate(&self, rows: Rows) -> (Rows, Option<NullBuffer>) {
        let Some(levels) = &self.levels else { return (rows, None) };
        let (values, is_valid) = match rows {
            Rows::All(rows) => (
                Rows::All(levels.values_before(rows.start)..levels.values_before(rows.end)),
                levels.is_valid.slice(rows.start as usize, rows.len()),
            ),
            Rows::Only(rows) => {
                let (mut values, mut count) = (vec![0; rows.len()], 0);
                let is_valid = BooleanBuffer::collect_bool(rows.len(), |at| {
                    let row = rows[at];
                    let is_valid = levels.words[row as usize / 64].0 >> (row % 64) & 1;
                    (values[count], count) = (levels.values_before(row), count + is_valid as usize);
                    is_valid == 1
                });
                values.truncate(count);
                (Rows::Only(values.into()), is_valid)
            }
        };
        (values, Some(NullBuffer::new(is_valid)).filter(|nulls| nulls.null_count() > 0))
    }
}
