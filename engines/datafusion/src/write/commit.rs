//! The second phase: all that was staged is published, or none of it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::arrow::array::{RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{exec_err, internal_datafusion_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PhysicalExpr, PlanProperties,
};
use overhand_sdk::futures::{TryStreamExt, stream};
use overhand_sdk::{Begin, Error, ErrorKind};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::progress::{Phase, WriteProgress};
use super::stage::Staged;
use super::{Destination, StageExec, properties};
use crate::background::TASKS;
use crate::error::{describe, to_engine};
use crate::scan::{Invalidator, ScanExec};

/// Begins a write, runs the plan that stages its rows, and commits. It gives their count.
#[derive(Clone)]
pub struct CommitExec {
    staging: Arc<dyn ExecutionPlan>,
    destination: Destination,
    has_run: Arc<AtomicBool>,
    properties: Arc<PlanProperties>,
}

fn failed_to_join(error: tokio::task::JoinError) -> DataFusionError {
    DataFusionError::ExecutionJoin(error.into())
}

fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "cancelled")
}

impl CommitExec {
    /// `staging` stages the rows, here or elsewhere.
    pub fn new(staging: Arc<dyn ExecutionPlan>, destination: Destination) -> Self {
        let properties =
            properties(Arc::new(Schema::new(vec![Field::new("count", DataType::UInt64, false)])), 1);
        Self { staging, destination, has_run: Arc::default(), properties }
    }

    async fn write(self, context: Arc<TaskContext>, dropped: CancellationToken) -> Result<u64> {
        let sink = self.destination.sink(&context.runtime_env()).await.map_err(to_engine)?;
        let job = self
            .staging
            .downcast_ref::<StageExec>()
            .map_or_else(|| self.destination.job.clone(), StageExec::job);
        let location = &self.destination.output.location;
        let progress = context.session_config().get_extension::<WriteProgress>().unwrap_or_default();
        let (mut rows, mut query_error) = (0, None);
        let stage = async {
            if !sink.is_atomic() {
                progress.set(location, Phase::Committing(job.cure_for_unknown(&**sink)));
            }
            let staged = self.stage_all(context, &dropped).await.map_err(|error| match error {
                DataFusionError::External(cause) if cause.is::<Error>() => {
                    cause.downcast().map_or_else(Error::external, |ours| *ours)
                }
                engines => describe(query_error.insert(engines)),
            })?;
            // In this order, whoever drops the query either stops the commit or learns of it.
            progress.set(location, Phase::Committing(job.cure_for_unknown(&**sink)));
            if dropped.is_cancelled() {
                return Err(cancelled());
            }
            rows = staged.iter().map(|one| one.rows).sum();
            Ok(staged.into_iter().map(|one| (one.partition, one.message)).collect())
        };
        let outcome = job.run(&**sink, stage).await;
        self.destination.readers.iter().for_each(Invalidator::invalidate);
        match outcome {
            Ok(written) => {
                written.warnings.iter().for_each(|warning| tracing::warn!("{location}: {warning}"));
                let rows = if written.begin == Begin::Write { rows } else { 0 };
                progress.set(location, Phase::Ended { written, rows });
                Ok(rows)
            }
            Err(error) => {
                // An overwrite that read outdated files is refused, and should not be again.
                self.staging.apply(|node| {
                    node.downcast_ref::<ScanExec>().inspect(|scan| scan.invalidator().invalidate());
                    Ok(TreeNodeRecursion::Continue)
                })?;
                progress.set(location, Phase::Failed(error.duplicate()));
                // Callers match on the variants of DataFusion's own errors, but those cannot say that rows were left.
                Err(query_error.filter(|_| sink.is_atomic()).unwrap_or_else(|| to_engine(error)))
            }
        }
    }

    /// No task is running any more when this returns, so none can write after an abort.
    async fn stage_all(&self, context: Arc<TaskContext>, dropped: &CancellationToken) -> Result<Vec<Staged>> {
        let mut tasks = JoinSet::new();
        for partition in 0..self.staging.output_partitioning().partition_count() {
            let (staging, context) = (self.staging.clone(), context.clone());
            tasks.spawn(async move { staging.execute(partition, context)?.try_collect::<Vec<_>>().await });
        }
        let gather = async {
            let mut all = Vec::new();
            while let Some(batches) = tasks.join_next().await {
                for batch in batches.map_err(failed_to_join)?? {
                    all.extend(Staged::all_in(&batch)?);
                }
            }
            Ok(all)
        };
        let outcome = dropped.run_until_cancelled(gather).await;
        tasks.shutdown().await;
        outcome.ok_or_else(|| to_engine(cancelled()))?
    }
}

impl fmt::Debug for CommitExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {:?}", self.name(), self.destination)
    }
}

impl DisplayAs for CommitExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

impl ExecutionPlan for CommitExec {
    fn name(&self) -> &str {
        "OverhandCommitExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.staging]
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
        let staging = children.pop().ok_or_else(|| internal_datafusion_err!("a write needs an input"))?;
        Ok(Arc::new(Self { staging, ..Self::clone(&self) }))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        if self.has_run.swap(true, Ordering::SeqCst) {
            return exec_err!("the plan of a write runs only once: plan it again");
        }
        let (write, schema) = (self.clone(), self.schema());
        // The write runs apart from its stream, so that it can abort, or end its commit, when that is dropped.
        let count = async move {
            let dropped = CancellationToken::new();
            let _cancel_on_drop = dropped.clone().drop_guard();
            let rows = TASKS.spawn(write.write(context, dropped)).await.map_err(failed_to_join)??;
            Ok(RecordBatch::try_new(schema, vec![Arc::new(UInt64Array::from(vec![rows]))])?)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(count))))
    }
}
