//! Deciding what of a statement runs on the cluster.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::{DmlStatement, Explain, LogicalPlan, WriteOp};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::analyze::AnalyzeExec;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use overhand_datafusion::OverhandTable;
use overhand_datafusion::internal::{
    CommitExec, Destination, Invalidator, ordering_of, to_engine, with_aggregates_answered,
    with_copy_as_insert,
};
use overhand_sdk::{SaveMode, async_trait};

use super::history::Logged;
use super::job::{Job, exec_of};
use super::portable::{self, invalidators, is_for_cluster, portable, side_outputs};
use super::rejects::Rejects;
use super::submit::Connection;
use crate::plan::StageNode;

#[derive(Debug)]
pub(super) struct ClientPlanner {
    pub(super) connection: Arc<Connection>,
    pub(super) rejects: Rejects,
}

impl ClientPlanner {
    fn job(&self, plan: &LogicalPlan, may_repeat: bool) -> Result<Arc<dyn ExecutionPlan>> {
        let (connection, registry) = (self.connection.clone(), self.connection.codec.registry());
        let (schema, tables) = (plan.schema().inner().clone(), invalidators(plan)?);
        let job = Job { connection, plan: portable(plan, registry)?, schema, may_repeat, tables };
        if !matches!(plan, LogicalPlan::Explain(_)) {
            side_outputs(plan, registry)?
                .iter()
                .try_for_each(|file| self.rejects.start(file))
                .map_err(to_engine)?;
        }
        exec_of(job)
    }

    /// `None` unless `plan` inserts into one of our tables.
    async fn write(&self, plan: &LogicalPlan, state: &dyn Session) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let Some((staging, destination)) = staging_of(plan, state).await? else { return Ok(None) };
        if matches!(destination.job.mode, SaveMode::Overwrite | SaveMode::OverwritePartitions) {
            // It may read what it replaces. Files that the cluster listed earlier would lack rows added since.
            invalidators(plan)?.iter().for_each(Invalidator::invalidate);
        }
        // Tasks may run twice, so the commit is left to this process, which runs once.
        Ok(Some(Arc::new(CommitExec::new(self.job(&staging, destination.is_atomic)?, destination))))
    }

    async fn on_cluster(&self, plan: &LogicalPlan, state: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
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
            return self
                .job(&LogicalPlan::Explain(Explain { plan: staging.into(), ..explain.clone() }), true);
        }
        self.job(plan, true)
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
    portable::of_our_tables(input, &|read| read.check_apart_from(&destination))?
        .into_iter()
        .collect::<Result<()>>()?;
    if destination.clustering.is_empty() {
        destination.job.ordering = ordering_of(input, &destination);
        destination.job.is_sorted = !destination.job.ordering.is_empty();
    }
    Ok(Some((StageNode::plan(LogicalPlan::clone(input), &destination)?, destination)))
}

/// What the history calls it.
fn name_of(plan: &LogicalPlan, exec: &dyn ExecutionPlan) -> Result<String> {
    let places =
        portable::of_our_tables(plan, &|table| table.origin().map(|(input, _)| input.location.to_string()))?;
    let places = Vec::from_iter(std::collections::BTreeSet::from_iter(places.into_iter().flatten()));
    Ok(format!(
        "{} on a cluster, from {}",
        if exec.is::<CommitExec>() { "write" } else { "query" },
        places.join(", ")
    ))
}

#[async_trait]
impl QueryPlanner for ClientPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        state: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = &with_aggregates_answered(with_copy_as_insert(plan, state)?).await?;
        if !is_for_cluster(plan, &self.connection.codec)? {
            return DefaultPhysicalPlanner::default().create_physical_plan(plan, state).await;
        }
        let exec = self.on_cluster(plan, state).await?;
        match self.connection.history.clone().filter(|_| !matches!(plan, LogicalPlan::Explain(_))) {
            Some(folder) => {
                exec_of(Logged { name: name_of(plan, &*exec)?, schema: exec.schema(), plan: exec, folder })
            }
            None => Ok(exec),
        }
    }
}
