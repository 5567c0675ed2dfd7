//! From a normalized array back to the type that it stands for.

use std::sync::Arc;

use foldhash::HashMap;
use overhand_sdk::arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, FixedSizeBinaryArray, FixedSizeListArray, GenericListArray,
    GenericListViewArray, ListArray, MapArray, OffsetSizeTrait, RecordBatch, StructArray, UInt32Array,
    UnionArray, make_array,
};
use overhand_sdk::arrow::buffer::{NullBuffer, OffsetBuffer};
use overhand_sdk::arrow::compute::{cast, take};
use overhand_sdk::arrow::datatypes::{DataType, FieldRef, Int8Type, SchemaRef, UnionFields, UnionMode};
use overhand_sdk::arrow::row::{RowConverter, Rows, SortField};
use overhand_sdk::{Error, ErrorKind, Result};

use super::{BATCH_BYTES, batch_of, not_normalized};

/// The rows of a normalized batch, with `schema`, a few megabytes at a time: a null of a fixed size takes
/// no room until it is restored.
pub(crate) fn restore_batch(
    normalized: RecordBatch,
    schema: &SchemaRef,
) -> impl Iterator<Item = Result<RecordBatch>> + use<> {
    let mut pending = Vec::new();
    if Arc::ptr_eq(normalized.schema_ref(), schema) {
        pending.push(normalized);
    } else {
        let widths = schema.fields().iter().map(|field| fixed_width(field.data_type()));
        let step = (BATCH_BYTES / widths.fold(1, usize::saturating_add)).max(1);
        let starts = (0..normalized.num_rows()).step_by(step).rev();
        pending.extend(starts.map(|start| normalized.slice(start, step.min(normalized.num_rows() - start))));
    }
    let schema = schema.clone();
    std::iter::from_fn(move || {
        loop {
            let normalized = pending.pop()?;
            match (restore_columns(&normalized, &schema), normalized.num_rows()) {
                // A dictionary's keys or a column's run ends could not count them all.
                (Err(error), rows @ 2..) if error.kind() == ErrorKind::Overflow => {
                    pending
                        .extend([normalized.slice(rows / 2, rows - rows / 2), normalized.slice(0, rows / 2)]);
                }
                (restored, _) => return Some(restored),
            }
        }
    })
}

fn fixed_width(data_type: &DataType) -> usize {
    match data_type {
        DataType::FixedSizeBinary(size) => *size as usize,
        DataType::FixedSizeList(item, size) => fixed_width(item.data_type()).saturating_mul(*size as usize),
        DataType::Struct(fields) => {
            fields.iter().map(|field| fixed_width(field.data_type())).fold(0, usize::saturating_add)
        }
        other => other.primitive_width().unwrap_or(4),
    }
}

fn restore_columns(normalized: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    if Arc::ptr_eq(normalized.schema_ref(), schema) {
        return Ok(normalized.clone());
    }
    let column = |(column, field): (&ArrayRef, &FieldRef)| match field.data_type() {
        // Such a column can still have a null among its values.
        whole @ DataType::Dictionary(keys, values) if !field.is_nullable() => {
            restore_dictionary(column, None, whole, keys, values)
        }
        other => restore(column, other),
    };
    let columns = normalized.columns().iter().zip(schema.fields()).map(column);
    batch_of(schema, columns.collect::<Result<_>>()?, normalized.num_rows())
}

fn restore(normalized: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    use DataType as T;
    if normalized.data_type() == data_type {
        return Ok(normalized.clone());
    }
    let nulls = normalized.nulls().cloned();
    Ok(match data_type {
        T::Dictionary(keys, values) => {
            restore_dictionary(normalized, normalized.logical_nulls(), data_type, keys, values)?
        }
        T::RunEndEncoded(ends, values) => restore_runs(normalized, data_type, ends, values)?,
        T::FixedSizeBinary(size) => {
            let values = normalized.as_binary::<i32>().iter();
            Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(values, *size)?)
        }
        T::List(item) => {
            let (offsets, items) = restore_items::<i32>(normalized, item)?;
            Arc::new(GenericListArray::try_new(item.clone(), offsets, items, nulls)?)
        }
        T::LargeList(item) => {
            let (offsets, items) = restore_items::<i64>(normalized, item)?;
            Arc::new(GenericListArray::try_new(item.clone(), offsets, items, nulls)?)
        }
        T::Map(entry, sorted) => {
            let (offsets, entries) = restore_items::<i32>(normalized, entry)?;
            let entries = entries.as_struct().clone();
            Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, *sorted)?)
        }
        T::ListView(item) => restore_list_view::<i32>(normalized, item)?,
        T::LargeListView(item) => restore_list_view::<i64>(normalized, item)?,
        T::FixedSizeList(item, size) => restore_fixed_list(normalized.as_list(), item, *size)?,
        T::Struct(fields) => {
            let pairs = normalized.as_struct().columns().iter().zip(fields);
            let columns = pairs.map(|(column, field)| restore(column, field.data_type()));
            let columns = columns.collect::<Result<_>>()?;
            Arc::new(StructArray::try_new_with_length(fields.clone(), columns, nulls, normalized.len())?)
        }
        T::Union(variants, mode) => restore_union(normalized.as_struct(), variants, *mode)?,
        other => return Err(not_normalized(other)),
    })
}

fn restore_items<O: OffsetSizeTrait>(
    normalized: &ArrayRef,
    item: &FieldRef,
) -> Result<(OffsetBuffer<O>, ArrayRef)> {
    let list = normalized.as_list::<O>();
    let offsets = list.offsets();
    let (first, last) = (offsets[0].as_usize(), offsets[list.len()].as_usize());
    let items = restore(&list.values().slice(first, last - first), item.data_type())?;
    Ok((OffsetBuffer::from_lengths(offsets.lengths()), items))
}

fn restore_list_view<O: OffsetSizeTrait>(normalized: &ArrayRef, item: &FieldRef) -> Result<ArrayRef> {
    let (offsets, items) = restore_items::<i32>(normalized, item)?;
    let starts = offsets[..normalized.len()].iter().map(|start| O::usize_as(*start as usize)).collect();
    let sizes = offsets.lengths().map(O::usize_as).collect();
    let nulls = normalized.nulls().cloned();
    Ok(Arc::new(GenericListViewArray::<O>::try_new(item.clone(), starts, sizes, items, nulls)?))
}

fn restore_fixed_list(list: &ListArray, item: &FieldRef, size: i32) -> Result<ArrayRef> {
    let mut positions = Vec::new();
    for (row, length) in list.offsets().lengths().enumerate() {
        if list.is_valid(row) && length != size as usize {
            return Err(Error::invalid_data(format!("a list of {size} items has {length}")));
        }
        let start = list.offsets()[row] as u32;
        positions.extend((0..size as u32).map(|at| list.is_valid(row).then_some(start + at)));
    }
    let items = restore(&take(list.values(), &UInt32Array::from(positions), None)?, item.data_type())?;
    let nulls = list.nulls().cloned();
    Ok(Arc::new(FixedSizeListArray::try_new_with_length(item.clone(), size, items, nulls, list.len())?))
}

fn restore_union(normalized: &StructArray, variants: &UnionFields, mode: UnionMode) -> Result<ArrayRef> {
    // A union has no nulls of its own: under a null parent, any variant will do.
    let filler = variants.iter().next().map_or(0, |(id, _)| id);
    let stored_ids = normalized.column(0).as_primitive::<Int8Type>().iter().enumerate();
    let ids: Vec<i8> =
        stored_ids.map(|(row, id)| id.filter(|_| normalized.is_valid(row)).unwrap_or(filler)).collect();
    let mut offsets = vec![0; ids.len()];
    let mut children = Vec::new();
    for ((id, field), column) in variants.iter().zip(&normalized.columns()[1..]) {
        let rows: Vec<u32> = (0..ids.len() as u32).filter(|row| ids[*row as usize] == id).collect();
        rows.iter().zip(0..).for_each(|(row, offset)| offsets[*row as usize] = offset);
        let column = match mode {
            UnionMode::Sparse => column.clone(),
            UnionMode::Dense => take(column, &UInt32Array::from(rows), None)?,
        };
        children.push(restore(&column, field.data_type())?);
    }
    let offsets = (mode == UnionMode::Dense).then(|| offsets.into());
    Ok(Arc::new(UnionArray::try_new(variants.clone(), ids.into(), offsets, children)?))
}

fn restore_dictionary(
    normalized: &ArrayRef,
    nulls: Option<NullBuffer>,
    data_type: &DataType,
    key_type: &DataType,
    value_type: &DataType,
) -> Result<ArrayRef> {
    let rows = as_bytes(normalized)?;
    let mut key_of: HashMap<&[u8], u32> = HashMap::default();
    let mut first_rows = Vec::new();
    let keys = rows.iter().enumerate().map(|(at, row)| {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(at)) {
            return 0;
        }
        *key_of.entry(row.data()).or_insert_with(|| {
            first_rows.push(at as u32);
            first_rows.len() as u32 - 1
        })
    });
    let keys = narrowed(keys.collect(), nulls.clone(), key_type)?;
    let values = restore(&take(normalized, &UInt32Array::from(first_rows), None)?, value_type)?;
    let array = keys.into_builder().data_type(data_type.clone()).child_data(vec![values.to_data()]);
    Ok(make_array(array.build()?))
}

fn restore_runs(
    normalized: &ArrayRef,
    data_type: &DataType,
    ends: &FieldRef,
    values: &FieldRef,
) -> Result<ArrayRef> {
    let rows = as_bytes(normalized)?;
    let is_last_of_run = |at: &usize| at + 1 == normalized.len() || rows.row(*at) != rows.row(at + 1);
    let last_rows: Vec<u32> = (0..normalized.len()).filter(is_last_of_run).map(|at| at as u32).collect();
    let run_ends = narrowed(last_rows.iter().map(|at| at + 1).collect(), None, ends.data_type())?;
    let values = restore(&take(normalized, &UInt32Array::from(last_rows), None)?, values.data_type())?;
    let array = ArrayData::builder(data_type.clone()).len(normalized.len());
    Ok(make_array(array.child_data(vec![run_ends, values.to_data()]).build()?))
}

/// Bytes that are equal exactly where the values are identical.
fn as_bytes(normalized: &ArrayRef) -> Result<Rows> {
    let converter = RowConverter::new(vec![SortField::new(normalized.data_type().clone())])?;
    Ok(converter.convert_columns(std::slice::from_ref(normalized))?)
}

fn narrowed(numbers: Vec<u32>, nulls: Option<NullBuffer>, data_type: &DataType) -> Result<ArrayData> {
    let wide = UInt32Array::new(numbers.into(), nulls);
    let narrow = cast(&wide, data_type)?;
    if narrow.null_count() > wide.null_count() {
        return Err(Error::new(
            ErrorKind::Overflow,
            format!("one row has more values than {data_type} can count"),
        ));
    }
    Ok(narrow.to_data())
}
