//! One schema for many files, with columns matched by name.

use std::collections::HashMap;
use std::sync::Arc;

use overhand_sdk::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use overhand_sdk::arrow::compute::{CastOptions, can_cast_types, cast_with_options};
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

/// The one of two types that holds every value of both.
fn wider(a: &DataType, b: &DataType) -> Option<DataType> {
    let families = [DataType::is_signed_integer, DataType::is_unsigned_integer, DataType::is_floating];
    let chosen = match (a, b) {
        _ if a == b || b.is_null() || (a.is_string() && b.is_string()) => a,
        (DataType::Null, _) => b,
        _ if families.iter().any(|is| is(a) && is(b)) => std::cmp::max_by_key(a, b, |t| t.primitive_width()),
        _ => return None,
    };
    Some(chosen.clone())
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
        if let Some((file, stored)) =
            holders.find(|(_, stored)| !can_cast_types(stored.data_type(), field.data_type()))
        {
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
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let converted = cast_with_options(column, to, &strict)?;
    let may_round = from.is_primitive() && !to.is_string() && !to.is_floating() && can_cast_types(to, from);
    if may_round && *cast_with_options(&converted, from, &strict)? != **column {
        return Err(Error::invalid_data(format!("turning {from} into {to} would change a value"))
            .with_hint("give it a wider type"));
    }
    Ok(converted)
}
