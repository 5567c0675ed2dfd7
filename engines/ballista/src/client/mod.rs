//! A session whose queries run on a cluster.

mod job;
mod portable;

use std::sync::Arc;

use ballista_core::extension::{SessionConfigExt, SessionStateExt};
use ballista_core::planner::BallistaQueryPlanner;
use datafusion::catalog::Session;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::{DmlStatement, LogicalPlan, WriteOp};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_proto::protobuf::LogicalPlanNode;
use overhand_datafusion::internal::to_engine;
use overhand_datafusion::{Overhand, OverhandTable, WithOverhand};
use overhand_sdk::{Registry, async_trait};

use crate::address::SchedulerAddress;
use crate::plan::{Codec, StageNode};
use job::Job;
use portable::{portable, reads_a_location};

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
    let config = config.with_ballista_query_planner(Arc::new(ClientPlanner { stock, scheduler, codec }));
    let builder = SessionStateBuilder::new_with_default_features().with_config(config);
    let state = builder.with_overhand(Overhand::new(registry).without_shuffle())?.build();
    Ok(SessionContext::new_with_state(state.upgrade_for_ballista(http)?))
}

#[derive(Debug)]
struct ClientPlanner {
    stock: BallistaQueryPlanner<LogicalPlanNode>,
    scheduler: SchedulerAddress,
    codec: Arc<Codec>,
}

impl ClientPlanner {
    async fn job(&self, plan: &LogicalPlan, state: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = self.stock.create_physical_plan(&portable(plan, self.codec.registry())?, state).await?;
        Job::exec(plan, self.scheduler.clone())
    }
}

#[async_trait]
impl QueryPlanner for ClientPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        state: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if !reads_a_location(plan)? {
            return DefaultPhysicalPlanner::default().create_physical_plan(plan, state).await;
        }
        if let LogicalPlan::Dml(DmlStatement { op: WriteOp::Insert(operation), target, input, .. }) = plan
            && let Some(table) = source_as_provider(target)?.downcast_ref::<OverhandTable>()
        {
            // Tasks may run twice, so the commit is left to this process, which runs once.
            let destination = table.destination(*operation).await?;
            let staging = StageNode::plan(LogicalPlan::clone(input), &destination, self.codec.registry())?;
            return Ok(table.commit(self.job(&staging, state).await?, destination));
        }
        self.job(plan, state).await
    }
}
