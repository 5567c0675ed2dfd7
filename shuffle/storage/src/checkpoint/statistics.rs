//! The bounds and null counts of a part's columns, gathered as it is written.

use std::cmp::Ordering;
use std::sync::Arc;

use overhand_sdk::arrow::array::{
    Array, ArrayRef, AsArray, PrimitiveArray, RecordBatch, downcast_primitive_array,
};
use overhand_sdk::arrow::compute::{max, min};
use overhand_sdk::arrow::datatypes::{ArrowNumericType, DataType, Schema};
use overhand_sdk::{ColumnStatistics, Estimate, Result, Statistics, Value};
use overhand_shuffle_core::internal::{batch_size, canonical};

/// Longer bounds would swell the manifest.
const LONGEST_BOUND: usize = 256;

#[derive(Clone, Default)]
enum Bounds {
    #[default]
    NoValues,
    Known(Value, Value),
    Unknown,
}

impl Bounds {
    fn widen(&mut self, values: &ArrayRef) -> Result<()> {
        if values.logical_null_count() == values.len() || matches!(self, Self::Unknown) {
            return Ok(());
        }
        *self = match (std::mem::take(self), bounds_of(&canonical_if_flat(values)?)) {
            (Self::Known(least, most), Some((low, high))) => {
                let outer = |a: Value, b: Value, side| if a.compare(&b) == Some(side) { a } else { b };
                Self::Known(outer(least, low, Ordering::Less), outer(most, high, Ordering::Greater))
            }
            (_, Some((low, high))) => Self::Known(low, high),
            (_, None) => Self::Unknown,
        };
        Ok(())
    }
}

pub(super) struct Gatherer {
    rows: u64,
    bytes: u64,
    columns: Vec<(u64, Bounds)>,
}

impl Gatherer {
    pub(super) fn new(schema: &Schema) -> Self {
        Self { rows: 0, bytes: 0, columns: vec![Default::default(); schema.fields().len()] }
    }

    /// Where a column has `extremes`, only those are searched for its bounds.
    pub(super) fn add(&mut self, normalized: &[RecordBatch], extremes: Vec<Option<ArrayRef>>) -> Result<()> {
        self.rows += normalized.iter().map(RecordBatch::num_rows).sum::<usize>() as u64;
        self.bytes += normalized.iter().map(batch_size).sum::<usize>() as u64;
        for (at, ((nulls, bounds), extremes)) in self.columns.iter_mut().zip(extremes).enumerate() {
            let mut arrays = normalized.iter().map(|batch| batch.column(at));
            *nulls += arrays.clone().map(|array| array.logical_null_count() as u64).sum::<u64>();
            match extremes {
                Some(extremes) => bounds.widen(&extremes)?,
                None => arrays.try_for_each(|array| bounds.widen(array))?,
            }
        }
        Ok(())
    }

    pub(super) fn finish(&self, schema: &Schema) -> Statistics {
        let mut statistics = Statistics::default();
        (statistics.rows, statistics.bytes) = (Estimate::Exact(self.rows), Estimate::Estimated(self.bytes));
        for (field, (nulls, bounds)) in schema.fields().iter().zip(&self.columns) {
            let is_named_once =
                schema.fields().iter().filter(|other| other.name() == field.name()).count() == 1;
            // A union's nulls are in its variants, which its normalized form does not count.
            if !is_named_once || matches!(field.data_type(), DataType::Union(..)) {
                continue;
            }
            let mut figures = ColumnStatistics::default();
            figures.nulls = Estimate::Exact(*nulls);
            if let Bounds::Known(least, most) = bounds {
                (figures.min, figures.max) = (Estimate::Exact(least.clone()), Estimate::Exact(most.clone()));
            }
            statistics.columns.insert(field.name().clone(), figures);
        }
        statistics
    }
}

/// Arrow puts a NaN with its sign bit set below every number.
fn canonical_if_flat(column: &ArrayRef) -> Result<ArrayRef> {
    if column.data_type().is_floating() { canonical(column) } else { Ok(column.clone()) }
}

fn bounds_of(column: &dyn Array) -> Option<(Value, Value)> {
    downcast_primitive_array!(
        column => number_bounds(column),
        DataType::Utf8 => text_bounds(column.as_string::<i32>().iter().flatten()),
        DataType::LargeUtf8 => text_bounds(column.as_string::<i64>().iter().flatten()),
        DataType::Utf8View => text_bounds(column.as_string_view().iter().flatten()),
        _ => None
    )
}

fn number_bounds<T: ArrowNumericType>(column: &PrimitiveArray<T>) -> Option<(Value, Value)> {
    let both = PrimitiveArray::<T>::from_iter_values([min(column)?, max(column)?]);
    let both: ArrayRef = Arc::new(both.with_data_type(column.data_type().clone()));
    Value::from_array(&both, 0).zip(Value::from_array(&both, 1))
}

fn text_bounds<'a>(mut values: impl Iterator<Item = &'a str>) -> Option<(Value, Value)> {
    // Most values are told apart by their start, with no call to compare them.
    let start = |text: &str| match text.as_bytes().first_chunk() {
        Some(four) => u32::from_be_bytes(*four),
        None => text.bytes().zip([24, 16, 8]).map(|(byte, shift)| u32::from(byte) << shift).sum(),
    };
    let first = values.next()?;
    let (mut least, mut most) = ((start(first), first), (start(first), first));
    for value in values.map(|text| (start(text), text)) {
        let may_differ = |bound: &str| (value.1.len() > 4) | (value.1.len() != bound.len());
        if (value.0 < least.0) | ((value.0 == least.0) & may_differ(least.1)) {
            least = least.min(value);
        }
        if (value.0 > most.0) | ((value.0 == most.0) & may_differ(most.1)) {
            most = most.max(value);
        }
    }
    (least.1.len().max(most.1.len()) <= LONGEST_BOUND).then(|| (least.1.into(), most.1.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_bounds_are_the_plain_minimum_and_maximum() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..2000 {
            let mut text = |_| (0..random.usize(..7)).map(|_| ['\0', 'a', 'é'][random.usize(..3)]).collect();
            let values: Vec<String> = (0..5).map(&mut text).collect();
            let normalized =
                [values.iter().min(), values.iter().max()].map(|bound| Value::from(bound.unwrap().as_str()));
            assert_eq!(text_bounds(values.iter().map(String::as_str)), Some(normalized.into()));
        }
    }
}
