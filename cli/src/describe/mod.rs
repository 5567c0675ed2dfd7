//! `overhand describe`: what each column holds, from one pass in bounded memory.

mod sketch;

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::quality::FixedState;
use indicatif::HumanCount;
use overhand_sdk::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use overhand_sdk::arrow::compute::{cast, filter, is_not_null};
use overhand_sdk::arrow::datatypes::{DataType, FieldRef, Float64Type, Schema};
use overhand_sdk::arrow::row::{OwnedRow, RowConverter, SortField};
use overhand_sdk::types::type_name_of;
use overhand_sdk::{Result, numeric_text};
use overhand_shuffle::internal::canonical;

use self::sketch::{Distinct, Reservoir};
use crate::terminal::{self, cells, counted};

/// With so many values in a sketch, a distinct count has a standard error under 1%.
const MAX_SKETCH: usize = 16_384;
/// Of all columns together.
const MAX_VALUES_KEPT: usize = 2 << 20;
const HEAD: [&str; 7] = ["column", "type", "nulls", "min", "max", "distinct", "histogram"];

pub(crate) struct Profile {
    rows: u64,
    columns: Vec<ColumnProfile>,
}

struct ColumnProfile {
    field: FieldRef,
    /// Without dictionary or run-end encoding.
    decoded: DataType,
    /// `None` for a type whose values cannot be compared.
    converter: Option<RowConverter>,
    nulls: u64,
    bounds: Option<[OwnedRow; 2]>,
    distinct: Distinct,
    numbers: Reservoir,
}

impl Profile {
    pub(crate) fn new(schema: &Schema) -> Self {
        let capacity = (MAX_VALUES_KEPT / schema.fields().len().max(1)).clamp(64, MAX_SKETCH);
        let column = |field: &FieldRef| {
            let decoded = decoded(field.data_type());
            ColumnProfile {
                field: field.clone(),
                converter: RowConverter::new(vec![SortField::new(decoded.clone())]).ok(),
                decoded,
                nulls: 0,
                bounds: None,
                distinct: Distinct::new(capacity),
                numbers: Reservoir::new(capacity),
            }
        };
        Self { rows: 0, columns: schema.fields().iter().map(column).collect() }
    }

    pub(crate) fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        self.rows += batch.num_rows() as u64;
        self.columns.iter_mut().zip(batch.columns()).try_for_each(|(column, values)| column.add(values))
    }

    pub(crate) fn print(&self) -> Result<()> {
        let lines = self.columns.iter().map(|column| column.line(self.rows)).collect::<Result<Vec<_>>>()?;
        let column = |at: usize| {
            Arc::new(StringArray::from_iter_values(lines.iter().map(|line| &line[at]))) as ArrayRef
        };
        let table = RecordBatch::try_from_iter(HEAD.into_iter().zip((0..HEAD.len()).map(column)))?;
        terminal::text(&format!(
            "{}, {}\n",
            counted(self.rows, "row"),
            counted(lines.len() as u64, "column")
        ))?;
        terminal::squeezed_table(&table)
    }
}

fn decoded(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Dictionary(_, values) => decoded(values),
        DataType::RunEndEncoded(_, values) => decoded(values.data_type()),
        other => other.clone(),
    }
}

impl ColumnProfile {
    /// Whether its values lie on a line.
    fn is_continuous(&self) -> bool {
        self.decoded.is_numeric()
            || (self.decoded.is_temporal() && !matches!(self.decoded, DataType::Interval(_)))
    }

    fn add(&mut self, values: &ArrayRef) -> Result<()> {
        self.nulls += values.logical_null_count() as u64;
        let Some(converter) = &self.converter else { return Ok(()) };
        let values = cast(values, &self.decoded)?;
        let values = canonical(&filter(&values, &is_not_null(&values)?)?)?;
        let rows = converter.convert_columns(std::slice::from_ref(&values))?;
        rows.iter().for_each(|row| self.distinct.add(FixedState::default().hash_one(row.data())));
        let all = || rows.iter().chain(self.bounds.iter().flatten().map(OwnedRow::row));
        self.bounds = all().min().zip(all().max()).map(|(min, max)| [min.owned(), max.owned()]);
        if self.is_continuous() {
            let values = if self.decoded.is_temporal() { cast(&values, &DataType::Int64)? } else { values };
            let numbers = cast(&values, &DataType::Float64)?;
            numbers
                .as_primitive::<Float64Type>()
                .iter()
                .flatten()
                .for_each(|number| self.numbers.add(number));
        }
        Ok(())
    }

    fn line(&self, rows: u64) -> Result<[String; HEAD.len()]> {
        let has_order = !self.decoded.is_nested() && numeric_text::refuse(&self.field).is_ok();
        let mut bounds = match (&self.converter, &self.bounds) {
            (Some(converter), Some(bounds)) if has_order => {
                cells(&self.field, &converter.convert_rows(bounds.iter().map(OwnedRow::row))?[0])?
            }
            _ => Vec::new(),
        };
        let count = HumanCount(self.distinct.count().min(rows - self.nulls));
        let distinct = match (&self.converter, self.distinct.is_exact()) {
            (None, _) => String::new(),
            (_, true) => count.to_string(),
            (_, false) => format!("~{count}"),
        };
        let histogram =
            if self.is_continuous() { self.numbers.histogram() } else { self.distinct.histogram() };
        let (max, min) = (bounds.pop().unwrap_or_default(), bounds.pop().unwrap_or_default());
        let nulls = HumanCount(self.nulls).to_string();
        Ok([self.field.name().clone(), type_name_of(&self.field), nulls, min, max, distinct, histogram])
    }
}
