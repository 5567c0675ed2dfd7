//! Picking rows of any type. Arrow's own kernels lose count of values whose size is fixed at 0.

use crate::Result;
use crate::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, MutableArrayData, RecordBatch, UInt64Array, make_array,
};
use crate::arrow::compute;
use crate::arrow::datatypes::{DataType, UInt64Type};
use crate::types::has_type;

fn has_empty_values(data_type: &DataType) -> bool {
    has_type(data_type, &|own| matches!(own, DataType::FixedSizeBinary(0) | DataType::FixedSizeList(_, 0)))
}

/// The rows for which `kept` is true.
pub fn filter(batch: &RecordBatch, kept: &BooleanArray) -> Result<RecordBatch> {
    if !batch.columns().iter().any(|column| has_empty_values(column.data_type())) {
        return Ok(compute::filter_record_batch(batch, kept)?);
    }
    let rows = UInt64Array::from_iter_values(
        (0..).zip(kept).filter(|(_, is)| *is == Some(true)).map(|(row, _)| row),
    );
    let columns = batch.columns().iter().map(|column| take(column, &rows));
    Ok(RecordBatch::try_new(batch.schema(), columns.collect::<Result<_>>()?)?)
}

/// The values at `positions`.
pub fn take(values: &dyn Array, positions: &dyn Array) -> Result<ArrayRef> {
    if !has_empty_values(values.data_type()) {
        return Ok(compute::take(values, positions, None)?);
    }
    let data = values.to_data();
    let mut taken = MutableArrayData::new(vec![&data], positions.null_count() > 0, positions.len());
    for position in compute::cast(positions, &DataType::UInt64)?.as_primitive::<UInt64Type>() {
        match position {
            Some(at) => taken.try_extend(0, at as usize, at as usize + 1)?,
            None => taken.try_extend_nulls(1)?,
        }
    }
    Ok(make_array(taken.freeze()))
}
