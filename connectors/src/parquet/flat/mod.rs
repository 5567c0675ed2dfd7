//! Our own decoder, for columns that are not nested and have the usual encodings.
//!
//! The crate decodes every row, or skips them in runs. This one goes straight to the rows that have passed the tests
//! so far, and tests a dictionary's entries in place of its rows. The crate still finds and decompresses the pages.

mod column;
mod deltas;
mod page;
mod plain;
mod rows;
mod runs;
mod short_texts;
mod terms;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use overhand_sdk::Result;
use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::size::BATCH_ROWS;

use self::column::{Column, Decoded};
use self::rows::Rows;
use self::terms::Term;
use super::meter::Metered;
use super::row_group::Wanted;

/// The first rows are few, because they only show which tests pay.
const FIRST_WINDOW_ROWS: u32 = 1024;
/// Several batches' rows are tested at once, so that those that pass still make a batch of some size.
const BATCHES_PER_WINDOW: u32 = 4;

pub(super) struct FlatReader {
    meter: Metered,
    schema: SchemaRef,
    columns: Vec<Column>,
    terms: Vec<Term>,
    batch_rows: u32,
    next_window_rows: u32,
    /// What the page index has not ruled out, and no window has covered yet.
    stretches: VecDeque<Range<u32>>,
    /// The rows of the current window that have passed and are yet to be given.
    passed: Rows,
    /// Their values, in the columns that have been tested.
    tested: Vec<Option<Decoded>>,
}

impl FlatReader {
    pub(super) fn can_read(wanted: &Wanted) -> bool {
        let (footer, group) = (&wanted.footer, wanted.metadata());
        let is_flat = |root: &usize| {
            let (leaves, field) = (footer.leaves_of(*root), footer.reader.schema().field(*root));
            leaves.len() == 1
                && group.column(leaves.start).num_values() == group.num_rows()
                && Column::can_read(group.column(leaves.start), field.data_type())
        };
        u32::try_from(group.num_rows()).is_ok()
            && footer.calendar.is_gregorian()
            && !wanted.roots.is_empty()
            && wanted.roots.iter().all(is_flat)
    }

    /// `wanted` must be such that it [can](Self::can_read).
    pub(super) fn new(meter: &Metered, wanted: &Wanted, batch_rows: usize) -> Result<Self> {
        let (footer, group) = (&wanted.footer, wanted.metadata());
        let schema = Arc::new(footer.reader.schema().project(&wanted.roots)?);
        let columns = wanted.roots.iter().zip(schema.fields()).map(|(root, field)| {
            Column::new(meter, group.column(footer.leaves_of(*root).start), field.data_type())
        });
        let end = wanted.limit.map_or(usize::MAX, |limit| limit.saturating_add(wanted.first_row));
        let end = end.min(group.num_rows() as usize) as u32;
        let within = |stretch: Range<u32>| stretch.start..stretch.end.min(end);
        Ok(Self {
            meter: meter.clone(),
            columns: columns.collect::<Result<_>>()?,
            schema,
            terms: if wanted.is_band { Vec::new() } else { Term::all(wanted) },
            batch_rows: batch_rows as u32,
            next_window_rows: FIRST_WINDOW_ROWS,
            stretches: stretches(wanted).into_iter().map(within).filter(|own| !own.is_empty()).collect(),
            passed: Rows::All(0..0),
            tested: Vec::new(),
        })
    }

    /// The first row that has been neither given nor ruled out, also after an error.
    pub(super) fn position(&self) -> Option<usize> {
        self.passed.first().or(self.stretches.front().map(|own| own.start)).map(|row| row as usize)
    }

    pub(super) fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while self.passed.len() == 0 {
            let Some(window) = self.next_window() else { return Ok(None) };
            self.meter.next_batch();
            self.test(window)?;
        }
        let count = self.passed.len().div_ceil(self.passed.len().div_ceil(self.batch_rows as usize));
        let (rows, rest) = self.passed.split_at(count);
        let columns = self.columns.iter_mut().zip(&mut self.tested).map(|(column, tested)| {
            let decoded = match tested {
                Some(tested) => tested.take_first(count),
                None => column.read(&rows)?,
            };
            column.values(decoded)
        });
        let batch = RecordBatch::try_new(self.schema.clone(), columns.collect::<Result<_>>()?)?;
        self.passed = rest;
        Ok(Some(batch))
    }

    fn next_window(&mut self) -> Option<Range<u32>> {
        // Smaller batches mean large values.
        let rows = match self.terms.is_empty() || self.batch_rows < BATCH_ROWS as u32 {
            true => self.batch_rows,
            false => std::mem::replace(&mut self.next_window_rows, BATCHES_PER_WINDOW * self.batch_rows),
        };
        let stretch = self.stretches.pop_front()?;
        let end = stretch.end.min(stretch.start.saturating_add(rows));
        if end < stretch.end {
            self.stretches.push_front(end..stretch.end);
        }
        Some(stretch.start..end)
    }

    fn test(&mut self, window: Range<u32>) -> Result<()> {
        (self.passed, self.tested) = (Rows::All(window), vec![None; self.columns.len()]);
        self.terms.sort_by(|a, b| a.share_passing().total_cmp(&b.share_passing()));
        for term in &mut self.terms {
            if self.passed.len() == 0 || !term.is_due() {
                continue;
            }
            let mut inputs = Vec::new();
            for &at in term.columns() {
                let decoded =
                    self.tested[at].take().map_or_else(|| self.columns[at].read(&self.passed), Ok)?;
                inputs.push((at, self.tested[at].insert(decoded).clone()));
            }
            if let Some(kept) = term.rows_to_keep(&self.columns, inputs)? {
                self.passed = self.passed.only(kept.values());
                for tested in self.tested.iter_mut().flatten() {
                    *tested = tested.only(&kept)?;
                }
            }
        }
        Ok(())
    }
}

fn stretches(wanted: &Wanted) -> Vec<Range<u32>> {
    let Some(selection) = wanted.selection() else {
        return Vec::from_iter(std::iter::once(0..u32::MAX));
    };
    let mut end = 0;
    let stretches = selection.iter().filter_map(|selector| {
        let start = end;
        end += selector.row_count as u32;
        (!selector.skip).then_some(start..end)
    });
    stretches.collect()
}
