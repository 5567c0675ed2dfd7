//! `count(*)` and `count(column)`.

use std::sync::Arc;

use overhand_sdk::Result;
use overhand_sdk::arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use overhand_sdk::arrow::datatypes::{DataType, Int64Type};

use super::{Accumulator, Aggregator, for_each_valid};

#[derive(Debug)]
pub(super) struct Count;

impl Aggregator for Count {
    fn accumulator(&self, _input: &[DataType]) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Counts::default()))
    }
}

#[derive(Default)]
pub(super) struct Counts(Vec<i64>);

impl Accumulator for Counts {
    fn grow(&mut self, groups: usize) {
        self.0.resize(groups, 0);
    }

    fn update(&mut self, input: &[ArrayRef], groups: &[u32]) -> Result<()> {
        match input.first().and_then(|column| column.logical_nulls()) {
            Some(nulls) => nulls.valid_indices().for_each(|row| self.0[groups[row] as usize] += 1),
            None => groups.iter().for_each(|group| self.0[*group as usize] += 1),
        }
        Ok(())
    }

    fn merge(&mut self, states: &[ArrayRef], groups: &[u32]) -> Result<()> {
        for_each_valid(states[0].as_primitive::<Int64Type>(), groups, |group, count| self.0[group] += count);
        Ok(())
    }

    fn take_states(&mut self) -> Result<Vec<ArrayRef>> {
        Ok(vec![Arc::new(Int64Array::from(std::mem::take(&mut self.0)))])
    }

    fn evaluate(&self, states: &[ArrayRef]) -> Result<ArrayRef> {
        Ok(states[0].clone())
    }

    fn memory(&self) -> usize {
        self.0.capacity() * size_of::<i64>()
    }
}
