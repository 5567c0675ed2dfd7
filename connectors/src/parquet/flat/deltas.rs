//! `DELTA_BINARY_PACKED`, from `Encodings.md` in Parquet's specification.

use bitpacking::{BitPacker, BitPacker1x};
use overhand_sdk::Result;

use super::runs::{cut_off, padded, read_varint};
use crate::damage::damaged;

const GROUP: usize = BitPacker1x::BLOCK_LEN;

fn read_zigzag(bytes: &[u8], at: &mut usize) -> Result<i64> {
    read_varint(bytes, at).map(|zigzag| (zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
}

/// The `count` numbers that `bytes` start with, and where they end. Narrower ones are the low bits of these.
pub(super) fn read<T: Copy>(
    bytes: &[u8],
    count: usize,
    narrow: impl Fn(i64) -> T,
) -> Result<(Vec<T>, usize)> {
    if count == 0 {
        return Ok((Vec::new(), 0));
    }
    let mut at = 0;
    let mut header = || read_varint(bytes, &mut at).map(|number| number as usize);
    let (block, miniblocks, total) = (header()?, header()?, header()?);
    let groups = block.checked_div(miniblocks).filter(|len| *len > 0 && len % GROUP == 0 && total == count);
    let groups = groups.ok_or_else(|| damaged("a page's differences do not fit its header"))? / GROUP;
    let (mut last, mut numbers) = (read_zigzag(bytes, &mut at)?, Vec::with_capacity(count + GROUP));
    numbers.push(narrow(last));
    while numbers.len() < count {
        let least = read_zigzag(bytes, &mut at)?;
        let widths = bytes[at..].get(..miniblocks).ok_or_else(cut_off)?;
        at += miniblocks;
        for width in widths.iter().map(|width| usize::from(*width)) {
            if numbers.len() >= count {
                break;
            }
            let wanted = (count - numbers.len()).min(groups * GROUP);
            if width > 64 || (wanted * width).div_ceil(8) > bytes.len() - at {
                return Err(cut_off());
            }
            for group in 0..wanted.div_ceil(GROUP) {
                numbers.extend(unpack(&bytes[at + group * width * GROUP / 8..], width).map(|delta| {
                    last = last.wrapping_add(least).wrapping_add_unsigned(delta);
                    narrow(last)
                }));
            }
            at = bytes.len().min(at.saturating_add(groups.saturating_mul(width * GROUP / 8)));
        }
    }
    numbers.truncate(count);
    Ok((numbers, at))
}

#[inline]
fn unpack(bytes: &[u8], width: usize) -> [u64; GROUP] {
    if width <= 32 && bytes.len() >= width * GROUP / 8 {
        let mut group = [0; GROUP];
        BitPacker1x.decompress(bytes, &mut group, width as u8);
        return group.map(u64::from);
    }
    let at_bit = |bit: usize| (u128::from_le_bytes(padded(bytes, bit / 8)) >> (bit % 8)) & ((1 << width) - 1);
    std::array::from_fn(|index| at_bit(index * width) as u64)
}
