//! The stateful operators. Each task of the input takes its rows to their state partitions, so one process needs no exchange.

mod aggregation;
mod deduplication;
mod driver;
mod functions;
mod join;
mod keys;
mod sessions;

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::take_arrays;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::physical_plan::PhysicalExpr;
use overhand_sdk::{BatchStream, Result, async_trait};
use overhand_streaming::internal::{Retention, native_times};

pub(super) use aggregation::Aggregation;
pub(super) use deduplication::{Deduplication, Expiry};
use driver::Context;
pub(super) use driver::Driver;
pub(super) use functions::Functions;
pub(super) use join::{JoinSide, StreamJoin, Timed};
pub(super) use keys::{GroupKeys, place};
pub(super) use sessions::SessionAggregation;

use super::event_time::Clock;
use crate::error::from_engine;

/// When a row expires that never does.
const NEVER: i64 = i64::MAX;

#[async_trait]
pub(super) trait Operator: Send + Sync + 'static {
    /// What it keeps in each state partition.
    fn stores(&self) -> Vec<StoreLayout>;

    /// The columns whose hash names the state partition of each row of input number `side`.
    fn keys(&self, side: usize, batch: &RecordBatch) -> Result<Vec<ArrayRef>>;

    /// Takes one partition of input number `side`. All of them run at once.
    async fn consume(&self, side: usize, batches: BatchStream, context: &Context) -> Result<()>;

    /// Gives what one state partition has to give, once all input is consumed.
    async fn close(&self, _partition: usize, _context: &Context) -> Result<()> {
        Ok(())
    }
}

pub(super) struct StoreLayout {
    pub(super) payload: SchemaRef,
    pub(super) retention: Retention,
    /// By which its rows expire, if they do.
    pub(super) clock: Option<Clock>,
}

fn schema_of(types: impl IntoIterator<Item = DataType>) -> SchemaRef {
    let field = |(at, data_type)| Field::new(format!("c{at}"), data_type, true);
    Arc::new(Schema::new(Vec::from_iter(types.into_iter().enumerate().map(field))))
}

fn evaluate(expr: &Arc<dyn PhysicalExpr>, batch: &RecordBatch) -> Result<ArrayRef> {
    expr.evaluate(batch).and_then(|value| value.into_array(batch.num_rows())).map_err(from_engine)
}

/// Timestamps, or the ends of windows, as numbers.
fn times_of(column: &ArrayRef) -> Result<Int64Array> {
    let Some(end) = column.as_struct_opt().and_then(|window| window.columns().last()) else {
        return native_times(column);
    };
    let (_, ends, nulls) = native_times(end)?.into_parts();
    Ok(Int64Array::new(ends, NullBuffer::union(nulls.as_ref(), column.nulls())))
}

fn take_all(columns: &[ArrayRef], rows: &[u32]) -> Result<Vec<ArrayRef>> {
    Ok(take_arrays(columns, &UInt32Array::from(rows.to_vec()), None)?)
}

fn pick<T: Copy>(values: &[T], rows: &[u32]) -> Vec<T> {
    rows.iter().map(|row| values[*row as usize]).collect()
}
