//! Parquet's hybrid of run-length encoding and bit packing, which holds dictionary codes and definition levels.

use std::ops::Range;

use bitpacking::{BitPacker, BitPacker1x};
use bytes::Bytes;
use overhand_sdk::arrow::buffer::{BooleanBuffer, Buffer};
use overhand_sdk::{Error, Result};

use super::rows::Rows;
use crate::damage::damaged;

const BLOCK: usize = BitPacker1x::BLOCK_LEN;
/// From one wanted number in this many on, it is faster to unpack them all.
const DENSE: usize = 4;

pub(super) fn cut_off() -> Error {
    damaged("a page ends before its values do")
}

/// The number at `at`, which then moves past it.
#[inline]
pub(super) fn read_varint(bytes: &[u8], at: &mut usize) -> Result<u64> {
    let mut number = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = *bytes.get(*at).ok_or_else(cut_off)?;
        (*at, number) = (*at + 1, number | u64::from(byte & 0x7F) << shift);
        if byte < 0x80 {
            return Ok(number);
        }
    }
    Err(cut_off())
}

/// `N` bytes from `at` on, with zeros past the end.
#[inline]
pub(super) fn padded<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    let rest = bytes.get(at..).unwrap_or_default();
    rest.first_chunk()
        .copied()
        .unwrap_or_else(|| std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0)))
}

/// Reads forwards only.
pub(super) struct Runs {
    bytes: Bytes,
    width: usize,
    /// Where the next run's header lies.
    next: usize,
    /// The positions of the current run's numbers.
    run: Range<usize>,
    content: Content,
}

#[derive(Clone, Copy)]
enum Content {
    Repeated(u32),
    PackedAt(usize),
}

impl Runs {
    pub(super) fn new(bytes: Bytes, width: u8) -> Result<Self> {
        if u32::from(width) > u32::BITS {
            return Err(damaged("a page has codes of more than 32 bits"));
        }
        Ok(Self { bytes, width: width.into(), next: 0, run: 0..0, content: Content::Repeated(0) })
    }

    /// Plain truth values, which are one run of bits without a header.
    pub(super) fn of_bits(bytes: Bytes) -> Self {
        Self { width: 1, next: bytes.len(), run: 0..8 * bytes.len(), content: Content::PackedAt(0), bytes }
    }

    #[inline]
    fn go_to(&mut self, position: usize) -> Result<()> {
        while self.run.end <= position {
            let header = read_varint(&self.bytes, &mut self.next)?;
            let (count, left) = ((header >> 1).min(u32::MAX.into()) as usize, self.bytes.len() - self.next);
            let (len, bytes) = if header & 1 == 0 {
                let (bytes, word) =
                    (self.width.div_ceil(8), u64::from_le_bytes(padded(&self.bytes, self.next)));
                self.content = Content::Repeated((word & ((1 << (8 * bytes)) - 1)) as u32);
                (if bytes <= left { count } else { 0 }, bytes)
            } else {
                self.content = Content::PackedAt(self.next);
                let bytes = count * self.width;
                // Some writers leave the last group of eight unfinished.
                (if bytes <= left { 8 * count } else { 8 * left / self.width }, bytes)
            };
            (self.next, self.run) = (self.next + bytes.min(left), self.run.end..self.run.end + len);
        }
        Ok(())
    }

    pub(super) fn read(&mut self, wanted: &Rows) -> Result<Vec<u32>> {
        match wanted {
            Rows::All(range) => self.all(range.start as usize..range.end as usize),
            Rows::Only(list) => match list.first().zip(list.last()) {
                Some((first, last)) if (last - first) as usize <= DENSE * list.len() => {
                    let all = self.all(*first as usize..*last as usize + 1)?;
                    Ok(list.iter().map(|at| all[(at - first) as usize]).collect())
                }
                _ => self.only(list),
            },
        }
    }

    fn only(&mut self, wanted: &[u32]) -> Result<Vec<u32>> {
        let mut numbers = vec![0; wanted.len()];
        for (number, position) in numbers.iter_mut().zip(wanted) {
            self.go_to(*position as usize)?;
            *number = match self.content {
                Content::Repeated(number) => number,
                Content::PackedAt(at) => self.unpack(at, *position as usize - self.run.start),
            };
        }
        Ok(numbers)
    }

    #[inline]
    fn unpack(&self, at: usize, index: usize) -> u32 {
        let bit = index * self.width;
        ((u64::from_le_bytes(padded(&self.bytes, at + bit / 8)) >> (bit % 8)) & ((1 << self.width) - 1))
            as u32
    }

    /// Whole blocks are written, even past a run's end. The next run writes over that.
    fn all(&mut self, wanted: Range<usize>) -> Result<Vec<u32>> {
        let (mut numbers, mut done) = (vec![0; wanted.len() + BLOCK], 0);
        while done < wanted.len() {
            self.go_to(wanted.start + done)?;
            let end = self.run.end.min(wanted.end) - wanted.start;
            while done < end {
                let (index, block) = (wanted.start + done - self.run.start, &mut numbers[done..done + BLOCK]);
                let start = |at: usize| at + index / 8 * self.width;
                done += match self.content {
                    Content::Repeated(number) => {
                        block.fill(number);
                        BLOCK
                    }
                    Content::PackedAt(at)
                        if index % 8 == 0 && start(at) + 4 * self.width <= self.bytes.len() =>
                    {
                        BitPacker1x.decompress(&self.bytes[start(at)..], block, self.width as u8);
                        BLOCK
                    }
                    Content::PackedAt(at) => {
                        block[0] = self.unpack(at, index);
                        1
                    }
                };
            }
            done = end;
        }
        numbers.truncate(wanted.len());
        Ok(numbers)
    }

    /// The first `len` numbers, which have one bit each. `None` if all are set.
    pub(super) fn into_bits(mut self, len: usize) -> Result<Option<BooleanBuffer>> {
        /// Whole bytes that still fit in a word after a shift within a byte.
        const STEP: usize = 56;
        self.go_to(0)?;
        if self.run.end >= len && matches!(self.content, Content::Repeated(1)) {
            return Ok(None);
        }
        let (mut bits, mut done) = (vec![u8::MAX; len / 8 + 8], 0);
        while done < len {
            self.go_to(done)?;
            let end = self.run.end.min(len);
            while done < end {
                let word = match self.content {
                    Content::Repeated(0) => 0,
                    Content::Repeated(1) => break,
                    Content::Repeated(_) => return Err(damaged("a value's level is beyond its column's")),
                    Content::PackedAt(at) => {
                        u64::from_le_bytes(padded(&self.bytes, at + (done - self.run.start) / 8))
                    }
                };
                let unset = (!word & ((1 << STEP.min(end - done)) - 1)) << (done % 8);
                let rest = u64::from_le_bytes(padded(&bits, done / 8)) & !unset;
                bits[done / 8..][..8].copy_from_slice(&rest.to_le_bytes());
                done += STEP;
            }
            done = end;
        }
        Ok(Some(BooleanBuffer::new(Buffer::from_vec(bits), 0, len)))
    }
}
