//! Arrow's schema as other programs store it.

use flatbuffers::InvalidFlatbuffer;
use overhand_sdk::arrow::datatypes::{DataType, Schema};
use overhand_sdk::arrow::ipc::{self, convert::fb_to_schema};
use overhand_sdk::types::{check_nesting, has_type, too_deep};
use overhand_sdk::{Error, Result};

use crate::damage::guarded;

/// Why metadata cannot be read. If it is not the nesting, that is `otherwise`.
pub(crate) fn invalid(why: InvalidFlatbuffer, otherwise: Error) -> Error {
    if why == InvalidFlatbuffer::DepthLimitReached { too_deep() } else { otherwise }
}

/// pyarrow lets metadata be any bytes, where the format says UTF-8. Puts `?` for those that `verify` objects to.
pub(crate) fn mend_text(bytes: &mut [u8], verify: impl Fn(&[u8]) -> Option<InvalidFlatbuffer>) {
    /// Each takes another pass over all of it.
    const MAX_TEXTS: usize = 64;
    for _ in 0..MAX_TEXTS {
        let Some(InvalidFlatbuffer::Utf8Error { range, error_trace, .. }) = verify(bytes) else { return };
        // A column's name is not to be changed.
        if !error_trace.to_string().contains("custom_metadata") {
            return;
        }
        bytes
            .get_mut(range)
            .into_iter()
            .flatten()
            .filter(|byte| !byte.is_ascii())
            .for_each(|byte| *byte = b'?');
    }
}

/// The columns that hold Polars' 128-bit integers, for which Arrow has no type.
pub(crate) fn wide_integers(schema: ipc::Schema) -> Vec<String> {
    fn has_any(field: &ipc::Field) -> bool {
        field.type_as_int().is_some_and(|int| int.bitWidth() == 128)
            || field.children().iter().flatten().any(|child| has_any(&child))
    }
    let columns = schema.fields().into_iter().flatten().filter(has_any);
    columns.map(|column| column.name().unwrap_or_default().to_owned()).collect()
}

pub(crate) fn too_wide(column: &str) -> Error {
    Error::unsupported(format!("column `{column}` holds 128-bit integers, which only Polars has"))
        .with_hint("cast it to a decimal or to 64 bits where the file is written")
}

pub(crate) fn to_schema(stored: ipc::Schema) -> Result<Schema> {
    if let Some(column) = wide_integers(stored).first() {
        return Err(too_wide(column));
    }
    let schema = guarded(|| Ok(fb_to_schema(stored)))?;
    check_nesting(&schema)?;
    // Arrow panics when it makes an array of one, even an empty array.
    let is_empty_union = |own: &DataType| matches!(own, DataType::Union(members, _) if members.is_empty());
    match schema.fields().iter().any(|field| has_type(field.data_type(), &is_empty_union)) {
        true => Err(crate::damage::damaged("its schema has a union of no types")),
        false => Ok(schema),
    }
}

/// Arrow's stored schema has no way to say this, and Parquet files hold such a schema too.
pub(crate) fn refuse_nested_dictionaries(schema: &Schema) -> Result<()> {
    let is_nested = |own: &DataType| matches!(own, DataType::Dictionary(_, values) if matches!(**values, DataType::Dictionary(..)));
    let Some(field) = schema.fields().iter().find(|field| has_type(field.data_type(), &is_nested)) else {
        return Ok(());
    };
    Err(Error::unsupported(format!(
        "`{}` holds a dictionary of dictionaries, which no file can",
        field.name()
    ))
    .with_hint("cast it to a dictionary of plain values"))
}
