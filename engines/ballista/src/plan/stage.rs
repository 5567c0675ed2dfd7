//! The first phase of a write, as a step of a job. Its rows are the commit messages.

use std::fmt;
use std::sync::{Arc, LazyLock};

use ballista_core::extension::SessionConfigExt;
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, DFSchemaRef, JoinType, internal_datafusion_err, not_impl_err};
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use overhand_datafusion::internal::{Destination, StageExec, to_engine};
use overhand_sdk::{JobId, Output, Registry, SaveMode, WriteJob, async_trait};
use serde::{Deserialize, Serialize};

use super::place::{Columns, Place};
use super::window::{refuse_reversed_aggregates, with_portable_windows};

/// How to join a write.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct WriteSpec {
    place: Place,
    partition_by: Vec<String>,
    clustering: Vec<String>,
    job: JobId,
    mode: SaveMode,
    columns: Columns,
}

impl WriteSpec {
    pub(super) fn of(destination: &Destination, registry: &Registry) -> overhand_sdk::Result<Self> {
        let Destination { output, job, clustering, .. } = destination;
        Ok(Self {
            place: Place::new(
                &**registry.source_for_output(output)?,
                [&output.location].into_iter(),
                &output.options,
            )?,
            partition_by: output.partition_by.clone(),
            clustering: clustering.clone(),
            job: job.id,
            mode: job.mode,
            columns: Columns::new(&job.schema)?,
        })
    }

    pub(super) fn exec(
        &self,
        input: Arc<dyn ExecutionPlan>,
        registry: &Registry,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut output = Output::new(self.place.first())
            .format(&self.place.format)
            .mode(self.mode)
            .partition_by(&self.partition_by);
        output.options = self.place.options();
        let job = WriteJob::new(self.job, self.columns.schema().map_err(to_engine)?, self.mode);
        Ok(Arc::new(StageExec::new(
            input,
            Destination::joining(registry, output, job, self.clustering.clone()),
        )))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct StageNode {
    pub(super) write: WriteSpec,
    pub(super) input: LogicalPlan,
}

impl StageNode {
    pub(crate) fn plan(
        input: LogicalPlan,
        destination: &Destination,
        registry: &Registry,
    ) -> Result<LogicalPlan> {
        let write = WriteSpec::of(destination, registry).map_err(to_engine)?;
        Ok(LogicalPlan::Extension(Extension { node: Arc::new(Self { write, input }) }))
    }
}

impl PartialOrd for StageNode {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        (self == other).then_some(std::cmp::Ordering::Equal)
    }
}

impl UserDefinedLogicalNodeCore for StageNode {
    fn name(&self) -> &str {
        "OverhandStage"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        static SCHEMA: LazyLock<DFSchemaRef> = LazyLock::new(|| {
            DFSchema::try_from(StageExec::output_schema()).unwrap_or_else(|_| DFSchema::empty()).into()
        });
        &SCHEMA
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "OverhandStage: {}", self.write.place.first())
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        let input = inputs.pop().ok_or_else(|| internal_datafusion_err!("a write needs an input"))?;
        Ok(Self { write: self.write.clone(), input })
    }
}

/// DataFusion's planner, for plans that go to executors, and whose root may be a [`StageNode`].
#[derive(Debug)]
pub(crate) struct StagePlanner(pub(crate) Registry);

#[async_trait]
impl QueryPlanner for StagePlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        state: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let planner = DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(Self(self.0.clone()))]);
        let physical = planner.create_physical_plan(&with_portable_windows(plan.clone())?, state).await?;
        let is_outer_loop = |node: &Arc<dyn ExecutionPlan>| {
            Ok(node
                .downcast_ref::<NestedLoopJoinExec>()
                .is_some_and(|join| *join.join_type() != JoinType::Inner))
        };
        // That planner drops our rules, and each task would give the unmatched rows again.
        if state.config().ballista_adaptive_query_planner_enabled() && physical.exists(is_outer_loop)? {
            return not_impl_err!(
                "the adaptive planner cannot run an outer, semi or anti join with no equality: \
                 SET ballista.planner.adaptive.enabled = false"
            );
        }
        refuse_reversed_aggregates(&physical).map(|()| physical)
    }
}

#[async_trait]
impl datafusion::physical_planner::ExtensionPlanner for StagePlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn datafusion::logical_expr::UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &dyn Session,
        _: &datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let stage = node.as_any().downcast_ref::<StageNode>().zip(inputs.first());
        stage.map(|(stage, input)| stage.write.exec(input.clone(), &self.0)).transpose()
    }
}
