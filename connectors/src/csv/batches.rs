//! From a reader's rows to batches, with bad rows refused or set aside.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use overhand_sdk::arrow::array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, new_null_array};
use overhand_sdk::arrow::compute::filter;
use overhand_sdk::arrow::datatypes::{DataType, Field, SchemaRef};
use overhand_sdk::size::{BATCH_BYTES, BATCH_ROWS};
use overhand_sdk::types::type_name_of;
use overhand_sdk::{Error, Result, ScanRequest};

use super::decoder::{Opened, Table};
use super::reader::Reader;
use super::rows::{BadRow, Cell, Rows};
use crate::columns::convert::{adapt_in_parts, decoded_schema};
use crate::files::rejects::Rejected;
use crate::text::excerpt;

/// What a value takes at most, beside its text.
const BYTES_PER_CELL: usize = 16;

pub(super) struct Batches {
    table: Arc<Table>,
    opened: Arc<Opened>,
    pub(super) reader: Reader,
    file: String,
    request: ScanRequest,
    /// The request's columns as the converters make them.
    decoded: SchemaRef,
    /// The rows of the reader's block, and how many of them have been converted.
    block: Option<(Rows, usize)>,
    ready: VecDeque<RecordBatch>,
}

impl Batches {
    pub(super) fn new(
        table: Arc<Table>,
        opened: Arc<Opened>,
        reader: Reader,
        file: String,
        request: ScanRequest,
    ) -> Self {
        Self {
            table,
            opened,
            reader,
            file,
            decoded: decoded_schema(&request.schema),
            request,
            block: None,
            ready: VecDeque::new(),
        }
    }

    pub(super) async fn next(&mut self) -> Result<Option<RecordBatch>> {
        // Empty fields, and columns that this file lacks, take far more as Arrow than as text.
        let batch_rows =
            (BATCH_BYTES / BYTES_PER_CELL / self.request.columns.len().max(1)).clamp(1, BATCH_ROWS);
        let width = self.reader.head.row_format(&self.reader.dialect).width;
        while self.ready.is_empty() {
            let (mut rows, start) = match self.block.take() {
                Some(block) => block,
                None => match self.reader.next().await? {
                    Some(rows) => (rows, 0),
                    None => break,
                },
            };
            let end = rows.len(width).min(start + batch_rows);
            let next = (end < rows.len(width)).then(|| rows.place(end, width).start);
            let due = rows.bad.partition_point(|bad| next.is_none_or(|next| bad.place.start < next));
            let mut bad = Vec::from_iter(rows.bad.drain(..due));
            let batch = self.convert(&rows, start..end, &mut bad)?;
            self.set_aside(bad)?;
            self.ready = match self.decoded == self.request.schema {
                true => [batch].into(),
                false => adapt_in_parts(&batch, &self.request.schema)?.into(),
            };
            self.block = next.map(|_| (rows, end));
        }
        Ok(self.ready.pop_front())
    }

    fn convert(&self, rows: &Rows, range: Range<usize>, bad: &mut Vec<BadRow>) -> Result<RecordBatch> {
        let (table, row_format) = (&self.table, self.reader.head.row_format(&self.reader.dialect));
        // Which rows are set aside must not depend on which columns are asked for.
        let all: Vec<usize> = (0..self.opened.columns.len()).filter(|_| table.rejects.is_some()).collect();
        let (mut columns, mut is_good) = (Vec::<ArrayRef>::new(), vec![true; range.len()]);
        for at in if table.rejects.is_some() { &all } else { &self.request.columns } {
            let (field, source, mut misfits) =
                (table.decoded.field(*at), &self.opened.columns[*at], Vec::new());
            let cells = source.as_ref().map(|(source, _)| rows.cells(row_format, *source, range.clone()));
            let column = match cells.zip(source.as_ref()) {
                Some((cells, (_, convert))) => convert(cells, &mut misfits)?,
                None => new_null_array(field.data_type(), range.len()),
            };
            if !field.is_nullable() {
                misfits = (0..range.len()).filter(|row| column.is_null(*row)).collect();
            }
            for row in misfits.into_iter().filter(|row| std::mem::take(&mut is_good[*row])) {
                let error =
                    misfit(cells.map_or(Cell::Null, |cells| cells.get(row)), field, table.is_inferred);
                bad.push(BadRow {
                    place: rows.place(range.start + row, row_format.width),
                    error,
                    is_fatal: false,
                });
            }
            columns.extend(self.request.columns.binary_search(at).is_ok().then_some(column));
        }
        let count = is_good.iter().filter(|is_good| **is_good).count();
        if count < range.len() {
            let is_good = BooleanArray::from(is_good);
            columns = columns.iter().map(|column| filter(column, &is_good)).collect::<Result<_, _>>()?;
        }
        let options = RecordBatchOptions::new().with_row_count(Some(count));
        Ok(RecordBatch::try_new_with_options(self.decoded.clone(), columns, &options)?)
    }

    fn set_aside(&mut self, mut bad: Vec<BadRow>) -> Result<()> {
        bad.sort_by_key(|row| row.place.start);
        if let Some(at) = bad.iter().position(|row| row.is_fatal || self.table.rejects.is_none()) {
            let BadRow { place, error, .. } = bad.swap_remove(at);
            return Err(self.reader.text.locate(error, place.start as usize));
        }
        let Some(rejects) = &self.table.rejects else { return Ok(()) };
        let lines: Vec<u64> =
            bad.iter().map(|row| self.reader.text.line_at(row.place.start as usize)).collect();
        let rejected = bad.iter().zip(lines).map(|(BadRow { place, error, .. }, line)| Rejected {
            line,
            offset: self.reader.text.offset_of(place.start as usize),
            reason: error.message().to_owned(),
            row: &self.reader.text.block[place.start as usize..place.end as usize],
        });
        self.request.metrics.add_rows_rejected(bad.len() as u64);
        rejects.note(&self.file, &rejected.collect::<Vec<_>>())
    }
}

pub(super) fn misfit(cell: Cell, field: &Field, is_inferred: bool) -> Error {
    let place = format!("column `{}`", field.name());
    let Some(text) = cell.text() else {
        return Error::invalid_data("the value is missing")
            .at(place)
            .with_hint("take NOT NULL out of the schema");
    };
    let error =
        Error::invalid_data(format!("`{}` is not a value of type {}", excerpt(&text), type_name_of(field)))
            .at(place);
    let is_dated = matches!(field.data_type(), DataType::Date32 | DataType::Timestamp(..));
    let cure = match field.data_type() {
        _ if is_inferred && is_dated => {
            "the type comes from the first rows: set the option date_format or infer_rows=all, or give a schema"
        }
        _ if is_inferred => {
            "the type comes from the first rows: set the option infer_rows=all, or give a schema"
        }
        _ if is_dated => {
            "set the option date_format, as in %d/%m/%Y, or give the column a finer type or TEXT"
        }
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView => {
            "set the option bytes=text if they are not in hex"
        }
        number if number.is_numeric() => {
            "give the column a wider type or TEXT, or set the option null, decimal or thousands"
        }
        _ => "read the column as TEXT, or set the option null",
    };
    error.with_hint(format!("{cure}; rejects=FILE sets bad rows aside"))
}
