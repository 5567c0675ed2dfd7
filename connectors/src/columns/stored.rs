//! Arrow's schema as other programs store it.

use flatbuffers::InvalidFlatbuffer;
use overhand_sdk::arrow::datatypes::{DataType, Schema};
use overhand_sdk::arrow::ipc::{self, convert::fb_to_schema};
use overhand_sdk::types::{check_nesting, children, too_deep};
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
    match schema.fields().iter().any(|field| has_empty_union(field.data_type())) {
        true => Err(crate::damage::damaged("its schema has a union of no types")),
        false => Ok(schema),
    }
}

/// Arrow panics when it makes an array of one, even an empty array.
fn has_empty_union(data_type: &DataType) -> bool {
    match data_type {
        DataType::Union(members, _) if members.is_empty() => true,
        DataType::Dictionary(_, values) => has_empty_union(values),
        other => children(other).iter().any(|child| has_empty_union(child.data_type())),
    }
}
