//! The usual spelling of a key, a string and a number. `None` only means that the parser must decide.
//!
//! Most of the parser's time goes on keys, which are known before they are read.

const ONES: u64 = u64::MAX / 0xFF;
const HIGH_BITS: u64 = ONES * 0x80;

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

/// The next eight bytes. Past the end they are zero, which ends any value.
#[inline(always)]
fn word_at(text: &[u8], at: usize) -> u64 {
    let rest = &text[at..];
    rest.first_chunk().map_or_else(
        || rest.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte)),
        |bytes| u64::from_le_bytes(*bytes),
    )
}

/// Has the high bit set in the first byte that is below `limit`, and in none before that.
#[inline(always)]
fn below(word: u64, limit: u8) -> u64 {
    word.wrapping_sub(ONES * u64::from(limit)) & !word & HIGH_BITS
}

/// Where the digits that start at `at` end.
#[inline(always)]
fn end_of_digits(text: &[u8], mut at: usize) -> usize {
    loop {
        let values = word_at(text, at) ^ (ONES * u64::from(b'0'));
        let others = (((values & !HIGH_BITS) + ONES * (0x80 - 10)) | values) & HIGH_BITS;
        at += others.trailing_zeros() as usize / 8;
        if others != 0 {
            return at;
        }
    }
}

/// The scalar that `text` starts with, and what follows it.
#[inline(always)]
pub(super) fn scalar(text: &[u8]) -> Option<(Scalar<'_>, &[u8])> {
    if *text.first()? == b'"' {
        let (mut end, mut seen) = (1, 0);
        loop {
            let word = word_at(text, end);
            let is = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
            let stops = is(b'"') | is(b'\\') | below(word, b' ');
            // Bytes after the string only make it seem not to be ASCII.
            (end, seen) = (end + stops.trailing_zeros() as usize / 8, seen | word);
            if stops != 0 {
                let rest = text[end..].strip_prefix(b"\"")?;
                return Some((Scalar::String(&text[1..end], seen & HIGH_BITS == 0), rest));
            }
        }
    }
    let start = usize::from(text[0] == b'-');
    let mut end = end_of_digits(text, start);
    if end == start || (text[start] == b'0' && end > start + 1) {
        return None;
    }
    if text.get(end) == Some(&b'.') {
        end = Some(end_of_digits(text, end + 1)).filter(|last| *last > end + 1)?;
    }
    // The parser has a limit of its own on digits.
    (end < 100 && !matches!(text.get(end), Some(b'e' | b'E')))
        .then(|| (Scalar::Number(&text[..end]), &text[end..]))
}

#[cfg(test)]
mod tests {
    use jiter::{Jiter, Peek};

    use super::*;

    #[test]
    fn what_it_reads_the_parser_reads_alike() {
        let pieces: [&[u8]; 14] = [
            b"\"",
            b"\"",
            b"\\",
            b"0",
            b"7",
            b"1234567",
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
                Vec::from_iter((0..random.usize(1..7)).flat_map(|_| pieces[random.usize(..14)]).copied());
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
