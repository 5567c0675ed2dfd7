//! Picking rows by their positions, of any type.

use overhand_sdk::Result;
use overhand_sdk::arrow::array::{Array, ArrayRef, AsArray, MutableArrayData, make_array};
use overhand_sdk::arrow::compute;
use overhand_sdk::arrow::datatypes::{DataType, UInt64Type};
use overhand_sdk::types::has_type;

/// As Arrow's `take`, which loses count of values whose size is fixed at 0.
pub(crate) fn take(values: &dyn Array, positions: &dyn Array) -> Result<ArrayRef> {
    let is_empty =
        |own: &DataType| matches!(own, DataType::FixedSizeBinary(0) | DataType::FixedSizeList(_, 0));
    if !has_type(values.data_type(), &is_empty) {
        return Ok(compute::take(values, positions, None)?);
    }
    let data = values.to_data();
    let mut taken = MutableArrayData::new(vec![&data], true, positions.len());
    for position in compute::cast(positions, &DataType::UInt64)?.as_primitive::<UInt64Type>() {
        match position {
            Some(at) => taken.try_extend(0, at as usize, at as usize + 1)?,
            None => taken.try_extend_nulls(1)?,
        }
    }
    Ok(make_array(taken.freeze()))
}
