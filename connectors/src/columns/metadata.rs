//! What a file says of itself beside its columns, and which of that is still true of a copy.

use std::collections::HashMap;
use std::sync::Arc;

use overhand_sdk::JobId;
use overhand_sdk::arrow::datatypes::{DataType, Schema, SchemaRef};
use overhand_sdk::types::{describe_columns, ordered_columns};
use serde_json::Value;

/// These describe how one writer stored its rows. On a copy, Spark would rebase its dates again.
const OF_THE_WRITER: [&str; 7] = [
    "org.apache.spark.",
    "parquet.",
    "writer.",
    "iceberg.schema",
    "avro.schema",
    "overhand.",
    "content_defined_chunking",
];
/// These describe each column, and other programs believe them over the columns themselves.
const OF_THE_COLUMNS: [&str; 3] = [PANDAS, "r", "huggingface"];
/// A digest of the columns that those were read with. It is never stored.
const READ_WITH: &str = "overhand:read_with";
const PANDAS: &str = "pandas";
/// GeoParquet's.
const GEO: &str = "geo";

/// What `own` and the files before it agree on.
pub(super) fn common(
    known: Option<HashMap<String, String>>,
    own: &HashMap<String, String>,
) -> HashMap<String, String> {
    let Some(mut known) = known else { return own.clone() };
    known.retain(|key, value| match own.get(key) {
        Some(other) if key == GEO && other != value => {
            common_geo(value, other).map(|both| *value = both).is_some()
        }
        other => other == Some(value),
    });
    known
}

/// Files of one table differ in their extent and their kinds of geometry. Both may be left open.
fn common_geo(a: &str, b: &str) -> Option<String> {
    let [a, b] = [a, b].map(|text| {
        let mut geo: Value = serde_json::from_str(text).ok()?;
        for column in geo.get_mut("columns")?.as_object_mut()?.values_mut().filter_map(Value::as_object_mut) {
            column.remove("bbox");
            column.insert("geometry_types".into(), Value::Array(Vec::new()));
        }
        Some(geo)
    });
    a.filter(|a| Some(a) == b.as_ref()).map(|geo| geo.to_string())
}

fn digest(schema: &Schema) -> String {
    JobId::named(&format!("{} {:?}", describe_columns(schema.fields()), ordered_columns(schema))).to_string()
}

/// A table's schema, with what a copy may keep.
pub(crate) fn as_read(mut schema: Schema) -> Schema {
    schema.metadata.retain(|key, _| !OF_THE_WRITER.iter().any(|start| key.starts_with(start)));
    if OF_THE_COLUMNS.iter().any(|key| schema.metadata.contains_key(*key)) {
        schema.metadata.insert(READ_WITH.into(), digest(&schema));
    }
    schema
}

/// `schema`, without what has become untrue of its columns since they were read.
pub fn to_write(schema: &SchemaRef) -> SchemaRef {
    let mut metadata = schema.metadata().clone();
    if metadata.remove(READ_WITH).is_some_and(|read_with| read_with != digest(schema)) {
        metadata.retain(|key, _| !OF_THE_COLUMNS.contains(&key.as_str()));
    }
    if let Some(text) = metadata.get_mut(PANDAS)
        && let Some((_, mut pandas)) = range_index(text)
    {
        pandas["index_columns"] = Value::Array(Vec::new());
        *text = pandas.to_string();
    }
    if let Some(geo) = metadata.remove(GEO).and_then(|geo| geo_of(schema, geo)) {
        metadata.insert(GEO.into(), geo);
    }
    Arc::new(schema.as_ref().clone().with_metadata(metadata))
}

/// The name of an index that pandas has stored as a range, and all of its metadata. Such an index labels rows by their
/// position, so on a copy it could label others. One that only numbers them from 0 says nothing.
fn range_index(text: &str) -> Option<(String, Value)> {
    let pandas: Value = serde_json::from_str(text).ok()?;
    let index = pandas.pointer("/index_columns/0").filter(|index| index["kind"] == "range")?;
    let name = index["name"].as_str().map(|name| format!(" `{name}`"));
    (name.is_some() || index["start"] != 0 || index["step"] != 1)
        .then(|| (name.unwrap_or_default(), pandas.clone()))
}

/// A warning if `schema` has an index that is in none of its columns.
pub(crate) fn lost_index(file: &str, schema: &Schema) -> Option<String> {
    let (name, _) = range_index(schema.metadata().get(PANDAS)?)?;
    Some(format!(
        "{file}: pandas stored its index{name} as a range and not as a column, so it is not read; to keep it, call reset_index() before writing"
    ))
}

/// What `text` says of the geometry columns that `schema` still has.
fn geo_of(schema: &Schema, text: String) -> Option<String> {
    let Ok(original) = serde_json::from_str::<Value>(&text) else { return Some(text) };
    let is_there = |name: &str| {
        schema
            .field_with_name(name)
            .map(|field| field.data_type())
            .is_ok_and(|own: &DataType| own.is_binary() || own.is_nested())
    };
    let mut geo = original.clone();
    let Some(columns) = geo.get_mut("columns").and_then(Value::as_object_mut) else { return Some(text) };
    columns.retain(|name, _| is_there(name));
    for column in columns.values_mut() {
        let has_box = column.pointer("/covering/bbox/xmin/0").and_then(Value::as_str).is_none_or(is_there);
        column.as_object_mut().filter(|_| !has_box).map(|column| column.remove("covering"));
    }
    let first = columns.keys().next()?.clone();
    if !geo["primary_column"].as_str().is_some_and(is_there) {
        geo["primary_column"] = first.into();
    }
    Some(if geo == original { text } else { geo.to_string() })
}
