//! Accumulators that work in another type than that of their result.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, BooleanArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{
    DataType, Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type, DecimalType, Field, FieldRef,
    Float64Type, Int64Type, UInt64Type, i256,
};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};

use super::arithmetic::has_max_precision;
use super::functions::{overflow, within_precision};

pub(super) const WIDE: DataType = DataType::Decimal128(38, 0);
const WIDER: DataType = DataType::Decimal256(76, 0);

/// The type that a result of this one is computed in. A decimal keeps its digits, whatever its scale.
fn working_type(result: &DataType) -> DataType {
    match result {
        DataType::Decimal128(..) if has_max_precision(result) => WIDER,
        DataType::Decimal256(..) => WIDER,
        float if float.is_floating() => DataType::Int64,
        _ => WIDE,
    }
}

pub(super) fn working_field(result: &FieldRef) -> FieldRef {
    Arc::new(Field::new(result.name(), working_type(result.data_type()), true))
}

/// Turns a double's bits into an integer of the same order, and back.
fn flip(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

fn mapped<I: ArrowPrimitiveType, O: ArrowPrimitiveType>(
    values: &dyn Array,
    to: &DataType,
    change: impl Fn(I::Native) -> O::Native,
) -> ArrayRef {
    Arc::new(values.as_primitive::<I>().unary::<_, O>(change).with_data_type(to.clone()))
}

fn retyped<T: ArrowPrimitiveType>(values: &dyn Array, to: &DataType) -> ArrayRef {
    Arc::new(values.as_primitive::<T>().clone().with_data_type(to.clone()))
}

/// `None` if a total does not fit.
fn narrowed<I: ArrowPrimitiveType, O: ArrowPrimitiveType>(
    totals: &dyn Array,
    to: &DataType,
    narrow: impl Fn(I::Native) -> Option<O::Native>,
) -> Option<ArrayRef> {
    let totals = totals.as_primitive::<I>().try_unary::<_, O, _>(|total| narrow(total).ok_or(()));
    Some(Arc::new(totals.ok()?.with_data_type(to.clone())))
}

/// Gives `inner` its values in the working type of `result`.
#[derive(Debug)]
pub(super) struct Converted<A> {
    pub(super) inner: A,
    pub(super) result: DataType,
}

impl<A> Converted<A> {
    fn enter(&self, arguments: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        let to = &working_type(&self.result);
        let one = |values: &ArrayRef| {
            Ok(match values.data_type() {
                DataType::UInt64 => mapped::<UInt64Type, Decimal128Type>(values, to, i128::from),
                DataType::Decimal32(..) => mapped::<Decimal32Type, Decimal128Type>(values, to, i128::from),
                DataType::Decimal64(..) => mapped::<Decimal64Type, Decimal128Type>(values, to, i128::from),
                DataType::Decimal128(..) if *to == WIDE => retyped::<Decimal128Type>(values, to),
                DataType::Decimal128(..) => {
                    mapped::<Decimal128Type, Decimal256Type>(values, to, i256::from_i128)
                }
                DataType::Decimal256(..) => retyped::<Decimal256Type>(values, to),
                float if float.is_floating() => {
                    mapped::<Float64Type, Int64Type>(&cast(values, &DataType::Float64)?, to, |x| {
                        flip(x.to_bits() as i64)
                    })
                }
                _ => mapped::<Int64Type, Decimal128Type>(&cast(values, &DataType::Int64)?, to, i128::from),
            })
        };
        arguments.iter().map(one).collect()
    }

    fn leave(&self, totals: &ArrayRef) -> Result<ArrayRef> {
        type Wide = Decimal128Type;
        let to = &self.result;
        let results = match to {
            DataType::UInt64 => narrowed::<Wide, UInt64Type>(totals, to, |total| total.try_into().ok()),
            DataType::Decimal32(..) => {
                narrowed::<Wide, Decimal32Type>(totals, to, |total| total.try_into().ok())
            }
            DataType::Decimal64(..) => {
                narrowed::<Wide, Decimal64Type>(totals, to, |total| total.try_into().ok())
            }
            DataType::Decimal128(..) if *totals.data_type() == WIDE => Some(retyped::<Wide>(totals, to)),
            DataType::Decimal128(..) => narrowed::<Decimal256Type, Wide>(totals, to, i256::to_i128),
            DataType::Decimal256(..) => Some(retyped::<Decimal256Type>(totals, to)),
            float if float.is_floating() => {
                let number = |key| f64::from_bits(flip(key) as u64);
                Some(mapped::<Int64Type, Float64Type>(totals, &DataType::Float64, number))
            }
            _ => narrowed::<Wide, Int64Type>(totals, &DataType::Int64, |total| total.try_into().ok()),
        };
        within_precision(&cast(&results.ok_or_else(|| overflow("a sum", to))?, to)?, "a sum")
    }
}

impl Accumulator for Converted<Box<dyn Accumulator>> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.inner.update_batch(&self.enter(values)?)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.inner.retract_batch(&self.enter(values)?)
    }

    fn supports_retract_batch(&self) -> bool {
        self.inner.supports_retract_batch()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let total = self.inner.evaluate()?;
        // A window asks for each row, so the usual totals do not go through arrays.
        match (&total, &self.result) {
            (ScalarValue::Decimal128(Some(total), ..), DataType::Decimal128(digits, scale))
                if Decimal128Type::is_valid_decimal_precision(*total, *digits) =>
            {
                Ok(ScalarValue::Decimal128(Some(*total), *digits, *scale))
            }
            (ScalarValue::Decimal128(Some(total), ..), DataType::Int64) if i64::try_from(*total).is_ok() => {
                Ok(ScalarValue::from(*total as i64))
            }
            _ => ScalarValue::try_from_array(&self.leave(&total.to_array()?)?, 0),
        }
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.inner.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.inner.merge_batch(states)
    }

    fn size(&self) -> usize {
        self.inner.size()
    }
}

impl GroupsAccumulator for Converted<Box<dyn GroupsAccumulator>> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.inner.update_batch(&self.enter(values)?, groups, filter, count)
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        self.inner.convert_to_state(&self.enter(values)?, filter)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let totals = self.inner.evaluate(emit_to)?;
        self.leave(&totals)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        self.inner.state(emit_to)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.inner.merge_batch(states, groups, count)
    }

    fn size(&self) -> usize {
        self.inner.size()
    }
}

/// `sum(DISTINCT …)` over a moving frame, which DataFusion has for no wide type.
#[derive(Debug, Default)]
pub(super) struct SlidingDistinctSum {
    copies: HashMap<i128, usize>,
    total: i128,
}

impl SlidingDistinctSum {
    fn values(arguments: &[ArrayRef]) -> impl Iterator<Item = i128> {
        arguments.iter().flat_map(|values| values.as_primitive::<Decimal128Type>()).flatten()
    }
}

impl Accumulator for SlidingDistinctSum {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        for value in Self::values(arguments) {
            if *self.copies.entry(value).and_modify(|copies| *copies += 1).or_insert(1) == 1 {
                self.total += value;
            }
        }
        Ok(())
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        for value in Self::values(arguments) {
            if *self.copies.entry(value).and_modify(|copies| *copies -= 1).or_default() == 0 {
                self.copies.remove(&value);
                self.total -= value;
            }
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::new_primitive::<Decimal128Type>((!self.copies.is_empty()).then_some(self.total), &WIDE)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window's frame has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window's frame has no partial state")
    }

    fn size(&self) -> usize {
        self.copies.capacity() * size_of::<(i128, usize)>()
    }
}
