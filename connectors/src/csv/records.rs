//! The rows of a CSV file, as checked text fields.

use std::collections::HashSet;

use bytes::{Buf, Bytes};
use csv_async::{AsyncReader, AsyncReaderBuilder, ByteRecord};
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{Error, Result};

use super::dialect::Dialect;
use super::tap::Tap;
use crate::StoredFile;

const PARSER_BUFFER: usize = 64 << 10;

pub(super) struct Records {
    reader: AsyncReader<Tap>,
    dialect: Dialect,
    record: ByteRecord,
    quoted: Vec<bool>,
    /// The line on which `record` starts.
    line: u64,
    /// Whether the byte before the next record's is a CR, whose LF may still follow.
    after_cr: bool,
    /// The blank lines before `record`, or before the end.
    blank_lines: usize,
    /// Whether `record` has been read but not yet returned.
    is_pending: bool,
    is_done: bool,
    /// The header's names, or `column_1` and so on. Empty for an empty file.
    pub(super) names: Vec<String>,
    /// The first line's fields as they stand.
    pub(super) first_fields: Vec<String>,
}

/// One row, with as many fields as the file has names.
pub(super) struct Row<'a> {
    records: &'a Records,
    /// `None` for a blank line, which in a file of one column is a null.
    text: Option<&'a str>,
}

impl<'a> Row<'a> {
    /// The text of a field, or `None` for null. A quoted field is never null.
    #[inline]
    pub(super) fn field(&self, at: usize) -> Option<&'a str> {
        let text = self.text?.get(self.records.record.range(at)?)?;
        let is_null = (text.is_empty() || text == self.records.dialect.null) && !self.records.quoted[at];
        (!is_null).then_some(text)
    }

    pub(super) fn size(&self) -> usize {
        self.text.map_or(0, str::len)
    }

    pub(super) fn line(&self) -> u64 {
        self.records.line
    }
}

impl Records {
    pub(super) async fn open(file: &StoredFile, dialect: &Dialect) -> Result<Self> {
        let mut chunks = file.stream(0..file.size());
        let mut start = without_byte_order_mark(chunks.try_next().await?.unwrap_or_default())?;
        let mut lines_left = dialect.skip_lines;
        while lines_left > 0 && !start.is_empty() {
            let end = start.iter().position(|byte| b"\r\n".contains(byte));
            if end.is_none_or(|end| end + 1 == start.len())
                && let Some(more) = chunks.try_next().await?
            {
                start = [&start[end.unwrap_or(start.len())..], &more].concat().into();
                continue;
            }
            start.advance(
                end.map_or(start.len(), |end| end + 1 + usize::from(start[end..].starts_with(b"\r\n"))),
            );
            lines_left -= 1;
        }
        let mut builder = AsyncReaderBuilder::new();
        builder
            .has_headers(false)
            .flexible(true)
            .buffer_capacity(PARSER_BUFFER)
            .delimiter(dialect.delimiter_of(&start));
        builder.quoting(dialect.quote.is_some()).quote(dialect.quote.unwrap_or(b'"'));
        let mut records = Self {
            reader: builder.create_reader(Tap::new(start, chunks)),
            dialect: dialect.clone(),
            record: ByteRecord::new(),
            quoted: Vec::new(),
            line: 0,
            after_cr: false,
            blank_lines: 0,
            is_pending: false,
            is_done: false,
            names: Vec::new(),
            first_fields: Vec::new(),
        };
        records.read_names().await?;
        Ok(records)
    }

    async fn read_names(&mut self) -> Result<()> {
        self.read_record().await?;
        if self.is_done {
            self.blank_lines = 0;
            return Ok(());
        }
        let row = Row { records: self, text: Some(self.text()?) };
        self.first_fields =
            (0..self.record.len()).map(|at| row.field(at).unwrap_or_default().trim().to_owned()).collect();
        let has_header = self.dialect.has_header();
        let written: HashSet<&String> = self.first_fields.iter().filter(|_| has_header).collect();
        let mut taken = HashSet::new();
        for (field, number) in self.first_fields.iter().zip(1..) {
            let mut name =
                if has_header && !field.is_empty() { field.clone() } else { format!("column_{number}") };
            while taken.contains(&name) || (name != *field && written.contains(&name)) {
                name = format!("{name}_{number}");
            }
            taken.insert(name.clone());
            self.names.push(name);
        }
        if has_header {
            (self.is_pending, self.blank_lines) = (false, 0);
        }
        Ok(())
    }

    pub(super) async fn next(&mut self) -> Result<Option<Row<'_>>> {
        if !self.is_pending && !self.is_done {
            self.read_record().await?;
        }
        while self.is_pending && self.names.len() > 1 && self.is_only_spaces() {
            self.read_record().await?;
        }
        if self.names.len() == 1 && self.blank_lines > 0 {
            self.blank_lines -= 1;
            return Ok(Some(Row { records: self, text: None }));
        }
        if !std::mem::take(&mut self.is_pending) {
            return Ok(None);
        }
        if self.record.len() != self.names.len() {
            return Err(self.ragged());
        }
        Ok(Some(Row { records: self, text: Some(self.text()?) }))
    }

    fn is_only_spaces(&self) -> bool {
        self.record.len() == 1 && !self.quoted.contains(&true) && self.record[0].trim_ascii().is_empty()
    }

    async fn read_record(&mut self) -> Result<()> {
        let before = self.reader.position();
        // The parser counts only LFs, so where lines end in CR the count of records is nearer.
        self.line = before.line().max(before.record() + 1) + self.dialect.skip_lines as u64;
        let line_by_feeds = before.line() + self.dialect.skip_lines as u64;
        self.is_pending = match self.reader.read_byte_record(&mut self.record).await {
            Ok(found) => found,
            Err(error) => {
                return Err(self.located(match error.into_kind() {
                    csv_async::ErrorKind::Io(error) => error.into(),
                    other => Error::invalid_data(format!("{other:?}")),
                }));
            }
        };
        self.is_done = !self.is_pending;
        let end = self.reader.position().byte();
        let raw = self.reader.get_mut().take_record(end);
        let (breaks, fields) = raw.split_at(raw.iter().take_while(|byte| b"\r\n".contains(byte)).count());
        self.blank_lines = 0;
        let mut feeds = 0;
        for byte in breaks {
            self.blank_lines += usize::from(*byte == b'\r' || !self.after_cr);
            feeds += u64::from(*byte == b'\n');
            self.after_cr = *byte == b'\r';
        }
        self.line = self.line.max(line_by_feeds + feeds);
        self.after_cr = raw.last() == Some(&b'\r');
        if self.is_pending && !find_quoted(fields, &self.record, self.dialect.quote, &mut self.quoted) {
            return Err(self.located(Error::invalid_data("a quote is never closed, or text follows a closing quote")).with_hint(
                "write a quote inside a quoted field as \"\"; if quotes are ordinary text here, set the option quote=none",
            ));
        }
        Ok(())
    }

    fn text(&self) -> Result<&str> {
        let text = simdutf8::basic::from_utf8(self.record.as_slice()).ok();
        let ends = || (0..self.record.len()).filter_map(|at| self.record.range(at)).map(|range| range.end);
        text.filter(|text| text.is_ascii() || ends().all(|end| text.is_char_boundary(end)))
            .ok_or_else(|| self.located(not_utf8("the text is not UTF-8")))
    }

    fn ragged(&self) -> Error {
        let (found, expected) = (self.record.len(), self.names.len());
        self.located(Error::invalid_data(format!("the row has {found} fields, but the first has {expected}"))).with_hint(
            "mend the row, or set an option: skip_lines=N for a title above the header, or delimiter for another separator",
        )
    }

    fn located(&self, error: Error) -> Error {
        error.at(format_args!("line {}", self.line))
    }
}

/// Lays the parsed fields over the raw ones to see which were quoted. False if they do not line up,
/// which is how a broken quote shows.
fn find_quoted(raw: &[u8], record: &ByteRecord, quote: Option<u8>, quoted: &mut Vec<bool>) -> bool {
    quoted.clear();
    let mut at = 0;
    for field in record {
        let quote = quote.filter(|quote| raw.get(at) == Some(quote));
        quoted.push(quote.is_some());
        at += field.len();
        if let Some(quote) = quote {
            at += 2 + field.iter().filter(|byte| **byte == quote).count();
            if raw.get(at - 1) != Some(&quote) {
                return false;
            }
        }
        at += 1;
    }
    raw.get(at.saturating_sub(1)..).is_some_and(|rest| rest.iter().all(|byte| b"\r\n".contains(byte)))
}

fn without_byte_order_mark(mut start: Bytes) -> Result<Bytes> {
    match *start {
        [0xEF, 0xBB, 0xBF, ..] => Ok(start.split_off(3)),
        [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] | [0, 1..=127, 0, ..] | [1..=127, 0, 1..=127, 0, ..] => {
            Err(not_utf8("the file is UTF-16"))
        }
        [0x1F, 0x8B, ..] | [0x28, 0xB5, 0x2F, 0xFD, ..] | [b'P', b'K', 3, 4, ..] => {
            Err(Error::unsupported("the file is compressed")
                .with_hint("unpack it first, or pipe it unpacked to standard input"))
        }
        _ => Ok(start),
    }
}

fn not_utf8(message: &str) -> Error {
    Error::invalid_data(message).with_hint("save it as UTF-8, or convert it with iconv")
}
