//! Where in a document each column is, and the projection that fetches only those places.

use bson::{Bson, Document, doc};
use overhand_sdk::arrow::datatypes::{DataType, Field, FieldRef};

use super::decode::UnknownFields;

/// A column: one of the document's own fields, or one within them.
#[derive(Clone)]
pub(super) struct Column {
    pub(super) field: FieldRef,
    pub(super) path: Vec<String>,
}

/// The server takes a dot for a step into a document, and a `$` for an operator.
pub(super) fn is_plain(name: &str) -> bool {
    !name.is_empty() && !name.starts_with('$') && !name.contains(['.', '\0'])
}

impl Column {
    pub(super) fn of_field(field: &FieldRef) -> Self {
        Self { field: field.clone(), path: vec![field.name().clone()] }
    }

    /// The field at `path` within `columns`, if there is one.
    pub(super) fn within(columns: &[Self], path: &[String]) -> Option<Self> {
        let (first, rest) = path.split_first()?;
        let step = |field: FieldRef, name: &String| match field.data_type() {
            DataType::Struct(fields) => fields.find(name).map(|(_, field)| field.clone()),
            _ => None,
        };
        let field = rest
            .iter()
            .try_fold(columns.iter().find(|own| own.field.name() == first)?.field.clone(), step)?;
        Some(Self {
            field: Field::clone(&field).with_name(path.join(".")).with_nullable(true).into(),
            path: path.to_vec(),
        })
    }

    /// How a query names it, if one can.
    pub(super) fn dotted(&self) -> Option<String> {
        self.path.iter().all(|name| is_plain(name)).then(|| self.path.join("."))
    }

    /// The places that are read. A struct is read whole where a field that it lacks must be noticed.
    fn leaves(&self, unknown: UnknownFields) -> Vec<Vec<String>> {
        match self.field.data_type() {
            DataType::Struct(fields) if unknown == UnknownFields::Ignore && !fields.is_empty() => {
                let child = |field: &FieldRef| {
                    Self { field: field.clone(), path: [&self.path[..], &[field.name().clone()]].concat() }
                        .leaves(unknown)
                };
                fields.iter().flat_map(child).collect()
            }
            _ => vec![self.path.clone()],
        }
    }
}

/// `None` if only whole documents will do. The `_id` always comes, to name a bad document by.
pub(super) fn projection(columns: &[Column], unknown: UnknownFields) -> Option<Document> {
    let mut leaves = Vec::from_iter(columns.iter().flat_map(|column| column.leaves(unknown)));
    leaves.push(vec!["_id".into()]);
    leaves.sort();
    leaves.iter().flatten().all(|name| is_plain(name)).then(|| picked(&leaves, 0))
}

/// For `leaves` in order, which agree in their first `depth` names.
fn picked(leaves: &[Vec<String>], depth: usize) -> Document {
    let pick = |group: &[Vec<String>]| {
        let here = format!("${}", group[0][..=depth].join("."));
        let value = match (group[0].len() == depth + 1, depth) {
            (true, 0) => Bson::Int32(1),
            (true, _) => here.into(),
            // A plain `a.b` would leave out an `a` that is no document, which must be a bad row and not a null.
            (false, _) => {
                doc! { "$cond": [{ "$eq": [{ "$type": &here }, "object"] }, picked(group, depth + 1), &here] }
                    .into()
            }
        };
        (group[0][depth].clone(), value)
    };
    leaves.chunk_by(|a, b| a[depth] == b[depth]).map(pick).collect()
}
