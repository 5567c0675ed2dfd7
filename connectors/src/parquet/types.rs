//! Where the `parquet` crate's own choice of type would spoil a value or a file.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use overhand_sdk::arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use overhand_sdk::arrow::ipc::{self, root_as_message};
use overhand_sdk::types::{JSON, UUID, children, map_fields, with_extension};
use overhand_sdk::{Error, Result};
use parquet::arrow::ARROW_SCHEMA_META_KEY;
use parquet::basic::{ConvertedType, EdgeInterpolationAlgorithm, LogicalType};
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::{FileMetaData, KeyValue, ParquetMetaData};
use parquet::schema::types::{BasicTypeInfo, ColumnDescriptor, SchemaDescriptor, Type, TypePtr};
use serde::{Deserialize, Serialize};

use crate::columns::convert::decoded_type;
use crate::columns::stored::{invalid, mend_text};
use crate::damage::damaged;

/// The schema that a file of ours was written from, where it stores other types. It is encoded as `ARROW:schema` is.
pub(super) const GIVEN_SCHEMA_KEY: &str = "overhand.schema.v1";
/// On a field, the [`Annotation`] of its column.
const ANNOTATION_KEY: &str = "overhand:parquet_type";

/// `schema` with each field changed that is one Parquet column, in the file's order.
pub(super) fn with_leaves(
    schema: &Schema,
    columns: &SchemaDescriptor,
    mut change: impl FnMut(Field, &ColumnDescriptor) -> Field,
) -> SchemaRef {
    let mut leaves = columns.columns().iter();
    map_fields(schema, &mut |field| match field.data_type().is_nested() {
        true => field,
        false => match leaves.next() {
            Some(leaf) => change(field, leaf),
            None => field,
        },
    })
}

/// The types to write `schema` as. Parquet has no seconds and no 64-bit dates, which other readers would get as bare
/// integers. A row group's dictionary can outgrow each batch's narrow keys, and the crate reads back only those of text.
pub(super) fn stored_schema(schema: &Schema) -> SchemaRef {
    fn stored(data_type: &DataType) -> DataType {
        use DataType as T;
        match data_type {
            T::Timestamp(TimeUnit::Second, zone) => T::Timestamp(TimeUnit::Millisecond, zone.clone()),
            T::Time32(TimeUnit::Second) => T::Time32(TimeUnit::Millisecond),
            T::Date64 => T::Date32,
            T::Dictionary(keys, values)
                if matches!(**values, T::Utf8 | T::LargeUtf8 | T::Binary | T::LargeBinary) =>
            {
                T::Dictionary(
                    if keys.primitive_width() < Some(4) { T::Int32.into() } else { keys.clone() },
                    values.clone(),
                )
            }
            T::Dictionary(_, values) => stored(values),
            T::RunEndEncoded(_, values) => stored(&decoded_type(values.data_type())),
            // The crate stores one digit in 64 bits, and cannot widen to those.
            T::Decimal32(1, scale) => T::Decimal128(1, *scale),
            T::ListView(item) => T::List(item.clone()),
            T::LargeListView(item) => T::LargeList(item.clone()),
            other => other.clone(),
        }
    }
    // The crate orders a dictionary as its values come.
    map_fields(schema, &mut |field| {
        let data_type = stored(field.data_type());
        field.with_dict_is_ordered(false).with_data_type(data_type)
    })
}

/// What lies behind the length that may come first.
fn message_start(bytes: &[u8]) -> usize {
    if bytes.starts_with(&[0xFF; 4]) { bytes.len().min(8) } else { 0 }
}

/// `metadata`, with only UTF-8 in its Arrow schema.
pub(super) fn with_sound_text(metadata: ParquetMetaData) -> ParquetMetaData {
    let file = metadata.file_metadata();
    let mended = |(at, pair): (usize, &KeyValue)| {
        let text = pair.value.as_ref().filter(|_| pair.key == ARROW_SCHEMA_META_KEY)?;
        let mut bytes = BASE64_STANDARD.decode(text).ok()?;
        let start = message_start(&bytes);
        root_as_message(&bytes[start..]).err()?;
        mend_text(&mut bytes[start..], |bytes| root_as_message(bytes).err());
        Some((at, BASE64_STANDARD.encode(bytes)))
    };
    let Some((at, text)) = file.key_value_metadata().into_iter().flatten().enumerate().find_map(mended)
    else {
        return metadata;
    };
    let mut pairs = file.key_value_metadata().cloned().unwrap_or_default();
    pairs[at].value = Some(text);
    let (writer, orders) = (file.created_by().map(str::to_owned), file.column_orders().cloned());
    let file = FileMetaData::new(
        file.version(),
        file.num_rows(),
        writer,
        Some(pairs),
        file.schema_descr_ptr(),
        orders,
    );
    ParquetMetaData::new(file, metadata.into_builder().take_row_groups())
}

/// Has `read` look at the Arrow schema under `key`, if the file has one.
pub(super) fn with_arrow_schema<T>(
    file: &FileMetaData,
    key: &str,
    read: impl FnOnce(ipc::Schema) -> Result<T>,
) -> Result<Option<T>> {
    let pair = file.key_value_metadata().into_iter().flatten().find(|pair| pair.key == key);
    let Some(text) = pair.and_then(|pair| pair.value.as_ref()) else { return Ok(None) };
    let unreadable = || damaged("its Arrow schema cannot be read");
    let bytes = BASE64_STANDARD.decode(text).map_err(|_| unreadable())?;
    let message =
        root_as_message(&bytes[message_start(&bytes)..]).map_err(|why| invalid(why, unreadable()))?;
    read(message.header_as_schema().ok_or_else(unreadable)?).map(Some)
}

/// `field`, with what its column's logical type adds to the crate's choice.
pub(super) fn as_meant(mut field: Field, column: &ColumnDescriptor) -> Field {
    match (column.logical_type_ref(), column.converted_type()) {
        (_, ConvertedType::ENUM) if *field.data_type() == DataType::Binary => {
            field.with_data_type(DataType::Utf8)
        }
        (_, ConvertedType::JSON) if field.extension_type_name().is_none() => with_extension(field, JSON),
        (Some(LogicalType::Uuid), _) if field.extension_type_name().is_none() => with_extension(field, UUID),
        (Some(LogicalType::Time(time)), _) if time.is_adjusted_to_u_t_c => {
            // The crate's writer looks for this.
            field.metadata_mut().insert("adjusted_to_utc".into(), String::new());
            field
        }
        _ => field,
    }
}

/// The logical types that Arrow has no type for. A top-level column keeps its own through a copy.
#[derive(Serialize, Deserialize)]
enum Annotation {
    Bson,
    Variant(Option<i8>),
    Geometry(Option<String>),
    /// With the number that the format gives to its kind of edges.
    Geography(Option<String>, Option<usize>),
}

const EDGES: [EdgeInterpolationAlgorithm; 5] = {
    use EdgeInterpolationAlgorithm as E;
    [E::SPHERICAL, E::VINCENTY, E::THOMAS, E::ANDOYER, E::KARNEY]
};

pub(super) fn with_annotation(mut field: Field, column: &BasicTypeInfo) -> Field {
    let annotation = match column.logical_type_ref() {
        Some(LogicalType::Variant(own)) => Annotation::Variant(own.specification_version),
        Some(LogicalType::Geometry(own)) => Annotation::Geometry(own.crs.clone()),
        Some(LogicalType::Geography(own)) => Annotation::Geography(
            own.crs.clone(),
            EDGES.iter().position(|edges| Some(*edges) == own.algorithm),
        ),
        _ if column.converted_type() == ConvertedType::BSON => Annotation::Bson,
        _ => return field,
    };
    field
        .metadata_mut()
        .extend(serde_json::to_string(&annotation).ok().map(|text| (ANNOTATION_KEY.into(), text)));
    field
}

pub(super) fn is_annotated(field: &Field) -> bool {
    field.metadata().contains_key(ANNOTATION_KEY)
}

/// `columns`, which the crate made of `schema`, with the logical types that its fields were read with.
pub(super) fn annotated(columns: &SchemaDescriptor, schema: &Schema) -> ParquetResult<SchemaDescriptor> {
    let annotate = |(column, field): (&TypePtr, &Arc<Field>)| {
        let annotation =
            field.metadata().get(ANNOTATION_KEY).and_then(|text| serde_json::from_str(text).ok());
        let (info, is_bytes) = (
            column.get_basic_info(),
            column.is_primitive() && column.get_physical_type() == parquet::basic::Type::BYTE_ARRAY,
        );
        let id = info.has_id().then(|| info.id());
        let logical = match annotation {
            Some(Annotation::Variant(version))
                if children(field.data_type()).iter().any(|own| own.name() == "metadata") =>
            {
                let group = Type::group_type_builder(column.name()).with_fields(column.get_fields().to_vec());
                let group = group.with_logical_type(Some(LogicalType::variant(version)));
                return group.with_repetition(info.repetition()).with_id(id).build().map(Arc::new);
            }
            _ if !is_bytes || !field.data_type().is_binary() => return Ok(column.clone()),
            Some(Annotation::Bson) => LogicalType::Bson,
            Some(Annotation::Geometry(crs)) => LogicalType::geometry(crs),
            Some(Annotation::Geography(crs, edges)) => {
                LogicalType::geography(crs, edges.and_then(|at| EDGES.get(at).copied()))
            }
            _ => return Ok(column.clone()),
        };
        let leaf = Type::primitive_type_builder(column.name(), column.get_physical_type())
            .with_logical_type(Some(logical));
        leaf.with_repetition(info.repetition()).with_id(id).build().map(Arc::new)
    };
    let fields = columns
        .root_schema()
        .get_fields()
        .iter()
        .zip(schema.fields())
        .map(annotate)
        .collect::<ParquetResult<_>>()?;
    Ok(SchemaDescriptor::new(Type::group_type_builder(columns.name()).with_fields(fields).build()?.into()))
}

/// The crate reads another writer's `INTERVAL` without its months.
pub(super) fn foreign_interval(column: &str) -> Error {
    Error::unsupported(format!("column `{column}` is an INTERVAL, which cannot be read"))
}
