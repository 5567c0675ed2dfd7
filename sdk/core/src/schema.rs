//! Holding rows to the columns that were promised. Columns in another order would be a silent misread.

use crate::arrow::array::{RecordBatch, RecordBatchOptions};
use crate::arrow::datatypes::{DataType, Fields, SchemaRef};
use crate::types::describe_columns;
use crate::{Error, ErrorKind, Result};

/// Both lists of columns in words, unless they have the same names in order, and types that are `alike`.
pub fn differing_columns(
    given: &Fields,
    wanted: &Fields,
    alike: impl Fn(&DataType, &DataType) -> bool,
) -> Option<[String; 2]> {
    let mut pairs = given.iter().zip(wanted);
    if given.len() == wanted.len()
        && pairs.all(|(a, b)| a.name() == b.name() && alike(a.data_type(), b.data_type()))
    {
        return None;
    }
    let as_users_write = [given, wanted].map(describe_columns);
    if as_users_write[0] != as_users_write[1] {
        return Some(as_users_write);
    }
    // Only Arrow's names tell two layouts of one type apart.
    Some([given, wanted].map(|fields| {
        Vec::from_iter(fields.iter().map(|field| format!("{} {}", field.name(), field.data_type())))
            .join(", ")
    }))
}

/// `batch` under `schema`, which `maker` has promised for it.
pub fn conform(batch: RecordBatch, schema: &SchemaRef, maker: &str) -> Result<RecordBatch> {
    if batch.schema_ref() == schema {
        return Ok(batch);
    }
    let broken = |why: String| Error::new(ErrorKind::External, format!("{maker} broke its schema: {why}"));
    if let Some([given, wanted]) =
        differing_columns(batch.schema_ref().fields(), schema.fields(), DataType::eq)
    {
        return Err(broken(format!("it returned ({given}) in place of ({wanted})")));
    }
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(schema.clone(), batch.columns().to_vec(), &options)
        .map_err(|why| broken(why.to_string()))
}
