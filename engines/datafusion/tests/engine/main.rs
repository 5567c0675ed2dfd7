//! DataFusion on Overhand, as its users run it.
#![cfg(test)]

mod answers;
mod command;
mod copy;
mod databases;
mod frames;
mod joins;
mod memory;
mod numeric_text;
mod shared_writes;
mod shuffle;
mod sources;
mod standard;
mod streams;
mod support;
mod writes;

use std::sync::Arc;

use datafusion::execution::memory_pool::MemoryPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use overhand_datafusion::{Overhand, WithOverhand};
use overhand_shuffle::ShuffleConfig;
use tempfile::TempDir;

/// Three partitions, and every join is partitioned.
fn config() -> SessionConfig {
    let mut config = SessionConfig::new().with_target_partitions(3);
    let optimizer = &mut config.options_mut().optimizer;
    (optimizer.hash_join_single_partition_threshold, optimizer.hash_join_single_partition_threshold_rows) =
        (0, 0);
    config
}

fn context_with(
    config: SessionConfig,
    shuffle: ShuffleConfig,
    pool: Option<Arc<dyn MemoryPool>>,
) -> (SessionContext, TempDir) {
    let scratch = TempDir::new().unwrap();
    let runtime = pool.into_iter().fold(RuntimeEnvBuilder::new(), RuntimeEnvBuilder::with_memory_pool);
    let overhand =
        Overhand::new(overhand_cli::registry()).with_shuffle_config(shuffle.with_scratch([scratch.path()]));
    (
        SessionContext::new_with_config_rt(config, runtime.build_arc().unwrap())
            .with_overhand(overhand)
            .unwrap(),
        scratch,
    )
}

fn context() -> (SessionContext, TempDir) {
    context_with(config(), ShuffleConfig::default(), None)
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}
