//! Streaming queries.

mod checkpoints;
mod command;
mod databases;
mod kafka;
mod kills;
mod postgres;
mod queries;
mod random;
mod world;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMillisecondArray};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::prelude::{SessionConfig, SessionContext};
use overhand_datafusion::streaming::{
    BatchProgress, OutputMode, Stream, StreamEvent, StreamOptions, StreamOutput, Trigger,
};
use overhand_datafusion::{DataFrameExt, SessionContextExt, WithOverhand};
use overhand_sdk::{LatestOffset, Offset, ReadLimit, Registry, Result, StreamSource, Table, async_trait};

use world::World;

/// A key, a time in seconds, and a value.
type Row = (Option<&'static str>, Option<i64>, i64);

fn batch_of(rows: &[Row]) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable([
        ("k", Arc::new(StringArray::from_iter(rows.iter().map(|row| row.0))) as ArrayRef, true),
        (
            "t",
            Arc::new(TimestampMillisecondArray::from_iter(rows.iter().map(|row| row.1.map(|t| t * 1000)))),
            true,
        ),
        ("v", Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.2))), true),
    ])
    .unwrap()
}

/// Gives one of these in each batch, in two splits.
struct Script(Vec<Vec<Row>>);

#[async_trait]
impl StreamSource for Script {
    fn schema(&self) -> SchemaRef {
        batch_of(&[]).schema()
    }

    async fn initial_offset(&self) -> Result<Offset> {
        Offset::new(&0)
    }

    async fn latest_offset(&self, start: &Offset, _: ReadLimit) -> Result<LatestOffset> {
        let end = self.0.len().min(start.content::<usize>()? + 1);
        Ok(LatestOffset::new(Offset::new(&end)?, (self.0.len() - end) as u64))
    }

    async fn table(&self, start: &Offset, end: &Offset) -> Result<Table> {
        let rows = self.0[start.content()?..end.content()?].concat();
        let (first, second) = rows.split_at(rows.len() / 2);
        Ok(Table::from_batches(self.schema(), vec![vec![batch_of(first)], vec![batch_of(second)]]))
    }
}

/// Rows with the value 1, by batch.
fn script(batches: &[&[(&'static str, i64)]]) -> Vec<Vec<Row>> {
    batches.iter().map(|rows| rows.iter().map(|(key, time)| (Some(*key), Some(*time), 1)).collect()).collect()
}

fn context_over(registry: Registry, partitions: usize) -> SessionContext {
    SessionContext::new_with_config(SessionConfig::new().with_target_partitions(partitions))
        .with_overhand(registry)
        .unwrap()
}

/// The streams are `a` and `b`, and their watermarks are `delay` seconds behind.
fn register(context: &SessionContext, streams: &[Vec<Vec<Row>>], delay: u64) {
    for (name, batches) in ["a", "b"].into_iter().zip(streams) {
        let stream =
            Stream::new(Arc::new(Script(batches.clone()))).with_watermark("t", Duration::from_secs(delay));
        context.register_stream(name, stream.unwrap()).unwrap();
    }
}

/// Works off what is there. Gives each batch's figures, or the error.
async fn drain(
    context: &SessionContext,
    sql: &str,
    output: impl Into<StreamOutput> + Send,
    options: StreamOptions,
) -> Result<Vec<BatchProgress>, String> {
    let batches = Arc::new(Mutex::new(Vec::new()));
    let told = batches.clone();
    let options = options.trigger(Trigger::AvailableNow).on_event(move |event| {
        if let StreamEvent::Batch(batch) = event {
            told.lock().unwrap().push(batch.clone());
        }
    });
    let ended = async { context.sql(sql).await?.write_stream(output, options).await }.await;
    ended.map(|_| batches.lock().unwrap().clone()).map_err(|error| error.to_string())
}

/// Runs `sql` on scripted streams, with the checkpoint and the output in `world`.
async fn run_in(
    world: &World,
    streams: &[Vec<Vec<Row>>],
    delay: u64,
    sql: &str,
    mode: OutputMode,
) -> Result<Vec<BatchProgress>, String> {
    let context = context_over(world.registry(), 2);
    register(&context, streams, delay);
    drain(&context, sql, world.output(), StreamOptions::new("world://checkpoint").output_mode(mode)).await
}
