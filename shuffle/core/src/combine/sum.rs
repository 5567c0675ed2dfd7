//! `sum` and `avg`.
//!
//! Exact numbers are summed in a type so wide that only the final result can overflow. Whether a
//! job fails therefore does not depend on the order of its rows.

use std::mem::take;
use std::sync::Arc;

use overhand_sdk::arrow::array::{Array, ArrayRef, AsArray, Decimal256Array, Float64Array, PrimitiveArray};
use overhand_sdk::arrow::buffer::NullBuffer;
use overhand_sdk::arrow::compute::{binary, cast};
use overhand_sdk::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Decimal256Type, Float64Type, Int64Type, i256,
};
use overhand_sdk::{Error, ErrorKind, Result};

use super::count::Counts;
use super::{Accumulator, Aggregator, for_each_valid};

#[derive(Debug)]
pub(super) struct Sum;

#[derive(Debug)]
pub(super) struct Avg;

impl Aggregator for Sum {
    fn accumulator(&self, input: &[DataType]) -> Result<Box<dyn Accumulator>> {
        let input = &input[0];
        let result = match decimal_size(input) {
            Some((digits, scale)) => decimal_like(input, digits.saturating_add(10), scale),
            None if input.is_floating() || input.is_null() => DataType::Float64,
            None if *input == DataType::UInt64 => DataType::UInt64,
            None if input.is_integer() => DataType::Int64,
            None => {
                return Err(Error::invalid_argument(format!(
                    "{} is not a number",
                    overhand_sdk::type_name(input)
                ))
                .with_hint("give the column a numeric type"));
            }
        };
        Ok(match decimal_size(input).unwrap_or((20, 0)) {
            _ if result == DataType::Float64 => Sums::<Float64Type>::boxed(DataType::Float64, result),
            (..=20, scale) if !matches!(input, DataType::Decimal256(..)) => {
                Sums::<Decimal128Type>::boxed(DataType::Decimal128(38, scale), result)
            }
            (_, scale) => Sums::<Decimal256Type>::boxed(DataType::Decimal256(76, scale), result),
        })
    }
}

impl Aggregator for Avg {
    fn accumulator(&self, input: &[DataType]) -> Result<Box<dyn Accumulator>> {
        let result = decimal_size(&input[0]).map_or(DataType::Float64, |(digits, scale)| {
            decimal_like(&input[0], digits.saturating_add(4), scale.saturating_add(4))
        });
        Ok(Box::new(Means { sums: Sum.accumulator(input)?, counts: Counts::default(), result }))
    }
}

fn decimal_size(data_type: &DataType) -> Option<(u8, i8)> {
    use DataType as T;
    match data_type {
        T::Decimal32(p, s) | T::Decimal64(p, s) | T::Decimal128(p, s) | T::Decimal256(p, s) => Some((*p, *s)),
        _ => None,
    }
}

fn decimal_like(input: &DataType, digits: u8, scale: i8) -> DataType {
    match input {
        DataType::Decimal256(..) => DataType::Decimal256(digits.min(76), scale.min(76)),
        _ => DataType::Decimal128(digits.min(38), scale.min(38)),
    }
}

trait Total: ArrowPrimitiveType + Sized {
    /// The sum, and whether it overflowed.
    fn add(a: Self::Native, b: Self::Native) -> (Self::Native, bool);

    /// `input` as totals of type `wide`.
    fn widen(input: &ArrayRef, wide: &DataType) -> Result<PrimitiveArray<Self>> {
        Ok(cast(input, wide)?.as_primitive().clone())
    }
}

impl Total for Float64Type {
    fn add(a: f64, b: f64) -> (f64, bool) {
        (a + b, (a + b).is_infinite() && a.is_finite() && b.is_finite())
    }
}

impl Total for Decimal128Type {
    fn add(a: i128, b: i128) -> (i128, bool) {
        a.overflowing_add(b)
    }

    fn widen(input: &ArrayRef, wide: &DataType) -> Result<PrimitiveArray<Self>> {
        Ok(match input.data_type() {
            DataType::Decimal128(..) => input.as_primitive().clone(),
            small if small.is_integer() && *small != DataType::UInt64 => {
                cast(input, &DataType::Int64)?.as_primitive::<Int64Type>().unary(i128::from)
            }
            _ => cast(input, wide)?.as_primitive().clone(),
        })
    }
}

impl Total for Decimal256Type {
    fn add(a: i256, b: i256) -> (i256, bool) {
        a.checked_add(b).map_or((a, true), |sum| (sum, false))
    }

    fn widen(input: &ArrayRef, _wide: &DataType) -> Result<PrimitiveArray<Self>> {
        Ok(as_wide_decimals(input))
    }
}

fn as_wide_decimals(decimals: &ArrayRef) -> Decimal256Array {
    match decimals.as_primitive_opt::<Decimal128Type>() {
        Some(narrow) => narrow.unary(i256::from_i128),
        None => decimals.as_primitive().clone(),
    }
}

struct Sums<T: Total> {
    totals: Vec<T::Native>,
    seen: Vec<bool>,
    wide: DataType,
    result: DataType,
}

impl<T: Total> Sums<T> {
    fn boxed(wide: DataType, result: DataType) -> Box<dyn Accumulator> {
        Box::new(Self { totals: Vec::new(), seen: Vec::new(), wide, result })
    }
}

impl<T: Total> Accumulator for Sums<T> {
    fn grow(&mut self, groups: usize) {
        self.totals.resize(groups, T::default_value());
        self.seen.resize(groups, false);
    }

    fn update(&mut self, input: &[ArrayRef], groups: &[u32]) -> Result<()> {
        let mut any_overflowed = false;
        let (totals, seen) = (self.totals.as_mut_slice(), self.seen.as_mut_slice());
        for_each_valid(&T::widen(&input[0], &self.wide)?, groups, |group, value| {
            let (total, overflowed) = T::add(totals[group], value);
            (totals[group], seen[group]) = (total, true);
            any_overflowed |= overflowed;
        });
        if any_overflowed { Err(overflow(&self.result)) } else { Ok(()) }
    }

    fn merge(&mut self, states: &[ArrayRef], groups: &[u32]) -> Result<()> {
        self.update(states, groups)
    }

    fn take_states(&mut self) -> Result<Vec<ArrayRef>> {
        let seen = take(&mut self.seen);
        let nulls = seen.contains(&false).then(|| NullBuffer::from(seen));
        let totals = PrimitiveArray::<T>::try_new(take(&mut self.totals).into(), nulls)?;
        Ok(vec![Arc::new(totals.with_data_type(self.wide.clone()))])
    }

    fn evaluate(&self, states: &[ArrayRef]) -> Result<ArrayRef> {
        narrow(&states[0], &self.result)
    }

    fn memory(&self) -> usize {
        self.totals.capacity() * (size_of::<T::Native>() + 1)
    }
}

/// `wide` as `result`, whose scale is the same.
fn narrow(wide: &ArrayRef, result: &DataType) -> Result<ArrayRef> {
    let narrow = cast(wide, result)?;
    // A cast between decimals trusts the declared precision, which a total can outgrow.
    let fits = match *result {
        DataType::Decimal128(digits, _) => {
            narrow.as_primitive::<Decimal128Type>().validate_decimal_precision(digits).is_ok()
        }
        DataType::Decimal256(digits, _) => {
            narrow.as_primitive::<Decimal256Type>().validate_decimal_precision(digits).is_ok()
        }
        _ => true,
    };
    if fits && narrow.null_count() == wide.null_count() { Ok(narrow) } else { Err(overflow(result)) }
}

fn overflow(result: &DataType) -> Error {
    Error::new(ErrorKind::Overflow, format!("the result overflows {result}"))
        .with_hint("give the column a wider type, such as DECIMAL(38,0) or DOUBLE")
}

struct Means {
    sums: Box<dyn Accumulator>,
    counts: Counts,
    result: DataType,
}

impl Accumulator for Means {
    fn grow(&mut self, groups: usize) {
        self.sums.grow(groups);
        self.counts.grow(groups);
    }

    fn update(&mut self, input: &[ArrayRef], groups: &[u32]) -> Result<()> {
        self.sums.update(input, groups)?;
        self.counts.update(input, groups)
    }

    fn merge(&mut self, states: &[ArrayRef], groups: &[u32]) -> Result<()> {
        self.sums.merge(&states[..1], groups)?;
        self.counts.merge(&states[1..], groups)
    }

    fn take_states(&mut self) -> Result<Vec<ArrayRef>> {
        Ok([self.sums.take_states()?, self.counts.take_states()?].concat())
    }

    fn evaluate(&self, states: &[ArrayRef]) -> Result<ArrayRef> {
        let (sums, counts) = (&states[0], states[1].as_primitive::<Int64Type>());
        let Some(((_, scale), (_, sum_scale))) =
            decimal_size(&self.result).zip(decimal_size(sums.data_type()))
        else {
            let sums = cast(sums, &DataType::Float64)?;
            let means: Float64Array =
                binary(sums.as_primitive::<Float64Type>(), counts, |sum, count| sum / count as f64)?;
            return Ok(Arc::new(means));
        };
        let factor = i256::from_i128(10_i128.pow(scale.abs_diff(sum_scale).into()));
        let mean = |(sum, count): (Option<i256>, &i64)| {
            sum.map(|sum| rounded_mean(sum, factor, *count).ok_or_else(|| overflow(&self.result))).transpose()
        };
        let means: Decimal256Array =
            as_wide_decimals(sums).iter().zip(counts.values()).map(mean).collect::<Result<_>>()?;
        narrow(&(Arc::new(means.with_data_type(DataType::Decimal256(76, scale))) as ArrayRef), &self.result)
    }

    fn memory(&self) -> usize {
        self.sums.memory() + self.counts.memory()
    }
}

/// `sum * factor / count`, with halves rounded away from zero as in Spark.
fn rounded_mean(sum: i256, factor: i256, count: i64) -> Option<i256> {
    let half = i256::from_i128((count / 2).into());
    let half = if sum.is_negative() { -half } else { half };
    sum.checked_mul(factor)?.checked_add(half)?.checked_div(i256::from_i128(count.into()))
}
