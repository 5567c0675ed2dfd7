//! Building a column from a server's values, of which a null is `None`.

use std::sync::Arc;

use overhand_sdk::arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, ListArray, MapArray, PrimitiveArray, RecordBatch,
    RecordBatchOptions, StringArray, StructArray,
};
use overhand_sdk::arrow::buffer::{NullBuffer, OffsetBuffer};
use overhand_sdk::arrow::datatypes::{ArrowPrimitiveType, DataType, Field, FieldRef, Fields, SchemaRef};
use overhand_sdk::{Error, Result};

pub(crate) fn nulls_of<V>(values: &[Option<V>]) -> Option<NullBuffer> {
    values.iter().any(Option::is_none).then(|| values.iter().map(Option::is_some).collect())
}

pub(crate) fn primitives<T: ArrowPrimitiveType, V: Copy>(
    data_type: &DataType,
    values: &[Option<V>],
    parse: impl Fn(V) -> Result<T::Native>,
) -> Result<ArrayRef> {
    let mut parsed = vec![T::Native::default(); values.len()];
    for (own, value) in parsed.iter_mut().zip(values) {
        if let Some(value) = value {
            *own = parse(*value)?;
        }
    }
    Ok(Arc::new(
        PrimitiveArray::<T>::try_new(parsed.into(), nulls_of(values))?.with_data_type(data_type.clone()),
    ))
}

pub(crate) fn booleans<V: Copy>(values: &[Option<V>], parse: impl Fn(V) -> Result<bool>) -> Result<ArrayRef> {
    Ok(Arc::new(values.iter().map(|value| value.map(&parse).transpose()).collect::<Result<BooleanArray>>()?))
}

/// Text, or bytes if that is the type. `write` appends one value.
pub(crate) fn strings<V: Copy>(
    data_type: &DataType,
    values: &[Option<V>],
    write: impl Fn(V, &mut Vec<u8>) -> Result<()>,
) -> Result<ArrayRef> {
    let (mut bytes, mut offsets) = (Vec::new(), Vec::with_capacity(values.len() + 1));
    offsets.push(0);
    for value in values {
        if let Some(value) = value {
            write(*value, &mut bytes)?;
        }
        offsets.push(i32::try_from(bytes.len()).map_err(|_| Error::invalid_data("a value is over 2 GB"))?);
    }
    let binary = BinaryArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), nulls_of(values))?;
    if *data_type == DataType::Binary {
        return Ok(Arc::new(binary));
    }
    let text = StringArray::try_from_binary(binary)
        .map_err(|_| Error::invalid_data("it holds text that is not UTF-8"));
    Ok(Arc::new(text?))
}

/// For [`strings`], where a value is its own bytes.
pub(crate) fn as_is(value: &[u8], bytes: &mut Vec<u8>) -> Result<()> {
    bytes.extend_from_slice(value);
    Ok(())
}

/// A list or a map. `unpack` appends one value's items, and `build` makes a column of all of them.
pub(crate) fn lists<V: Copy, Item>(
    data_type: &DataType,
    values: &[Option<V>],
    unpack: impl Fn(V, &mut Vec<Item>) -> Result<()>,
    build: impl FnOnce(&FieldRef, &[Item]) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    let (mut items, mut lengths) = (Vec::new(), Vec::with_capacity(values.len()));
    for value in values {
        let before = items.len();
        value.iter().try_for_each(|value| unpack(*value, &mut items))?;
        lengths.push(items.len() - before);
    }
    let (offsets, nulls) = (OffsetBuffer::from_lengths(lengths), nulls_of(values));
    Ok(match data_type {
        DataType::List(item) => {
            Arc::new(ListArray::try_new(item.clone(), offsets, build(item, &items)?, nulls)?)
        }
        DataType::Map(entry, is_sorted) => {
            let entries = StructArray::from(build(entry, &items)?.to_data());
            Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, *is_sorted)?)
        }
        other => return Err(Error::external(format!("{other} is no list"))),
    })
}

/// A struct that is null where `values` is. `build` makes each field's column.
pub(crate) fn structs<V>(
    fields: &Fields,
    values: &[Option<V>],
    build: impl Fn(usize, &Field) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    let columns = each_field(fields, "field", build)?;
    Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), columns, nulls_of(values), values.len())?))
}

pub(crate) fn map_type(keys: DataType, values: DataType) -> DataType {
    let entry = Fields::from(vec![Field::new("key", keys, false), Field::new("value", values, true)]);
    DataType::Map(Field::new("entries", DataType::Struct(entry), false).into(), false)
}

/// A batch of so many `rows`. `build` makes each column, and its errors get the column's name.
pub(crate) fn batch(
    schema: &SchemaRef,
    rows: usize,
    build: impl Fn(usize, &Field) -> Result<ArrayRef>,
) -> Result<RecordBatch> {
    let (columns, count) = (each_field(schema.fields(), "column", build)?, RecordBatchOptions::new());
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &count.with_row_count(Some(rows)))?)
}

fn each_field(
    fields: &Fields,
    word: &str,
    build: impl Fn(usize, &Field) -> Result<ArrayRef>,
) -> Result<Vec<ArrayRef>> {
    let column = |(at, field): (usize, &FieldRef)| {
        build(at, field).map_err(|error| error.at(format_args!("{word} `{}`", field.name())))
    };
    fields.iter().enumerate().map(column).collect()
}
