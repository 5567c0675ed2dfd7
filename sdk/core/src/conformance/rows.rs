//! Rows as text, counted, so that any two sets of them can be compared and a difference shown.

use std::collections::BTreeMap;

use super::fault;
use crate::Result;
use crate::arrow::array::RecordBatch;
use crate::arrow::util::display::{ArrayFormatter, FormatOptions};

#[derive(Default)]
pub(super) struct Rows(BTreeMap<String, usize>);

impl Rows {
    pub(super) fn of<'a>(batches: impl IntoIterator<Item = &'a RecordBatch>) -> Result<Self> {
        let (mut rows, options) = (Self::default(), FormatOptions::new().with_null("NULL"));
        for batch in batches {
            let columns = batch
                .columns()
                .iter()
                .map(|c| Ok((ArrayFormatter::try_new(c, &options)?, c.logical_nulls())));
            let columns: Vec<_> = columns.collect::<Result<_>>()?;
            for row in 0..batch.num_rows() {
                let cells = columns.iter().map(|(column, nulls)| match nulls {
                    Some(nulls) if nulls.is_null(row) => "NULL".to_owned(),
                    _ => format!("{:?}", column.value(row).to_string()),
                });
                *rows.0.entry(format!("({})", cells.collect::<Vec<_>>().join(", "))).or_default() += 1;
            }
        }
        Ok(rows)
    }

    pub(super) fn len(&self) -> usize {
        self.0.values().sum()
    }

    pub(super) fn are_distinct(&self) -> bool {
        self.0.len() == self.len()
    }

    /// Adds `other`, and returns a row that was in both.
    pub(super) fn absorb(&mut self, other: Self) -> Option<String> {
        let shared = other.0.keys().find(|row| self.0.contains_key(*row)).cloned();
        other.0.into_iter().for_each(|(row, count)| *self.0.entry(row).or_default() += count);
        shared
    }

    /// A row that it has more often than `other`.
    fn surplus(&self, other: &Self) -> Option<&String> {
        self.0
            .iter()
            .find(|(row, count)| **count > other.0.get(*row).copied().unwrap_or(0))
            .map(|(row, _)| row)
    }

    pub(super) fn must_be_among(&self, expected: &Self) -> Result<()> {
        match self.surplus(expected) {
            Some(row) if expected.0.contains_key(row) => Err(fault(format!("the row {row} comes too often"))),
            Some(row) => Err(fault(format!("the row {row} should not be there"))),
            None => Ok(()),
        }
    }

    pub(super) fn must_be(&self, expected: &Self) -> Result<()> {
        self.must_be_among(expected)?;
        expected.surplus(self).map_or(Ok(()), |row| Err(fault(format!("the row {row} is missing"))))
    }
}
