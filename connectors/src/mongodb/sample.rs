//! Finding the types of documents' fields. A type is chosen only if it keeps every sampled value.

use std::collections::HashMap;

use bson::spec::BinarySubtype;
use bson::{RawBsonRef, RawDocument};
use overhand_sdk::arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use overhand_sdk::{Error, Result};

use super::BSON_TYPE;
use super::decode::{as_json, decimal_parts};

/// A document with more keys than this is a map, and what lies deeper is no table. Either is read as JSON.
const MAX_FIELDS: usize = 1000;
const MAX_DEPTH: usize = 16;
const MAX_COLUMNS: usize = 10_000;
/// A sum of money is seldom sampled with all of its places.
const MIN_DECIMAL_PLACES: i32 = 6;

/// What all of a field's values are.
#[derive(Default)]
enum Kind {
    #[default]
    Null,
    Boolean,
    /// Whether a double holds each.
    Integer(bool),
    Double,
    /// With so many places.
    Decimal(i32),
    Text,
    ObjectId,
    Uuid,
    Bytes,
    Date,
    List(Box<Kind>),
    Document(Sample),
    /// Of several types, or of one that Arrow lacks.
    Json,
}

/// The fields of some documents, in the order in which they were first seen.
#[derive(Default)]
pub(super) struct Sample {
    fields: Vec<(String, Kind)>,
    positions: HashMap<String, usize>,
}

fn malformed(why: bson::error::Error) -> Error {
    Error::invalid_data(format!("a document is malformed: {why}"))
}

impl Kind {
    fn add(&mut self, value: RawBsonRef, depth: usize) -> Result<()> {
        let own = match value {
            RawBsonRef::Null | RawBsonRef::Undefined => return Ok(()),
            _ if depth > MAX_DEPTH => Self::Json,
            RawBsonRef::Boolean(_) => Self::Boolean,
            RawBsonRef::Int32(_) => Self::Integer(true),
            RawBsonRef::Int64(number) => Self::Integer(number as f64 as i128 == number.into()),
            RawBsonRef::Double(_) => Self::Double,
            RawBsonRef::Decimal128(number) => {
                decimal_parts(number).map_or(Self::Json, |(_, power)| Self::Decimal(-power))
            }
            RawBsonRef::String(_) => Self::Text,
            RawBsonRef::ObjectId(_) => Self::ObjectId,
            RawBsonRef::Binary(own) if own.subtype == BinarySubtype::Uuid && own.bytes.len() == 16 => {
                Self::Uuid
            }
            RawBsonRef::Binary(own) if own.subtype == BinarySubtype::Generic => Self::Bytes,
            RawBsonRef::DateTime(_) => Self::Date,
            RawBsonRef::Array(_) => Self::List(Box::default()),
            RawBsonRef::Document(_) => Self::Document(Sample::default()),
            _ => Self::Json,
        };
        *self = std::mem::take(self).and(own);
        match (&mut *self, value) {
            (Self::List(kind), RawBsonRef::Array(items)) => {
                items.into_iter().try_for_each(|item| kind.add(item.map_err(malformed)?, depth + 1))?;
            }
            (Self::Document(sample), RawBsonRef::Document(document)) => {
                sample.add_at(document, depth + 1)?;
                if sample.fields.len() > MAX_FIELDS {
                    *self = Self::Json;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Null, other) => other,
            (Self::Integer(a), Self::Integer(b)) => Self::Integer(a && b),
            (Self::Integer(true), Self::Double) | (Self::Double, Self::Integer(true)) => Self::Double,
            (Self::Decimal(a), Self::Decimal(b)) => Self::Decimal(a.max(b)),
            (Self::Decimal(places), Self::Integer(_)) | (Self::Integer(_), Self::Decimal(places)) => {
                Self::Decimal(places)
            }
            (known, other) if std::mem::discriminant(&known) == std::mem::discriminant(&other) => known,
            _ => Self::Json,
        }
    }

    /// `as_text` gets the path of each field that is read as JSON.
    fn field(&self, name: &str, path: &str, as_text: &mut Vec<String>) -> Field {
        let of_type = |data_type| Field::new(name, data_type, true);
        let standing_for =
            |own: &str| of_type(DataType::Utf8).with_metadata([(BSON_TYPE.into(), own.into())].into());
        match self {
            Self::Null | Self::Text => of_type(DataType::Utf8),
            Self::Boolean => of_type(DataType::Boolean),
            Self::Integer(_) => of_type(DataType::Int64),
            Self::Double => of_type(DataType::Float64),
            Self::Decimal(places @ ..=34) => {
                of_type(DataType::Decimal128(38, *places.max(&MIN_DECIMAL_PLACES) as i8))
            }
            Self::ObjectId => standing_for("objectId"),
            Self::Uuid => standing_for("uuid"),
            Self::Bytes => of_type(DataType::Binary),
            Self::Date => of_type(DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into()))),
            Self::List(kind) => {
                of_type(DataType::List(kind.field(Field::LIST_FIELD_DEFAULT_NAME, path, as_text).into()))
            }
            Self::Document(sample) if !sample.fields.is_empty() => {
                of_type(DataType::Struct(sample.fields_within(&format!("{path}."), &[], as_text)))
            }
            _ => {
                as_text.push(path.to_owned());
                as_json(name)
            }
        }
    }
}

impl Sample {
    pub(super) fn add(&mut self, document: &RawDocument) -> Result<()> {
        self.add_at(document, 0)?;
        if self.fields.len() > MAX_COLUMNS {
            return Err(Error::invalid_data(format!(
                "the documents have over {MAX_COLUMNS} fields between them"
            ))
            .with_hint("give a schema, or a pipeline that turns them into rows with $objectToArray"));
        }
        Ok(())
    }

    fn add_at(&mut self, document: &RawDocument, depth: usize) -> Result<()> {
        for element in document {
            let (name, value) = element.map_err(malformed)?;
            let at = self.positions.get(name.as_str()).copied().unwrap_or(self.fields.len());
            if at == self.fields.len() {
                self.positions.insert(name.as_str().to_owned(), at);
                self.fields.push((name.as_str().to_owned(), Kind::Null));
            }
            self.fields[at].1.add(value, depth)?;
        }
        Ok(())
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.positions.contains_key(name)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    /// The columns, with `text_columns` as JSON, and the paths of the other fields that had to be.
    pub(super) fn columns(&self, text_columns: &[String]) -> (Fields, Vec<String>) {
        let mut as_text = Vec::new();
        (self.fields_within("", text_columns, &mut as_text), as_text)
    }

    fn fields_within(&self, prefix: &str, text_columns: &[String], as_text: &mut Vec<String>) -> Fields {
        let field = |(name, kind): &(String, Kind)| match text_columns.contains(name) {
            true => as_json(name),
            false => kind.field(name, &format!("{prefix}{name}"), as_text),
        };
        self.fields.iter().map(field).collect()
    }
}
