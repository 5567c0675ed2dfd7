//! The tokenizer for any text, on csv-async. It is the reference for the fast one.

use std::ops::Range;

use csv_async::{AsyncReader, AsyncReaderBuilder, ByteRecord};
use overhand_sdk::{Error, Result};
use tokio::io::{AsyncReadExt, Chain};

use super::dialect::Dialect;
use super::rows::{BadRow, Rows, Shape};

/// The records of a block. csv-async forgives broken quotes and does not say which fields were
/// quoted, so each record is laid over its bytes.
pub(super) struct Records<'a> {
    block: &'a [u8],
    is_last: bool,
    dialect: &'a Dialect,
    reader: AsyncReader<Chain<&'static [u8], &'a [u8]>>,
    pub(super) fields: ByteRecord,
    quoted: Vec<bool>,
    has_broken_quote: bool,
    /// Where the next line starts.
    pub(super) used: usize,
    /// The blank lines before the latest record, or before the end.
    blank_lines: usize,
}

impl<'a> Records<'a> {
    pub(super) fn new(block: &'a [u8], is_last: bool, dialect: &'a Dialect, delimiter: u8) -> Self {
        // An LF may follow a CR, and belong to the same line.
        let block = block.strip_suffix(b"\r").filter(|_| !is_last).unwrap_or(block);
        let mut builder = AsyncReaderBuilder::new();
        builder.has_headers(false).flexible(true).delimiter(delimiter).escape(dialect.escape);
        builder.quoting(dialect.quote.is_some()).quote(dialect.quote.unwrap_or(b'"'));
        // After a blank line the parser takes nothing for a byte-order mark.
        let reader = builder.create_reader(b"\n".chain(block));
        Self {
            block,
            is_last,
            dialect,
            reader,
            fields: ByteRecord::new(),
            quoted: Vec::new(),
            has_broken_quote: false,
            used: 0,
            blank_lines: 0,
        }
    }

    /// Reads the next whole record, and returns its place without its line end.
    pub(super) async fn next(&mut self) -> Result<Option<Range<usize>>> {
        self.blank_lines = 0;
        while let Some(len) = line_end_at(self.block, self.used) {
            (self.used, self.blank_lines) = (self.used + len, self.blank_lines + 1);
        }
        if !self.reader.read_byte_record(&mut self.fields).await.map_err(Error::external)? {
            return Ok(None);
        }
        let (start, read) = (self.used, self.reader.position().byte() as usize - 1);
        // Only the parser knows whether a line end at the very end is inside quotes.
        let is_ended = self.block[start..read].last().is_some_and(|last| b"\r\n".contains(last));
        if read == self.block.len() && !self.is_last {
            return Ok(None);
        }
        let end = read - usize::from(is_ended);
        self.used = end + line_end_at(self.block, end).unwrap_or(0);
        Ok(Some(start..end))
    }

    /// Why the latest record cannot be read, whatever its width.
    pub(super) fn fault(&mut self, place: Range<usize>) -> Option<Error> {
        let raw = &self.block[place];
        self.has_broken_quote = self.find_quoted(raw) != Some(raw.len() + 1);
        if self.has_broken_quote {
            return Some(
                Error::invalid_data("a quote is never closed, or text follows a closing quote").with_hint(
                    "write a quote inside quotes as \"\", or set an option: escape=\\ if it is written \\\", \
                 or quote=none if quotes are ordinary text here",
                ),
            );
        }
        simdutf8::basic::from_utf8(raw).is_err().then(|| {
            Error::invalid_data(format!("the text is not {}", self.dialect.encoding.name()))
                .with_hint("set the option encoding: a Western spreadsheet's is windows-1252")
        })
    }

    fn spans_lines(&self, place: &Range<usize>) -> bool {
        self.block[place.clone()].iter().any(|byte| b"\r\n".contains(byte))
    }

    /// Notes which fields were quoted, and returns where another would start.
    fn find_quoted(&mut self, raw: &[u8]) -> Option<usize> {
        self.quoted.clear();
        let mut at = 0;
        for field in &self.fields {
            let quote = self.dialect.quote.filter(|quote| raw.get(at) == Some(quote));
            self.quoted.push(quote.is_some());
            at += match quote {
                None => field.len() + 1,
                Some(quote) => {
                    let is_doubled = |at: usize| {
                        raw.get(at).is_some_and(|byte| *byte == quote || Some(*byte) == self.dialect.escape)
                    };
                    let end = field.iter().fold(at + 1, |end, _| end + 1 + usize::from(is_doubled(end)));
                    let is_whole = self.dialect.escape.is_some()
                        || field.iter().filter(|byte| **byte == quote).count() + field.len() + at + 1 == end;
                    (is_whole && raw.get(end) == Some(&quote)).then_some(end + 2 - at)?
                }
            };
        }
        Some(at)
    }

    fn is_empty_from(&self, first: usize) -> bool {
        self.fields
            .iter()
            .zip(&self.quoted)
            .skip(first)
            .all(|(field, is_quoted)| !is_quoted && field.trim_ascii().is_empty())
    }
}

/// The length of the line end that stands at `at`.
pub(super) fn line_end_at(text: &[u8], at: usize) -> Option<usize> {
    match text.get(at..)? {
        [b'\r', b'\n', ..] => Some(2),
        [b'\r' | b'\n', ..] => Some(1),
        _ => None,
    }
}

/// Every whole row of `block`. The last one needs no line end if `is_last`.
pub(super) async fn tokenize(block: &[u8], is_last: bool, shape: Shape<'_>) -> Result<Rows> {
    let Shape { dialect, delimiter, width } = shape;
    let mut records = Records::new(block, is_last, dialect, delimiter);
    let (mut text, mut starts, mut places, mut bad) =
        (Vec::with_capacity(block.len()), vec![0], Vec::new(), Vec::new());
    // Padding can make a few bytes stand for very many fields.
    while starts.len() <= block.len().max(width) + 1 || places.is_empty() {
        let before = records.used as u32;
        let place = records.next().await?;
        // In a file of one column a blank line is a null.
        for _ in 0..if width == 1 && !dialect.skips_empty_rows { records.blank_lines } else { 0 } {
            text.push(b'\n');
            starts.push(text.len() as u32);
            places.push(before..before);
        }
        let Some(place) = place else { break };
        let fault = records.fault(place.clone());
        let is_fatal = fault.is_some() && records.has_broken_quote && records.spans_lines(&place);
        let (found, place) = (records.fields.len(), place.start as u32..place.end as u32);
        if fault.is_none()
            && (dialect.skips_empty_rows || (found == 1 && width > 1))
            && records.is_empty_from(0)
        {
            continue;
        }
        let fits = found == width || (dialect.pads && records.is_empty_from(width));
        if let Some(error) = fault.or_else(|| (!fits).then(|| ragged(found, width))) {
            bad.push(BadRow { place, error, is_fatal });
            continue;
        }
        for at in 0..width {
            let field = records.fields.get(at).unwrap_or_default();
            match dialect.quote.filter(|_| records.quoted.get(at) == Some(&true)) {
                Some(quote) => write_quoted(field, quote, &mut text),
                None => text.extend_from_slice(field),
            }
            text.push(b'\n');
            starts.push(text.len() as u32);
        }
        places.push(place);
    }
    Ok(Rows {
        text: text.into(),
        starts,
        has_carriage_returns: false,
        places: Some(places),
        bad,
        used: records.used,
    })
}

pub(super) fn write_quoted(field: &[u8], quote: u8, text: &mut Vec<u8>) {
    text.push(quote);
    for piece in field.split_inclusive(|byte| *byte == quote) {
        text.extend_from_slice(piece);
        text.extend(piece.last().filter(|last| **last == quote));
    }
    text.push(quote);
}

fn ragged(found: usize, expected: usize) -> Error {
    Error::invalid_data(format!("the row has {found} fields, but the first has {expected}")).with_hint(match found < expected {
        true => "set an option: ragged=pad to fill short rows with nulls, or rejects=FILE to set bad rows aside",
        false => "set an option: skip_lines=N for a title above the header, delimiter for another separator, or rejects=FILE to set bad rows aside",
    })
}
