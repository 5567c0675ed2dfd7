//! Running the steps that are no SQL, within one task.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::internal_datafusion_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use overhand_datafusion::internal::{cast_to, from_engine, to_engine};
use overhand_sdk::futures::{StreamExt, TryFutureExt, TryStreamExt, future};
use overhand_sdk::{BatchStream, Error, ErrorKind, random_id};
use overhand_shuffle::barrier_parts::restarts_after;
use tokio::sync::Mutex;

use super::stream::Started;
use super::{Node, barrier};
use crate::plan::stream::OperatorSettings;
use crate::plan::{Runner, Step, StepExec, for_scheduler, text_in};
use crate::protocol::{Gang, Setting, from_json, to_json};

pub(super) struct StepRunner {
    node: Arc<Node>,
    step: StepExec,
    /// Each partition of a stream's step, once it runs.
    started: Vec<Mutex<Option<Started>>>,
    /// The error of an input, which must reach the scheduler as it is, whatever the step makes of it.
    failed_input: Arc<std::sync::Mutex<Option<DataFusionError>>>,
}

impl StepRunner {
    pub(super) fn new(node: Arc<Node>, step: StepExec) -> Arc<Self> {
        let partitions = (&step as &dyn ExecutionPlan).output_partitioning().partition_count();
        let started = (0..partitions).map(|_| Mutex::default()).collect();
        Arc::new(Self { node, step, started, failed_input: Arc::default() })
    }

    async fn assignment(&self, partition: usize, context: &Arc<TaskContext>) -> Result<String> {
        text_in(self.step.children[0].execute(partition, context.clone())?).await
    }

    /// The rows of each input, without the routes by which they came.
    fn inputs(&self, partition: usize, context: &Arc<TaskContext>) -> Result<Vec<BatchStream>> {
        let input = |child: &Arc<dyn ExecutionPlan>| {
            let (columns, failed) =
                (Vec::from_iter(0..child.schema().fields().len() - 1), self.failed_input.clone());
            let set_aside = move |error: DataFusionError| {
                let told = Error::new(ErrorKind::FetchFailed, error.to_string());
                *overhand_shuffle::internal::lock(&failed) = Some(error);
                told
            };
            let batches = child.execute(partition, context.clone())?.map_err(set_aside);
            Ok(batches.map(move |batch| Ok(batch?.project(&columns)?)).boxed())
        };
        self.step.children[1..].iter().map(input).collect()
    }

    fn failure(&self, error: Error) -> DataFusionError {
        let is_barrier = matches!(self.step.step, Step::Barrier { .. });
        let error = if is_barrier && restarts_after(&error) { error.with_retryable(true) } else { error };
        self.take_failed_input().unwrap_or_else(|| for_scheduler(to_engine(error)))
    }

    fn take_failed_input(&self) -> Option<DataFusionError> {
        overhand_shuffle::internal::lock(&self.failed_input).take()
    }

    async fn start(
        &self,
        settings: &str,
        partition: usize,
        context: &Arc<TaskContext>,
    ) -> overhand_sdk::Result<Started> {
        let (assignment, schema) =
            (self.assignment(partition, context).await.map_err(from_engine)?, self.step.schema());
        let (queries, codec) = (&self.node.queries, &self.node.codec);
        if matches!(self.step.step, Step::Source(_)) {
            return Started::source(queries, codec, from_json(settings)?, from_json(&assignment)?, &schema)
                .await;
        }
        let inputs = self.inputs(partition, context).map_err(from_engine)?;
        Started::operator(
            queries,
            (codec, context),
            from_json(settings)?,
            from_json(&assignment)?,
            schema,
            inputs,
        )
        .await
    }

    async fn rows(&self, partition: usize, context: Arc<TaskContext>) -> overhand_sdk::Result<BatchStream> {
        match &self.step.step {
            Step::Barrier { function } => {
                let gang = Gang::of(context.session_config());
                let input = self.inputs(partition, &context).map_err(from_engine)?.pop();
                let (gang, input) =
                    gang.zip(input).ok_or_else(|| Error::invalid_argument("a barrier task has no peers"))?;
                let index = from_json(&self.assignment(partition, &context).await.map_err(from_engine)?)?;
                barrier::run(&self.node, function, (gang, index), input, self.step.schema())
            }
            Step::Source(settings) | Step::State(settings) => {
                let started = self.start(settings, partition, &context).await?;
                Ok(self.started[partition].lock().await.insert(started).rows())
            }
            Step::Deal { .. } | Step::Place { .. } => Err(Error::invalid_argument("this step only routes")),
        }
    }

    /// The input, with the partition that `routes` gives each row.
    fn routed(
        &self,
        input: SendableRecordBatchStream,
        mut routes: impl FnMut(&RecordBatch) -> Result<Vec<u32>> + Send + 'static,
    ) -> SendableRecordBatchStream {
        let schema = self.step.schema();
        // The optimizer may have changed a type, and with it the hash.
        let promised = SchemaRef::new(Schema::new(&schema.fields()[..schema.fields().len() - 1]));
        let with_routes = move |batch: Result<RecordBatch>| {
            let batch = cast_to(&batch?, &promised)?;
            let routes = Arc::new(UInt32Array::from(routes(&batch)?));
            Ok(RecordBatch::try_new(schema.clone(), [batch.columns(), &[routes]].concat())?)
        };
        Box::pin(RecordBatchStreamAdapter::new(self.step.schema(), input.map(with_routes)))
    }

    /// Call it once its readers have ended. Gives what the client must be told.
    pub(super) async fn finish(&self, context: &Arc<TaskContext>) -> Result<Vec<String>> {
        let mut found = Vec::new();
        for (partition, started) in self.started.iter().enumerate() {
            let finish = async {
                let started = match (started.lock().await.take(), &self.step.step) {
                    (Some(started), _) => started,
                    // The state must be brought up to date even if no one reads the rows.
                    (None, Step::State(settings)) => self.start(settings, partition, context).await?,
                    (None, _) => return Ok(None),
                };
                started.finish().await?.as_ref().map(to_json).transpose()
            };
            found.extend(finish.await.map_err(|error| self.failure(error))?);
        }
        // A function that has swallowed the error has seen only some of its rows.
        self.take_failed_input().map_or(Ok(found), Err)
    }
}

impl Runner for StepRunner {
    fn execute(
        self: Arc<Self>,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        if partition >= self.started.len() {
            return Err(internal_datafusion_err!("a step has no partition {partition}"));
        }
        let input = || self.step.children[0].execute(partition, context.clone());
        match &self.step.step {
            Step::Deal { partitions } => {
                let mut turns =
                    (0..*partitions as u32).cycle().skip(random_id() as usize % (*partitions).max(1));
                Ok(self.routed(input()?, move |batch| Ok(turns.by_ref().take(batch.num_rows()).collect())))
            }
            Step::Place { settings, .. } => {
                let settings: OperatorSettings = from_json(settings).map_err(to_engine)?;
                let operator =
                    self.node.queries.of(&settings.query).operator(&settings, &self.node.codec, &context)?;
                Ok(self.routed(input()?, move |batch| {
                    operator.partitions_of(settings.side, batch, settings.partitions)
                }))
            }
            _ => {
                let (own, schema) = (self.clone(), self.step.schema());
                let rows = async move { own.rows(partition, context).await }.try_flatten_stream();
                let typed = schema.clone();
                let rows = rows
                    .map_err(move |error| self.failure(error))
                    .and_then(move |batch| future::ready(cast_to(&batch, &typed)));
                Ok(Box::pin(RecordBatchStreamAdapter::new(schema, rows)))
            }
        }
    }
}

impl std::fmt::Debug for StepRunner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.step.step.fmt(f)
    }
}
