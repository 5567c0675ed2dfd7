//! Giving a job's rows a table's columns. A conversion that could change what a value means is refused.

use std::sync::Arc;

use overhand_sdk::arrow::array::{ArrayRef, AsArray, FixedSizeBinaryArray, RecordBatch, StringArray};
use overhand_sdk::arrow::datatypes::{DataType, Field, Fields, SchemaRef};
use overhand_sdk::types::{children, is_uuid, parse_uuid, type_name_of};
use overhand_sdk::{Error, Result};
use uuid::Uuid;

use crate::columns::convert::{adapt, convert, decoded_type};
use crate::columns::merge::item_of;
use crate::columns::names::{names_of, positions_of};

const CURE: &str = "read the input with the table's types, as with --schema, or cast the column";

/// Refuses a `job` whose fields the `table` cannot take whole. `within` is the path of the struct that has them.
pub(super) fn check_fields(job: &Fields, table: &Fields, within: &str) -> Result<()> {
    let positions = positions_of(&names_of(table), &names_of(job));
    for (field, at) in job.iter().zip(&positions) {
        let name = format!("{within}{}", field.name());
        let Some(at) = at else {
            return Err(Error::invalid_argument(format!("the table has no column `{name}`"))
                .with_hint("leave it out, or add it with the table's own engine"));
        };
        if !(within.is_empty() && is_uuid(field) && table[*at].data_type().is_string()) {
            check_field(field, &table[*at], &name)?;
        }
    }
    match (0..table.len()).find(|at| !table[*at].is_nullable() && !positions.contains(&Some(*at))) {
        Some(at) => Err(Error::invalid_argument(format!(
            "the job lacks the column `{within}{}`, which is NOT NULL in the table",
            table[at].name()
        ))),
        None => Ok(()),
    }
}

fn check_field(job: &Field, table: &Field, name: &str) -> Result<()> {
    use DataType as T;
    let (own, theirs) = (&decoded_type(job.data_type()), table.data_type());
    let fits = match (own, theirs) {
        (T::Struct(own), T::Struct(theirs)) => return check_fields(own, theirs, &format!("{name}.")),
        (T::Map(own, _), T::Map(theirs, _)) => {
            let mut halves = children(own.data_type()).into_iter().zip(children(theirs.data_type()));
            return halves.try_for_each(|(own, theirs)| check_field(&own, &theirs, name));
        }
        (_, T::List(theirs)) if let Some(own) = item_of(own) => return check_field(own, theirs, name),
        // Text is parsed. It is also what a reader calls a column in which it has seen no value.
        _ if own.is_string() => !theirs.is_binary() || is_uuid(table),
        (T::Null, _) | (T::Boolean, T::Boolean) | (T::Time32(_) | T::Time64(_), T::Time64(_)) => true,
        // Without its zone an instant would be another time of day.
        (T::Timestamp(_, Some(_)), _) => matches!(theirs, T::Timestamp(_, Some(_))),
        (T::Date32 | T::Date64 | T::Timestamp(..), T::Date32 | T::Timestamp(..)) => true,
        // Nothing else goes into text: a number that was read from `1.10` would be stored as `1.1`.
        _ => (own.is_numeric() && theirs.is_numeric()) || (own.is_binary() && theirs.is_binary()),
    };
    let message =
        || format!("column `{name}` is {}, but {} in the table", type_name_of(job), type_name_of(table));
    if fits { Ok(()) } else { Err(Error::invalid_argument(message()).with_hint(CURE)) }
}

/// `batch` has passed [`check_fields`].
pub(super) fn conform(batch: &RecordBatch, table: &SchemaRef) -> Result<RecordBatch> {
    let (own, mut named) = (batch.schema_ref().fields(), Vec::new());
    for (at, place) in positions_of(&names_of(table.fields()), &names_of(own)).into_iter().enumerate() {
        let (column, field) = (batch.column(at), place.map_or(&*own[at], |place| table.field(place)));
        let in_column = |error: Error| error.at(format_args!("column `{}`", field.name()));
        if !field.is_nullable() && column.logical_null_count() > 0 {
            let error = Error::invalid_data("it has a null, and is NOT NULL in the table");
            return Err(in_column(error).with_hint("filter those rows out, or give them a value"));
        }
        let column = match () {
            () if is_uuid(&own[at]) && field.data_type().is_string() => spelled_uuids(column),
            () if is_uuid(field) && decoded_type(column.data_type()).is_string() => {
                parsed_uuids(column).map_err(in_column)?
            }
            () => column.clone(),
        };
        named.push((field.name(), column));
    }
    adapt(&RecordBatch::try_from_iter(named)?, table).map_err(|error| error.with_hint(CURE))
}

fn spelled_uuids(column: &ArrayRef) -> ArrayRef {
    let spell = |bytes: Option<&[u8]>| Some(Uuid::from_slice(bytes?).ok()?.to_string());
    Arc::new(StringArray::from_iter(column.as_fixed_size_binary().iter().map(spell)))
}

fn parsed_uuids(column: &ArrayRef) -> Result<ArrayRef> {
    let parse = |text: &str| parse_uuid(text).ok_or_else(|| Error::invalid_data("a text is no UUID"));
    let texts = convert(column, &DataType::Utf8)?;
    let all = texts.as_string::<i32>().iter().map(|text| text.map(parse).transpose());
    Ok(Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(
        all.collect::<Result<Vec<_>>>()?.into_iter(),
        16,
    )?))
}
