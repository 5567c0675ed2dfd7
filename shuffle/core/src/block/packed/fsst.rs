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
const SLOT_BITS: u32 = 12;
const LONG_SLOTS: usize = 1 << SLOT_BITS;
/// Each step waits for the one before, so this many stretches of text are coded in lockstep.
const LANES: usize = 6;
const PIECE_BYTES: usize = 16 << 10;
/// Lanes are asked whether they are done only after this many steps.
const STRIDE: usize = 16;
/// A step takes at least one byte, so no lane needs more.
const MAX_STEPS: usize = PIECE_BYTES.div_ceil(LANES).next_multiple_of(STRIDE) + LONGEST;

/// A code in the low byte, and the length of its symbol in the next.
type Match = u16;

fn match_of(code: u8, len: u8) -> Match {
    u16::from_le_bytes([code, len])
}

/// A set of symbols, and the tables that find them in text.
pub struct Encoder {
    stored_symbols: Vec<u8>,
    tables: Box<Tables>,
}

/// In one allocation, so that the coding loop needs one register for all of them.
struct Tables {
    /// Spreads the first three bytes of the longer symbols over the slots.
    multiplier: u64,
    /// By two bytes: the longest symbol of up to two that starts them.
    short: [Match; 1 << 16],
    /// By slot: at most one longer symbol, shifted to the top of its word.
    long_symbols: [u64; LONG_SLOTS],
    /// By slot: that shift in the low byte, and the symbol's match above it.
    long_matches: [u32; LONG_SLOTS],
    /// By one byte: its symbol, or the escape.
    single: [Match; 256],
    /// By code.
    lengths: [u8; 256],
    piece: [u8; PIECE_BYTES + LONGEST],
    codes: [[u8; MAX_STEPS]; LANES],
    /// The byte at which each code starts, which is stored after an escape.
    firsts: [[u8; MAX_STEPS]; LANES],
}

/// The low 40 bits of `multiplier` are zeros, so only three bytes of `word` count.
#[inline(always)]
fn long_slot(word: u64, multiplier: u64) -> usize {
    (word.wrapping_mul(multiplier) >> (64 - SLOT_BITS)) as usize
}

/// A symbol that shares its slot is only never used, so the best of a few tries will do.
fn multiplier_for(symbols: &[u64]) -> u64 {
    let mut best = (0, 0);
    for multiplier in (1..=64_u64).map(|n| (n.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 40 | 1) << 40) {
        let mut taken = [false; LONG_SLOTS];
        let is_first = |word: &&u64| !std::mem::replace(&mut taken[long_slot(**word, multiplier)], true);
        best = best.max((symbols.iter().filter(is_first).count(), multiplier));
    }
    best.1
}

impl Encoder {
    /// Chooses symbols for text that is like `samples`.
    pub fn train(samples: Vec<&[u8]>) -> Option<Self> {
        let trained = fsst::Compressor::train(&samples);
        let lengths = trained.symbol_lengths().get(..trained.n_symbols())?;
        let symbols =
            || trained.symbol_table().iter().map(|symbol| symbol.to_u64()).zip(lengths.iter().copied());
        let long: Vec<u64> = symbols().filter(|(_, len)| *len > 2).map(|(word, _)| word).collect();
        let mut tables = Box::new(Tables {
            multiplier: multiplier_for(&long),
            short: [0; _],
            // No word, shifted by a byte, is odd.
            long_symbols: [1; _],
            long_matches: [8; _],
            single: [match_of(ESCAPE, 1); _],
            lengths: [1; _],
            piece: [0; _],
            codes: [[0; _]; _],
            firsts: [[0; _]; _],
        });
        let (mut stored_symbols, mut pairs) = ([&[lengths.len() as u8], lengths].concat(), Vec::new());
        for ((word, len), code) in symbols().zip(0..) {
            let (found, slot, unused_bits) =
                (match_of(code, len), long_slot(word, tables.multiplier), 64 - 8 * len);
            stored_symbols.extend_from_slice(&word.to_le_bytes()[..len.into()]);
            tables.lengths[usize::from(code)] = len;
            match len {
                1 => tables.single[word as usize % 256] = found,
                2 => pairs.push((word as u16, found)),
                _ => {
                    tables.long_symbols[slot] = word << unused_bits;
                    tables.long_matches[slot] = u32::from(unused_bits) | u32::from(found) << 8;
                }
            }
        }
        tables.short.as_chunks_mut().0.fill(tables.single);
        pairs.into_iter().for_each(|(pair, found)| tables.short[usize::from(pair)] = found);
        Some(Self { stored_symbols, tables })
    }

    /// What the symbols add to each block.
    pub(super) fn overhead(&self) -> usize {
        self.stored_symbols.len()
    }

    /// Appends the symbols, and then the codes of `text`.
    pub fn compress(&mut self, text: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(&self.stored_symbols);
        for text in text.chunks(PIECE_BYTES) {
            self.tables.piece[..text.len()].copy_from_slice(text);
            let bounds = std::array::from_fn(|lane| text.len() * lane / LANES);
            let (reached, steps) = code_lanes(&mut self.tables, &bounds);
            for lane in 0..LANES {
                let steps = self.tables.end_lane(lane, reached[lane], steps, bounds[lane + 1]);
                self.tables.write_lane(lane, steps, out);
            }
        }
    }
}

/// Codes until every lane has passed its end, and returns where each has got to, and in how many steps.
/// Fixed sizes and wrapped indices let the compiler drop every bounds check.
#[multiversion::multiversion(targets("x86_64+bmi2"))]
fn code_lanes(tables: &mut Tables, bounds: &[usize; LANES + 1]) -> ([usize; LANES], usize) {
    let (mut reached, mut steps): ([usize; LANES], _) = (std::array::from_fn(|lane| bounds[lane]), 0);
    while steps <= MAX_STEPS - STRIDE && (0..LANES).any(|lane| reached[lane] < bounds[lane + 1]) {
        for step in steps..steps + STRIDE {
            for (lane, at) in reached.iter_mut().enumerate() {
                let word = word_at(&tables.piece, *at % PIECE_BYTES);
                let found = tables.longest_match(word);
                (tables.codes[lane][step], tables.firsts[lane][step]) = (found as u8, word as u8);
                *at += (found >> 8) as usize;
            }
        }
        steps += STRIDE;
    }
    (reached, steps)
}

impl Tables {
    #[inline(always)]
    fn longest_match(&self, word: u64) -> u32 {
        let slot = long_slot(word, self.multiplier);
        let (long, short) = (self.long_matches[slot], self.short[usize::from(word as u16)]);
        std::hint::select_unpredictable(
            word.wrapping_shl(long) == self.long_symbols[slot],
            long >> 8,
            short.into(),
        )
    }

    /// Takes back the codes that reach past `end`, and codes what is then left. Returns the lane's steps.
    fn end_lane(&mut self, lane: usize, mut reached: usize, mut steps: usize, end: usize) -> usize {
        while reached > end {
            steps -= 1;
            reached -= usize::from(self.lengths[usize::from(self.codes[lane][steps])]);
        }
        while reached < end {
            let word = word_at(&self.piece, reached);
            let found = match end - reached {
                1 => self.single[usize::from(word as u8)],
                _ => self.short[usize::from(word as u16)],
            };
            (self.codes[lane][steps], self.firsts[lane][steps]) = (found as u8, word as u8);
            (reached, steps) = (reached + usize::from(found >> 8), steps + 1);
        }
        steps
    }

    fn write_lane(&self, lane: usize, steps: usize, out: &mut Vec<u8>) {
        const AT_ONCE: usize = 32;
        let (codes, firsts, mut copied) = (&self.codes[lane][..steps], &self.firsts[lane], 0);
        for (chunk, start) in codes.chunks(AT_ONCE).zip((0..).step_by(AT_ONCE)) {
            if <&[u8; AT_ONCE]>::try_from(chunk)
                .is_ok_and(|whole| whole.iter().fold(0, |most, code| most.max(*code)) < ESCAPE)
            {
                continue;
            }
            for step in (start..start + chunk.len()).filter(|step| codes[*step] == ESCAPE) {
                out.extend_from_slice(&codes[copied..=step]);
                out.push(firsts[step]);
                copied = step + 1;
            }
        }
        out.extend_from_slice(&codes[copied..]);
    }
}

/// Appends the `len` bytes that `stored` stands for.
pub fn decompress(stored: &[u8], len: usize, out: &mut Vec<u8>) -> Result<()> {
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
