//! Reading a file, or a stretch of one, a block of rows at a time.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use overhand_sdk::futures::{StreamExt, TryStreamExt};
use overhand_sdk::{Error, ErrorKind, Result};

use super::dialect::Dialect;
use super::general::{self, Records, line_end_at};
use super::rows::{Rows, Shape};
use super::text::{Chunks, as_utf8};
use super::{fast, sniff};
use crate::StoredFile;

/// A block has at least this much text, unless the file ends.
const LEAST_BLOCK: usize = 200 << 10;
const MOST_COLUMNS: usize = 100_000;

/// What the start of a file says.
#[derive(Clone, Default)]
pub(super) struct Head {
    pub(super) delimiter: u8,
    /// The header's names, or `column_1` and so on. Empty for an empty file.
    pub(super) names: Vec<String>,
    /// The first line's fields as they stand.
    pub(super) first_fields: Vec<String>,
    /// What lines are counted by.
    line_end: u8,
    /// Where in the file the rows start, if it is stored as UTF-8.
    pub(super) rows_start: Option<u64>,
}

pub(super) struct Reader {
    pub(super) dialect: Arc<Dialect>,
    pub(super) head: Arc<Head>,
    chunks: Chunks,
    is_at_end: bool,
    /// The text from the start of the latest block on.
    block: Bytes,
    /// How much of `block` has been returned as rows.
    used: usize,
    bytes_passed: u64,
    /// A place in `block`, and the lines that the reader has passed up to it.
    counted: (usize, u64),
}

impl Reader {
    fn new(chunks: Chunks, dialect: &Arc<Dialect>, head: Arc<Head>) -> Self {
        let (chunks, dialect, block) = (chunks.fuse().boxed(), dialect.clone(), Bytes::new());
        Self { dialect, head, chunks, is_at_end: false, block, used: 0, bytes_passed: 0, counted: (0, 0) }
    }

    /// Reads the whole rows in `bytes` of a file that is stored as UTF-8.
    pub(super) fn of_stretch(
        file: &StoredFile,
        bytes: Range<u64>,
        dialect: &Arc<Dialect>,
        head: Arc<Head>,
    ) -> Self {
        Self::new(file.stream(bytes), dialect, head)
    }

    /// Reads all of `file`, and stands at its first row.
    pub(super) async fn open(file: &StoredFile, dialect: &Arc<Dialect>) -> Result<Self> {
        let text = as_utf8(file.unpacked().await?, dialect.encoding).await?;
        let mut reader = Self::new(text.chunks, dialect, Arc::default());
        reader.advance().await?;
        let first_end = memchr::memchr2(b'\r', b'\n', &reader.block);
        let is_return = first_end
            .is_some_and(|at| reader.block[at] == b'\r' && line_end_at(&reader.block, at) == Some(1));
        let mut head = Head { line_end: if is_return { b'\r' } else { b'\n' }, ..Head::default() };
        reader.head = Arc::new(head.clone());
        // Excel's own way to name the delimiter.
        let declared = match &reader.block[..] {
            [b's', b'e', b'p', b'=', delimiter @ ..=0x7F, b'\r' | b'\n', ..] => Some(*delimiter),
            _ => None,
        };
        for _ in 0..dialect.skip_lines.max(declared.is_some().into()) {
            if !reader.skip_line().await? {
                break;
            }
        }
        reader.advance().await?;
        head.delimiter = dialect
            .delimiter
            .or(declared)
            .unwrap_or_else(|| sniff::delimiter_of(&reader.block, dialect.quote));
        head.first_fields = reader.first_fields(head.delimiter).await?;
        head.names = names_of(&head.first_fields, dialect.has_header());
        head.rows_start = text.stored_from.map(|start| start + reader.bytes_used());
        Ok(Self { head: Arc::new(head), ..reader })
    }

    /// Drops what was used, and takes in text until the block is larger than what was left of it.
    async fn advance(&mut self) -> Result<()> {
        let lines = self.line_at(self.used) - 1;
        self.block.advance(self.used);
        (self.counted, self.bytes_passed) = ((0, lines), self.bytes_used());
        let was_stuck = std::mem::take(&mut self.used) == 0;
        let wanted = if was_stuck { LEAST_BLOCK.max(2 * self.block.len()) } else { LEAST_BLOCK };
        let (mut len, mut pieces) = (self.block.len(), vec![std::mem::take(&mut self.block)]);
        while len < wanted && !self.is_at_end {
            let piece = self.chunks.try_next().await?;
            self.is_at_end = piece.is_none();
            len += piece.as_ref().map_or(0, Bytes::len);
            pieces.extend(piece);
        }
        pieces.retain(|piece| !piece.is_empty());
        self.block = if pieces.len() == 1 { pieces.remove(0) } else { pieces.concat().into() };
        Ok(())
    }

    /// For when the block holds no whole row. The file's end must not have been reached.
    async fn grow(&mut self) -> Result<()> {
        if self.block.len() - self.used > self.dialect.max_row_bytes.saturating_add(2) {
            return Err(self.too_long(self.used));
        }
        self.advance().await
    }

    fn too_long(&mut self, at: usize) -> Error {
        let message = format!("the row is longer than {} bytes", self.dialect.max_row_bytes);
        let error = Error::new(ErrorKind::ResourceExhausted, message).with_hint(
            "look for a quote that is never closed, or set an option: quote=none if quotes are ordinary text here, \
             or max_row_bytes if the row is meant",
        );
        self.locate(error, at)
    }

    fn locate(&mut self, error: Error, at: usize) -> Error {
        super::line::AtLine::wrap(error, self.line_at(at))
    }

    /// The line of a place in the block, counted from where this reader began.
    pub(super) fn line_at(&mut self, place: usize) -> u64 {
        let (from, lines) = self.counted;
        let count = |range: Range<usize>| self.head.count_lines(&self.block[range]);
        self.counted =
            (place, if place >= from { lines + count(from..place) } else { lines - count(place..from) });
        self.counted.1 + 1
    }

    async fn skip_line(&mut self) -> Result<bool> {
        loop {
            let end = memchr::memchr2(b'\r', b'\n', &self.block[self.used..]).map(|at| self.used + at);
            match end.filter(|end| end + 1 < self.block.len() || self.is_at_end) {
                None if !self.is_at_end => self.grow().await?,
                end => {
                    self.used =
                        end.map_or(self.block.len(), |end| end + line_end_at(&self.block, end).unwrap_or(0));
                    return Ok(end.is_some());
                }
            }
        }
    }

    async fn first_fields(&mut self, delimiter: u8) -> Result<Vec<String>> {
        loop {
            let (block, dialect) = (self.block.clone(), self.dialect.clone());
            let mut records = Records::new(&block, self.is_at_end, &dialect, delimiter);
            let Some(place) = records.next().await? else {
                self.used = records.used;
                if self.is_at_end {
                    return Ok(Vec::new());
                }
                self.grow().await?;
                continue;
            };
            if let Some(fault) = records.fault(place.clone()) {
                return Err(self.locate(fault, place.start));
            }
            if records.fields.len() > MOST_COLUMNS {
                return Err(Error::unsupported(format!("it has over {MOST_COLUMNS} columns"))
                    .with_hint("check its delimiter and line ends"));
            }
            self.used = if dialect.has_header() { records.used } else { 0 };
            return Ok(records
                .fields
                .iter()
                .map(|field| String::from_utf8_lossy(field).into_owned())
                .collect());
        }
    }

    /// The next rows. Their places are in [`block`](Self::block), until the next call.
    pub(super) async fn next(&mut self) -> Result<Option<Rows>> {
        let (dialect, head) = (self.dialect.clone(), self.head.clone());
        let shape = head.shape(&dialect);
        self.advance().await?;
        while !self.block.is_empty() && shape.width > 0 {
            let rows = match fast::tokenize(&self.block, shape).filter(|rows| rows.used > 0) {
                Some(rows) => rows,
                None => general::tokenize(&self.block, self.is_at_end, shape).await?,
            };
            if rows.used == 0 {
                self.grow().await?;
                continue;
            }
            if rows.used > dialect.max_row_bytes {
                let places = (0..rows.len(shape.width)).map(|row| rows.place(row, shape.width));
                let mut places = places.chain(rows.bad.iter().map(|bad| bad.place.clone()));
                if let Some(long) = places.find(|place| place.len() > dialect.max_row_bytes) {
                    return Err(self.too_long(long.start as usize));
                }
            }
            self.used = rows.used;
            return Ok(Some(rows));
        }
        Ok(None)
    }

    pub(super) fn block(&self) -> &[u8] {
        &self.block
    }

    /// The bytes of text that have been returned as rows, or skipped.
    pub(super) fn bytes_used(&self) -> u64 {
        self.bytes_passed + self.used as u64
    }
}

impl Head {
    pub(super) fn shape<'a>(&self, dialect: &'a Dialect) -> Shape<'a> {
        Shape { dialect, delimiter: self.delimiter, width: self.names.len() }
    }

    pub(super) fn count_lines(&self, text: &[u8]) -> u64 {
        memchr::memchr_iter(self.line_end, text).count() as u64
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
