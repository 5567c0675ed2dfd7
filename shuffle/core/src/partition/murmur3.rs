//! Murmur3 (x86, 32 bits), as Spark computes it.

#[inline(always)]
fn mix(hash: u32, word: u32) -> u32 {
    let word = word.wrapping_mul(0xCC9E_2D51).rotate_left(15).wrapping_mul(0x1B87_3593);
    (hash ^ word).rotate_left(13).wrapping_mul(5).wrapping_add(0xE654_6B64)
}

#[inline(always)]
fn finish(hash: u32, len: usize) -> u32 {
    let hash = hash ^ len as u32;
    let hash = (hash ^ (hash >> 16)).wrapping_mul(0x85EB_CA6B);
    let hash = (hash ^ (hash >> 13)).wrapping_mul(0xC2B2_AE35);
    hash ^ (hash >> 16)
}

#[inline(always)]
pub(super) fn hash_int(value: i32, seed: u32) -> u32 {
    finish(mix(seed, value as u32), 4)
}

#[inline(always)]
pub(super) fn hash_long(value: i64, seed: u32) -> u32 {
    finish(mix(mix(seed, value as u32), (value >> 32) as u32), 8)
}

/// Unlike standard Murmur3, Spark mixes each trailing byte on its own, with its sign extended.
#[inline]
pub(super) fn hash_bytes(bytes: &[u8], seed: u32) -> u32 {
    let (words, tail) = bytes.as_chunks();
    let hash = words.iter().fold(seed, |hash, word| mix(hash, u32::from_le_bytes(*word)));
    finish(tail.iter().fold(hash, |hash, byte| mix(hash, *byte as i8 as u32)), bytes.len())
}

/// Hashes the shortest two's-complement form, as Java's `BigInteger.toByteArray` gives it.
pub(super) fn hash_big_integer(mut big_endian: &[u8], seed: u32) -> u32 {
    while let [0x00, 0x00..=0x7F, ..] | [0xFF, 0x80..=0xFF, ..] = big_endian {
        big_endian = &big_endian[1..];
    }
    hash_bytes(big_endian, seed)
}
