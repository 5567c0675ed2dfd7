//! Where the `parquet` crate's own choice of type would spoil a value or a file.

use std::sync::Arc;

use overhand_sdk::arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef, TimeUnit};
use overhand_sdk::{Error, Options, Result};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, ProjectionMask};
use parquet::basic::{ConvertedType, Type};
use parquet::file::metadata::ParquetMetaData;

use super::parquet_error;

type Change<'a> = &'a mut dyn FnMut(&DataType) -> DataType;

/// `schema` with each type changed that is one Parquet column, in the file's order.
fn with_leaves(schema: &Schema, change: Change) -> SchemaRef {
    fn changed(field: &FieldRef, change: Change) -> FieldRef {
        use DataType as T;
        let data_type = match field.data_type() {
            T::List(item) => T::List(changed(item, change)),
            T::LargeList(item) => T::LargeList(changed(item, change)),
            T::ListView(item) => T::ListView(changed(item, change)),
            T::LargeListView(item) => T::LargeListView(changed(item, change)),
            T::FixedSizeList(item, size) => T::FixedSizeList(changed(item, change), *size),
            T::Map(entry, is_sorted) => T::Map(changed(entry, change), *is_sorted),
            T::Struct(fields) => T::Struct(fields.iter().map(|field| changed(field, change)).collect()),
            leaf => change(leaf),
        };
        Arc::new(field.as_ref().clone().with_data_type(data_type))
    }
    let fields: Vec<_> = schema.fields().iter().map(|field| changed(field, change)).collect();
    Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()))
}

/// The types to write `schema` as. Parquet has no seconds and no 64-bit dates, which other readers
/// would get as bare integers. And a row group's dictionary can outgrow each batch's narrow keys.
pub(super) fn stored_schema(schema: &Schema) -> SchemaRef {
    fn stored(data_type: &DataType) -> DataType {
        use DataType as T;
        match data_type {
            T::Timestamp(TimeUnit::Second, zone) => T::Timestamp(TimeUnit::Millisecond, zone.clone()),
            T::Time32(TimeUnit::Second) => T::Time32(TimeUnit::Millisecond),
            T::Date64 => T::Date32,
            T::Dictionary(keys, values) => {
                let keys = if keys.primitive_width() < Some(4) { T::Int32.into() } else { keys.clone() };
                T::Dictionary(keys, stored(values).into())
            }
            other => other.clone(),
        }
    }
    with_leaves(schema, &mut stored)
}

/// Nanoseconds reach only from 1677 to 2262, and `9999-12-31` is a common value in Spark's files.
pub(super) fn int96_unit(options: &Options) -> Result<TimeUnit> {
    match options.get("int96_unit") {
        None | Some("us") => Ok(TimeUnit::Microsecond),
        Some("ns") => Ok(TimeUnit::Nanosecond),
        Some(_) => Err(Error::invalid_argument("option `int96_unit` must be us or ns")),
    }
}

fn has_arrow_schema(footer: &ParquetMetaData) -> bool {
    let mut pairs = footer.file_metadata().key_value_metadata().into_iter().flatten();
    pairs.any(|pair| pair.key == ARROW_SCHEMA_META_KEY)
}

/// The footer with the Arrow types to read it as.
pub(super) fn typed(footer: ParquetMetaData, int96_unit: TimeUnit) -> Result<ArrowReaderMetadata> {
    let footer = Arc::new(footer);
    let read_with = |options| ArrowReaderMetadata::try_new(footer.clone(), options).map_err(parquet_error);
    let found = read_with(ArrowReaderOptions::new())?;
    let mut are_int96 =
        found.parquet_schema().columns().iter().map(|leaf| leaf.physical_type() == Type::INT96);
    if has_arrow_schema(&footer) || !are_int96.clone().any(|is_int96| is_int96) {
        return Ok(found);
    }
    let schema = with_leaves(found.schema(), &mut |leaf| match (are_int96.next(), leaf) {
        (Some(true), DataType::Timestamp(_, zone)) => DataType::Timestamp(int96_unit, zone.clone()),
        _ => leaf.clone(),
    });
    read_with(ArrowReaderOptions::new().with_schema(schema))
}

/// The crate reads another writer's `INTERVAL` without its months.
pub(super) fn refuse_intervals(footer: &ArrowReaderMetadata, mask: &ProjectionMask) -> Result<()> {
    let mut leaves = footer.parquet_schema().columns().iter().enumerate();
    match leaves
        .find(|(at, leaf)| leaf.converted_type() == ConvertedType::INTERVAL && mask.leaf_included(*at))
    {
        Some((_, leaf)) if !has_arrow_schema(footer.metadata()) => {
            let message = format!("column `{}` is an INTERVAL, which cannot be read", leaf.path().string());
            Err(Error::unsupported(message).with_hint("select the other columns"))
        }
        _ => Ok(()),
    }
}
