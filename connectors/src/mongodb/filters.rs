//! Filters as queries.
//!
//! The server's tests mean other things than the SDK's: they look into arrays, take a missing field for unequal, and
//! pass over values of other types. So a query finds every document that passes, and those whose value is of
//! another type, which must be bad rows. The SDK filters again.

use bson::spec::BinarySubtype;
use bson::{Binary, Bson, DateTime, Document, doc};
use overhand_sdk::arrow::datatypes::DataType;
use overhand_sdk::{CompareOp, Filter, Value};

use super::BSON_TYPE;
use super::decode::is_json;
use super::paths::Column;

const NUMBERS: &[&str] = &["int", "long", "double", "decimal"];
/// An index finds each of these without reading the others. It cannot do so for arrays.
const SCALARS: &[&str] = &[
    "int",
    "long",
    "double",
    "decimal",
    "string",
    "symbol",
    "object",
    "binData",
    "undefined",
    "objectId",
    "bool",
    "date",
    "regex",
    "dbPointer",
    "javascript",
    "javascriptWithScope",
    "timestamp",
    "minKey",
    "maxKey",
];

pub(super) struct Queries<'a> {
    pub(super) columns: &'a [Column],
    pub(super) has_simple_collation: bool,
}

/// The BSON types of `column` whose values the server compares as the SDK does. Empty if there are none.
pub(super) fn own_types(column: &Column) -> &'static [&'static str] {
    match column.field.data_type() {
        _ if is_json(&column.field) => &[],
        own if own.is_integer() => &["int", "long"],
        DataType::Decimal128(..) => &["int", "long", "decimal"],
        own if own.is_floating() => &["int", "double"],
        own if own.is_string() => match column.field.metadata().get(BSON_TYPE).map(String::as_str) {
            Some("objectId") => &["objectId"],
            Some(_) => &["binData"],
            None => &["string"],
        },
        DataType::Boolean => &["bool"],
        DataType::Date32 | DataType::Timestamp(..) => &["date"],
        _ => &[],
    }
}

fn object_id(text: &str) -> Option<Bson> {
    bson::oid::ObjectId::parse_str(text).ok().filter(|id| id.to_hex() == text).map(Bson::from)
}

pub(super) fn uuid(text: &str) -> Option<Binary> {
    let id = uuid::Uuid::parse_str(text).ok().filter(|id| id.to_string() == text)?;
    Some(Binary { subtype: BinarySubtype::Uuid, bytes: id.as_bytes().into() })
}

/// `value`, as the one of the column's own types that equals it.
fn literal(column: &Column, value: &Value) -> Option<Bson> {
    let millis = |nanos: i128| i64::try_from(nanos / 1_000_000).ok().filter(|_| nanos % 1_000_000 == 0);
    Some(match (value, own_types(column)) {
        (_, []) => return None,
        (Value::Boolean(truth), _) => (*truth).into(),
        (Value::Int(number), _) => (*number).into(),
        (Value::Decimal { .. }, _) => Bson::Decimal128(value.to_string().parse().ok()?),
        (Value::Float(number), _) if !number.is_nan() => (*number).into(),
        (Value::Text(text), ["objectId"]) => object_id(text)?,
        (Value::Text(text), ["binData"]) => uuid(text)?.into(),
        (Value::Text(text), _) => text.into(),
        (Value::Date(days), _) => DateTime::from_millis(i64::from(*days) * 86_400_000).into(),
        (Value::Timestamp(nanos), _) => DateTime::from_millis(millis(*nanos)?).into(),
        _ => return None,
    })
}

impl Queries<'_> {
    pub(super) fn column(&self, name: &str) -> Option<(&Column, String)> {
        let column = self.columns.iter().find(|column| column.field.name() == name)?;
        Some((column, column.dotted()?))
    }

    pub(super) fn query(&self, filter: &Filter) -> Option<Document> {
        let each = |terms: &[Filter]| terms.iter().map(|term| self.query(term)).collect::<Option<Vec<_>>>();
        match filter {
            Filter::And(terms) if !terms.is_empty() => Some(doc! { "$and": each(terms)? }),
            Filter::Or(terms) if !terms.is_empty() => Some(doc! { "$or": each(terms)? }),
            Filter::IsNull(name) => {
                let (_, path) = self.column(name)?;
                Some(doc! { "$or": [{ &path: null }, { &path: { "$type": "undefined" } }] })
            }
            Filter::IsNotNull(name) => {
                let (_, path) = self.column(name)?;
                Some(doc! { "$or": [{ &path: { "$ne": null } }, { &path: { "$type": "array" } }] })
            }
            Filter::In(name, values) => self.among(name, values),
            Filter::Compare(name, CompareOp::Eq, value) => self.among(name, std::slice::from_ref(value)),
            Filter::Compare(name, op, value) => self.compare(name, *op, value),
            _ => None,
        }
    }

    fn among(&self, name: &str, values: &[Value]) -> Option<Document> {
        let (column, path) = self.column(name)?;
        if !column.field.data_type().is_string() || is_json(&column.field) {
            let values = values.iter().map(|value| literal(column, value)).collect::<Option<Vec<_>>>()?;
            return with_other_types(column, &path, vec![doc! { "$in": values }], &[]);
        }
        // A column of text takes all three.
        let forms = |value: &Value| match value {
            Value::Text(text) => Some([Some(text.into()), object_id(text), uuid(text).map(Bson::from)]),
            _ => None,
        };
        let values = Vec::from_iter(
            values.iter().map(forms).collect::<Option<Vec<_>>>()?.into_iter().flatten().flatten(),
        );
        with_other_types(
            column,
            &path,
            vec![doc! { "$in": values }],
            &["string", "symbol", "objectId", "binData"],
        )
    }

    fn compare(&self, name: &str, op: CompareOp, value: &Value) -> Option<Document> {
        let (column, path) = self.column(name)?;
        if own_types(column) == ["string"] && !self.has_simple_collation {
            return None;
        }
        let value = literal(column, value)?;
        let mut tests = match op {
            CompareOp::Lt => vec![doc! { "$lt": value }],
            CompareOp::LtEq => vec![doc! { "$lte": value }],
            CompareOp::Gt => vec![doc! { "$gt": value }],
            CompareOp::GtEq => vec![doc! { "$gte": value }],
            _ => vec![doc! { "$lt": &value }, doc! { "$gt": value }, doc! { "$type": "array" }],
        };
        // To the SDK it is above every number. In any other column of numbers it is a bad row.
        if !column.field.data_type().is_floating() || !matches!(op, CompareOp::Lt | CompareOp::LtEq) {
            tests.extend(column.field.data_type().is_numeric().then(|| doc! { "$eq": f64::NAN }));
        }
        with_other_types(column, &path, tests, &[])
    }
}

/// Passes a value that passes any of `tests`, or is of a type that they say nothing of. They also `cover` some.
fn with_other_types(
    column: &Column,
    path: &str,
    mut tests: Vec<Document>,
    cover: &[&str],
) -> Option<Document> {
    let own = match column.field.data_type() {
        // A double in a decimal column stands for its shortest text, and the server compares all its digits.
        DataType::Decimal128(..) => own_types(column),
        own if own.is_numeric() => NUMBERS,
        _ => own_types(column),
    };
    let others =
        Vec::from_iter(SCALARS.iter().copied().filter(|name| !own.contains(name) && !cover.contains(name)));
    tests.push(doc! { "$type": others });
    (!own.is_empty())
        .then(|| doc! { "$or": Vec::from_iter(tests.into_iter().map(|test| doc! { path: test })) })
}
