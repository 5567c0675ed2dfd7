//! Finding a table's columns from the first rows of its files.

use std::collections::HashMap;
use std::sync::Arc;

use overhand_sdk::arrow::array::timezone::Tz;
use overhand_sdk::arrow::datatypes::{DataType, Field, Schema};
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::{Error, Result};

use super::dialect::Dialect;
use super::infer::{Evidence, Reading};
use super::line::{AtLine, name_line};
use super::reader::Reader;
use super::rows::Cell;
use super::spelling::{DATE_FORMATS, Numbers};
use crate::StoredFile;
use crate::files::FILES_AT_ONCE;

/// Many files share the sample, but each gives at least this many rows.
const LEAST_SAMPLE_ROWS: usize = 100;

pub(super) struct Sample {
    dialect: Arc<Dialect>,
    utc: Tz,
    /// In the order first seen, each with the file that it was first seen in.
    columns: Vec<(String, String, Evidence)>,
    positions: HashMap<String, usize>,
    has_other_delimiter: bool,
    has_decimal_commas: bool,
    pub(super) warnings: Vec<String>,
    /// The rows and bytes of text that were read.
    pub(super) size: (u64, u64),
}

impl Sample {
    /// Bad rows are errors here too, unless `skips_bad_rows`.
    pub(super) async fn take(
        files: &[StoredFile],
        dialect: &Arc<Dialect>,
        skips_bad_rows: bool,
        is_typed: bool,
    ) -> Result<Self> {
        let rows = (dialect.infer_rows / files.len().max(1)).max(LEAST_SAMPLE_ROWS);
        let mut sample = Self {
            dialect: dialect.clone(),
            utc: "+00:00".parse()?,
            columns: Vec::new(),
            positions: HashMap::new(),
            has_other_delimiter: false,
            has_decimal_commas: false,
            warnings: Vec::new(),
            size: (0, 0),
        };
        let failed = |at: usize, error| name_line(error, 0).at(files[at].name());
        let open = |at: usize| async move {
            Ok::<_, Error>((at, Reader::open(&files[at], dialect).await.map_err(|error| failed(at, error))?))
        };
        let mut readers = stream::iter(0..files.len()).map(open).buffered(FILES_AT_ONCE);
        while let Some((at, reader)) = readers.try_next().await? {
            let added = sample.add(files[at].name(), reader, rows, skips_bad_rows, is_typed).await;
            added.map_err(|error| failed(at, error))?;
        }
        Ok(sample)
    }

    fn no_evidence(&self) -> Evidence {
        let usual = || DATE_FORMATS.map(String::from).to_vec();
        Evidence::new(self.dialect.date_format.clone().map_or_else(usual, |given| vec![given]))
    }

    fn position_of(&mut self, name: &str, file: &str) -> usize {
        let at = *self.positions.entry(name.to_owned()).or_insert(self.columns.len());
        if at == self.columns.len() {
            self.columns.push((name.to_owned(), file.to_owned(), self.no_evidence()));
        }
        at
    }

    async fn add(
        &mut self,
        file: &str,
        mut reader: Reader,
        mut rows_left: usize,
        skips_bad_rows: bool,
        is_typed: bool,
    ) -> Result<()> {
        let (dialect, head) = (self.dialect.clone(), reader.head.clone());
        let shape = head.shape(&dialect);
        let positions: Vec<usize> = head.names.iter().map(|name| self.position_of(name, file)).collect();
        self.has_other_delimiter |= head.delimiter != b',';
        let mut empty_line = None;
        while rows_left > 0
            && let Some(mut rows) = reader.next().await?
        {
            let count = rows.len(shape.width).min(rows_left);
            let end =
                if count < rows.len(shape.width) { rows.place(count, shape.width).start } else { u32::MAX };
            // Where most rows are bad, setting them aside would hide a title or a wrong delimiter.
            let is_hopeless = self.size.0 == 0 && rows.bad.len() > 2 * rows.len(shape.width) + 1;
            let is_refused = |bad: &super::rows::BadRow| {
                bad.place.start < end && (bad.is_fatal || is_hopeless || !skips_bad_rows)
            };
            if let Some(bad) = std::mem::take(&mut rows.bad).into_iter().find(is_refused) {
                return Err(AtLine::wrap(bad.error, reader.line_at(bad.place.start as usize)));
            }
            let columns: Vec<_> =
                (0..shape.width).map(|column| rows.cells(shape, column, 0..count)).collect();
            for (cells, at) in columns.iter().zip(&positions) {
                (0..count)
                    .for_each(|row| self.columns[*at].2.add(cells.get(row), dialect.numbers, &self.utc));
            }
            let empty = (0..count)
                .find(|row| shape.width > 1 && columns.iter().all(|cells| cells.get(*row) == Cell::Null));
            empty_line =
                empty_line.or(empty.map(|row| reader.line_at(rows.place(row, shape.width).start as usize)));
            self.size.0 += rows.len(shape.width) as u64;
            rows_left -= count;
        }
        self.size.1 += reader.bytes_used();
        self.find_decimal_commas();
        if dialect.header.is_none() && !is_typed {
            self.check_header(&head.first_fields, &positions)?;
        }
        let mut warn = |words: String| {
            let cure = words.rsplit(';').next().unwrap_or_default();
            if !self.warnings.iter().any(|known| known.ends_with(cure)) {
                self.warnings.push(format!("{file}: {words}"));
            }
        };
        if let Some(line) = empty_line {
            warn(format!(
                "line {line} has only empty fields, and is read as nulls; to drop such rows, set the option skip_empty_rows=true"
            ));
        }
        if !dialect.trims
            && shape.width > 1
            && head.first_fields[1..].iter().all(|field| field.starts_with(' '))
        {
            warn("line 1 has a space after each delimiter, and text keeps its spaces; to drop them, set the option trim=true".into());
        }
        Ok(())
    }

    /// Taking a row or a title for the header would silently lose that row, or every column's type.
    fn check_header(&self, first: &[String], positions: &[usize]) -> Result<()> {
        let filled = first.iter().zip(positions).filter(|(field, _)| !field.trim().is_empty());
        let typed = filled
            .map(|(field, at)| (field, &self.columns[*at].2))
            .filter(|(_, column)| self.type_of(column).is_some());
        let mut typed = typed.peekable();
        let stays_typed = |(field, column): (&String, &Evidence)| {
            let mut column = column.clone();
            column.add(Cell::Bare(field.as_bytes()), self.dialect.numbers, &self.utc);
            self.type_of(&column).is_some()
        };
        if typed.peek().is_some() && typed.all(stays_typed) {
            return Err(Error::invalid_data("the first line looks like a row of values, not a header")
                .at("line 1")
                .with_hint("set the option header=false, or header=true if it is one"));
        }
        if first.len() > 1 && first[1..].iter().all(|field| field.trim().is_empty()) {
            return Err(Error::invalid_data("the first line looks like a title, not a header").at("line 1").with_hint(
                "set the option skip_lines to the number of lines above the header, or header=true if it is one",
            ));
        }
        Ok(())
    }

    /// Between commas, `"1,5"` may as well be a list.
    fn find_decimal_commas(&mut self) {
        self.has_decimal_commas = self.dialect.numbers.is_none()
            && self.has_other_delimiter
            && self.columns.iter().any(|(.., column)| column.proves_decimal_comma());
    }

    fn type_of(&self, column: &Evidence) -> Option<DataType> {
        column.data_type(self.has_decimal_commas, self.dialect.date_format.is_some())
    }

    pub(super) fn schema(&self) -> Schema {
        let field = |(name, _, column): &(String, _, _)| {
            Field::new(name, self.type_of(column).unwrap_or(DataType::Utf8), true)
        };
        Schema::new(self.columns.iter().map(field).collect::<Vec<_>>())
    }

    /// What may be amiss with the columns that are left as text.
    pub(super) fn doubts(&self) -> impl Iterator<Item = String> {
        let as_text = self.columns.iter().filter(|(.., column)| self.type_of(column).is_none());
        as_text
            .filter_map(|(name, file, column)| Some(format!("{file}: column `{name}` {}", column.doubt()?)))
    }

    /// How to read the column that the files call `name`.
    pub(super) fn reading(&self, name: &str, is_inferred: bool) -> Reading {
        let found = self.positions.get(name).and_then(|at| self.columns[*at].2.date_format(false));
        let usual = if self.has_decimal_commas { Numbers::COMMA } else { Numbers::POINT };
        Reading {
            numbers: self.dialect.numbers.unwrap_or(usual),
            date_format: self.dialect.date_format.as_ref().or(found).cloned(),
            is_inferred,
        }
    }
}
