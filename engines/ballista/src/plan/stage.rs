//! The first phase of a write, as a step of a job. Its rows are the commit messages.

use std::fmt;
use std::sync::{Arc, LazyLock};

use ballista_core::extension::SessionConfigExt;
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, DFSchemaRef, JoinType, internal_datafusion_err, not_impl_err};
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use overhand_datafusion::internal::{Destination, StageExec, guard_physical_rules};
use overhand_sdk::{Registry, async_trait};

use super::step::{StepExec, StepNode};
use super::window::{refuse_reversed_aggregates, with_portable_windows};
use super::write::WriteSpec;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct StageNode {
    pub(super) write: WriteSpec,
    pub(super) input: LogicalPlan,
}

impl StageNode {
    pub(crate) fn plan(input: LogicalPlan, destination: &Destination) -> Result<LogicalPlan> {
        let write = WriteSpec::of(destination)?;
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

/// DataFusion's planner, for plans that go to executors, and that may have our nodes.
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
        // Only here are the rules known, since the adaptive planner brings its own.
        let state = state.as_any().downcast_ref::<SessionState>();
        let state =
            state.ok_or_else(|| internal_datafusion_err!("the scheduler has another kind of session"))?;
        let mut rules = state.physical_optimizers().to_vec();
        guard_physical_rules(&mut rules);
        let state = &SessionStateBuilder::from(state.clone()).with_physical_optimizer_rules(rules).build();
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
        refuse_reversed_aggregates(&physical).and_then(|()| StepExec::with_shuffles(physical))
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
        state: &dyn Session,
        _: &datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        if let Some(step) = node.as_any().downcast_ref::<StepNode>() {
            return step.to_exec(inputs).map(Some);
        }
        let Some((stage, input)) = node.as_any().downcast_ref::<StageNode>().zip(inputs.first()) else {
            return Ok(None);
        };
        let destination = stage.write.destination(&self.0, &state.task_ctx())?;
        Ok(Some(Arc::new(StageExec::new(input.clone(), destination)?)))
    }
}
