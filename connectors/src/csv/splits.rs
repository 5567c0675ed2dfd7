//! Finding where rows start in the middle of a file.
//!
//! A line break either ends a row or stands inside quotes, and nothing near it need tell which. So
//! the text after it is followed under both assumptions, until they agree on the end of a row, or
//! one of them has a quote open for longer than a row may be. Nothing is guessed.

use std::ops::Range;

use overhand_sdk::Result;

use super::rows::RowFormat;
use crate::StoredFile;

/// Most searches end within this. Later reads double.
const FIRST_READ: u64 = 16 << 10;
const LARGEST_READ: u64 = 1 << 20;

/// As [`Records`](overhand_sdk::csv::Records) moves.
#[derive(Clone, Copy, PartialEq)]
enum State {
    RowStart,
    FieldStart,
    Bare,
    Quoted,
    AfterQuote,
    Comment,
}

impl State {
    fn after(self, byte: u8, row_format: RowFormat) -> Self {
        match (self, Some(byte) == row_format.dialect.quote) {
            (Self::Comment, _) if byte != b'\n' && byte != b'\r' => Self::Comment,
            (Self::RowStart, _) if Some(byte) == row_format.dialect.comment => Self::Comment,
            (Self::RowStart | Self::FieldStart, _)
                if row_format.dialect.syntax(row_format.delimiter).is_padding(byte) =>
            {
                Self::FieldStart
            }
            (Self::Quoted, true) => Self::AfterQuote,
            (Self::Quoted, false) | (Self::RowStart | Self::FieldStart | Self::AfterQuote, true) => {
                Self::Quoted
            }
            _ if byte == b'\n' || byte == b'\r' => Self::RowStart,
            _ if byte == row_format.delimiter => Self::FieldStart,
            _ => Self::Bare,
        }
    }
}

struct Assumption {
    state: State,
    /// Where its first row after the line break starts, and where its latest does.
    first_row: Option<u64>,
    latest_row: u64,
}

/// A place where a row starts, found by reading only `within`. `None` if that does not prove one.
pub(super) async fn row_start(
    file: &StoredFile,
    within: Range<u64>,
    row_format: RowFormat<'_>,
) -> Result<Option<u64>> {
    let (mut position, mut len, mut live) = (within.start, FIRST_READ, Vec::<Assumption>::new());
    while position < within.end {
        let chunk = file.read(position..within.end.min(position + len)).await?;
        let mut at = 0;
        if live.is_empty()
            && let Some(feed) = memchr::memchr(b'\n', &chunk)
        {
            at = feed + 1;
            let line = position + at as u64;
            live.push(Assumption { state: State::RowStart, first_row: Some(line), latest_row: line });
            live.extend(row_format.dialect.quote.map(|_| Assumption {
                state: State::Quoted,
                first_row: None,
                latest_row: line,
            }));
        }
        while at < chunk.len() && !live.is_empty() {
            if let Some(start) = follow(&mut live, chunk[at], position + at as u64 + 1, row_format) {
                return Ok(Some(start));
            }
            at += 1 + if chunk[at] == b'\n' { calm_lines(&chunk[at + 1..], row_format) } else { 0 };
        }
        (position, len) = (position + chunk.len() as u64, LARGEST_READ.min(2 * len));
    }
    Ok(None)
}

/// Moves each assumption past `byte`, which ends at `end`. Returns the start of a row once one is certain.
fn follow(live: &mut Vec<Assumption>, byte: u8, end: u64, row_format: RowFormat) -> Option<u64> {
    for assumption in live.iter_mut() {
        assumption.state = assumption.state.after(byte, row_format);
        if assumption.state == State::RowStart {
            assumption.latest_row = end;
            // A CR may be only half of a line end.
            assumption.first_row = assumption.first_row.or((byte == b'\n').then_some(end));
        }
    }
    if byte == b'\n' && live.iter().all(|assumption| assumption.state == State::RowStart) {
        return Some(end);
    }
    let longest = row_format.dialect.text.max_row_bytes as u64;
    live.retain(|assumption| assumption.state != State::Quoted || end - assumption.latest_row <= longest + 1);
    match live.as_slice() {
        [only] => only.first_row,
        _ => None,
    }
}

/// How much of `text` can be skipped: lines with no quote change nothing, but for the last line end.
fn calm_lines(text: &[u8], row_format: RowFormat) -> usize {
    let quote = row_format.dialect.quote.and_then(|quote| memchr::memchr(quote, text));
    memchr::memrchr(b'\n', &text[..quote.unwrap_or(text.len())]).unwrap_or(0)
}
