//! Between Iceberg's schemas and Arrow's. The crate's own conversion is for another version of Arrow.

use std::collections::HashMap;
use std::sync::Arc;

use iceberg::spec::{
    ListType, MapType, MappedField, NameMapping, NestedField, NestedFieldRef, PrimitiveType, Schema,
    StructType, TableMetadata, Type,
};
use overhand_sdk::arrow::datatypes::{DataType, FieldRef, Fields, TimeUnit};
use overhand_sdk::types::{UUID, children, is_uuid, with_extension};
use overhand_sdk::{Error, ErrorKind, Result, type_name};

use super::catalog::later_version;
use super::iceberg_error;
use crate::lake::{Column, Columns, Matching, Types};

pub(super) fn columns_of(schema: &Schema, table: &TableMetadata) -> Result<Arc<Columns>> {
    fn add(field: &MappedField, names: &mut HashMap<i32, Vec<String>>) {
        names.extend(field.field_id().map(|id| (id, field.names().to_vec())));
        field.fields().iter().for_each(|member| add(member, names));
    }
    let mut names = HashMap::new();
    if let Some(json) = table.properties().get("schema.name-mapping.default") {
        let damaged = |cause| Error::from_cause(ErrorKind::InvalidData, cause).at("the table's name mapping");
        serde_json::from_str::<NameMapping>(json)
            .map_err(damaged)?
            .fields()
            .iter()
            .for_each(|field| add(field, &mut names));
    }
    let all = schema.as_struct().fields().iter().map(|field| column_of(field)).collect::<Result<_>>()?;
    Columns::new(all, Matching::ById(Arc::new(names))).map(Arc::new)
}

pub(super) fn column_of(field: &NestedField) -> Result<Column> {
    let types = match &*field.field_type {
        _ if field.initial_default.is_some() => {
            return Err(Error::unsupported(format!(
                "column `{}` has a default value, which belongs to format version 3",
                field.name
            )));
        }
        Type::Primitive(primitive) => Types::plain(arrow_type(primitive)?),
        Type::Struct(members) => {
            Types::structure(members.fields().iter().map(|own| column_of(own)).collect::<Result<_>>()?)
        }
        Type::List(list) => Types::list(column_of(&list.element_field)?),
        Type::Map(map) => Types::map(column_of(&map.key_field)?, column_of(&map.value_field)?),
        Type::Variant(_) => return Err(later_version()),
    };
    let mut column =
        Column::new(&field.name, types, !field.required).stored_as(&field.name, Some(field.id.into()));
    if *field.field_type == Type::Primitive(PrimitiveType::Uuid) {
        for own in [&mut column.field, &mut column.stored] {
            *own = with_extension(own.as_ref().clone(), UUID).into();
        }
    }
    Ok(column)
}

pub(super) fn arrow_type(primitive: &PrimitiveType) -> Result<DataType> {
    use PrimitiveType as P;
    let too_large = || Error::invalid_data(format!("there is no type {primitive}"));
    Ok(match primitive {
        P::Boolean => DataType::Boolean,
        P::Int => DataType::Int32,
        P::Long => DataType::Int64,
        P::Float => DataType::Float32,
        P::Double => DataType::Float64,
        P::Decimal { precision: digits @ 1..=38, scale: scale @ ..=38 } => {
            DataType::Decimal128(*digits as u8, *scale as i8)
        }
        P::Decimal { .. } => return Err(too_large()),
        P::Date => DataType::Date32,
        P::Time => DataType::Time64(TimeUnit::Microsecond),
        P::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
        P::Timestamptz => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        P::TimestampNs | P::TimestamptzNs => return Err(later_version()),
        P::String => DataType::Utf8,
        P::Uuid => DataType::FixedSizeBinary(16),
        P::Fixed(width) => DataType::FixedSizeBinary((*width).try_into().map_err(|_| too_large())?),
        P::Binary => DataType::Binary,
    })
}

/// `fields` have the types that lake tables store.
pub(super) fn schema_for(fields: &Fields) -> Result<Schema> {
    Schema::builder().with_fields(fields_for(fields, &mut 0)?).build().map_err(iceberg_error)
}

fn fields_for(fields: &[FieldRef], last_id: &mut i32) -> Result<Vec<NestedFieldRef>> {
    let first = std::mem::replace(last_id, *last_id + fields.len() as i32) + 1;
    let field = |(field, id): (&FieldRef, i32)| {
        let own =
            type_for(field, last_id).map_err(|error| error.at(format_args!("column `{}`", field.name())))?;
        Ok(Arc::new(NestedField::new(id, field.name(), own, !field.is_nullable())))
    };
    fields.iter().zip(first..).map(field).collect()
}

fn type_for(field: &FieldRef, last_id: &mut i32) -> Result<Type> {
    use PrimitiveType as P;
    let unfit = || {
        Error::unsupported(format!("Iceberg has no type for {}", type_name(field.data_type())))
            .with_hint("cast it, such as to text")
    };
    Ok(Type::Primitive(match field.data_type() {
        DataType::Boolean => P::Boolean,
        DataType::Int8 | DataType::Int16 | DataType::Int32 => P::Int,
        DataType::Int64 => P::Long,
        DataType::Float32 => P::Float,
        DataType::Float64 => P::Double,
        DataType::Decimal128(digits, scale @ 0..) => {
            P::Decimal { precision: (*digits).into(), scale: scale.unsigned_abs().into() }
        }
        DataType::Date32 => P::Date,
        DataType::Time64(_) => P::Time,
        DataType::Timestamp(_, None) => P::Timestamp,
        DataType::Timestamp(_, Some(_)) => P::Timestamptz,
        DataType::Utf8 => P::String,
        DataType::FixedSizeBinary(_) if is_uuid(field) => P::Uuid,
        DataType::FixedSizeBinary(width) => P::Fixed(width.unsigned_abs().into()),
        DataType::Binary => P::Binary,
        DataType::Struct(members) if !members.is_empty() => {
            return Ok(Type::Struct(StructType::new(fields_for(members, last_id)?)));
        }
        DataType::List(item) => {
            return Ok(Type::List(ListType::new(fields_for(std::slice::from_ref(item), last_id)?.remove(0))));
        }
        DataType::Map(entries, _) => {
            let [key, value] =
                fields_for(&children(entries.data_type()), last_id)?.try_into().map_err(|_| unfit())?;
            return Ok(Type::Map(MapType::new(key, value)));
        }
        _ => return Err(unfit()),
    }))
}
