//! The tokenizer for any CSV, a byte at a time. Pipes and the connector share it, and it is the reference for
//! the connector's fast one.
#![allow(missing_docs)]

use std::ops::Range;

/// The most columns that text may have.
pub const MAX_COLUMNS: usize = 100_000;

/// What tells fields and rows apart.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Syntax {
    pub delimiter: u8,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    pub comment: Option<u8>,
    pub trims: bool,
}

/// The records of a block.
pub struct Records<'a> {
    block: &'a [u8],
    is_last: bool,
    is_one_line: bool,
    syntax: Syntax,
    /// The latest record's values, end to end.
    values: Vec<u8>,
    /// Where each value ends, and whether it was quoted or had an escape. Past the most columns, they are only counted.
    ends: Vec<(u32, bool)>,
    pub fields: usize,
    pub has_broken_quote: bool,
    /// Where the next line starts.
    pub used: usize,
    /// The blank lines before the latest record, or before the end.
    pub blank_lines: usize,
}

/// The length of the line end that stands at `at`.
#[inline]
pub fn line_end_at(text: &[u8], at: usize) -> Option<usize> {
    match text.get(at..)? {
        [b'\r', b'\n', ..] => Some(2),
        [b'\r' | b'\n', ..] => Some(1),
        _ => None,
    }
}

impl<'a> Records<'a> {
    /// The last record needs no line end if `is_last`.
    pub fn new(block: &'a [u8], is_last: bool, syntax: Syntax) -> Self {
        // An LF may follow a CR, and belong to the same line.
        let block = block.strip_suffix(b"\r").filter(|_| !is_last).unwrap_or(block);
        let (values, ends) = Default::default();
        Self {
            block,
            is_last,
            is_one_line: false,
            syntax,
            values,
            ends,
            fields: 0,
            has_broken_quote: false,
            used: 0,
            blank_lines: 0,
        }
    }

    /// Reads the next whole record, and returns its place without its line end.
    #[allow(clippy::should_implement_trait, reason = "a record borrows from the tokenizer")]
    pub fn next(&mut self) -> Option<Range<usize>> {
        self.blank_lines = 0;
        loop {
            let rest = &self.block[self.used..];
            if let Some(len) = line_end_at(rest, 0) {
                (self.used, self.blank_lines) = (self.used + len, self.blank_lines + 1);
            } else if Some(*rest.first()?) == self.syntax.comment {
                let end = rest
                    .iter()
                    .position(|byte| b"\r\n".contains(byte))
                    .or(self.is_last.then_some(rest.len()))?;
                self.used += end + line_end_at(rest, end).unwrap_or(0);
            } else {
                break;
            }
        }
        let (start, end) = (self.used, self.record());
        self.used = end + line_end_at(self.block, end).or(self.is_last.then_some(0))?;
        Some(start..end)
    }

    /// Reads all of `line` as one record, even if it is blank or has a stray CR.
    pub fn of_line(line: &'a [u8], syntax: Syntax) -> Self {
        let values = Vec::with_capacity(line.len());
        let mut records = Self { is_one_line: true, values, ..Self::new(line, true, syntax) };
        records.record();
        records
    }

    /// Reads the fields of the next record, and returns where it ends.
    fn record(&mut self) -> usize {
        self.values.clear();
        self.ends.clear();
        (self.fields, self.has_broken_quote) = (0, false);
        let mut end = self.field(self.used);
        while self.block.get(end) == Some(&self.syntax.delimiter) {
            end = self.field(end + 1);
        }
        end
    }

    /// Reads the field that starts at `at`, and returns where it ends.
    fn field(&mut self, mut at: usize) -> usize {
        let (block, Syntax { delimiter, quote, .. }) = (self.block, self.syntax);
        let has_lines = !self.is_one_line;
        let is_end = |at: usize| {
            block.get(at).is_none_or(|byte| *byte == delimiter || (has_lines && b"\r\n".contains(byte)))
        };
        let opening = self.after_padding(at);
        let mut is_marked = quote.is_some() && block.get(opening).copied() == quote;
        if is_marked {
            let closed = self.quoted(opening + 1).map(|end| self.after_padding(end));
            self.has_broken_quote |= !closed.is_some_and(is_end);
            at = closed.unwrap_or(block.len());
        }
        while !is_end(at) {
            let escaped = self.escaped(at);
            self.values.push(escaped.unwrap_or(block[at]));
            (at, is_marked) = (at + 1 + usize::from(escaped.is_some()), is_marked || escaped.is_some());
        }
        self.fields += 1;
        if self.fields <= MAX_COLUMNS + 1 {
            self.ends.push((self.values.len() as u32, is_marked));
        }
        at
    }

    /// Reads up to the closing quote, and returns the place after it.
    fn quoted(&mut self, mut at: usize) -> Option<usize> {
        loop {
            let byte = *self.block.get(at)?;
            let doubled = (Some(byte) == self.syntax.quote).then(|| self.block.get(at + 1) == Some(&byte));
            let (value, len) = match (doubled, self.escaped(at)) {
                (Some(false), _) => return Some(at + 1),
                (Some(true), _) => (byte, 2),
                (None, Some(escaped)) => (escaped, 2),
                (None, None) => (byte, 1),
            };
            self.values.push(value);
            at += len;
        }
    }

    /// What an escape at `at` stands for. Before any other byte it is itself, as in `\N` or `C:\temp`.
    fn escaped(&self, at: usize) -> Option<u8> {
        let Syntax { delimiter, quote, escape, .. } = self.syntax;
        let next = *self.block.get(at + 1).filter(|_| Some(self.block[at]) == escape)?;
        [Some(delimiter), quote, escape, Some(b'\n')].contains(&Some(next)).then_some(next)
    }

    fn after_padding(&self, at: usize) -> usize {
        at + self.block[at..].iter().take_while(|byte| self.syntax.is_padding(**byte)).count()
    }

    /// Each value of the latest record, and whether it is text whatever it looks like.
    #[inline]
    pub fn values(&self) -> impl Iterator<Item = (&[u8], bool)> {
        let starts = std::iter::once(0).chain(self.ends.iter().map(|(end, _)| *end));
        starts
            .zip(&self.ends)
            .map(|(start, (end, is_marked))| (&self.values[start as usize..*end as usize], *is_marked))
    }

    pub fn texts(&self) -> Vec<String> {
        self.values().map(|(value, _)| String::from_utf8_lossy(value).into_owned()).collect()
    }

    /// How many fields the latest record has, without the empty ones at its end.
    pub fn filled(&self) -> usize {
        let filled = self
            .values()
            .zip(1..)
            .filter(|((value, is_marked), _)| *is_marked || !value.trim_ascii().is_empty());
        if self.fields > self.ends.len() { self.fields } else { filled.last().map_or(0, |(_, count)| count) }
    }
}

impl Syntax {
    /// Whether `byte` may stand outside a field's quotes.
    #[inline]
    pub fn is_padding(self, byte: u8) -> bool {
        self.trims && byte != self.delimiter && b" \t".contains(&byte)
    }
}
