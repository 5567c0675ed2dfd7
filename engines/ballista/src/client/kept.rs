//! Frames whose rows the executors keep: those that are persisted, and the output of barrier stages.
//!
//! The first query that reads one runs its job. If any of its rows are lost, all are computed again, and so is each
//! frame that was made from them before it next meets them. So no query sees two runs of one frame.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableType, UNNAMED_TABLE};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::streaming::StreamingTableExec;
use datafusion::prelude::DataFrame;
use overhand_datafusion::OverhandTable;
use overhand_datafusion::internal::from_engine;
use overhand_sdk::futures::FutureExt;
use overhand_sdk::futures::future::BoxFuture;
use overhand_sdk::{Result, async_trait, random_id};
use tokio::sync::Mutex;

use super::history::OpenLog;
use super::job::Job;
use super::submit::{Connection, Succeeded};
use crate::plan::KeptResult;
use crate::protocol::JobOptions;

/// So often a job runs, while the frames that it reads keep being lost.
const MOST_RUNS: usize = 4;

/// One run of a frame's job.
pub(super) struct Run {
    result: KeptResult,
    table: Arc<OverhandTable>,
    is_lost: AtomicBool,
    /// The runs that it was made from.
    inputs: Vec<Arc<Run>>,
    _job: Option<std::sync::Mutex<Succeeded>>,
}

impl Run {
    fn is_outdated(&self) -> bool {
        self.is_lost.load(Ordering::SeqCst) || self.inputs.iter().any(|input| input.is_outdated())
    }
}

#[derive(Clone)]
pub(super) struct KeptFrame {
    id: u64,
    connection: Arc<Connection>,
    /// It can travel, once the frames in it are replaced.
    pub(super) plan: LogicalPlan,
    schema: SchemaRef,
    /// What the history calls its job.
    name: String,
    latest: Arc<Mutex<Option<Arc<Run>>>>,
}

impl KeptFrame {
    pub(super) fn over(
        state: SessionState,
        connection: Arc<Connection>,
        plan: LogicalPlan,
        name: String,
    ) -> datafusion::error::Result<DataFrame> {
        let own = Self {
            id: random_id(),
            connection,
            schema: plan.schema().inner().clone(),
            plan,
            name,
            latest: Arc::default(),
        };
        Ok(DataFrame::new(
            state,
            LogicalPlanBuilder::scan(UNNAMED_TABLE, provider_as_source(Arc::new(own)), None)?.build()?,
        ))
    }

    pub(super) fn scanned_by(node: &LogicalPlan) -> Option<Self> {
        let LogicalPlan::TableScan(scan) = node else { return None };
        source_as_provider(&scan.source).ok()?.downcast_ref().cloned()
    }

    async fn run_of(
        &self,
        result: KeptResult,
        inputs: Vec<Arc<Run>>,
        job: Option<Succeeded>,
    ) -> Result<Arc<Run>> {
        let table =
            OverhandTable::open(self.connection.codec.registry(), result.to_input(self.schema.clone())?)
                .await;
        let table = table.map_err(from_engine)?.into();
        Ok(Arc::new(Run { result, table, is_lost: false.into(), inputs, _job: job.map(Into::into) }))
    }

    fn current<'a>(&'a self, context: &'a Arc<TaskContext>) -> BoxFuture<'a, Result<Arc<Run>>> {
        let current = async move {
            let latest = &mut *self.latest.lock().await;
            if let Some(run) = latest.take().filter(|run| !run.is_outdated()) {
                return Ok(latest.insert(run).clone());
            }
            let logged = self
                .connection
                .history
                .as_ref()
                .map(|folder| OpenLog::start(folder, &self.name, context))
                .transpose()?;
            let (mut log, context) =
                logged.map_or((None, context.clone()), |(log, context)| (Some(log), context));
            let options = JobOptions { is_kept: true, ..JobOptions::default() };
            let outcome = run_with_kept(&self.connection, &self.plan, &context, options, true).await;
            let kept = outcome.map(|(job, inputs)| {
                (KeptResult::new(job.id.clone(), job.ending.storage.clone(), &job.locations), inputs, job)
            });
            if let Some(log) = &mut log {
                log.rows = kept.as_ref().map_or(0, |(result, ..)| result.rows());
                log.end(kept.as_ref().err());
            }
            let (result, inputs, job) = kept?;
            Ok(latest.insert(self.run_of(result, inputs, Some(job)).await?).clone())
        };
        current.boxed()
    }
}

/// The frames that `plan` reads, each once.
pub(super) fn frames_in(plan: &LogicalPlan) -> datafusion::error::Result<Vec<KeptFrame>> {
    let mut frames = Vec::<KeptFrame>::new();
    plan.apply_with_subqueries(|node| {
        let new = KeptFrame::scanned_by(node).filter(|own| frames.iter().all(|known| known.id != own.id));
        frames.extend(new);
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(frames)
}

fn reading(plan: &LogicalPlan, runs: &HashMap<u64, Arc<Run>>) -> Result<LogicalPlan> {
    let replace = |mut node: LogicalPlan| {
        let run = KeptFrame::scanned_by(&node).and_then(|frame| runs.get(&frame.id));
        let (Some(run), LogicalPlan::TableScan(scan)) = (run, &mut node) else {
            return Ok(Transformed::no(node));
        };
        scan.source = provider_as_source(run.table.clone());
        Ok(Transformed::yes(node))
    };
    plan.clone().transform_up_with_subqueries(replace).map(|own| own.data).map_err(from_engine)
}

/// `plan` as it would travel, with no rows in its frames.
pub(super) async fn without_running(plan: &LogicalPlan) -> Result<LogicalPlan> {
    let mut runs = HashMap::new();
    for frame in frames_in(plan).map_err(from_engine)? {
        runs.insert(frame.id, frame.run_of(KeptResult::default(), Vec::new(), None).await?);
    }
    reading(plan, &runs)
}

/// Runs the frames of `plan` that have no rows yet, and then `plan`. Gives the runs that it has read.
pub(super) async fn run_with_kept(
    connection: &Connection,
    plan: &LogicalPlan,
    context: &Arc<TaskContext>,
    options: JobOptions,
    may_repeat: bool,
) -> Result<(Succeeded, Vec<Arc<Run>>)> {
    if matches!(plan, LogicalPlan::Explain(_)) {
        return Ok((connection.run(&without_running(plan).await?, context, options).await?, Vec::new()));
    }
    let (frames, mut runs_left) =
        (frames_in(plan).map_err(from_engine)?, if may_repeat { MOST_RUNS } else { 1 });
    loop {
        let mut runs = HashMap::new();
        for frame in &frames {
            runs.insert(frame.id, frame.current(context).await?);
        }
        // Computing a later frame may have shown that an earlier one is lost.
        if runs.values().any(|run| run.is_outdated()) {
            continue;
        }
        let error = match connection.run(&reading(plan, &runs)?, context, options.clone()).await {
            Ok(job) => return Ok((job, runs.into_values().collect())),
            Err(error) => error,
        };
        let lost = runs.values().find(|run| error.message().contains(&run.result.loss()));
        lost.inspect(|run| run.is_lost.store(true, Ordering::SeqCst));
        runs_left -= 1;
        if lost.is_none() || runs_left == 0 {
            return Err(error);
        }
    }
}

impl std::fmt::Debug for KeptFrame {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("KeptFrame").field(&self.name).finish()
    }
}

/// For a query that must run in the client, and fetches the rows.
#[async_trait]
impl TableProvider for KeptFrame {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let plan = LogicalPlanBuilder::scan(UNNAMED_TABLE, provider_as_source(Arc::new(self.clone())), None)?
            .build()?;
        let (connection, schema) = (self.connection.clone(), self.schema.clone());
        let all = Arc::new(Job { connection, plan, schema, may_repeat: true, tables: Vec::new() });
        Ok(Arc::new(StreamingTableExec::try_new(
            self.schema.clone(),
            vec![all],
            projection,
            [],
            false,
            limit,
        )?))
    }
}
