//! Reading a file, or a stretch of one, a block of rows at a time.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use overhand_sdk::csv::{MAX_COLUMNS, Records, line_end_at};
use overhand_sdk::{Error, ErrorKind, Result};

use super::dialect::Dialect;
use super::rows::{RowFormat, Rows};
use super::{fast, general, preamble, sniff};
use crate::StoredFile;
use crate::text::blocks::Blocks;
use crate::text::encoding::as_utf8;

/// What the start of a file says.
#[derive(Clone, Default)]
pub(super) struct Head {
    pub(super) delimiter: u8,
    /// The header's names, or `column_1` and so on. Empty for an empty file.
    pub(super) names: Vec<String>,
    /// The fields of each row: more than there are names, where each line ends with a delimiter.
    fields: usize,
    /// The first line's fields as they stand, and its number.
    pub(super) first_fields: Vec<String>,
    pub(super) first_line: u64,
    /// Whether a title or the like was found above it.
    pub(super) has_preamble: bool,
    /// What lines are counted by.
    pub(super) line_end: u8,
    /// Where in the file the rows start, if it is stored as UTF-8.
    pub(super) rows_start: Option<u64>,
}

impl Head {
    pub(super) fn row_format<'a>(&self, dialect: &'a Dialect) -> RowFormat<'a> {
        RowFormat {
            dialect,
            delimiter: self.delimiter,
            width: self.fields,
            spare: self.fields - self.names.len(),
        }
    }
}

pub(super) struct Reader {
    pub(super) dialect: Arc<Dialect>,
    pub(super) head: Arc<Head>,
    pub(super) text: Blocks,
}

impl Reader {
    /// Reads the whole rows in `bytes` of a file that is stored as UTF-8.
    pub(super) fn of_stretch(
        file: &StoredFile,
        bytes: Range<u64>,
        dialect: &Arc<Dialect>,
        head: Arc<Head>,
    ) -> Self {
        let mut text = Blocks::new(file.stream(bytes), dialect.text.max_row_bytes, file.memory());
        text.line_end = head.line_end;
        Self { dialect: dialect.clone(), head, text }
    }

    /// Reads all of `file`, and stands at its first row.
    pub(super) async fn open(file: &StoredFile, dialect: &Arc<Dialect>) -> Result<Self> {
        let decoded = as_utf8(file.unpacked().await?, dialect.text.encoding).await?;
        let mut text = Blocks::new(decoded.chunks, dialect.text.max_row_bytes, file.memory());
        text.advance().await?;
        let first_end = memchr::memchr2(b'\r', b'\n', &text.block);
        if first_end.is_some_and(|at| text.block[at] == b'\r' && line_end_at(&text.block, at) == Some(1)) {
            text.line_end = b'\r';
        }
        let mut head = Head { line_end: text.line_end, ..Head::default() };
        let mut reader = Self { dialect: dialect.clone(), head: Arc::default(), text };
        reader.find_table(&mut head).await?;
        reader.read_first_line(&mut head).await?;
        head.rows_start = decoded.stored_from.map(|start| start + reader.text.bytes_used());
        Ok(Self { head: Arc::new(head), ..reader })
    }

    /// Finds the delimiter, and passes what stands above the table.
    async fn find_table(&mut self, head: &mut Head) -> Result<()> {
        // Excel's own way to name the delimiter.
        let declared = match self.text.rest() {
            [b's', b'e', b'p', b'=', delimiter @ ..=0x7F, b'\r' | b'\n', ..] => Some(*delimiter),
            _ => None,
        };
        for _ in 0..self.dialect.skip_lines.unwrap_or(0).max(declared.is_some().into()) {
            if !self.skip_line().await? {
                break;
            }
        }
        self.text.advance().await?;
        let (text, known) = (&mut self.text, self.dialect.delimiter.or(declared));
        head.delimiter = known.unwrap_or_else(|| sniff::delimiter_of(&text.block, &self.dialect));
        if let Some(header) =
            preamble::find(&text.block, text.is_last, &self.dialect, head.delimiter, known.is_some())
        {
            ((text.used, head.delimiter), head.has_preamble) = (header, true);
            text.advance().await?;
        }
        Ok(())
    }

    /// For when the block holds no whole row. The file's end must not have been reached.
    async fn grow(&mut self) -> Result<()> {
        if self.text.grow().await? { Ok(()) } else { Err(self.too_long(self.text.used)) }
    }

    fn too_long(&mut self, at: usize) -> Error {
        let message = format!("the row is longer than {} bytes", self.dialect.text.max_row_bytes);
        let error = Error::new(ErrorKind::ResourceExhausted, message).with_hint(
            "look for a quote that is never closed, or set an option: quote=none if quotes are ordinary text here, \
             or max_row_bytes if the row is meant",
        );
        self.text.locate(error, at)
    }

    async fn skip_line(&mut self) -> Result<bool> {
        loop {
            let (rest, is_last) = (self.text.rest(), self.text.is_last);
            match memchr::memchr2(b'\r', b'\n', rest).filter(|end| end + 1 < rest.len() || is_last) {
                None if !is_last => self.grow().await?,
                end => {
                    self.text.used += end.map_or(rest.len(), |end| end + line_end_at(rest, end).unwrap_or(0));
                    return Ok(end.is_some());
                }
            }
        }
    }

    async fn read_first_line(&mut self, head: &mut Head) -> Result<()> {
        loop {
            let (block, dialect) = (self.text.block.clone(), self.dialect.clone());
            let mut records = Records::new(&block, self.text.is_last, dialect.syntax(head.delimiter));
            let Some(place) = records.next() else {
                self.text.used = records.used;
                if self.text.is_last {
                    return Ok(());
                }
                self.grow().await?;
                continue;
            };
            if let Some(fault) = general::fault(&records, &block[place.clone()], &dialect) {
                return Err(self.text.locate(fault, place.start));
            }
            self.text.used = if dialect.has_header() { records.used } else { 0 };
            (head.first_fields, head.first_line) = (records.texts(), self.text.line_at(place.start));
            let (columns, fields) = sniff::columns_and_fields(&mut records, &dialect);
            if fields > MAX_COLUMNS {
                return Err(Error::unsupported(format!("it has over {MAX_COLUMNS} columns"))
                    .with_hint("check its delimiter and line ends"));
            }
            (head.names, head.fields) =
                (names_of(&head.first_fields[..columns], dialect.has_header()), fields);
            return Ok(());
        }
    }

    /// The next rows. Their places are in the block of [`text`](Self::text), until the next call.
    pub(super) async fn next(&mut self) -> Result<Option<Rows>> {
        let (dialect, head) = (self.dialect.clone(), self.head.clone());
        let (row_format, longest) = (head.row_format(&dialect), dialect.text.max_row_bytes);
        self.text.advance().await?;
        while !self.text.block.is_empty() && row_format.width > 0 {
            let rows = fast::tokenize(&self.text.block, row_format).filter(|rows| rows.used > 0);
            let rows =
                rows.unwrap_or_else(|| general::tokenize(&self.text.block, self.text.is_last, row_format));
            if rows.used == 0 {
                self.grow().await?;
                continue;
            }
            if rows.used > longest {
                let places = (0..rows.len(row_format.width)).map(|row| rows.place(row, row_format.width));
                let mut places = places.chain(rows.bad.iter().map(|bad| bad.place.clone()));
                if let Some(long) = places.find(|place| place.len() > longest) {
                    return Err(self.too_long(long.start as usize));
                }
            }
            self.text.used = rows.used;
            return Ok(Some(rows));
        }
        Ok(None)
    }
}

/// A name for each column, no two the same.
fn names_of(first_fields: &[String], is_header: bool) -> Vec<String> {
    let given = first_fields.iter().map(|field| if is_header { field.trim() } else { "" });
    let (written, mut taken): (HashSet<&str>, _) = (given.clone().collect(), HashSet::new());
    let name = |(field, number): (&str, usize)| {
        let mut name = if field.is_empty() { format!("column_{number}") } else { field.to_owned() };
        while taken.contains(&name) || (name != field && written.contains(name.as_str())) {
            name = format!("{name}_{number}");
        }
        taken.insert(name.clone());
        name
    };
    given.zip(1..).map(name).collect()
}
