//! Parquet's two bit-packed encodings, from `Encodings.md` in its specification.

use bitpacking::{BitPacker, BitPacker1x};
use multiversion::multiversion;
use overhand_sdk::arrow::buffer::NullBuffer;

/// `BitPacker1x` packs this many numbers from the least significant bit on, as Parquet does.
const GROUP: usize = BitPacker1x::BLOCK_LEN;
const MINIBLOCKS: usize = 4;
const BLOCK: usize = MINIBLOCKS * GROUP;

pub(super) fn width_of(largest: u64) -> u32 {
    u64::BITS - largest.leading_zeros()
}

fn write_varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn write_zigzag(value: i64, out: &mut Vec<u8>) {
    write_varint(((value << 1) ^ (value >> 63)) as u64, out);
}

/// Packs whole groups, the last one filled up with zeros.
#[inline]
fn pack(numbers: &[u32], width: u32, out: &mut Vec<u8>) {
    let (mut at, (groups, rest)) = (out.len(), numbers.as_chunks::<GROUP>());
    out.resize(at + numbers.len().div_ceil(GROUP) * GROUP / 8 * width as usize, 0);
    for group in groups {
        at += BitPacker1x.compress(group, &mut out[at..], width as u8);
    }
    if !rest.is_empty() {
        let mut group = [0; GROUP];
        group[..rest.len()].copy_from_slice(rest);
        BitPacker1x.compress(&group, &mut out[at..], width as u8);
    }
}

/// The definition levels of a flat, optional column, with their length before them.
pub(super) fn write_levels(rows: usize, nulls: Option<&NullBuffer>, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    match nulls.filter(|nulls| (1..rows).contains(&nulls.null_count())) {
        Some(nulls) => {
            write_varint((rows.div_ceil(8) as u64) << 1 | 1, out);
            let end = out.len() + rows.div_ceil(8);
            nulls.inner().bit_chunks().iter_padded().for_each(|word| out.extend(word.to_le_bytes()));
            out.truncate(end);
        }
        None => {
            write_varint((rows as u64) << 1, out);
            out.push(nulls.is_none_or(|nulls| nulls.null_count() == 0).into());
        }
    }
    let len = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&len.to_le_bytes());
}

/// `RLE_DICTIONARY`: the width, and then runs of one code or of bit-packed ones.
pub(super) fn write_codes(mut codes: &[u32], width: u32, out: &mut Vec<u8>) {
    let is_run = |group: &[u32; GROUP]| group.iter().fold(0, |differ, code| differ | (code ^ group[0])) == 0;
    out.push(width as u8);
    while let Some(&first) = codes.first() {
        let packed = codes.as_chunks().0.iter().position(is_run).map_or(codes.len(), |groups| groups * GROUP);
        if packed == 0 {
            let run = codes.iter().position(|code| *code != first).unwrap_or(codes.len());
            write_varint((run as u64) << 1, out);
            out.extend_from_slice(&first.to_le_bytes()[..width.div_ceil(8) as usize]);
            codes = &codes[run..];
        } else {
            write_varint((packed.div_ceil(8) as u64) << 1 | 1, out);
            let end = out.len() + packed.div_ceil(8) * width as usize;
            pack(&codes[..packed], width, out);
            out.truncate(end);
            codes = &codes[packed..];
        }
    }
}

/// The most that neighbours may differ by in [`write_deltas`]. Wider deltas save little, and some
/// readers have mishandled those that overflow.
pub(super) const LARGEST_DELTA: u64 = (1 << 30) - 1;

/// `DELTA_BINARY_PACKED`.
#[multiversion(targets = "simd")]
pub(super) fn write_deltas<T: Copy + Into<i64>>(values: &[T], out: &mut Vec<u8>) {
    [BLOCK, MINIBLOCKS, values.len()].into_iter().for_each(|count| write_varint(count as u64, out));
    write_zigzag(values.first().map_or(0, |first| (*first).into()), out);
    let mut block = [0_u32; BLOCK];
    for (before, after) in values.chunks(BLOCK).zip(values.get(1..).unwrap_or_default().chunks(BLOCK)) {
        let deltas = &mut block[..after.len()];
        let mut least = i32::MAX;
        for ((delta, before), after) in deltas.iter_mut().zip(before).zip(after) {
            *delta = ((*after).into() - (*before).into()) as u32;
            least = least.min(delta.cast_signed());
        }
        deltas.iter_mut().for_each(|delta| *delta = delta.wrapping_sub(least.cast_unsigned()));
        write_zigzag(least.into(), out);
        let widths_at = out.len();
        out.extend_from_slice(&[0; MINIBLOCKS]);
        for (miniblock, at) in deltas.chunks(GROUP).zip(widths_at..) {
            let width = width_of(miniblock.iter().fold(0, |bits, delta| bits | delta).into());
            out[at] = width as u8;
            pack(miniblock, width, out);
        }
    }
}
