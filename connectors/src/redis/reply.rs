//! The server's replies in RESP 2, left in the bytes that they came in.
//!
//! The `redis` crate's parser allocates each string, which takes most of the time of a scan. It reads all other replies.

use std::io;

use bytes::{Bytes, BytesMut};
use redis::{RedisResult, Value};

/// A line is a number, a status or an error.
const MAX_LINE_BYTES: usize = 1 << 20;

/// One whole reply.
#[derive(Clone)]
pub(super) struct Reply(Bytes);

/// The start of a value, and all of it unless it is an array.
struct Token<'a> {
    len: usize,
    text: Option<&'a [u8]>,
    items: usize,
}

/// `None` until all of it has come.
#[inline(always)]
fn token(bytes: &[u8]) -> io::Result<Option<Token<'_>>> {
    let foreign = || io::Error::new(io::ErrorKind::InvalidData, "the server does not speak Redis's protocol");
    match bytes.first() {
        None => return Ok(None),
        Some(b'$' | b'*' | b'+' | b'-' | b':') => {}
        Some(_) => return Err(foreign()),
    }
    let Some(end) = bytes.iter().position(|byte| *byte == b'\n') else {
        return if bytes.len() > MAX_LINE_BYTES { Err(foreign()) } else { Ok(None) };
    };
    let mut token = Token { len: end + 1, text: None, items: 0 };
    let count = match &bytes[..end] {
        [b'$' | b'*', b'-', b'1', b'\r'] | [b'+' | b'-' | b':', .., b'\r'] => return Ok(Some(token)),
        [_, digits @ .., b'\r']
            if (1..=10).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit) =>
        {
            digits.iter().fold(0, |count, digit| count * 10 + usize::from(digit - b'0'))
        }
        _ => return Err(foreign()),
    };
    if bytes[0] == b'*' {
        return Ok(Some(Token { items: count, ..token }));
    }
    let Some(rest) = bytes.get(token.len..token.len + count + 2) else { return Ok(None) };
    (token.len, token.text) = (token.len + rest.len(), Some(rest.strip_suffix(b"\r\n").ok_or_else(foreign)?));
    Ok(Some(token))
}

/// Finds where a reply ends, and looks at no value twice however the bytes arrive.
#[derive(Default)]
pub(super) struct Framer {
    seen: usize,
    /// The values that the open arrays still lack.
    missing: usize,
}

impl Framer {
    fn end_in(&mut self, bytes: &[u8]) -> io::Result<Option<usize>> {
        while let Some(token) = token(&bytes[self.seen..])? {
            self.seen += token.len;
            self.missing = self.missing.saturating_sub(1).saturating_add(token.items);
            if self.missing == 0 {
                return Ok(Some(std::mem::take(&mut self.seen)));
            }
        }
        Ok(None)
    }

    /// Takes the first reply from `received`, once it is whole.
    pub(super) fn next(&mut self, received: &mut BytesMut) -> io::Result<Option<Reply>> {
        Ok(self.end_in(received)?.map(|end| Reply(received.split_to(end).freeze())))
    }
}

impl Reply {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn value(&self) -> RedisResult<Value> {
        redis::parse_redis_value(&self.0)
    }

    pub(super) fn is_error(&self) -> bool {
        self.0.starts_with(b"-")
    }

    pub(super) fn is_array(&self) -> bool {
        self.0.starts_with(b"*")
    }

    /// Whether it is nil, or an array of nothing.
    pub(super) fn is_nothing(&self) -> bool {
        matches!(&self.0[..], b"$-1\r\n" | b"*-1\r\n" | b"*0\r\n")
    }

    /// The word of a reply such as that of `TYPE`.
    pub(super) fn status(&self) -> Option<&[u8]> {
        self.0.strip_prefix(b"+")?.strip_suffix(b"\r\n")
    }

    pub(super) fn text(&self) -> Option<&[u8]> {
        token(&self.0).ok()??.text
    }

    fn first_item(&self) -> usize {
        token(&self.0).ok().flatten().filter(|_| self.is_array()).map_or(0, |head| head.len)
    }

    /// The strings of a flat array, or else the reply itself. `None` stands for nil.
    pub(super) fn texts(&self) -> impl Iterator<Item = Option<&[u8]>> {
        let mut rest = &self.0[self.first_item()..];
        std::iter::from_fn(move || {
            let token = token(rest).ok()??;
            rest = &rest[token.len..];
            Some(token.text)
        })
    }

    /// The items of an array, which may be arrays.
    pub(super) fn items(&self) -> impl Iterator<Item = Self> + use<> {
        let mut rest = self.0.slice(self.first_item()..);
        std::iter::from_fn(move || Some(Self(rest.split_to(Framer::default().end_in(&rest).ok()??))))
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn random_reply(random: &mut Rng, depth: usize) -> Vec<u8> {
        let count = random.usize(..12);
        match random.usize(..4 + 2 * depth) {
            0 => [&b"$-1\r\n"[..], b"*-1\r\n", b"+none\r\n", b"-ERR no\r\n", b":-7\r\n"][count % 5].to_vec(),
            1..4 => {
                let text = Vec::from_iter((0..count).map(|_| b"\r\n$*1a"[random.usize(..6)]));
                [format!("${count}\r\n").as_bytes(), &text, b"\r\n"].concat()
            }
            _ => format!("*{count}\r\n")
                .bytes()
                .chain((0..count).flat_map(|_| random_reply(random, depth - 1)))
                .collect(),
        }
    }

    fn check(reply: &Reply) {
        let text_of =
            |value: &Value| if let Value::BulkString(own) = value { Some(own.clone()) } else { None };
        let value = reply.value().unwrap();
        assert_eq!(reply.text(), text_of(&value).as_deref());
        let Value::Array(items) = value else { return };
        assert_eq!(Vec::from_iter(reply.items().map(|item| item.value().unwrap())), items);
        reply.items().for_each(|item| check(&item));
        if !items.iter().any(|item| matches!(item, Value::Array(_))) {
            assert!(reply.texts().map(|text| text.map(<[u8]>::to_vec)).eq(items.iter().map(text_of)));
        }
    }

    #[test]
    fn replies_that_are_cut_anywhere_are_read_as_the_crate_reads_them() {
        let random = &mut Rng::with_seed(1);
        let sent = Vec::from_iter((0..500).map(|_| random_reply(random, 2)));
        let (mut framer, mut received, mut replies) = (Framer::default(), BytesMut::new(), Vec::new());
        for piece in sent.concat().chunks(7) {
            received.extend_from_slice(piece);
            replies.extend(std::iter::from_fn(|| framer.next(&mut received).unwrap()));
        }
        assert!(replies.iter().map(|reply| &reply.0).eq(&sent));
        replies.iter().for_each(check);
    }

    #[test]
    fn other_bytes_are_refused() {
        for bytes in
            ["HTTP/1.1", "$\r\n", "$-2\r\n", "*1x\r\n", "$1\r\nabc", "+ok\n", "$99999999999999999999\r\n"]
        {
            assert!(Framer::default().next(&mut bytes.into()).is_err(), "{bytes}");
        }
    }
}
