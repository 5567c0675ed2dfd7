//! A job on the cluster, as its client holds it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use ballista_core::execution_plans::DistributedQueryExec;
use ballista_core::serde::protobuf::{CancelJobParams, CleanJobDataParams};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion_proto::protobuf::LogicalPlanNode;
use overhand_datafusion::internal::{Invalidator, clean_up, from_engine, to_engine};
use overhand_sdk::Error;
use overhand_sdk::futures::{FutureExt, Stream, StreamExt, TryFutureExt};
use tokio::time::{sleep, timeout};

use crate::address::SchedulerAddress;
use crate::engine::task_error_in;

type Query = DistributedQueryExec<LogicalPlanNode>;

const POLL: Duration = Duration::from_millis(20);
const WAIT_FOR_ID: Duration = Duration::from_secs(10);
/// A task may finish a file before it hears that it is cancelled.
const TIME_TO_CANCEL: Duration = Duration::from_millis(500);

/// A job that is cancelled when its rows are dropped, and whose files go when they have been read.
#[derive(Debug, Clone)]
pub(super) struct Job {
    plan: Arc<dyn ExecutionPlan>,
    schema: SchemaRef,
    scheduler: SchedulerAddress,
    /// Of the tables that it reads.
    tables: Vec<Invalidator>,
}

impl PartitionStream for Job {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let job = self.clone();
        let submit = async move {
            let batches = Some(execute_stream(job.plan.clone(), context)?);
            Ok::<_, DataFusionError>(Running { job, batches, progress: Progress::Running })
        };
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), submit.try_flatten_stream().fuse()))
    }
}

impl Job {
    /// `plan` is Ballista's node that submits it.
    pub(super) fn exec(
        plan: Arc<dyn ExecutionPlan>,
        scheduler: SchedulerAddress,
        tables: Vec<Invalidator>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (schema, job) =
            (plan.schema(), Arc::new(Self { schema: plan.schema(), plan, scheduler, tables }));
        Ok(Arc::new(StreamingTableExec::try_new(schema, vec![job], None, [], false, None)?))
    }

    fn failed(&self, error: DataFusionError) -> DataFusionError {
        // Another process may have replaced a table's files, and the next query should see those.
        self.tables.iter().for_each(Invalidator::invalidate);
        let error = task_error_in(&error.to_string()).map_or_else(|| from_engine(error), Error::external);
        to_engine(error.at(format_args!("the cluster at {}", self.scheduler)))
    }

    fn id(&self) -> Option<String> {
        let mut id = None;
        let _ = self.plan.apply(|node| {
            id = id.take().or(node.downcast_ref().and_then(Query::job_id));
            Ok(TreeNodeRecursion::Continue)
        });
        id.map(String::from)
    }

    /// If this fails, the scheduler removes the files by itself, later.
    async fn remove(self, batches: Option<SendableRecordBatchStream>, progress: Progress) -> Option<()> {
        if let Some(mut batches) = batches.filter(|_| progress == Progress::Running) {
            // The id comes with the job's first status, which only a polled stream receives.
            let learn_id =
                async { while self.id().is_none() && timeout(POLL, batches.next()).await.is_err() {} };
            timeout(WAIT_FOR_ID, learn_id).await.ok()?;
        }
        let (job_id, mut scheduler) = (self.id()?, self.scheduler.connect().await.ok()?);
        if progress == Progress::Running {
            scheduler.cancel_job(CancelJobParams { job_id: job_id.clone() }).await.ok()?;
        }
        if progress != Progress::Succeeded {
            sleep(TIME_TO_CANCEL).await;
        }
        scheduler
            .clean_job_data(CleanJobDataParams { job_id, remove_stage_ids: Vec::new() })
            .await
            .ok()
            .map(drop)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Running,
    Succeeded,
    Failed,
}

struct Running {
    job: Job,
    batches: Option<SendableRecordBatchStream>,
    progress: Progress,
}

impl Stream for Running {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let next =
            self.batches.as_mut().map_or(Poll::Ready(None), |batches| batches.poll_next_unpin(context));
        // Rows come only from a job that has ended.
        if let (Poll::Ready(first), Progress::Running) = (&next, self.progress) {
            self.progress =
                if matches!(first, Some(Err(_))) { Progress::Failed } else { Progress::Succeeded };
        }
        next.map_err(|error| self.job.failed(error))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if tokio::runtime::Handle::try_current().is_ok() {
            clean_up(self.job.clone().remove(self.batches.take(), self.progress).map(drop));
        }
    }
}
