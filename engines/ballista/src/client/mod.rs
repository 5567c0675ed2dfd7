//! A session whose queries run on a cluster.

mod job;
mod portable;
mod rejects;

use std::sync::Arc;

use ballista_core::extension::{SessionConfigExt, SessionStateExt};
use ballista_core::planner::BallistaQueryPlanner;
use datafusion::catalog::Session;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::{DmlStatement, Explain, LogicalPlan, WriteOp};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::analyze::AnalyzeExec;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_proto::protobuf::LogicalPlanNode;
use overhand_datafusion::internal::{
    CommitExec, Destination, Invalidator, ordering_of, to_engine, with_aggregates_answered,
    with_copy_as_insert,
};
use overhand_datafusion::{Overhand, OverhandTable, WithOverhand};
use overhand_sdk::{Registry, SaveMode, async_trait};

use crate::address::SchedulerAddress;
use crate::plan::{Codec, StageNode};
use job::Job;
use portable::{invalidators, portable, reads_a_location, side_outputs};
use rejects::Rejects;

/// A session that runs its queries and writes on the cluster at `url`, such as `df://127.0.0.1:50050`.
/// Every process of the cluster must have the sources of `registry` that the queries use.
pub async fn connect(url: &str, registry: Registry) -> Result<SessionContext> {
    let scheduler = SchedulerAddress::parse(url).map_err(to_engine)?;
    scheduler.connect().await.map_err(to_engine)?;
    // Ballista's adaptive planner cannot run a finished stage again, and so recovers from no lost block.
    let mut config = SessionConfig::new_with_ballista().with_ballista_adaptive_query_planner(false);
    // Ballista prefers to sort because its hash joins cannot spill. Ours work in pieces.
    config.options_mut().optimizer.prefer_hash_join = true;
    let (codec, http) = (Codec::new(&registry), scheduler.http());
    let stock = BallistaQueryPlanner::with_extension(http.clone(), config.ballista_config(), codec.clone());
    let planner = ClientPlanner { stock, scheduler, codec, rejects: Rejects::default() };
    let config = config.with_ballista_query_planner(Arc::new(planner));
    let builder = SessionStateBuilder::new_with_default_features().with_config(config);
    let state = builder.with_overhand(Overhand::new(registry).without_shuffle())?.build();
    Ok(SessionContext::new_with_state(state.upgrade_for_ballista(http)?))
}

#[derive(Debug)]
struct ClientPlanner {
    stock: BallistaQueryPlanner<LogicalPlanNode>,
    scheduler: SchedulerAddress,
    codec: Arc<Codec>,
    rejects: Rejects,
}

impl ClientPlanner {
    async fn job(&self, plan: &LogicalPlan, state: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        let job = self.stock.create_physical_plan(&portable(plan, self.codec.registry())?, state).await?;
        if !matches!(plan, LogicalPlan::Explain(_)) {
            let files = side_outputs(plan, self.codec.registry())?;
            files.iter().try_for_each(|file| self.rejects.start(file)).map_err(to_engine)?;
        }
        Job::exec(job, self.scheduler.clone(), invalidators(plan)?)
    }

    /// `None` unless `plan` inserts into one of our tables.
    async fn write(&self, plan: &LogicalPlan, state: &dyn Session) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let Some((staging, destination)) = staging_of(plan, state).await? else { return Ok(None) };
        if matches!(destination.job.mode, SaveMode::Overwrite | SaveMode::OverwritePartitions) {
            // It may read what it replaces. Files that the cluster listed earlier would lack rows added since.
            invalidators(plan)?.iter().for_each(Invalidator::invalidate);
        }
        let staging = self.job(&staging, state).await?;
        // Tasks may run twice, so the commit is left to this process, which runs once.
        Ok(Some(Arc::new(CommitExec::new(staging, destination))))
    }
}

/// The job that stages the rows of an `INSERT` into one of our tables, with its write.
async fn staging_of(plan: &LogicalPlan, state: &dyn Session) -> Result<Option<(LogicalPlan, Destination)>> {
    let LogicalPlan::Dml(DmlStatement { op: WriteOp::Insert(operation), target, input, .. }) = plan else {
        return Ok(None);
    };
    let table = source_as_provider(target)?;
    let Some(ours) = table.downcast_ref::<OverhandTable>() else { return Ok(None) };
    let mut destination = ours.destination(*operation, state).await?;
    portable::of_our_tables(input, |read| read.check_apart_from(&destination))?
        .into_iter()
        .collect::<Result<()>>()?;
    if destination.clustering.is_empty() {
        destination.job.ordering = ordering_of(input, &destination);
        destination.job.is_sorted = !destination.job.ordering.is_empty();
    }
    Ok(Some((StageNode::plan(LogicalPlan::clone(input), &destination)?, destination)))
}

#[async_trait]
impl QueryPlanner for ClientPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        state: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = &with_aggregates_answered(with_copy_as_insert(plan, state)?).await?;
        if !reads_a_location(plan)? {
            return DefaultPhysicalPlanner::default().create_physical_plan(plan, state).await;
        }
        if let Some(write) = self.write(plan, state).await? {
            return Ok(write);
        }
        if let LogicalPlan::Analyze(analyze) = plan
            && let Some(write) = self.write(&analyze.input, state).await?
        {
            let schema = analyze.schema.inner().clone();
            return Ok(Arc::new(AnalyzeExec::builder(analyze.verbose, false, write, schema).build()));
        }
        if let LogicalPlan::Explain(explain) = plan
            && let Some((staging, ..)) = staging_of(&explain.plan, state).await?
        {
            let explain = Explain { plan: staging.into(), ..explain.clone() };
            return self.job(&LogicalPlan::Explain(explain), state).await;
        }
        self.job(plan, state).await
    }
}
