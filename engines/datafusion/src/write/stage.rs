//! The first phase: each partition stages its rows, and gives one row that says what it staged.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringArray};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{internal_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{OrderingRequirements, PhysicalSortExpr};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, InputDistributionRequirements,
    PhysicalExpr, PlanProperties,
};
use overhand_sdk::futures::{TryStreamExt, stream};
use overhand_sdk::random_id;
use overhand_sdk::{CommitMessage, Error, SinkWriter, TaskAttempt, WriteJob};
use serde::{Deserialize, Serialize};

use super::clustering::{Requirement, sort_key};
use super::{Destination, properties};
use crate::background::clean_up;
use crate::error::to_engine;

/// What one partition has staged.
#[derive(Serialize, Deserialize)]
pub(super) struct Staged {
    pub(super) partition: usize,
    pub(super) rows: u64,
    pub(super) message: CommitMessage,
}

impl Staged {
    fn to_batch(&self) -> Result<RecordBatch> {
        let text = serde_json::to_string(self).map_err(|error| to_engine(Error::external(error)))?;
        Ok(RecordBatch::try_new(StageExec::output_schema(), vec![Arc::new(StringArray::from(vec![text]))])?)
    }

    pub(super) fn all_in(batch: &RecordBatch) -> Result<Vec<Self>> {
        let texts = batch.columns().first().and_then(|column| column.as_string_opt::<i32>());
        let all = texts.and_then(|texts| texts.iter().map(|text| serde_json::from_str(text?).ok()).collect());
        all.ok_or_else(|| internal_datafusion_err!("a task's commit message cannot be read"))
    }
}

/// Stages each partition of its input. One with no rows gets no writer.
#[derive(Debug, Clone)]
pub struct StageExec {
    input: Arc<dyn ExecutionPlan>,
    destination: Destination,
    /// Set where it runs only some of the write's partitions: which they are.
    numbers: Option<Arc<[usize]>>,
    required: Requirement,
    properties: Arc<PlanProperties>,
}

impl StageExec {
    /// Whether a task of it may run twice.
    pub fn may_rerun(&self) -> bool {
        self.destination.is_atomic
    }

    /// Stages `input`, grouped as the sink wants it and within that in the order that it has.
    pub fn new(input: Arc<dyn ExecutionPlan>, destination: Destination) -> Result<Self> {
        let (input, required) = Requirement::of(input, &destination)?;
        Ok(Self { required, ..Self::optimized(input, destination) })
    }

    /// Stages `input` as it is, because another process has optimized the plan.
    pub fn optimized(input: Arc<dyn ExecutionPlan>, destination: Destination) -> Self {
        let properties = properties(Self::output_schema(), input.output_partitioning().partition_count());
        Self { input, destination, numbers: None, required: Requirement::NONE, properties }
    }

    /// The columns of the rows that it gives.
    pub fn output_schema() -> SchemaRef {
        Arc::new(Schema::new(vec![Field::new("staged", DataType::Utf8, false)]))
    }

    /// The write that it is part of.
    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    /// Says which of the write's partitions its own are.
    #[must_use]
    pub fn numbered(&self, numbers: &[usize]) -> Self {
        Self { numbers: Some(numbers.into()), ..self.clone() }
    }

    /// The write, with the order that the plan gives each writer's rows.
    pub(super) fn job(&self) -> WriteJob {
        let mut job = self.destination.job.clone();
        let key = |sort: &PhysicalSortExpr| {
            let at = sort.expr.downcast_ref::<Column>()?.index();
            sort_key(&self.destination, at, sort.options.descending, sort.options.nulls_first)
        };
        // A cluster's client has said so already, for all of its tasks.
        if !job.is_sorted {
            job.ordering = self.input.output_ordering().into_iter().flatten().map_while(key).collect();
            let is_whole = self.numbers.is_none() && self.input.output_partitioning().partition_count() == 1;
            job.is_sorted = is_whole && !job.ordering.is_empty();
        }
        job
    }
}

/// The write's columns of `batch`, which may have sort keys after them.
pub fn cast_to(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    // The optimizer can change a type that the query had promised: a sum of sums is a wider decimal.
    let typed = |(column, field): (&ArrayRef, &FieldRef)| match column.data_type() == field.data_type() {
        true => Ok(column.clone()),
        false => {
            let strict = CastOptions { safe: false, ..CastOptions::default() };
            cast_with_options(column, field.data_type(), &strict)
                .map_err(|error| to_engine(Error::from(error).at(format_args!("column `{}`", field.name()))))
        }
    };
    let columns = batch.columns().iter().zip(schema.fields()).map(typed).collect::<Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

/// Gives the attempt up if its task fails or is dropped.
struct Attempt(Option<Box<dyn SinkWriter>>);

impl Drop for Attempt {
    fn drop(&mut self) {
        if let Some(writer) = self.0.take() {
            clean_up(async { _ = writer.abort().await });
        }
    }
}

async fn stage(
    mut batches: SendableRecordBatchStream,
    destination: Destination,
    job: WriteJob,
    partition: usize,
    context: Arc<TaskContext>,
) -> Result<RecordBatch> {
    let (mut attempt, mut rows) = (Attempt(None), 0);
    while let Some(batch) = batches.try_next().await? {
        if batch.num_rows() == 0 {
            continue;
        }
        let writer = match &mut attempt.0 {
            Some(writer) => writer,
            // A cluster does not count the attempts at a partition, and an earlier one may still be running.
            unopened => {
                let (sink, task) = (
                    destination.sink(&context.runtime_env()).await,
                    TaskAttempt::new(partition, random_id() as u32),
                );
                unopened.insert(sink.map_err(to_engine)?.writer(&job, task).await.map_err(to_engine)?)
            }
        };
        rows += batch.num_rows() as u64;
        writer.write(cast_to(&batch, &job.schema)?).await.map_err(to_engine)?;
    }
    drop(batches);
    match attempt.0.take() {
        Some(writer) => {
            Staged { partition, rows, message: writer.finish().await.map_err(to_engine)? }.to_batch()
        }
        None => Ok(RecordBatch::new_empty(StageExec::output_schema())),
    }
}

impl DisplayAs for StageExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {:?}", self.name(), self.destination)
    }
}

impl ExecutionPlan for StageExec {
    fn name(&self) -> &str {
        "OverhandStageExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        vec![self.required.ordering.clone().map(Into::into)]
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![self.required.distribution.clone()])
    }

    /// Without this, the optimizer would drop the query's `ORDER BY`.
    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let input = children.pop().ok_or_else(|| internal_datafusion_err!("a write needs an input"))?;
        let properties = properties(Self::output_schema(), input.output_partitioning().partition_count());
        Ok(Arc::new(Self { input, properties, ..Self::clone(&self) }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        // DataFusion copies from a pipe, which it calls unbounded though it may well end.
        if self.input.boundedness().is_unbounded() && self.destination.copy.is_none() {
            return plan_err!("rows that never end cannot be committed");
        }
        let number = self.numbers.as_ref().map_or(Some(partition), |numbers| numbers.get(partition).copied());
        let number = number.ok_or_else(|| internal_datafusion_err!("partition {partition} has no number"))?;
        let batches = self.input.execute(partition, context.clone())?;
        let staged = stage(batches, self.destination.clone(), self.job(), number, context);
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(staged))))
    }
}
