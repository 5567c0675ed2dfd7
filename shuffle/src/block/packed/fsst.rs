//! FSST (Boncz, Neumann and Leis, 2020): up to 255 symbols of 1 to 8 bytes, each with a one-byte
//! code. Unlike LZ4 it needs no history, so it does as well on a small block as on a large one.
//!
//! ```text
//! | symbols: count | each one's length | each one's bytes | codes … |
//! ```
//!
//! Code 255 is followed by one byte that stands for itself. The `fsst-rs` crate chooses the
//! symbols. The coding is done here, without branches and without trusting stored bytes.

use overhand_sdk::Result;

use super::cursor::{Cursor, out_of_range};
use super::ints::word_at;

const ESCAPE: u8 = 255;
const LONGEST: usize = 8;
const LONG_SLOTS: usize = 2048;
/// Each step waits for the one before, so this many stretches of text are coded in lockstep.
const LANES: usize = 4;
const LANE_BYTES: usize = 2048;
const PIECE_BYTES: usize = LANES * LANE_BYTES;

#[derive(Clone, Copy)]
struct Match {
    code: u8,
    len: u8,
}

#[derive(Clone, Copy)]
struct LongSymbol {
    bytes: u64,
    /// How far to shift a word left to drop the bytes past the symbol.
    unused_bits: u8,
    found: Match,
}

pub(super) struct Encoder {
    stored_symbols: Vec<u8>,
    /// By one byte: its symbol, or the escape.
    single: [Match; 256],
    /// By two bytes: the longest symbol of up to two that starts them.
    short: Box<[Match; 1 << 16]>,
    /// By a hash of three bytes: at most one longer symbol.
    long: Box<[LongSymbol; LONG_SLOTS]>,
}

#[inline(always)]
fn long_slot(word: u64) -> usize {
    let mixed = (word & 0xFF_FFFF).wrapping_mul(2_971_215_073);
    (mixed ^ (mixed >> 15)) as usize % LONG_SLOTS
}

impl Encoder {
    pub(super) fn train(samples: Vec<&[u8]>) -> Option<Self> {
        let trained = fsst::Compressor::train(&samples);
        let lengths = trained.symbol_lengths().get(..trained.n_symbols())?;
        let escape = Match { code: ESCAPE, len: 1 };
        // No word, shifted by a byte, is odd.
        let vacant = LongSymbol { bytes: 1, unused_bits: 8, found: escape };
        let mut stored_symbols = [&[lengths.len() as u8], lengths].concat();
        let (mut single, mut pairs, mut long) = ([escape; 256], Vec::new(), vec![vacant; LONG_SLOTS]);
        for ((symbol, &len), code) in trained.symbol_table().iter().zip(lengths).zip(0..) {
            let (word, found) = (symbol.to_u64(), Match { code, len });
            stored_symbols.extend_from_slice(&word.to_le_bytes()[..len.into()]);
            let unused_bits = 64 - 8 * len;
            match len {
                1 => single[word as usize % 256] = found,
                2 => pairs.push((word as u16, found)),
                _ => long[long_slot(word)] = LongSymbol { bytes: word << unused_bits, unused_bits, found },
            }
        }
        let mut short = single.repeat(256);
        pairs.into_iter().for_each(|(pair, found)| short[usize::from(pair)] = found);
        let (short, long) = (short.try_into().ok()?, long.try_into().ok()?);
        Some(Self { stored_symbols, single, short, long })
    }

    /// What the symbols add to each block.
    pub(super) fn overhead(&self) -> usize {
        self.stored_symbols.len()
    }

    pub(super) fn compress(&self, text: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(&self.stored_symbols);
        let mut piece = [0; PIECE_BYTES + LONGEST];
        let mut codes = [0; 2 * PIECE_BYTES + 1];
        for text in text.chunks(PIECE_BYTES) {
            piece[..text.len()].copy_from_slice(text);
            compress_piece(self, &piece, text.len(), &mut codes, out);
        }
    }

    #[inline(always)]
    fn longest_match(&self, word: u64) -> Match {
        let long = self.long[long_slot(word)];
        let short = self.short[usize::from(word as u16)];
        std::hint::select_unpredictable(word << long.unused_bits == long.bytes, long.found, short)
    }
}

/// Fixed sizes and wrapped indices let the compiler drop every bounds check.
#[multiversion::multiversion(targets("x86_64+bmi2"))]
fn compress_piece(
    encoder: &Encoder,
    piece: &[u8; PIECE_BYTES + LONGEST],
    len: usize,
    codes: &mut [u8; 2 * PIECE_BYTES + 1],
    out: &mut Vec<u8>,
) {
    let bound = |lane: usize| len * lane / LANES;
    let mut read: [usize; LANES] = std::array::from_fn(bound);
    let mut written = read.map(|start| 2 * start);
    let mut emit = |found: Match, word: u64, read: &mut usize, written: &mut usize| {
        let at = *written % (2 * PIECE_BYTES);
        codes[at..at + 2].copy_from_slice(&[found.code, word as u8]);
        *written += 1 + usize::from(found.code == ESCAPE);
        *read += usize::from(found.len);
    };
    loop {
        let least_left = (0..LANES).map(|lane| bound(lane + 1) - read[lane]).min().unwrap_or(0);
        if least_left < LONGEST {
            break;
        }
        for _ in 0..least_left / LONGEST {
            for lane in 0..LANES {
                let word = word_at(piece, read[lane] % PIECE_BYTES);
                emit(encoder.longest_match(word), word, &mut read[lane], &mut written[lane]);
            }
        }
    }
    for lane in 0..LANES {
        let end = bound(lane + 1);
        while read[lane] < end {
            let word = word_at(piece, read[lane] % PIECE_BYTES);
            let fitting =
                Some(encoder.longest_match(word)).filter(|found| read[lane] + usize::from(found.len) <= end);
            let found = fitting.unwrap_or(encoder.single[usize::from(word as u8)]);
            emit(found, word, &mut read[lane], &mut written[lane]);
        }
    }
    (0..LANES).for_each(|lane| out.extend_from_slice(&codes[2 * bound(lane)..written[lane]]));
}

/// Appends the `len` bytes that `stored` stands for.
pub(super) fn decompress(stored: &[u8], len: usize, out: &mut Vec<u8>) -> Result<()> {
    let mut cursor = Cursor(stored);
    let count = cursor.byte()?;
    let (mut symbols, mut lengths) = ([0_u64; 256], [0_u8; 256]);
    for (code, &length) in cursor.take(count.into())?.iter().enumerate() {
        (symbols[code], lengths[code]) = (word_at(cursor.0, 0), length.min(LONGEST as u8));
        cursor.take(length.into())?;
    }
    let mut codes = cursor.0;
    if len > codes.len() * LONGEST {
        return Err(out_of_range());
    }
    let start = out.len();
    // Whole words are written, so the last symbols need room past the end.
    out.resize(start + len + 9 * LONGEST, 0);
    let (text, mut at) = (&mut out[start..], 0);
    while let Some((&code, rest)) = codes.split_first() {
        let room: &mut [u8; 9 * LONGEST] =
            text.get_mut(at..).and_then(<[u8]>::first_chunk_mut).ok_or_else(out_of_range)?;
        let mut put = |offset: usize, code: u8| {
            let offset = offset % (8 * LONGEST);
            room[offset..offset + LONGEST].copy_from_slice(&symbols[usize::from(code)].to_le_bytes());
            offset + usize::from(lengths[usize::from(code)])
        };
        match codes.split_first_chunk::<8>() {
            Some((eight, rest)) if !has_escape(eight) => {
                at += eight.iter().fold(0, |offset, code| put(offset, *code));
                codes = rest;
            }
            _ if code == ESCAPE => {
                let (literal, rest) = rest.split_first().ok_or_else(out_of_range)?;
                (room[0], at, codes) = (*literal, at + 1, rest);
            }
            _ => (at, codes) = (at + put(0, code), rest),
        }
    }
    out.truncate(start + len);
    if at == len { Ok(()) } else { Err(out_of_range()) }
}

#[inline(always)]
fn has_escape(codes: &[u8; 8]) -> bool {
    const LOW_BITS: u64 = u64::from_ne_bytes([1; 8]);
    let word = u64::from_le_bytes(*codes);
    (!word).wrapping_sub(LOW_BITS) & word & (LOW_BITS << 7) != 0
}
