//! Queries on streams. A plan is cut at its stateful operators, and DataFusion runs what lies between them.
//!
//! | step | files |
//! | --- | --- |
//! | optimizing, once | `prepare` |
//! | what the watermark says of each column | `event_time` |
//! | choosing operators, or refusing | `compile` |
//! | running one batch | `slot`, `scans`, `operators` |
//! | handing one to a cluster | `program` |

mod compile;
mod event_time;
mod operators;
mod prepare;
mod program;
mod scans;
mod slot;
mod table;

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::logical_expr::LogicalPlan;
use overhand_sdk::async_trait;
use overhand_streaming::internal::{Batch, Engine, Layout, Outcome, StateMemory};
use overhand_streaming::{Stream, StreamOptions, StreamOutput, StreamReport};

pub use prepare::Marker;
pub use program::{Hole, Program, RunningOperator, StateOperator};
pub use table::StreamTable;

use crate::error::{from_engine, to_engine};
use crate::installed::Installed;
use crate::memory::{limit_of, quota_in};

/// What state may hold where the pool has no limit. Of a limited one it has half.
const DEFAULT_STATE_BYTES: usize = 1 << 30;

/// Runs one streaming query's batches on a cluster.
#[async_trait]
pub trait RemoteStream: Send + Sync {
    /// Starts `batch`, whose rows get the columns of `schema`.
    async fn start(&self, program: &Program, schema: &SchemaRef, batch: Arc<Batch>) -> Result<Outcome>;
}

struct Query {
    state: SessionState,
    streams: Vec<Stream>,
    schema: SchemaRef,
    program: Program,
    remote: Option<Box<dyn RemoteStream>>,
    /// The optimized plan, if it asks for the time and so differs from batch to batch.
    timed: Option<LogicalPlan>,
}

#[async_trait]
impl Engine for Query {
    async fn start(&self, batch: Arc<Batch>) -> overhand_sdk::Result<Outcome> {
        let started = async {
            let at_its_time = self.timed.as_ref().map(|timed| {
                let plan = prepare::at_time(&self.state, timed.clone(), batch.time)?;
                Program::new(&self.state, plan, &self.streams, self.program.mode)
            });
            let at_its_time = at_its_time.transpose()?;
            let program @ Program { compiled, .. } = at_its_time.as_ref().unwrap_or(&self.program);
            match &self.remote {
                Some(remote) => remote.start(program, &self.schema, batch).await,
                None => slot::start(&self.state, &compiled.plan, &compiled.scans, &self.schema, batch).await,
            }
        };
        started.await.map_err(from_engine)
    }
}

pub(crate) async fn run(
    mut state: SessionState,
    plan: LogicalPlan,
    output: StreamOutput,
    options: StreamOptions,
    remote: Option<Box<dyn RemoteStream>>,
) -> Result<StreamReport> {
    // It would shuffle the order of a Kafka partition's records.
    state.config_mut().options_mut().optimizer.enable_round_robin_repartition = false;
    let (installed, pool, mode) =
        (Installed::of(state.config())?, state.runtime_env().memory_pool.clone(), options.mode());
    let (streams, schema, text) =
        (table::streams_in(&plan)?, plan.schema().inner().clone(), plan.display_indent().to_string());
    let optimized = prepare::optimize(&state, plan, mode)?;
    let timed = prepare::asks_for_time(&optimized)?.then(|| optimized.clone());
    if remote.is_some() {
        program::refuse_volatile_keys(&optimized)?;
    }
    let now = prepare::at_time(&state, optimized, std::time::SystemTime::now())?;
    let program = Program::new(&state, now, &streams, mode)?;
    let compiled = &program.compiled;

    let (share, reserved) =
        (limit_of(&*pool).map(|limit| limit / 2), MemoryConsumer::new("a stream's state").register(&pool));
    reserved.try_grow(share.filter(|_| !compiled.stores.is_empty()).unwrap_or(0))?;
    let layout = Layout {
        streams: streams.clone(),
        schema: overhand_sdk::types::without_category_order(&schema),
        plan: text,
        planner: format!(
            "DataFusion {}",
            datafusion::DATAFUSION_VERSION.split('.').next().unwrap_or_default()
        ),
        stores: compiled.stores.iter().map(|store| (store.payload.clone(), store.retention)).collect(),
        partitions: state.config().target_partitions(),
        follows_watermark: compiled.stores.iter().any(|store| store.clock.is_some()),
        warnings: compiled.warnings.clone(),
        memory: StateMemory::new(
            share.unwrap_or(DEFAULT_STATE_BYTES),
            installed.scratch.first().cloned().unwrap_or_else(std::env::temp_dir),
        ),
        quota: quota_in(&pool),
        is_remote: remote.is_some(),
    };
    let query = Query { state, streams, schema: layout.schema.clone(), program, remote, timed };
    overhand_streaming::internal::run(&installed.registry, layout, &query, output, options)
        .await
        .map_err(to_engine)
}
