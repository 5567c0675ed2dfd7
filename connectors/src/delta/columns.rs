//! Between Delta's schemas and Arrow's.

use std::sync::Arc;

use delta_kernel::engine::arrow_conversion::TryIntoArrow;
use delta_kernel::schema::{ArrayType, DataType, MapType, PrimitiveType, StructField, StructType};
use delta_kernel::table_features::ColumnMappingMode;
use overhand_sdk::arrow::datatypes::{DataType as Arrow, Field, Fields};
use overhand_sdk::types::{children, is_uuid};
use overhand_sdk::{Error, Result, type_name};

use super::log::kernel_error;
use crate::lake::{Column, Columns, Matching, Types};

pub(super) fn columns_of(schema: &StructType, mode: ColumnMappingMode) -> Result<Arc<Columns>> {
    let matching =
        if mode == ColumnMappingMode::Id { Matching::ById(Arc::default()) } else { Matching::ByName };
    Columns::new(members(schema, mode)?, matching).map(Arc::new)
}

fn members(schema: &StructType, mode: ColumnMappingMode) -> Result<Vec<Column>> {
    let column = |field: &StructField| {
        let types = types_of(field.data_type(), mode)
            .map_err(|error| error.at(format_args!("column `{}`", field.name())))?;
        let id = field.column_mapping_id().filter(|_| mode != ColumnMappingMode::None);
        Ok(Column::new(field.name(), types, field.is_nullable()).stored_as(field.physical_name(mode), id))
    };
    schema.fields().map(column).collect()
}

fn types_of(data_type: &DataType, mode: ColumnMappingMode) -> Result<Types> {
    let member = |name, data_type, is_nullable| {
        Ok::<_, Error>(Column::new(name, types_of(data_type, mode)?, is_nullable))
    };
    let lacking = |feature: &str| {
        Err(Error::unsupported(format!("its type needs the feature `{feature}`"))
            .with_hint("use an engine that has it"))
    };
    Ok(match data_type {
        DataType::Struct(fields) => Types::structure(members(fields, mode)?),
        DataType::Array(list) => Types::list(member("element", list.element_type(), list.contains_null())?),
        DataType::Map(map) => Types::map(
            member("key", map.key_type(), false)?,
            member("value", map.value_type(), map.value_contains_null())?,
        ),
        DataType::Variant(_) => return lacking("variantType"),
        DataType::Primitive(PrimitiveType::IntervalDayTime | PrimitiveType::IntervalYearMonth) => {
            return lacking("interval");
        }
        other => Types::plain(other.try_into_arrow()?),
    })
}

/// `fields` have the types that lake tables store.
pub(super) fn schema_for(fields: &Fields) -> Result<StructType> {
    let field = |field: &Arc<Field>| {
        let data_type =
            type_for(field).map_err(|error| error.at(format_args!("column `{}`", field.name())))?;
        Ok(StructField::nullable(field.name(), data_type))
    };
    StructType::try_new(fields.iter().map(field).collect::<Result<Vec<_>>>()?).map_err(kernel_error)
}

fn type_for(field: &Field) -> Result<DataType> {
    Ok(match field.data_type() {
        // As Spark has them.
        _ if is_uuid(field) => DataType::STRING,
        Arrow::Boolean => DataType::BOOLEAN,
        Arrow::Int8 => DataType::BYTE,
        Arrow::Int16 => DataType::SHORT,
        Arrow::Int32 => DataType::INTEGER,
        Arrow::Int64 => DataType::LONG,
        Arrow::Float32 => DataType::FLOAT,
        Arrow::Float64 => DataType::DOUBLE,
        Arrow::Utf8 => DataType::STRING,
        Arrow::Binary | Arrow::FixedSizeBinary(_) => DataType::BINARY,
        Arrow::Date32 => DataType::DATE,
        Arrow::Timestamp(_, Some(_)) => DataType::TIMESTAMP,
        Arrow::Timestamp(_, None) => DataType::TIMESTAMP_NTZ,
        Arrow::Decimal128(digits, scale @ 0..) => {
            DataType::decimal(*digits, scale.unsigned_abs()).map_err(kernel_error)?
        }
        Arrow::Struct(fields) if !fields.is_empty() => schema_for(fields)?.into(),
        Arrow::List(item) => ArrayType::new(type_for(item)?, true).into(),
        Arrow::Map(entries, _) if let [key, value] = &children(entries.data_type())[..] => {
            MapType::new(type_for(key)?, type_for(value)?, true).into()
        }
        other => {
            return Err(Error::unsupported(format!("Delta has no type for {}", type_name(other)))
                .with_hint("cast it, such as to text"));
        }
    })
}

/// Whether any field has a name that Delta allows only with column mapping.
pub(super) fn needs_mapping(fields: &Fields) -> bool {
    let is_odd = |name: &str| name.contains([' ', ',', ';', '{', '}', '(', ')', '\n', '\t', '=']);
    fields.iter().any(|field| is_odd(field.name()) || needs_mapping(&children(field.data_type()).into()))
}

/// Calls `visit` with each field of `data_type`, at any depth.
pub(super) fn visit_fields<'a>(data_type: &'a DataType, visit: &mut impl FnMut(&'a StructField)) {
    match data_type {
        DataType::Struct(fields) => fields.fields().for_each(|field| {
            visit(field);
            visit_fields(field.data_type(), visit);
        }),
        DataType::Array(list) => visit_fields(list.element_type(), visit),
        DataType::Map(map) => {
            [map.key_type(), map.value_type()].into_iter().for_each(|half| visit_fields(half, visit))
        }
        _ => {}
    }
}
