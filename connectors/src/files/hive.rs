//! Columns that are held in folder names, as in `year=2024/month=12/`.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::Arc;

use overhand_sdk::arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, StringArray};
use overhand_sdk::arrow::compute::kernels::cast_utils::Parser;
use overhand_sdk::arrow::compute::{CastOptions, cast_with_options};
use overhand_sdk::arrow::datatypes::{DataType, Date32Type, Field, FieldRef, Schema};
use overhand_sdk::arrow::util::display::{ArrayFormatter, FormatOptions};
use overhand_sdk::{Error, Result, numeric_text, type_name};
use percent_encoding::percent_decode_str;

use super::store_path::last_name;

pub(super) const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
/// What Hive escapes, and what Windows forbids.
const ESCAPED: &str = "\"#%'*/:=?\\{[]^<>|";
/// What file systems allow in one name.
const LONGEST_NAME: usize = 255;

/// How a timestamp with no zone starts in a folder name. Spark needs the space, where our text for it has a `T`.
/// Escapes in small letters tell it from text that has a space, so that it reads back with its `T`.
const TIMESTAMP: &str = "0000-00-00 00%3a00%3a00";
/// Spark skips a name that ends so, as a copy in progress.
const COPYING: &str = "._COPYING_";

/// What follows the start of `text`, if that is `pattern` with any digit for each `0`.
pub(super) fn fits<'a>(text: &'a str, pattern: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(pattern.len())?;
    let is_like = |(own, wanted): (u8, u8)| own == wanted || (wanted == b'0' && own.is_ascii_digit());
    start.bytes().zip(pattern.bytes()).all(is_like).then_some(rest)
}

/// The folder for the value that the column `name` has in `row`.
pub(crate) fn folder_of_value(name: &str, column: &dyn Array, row: usize) -> Result<String> {
    if column.slice(row, 1).logical_null_count() > 0 {
        return folder_name(name, None);
    }
    let strict = FormatOptions::new().with_display_error(false);
    let text = ArrayFormatter::try_new(column, &strict)?.value(row).try_to_string()?;
    let folder = folder_name(name, Some(&text))?;
    let value_type = match column.data_type() {
        DataType::Dictionary(_, values) => values,
        DataType::RunEndEncoded(_, values) => values.data_type(),
        plain => plain,
    };
    Ok(match (value_type, folder.split_once('=')) {
        (DataType::Timestamp(_, None), Some((key, value))) if fits(&text, "0000-00-00T").is_some() => {
            format!("{key}={}", value.replace('T', " ").replace("%3A", "%3a"))
        }
        _ => folder,
    })
}

/// The folder for one column's value.
pub(super) fn folder_name(column: &str, value: Option<&str>) -> Result<String> {
    fn escape(text: &str, escapes_first: bool, name: &mut String) {
        for (at, character) in text.chars().enumerate() {
            if character.is_ascii_control() || ESCAPED.contains(character) || (at == 0 && escapes_first) {
                // Writing to a string cannot fail.
                let _ = write!(name, "%{:02X}", character as u8);
            } else {
                name.push(character);
            }
        }
    }
    let mut name = String::new();
    escape(column, column.starts_with(['.', '_']), &mut name);
    name.push('=');
    escape(value.unwrap_or(NULL), value == Some(NULL), &mut name);
    if name.ends_with(COPYING) {
        name.replace_range(name.len() - 1.., "%5F");
    }
    if name.len() > LONGEST_NAME || column.is_empty() {
        let message = format!("column `{column}` gives no folder name of 1 to {LONGEST_NAME} bytes");
        return Err(Error::unsupported(message).with_hint("partition by a named column with shorter values"));
    }
    Ok(name)
}

/// A column's name and value.
type Pair<'a> = (Cow<'a, str>, Option<Cow<'a, str>>);

/// What the names of `folders`, which is a path, say. Text that no writer escaped stands as it is.
pub(super) fn pairs(folders: &str) -> impl Iterator<Item = Pair<'_>> {
    let decode = |text| percent_decode_str(text).decode_utf8().unwrap_or(text.into());
    let named = folders.split('/').filter_map(|name| name.split_once('=')).filter(|(key, _)| !key.is_empty());
    named.map(move |(key, value)| {
        let text = match fits(value, TIMESTAMP) {
            Some(_) => decode(value).replacen(' ', "T", 1).into(),
            None => decode(value),
        };
        (decode(key), (value != NULL).then_some(text))
    })
}

pub(super) fn is_partition_folder(path: &str) -> bool {
    last_name(path).contains('=')
}

pub(super) fn folders_of_file(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folders, _)| folders)
}

/// A type is chosen only if the value would be written the same again: `01` stays text.
fn type_of(value: &str) -> DataType {
    match value {
        "true" | "false" => DataType::Boolean,
        _ if value.parse::<i64>().is_ok_and(|number| number.to_string() == value) => DataType::Int64,
        _ if matches!(value.as_bytes(), [_, _, _, _, b'-', _, _, b'-', _, _])
            && Date32Type::parse(value).is_some() =>
        {
            DataType::Date32
        }
        _ => DataType::Utf8,
    }
}

/// The partition columns of a table.
#[derive(Clone, Default)]
pub(super) struct Keys(Vec<Key>);

#[derive(Clone)]
struct Key {
    field: FieldRef,
    is_inferred: bool,
}

impl Keys {
    /// Every column that `paths` of folders name, with the type that all of its values have.
    pub(super) fn infer<'a>(paths: impl Iterator<Item = &'a str>) -> Self {
        let mut found: Vec<(Cow<str>, Option<DataType>, bool)> = Vec::new();
        for (name, value) in paths.flat_map(pairs) {
            let (own, is_number) =
                (value.as_deref().map(type_of), value.is_none_or(|value| value.parse::<i64>().is_ok()));
            match found.iter_mut().find(|(known, ..)| *known == name) {
                None => found.push((name, own, is_number)),
                Some((_, known, are_numbers)) => {
                    *are_numbers &= is_number;
                    *known = match (known.take(), own) {
                        (Some(known), Some(own)) if known != own => Some(DataType::Utf8),
                        (known, own) => known.or(own),
                    };
                }
            }
        }
        let key = |(name, data_type, are_numbers): (Cow<str>, Option<DataType>, bool)| {
            let is_padded = are_numbers && data_type == Some(DataType::Utf8);
            let field = Field::new(name, data_type.unwrap_or(DataType::Utf8), true);
            Key {
                field: Arc::new(if is_padded { numeric_text::mark_padded(field) } else { field }),
                is_inferred: true,
            }
        };
        Self(found.into_iter().map(key).collect())
    }

    /// Takes the types that `schema` has for these columns.
    pub(super) fn retype(&mut self, schema: &Schema) {
        for key in &mut self.0 {
            if let Some((_, field)) = schema.fields().find(key.field.name()) {
                *key = Key { field: field.clone(), is_inferred: false };
            }
        }
    }

    pub(super) fn fields(&self) -> impl Iterator<Item = &FieldRef> {
        self.0.iter().map(|key| &key.field)
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.fields().any(|field| field.name() == name)
    }

    /// One row, with those of the columns that `folders` names.
    pub(super) fn row_of(&self, folders: &str) -> Result<RecordBatch> {
        let (mut fields, mut values) = (Vec::new(), Vec::new());
        for (name, value) in pairs(folders).filter(|_| !self.0.is_empty()) {
            let key = self.0.iter().find(|key| *key.field.name() == name);
            let key = key.filter(|key| !fields.contains(&key.field)).ok_or_else(|| uneven(&name))?;
            values.push(key.parse(value.as_deref())?);
            fields.push(key.field.clone());
        }
        let one_row = RecordBatchOptions::new().with_row_count(Some(1));
        Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), values, &one_row)?)
    }

    /// As [`row_of`](Self::row_of), for a file, whose folders must name every column.
    pub(super) fn row_of_file(&self, path: &str) -> Result<RecordBatch> {
        let row = self.row_of(folders_of_file(path))?;
        match self.fields().find(|field| row.column_by_name(field.name()).is_none()) {
            Some(missing) => Err(uneven(missing.name())),
            None => Ok(row),
        }
    }
}

fn uneven(column: &str) -> Error {
    Error::invalid_data(format!("the files do not each lie in one folder that names `{column}`"))
        .with_hint("move the stray files, or set the option hive=false to take no columns from folder names")
}

impl Key {
    fn parse(&self, value: Option<&str>) -> Result<ArrayRef> {
        let to = self.field.data_type();
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        let is_like_sample =
            !self.is_inferred || to.is_string() || value.is_none_or(|value| type_of(value) == *to);
        let cast =
            cast_with_options(&StringArray::from(vec![value]), to, &strict).ok().filter(|_| is_like_sample);
        cast.ok_or_else(|| {
            let (name, value) = (self.field.name(), value.unwrap_or_default().escape_debug());
            Error::invalid_data(format!(
                "the folder's `{name}` is `{value}`, which is no value of type {}",
                type_name(to)
            ))
            .with_hint("set the option sample_folders=all, or give a schema with another type")
        })
    }
}
