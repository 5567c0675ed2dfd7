//! The second phase: all that was staged is published, or none of it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::arrow::array::{RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{exec_datafusion_err, exec_err, internal_datafusion_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PhysicalExpr, PlanProperties,
};
use overhand_sdk::futures::{TryStreamExt, stream};
use overhand_sdk::{Begin, Sink, TaskAttempt, WriteJob};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::stage::Staged;
use super::{Destination, StageExec, properties};
use crate::background::TASKS;
use crate::error::to_engine;

/// Begins a write, runs the plan that stages its rows, and commits. It gives their count.
#[derive(Clone)]
pub(crate) struct CommitExec {
    staging: Arc<dyn ExecutionPlan>,
    destination: Destination,
    on_change: Arc<dyn Fn() + Send + Sync>,
    has_run: Arc<AtomicBool>,
    properties: Arc<PlanProperties>,
}

fn failed_to_join(error: tokio::task::JoinError) -> DataFusionError {
    DataFusionError::ExecutionJoin(error.into())
}

impl CommitExec {
    pub(crate) fn new(
        staging: Arc<dyn ExecutionPlan>,
        destination: Destination,
        on_change: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        let properties =
            properties(Arc::new(Schema::new(vec![Field::new("count", DataType::UInt64, false)])), 1);
        Self { staging, destination, on_change: Arc::new(on_change), has_run: Arc::default(), properties }
    }

    async fn write(self, context: Arc<TaskContext>, dropped: CancellationToken) -> Result<u64> {
        let sink = self.destination.sink().await.map_err(to_engine)?;
        let job = self
            .staging
            .downcast_ref::<StageExec>()
            .map_or_else(|| self.destination.job.clone(), StageExec::job);
        if sink.begin(&job).await.map_err(to_engine)? == Begin::Skip {
            return Ok(0);
        }
        let outcome = async { commit(&**sink, &job, self.stage_all(context, &dropped).await?).await }.await;
        if outcome.is_err() {
            // The first error is the one to act on. What a failed abort leaves stays invisible.
            let _ = sink.abort(&job).await;
        }
        (self.on_change)();
        outcome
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
        outcome.ok_or_else(|| exec_datafusion_err!("the write was cancelled"))?
    }
}

async fn commit(sink: &dyn Sink, job: &WriteJob, mut staged: Vec<Staged>) -> Result<u64> {
    staged.sort_by_key(|one| one.partition);
    if !staged.is_sorted_by(|a, b| a.partition < b.partition) {
        return exec_err!("two attempts at one partition were reported, so nothing was committed");
    }
    let rows = staged.iter().map(|one| one.rows).sum();
    let mut messages: Vec<_> = staged.into_iter().map(|one| one.message).collect();
    let publish = async {
        // An empty table still has its columns.
        if messages.is_empty() {
            messages.push(sink.writer(job, TaskAttempt::default()).await?.finish().await?);
        }
        sink.commit(job, messages).await
    };
    publish.await.map(|()| rows).map_err(to_engine)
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
