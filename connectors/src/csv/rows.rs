//! A block of text, cut into rows and fields. Both tokenizers give this.

use std::borrow::Cow;
use std::ops::Range;

use bytes::Bytes;
use overhand_sdk::Error;

use super::dialect::Dialect;

/// What a tokenizer needs to know.
#[derive(Clone, Copy)]
pub(super) struct RowFormat<'a> {
    pub(super) dialect: &'a Dialect,
    pub(super) delimiter: u8,
    /// The fields of each row.
    pub(super) width: usize,
    /// How many of them are no column, but what follows a delimiter at the end of each line.
    pub(super) spare: usize,
}

#[derive(Default)]
pub(super) struct Rows {
    /// UTF-8 fields, each followed by one byte. A quoted one stands in its quotes, with those inside doubled.
    pub(super) text: Bytes,
    /// Where each field starts, row by row, and where another would.
    pub(super) starts: Vec<u32>,
    /// Whether the last field of a row may be followed by a CR too.
    pub(super) has_carriage_returns: bool,
    /// Where each row stands in the block, unless `text` is the block.
    pub(super) places: Option<Vec<Range<u32>>>,
    /// The rows that were left out.
    pub(super) bad: Vec<BadRow>,
    /// How much of the block the rows take. What follows is not a whole row yet.
    pub(super) used: usize,
}

pub(super) struct BadRow {
    pub(super) place: Range<u32>,
    pub(super) error: Error,
    /// A broken quote that spans lines may have swallowed good rows, so it cannot be set aside.
    pub(super) is_fatal: bool,
}

impl Rows {
    pub(super) fn len(&self, width: usize) -> usize {
        self.starts.len().saturating_sub(1) / width
    }

    /// Where a row stands in the block.
    pub(super) fn place(&self, row: usize, width: usize) -> Range<u32> {
        match &self.places {
            Some(places) => places[row].clone(),
            None => self.starts[row * width]..self.starts[(row + 1) * width] - 1,
        }
    }

    /// Some rows of one column.
    pub(super) fn cells<'a>(
        &'a self,
        row_format: RowFormat<'a>,
        column: usize,
        rows: Range<usize>,
    ) -> Cells<'a> {
        let has_none = rows.is_empty();
        Cells {
            text: &self.text,
            starts: if has_none { &[] } else { &self.starts[rows.start * row_format.width + column..] },
            len: rows.len(),
            width: row_format.width,
            strips_carriage_return: self.has_carriage_returns && column + 1 == row_format.width,
            quote: row_format.dialect.quote,
            null: row_format.dialect.null.as_bytes(),
            trims: row_format.dialect.trims,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Cells<'a> {
    text: &'a [u8],
    starts: &'a [u32],
    pub(super) len: usize,
    width: usize,
    strips_carriage_return: bool,
    quote: Option<u8>,
    null: &'a [u8],
    trims: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Cell<'a> {
    Null,
    Bare(&'a [u8]),
    /// What stands between the quotes, and the quote.
    Quoted(&'a [u8], u8),
}

impl<'a> Cells<'a> {
    /// The field as it stands in the text, and the text from its start on.
    #[inline(always)]
    pub(super) fn raw(&self, row: usize) -> (&'a [u8], &'a [u8]) {
        let (start, next) =
            (self.starts[row * self.width] as usize, self.starts[row * self.width + 1] as usize);
        let tail = &self.text[start..];
        match &tail[..next - start - 1] {
            [raw @ .., b'\r'] if self.strips_carriage_return => (raw, tail),
            raw => (raw, tail),
        }
    }

    /// Whether a field that is not empty and has no quote is its own value.
    pub(super) fn are_literal(&self) -> bool {
        self.null.is_empty() && !self.trims
    }

    #[inline(always)]
    pub(super) fn is_quoted(&self, raw: &[u8]) -> bool {
        raw.first().is_some_and(|first| Some(*first) == self.quote)
    }

    /// A quoted field is never null.
    #[inline]
    pub(super) fn get(&self, row: usize) -> Cell<'a> {
        match self.raw(row).0 {
            [quote, inside @ .., _] if Some(*quote) == self.quote => Cell::Quoted(inside, *quote),
            raw => match if self.trims { raw.trim_ascii() } else { raw } {
                bare if bare.is_empty() || bare == self.null => Cell::Null,
                bare => Cell::Bare(bare),
            },
        }
    }
}

impl<'a> Cell<'a> {
    pub(super) fn bytes(self) -> Option<Cow<'a, [u8]>> {
        match self {
            Self::Null => None,
            Self::Quoted(inside, quote) if inside.contains(&quote) => {
                let mut is_second = true;
                let is_kept = |byte: &u8| {
                    is_second ^= *byte == quote;
                    *byte != quote || is_second
                };
                Some(inside.iter().copied().filter(is_kept).collect())
            }
            Self::Bare(bytes) | Self::Quoted(bytes, _) => Some(bytes.into()),
        }
    }

    pub(super) fn text(self) -> Option<Cow<'a, str>> {
        Some(match self.bytes()? {
            Cow::Borrowed(bytes) => String::from_utf8_lossy(bytes),
            Cow::Owned(bytes) => String::from_utf8_lossy(&bytes).into_owned().into(),
        })
    }
}
