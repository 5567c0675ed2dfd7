//! From a statement's rows to batches.

use std::sync::Arc;

use mysql_async::{BinaryProtocol, QueryResult, Row, Value};
use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::compute::concat_batches;
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::{Result, ScanRequest};

use super::connection::Server;
use super::decode;
use super::source::Source;
use crate::database::bad_rows::{BadRows, Decoder};
use crate::database::{BATCH_BYTES, BATCH_ROWS, columns, joined};

/// The driver allocates each value, so rows are decoded and freed while they are still in the processor's cache.
const PART_ROWS: usize = 256;

pub(super) struct RowDecoder {
    pub(super) source: Arc<Source>,
    /// The table's columns that each row has. Those that the scan wants come first.
    pub(super) fetched: Vec<usize>,
    /// As many of them as must fit.
    pub(super) schema: SchemaRef,
}

impl RowDecoder {
    /// It has no rows only at the end of `result`.
    pub(super) async fn next_batch(
        &self,
        result: &mut QueryResult<'_, 'static, BinaryProtocol>,
        bad_rows: &BadRows,
        request: &ScanRequest,
        server: &Server,
    ) -> Result<RecordBatch> {
        let (mut parts, mut rows, mut bytes) = (Vec::new(), Vec::with_capacity(PART_ROWS), 0);
        let asked = Vec::from_iter(0..request.columns.len());
        while parts.len() < BATCH_ROWS / PART_ROWS && bytes < BATCH_BYTES && !result.is_empty() {
            while rows.len() < PART_ROWS
                && bytes < BATCH_BYTES
                && let Some(row) = result.next().await.map_err(|error| server.failed(error))?
            {
                let size = |at| if let Some(Value::Bytes(own)) = row.as_ref(at) { own.len() + 8 } else { 8 };
                bytes += (0..row.len()).map(size).sum::<usize>();
                rows.push(row);
            }
            parts.push(bad_rows.decode(self, &rows, &request.metrics)?.project(&asked)?);
            rows.clear();
        }
        request.metrics.add_bytes_read(bytes as u64);
        Ok(concat_batches(&request.schema, &parts)?)
    }

    fn show(&self, row: &Row, is_shown: impl Fn(usize) -> bool) -> String {
        let shown = self.fetched.iter().enumerate().filter(|(_, column)| is_shown(**column));
        joined(shown, ", ", |(at, column)| {
            let value = row.as_ref(at).map_or(String::new(), |value| value.as_sql(true));
            format!("{} = {value}", self.source.schema.field(*column).name())
        })
    }
}

impl Decoder<Row> for RowDecoder {
    fn decode(&self, rows: &[Row]) -> Result<RecordBatch> {
        columns::batch(&self.schema, rows.len(), |at, field| {
            decode::column(field.data_type(), rows.iter().map(|row| row.as_ref(at)), self.source.zero_dates)
        })
    }

    fn name(&self, row: &Row) -> String {
        const MAX_SHOWN_CHARS: usize = 200;
        let key = self.source.key();
        let has_key = !key.is_empty() && key.iter().all(|column| self.fetched.contains(column));
        let values = self.show(row, |column| !has_key || key.contains(&column));
        format!("the row with {}", String::from_iter(values.chars().take(MAX_SHOWN_CHARS)))
    }

    fn text(&self, row: &Row) -> String {
        self.show(row, |_| true)
    }
}
