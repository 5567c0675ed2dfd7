//! From a page's rows to a batch.

use std::sync::Arc;

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::{Error, Result, Value};
use scylla::response::query_result::QueryRowsResult;

use super::catalog::Layout;
use super::decode::{self, Raw};
use crate::database::bad_rows::Decoder;
use crate::database::{columns, hex, joined};

pub(super) struct RowDecoder {
    pub(super) layout: Arc<Layout>,
    pub(super) table: SchemaRef,
    /// The table's columns that each row has. Those that the scan wants come first.
    pub(super) fetched: Vec<usize>,
    /// As many of them as must fit.
    pub(super) schema: SchemaRef,
}

impl RowDecoder {
    /// Values come as bare bytes, so those of another type of the same width would be misread.
    pub(super) fn check_types(&self, page: &QueryRowsResult) -> Result<()> {
        for (spec, at) in page.column_specs().iter().zip(&self.fetched) {
            if decode::arrow_type(spec.typ(), None)
                != decode::arrow_type(&self.layout.columns[*at].cql_type, None)
            {
                let error = Error::invalid_data(format!(
                    "column `{}` has been changed since it was opened",
                    spec.name()
                ));
                return Err(error.with_hint("open the table again"));
            }
        }
        Ok(())
    }

    fn show(&self, row: &[Raw], columns: usize) -> String {
        joined(self.fetched.iter().zip(row).filter(|(at, _)| **at < columns), ", ", |(at, cell)| {
            let column = &self.layout.columns[*at];
            let decoded = decode::column(&column.cql_type, self.table.field(*at).data_type(), &[*cell]).ok();
            let value = decoded.and_then(|own| Value::from_array(&own, 0)).map(|own| own.to_string());
            format!(
                "{} = {}",
                column.name,
                value.unwrap_or_else(|| format!("0x{}", hex(cell.unwrap_or_default())))
            )
        })
    }
}

impl Decoder<&[Raw<'_>]> for RowDecoder {
    fn decode(&self, rows: &[&[Raw]]) -> Result<RecordBatch> {
        columns::batch(&self.schema, rows.len(), |at, field| {
            let values = Vec::from_iter(rows.iter().map(|row| row[at]));
            decode::column(&self.layout.columns[self.fetched[at]].cql_type, field.data_type(), &values)
        })
    }

    fn name(&self, row: &&[Raw]) -> String {
        format!("the row with {}", self.show(row, self.layout.key_columns))
    }

    fn text(&self, row: &&[Raw]) -> String {
        self.show(row, usize::MAX)
    }
}
