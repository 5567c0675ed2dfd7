//! Giving rows another schema. No value is rounded or cut.

use std::sync::Arc;

use overhand_sdk::arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, FixedSizeListArray, LargeListArray, LargeListViewArray, ListArray,
    ListViewArray, MapArray, RecordBatch, RecordBatchOptions, StructArray, UInt64Array, downcast_run_array,
    make_array, new_null_array,
};
use overhand_sdk::arrow::buffer::{NullBuffer, OffsetBuffer};
use overhand_sdk::arrow::compute::{CastOptions, can_cast_types, cast_with_options};
use overhand_sdk::arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use overhand_sdk::arrow::util::display::FormatOptions;
use overhand_sdk::select::take;
use overhand_sdk::types::{children, contrasted, map_children};
use overhand_sdk::{Error, ErrorKind, Result};

use super::merge::item_of;
use super::names::{names_of, positions_in};

const STRICT: CastOptions = CastOptions { safe: false, format_options: FormatOptions::new() };

/// The type with its dictionaries and runs written out, at any depth.
pub(crate) fn decoded_type(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Dictionary(_, values) => decoded_type(values),
        DataType::RunEndEncoded(_, values) => decoded_type(values.data_type()),
        other => map_children(other, decoded_field),
    }
}

pub(crate) fn decoded_field(field: &FieldRef) -> FieldRef {
    Arc::new(field.as_ref().clone().with_data_type(decoded_type(field.data_type())))
}

pub(crate) fn decoded_schema(schema: &Schema) -> SchemaRef {
    Arc::new(Schema::new_with_metadata(
        Fields::from_iter(schema.fields().iter().map(decoded_field)),
        schema.metadata().clone(),
    ))
}

/// A file's batch with the columns of `schema`, which are found by their exact names.
pub(crate) fn adapt(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let column = |(at, field): (usize, &FieldRef)| {
        let is_in_place = batch.schema_ref().fields().get(at).is_some_and(|own| own.name() == field.name());
        let column =
            match if is_in_place { Some(batch.column(at)) } else { batch.column_by_name(field.name()) } {
                Some(column) => convert(column, field.data_type()),
                None => Ok(new_null_array(field.data_type(), batch.num_rows())),
            };
        let column = column.and_then(|column| match field.is_nullable() || column.null_count() == 0 {
            true => Ok(column),
            false => {
                Err(Error::invalid_data("a value is missing").with_hint("take NOT NULL out of the schema"))
            }
        });
        column.map_err(|error| error.at(format_args!("column `{}`", field.name())))
    };
    let columns = schema.fields().iter().enumerate().map(column).collect::<Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

/// As [`adapt`], in as many batches as narrow dictionary keys need to count their values.
pub(crate) fn adapt_in_parts(batch: &RecordBatch, schema: &SchemaRef) -> Result<Vec<RecordBatch>> {
    match (adapt(batch, schema), batch.num_rows()) {
        (Err(error), rows @ 2..) if error.kind() == ErrorKind::Overflow => {
            let mut parts = adapt_in_parts(&batch.slice(0, rows / 2), schema)?;
            parts.extend(adapt_in_parts(&batch.slice(rows / 2, rows - rows / 2), schema)?);
            Ok(parts)
        }
        (whole, _) => Ok(vec![whole?]),
    }
}

pub(crate) fn convert(column: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    use DataType as T;
    let from = column.data_type();
    Ok(match (from, to) {
        _ if from == to => column.clone(),
        (T::Null, _) => new_null_array(to, column.len()),
        // A reader takes a column in which it has seen no value for text.
        _ if from.is_string() && column.null_count() == column.len() => new_null_array(to, column.len()),
        (T::Dictionary(..) | T::RunEndEncoded(..), _) => convert(&decode(column)?, to)?,
        (_, T::Dictionary(_, values)) => encode(&convert(column, values)?, to)?,
        (_, T::RunEndEncoded(_, values)) => encode(&convert(column, values.data_type())?, to)?,
        // Arrow's own cast may match a struct's fields by position.
        (T::Struct(own), T::Struct(fields)) => Arc::new(convert_struct(
            column.as_struct(),
            fields,
            positions_in(&names_of(fields), &names_of(own)),
        )?),
        (T::Map(..), T::Map(entry, is_sorted)) => {
            let maps = column.as_map();
            let (first, last) = (maps.offsets()[0] as usize, maps.offsets()[maps.len()] as usize);
            let entries = maps.entries().slice(first, last - first);
            let entries =
                convert_struct(&entries, &children(entry.data_type()).into(), vec![Some(0), Some(1)])?;
            let offsets = OffsetBuffer::from_lengths(maps.offsets().lengths());
            Arc::new(MapArray::try_new(entry.clone(), offsets, entries, maps.nulls().cloned(), *is_sorted)?)
        }
        _ => match item_of(from).and(item_of(to)) {
            Some(item) => convert_lists(column, item, to)?,
            None => convert_values(column, to)?,
        },
    })
}

fn convert_struct(
    structs: &StructArray,
    fields: &Fields,
    positions: Vec<Option<usize>>,
) -> Result<StructArray> {
    let child = |(field, at): (&FieldRef, Option<usize>)| match at {
        Some(at) => convert(structs.column(at), field.data_type()),
        None => Ok(new_null_array(field.data_type(), structs.len())),
    };
    let columns = fields.iter().zip(positions).map(child).collect::<Result<_>>()?;
    Ok(StructArray::try_new_with_length(fields.clone(), columns, structs.nulls().cloned(), structs.len())?)
}

/// Only the items that some list holds are converted, since a slice keeps all others too.
fn convert_lists(column: &ArrayRef, item: &FieldRef, to: &DataType) -> Result<ArrayRef> {
    use DataType as T;
    macro_rules! spans {
        ($lists:expr, |$own:ident, $row:ident| $span:expr) => {{
            let $own = $lists;
            (
                $own.values(),
                Vec::from_iter(
                    (0..$own.len()).map(|$row| $span).map(|(start, len)| (start as u64, len as u64)),
                ),
            )
        }};
    }
    let (items, spans) = match column.data_type() {
        T::List(_) => {
            spans!(column.as_list::<i32>(), |own, row| (own.value_offsets()[row], own.value_length(row)))
        }
        T::LargeList(_) => {
            spans!(column.as_list::<i64>(), |own, row| (own.value_offsets()[row], own.value_length(row)))
        }
        T::ListView(_) => {
            spans!(column.as_list_view::<i32>(), |own, row| (own.value_offset(row), own.value_size(row)))
        }
        T::LargeListView(_) => {
            spans!(column.as_list_view::<i64>(), |own, row| (own.value_offset(row), own.value_size(row)))
        }
        _ => spans!(column.as_fixed_size_list(), |own, row| (own.value_offset(row), own.value_length())),
    };
    let (nulls, rows) = (column.nulls().cloned(), column.len());
    let (mut wanted, mut lens) = (Vec::new(), Vec::with_capacity(rows));
    for (row, (start, len)) in spans.into_iter().enumerate() {
        let before = wanted.len();
        match to {
            T::FixedSizeList(_, size) if column.is_null(row) => wanted.extend((0..*size).map(|_| None)),
            T::FixedSizeList(_, size) if len != *size as u64 => {
                return Err(Error::invalid_data(format!(
                    "a list has {len} items, where its type has {size}"
                )));
            }
            _ if column.is_null(row) => {}
            _ => wanted.extend((start..start + len).map(Some)),
        }
        lens.push(wanted.len() - before);
    }
    let is_all = wanted.iter().copied().eq((0..items.len() as u64).map(Some));
    let items = match is_all {
        true => items.clone(),
        false => take(&convert(items, &decoded_type(items.data_type()))?, &UInt64Array::from(wanted))?,
    };
    lists_of(to, item.clone(), lens, convert(&items, item.data_type())?, nulls)
}

fn lists_of(
    to: &DataType,
    item: FieldRef,
    lens: Vec<usize>,
    items: ArrayRef,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    if matches!(to, DataType::List(_) | DataType::ListView(_)) && i32::try_from(items.len()).is_err() {
        return Err(Error::new(ErrorKind::Overflow, "its lists have too many items"));
    }
    Ok(match to {
        DataType::FixedSizeList(_, size) => {
            Arc::new(FixedSizeListArray::try_new_with_length(item, *size, items, nulls, lens.len())?)
        }
        DataType::List(_) => {
            Arc::new(ListArray::try_new(item, OffsetBuffer::from_lengths(lens), items, nulls)?)
        }
        DataType::LargeList(_) => {
            Arc::new(LargeListArray::try_new(item, OffsetBuffer::from_lengths(lens), items, nulls)?)
        }
        DataType::ListView(_) => Arc::new(ListViewArray::from(ListArray::try_new(
            item,
            OffsetBuffer::from_lengths(lens),
            items,
            nulls,
        )?)),
        _ => Arc::new(LargeListViewArray::from(LargeListArray::try_new(
            item,
            OffsetBuffer::from_lengths(lens),
            items,
            nulls,
        )?)),
    })
}

/// The values of a dictionary or of runs, one for each row.
fn decode(column: &ArrayRef) -> Result<ArrayRef> {
    let plain = |values: &ArrayRef| convert(values, &decoded_type(values.data_type()));
    let column = column.as_ref();
    downcast_run_array!(
        column => {
            let runs = UInt64Array::from_iter_values((0..column.len()).map(|row| column.get_physical_index(row) as u64));
            take(&plain(column.values())?, &runs)
        }
        _ => take(&plain(column.as_any_dictionary().values())?, column.as_any_dictionary().keys())
    )
}

/// `values` as a dictionary or as runs. Where Arrow cannot find the equal ones, each row has its own.
fn encode(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let counting = |from: u64, counter: &DataType| {
        let numbers = UInt64Array::from_iter_values(from..from + values.len() as u64);
        let too_many = |_| Error::new(ErrorKind::Overflow, "one row has more values than its keys can count");
        cast_with_options(&numbers, counter, &STRICT).map(|numbers| numbers.to_data()).map_err(too_many)
    };
    let own = values.data_type();
    let data = match to {
        DataType::Dictionary(..) if own.is_string() || own.is_integer() => {
            return Ok(cast_with_options(values, to, &STRICT)?);
        }
        DataType::Dictionary(keys, _) => {
            counting(0, keys)?.into_builder().nulls(values.logical_nulls()).child_data(vec![values.to_data()])
        }
        _ => {
            let ends = counting(1, children(to)[0].data_type())?;
            ArrayData::builder(to.clone()).len(values.len()).child_data(vec![ends, values.to_data()])
        }
    };
    Ok(make_array(data.data_type(to.clone()).build()?))
}

fn convert_values(column: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    use DataType as T;
    let from = column.data_type();
    // Arrow would take each value through the calendar, which is slow and ends before the type does.
    if matches!((from, to), (T::Timestamp(a, None), T::Timestamp(b, Some(zone))) if a == b && &**zone == "UTC")
    {
        return Ok(make_array(column.to_data().into_builder().data_type(to.clone()).build()?));
    }
    // Parsing rounds to the type that it is asked for, so it is asked for the finest.
    let finest = match to {
        _ if !from.is_string() => None,
        T::Decimal32(..) | T::Decimal64(..) | T::Decimal128(..) => Some(T::Decimal256(76, 38)),
        T::Date32 | T::Date64 => Some(T::Timestamp(TimeUnit::Microsecond, None)),
        T::Time32(_) | T::Time64(_) => Some(T::Time64(TimeUnit::Nanosecond)),
        T::Timestamp(_, zone) => Some(T::Timestamp(TimeUnit::Nanosecond, zone.clone())),
        _ => None,
    };
    if let Some(parsed) = finest.and_then(|finest| cast_with_options(column, &finest, &STRICT).ok()) {
        return convert(&parsed, to);
    }
    let changed = |why: &str| {
        let (from, to) = contrasted(from, to);
        Error::invalid_data(format!("turning {from} into {to} {why}"))
            .with_hint(format!("read it as {from}, or as a wider type"))
    };
    let converted = cast_with_options(column, to, &STRICT).map_err(|why| {
        let why = why.to_string();
        // Arrow ends with its own name for the type.
        let value = why.split('\'').nth(1).filter(|_| from.is_string());
        changed(&value.map_or("fails for a value".to_owned(), |value| {
            format!("fails for `{}`", String::from_iter(value.chars().take(40)))
        }))
    })?;
    let may_round = from.is_primitive() && !to.is_string() && !to.is_floating() && can_cast_types(to, from);
    if may_round && !cast_with_options(&converted, from, &STRICT).is_ok_and(|back| *back == **column) {
        return Err(changed("would change a value"));
    }
    Ok(converted)
}
