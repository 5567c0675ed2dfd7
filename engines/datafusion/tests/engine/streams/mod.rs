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
