//! The tests that rows must pass, and whether each pays. The caller filters again, so any may be left out.

use std::collections::BTreeMap;
use std::sync::Arc;

use overhand_sdk::arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array, new_null_array};
use overhand_sdk::arrow::buffer::BooleanBuffer;
use overhand_sdk::arrow::datatypes::{Field, Schema, SchemaRef};
use overhand_sdk::{Expr, Predicate, Result, RuntimeFilter};

use super::column::{Column, Decoded};
use crate::parquet::row_group::Wanted;

/// It costs more to pick this share of the rows than to decode them all.
const MOST_PASSING: f64 = 0.8;
/// A test that lets that many pass is tried again after so many windows, since the rows may be in order.
const RESTING_WINDOWS: usize = 8;

pub(super) struct Term {
    test: Test,
    /// Positions among the wanted columns.
    columns: Vec<usize>,
    rows_tested: usize,
    share_passing: f64,
    resting: usize,
    /// For each entry of its column's dictionary, and then for null.
    verdicts: Option<Vec<bool>>,
}

enum Test {
    Planned(Predicate, SchemaRef),
    Runtime(RuntimeFilter),
}

impl Test {
    fn passes(&self, columns: Vec<ArrayRef>) -> Result<BooleanBuffer> {
        match self {
            Self::Runtime(filter) => filter.test(&columns[0]),
            Self::Planned(predicate, schema) => {
                let (truths, nulls) =
                    predicate.evaluate(&RecordBatch::try_new(schema.clone(), columns)?)?.into_parts();
                Ok(nulls.map_or_else(|| truths.clone(), |nulls| &truths & nulls.inner()))
            }
        }
    }
}

impl Term {
    /// Those on columns that the file holds as the table has them.
    pub(super) fn all(wanted: &Wanted) -> Vec<Self> {
        let footer = &wanted.footer;
        let find = |name: &str| -> Option<(usize, Field)> {
            let (field, root) =
                (wanted.tests.columns.field_with_name(name).ok()?, footer.schema.index_of(name).ok()?);
            let is_alike = footer.reader.schema().field(root).data_type() == field.data_type();
            Some((
                wanted.roots.binary_search(&root).ok().filter(|_| is_alike)?,
                field.clone().with_nullable(true),
            ))
        };
        let mut by_columns = BTreeMap::<Vec<&str>, Vec<Expr>>::new();
        for filter in &wanted.filters {
            by_columns.entry(filter.columns().into_iter().collect()).or_default().push(filter.clone());
        }
        let planned =
            by_columns.into_iter().filter(|(names, _)| !names.is_empty()).filter_map(|(names, filters)| {
                let (columns, fields): (Vec<_>, Vec<_>) =
                    names.into_iter().map(find).collect::<Option<_>>()?;
                let schema = Arc::new(Schema::new(fields));
                Some((Test::Planned(Predicate::new(Expr::And(filters), &schema).ok()?, schema), columns))
            });
        let runtime = wanted.tests.runtime.iter();
        let runtime =
            runtime.filter_map(|own| Some((Test::Runtime(own.clone()), vec![find(own.column())?.0])));
        let term = |(test, columns)| Self {
            test,
            columns,
            rows_tested: 0,
            share_passing: 0.0,
            resting: 0,
            verdicts: None,
        };
        planned.chain(runtime).map(term).collect()
    }

    pub(super) fn columns(&self) -> &[usize] {
        &self.columns
    }

    /// Of the rows that it last saw.
    pub(super) fn share_passing(&self) -> f64 {
        self.share_passing
    }

    /// Call it once for each window.
    pub(super) fn is_due(&mut self) -> bool {
        self.resting = self.resting.saturating_sub(1);
        self.resting == 0
    }

    /// The places of those rows of `inputs` that pass. `None` to keep them all.
    pub(super) fn rows_to_keep(
        &mut self,
        columns: &[Column],
        inputs: Vec<(usize, Decoded)>,
    ) -> Result<Option<UInt32Array>> {
        let passes = match &inputs[..] {
            [(at, Decoded::Codes(codes))]
                if self.rows_tested + codes.len() >= columns[*at].dictionary_len() =>
            {
                self.codes_passing(columns[*at].entries()?, codes)
            }
            _ => {
                let values = inputs.into_iter().map(|(at, decoded)| columns[at].values(decoded));
                self.test.passes(values.collect::<Result<_>>()?)
            }
        };
        // A test may fail on a value that no wanted row has. If one has it, the caller meets the error too.
        let Ok(passes) = passes else {
            self.resting = usize::MAX;
            return Ok(None);
        };
        let count = passes.count_set_bits();
        (self.rows_tested, self.share_passing) =
            (self.rows_tested + passes.len(), count as f64 / passes.len() as f64);
        if self.share_passing > MOST_PASSING {
            self.resting = RESTING_WINDOWS;
            return Ok(None);
        }
        let mut kept = Vec::with_capacity(count);
        kept.extend(passes.set_indices_u32());
        Ok(Some(kept.into()))
    }

    fn codes_passing(&mut self, entries: &ArrayRef, codes: &UInt32Array) -> Result<BooleanBuffer> {
        let verdicts = match &mut self.verdicts {
            Some(verdicts) => verdicts,
            none => {
                let null = self.test.passes(vec![new_null_array(entries.data_type(), 1)])?;
                none.insert(self.test.passes(vec![entries.clone()])?.iter().chain(&null).collect())
            }
        };
        let (verdicts, numbers) = (&verdicts[..], &codes.values()[..]);
        let passes = BooleanBuffer::collect_bool(numbers.len(), |row| verdicts[numbers[row] as usize]);
        Ok(match codes.nulls() {
            None => passes,
            Some(nulls) if verdicts[entries.len()] => &passes | &!nulls.inner(),
            Some(nulls) => &passes & nulls.inner(),
        })
    }
}
