//! A table's columns, and finding them in files that were written when they had other names or types.

use std::collections::HashMap;
use std::sync::Arc;

use overhand_sdk::arrow::array::{ArrayData, ArrayRef, make_array};
use overhand_sdk::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use overhand_sdk::types::{check_nesting, children, map_children};
use overhand_sdk::{Error, JobId, Result};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use crate::columns::merge::item_of;
use crate::columns::names::{names_of, positions_in};

/// A type as users see it, and as files store it. The two differ only in the names and ids of nested fields.
pub(crate) struct Types(DataType, DataType);

impl Types {
    pub(crate) fn plain(data_type: DataType) -> Self {
        Self(data_type.clone(), data_type)
    }

    pub(crate) fn structure(members: Vec<Column>) -> Self {
        let (own, stored): (Vec<_>, Vec<_>) = members.into_iter().map(|one| (one.field, one.stored)).unzip();
        Self(DataType::Struct(own.into()), DataType::Struct(stored.into()))
    }

    pub(crate) fn list(item: Column) -> Self {
        Self(DataType::List(item.field), DataType::List(item.stored))
    }

    pub(crate) fn map(key: Column, value: Column) -> Self {
        let entries = Column::new("key_value", Self::structure(vec![key, value]), false);
        Self(DataType::Map(entries.field, false), DataType::Map(entries.stored, false))
    }
}

/// A column, or a field within one.
#[derive(Debug, Clone)]
pub(crate) struct Column {
    pub(crate) field: FieldRef,
    pub(crate) stored: FieldRef,
}

impl Column {
    pub(crate) fn new(name: &str, Types(own, stored): Types, is_nullable: bool) -> Self {
        let field = |data_type| Arc::new(Field::new(name, data_type, is_nullable));
        Self { field: field(own), stored: field(stored) }
    }

    pub(crate) fn stored_as(self, name: &str, id: Option<i64>) -> Self {
        let mut stored = self.stored.as_ref().clone().with_name(name);
        stored.metadata_mut().extend(id.map(|id| (PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())));
        Self { stored: stored.into(), ..self }
    }

    pub(crate) fn name(&self) -> &str {
        self.field.name()
    }

    pub(crate) fn id(&self) -> Option<i32> {
        id_of(&self.stored)
    }
}

fn id_of(field: &Field) -> Option<i32> {
    field.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok()
}

/// How a column is found in a file.
#[derive(Debug, Clone)]
pub(crate) enum Matching {
    ByName,
    /// With the names that each id goes by in files that have no ids.
    ById(Arc<HashMap<i32, Vec<String>>>),
}

impl Matching {
    /// For each of the `wanted` stored fields, its position among a file's.
    pub(super) fn positions(&self, wanted: &Fields, file: &Fields) -> Result<Vec<Option<usize>>> {
        let Self::ById(names) = self else { return Ok(positions_in(&names_of(wanted), &names_of(file))) };
        let by_id: HashMap<_, _> =
            file.iter().zip(0..).filter_map(|(own, at)| Some((id_of(own)?, at))).collect();
        if by_id.is_empty() && names.is_empty() {
            return Err(Error::invalid_data("its columns have no field ids, by which the table finds them")
                .with_hint(
                    "have the table's own engine rewrite the file, or give the table a name mapping",
                ));
        }
        let position = |id: i32| match by_id.is_empty() {
            true => names.get(&id)?.iter().find_map(|name| Some(file.find(name)?.0)),
            false => by_id.get(&id).copied(),
        };
        Ok(wanted.iter().map(|field| position(id_of(field)?)).collect())
    }

    /// The type `stored`, with each nested field named as the one that holds it in a file's type.
    pub(super) fn named_as(&self, stored: &DataType, file: &DataType) -> Result<DataType> {
        let (own, theirs) = (Fields::from(children(stored)), Fields::from(children(file)));
        let named = |at: usize, partner: Option<&FieldRef>, name: &str| {
            let data_type = match partner {
                Some(partner) => self.named_as(own[at].data_type(), partner.data_type())?,
                None => own[at].data_type().clone(),
            };
            Ok(Arc::new(Field::new(name, data_type, own[at].is_nullable())))
        };
        let fields: Vec<FieldRef> = match (stored, file) {
            (DataType::Struct(_), DataType::Struct(_)) => {
                let member = |(at, found): (usize, Option<usize>)| match found.map(|found| &theirs[found]) {
                    Some(partner) => named(at, Some(partner), partner.name()),
                    None => named(at, None, &no_name(at)),
                };
                self.positions(&own, &theirs)?.into_iter().enumerate().map(member).collect::<Result<_>>()?
            }
            (DataType::List(item), _) => vec![named(0, item_of(file), item.name())?],
            (DataType::Map(entries, _), DataType::Map(others, _)) => {
                let pairs = children(entries.data_type()).into_iter().zip(children(others.data_type()));
                let half = |(own, other): (FieldRef, FieldRef)| {
                    let data_type = self.named_as(own.data_type(), other.data_type())?;
                    Ok(Field::new(own.name(), data_type, own.is_nullable()))
                };
                let halves = pairs.map(half).collect::<Result<Fields>>()?;
                vec![Field::new(entries.name(), DataType::Struct(halves), false).into()]
            }
            _ => return Ok(stored.clone()),
        };
        let mut fields = fields.into_iter();
        Ok(map_children(stored, |own| fields.next().unwrap_or_else(|| own.clone())))
    }
}

/// A name that nothing in a file or a table matches.
pub(super) fn no_name(at: usize) -> String {
    format!("\0{at}")
}

/// The same values, with the nested names of `data_type`.
pub(super) fn relabeled(column: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    fn relabel(data: ArrayData, data_type: &DataType) -> Result<ArrayData> {
        if data.data_type() == data_type {
            return Ok(data);
        }
        let members = data.child_data().iter().zip(children(data_type));
        let members = members.map(|(data, field)| relabel(data.clone(), field.data_type()));
        let members = members.collect::<Result<_>>()?;
        Ok(data.into_builder().data_type(data_type.clone()).child_data(members).build()?)
    }
    match column.data_type() == data_type {
        true => Ok(column.clone()),
        false => relabel(column.to_data(), data_type).map(make_array),
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Columns {
    pub(crate) all: Vec<Column>,
    pub(crate) schema: SchemaRef,
    pub(crate) matching: Matching,
    /// Equal in every process for columns that are read and written alike.
    pub(crate) digest: JobId,
}

impl Columns {
    pub(crate) fn new(all: Vec<Column>, matching: Matching) -> Result<Self> {
        fn describe(field: &FieldRef) -> serde_json::Value {
            let members = Vec::from_iter(children(field.data_type()).iter().map(describe));
            let leaf = members.is_empty().then(|| field.data_type().to_string());
            serde_json::json!([field.name(), id_of(field), field.is_nullable(), leaf, members])
        }
        let schema = Arc::new(Schema::new(Fields::from_iter(all.iter().map(|own| own.field.clone()))));
        check_nesting(&schema)?;
        let described = all.iter().flat_map(|own| [describe(&own.field), describe(&own.stored)]);
        let digest = JobId::named(&serde_json::Value::from_iter(described).to_string());
        Ok(Self { all, schema, matching, digest })
    }

    pub(crate) fn position(&self, name: &str) -> Result<usize> {
        let found = positions_in(&[name], &names_of(self.schema.fields()))[0];
        found.map_or_else(|| overhand_sdk::column_index(&self.schema, name), Ok)
    }

    /// Those that `wanted` names, in its order.
    pub(super) fn among(&self, wanted: &Schema) -> Result<Vec<Column>> {
        let positions = positions_in(&names_of(wanted.fields()), &names_of(self.schema.fields()));
        let all = positions.into_iter().map(|at| Some(self.all[at?].clone())).collect::<Option<_>>();
        all.ok_or_else(|| Error::invalid_argument("this request is another table's"))
    }

    pub(crate) fn with_id(&self, id: i32) -> Option<usize> {
        self.all.iter().position(|column| column.id() == Some(id))
    }
}
