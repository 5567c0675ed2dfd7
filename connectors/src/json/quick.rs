//! The usual spelling of a key, a string and a number. `None` only means that the parser must decide.
//!
//! Most of the parser's time goes on keys, which are known before they are read.

use wide::u8x16;

const LANES: usize = 16;

/// A value that needs no unescaping.
#[derive(Clone, Copy)]
pub(super) enum Scalar<'a> {
    /// What stands between the quotes, and whether it is all ASCII. If not, it may be no UTF-8.
    String(&'a [u8], bool),
    Number(&'a [u8]),
}

/// `"name":`, to be compared without a loop.
pub(super) struct Lead {
    text: Vec<u8>,
    /// Its first bytes, and which of those count.
    words: [(u128, u128); 2],
}

impl Lead {
    pub(super) fn of(name: &str) -> Option<Self> {
        let text = format!("\"{name}\":").into_bytes();
        let word = |at: usize| {
            let bytes = text.iter().skip(16 * at).take(16).rev();
            bytes.fold((0, 0), |(word, mask), byte| (word << 8 | u128::from(*byte), mask << 8 | 0xFF))
        };
        let is_plain = !name.bytes().any(|byte| byte < b' ' || byte == b'"' || byte == b'\\');
        is_plain.then_some(Self { words: [word(0), word(1)], text })
    }

    /// What follows it, if `text` starts with it.
    #[inline(always)]
    pub(super) fn strip<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        let differs =
            |bytes: &[u8; 16], (word, mask): (u128, u128)| (u128::from_le_bytes(*bytes) ^ word) & mask;
        match text.as_chunks().0 {
            [first, second, ..] if self.text.len() <= 32 => {
                (differs(first, self.words[0]) | differs(second, self.words[1]) == 0)
                    .then(|| &text[self.text.len()..])
            }
            _ => text.strip_prefix(&self.text[..]),
        }
    }
}

#[inline(always)]
pub(super) fn after_spaces(mut text: &[u8]) -> &[u8] {
    while let [b' ' | b'\t' | b'\n' | b'\r', rest @ ..] = text {
        text = rest;
    }
    text
}

/// The next bytes. Past the end they are zero, which ends any value.
#[inline(always)]
fn lanes_at(text: &[u8], at: usize) -> u8x16 {
    #[cold]
    fn padded(rest: &[u8]) -> [u8; LANES] {
        let mut bytes = [0; LANES];
        bytes[..rest.len()].copy_from_slice(rest);
        bytes
    }
    let rest = &text[at..];
    u8x16::from_array(rest.first_chunk().copied().unwrap_or_else(|| padded(rest)))
}

#[inline(always)]
fn at_most(lanes: u8x16, limit: u8) -> u8x16 {
    lanes.min(u8x16::splat(limit)).simd_eq(lanes)
}

/// The scalar that `text` starts with, and what follows it.
#[inline(always)]
pub(super) fn scalar(text: &[u8]) -> Option<(Scalar<'_>, &[u8])> {
    if *text.first()? == b'"' { string(text) } else { number(text) }
}

#[inline(always)]
fn string(text: &[u8]) -> Option<(Scalar<'_>, &[u8])> {
    let (mut end, mut high_bits) = (1, 0);
    loop {
        let lanes = lanes_at(text, end);
        let is = |byte: u8| lanes.simd_eq(u8x16::splat(byte));
        let stops = (is(b'"') | is(b'\\') | at_most(lanes, b' ' - 1)).to_bitmask();
        // Bytes after the string only make it seem not to be ASCII.
        high_bits |= lanes.to_bitmask();
        if stops != 0 {
            end += stops.trailing_zeros() as usize;
            let rest = text[end..].strip_prefix(b"\"")?;
            return Some((Scalar::String(&text[1..end], high_bits == 0), rest));
        }
        end += LANES;
    }
}

/// One of under 32 characters, with no exponent. Each mask has a bit for each character.
#[inline(always)]
fn number(text: &[u8]) -> Option<(Scalar<'_>, &[u8])> {
    let masks = |at| {
        let lanes = lanes_at(text, at);
        let digits = at_most(lanes - u8x16::splat(b'0'), 9);
        [digits, lanes.simd_eq(u8x16::splat(b'.'))].map(|mask| u64::from(mask.to_bitmask()) << at)
    };
    let (sign, [mut digits, mut points]) = (usize::from(text[0] == b'-'), masks(0));
    let len = |digits: u64, points: u64| (digits | points | sign as u64).trailing_ones() as usize;
    let mut end = len(digits, points);
    if end == LANES {
        let more = masks(LANES);
        (digits, points) = (digits | more[0], points | more[1]);
        end = Some(len(digits, points)).filter(|end| *end < 2 * LANES)?;
    }
    let (points, after_sign) = (points & ((1 << end) - 1), digits >> sign);
    let starts_well = after_sign & 1 == 1 && (text[sign] != b'0' || after_sign & 2 == 0);
    let has_sound_fraction = points & points.wrapping_sub(1) == 0 && (points << 1) & !digits == 0;
    (starts_well && has_sound_fraction && !matches!(text.get(end), Some(b'e' | b'E')))
        .then(|| (Scalar::Number(&text[..end]), &text[end..]))
}

#[cfg(test)]
mod tests {
    use jiter::{Jiter, Peek};

    use super::*;

    #[test]
    fn what_it_reads_the_parser_reads_alike() {
        let pieces: [&[u8]; 16] = [
            b"\"",
            b"\"",
            b"\\",
            b"0",
            b"7",
            b"1234567",
            b"12345678901234",
            b"fourteen bytes",
            b"-",
            b".",
            b"e",
            b",",
            b"\n",
            b"abcdef",
            "é".as_bytes(),
            b"\xFF",
        ];
        let (mut random, mut read) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..50_000 {
            let text =
                Vec::from_iter((0..random.usize(1..7)).flat_map(|_| pieces[random.usize(..16)]).copied());
            let Some((found, rest)) = scalar(&text) else { continue };
            let mut json = Jiter::new(&text);
            let peek = json.peek().unwrap();
            match found {
                Scalar::Number(digits) => assert_eq!(json.known_number_bytes(peek).unwrap(), digits),
                Scalar::String(bytes, is_ascii) => {
                    assert!(peek == Peek::String && (bytes.is_ascii() || !is_ascii));
                    assert_eq!(json.known_bytes().unwrap(), bytes);
                }
            }
            assert_eq!(&text[json.current_index()..], rest);
            read += 1;
        }
        assert!(read > 5_000);
    }
}
