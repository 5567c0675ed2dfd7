//! Columns of numbers that are read as text.
//!
//! Most are so because no Arrow type holds them all. Such a column can be shown and copied. As text, though, 9 is above 10 and 1.5 is not 1.50, so
//! whatever would compare its values refuses to.

use crate::arrow::datatypes::{DataType, Field, Schema};
use crate::{Error, Result};

const KEY: &str = "overhand:numeric_text";
const PADDED_KEY: &str = "overhand:padded_number";

/// Says that `field` holds numbers as text, since no Arrow type holds them all. It can then be shown, copied
/// and cast, but whatever would compare its values refuses to.
pub fn mark(mut field: Field) -> Field {
    field.metadata_mut().insert(KEY.to_owned(), "true".to_owned());
    field
}

/// An error if `field` is such a column.
pub fn refuse(field: &Field) -> Result<()> {
    // A cast to a number may keep the mark.
    let is_text = match field.data_type() {
        DataType::List(item) => item.data_type().is_string(),
        other => other.is_string(),
    };
    if !is_text || !field.metadata().contains_key(KEY) {
        return Ok(());
    }
    let message =
        format!("column `{}` is a numeric that was read as text, in which 9 is above 10", field.name());
    Err(Error::invalid_argument(message)
        .with_hint("read it from its database with the option numeric_scale, such as numeric_scale=2 for two decimal places"))
}

/// An error if one of the columns `names` is such a column.
pub fn refuse_among(schema: &Schema, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
    names.into_iter().filter_map(|name| schema.field_with_name(name.as_ref()).ok()).try_for_each(refuse)
}

/// Says that `field` is text only to keep its leading zeros, as in the folder `month=03`. Beside a number, it is one.
pub fn mark_padded(mut field: Field) -> Field {
    field.metadata_mut().insert(PADDED_KEY.to_owned(), "true".to_owned());
    field
}

/// Whether [`mark_padded`] made `field`.
pub fn is_padded(field: &Field) -> bool {
    field.data_type().is_string() && field.metadata().contains_key(PADDED_KEY)
}
