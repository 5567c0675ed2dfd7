//! Finding a table's columns from the first rows of its files. Each file speaks for itself alone.

use std::collections::HashSet;
use std::sync::Arc;

use overhand_sdk::arrow::array::timezone::Tz;
use overhand_sdk::arrow::datatypes::{DataType, Field, Schema};
use overhand_sdk::csv::MAX_COLUMNS;
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::{Error, Result};

use super::dialect::Dialect;
use super::header;
use super::reader::{Head, Reader};
use super::rows::{BadRow, Cell, Rows};
use crate::StoredFile;
use crate::columns::names::{other_spelling, positions_of};
use crate::files::FILES_AT_ONCE;
use crate::text::infer::{Evidence, Surroundings};
use crate::text::line::name_line;
use crate::text::parse::Reading;
use crate::text::spelling::is_null_spelling;
use crate::text::verdict::{Kind, Verdicts};

/// How the files of one table are sampled.
#[derive(Clone)]
pub(super) struct Sampling {
    pub(super) dialect: Arc<Dialect>,
    pub(super) rows: usize,
    /// Otherwise bad rows are errors here too.
    pub(super) skips_bad_rows: bool,
    pub(super) is_type_given: bool,
}

/// The first rows of one file.
pub(super) struct FileSample {
    pub(super) head: Arc<Head>,
    pub(super) columns: Vec<Evidence>,
    /// For each column, a bare `NA` or the like, which in a text column stays text.
    null_spellings: Vec<Option<String>>,
    around: Surroundings,
    warnings: Vec<String>,
    /// The rows and bytes of text that were read.
    size: (u64, u64),
}

impl Sampling {
    pub(super) async fn file(&self, mut reader: Reader) -> Result<FileSample> {
        let (dialect, head, utc) = (&*self.dialect, reader.head.clone(), "+00:00".parse::<Tz>()?);
        let mut sample = FileSample {
            columns: vec![Evidence::new(self.is_type_given); head.names.len()],
            null_spellings: vec![None; head.names.len()],
            around: Surroundings { is_between_commas: head.delimiter == b',', has_decimal_commas: false },
            warnings: Vec::new(),
            size: (0, 0),
            head,
        };
        let (width, mut taken, mut wanted) = (sample.head.row_format(dialect).width, 0, self.rows);
        while taken < wanted
            && let Some(mut rows) = reader.next().await?
        {
            let mut row = 0;
            while row < rows.len(width) && taken < wanted {
                let count = (rows.len(width) - row).min(wanted - taken);
                sample.add(&mut reader, &rows, row..row + count, &utc);
                (row, taken) = (row + count, taken + count);
                // A file's share of the sample may be too small to show which is the day.
                if taken == wanted && sample.columns.iter().any(|column| column.is_undecided(&dialect.text)) {
                    wanted = dialect.text.infer_rows.clamp(wanted, 2 * wanted);
                }
            }
            let end = if row < rows.len(width) { rows.place(row, width).start } else { u32::MAX };
            // Where most rows are bad, setting them aside would hide a title or a wrong delimiter.
            let is_hopeless = sample.size.0 == 0 && rows.bad.len() > 2 * rows.len(width) + 1;
            let is_refused =
                |bad: &BadRow| bad.place.start < end && (bad.is_fatal || is_hopeless || !self.skips_bad_rows);
            if let Some(bad) = std::mem::take(&mut rows.bad).into_iter().find(is_refused) {
                return Err(reader.text.locate(bad.error, bad.place.start as usize));
            }
            sample.size.0 += rows.len(width) as u64;
        }
        sample.size.1 = reader.text.bytes_used();
        sample.around.has_decimal_commas =
            !sample.around.is_between_commas && sample.columns.iter().any(Evidence::proves_decimal_comma);
        if dialect.header.is_none() && !self.is_type_given {
            sample.warnings.extend(header::check(
                &sample.head,
                &sample.columns,
                &dialect.text,
                sample.around,
                &utc,
            )?);
        }
        sample.remark_on_head(dialect);
        Ok(sample)
    }
}

impl FileSample {
    fn add(&mut self, reader: &mut Reader, rows: &Rows, range: std::ops::Range<usize>, utc: &Tz) {
        let dialect = reader.dialect.clone();
        let (row_format, mut is_empty) =
            (self.head.row_format(&dialect), vec![self.columns.len() > 1; range.len()]);
        let mut padded_quote = None;
        for (at, (evidence, null)) in self.columns.iter_mut().zip(&mut self.null_spellings).enumerate() {
            let cells = rows.cells(row_format, at, range.clone());
            for (row, cell) in (0..cells.len).map(|row| (row, cells.get(row))) {
                let Some(text) = cell.text() else { continue };
                let (text, is_bare) = (text.trim_ascii(), matches!(cell, Cell::Bare(_)));
                is_empty[row] = false;
                if is_bare && dialect.quote.is_some() && text.as_bytes().first().copied() == dialect.quote {
                    padded_quote = padded_quote.or(Some(row));
                }
                match is_null_spelling(text) {
                    true if is_bare && !text.is_empty() => _ = null.get_or_insert_with(|| text.to_owned()),
                    true => {}
                    false => evidence.add(text, &dialect.text, utc),
                }
            }
        }
        for (row, words) in [
            (
                is_empty.iter().position(|is_empty| *is_empty),
                "has only empty fields, and is read as nulls; to drop such rows, set the option skip_empty_rows=true",
            ),
            (
                padded_quote,
                "has a space before a quote, which is then read as text; to drop them, set the option trim=true",
            ),
        ] {
            if let Some(row) = row.filter(|_| !self.warnings.iter().any(|known| known.ends_with(words))) {
                let line =
                    reader.text.line_at(rows.place(range.start + row, row_format.width).start as usize);
                self.warnings.push(format!("line {line} {words}"));
            }
        }
    }

    fn remark_on_head(&mut self, dialect: &Dialect) {
        let Head { first_fields, first_line: line, has_preamble, .. } = &*self.head;
        if *has_preamble {
            self.warnings.push(format!(
                "line {line} is read as the header, and what stands above it is skipped; to choose another line, set the option skip_lines (here {})",
                line - 1
            ));
        }
        if !dialect.trims
            && first_fields.len() > 1
            && first_fields[1..].iter().all(|field| field.starts_with(' '))
        {
            self.warnings.push(format!(
                "line {line} has a space after each delimiter, and text keeps its spaces; to drop them, set the option trim=true"
            ));
        }
    }

    pub(super) fn reading(&self, column: usize, dialect: &Dialect, usual: &Reading) -> Reading {
        self.columns[column].reading(&dialect.text, self.around, usual)
    }
}

struct Column {
    name: String,
    verdicts: Verdicts,
    /// A file, and the spelling of null that it has.
    null_spelling: Option<(String, String)>,
    /// Whether some file's numbers or dates are not spelled as usual.
    is_unusual: bool,
    /// Whether some file has values that are all hex, and whether some has others.
    spellings_of_bytes: [bool; 2],
}

/// What the samples of all files add up to.
#[derive(Default)]
pub(super) struct Sample {
    /// In the order first seen.
    columns: Vec<Column>,
    /// The names as some header has them, with their spaces.
    pub(super) untrimmed_names: HashSet<String>,
    pub(super) warnings: Vec<String>,
    /// The rows and bytes of text that were read.
    pub(super) size: (u64, u64),
}

impl Sample {
    pub(super) async fn take(files: &[StoredFile], sampling: &Sampling) -> Result<Self> {
        let mut sample = Self::default();
        let failed = |at: usize, error| name_line(error, 0).at(files[at].name());
        let open = |at: usize| async move {
            Ok::<_, Error>((
                at,
                Reader::open(&files[at], &sampling.dialect).await.map_err(|error| failed(at, error))?,
            ))
        };
        let mut readers = stream::iter(0..files.len()).map(open).buffered(FILES_AT_ONCE);
        while let Some((at, reader)) = readers.try_next().await? {
            let own = sampling.file(reader).await.map_err(|error| failed(at, error))?;
            sample.add(files[at].name(), own, sampling);
            if sample.columns.len() > MAX_COLUMNS {
                let error = Error::unsupported(format!("the files have over {MAX_COLUMNS} columns together"));
                return Err(failed(at, error).with_hint("check that each has a header"));
            }
        }
        Ok(sample)
    }

    fn add(&mut self, file: &str, own: FileSample, Sampling { dialect, is_type_given, .. }: &Sampling) {
        let (known, names) =
            (Vec::from_iter(self.names()), Vec::from_iter(own.head.names.iter().map(String::as_str)));
        let (positions, usual) =
            (positions_of(&known, &names), Reading::usual(&dialect.text, !is_type_given));
        let mut warnings = Vec::from_iter(own.warnings.iter().map(|words| format!("{file}: {words}")));
        for (at, (name, position)) in names.into_iter().zip(positions).enumerate() {
            let position = position.unwrap_or_else(|| {
                let (verdicts, spellings_of_bytes) = Default::default();
                self.columns.push(Column {
                    name: name.to_owned(),
                    verdicts,
                    null_spelling: None,
                    is_unusual: false,
                    spellings_of_bytes,
                });
                self.columns.len() - 1
            });
            let (column, evidence) = (&mut self.columns[position], &own.columns[at]);
            warnings.extend(
                (column.name != name && !is_type_given).then(|| other_spelling(file, name, &column.name)),
            );
            let verdict = evidence.verdict(&dialect.text, own.around);
            column.spellings_of_bytes[usize::from(!evidence.is_hex)] |= verdict.kind != Kind::Empty;
            column.verdicts.add(file, verdict);
            column.is_unusual |= own.reading(at, dialect, &usual) != usual;
            column.null_spelling = column
                .null_spelling
                .take()
                .or(own.null_spellings[at].clone().map(|null| (file.to_owned(), null)));
        }
        self.untrimmed_names
            .extend(own.head.first_fields.iter().filter(|_| *is_type_given && dialect.has_header()).cloned());
        self.size = (self.size.0 + own.size.0, self.size.1 + own.size.1);
        // One file stands for all that need the same cure.
        for warning in warnings {
            let cure = warning.rsplit(';').next().and_then(|cure| cure.split('(').next()).unwrap_or_default();
            if !self.warnings.iter().any(|known| known.contains(cure)) {
                self.warnings.push(warning);
            }
        }
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.columns.iter().map(|column| column.name.as_str())
    }

    pub(super) fn schema(&self, dialect: &Dialect) -> Schema {
        let field = |Column { name, verdicts, .. }: &Column| {
            let found = verdicts.data_type().filter(|_| !dialect.text.is_text_column(name));
            Field::new(name, found.unwrap_or(DataType::Utf8), true)
        };
        Schema::new(Vec::from_iter(self.columns.iter().map(field)))
    }

    /// Whether the column at `at` needs a reading of its own in each file.
    pub(super) fn is_unusual(&self, at: usize) -> bool {
        self.columns[at].is_unusual
    }

    /// Whether it has values that are all hex, and whether it has others.
    pub(super) fn spellings_of_bytes(&self, at: usize) -> [bool; 2] {
        self.columns[at].spellings_of_bytes
    }

    /// What may be amiss with reading the column at `at` as `data_type`.
    pub(super) fn warning(&self, at: usize, data_type: &DataType, is_inferred: bool) -> Option<String> {
        let Column { name, verdicts, null_spelling, .. } = &self.columns[at];
        let as_null = |(file, null)| {
            (file, format!("holds `{null}` as text; if that means null, set the option null={null}"))
        };
        let (file, words) = match verdicts.data_type() {
            Some(_) if data_type.is_numeric() => verdicts.warning(true),
            None if is_inferred => verdicts.warning(true).or(null_spelling.clone().map(as_null)),
            _ => None,
        }?;
        Some(format!("{file}: column `{name}` {words}"))
    }
}
