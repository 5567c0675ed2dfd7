//! One schema for many files, with columns matched by name.

use std::collections::HashMap;
use std::sync::Arc;

use overhand_sdk::arrow::array::{
    Array, ArrayRef, AsArray, LargeListArray, RecordBatch, RecordBatchOptions, StructArray, new_null_array,
};
use overhand_sdk::arrow::compute::{CastOptions, can_cast_types, cast, cast_with_options};
use overhand_sdk::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use overhand_sdk::{Error, Result, column_index};

/// Every column of any file, in the order first seen. One that a file lacks is null there.
pub(super) fn merge<'a>(files: impl Iterator<Item = (&'a str, &'a SchemaRef)> + Clone) -> Result<Schema> {
    let (mut columns, mut positions) = (Vec::<(Field, &str, usize)>::new(), HashMap::new());
    for (file, schema) in files.clone() {
        for (field, at) in schema.fields().iter().zip(0..) {
            let position = *positions.entry(field.name()).or_insert_with(|| {
                columns.push((field.as_ref().clone(), file, 0));
                columns.len() - 1
            });
            let (merged, first_file, seen_in) = &mut columns[position];
            if position != at && schema.index_of(field.name()).ok() != Some(at) {
                return Err(Error::unsupported(format!("two columns are called `{}`", field.name())).at(file));
            }
            let (known, new) = (merged.data_type(), field.data_type());
            let data_type = wider(known, new).ok_or_else(|| {
                Error::invalid_data(format!(
                    "column `{}` is {known} in {first_file}, but {new} in {file}",
                    field.name()
                ))
                .with_hint("give a schema with the type to read it as")
            })?;
            let nullable = merged.is_nullable() || field.is_nullable();
            *merged = merged.clone().with_data_type(data_type).with_nullable(nullable);
            *seen_in += 1;
        }
    }
    let file_count = files.count();
    let finish = |(field, _, seen_in): (Field, _, usize)| {
        let nullable = field.is_nullable() || seen_in < file_count;
        field.with_nullable(nullable)
    };
    Ok(Schema::new(columns.into_iter().map(finish).collect::<Vec<_>>()))
}

/// The one narrowest type that holds every value of both.
fn wider(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType as T;
    let families = [T::is_signed_integer, T::is_unsigned_integer, T::is_floating];
    let by_width = std::cmp::max_by_key(a, b, |own| own.primitive_width());
    let is_bytes = |own: &DataType| matches!(own, T::Binary | T::LargeBinary | T::BinaryView);
    Some(match (a, b) {
        _ if a == b || b.is_null() || (a.is_string() && b.is_string()) || (is_bytes(a) && is_bytes(b)) => {
            a.clone()
        }
        (T::Null, _) => b.clone(),
        (T::Dictionary(_, values), other) | (other, T::Dictionary(_, values)) => wider(values, other)?,
        _ if families.iter().any(|is| is(a) && is(b)) => by_width.clone(),
        // A cast that overflows is an error, so the finer unit loses nothing in silence.
        (T::Timestamp(x, zone), T::Timestamp(y, other)) if zone.is_some() == other.is_some() => {
            T::Timestamp(*x.max(y), zone.clone())
        }
        (T::List(x) | T::LargeList(x), T::List(y) | T::LargeList(y)) => {
            let item = Field::new(
                x.name(),
                wider(x.data_type(), y.data_type())?,
                x.is_nullable() || y.is_nullable(),
            );
            if matches!(a, T::List(_)) { T::List(item.into()) } else { T::LargeList(item.into()) }
        }
        (T::Struct(x), T::Struct(y)) => {
            let schemas = [x, y].map(|fields| Arc::new(Schema::new(fields.clone())));
            T::Struct(merge(schemas.iter().map(|schema| ("", schema))).ok()?.fields)
        }
        (float, whole) | (whole, float) if float.is_floating() && whole.is_integer() => {
            (whole.primitive_width() <= Some(4)).then_some(T::Float64)?
        }
        _ => match digits(a).zip(digits(b)).map(|(a, b)| (a.0.max(b.0), a.1.max(b.1)))? {
            (..=19, 0) if a.is_integer() && b.is_integer() => T::Int64,
            (whole, scale) if whole + scale <= 38 => T::Decimal128((whole + scale) as u8, scale as i8),
            _ => return None,
        },
    })
}

/// How many digits an exact number may have before its point, and after it.
fn digits(data_type: &DataType) -> Option<(i16, i16)> {
    use DataType as T;
    Some(match *data_type {
        T::Int8 | T::UInt8 => (3, 0),
        T::Int16 | T::UInt16 => (5, 0),
        T::Int32 | T::UInt32 => (10, 0),
        T::Int64 => (19, 0),
        T::UInt64 => (20, 0),
        T::Decimal32(all, scale) | T::Decimal64(all, scale) | T::Decimal128(all, scale) => {
            (i16::from(all) - i16::from(scale), scale.into())
        }
        _ => return None,
    })
}

/// For a file that had no say in an inferred schema: nothing of it may be dropped or rounded.
pub(super) fn check_covered(table: &Schema, file: &Schema) -> Result<()> {
    if table.fields() == file.fields() {
        return Ok(());
    }
    let types: HashMap<_, _> = table.fields().iter().map(|field| (field.name(), field.data_type())).collect();
    for field in file.fields() {
        let (name, own) = (field.name(), field.data_type());
        let known = *types.get(name).ok_or_else(|| crate::files::unsampled_column(name))?;
        if wider(known, own).as_ref() != Some(known) {
            let message =
                format!("column `{name}` is {own}, but {known} in the files that gave the table its schema");
            return Err(
                Error::invalid_data(message).with_hint("set the option sample_folders=all, or give a schema")
            );
        }
    }
    Ok(())
}

/// Checks that some file has each of the user's columns, and that every file's can be converted.
pub(super) fn check_given<'a>(
    given: &Schema,
    files: impl Iterator<Item = (&'a str, &'a SchemaRef)> + Clone,
) -> Result<()> {
    for field in given.fields() {
        let mut holders = files
            .clone()
            .filter_map(|(file, schema)| Some((file, schema.field_with_name(field.name()).ok()?)))
            .peekable();
        if let Some((file, schema)) = files.clone().next().filter(|_| holders.peek().is_none()) {
            column_index(schema, field.name()).map_err(|error| error.at(file))?;
        }
        if let Some((file, stored)) = holders.find(|(_, stored)| {
            !can_cast_types(stored.data_type(), field.data_type())
                && wider(stored.data_type(), field.data_type()).is_none()
        }) {
            let (name, from, to) = (field.name(), stored.data_type(), field.data_type());
            return Err(Error::invalid_argument(format!(
                "column `{name}` is {from}, which cannot be read as {to}"
            ))
            .at(file));
        }
    }
    Ok(())
}

/// A file's batch with the table's columns.
pub(super) fn adapt(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let column = |(at, field): (usize, &Arc<Field>)| {
        let is_in_place = batch.schema_ref().fields().get(at).is_some_and(|own| own.name() == field.name());
        match if is_in_place { Some(batch.column(at)) } else { batch.column_by_name(field.name()) } {
            Some(column) => convert(column, field.data_type())
                .map_err(|error| error.at(format_args!("column `{}`", field.name()))),
            None => Ok(new_null_array(field.data_type(), batch.num_rows())),
        }
    };
    let columns = schema.fields().iter().enumerate().map(column).collect::<Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

/// Casts, and refuses to round or cut a value.
fn convert(column: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let from = column.data_type();
    if from == to {
        return Ok(column.clone());
    }
    match (column.as_struct_opt(), to) {
        // Arrow's own cast may match a struct's fields by position.
        (Some(structs), DataType::Struct(fields)) if !fields.is_empty() => {
            let child = |field: &Arc<Field>| match structs.column_by_name(field.name()) {
                Some(own) => convert(own, field.data_type()),
                None => Ok(new_null_array(field.data_type(), structs.len())),
            };
            let children = fields.iter().map(child).collect::<Result<_>>()?;
            return Ok(Arc::new(StructArray::try_new(fields.clone(), children, structs.nulls().cloned())?));
        }
        (_, DataType::List(item) | DataType::LargeList(item)) => {
            if let DataType::List(own) | DataType::LargeList(own) = from
                && own.data_type() != item.data_type()
            {
                let lists = cast(column, &DataType::LargeList(own.clone()))?;
                let (_, offsets, items, nulls) = lists.as_list::<i64>().clone().into_parts();
                let lists = LargeListArray::try_new(
                    item.clone(),
                    offsets,
                    convert(&items, item.data_type())?,
                    nulls,
                )?;
                return Ok(cast(&lists, to)?);
            }
        }
        _ => {}
    }
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let converted = cast_with_options(column, to, &strict)?;
    let may_round = from.is_primitive() && !to.is_string() && !to.is_floating() && can_cast_types(to, from);
    if may_round && *cast_with_options(&converted, from, &strict)? != **column {
        return Err(Error::invalid_data(format!("turning {from} into {to} would change a value"))
            .with_hint("give it a wider type"));
    }
    Ok(converted)
}
