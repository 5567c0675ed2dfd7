//! Looking at 64 bytes of text at a time.

use wide::u8x16;

pub(crate) const LANES: usize = 64;

/// A bit for each byte of `chunk` that is `wanted`.
#[inline(always)]
pub(crate) fn positions(chunk: &[u8; LANES], wanted: u8) -> u64 {
    let quarter =
        |bytes: &[u8; 16]| u64::from(u8x16::from_array(*bytes).simd_eq(u8x16::splat(wanted)).to_bitmask());
    chunk.as_chunks().0.iter().enumerate().fold(0, |bits, (at, bytes)| bits | quarter(bytes) << (16 * at))
}

/// Each bit says whether an odd number of `bits` is set up to and including it.
#[inline(always)]
pub(crate) fn running_parity(bits: u64) -> u64 {
    [1, 2, 4, 8, 16, 32].into_iter().fold(bits, |bits, shift| bits ^ bits << shift)
}
