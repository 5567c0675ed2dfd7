//! From a reader's rows to batches, with bad rows refused or set aside.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use overhand_sdk::arrow::array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, new_null_array};
use overhand_sdk::arrow::compute::filter;
use overhand_sdk::arrow::datatypes::{DataType, Field};
use overhand_sdk::{Error, Result, ScanRequest};

use super::decoder::Table;
use super::line::AtLine;
use super::reader::Reader;
use super::rejects::Rejected;
use super::rows::{BadRow, Cell, Rows};

const BATCH_ROWS: usize = 8192;

pub(super) struct Batches {
    pub(super) table: Arc<Table>,
    pub(super) reader: Reader,
    pub(super) file: String,
    pub(super) request: ScanRequest,
    /// For each of the table's columns, its position in the file.
    pub(super) sources: Vec<Option<usize>>,
    pub(super) ready: VecDeque<RecordBatch>,
}

impl Batches {
    pub(super) async fn next(&mut self) -> Result<Option<RecordBatch>> {
        while self.ready.is_empty()
            && let Some(mut rows) = self.reader.next().await?
        {
            let (count, mut bad) = (rows.len(self.reader.head.names.len()), std::mem::take(&mut rows.bad));
            for start in (0..count).step_by(BATCH_ROWS) {
                let batch = self.convert(&rows, start..count.min(start + BATCH_ROWS), &mut bad)?;
                self.ready.push_back(batch);
            }
            self.set_aside(bad)?;
        }
        Ok(self.ready.pop_front())
    }

    fn convert(&self, rows: &Rows, range: Range<usize>, bad: &mut Vec<BadRow>) -> Result<RecordBatch> {
        let (table, shape) = (&self.table, self.reader.head.shape(&self.reader.dialect));
        // Which rows are set aside must not depend on which columns are asked for.
        let all: Vec<usize> = (0..self.sources.len()).filter(|_| table.rejects.is_some()).collect();
        let (mut columns, mut is_good) = (Vec::<ArrayRef>::new(), vec![true; range.len()]);
        for at in if table.rejects.is_some() { &all } else { &self.request.columns } {
            let (field, mut misfits) = (table.schema.field(*at), Vec::new());
            let cells = self.sources[*at].map(|source| rows.cells(shape, source, range.clone()));
            let column = match cells {
                Some(cells) => table.converters[*at](cells, &mut misfits)?,
                None => new_null_array(field.data_type(), range.len()),
            };
            if !field.is_nullable() {
                misfits = (0..range.len()).filter(|row| column.is_null(*row)).collect();
            }
            for row in misfits.into_iter().filter(|row| std::mem::take(&mut is_good[*row])) {
                let error =
                    misfit(cells.map_or(Cell::Null, |cells| cells.get(row)), field, table.is_inferred);
                bad.push(BadRow {
                    place: rows.place(range.start + row, shape.width),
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
        Ok(RecordBatch::try_new_with_options(self.request.schema.clone(), columns, &options)?)
    }

    fn set_aside(&mut self, mut bad: Vec<BadRow>) -> Result<()> {
        bad.sort_by_key(|row| row.place.start);
        if let Some(at) = bad.iter().position(|row| row.is_fatal || self.table.rejects.is_none()) {
            let BadRow { place, error, .. } = bad.swap_remove(at);
            return Err(AtLine::wrap(error, self.reader.line_at(place.start as usize)));
        }
        let Some(rejects) = &self.table.rejects else { return Ok(()) };
        let lines: Vec<u64> = bad.iter().map(|row| self.reader.line_at(row.place.start as usize)).collect();
        let rejected = bad.iter().zip(lines).map(|(BadRow { place, error, .. }, line)| Rejected {
            line,
            reason: error.message().to_owned(),
            row: &self.reader.block()[place.start as usize..place.end as usize],
        });
        self.request.metrics.add_rows_rejected(bad.len() as u64);
        rejects.note(&self.file, &rejected.collect::<Vec<_>>())
    }
}

fn misfit(cell: Cell, field: &Field, is_inferred: bool) -> Error {
    const SHOWN: usize = 40;
    let place = format!("column `{}`", field.name());
    let Some(text) = cell.text() else {
        return Error::invalid_data("the value is missing")
            .at(place)
            .with_hint("take NOT NULL out of the schema");
    };
    let shown: String = text.chars().take(SHOWN).flat_map(char::escape_debug).collect();
    let error =
        Error::invalid_data(format!("`{shown}` is not a value of type {}", field.data_type())).at(place);
    let cure = match field.data_type() {
        _ if is_inferred => {
            "the type comes from the first rows: set the option infer_rows=all, or give a schema"
        }
        DataType::Date32 | DataType::Timestamp(..) => {
            "set the option date_format, as in %d/%m/%Y, or read the column as TEXT"
        }
        _ => "give the column a wider type or TEXT, or set the option null, decimal or thousands",
    };
    error.with_hint(format!("{cure}; rejects=FILE sets bad rows aside"))
}
