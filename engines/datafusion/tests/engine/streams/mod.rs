//! Streaming queries.

mod checkpoints;
mod command;
mod databases;
mod kafka;
mod kills;
mod postgres;
mod queries;
mod random;
mod scripted;
mod world;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use datafusion::arrow::array::{RecordBatch, TimestampMillisecondArray};
use datafusion::prelude::{SessionConfig, SessionContext};
use overhand_datafusion::streaming::{BatchProgress, OutputMode, StreamOptions, StreamOutput, Trigger};
use overhand_datafusion::{DataFrameExt, SessionContextExt, WithOverhand};
use overhand_sdk::{Registry, Result, Table};

use scripted::*;
use world::World;

/// Rows with the value 1, by batch.
fn script(batches: &[&[(&'static str, i64)]]) -> Vec<Vec<Row>> {
    batches.iter().map(|rows| rows.iter().map(|(key, time)| (Some(*key), Some(*time), 1)).collect()).collect()
}

fn context_over(registry: Registry, partitions: usize) -> SessionContext {
    SessionContext::new_with_config(SessionConfig::new().with_target_partitions(partitions))
        .with_overhand(registry)
        .unwrap()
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

#[tokio::test]
async fn each_run_on_one_opened_stream_works_off_what_has_come_since() {
    let (context, folder) = (
        SessionContext::new().with_overhand(overhand_cli::registry()).unwrap(),
        tempfile::tempdir().unwrap(),
    );
    context.register_stream("s", context.open_stream("rate://?rows_per_second=1000").await.unwrap()).unwrap();
    for _ in 0..2 {
        let (out, options) =
            (folder.path().join("out"), StreamOptions::new(folder.path().join("checkpoint")));
        let batches = drain(&context, "SELECT value FROM s", &out, options).await.unwrap();
        assert!(batches.iter().any(|batch| batch.input_rows > 0));
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
