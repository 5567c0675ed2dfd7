//! From any Arrow array to its normalized form.

use std::ops::Range;
use std::sync::Arc;

use overhand_sdk::Result;
use overhand_sdk::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, GenericListArray, GenericListViewArray, Int8Array, ListArray,
    NullArray, OffsetSizeTrait, RecordBatch, StructArray, UInt64Array, UnionArray, downcast_dictionary_array,
    downcast_run_array, new_null_array,
};
use overhand_sdk::arrow::buffer::{NullBuffer, OffsetBuffer};
use overhand_sdk::arrow::compute::take;
use overhand_sdk::arrow::datatypes::{DataType, FieldRef, Fields, SchemaRef};

use super::{batch_of, normalized_type, not_normalized};

/// `batch` with the schema `normalized`.
pub(crate) fn normalize_batch(batch: &RecordBatch, normalized: &SchemaRef) -> Result<RecordBatch> {
    if Arc::ptr_eq(batch.schema_ref(), normalized) {
        return Ok(batch.clone());
    }
    let columns = batch.columns().iter().map(normalize).collect::<Result<_>>()?;
    batch_of(normalized, columns, batch.num_rows())
}

pub(crate) fn normalize(array: &ArrayRef) -> Result<ArrayRef> {
    use DataType as T;
    let normalized = normalized_type(array.data_type());
    if normalized == *array.data_type() {
        return Ok(array.clone());
    }
    let untyped = array.as_ref();
    match (array.data_type(), normalized) {
        (T::Dictionary(..), _) => downcast_dictionary_array!(
            untyped => gather(untyped.values(), untyped.keys_iter()),
            other => Err(not_normalized(other))
        ),
        (T::RunEndEncoded(..), _) => downcast_run_array!(
            untyped => {
                let runs = (0..untyped.len()).map(|row| Some(untyped.get_physical_index(row)));
                gather(untyped.values(), runs)
            }
            other => Err(not_normalized(other))
        ),
        (T::FixedSizeBinary(_), _) => Ok(Arc::new(BinaryArray::from_iter(array.as_fixed_size_binary()))),
        (T::List(_), T::List(item)) => {
            let list = array.as_list::<i32>();
            list_of(item, list.offsets(), list.values(), array.nulls())
        }
        (T::LargeList(_), T::LargeList(item)) => {
            let list = array.as_list::<i64>();
            list_of(item, list.offsets(), list.values(), array.nulls())
        }
        (T::Map(..), T::List(item)) => {
            let map = array.as_map();
            let entries: ArrayRef = Arc::new(map.entries().clone());
            list_of(item, map.offsets(), &entries, array.nulls())
        }
        (T::FixedSizeList(_, size), T::List(item)) => {
            let offsets = OffsetBuffer::<i32>::from_repeated_length(*size as usize, array.len());
            list_of(item, &offsets, array.as_fixed_size_list().values(), array.nulls())
        }
        (T::ListView(_), T::List(item)) => normalize_list_view(item, array.as_list_view::<i32>()),
        (T::LargeListView(_), T::List(item)) => normalize_list_view(item, array.as_list_view::<i64>()),
        (T::Struct(fields), T::Struct(normalized)) => {
            let columns = match fields.is_empty() {
                true => vec![Arc::new(NullArray::new(array.len())) as ArrayRef],
                false => array.as_struct().columns().iter().map(normalize).collect::<Result<_>>()?,
            };
            Ok(Arc::new(StructArray::try_new(normalized, columns, array.nulls().cloned())?))
        }
        (T::Union(..), T::Struct(normalized)) => normalize_union(normalized, array.as_union()),
        (other, _) => Err(not_normalized(other)),
    }
}

/// The normalized form of the given rows of `values`.
fn gather(values: &ArrayRef, rows: impl Iterator<Item = Option<usize>>) -> Result<ArrayRef> {
    let rows: UInt64Array = rows.map(|row| row.map(|row| row as u64)).collect();
    let Some(used) = span(&rows) else {
        return Ok(new_null_array(&normalized_type(values.data_type()), rows.len()));
    };
    // Lowering comes first because `take` cannot make every encoded type null.
    let normalized = normalize(&values.slice(used.start, used.len()))?;
    let rows: UInt64Array = rows.unary(|row| row.saturating_sub(used.start as u64));
    Ok(take(&normalized, &rows, None)?)
}

fn span(rows: &UInt64Array) -> Option<Range<usize>> {
    use overhand_sdk::arrow::compute::{max, min};
    Some(min(rows)? as usize..max(rows)? as usize + 1)
}

fn list_of<O: OffsetSizeTrait>(
    item: FieldRef,
    offsets: &OffsetBuffer<O>,
    items: &ArrayRef,
    nulls: Option<&NullBuffer>,
) -> Result<ArrayRef> {
    let (first, last) = (offsets[0].as_usize(), offsets[offsets.len() - 1].as_usize());
    let items = normalize(&items.slice(first, last - first))?;
    let offsets = OffsetBuffer::<O>::from_lengths(offsets.lengths());
    Ok(Arc::new(GenericListArray::try_new(item, offsets, items, nulls.cloned())?))
}

fn normalize_list_view<O: OffsetSizeTrait>(
    item: FieldRef,
    list: &GenericListViewArray<O>,
) -> Result<ArrayRef> {
    let ranges = (0..list.len()).map(|row| {
        let start = list.value_offset(row).as_usize();
        start..start + if list.is_valid(row) { list.value_size(row).as_usize() } else { 0 }
    });
    let items = gather(list.values(), ranges.clone().flatten().map(Some))?;
    let offsets = OffsetBuffer::from_lengths(ranges.map(|range| range.len()));
    Ok(Arc::new(ListArray::try_new(item, offsets, items, list.nulls().cloned())?))
}

fn normalize_union(normalized: Fields, union: &UnionArray) -> Result<ArrayRef> {
    let mut columns: Vec<ArrayRef> = vec![Arc::new(Int8Array::new(union.type_ids().clone(), None))];
    for (id, _) in union.fields().iter() {
        let rows = (0..union.len()).map(|row| (union.type_id(row) == id).then(|| union.value_offset(row)));
        columns.push(gather(union.child(id), rows)?);
    }
    Ok(Arc::new(StructArray::try_new(normalized, columns, None)?))
}
