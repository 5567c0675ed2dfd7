//! Cutting a file, or a stretch of one, into rows.

use std::ops::Range;

use jiter::{Jiter, Peek};
use overhand_sdk::{Error, ErrorKind, Result};

use super::fault::{Fault, Outcome, kind_of};
use super::layout::Layout;
use super::settings::Settings;
use crate::StoredFile;
use crate::files::rejects::Rejected;
use crate::text::blocks::Blocks;
use crate::text::encoding::as_utf8;

/// Files that were joined end to end may each have one.
const BYTE_ORDER_MARK: &[u8] = "\u{FEFF}".as_bytes();

/// What takes a file's rows.
pub(super) trait RowSink {
    /// Takes the object that `json` stands before. After a fault, some of it may have been taken.
    fn push(&mut self, json: &mut Jiter) -> Outcome;

    /// Takes the object that `text` starts with, and gives its length. `None` leaves it to [`push`](Self::push),
    /// which alone says what is wrong with a row.
    fn push_usual(&mut self, _text: &[u8]) -> Option<usize> {
        None
    }

    fn len(&self) -> usize;

    /// Forgets all but the first `len` rows.
    fn truncate(&mut self, len: usize);

    fn is_full(&self) -> bool;
}

/// Gives `rows` the object that `json` stands before, and refuses any other value.
pub(super) fn push_row(rows: &mut impl RowSink, json: &mut Jiter) -> Outcome {
    let (peek, start) = (json.peek()?, json.current_index());
    if peek == Peek::Object {
        return rows.push(json);
    }
    json.known_skip(peek)?;
    let error = Error::invalid_data(format!("a row must be an object, and this is {}", kind_of(peek)));
    let cure = (peek == Peek::Array).then_some("write rows as objects, as pandas does with orient='records'");
    Err(Fault::new(cure.into_iter().fold(error, Error::with_hint), start))
}

/// What takes bad rows. Without one, the first is an error.
pub(super) type OnBadRow<'a> = Option<&'a mut (dyn FnMut(Rejected) -> Result<()> + Send)>;

/// What may come next in the layout [`Array`](Layout::Array).
#[derive(Clone, Copy, PartialEq)]
enum Expected {
    Opening,
    RowOrClosing,
    Row,
    CommaOrClosing,
}

pub(super) struct Reader {
    pub(super) text: Blocks,
    pub(super) layout: Layout,
    /// Where the text starts in the file, if it is stored as UTF-8.
    pub(super) start: Option<u64>,
    expected: Expected,
    ends_with_file: bool,
    max_row_bytes: usize,
}

impl Reader {
    pub(super) async fn open(file: &StoredFile, settings: &Settings) -> Result<Self> {
        let (decoded, max_row_bytes) =
            (as_utf8(file.unpacked().await?, settings.text.encoding).await?, settings.text.max_row_bytes);
        let mut text = Blocks::new(decoded.chunks, max_row_bytes, file.memory());
        text.advance().await?;
        let layout = settings.layout.unwrap_or_else(|| Layout::of(&text.block));
        Ok(Self {
            text,
            layout,
            start: decoded.stored_from,
            expected: Expected::Opening,
            ends_with_file: true,
            max_row_bytes,
        })
    }

    /// Reads `bytes` of a file that is stored as UTF-8. They start with the text if `is_first`, and otherwise with a row.
    pub(super) fn of_stretch(
        file: &StoredFile,
        bytes: Range<u64>,
        is_first: bool,
        layout: Layout,
        settings: &Settings,
    ) -> Self {
        Self {
            text: Blocks::new(file.stream(bytes.clone()), settings.text.max_row_bytes, file.memory()),
            layout,
            start: Some(bytes.start),
            expected: if is_first { Expected::Opening } else { Expected::Row },
            ends_with_file: bytes.end == file.size(),
            max_row_bytes: settings.text.max_row_bytes,
        }
    }

    /// Gives rows to `rows` until it is full. False once there are no more.
    pub(super) async fn fill(
        &mut self,
        rows: &mut impl RowSink,
        mut on_bad_row: OnBadRow<'_>,
    ) -> Result<bool> {
        while !rows.is_full() {
            let needs_more = match self.layout {
                Layout::Lines => self.next_line(rows, &mut on_bad_row)?,
                Layout::Array | Layout::Objects => self.next_value(rows, &mut on_bad_row)?,
            };
            if needs_more && self.text.is_last {
                return self.check_closed().map(|()| false);
            }
            if needs_more && !self.text.grow().await? {
                return Err(self.too_long());
            }
        }
        Ok(true)
    }

    /// Reads one line, unless the block holds no whole one.
    fn next_line(&mut self, rows: &mut impl RowSink, on_bad_row: &mut OnBadRow) -> Result<bool> {
        let (rest, before) = (self.text.rest(), rows.len());
        let Some(len) =
            memchr::memchr(b'\n', rest).or((self.text.is_last && !rest.is_empty()).then_some(rest.len()))
        else {
            return Ok(true);
        };
        let (line, next) = (rest[..len].trim_ascii_end(), rest.len().min(len + 1));
        if line.len() > self.max_row_bytes {
            return Err(self.too_long());
        }
        let (row, mut outcome) = (line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line), Ok(()));
        match rows.push_usual(row) {
            Some(len) if len == row.len() => {
                self.text.used += next;
                return Ok(false);
            }
            Some(_) => rows.truncate(before),
            None => {}
        }
        let mut json = Jiter::new(row).with_allow_inf_nan();
        // A file that lacks its last line end leaves two objects on a line, once another is added to it.
        while outcome.is_ok() && json.current_index() < row.len() {
            outcome = push_row(rows, &mut json);
        }
        if let Err(fault) = outcome {
            rows.truncate(before);
            self.refuse(*fault, line.len(), on_bad_row)?;
        }
        self.text.used += next;
        Ok(false)
    }

    /// Reads one row, bracket or comma, unless the block holds no whole one.
    fn next_value(&mut self, rows: &mut impl RowSink, on_bad_row: &mut OnBadRow) -> Result<bool> {
        self.text.used = self.text.block.len() - self.text.rest().trim_ascii_start().len();
        let Some(first) = self.text.rest().first().copied() else { return Ok(true) };
        self.expected = match (self.expected, first) {
            _ if self.layout == Layout::Objects => return self.next_row(rows, on_bad_row),
            (Expected::Opening, b'[') => Expected::RowOrClosing,
            (Expected::RowOrClosing | Expected::CommaOrClosing, b']') => Expected::Opening,
            (Expected::CommaOrClosing, b',') => Expected::Row,
            (Expected::Row, b']') => {
                return Err(self.broken("a comma stands before the array's end", "remove it"));
            }
            (Expected::Row | Expected::RowOrClosing, _) => return self.next_row(rows, on_bad_row),
            (Expected::CommaOrClosing, _) => {
                return Err(self.broken("a comma is missing before this row", "add it"));
            }
            (Expected::Opening, _) => {
                return Err(self.broken(
                    "text stands outside the array",
                    "set the option layout=lines if each line is a row",
                ));
            }
        };
        self.text.used += 1;
        Ok(false)
    }

    fn next_row(&mut self, rows: &mut impl RowSink, on_bad_row: &mut OnBadRow) -> Result<bool> {
        let (rest, before) = (self.text.rest(), rows.len());
        let mut json = Jiter::new(rest).with_allow_inf_nan();
        let pushed = rows
            .push_usual(rest)
            .map_or_else(|| push_row(rows, &mut json).map(|()| json.current_index()), Ok);
        let len = match pushed {
            Ok(len) => len,
            Err(fault) => {
                rows.truncate(before);
                // Only a row that is JSON has an end, after which the next can be found.
                let mut json = Jiter::new(rest).with_allow_inf_nan();
                let skipped = json.next_skip().map(|()| json.current_index()).map_err(Box::<Fault>::from);
                let reached = skipped.as_ref().map_or_else(
                    |broken| if broken.is_cut_off { rest.len() } else { broken.index },
                    |len| *len,
                );
                // The longest word and the longest escape fit in this.
                if reached + "\\ud83d\\ude00".len() >= rest.len() && !self.text.is_last && !fault.is_fatal {
                    return Ok(true);
                }
                match skipped {
                    Ok(len) => self.refuse(*fault, len, on_bad_row).map(|()| len)?,
                    Err(broken) => {
                        return Err(self.explain(
                            if fault.index < broken.index && !fault.is_fatal { *broken } else { *fault },
                            false,
                        ));
                    }
                }
            }
        };
        if len > self.max_row_bytes {
            return Err(self.too_long());
        }
        (self.text.used, self.expected) = (self.text.used + len, Expected::CommaOrClosing);
        Ok(false)
    }

    /// Sets aside the next `len` bytes, or fails.
    fn refuse(&mut self, fault: Fault, len: usize, on_bad_row: &mut OnBadRow) -> Result<()> {
        let Some(set_aside) = on_bad_row.as_mut().filter(|_| !fault.is_fatal) else {
            return Err(self.explain(fault, true));
        };
        let (line, offset) = (self.text.line_at(self.text.used), self.text.bytes_used());
        set_aside(Rejected {
            line,
            offset,
            reason: fault.into_error().message().to_owned(),
            row: &self.text.rest()[..len],
        })
    }

    fn explain(&mut self, fault: Fault, can_be_set_aside: bool) -> Error {
        let (index, is_cut_off, is_fatal) =
            (fault.index.min(self.text.rest().len()), fault.is_cut_off, fault.is_fatal);
        let mut error = fault.into_error();
        let cure = match (error.hint(), self.layout) {
            (Some(hint), _) if is_fatal || hint.contains("rejects") || !can_be_set_aside => hint.to_owned(),
            (Some(hint), _) => format!("{hint}; rejects=FILE sets bad rows aside"),
            (None, Layout::Lines) if is_cut_off => {
                "set an option: layout=objects if objects span lines, or rejects=FILE to set bad rows aside".to_owned()
            }
            _ if can_be_set_aside => "mend the row, or set the option rejects=FILE to set bad rows aside".to_owned(),
            _ if is_cut_off => "the file is cut off: get all of it".to_owned(),
            _ => "mend it: where rows span lines, none can be found after a broken one; if each line is a row, set the option layout=lines".to_owned(),
        };
        // All of a file may be one line.
        if self.layout != Layout::Lines {
            error = error.at(format_args!(
                "byte {}",
                self.start.unwrap_or(0) + self.text.offset_of(self.text.used + index)
            ));
        }
        self.text.locate(error.with_hint(cure), self.text.used + index)
    }

    fn broken(&mut self, what: &str, cure: &str) -> Error {
        self.explain(*Fault::fatal(Error::invalid_data(what).with_hint(cure), 0), false)
    }

    fn too_long(&mut self) -> Error {
        let message = format!("the row is longer than {} bytes", self.max_row_bytes);
        let error = Error::new(ErrorKind::ResourceExhausted, message).with_hint(
            "if one object wraps all rows, take them out of it, as with jq -c '.rows[]'; if the row is meant, set the option max_row_bytes",
        );
        self.text.locate(error, self.text.used)
    }

    fn check_closed(&mut self) -> Result<()> {
        match self.layout == Layout::Array && self.ends_with_file && self.expected != Expected::Opening {
            true => Err(self.broken("the array is never closed", "the file is cut off: get all of it")),
            false => Ok(()),
        }
    }
}
