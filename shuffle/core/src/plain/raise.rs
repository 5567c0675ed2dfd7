//! From a plain array back to the type that it stands for.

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

use super::{BATCH_BYTES, batch_of, not_plain};

/// The rows of a plain batch, with `schema`, a few megabytes at a time: a null of a fixed size takes
/// no room until it is raised.
pub(crate) fn raise_batch(
    plain: RecordBatch,
    schema: &SchemaRef,
) -> impl Iterator<Item = Result<RecordBatch>> + use<> {
    let mut pending = Vec::new();
    if Arc::ptr_eq(plain.schema_ref(), schema) {
        pending.push(plain);
    } else {
        let widths = schema.fields().iter().map(|field| fixed_width(field.data_type()));
        let step = (BATCH_BYTES / widths.fold(1, usize::saturating_add)).max(1);
        let starts = (0..plain.num_rows()).step_by(step).rev();
        pending.extend(starts.map(|start| plain.slice(start, step.min(plain.num_rows() - start))));
    }
    let schema = schema.clone();
    std::iter::from_fn(move || {
        loop {
            let plain = pending.pop()?;
            match (raise_columns(&plain, &schema), plain.num_rows()) {
                // A dictionary's keys or a column's run ends could not count them all.
                (Err(error), rows @ 2..) if error.kind() == ErrorKind::Overflow => {
                    pending.extend([plain.slice(rows / 2, rows - rows / 2), plain.slice(0, rows / 2)]);
                }
                (raised, _) => return Some(raised),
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

fn raise_columns(plain: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    if Arc::ptr_eq(plain.schema_ref(), schema) {
        return Ok(plain.clone());
    }
    let column = |(column, field): (&ArrayRef, &FieldRef)| match field.data_type() {
        // Such a column can still have a null among its values.
        whole @ DataType::Dictionary(keys, values) if !field.is_nullable() => {
            raise_dictionary(column, None, whole, keys, values)
        }
        other => raise(column, other),
    };
    let columns = plain.columns().iter().zip(schema.fields()).map(column);
    batch_of(schema, columns.collect::<Result<_>>()?, plain.num_rows())
}

fn raise(plain: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    use DataType as T;
    if plain.data_type() == data_type {
        return Ok(plain.clone());
    }
    let nulls = plain.nulls().cloned();
    Ok(match data_type {
        T::Dictionary(keys, values) => {
            raise_dictionary(plain, plain.logical_nulls(), data_type, keys, values)?
        }
        T::RunEndEncoded(ends, values) => raise_runs(plain, data_type, ends, values)?,
        T::FixedSizeBinary(size) => {
            let values = plain.as_binary::<i32>().iter();
            Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(values, *size)?)
        }
        T::List(item) => {
            let (offsets, items) = raise_items::<i32>(plain, item)?;
            Arc::new(GenericListArray::try_new(item.clone(), offsets, items, nulls)?)
        }
        T::LargeList(item) => {
            let (offsets, items) = raise_items::<i64>(plain, item)?;
            Arc::new(GenericListArray::try_new(item.clone(), offsets, items, nulls)?)
        }
        T::Map(entry, sorted) => {
            let (offsets, entries) = raise_items::<i32>(plain, entry)?;
            let entries = entries.as_struct().clone();
            Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, *sorted)?)
        }
        T::ListView(item) => raise_list_view::<i32>(plain, item)?,
        T::LargeListView(item) => raise_list_view::<i64>(plain, item)?,
        T::FixedSizeList(item, size) => raise_fixed_list(plain.as_list(), item, *size)?,
        T::Struct(fields) => {
            let pairs = plain.as_struct().columns().iter().zip(fields);
            let columns = pairs.map(|(column, field)| raise(column, field.data_type()));
            let columns = columns.collect::<Result<_>>()?;
            Arc::new(StructArray::try_new_with_length(fields.clone(), columns, nulls, plain.len())?)
        }
        T::Union(variants, mode) => raise_union(plain.as_struct(), variants, *mode)?,
        other => return Err(not_plain(other)),
    })
}

fn raise_items<O: OffsetSizeTrait>(plain: &ArrayRef, item: &FieldRef) -> Result<(OffsetBuffer<O>, ArrayRef)> {
    let list = plain.as_list::<O>();
    let offsets = list.offsets();
    let (first, last) = (offsets[0].as_usize(), offsets[list.len()].as_usize());
    let items = raise(&list.values().slice(first, last - first), item.data_type())?;
    Ok((OffsetBuffer::from_lengths(offsets.lengths()), items))
}

fn raise_list_view<O: OffsetSizeTrait>(plain: &ArrayRef, item: &FieldRef) -> Result<ArrayRef> {
    let (offsets, items) = raise_items::<i32>(plain, item)?;
    let starts = offsets[..plain.len()].iter().map(|start| O::usize_as(*start as usize)).collect();
    let sizes = offsets.lengths().map(O::usize_as).collect();
    let nulls = plain.nulls().cloned();
    Ok(Arc::new(GenericListViewArray::<O>::try_new(item.clone(), starts, sizes, items, nulls)?))
}

fn raise_fixed_list(list: &ListArray, item: &FieldRef, size: i32) -> Result<ArrayRef> {
    let mut positions = Vec::new();
    for (row, length) in list.offsets().lengths().enumerate() {
        if list.is_valid(row) && length != size as usize {
            return Err(Error::invalid_data(format!("a list of {size} items has {length}")));
        }
        let start = list.offsets()[row] as u32;
        positions.extend((0..size as u32).map(|at| list.is_valid(row).then_some(start + at)));
    }
    let items = raise(&take(list.values(), &UInt32Array::from(positions), None)?, item.data_type())?;
    let nulls = list.nulls().cloned();
    Ok(Arc::new(FixedSizeListArray::try_new_with_length(item.clone(), size, items, nulls, list.len())?))
}

fn raise_union(plain: &StructArray, variants: &UnionFields, mode: UnionMode) -> Result<ArrayRef> {
    // A union has no nulls of its own: under a null parent, any variant will do.
    let filler = variants.iter().next().map_or(0, |(id, _)| id);
    let stored_ids = plain.column(0).as_primitive::<Int8Type>().iter().enumerate();
    let ids: Vec<i8> =
        stored_ids.map(|(row, id)| id.filter(|_| plain.is_valid(row)).unwrap_or(filler)).collect();
    let mut offsets = vec![0; ids.len()];
    let mut children = Vec::new();
    for ((id, field), column) in variants.iter().zip(&plain.columns()[1..]) {
        let rows: Vec<u32> = (0..ids.len() as u32).filter(|row| ids[*row as usize] == id).collect();
        rows.iter().zip(0..).for_each(|(row, offset)| offsets[*row as usize] = offset);
        let column = match mode {
            UnionMode::Sparse => column.clone(),
            UnionMode::Dense => take(column, &UInt32Array::from(rows), None)?,
        };
        children.push(raise(&column, field.data_type())?);
    }
    let offsets = (mode == UnionMode::Dense).then(|| offsets.into());
    Ok(Arc::new(UnionArray::try_new(variants.clone(), ids.into(), offsets, children)?))
}

fn raise_dictionary(
    plain: &ArrayRef,
    nulls: Option<NullBuffer>,
    data_type: &DataType,
    key_type: &DataType,
    value_type: &DataType,
) -> Result<ArrayRef> {
    let rows = as_bytes(plain)?;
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
    let values = raise(&take(plain, &UInt32Array::from(first_rows), None)?, value_type)?;
    let array = keys.into_builder().data_type(data_type.clone()).child_data(vec![values.to_data()]);
    Ok(make_array(array.build()?))
}

fn raise_runs(
    plain: &ArrayRef,
    data_type: &DataType,
    ends: &FieldRef,
    values: &FieldRef,
) -> Result<ArrayRef> {
    let rows = as_bytes(plain)?;
    let is_last_of_run = |at: &usize| at + 1 == plain.len() || rows.row(*at) != rows.row(at + 1);
    let last_rows: Vec<u32> = (0..plain.len()).filter(is_last_of_run).map(|at| at as u32).collect();
    let run_ends = narrowed(last_rows.iter().map(|at| at + 1).collect(), None, ends.data_type())?;
    let values = raise(&take(plain, &UInt32Array::from(last_rows), None)?, values.data_type())?;
    let array = ArrayData::builder(data_type.clone()).len(plain.len());
    Ok(make_array(array.child_data(vec![run_ends, values.to_data()]).build()?))
}

/// Bytes that are equal exactly where the values are identical.
fn as_bytes(plain: &ArrayRef) -> Result<Rows> {
    let converter = RowConverter::new(vec![SortField::new(plain.data_type().clone())])?;
    Ok(converter.convert_columns(std::slice::from_ref(plain))?)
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
