//! `min` and `max`.

use std::cmp::Ordering;
use std::mem::take;
use std::sync::Arc;

use overhand_sdk::Result;
use overhand_sdk::arrow::array::{
    Array, ArrayRef, ArrowNativeTypeOp, AsArray, PrimitiveArray, downcast_primitive, new_null_array,
};
use overhand_sdk::arrow::datatypes::{ArrowPrimitiveType, DataType};
use overhand_sdk::arrow::row::{RowConverter, SortField};

use super::{Accumulator, Aggregator, for_each_valid};
use crate::keys::canonical;

/// Keeps the value that is ordered so against all others.
#[derive(Debug)]
pub(super) struct Extreme(pub(super) Ordering);

impl Aggregator for Extreme {
    fn picks_a_value(&self) -> bool {
        true
    }

    fn accumulator(&self, input: &[DataType]) -> Result<Box<dyn Accumulator>> {
        let (wins, data_type) = (self.0, &input[0]);
        macro_rules! numbers {
            ($t:ty) => {
                Ok(Box::new(Numbers::<$t> { wins, data_type: data_type.clone(), best: Vec::new() }))
            };
        }
        downcast_primitive! {
            data_type => (numbers),
            _ => Ok(Box::new(Encoded {
                wins,
                data_type: data_type.clone(),
                converter: RowConverter::new(vec![SortField::new(data_type.clone())])?,
                best: Vec::new(),
                bytes: 0,
            })),
        }
    }
}

/// The state of an extreme is its result.
macro_rules! state_is_result {
    () => {
        fn merge(&mut self, states: &[ArrayRef], groups: &[u32]) -> Result<()> {
            self.update(states, groups)
        }

        fn evaluate(&self, states: &[ArrayRef]) -> Result<ArrayRef> {
            Ok(states[0].clone())
        }

        fn grow(&mut self, groups: usize) {
            self.best.resize(groups, None);
        }
    };
}

struct Numbers<T: ArrowPrimitiveType> {
    wins: Ordering,
    data_type: DataType,
    best: Vec<Option<T::Native>>,
}

impl<T: ArrowPrimitiveType> Accumulator for Numbers<T> {
    state_is_result!();

    fn update(&mut self, input: &[ArrayRef], groups: &[u32]) -> Result<()> {
        for_each_valid(canonical(&input[0])?.as_primitive::<T>(), groups, |group, value| {
            if self.best[group].is_none_or(|best| value.compare(best) == self.wins) {
                self.best[group] = Some(value);
            }
        });
        Ok(())
    }

    fn take_states(&mut self) -> Result<Vec<ArrayRef>> {
        let best: PrimitiveArray<T> = take(&mut self.best).into_iter().collect();
        Ok(vec![Arc::new(best.with_data_type(self.data_type.clone()))])
    }

    fn memory(&self) -> usize {
        self.best.capacity() * size_of::<Option<T::Native>>()
    }
}

/// Any other type, as bytes that compare as the values do.
struct Encoded {
    wins: Ordering,
    data_type: DataType,
    converter: RowConverter,
    best: Vec<Option<Box<[u8]>>>,
    bytes: usize,
}

impl Accumulator for Encoded {
    state_is_result!();

    fn update(&mut self, input: &[ArrayRef], groups: &[u32]) -> Result<()> {
        let nulls = input[0].logical_nulls();
        let values = self.converter.convert_columns(&[canonical(&input[0])?])?;
        for (row, (value, group)) in values.iter().zip(groups).enumerate() {
            let (value, best) = (value.data(), &mut self.best[*group as usize]);
            let is_valid = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
            if is_valid && best.as_deref().is_none_or(|best| value.cmp(best) == self.wins) {
                self.bytes += value.len();
                self.bytes -= best.replace(value.into()).map_or(0, |beaten| beaten.len());
            }
        }
        Ok(())
    }

    fn take_states(&mut self) -> Result<Vec<ArrayRef>> {
        let (best, parser) = (take(&mut self.best), self.converter.parser());
        self.bytes = 0;
        let null = self.converter.convert_columns(&[new_null_array(&self.data_type, 1)])?;
        let rows = best.iter().map(|best| best.as_ref().map_or(null.row(0), |bytes| parser.parse(bytes)));
        Ok(self.converter.convert_rows(rows)?)
    }

    fn memory(&self) -> usize {
        self.best.capacity() * 2 * size_of::<Box<[u8]>>() + self.bytes
    }
}
