//! The bytes of a page of strings, end to end. Their total length is known from the lengths.
//!
//! ```text
//! | 0 | the bytes |                  | 1 | varint: size | LZ4 block |
//! | 2 | varint: size | FSST |        | 3 | an alphabet and its text |
//! ```

use overhand_sdk::Result;

use super::alphabet::{self, Alphabet};
use super::cursor::{Cursor, out_of_range, write_varint};
use super::fsst;
use crate::ShuffleCompression;

const RAW: u8 = 0;
const LZ4: u8 = 1;
const FSST: u8 = 2;
const ALPHABET: u8 = 3;
/// An alphabet is several times as fast as the other codecs, so they must be this much smaller to win.
const ALPHABET_ADVANTAGE: f64 = 0.7;
/// A codec must bring text down to this share.
const PAYS: f64 = 0.9;
/// LZ4 finds too little in less.
const MIN_FOR_LZ4: usize = 1024;
const MAX_LZ4_GROWTH: usize = 255;
/// Choosing symbols takes about as long as coding this much.
pub(super) const MIN_FOR_TRAINING: usize = 512 << 10;

/// Compresses one column's text with whatever pays on a sample of it.
pub(super) struct TextCodec {
    /// Tried first. The others take the pages that it cannot.
    alphabet: Option<Alphabet>,
    lz4_pays: bool,
    least_for_lz4: usize,
    /// Whether that rises past the size of a page on which LZ4 has not paid.
    gives_up: bool,
    /// With the least text that repays its symbols.
    fsst: Option<(fsst::Encoder, usize)>,
    /// The share of its size that the sample kept.
    expected_ratio: f64,
    compressed: Vec<u8>,
}

impl TextCodec {
    /// Tries LZ4 on each page, for text too small to sample.
    pub(super) fn untrained() -> Self {
        Self {
            alphabet: None,
            lz4_pays: true,
            least_for_lz4: MIN_FOR_LZ4,
            gives_up: false,
            fsst: None,
            expected_ratio: 0.0,
            compressed: Vec::new(),
        }
    }

    /// An alphabet, LZ4 where it finds so much that it is quick, or else nothing.
    pub(super) fn quick(trial: &[u8]) -> Self {
        const QUICK_LZ4: f64 = 0.25;
        let lz4_pays = lz4_ratio(trial) < QUICK_LZ4;
        Self { alphabet: Alphabet::of(trial).filter(|_| !lz4_pays), lz4_pays, ..Self::untrained() }
    }

    /// Learns symbols from `training`, and judges each codec on `trial`.
    pub(super) fn train(training: Vec<&[u8]>, trial: &[u8]) -> Self {
        // FSST is the faster one, so LZ4 must be clearly smaller to win.
        const LZ4_HANDICAP: f64 = 1.1;
        // FSST does not come out at half of LZ4's size, so then it cannot beat the alphabet.
        let (lz4_ratio, alphabet) = (lz4_ratio(trial), Alphabet::of(trial));
        let may_win = alphabet.is_none_or(|own| own.ratio() * ALPHABET_ADVANTAGE >= lz4_ratio / 2.0);
        let fsst = may_win
            .then(|| fsst::Encoder::train(training))
            .flatten()
            .map(|mut encoder| (fsst_ratio(&mut encoder, trial), encoder));
        let fsst = fsst.filter(|(ratio, _)| *ratio < PAYS.min(lz4_ratio * LZ4_HANDICAP));
        let expected_ratio = fsst.as_ref().map_or(lz4_ratio, |(ratio, _)| *ratio);
        Self {
            alphabet: alphabet.filter(|own| own.ratio() * ALPHABET_ADVANTAGE < expected_ratio),
            lz4_pays: lz4_ratio < PAYS,
            expected_ratio,
            fsst: fsst.map(|(ratio, encoder)| {
                let least = (encoder.overhead() as f64 / (PAYS - ratio)) as usize;
                (encoder, least)
            }),
            ..Self::untrained()
        }
    }

    /// Forgets which pages LZ4 has failed on, since other text follows.
    pub(super) fn start_run(&mut self, compression: ShuffleCompression) {
        (self.least_for_lz4, self.gives_up) = (MIN_FOR_LZ4, compression != ShuffleCompression::Size);
    }

    /// Whether `trial` compresses about as the text that this was trained on.
    pub(super) fn still_suits(&mut self, trial: &[u8]) -> bool {
        let ratio = match &mut self.fsst {
            Some((encoder, _)) => fsst_ratio(encoder, trial),
            None => lz4_ratio(trial),
        };
        (ratio - self.expected_ratio).abs() < 0.05
    }

    pub(super) fn write(&mut self, text: &[u8], out: &mut Vec<u8>) {
        if let Some(alphabet) = self.alphabet.as_mut().filter(|_| text.len() >= alphabet::GROUP) {
            out.push(ALPHABET);
            if alphabet.compress(text, out) {
                return;
            }
            out.pop();
        }
        self.compressed.clear();
        let form = match &mut self.fsst {
            Some((encoder, least)) if text.len() >= *least => {
                encoder.compress(text, &mut self.compressed);
                FSST
            }
            None if self.lz4_pays && text.len() >= self.least_for_lz4 => {
                self.compressed = lz4_flex::block::compress(text);
                if self.gives_up && self.compressed.len() as f64 > text.len() as f64 * PAYS {
                    self.least_for_lz4 = 2 * text.len();
                }
                LZ4
            }
            _ => RAW,
        };
        if form == RAW || self.compressed.len() >= text.len() {
            out.push(RAW);
            out.extend_from_slice(text);
        } else {
            out.push(form);
            write_varint(self.compressed.len() as u64, out);
            out.extend_from_slice(&self.compressed);
        }
    }
}

fn lz4_ratio(trial: &[u8]) -> f64 {
    lz4_flex::block::compress(trial).len() as f64 / trial.len().max(1) as f64
}

fn fsst_ratio(encoder: &mut fsst::Encoder, trial: &[u8]) -> f64 {
    let mut compressed = Vec::new();
    encoder.compress(trial, &mut compressed);
    (compressed.len() - encoder.overhead()) as f64 / trial.len().max(1) as f64
}

/// Appends `len` bytes of text.
#[inline]
pub(super) fn read_text(cursor: &mut Cursor, len: usize, out: &mut Vec<u8>) -> Result<()> {
    let form = cursor.byte()?;
    if form == RAW {
        out.extend_from_slice(cursor.take(len)?);
        return Ok(());
    }
    if form == ALPHABET {
        return alphabet::decompress(cursor, len, out);
    }
    let size = cursor.count(cursor.0.len())?;
    let stored = cursor.take(size)?;
    match form {
        FSST => fsst::decompress(stored, len, out),
        LZ4 if len <= size * MAX_LZ4_GROWTH => {
            let start = out.len();
            out.resize(start + len, 0);
            match lz4_flex::block::decompress_into(stored, &mut out[start..]) {
                Ok(written) if written == len => Ok(()),
                _ => Err(out_of_range()),
            }
        }
        _ => Err(out_of_range()),
    }
}
