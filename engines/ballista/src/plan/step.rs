//! The steps of a job that are no SQL: barrier functions, and a stream's sources and operators.
//!
//! A plan only describes them, and an executor brings their code. Each partition of a step may have an *assignment*,
//! some text of its own. Those are rows of a memory source, so that Ballista sends a task only its own.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DFSchemaRef, internal_datafusion_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use datafusion::physical_expr::expressions::col;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PhysicalExpr,
    PlanProperties,
};
use overhand_datafusion::internal::PlannedScan;
use overhand_sdk::futures::TryStreamExt;
use serde::{Deserialize, Serialize};

type Plan = Arc<dyn ExecutionPlan>;

/// The column that a routing step adds. A shuffle by it takes each row to the partition that it names.
pub(crate) const ROUTE: &str = "overhand.route";

/// What a step does.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Step {
    /// Routes rows to so many partitions in turn.
    Deal { partitions: usize },
    /// Runs the function of this name.
    Barrier { function: String },
    /// Reads a stream. This and the next two hold their settings as JSON.
    Source(String),
    /// Routes rows to so many state partitions.
    Place { partitions: usize, settings: String },
    /// Runs a stateful operator.
    State(String),
}

impl Step {
    /// To how many partitions it routes its input. If it does, it has no assignments.
    pub(crate) fn routes(&self) -> Option<usize> {
        match self {
            Self::Deal { partitions } | Self::Place { partitions, .. } => Some(*partitions),
            _ => None,
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Deal { partitions } => write!(f, "deal to {partitions} tasks"),
            Self::Barrier { function } => write!(f, "barrier function {function}"),
            Self::Source(_) => f.write_str("a stream's rows"),
            Self::Place { partitions, .. } => write!(f, "route to {partitions} state partitions"),
            Self::State(_) => f.write_str("stateful operator"),
        }
    }
}

/// One partition's share of a step.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Assignment {
    pub(crate) text: String,
    /// The executor that should run it.
    pub(crate) preferred: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct StepNode {
    pub(crate) step: Step,
    pub(crate) assignments: Vec<Assignment>,
    pub(crate) schema: DFSchemaRef,
    pub(crate) inputs: Vec<LogicalPlan>,
}

impl StepNode {
    pub(crate) fn into_plan(self) -> LogicalPlan {
        LogicalPlan::Extension(Extension { node: Arc::new(self) })
    }

    /// `input`, with the partition that `step` gives each row.
    pub(crate) fn routing(step: Step, input: LogicalPlan) -> Result<LogicalPlan> {
        let route = DFSchema::try_from(Schema::new(vec![Field::new(ROUTE, DataType::UInt32, false)]))?;
        let schema = input.schema().join(&route)?.into();
        Ok(Self { step, assignments: Vec::new(), schema, inputs: vec![input] }.into_plan())
    }

    pub(super) fn to_exec(&self, inputs: &[Plan]) -> Result<Plan> {
        let texts = self.assignments.iter().map(|assignment| assignment.text.clone());
        let assignments = self.step.routes().is_none().then(|| source_of_texts(texts)).transpose()?;
        let children = assignments.into_iter().chain(inputs.iter().cloned()).collect();
        let preferred = self.assignments.iter().map(|assignment| assignment.preferred.clone()).collect();
        Ok(Arc::new(StepExec {
            preferred,
            ..StepExec::new(self.step.clone(), self.schema.inner(), children)?
        }))
    }
}

impl PartialOrd for StepNode {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        (self == other).then_some(std::cmp::Ordering::Equal)
    }
}

impl UserDefinedLogicalNodeCore for StepNode {
    fn name(&self) -> &str {
        "OverhandStep"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        self.inputs.iter().collect()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "OverhandStep: {}", self.step)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self { inputs, ..self.clone() })
    }
}

/// A partition for each text. One row in each leaves the optimizer nothing to deal out anew.
pub(super) fn source_of_texts(texts: impl Iterator<Item = String>) -> Result<Plan> {
    let schema: SchemaRef = Schema::new(vec![Field::new("assignment", DataType::Utf8, false)]).into();
    let partition =
        |text| Ok(vec![RecordBatch::try_new(schema.clone(), vec![Arc::new(StringArray::from(vec![text]))])?]);
    Ok(MemorySourceConfig::try_new_exec(
        &texts.map(partition).collect::<Result<Vec<_>>>()?,
        schema.clone(),
        None,
    )?)
}

/// What one partition of such a source holds.
pub(crate) async fn text_in(mut partition: SendableRecordBatchStream) -> Result<String> {
    let batch = partition.try_next().await?;
    let text = batch
        .and_then(|batch| Some(batch.columns().first()?.as_string_opt::<i32>()?.iter().next()??.to_owned()));
    text.ok_or_else(|| internal_datafusion_err!("a task has lost its assignment"))
}

/// A step's code, for one task.
pub(crate) trait Runner: fmt::Debug + Send + Sync {
    fn execute(
        self: Arc<Self>,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream>;
}

#[derive(Debug, Clone)]
pub(crate) struct StepExec {
    pub(crate) step: Step,
    /// The assignments, if it has any, and then its inputs.
    pub(crate) children: Vec<Plan>,
    /// Known only on the scheduler.
    pub(super) preferred: Arc<[Option<String>]>,
    /// Set only on an executor.
    pub(crate) runner: Option<Arc<dyn Runner>>,
    properties: Arc<PlanProperties>,
}

impl StepExec {
    pub(super) fn new(step: Step, schema: &SchemaRef, children: Vec<Plan>) -> Result<Self> {
        let first = children.first().ok_or_else(|| internal_datafusion_err!("a step needs an input"))?;
        let properties = PlannedScan::properties(schema, &[], first.output_partitioning().partition_count());
        Ok(Self { step, children, preferred: Arc::default(), runner: None, properties })
    }

    /// Puts a shuffle above each routing step. That comes after the optimizer, which would take it away.
    pub(super) fn with_shuffles(plan: Plan) -> Result<Plan> {
        let add = |node: Plan| match node.downcast_ref::<Self>().and_then(|own| own.step.routes()) {
            None => Ok(Transformed::no(node)),
            Some(partitions) => {
                let by = Partitioning::Hash(vec![col(ROUTE, &node.schema())?], partitions);
                Ok(Transformed::yes(Arc::new(RepartitionExec::try_new(node, by)?) as Plan))
            }
        };
        Ok(plan.transform_up(add)?.data)
    }
}

impl DisplayAs for StepExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.name(), self.step)
    }
}

impl ExecutionPlan for StepExec {
    fn name(&self) -> &str {
        "OverhandStepExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.children.iter().collect()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.children.len()]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let step = Self::new(self.step.clone(), &self.schema(), children)?;
        Ok(Arc::new(Self { preferred: self.preferred.clone(), runner: self.runner.clone(), ..step }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let runner = self.runner.clone();
        runner
            .ok_or_else(|| internal_datafusion_err!("only an executor can run this step"))?
            .execute(partition, context)
    }
}
