//! A session whose queries run on a cluster.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use ballista_core::execution_plans::DistributedQueryExec;
use ballista_core::extension::{SessionConfigExt, SessionStateExt};
use ballista_core::planner::BallistaQueryPlanner;
use ballista_core::serde::protobuf::{CancelJobParams, CleanJobDataParams};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::not_impl_err;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::{DmlStatement, LogicalPlan, WriteOp};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_proto::protobuf::LogicalPlanNode;
use overhand_datafusion::internal::{clean_up, to_engine};
use overhand_datafusion::{Overhand, OverhandTable, WithOverhand};
use overhand_sdk::futures::{FutureExt, Stream, StreamExt, TryFutureExt};
use overhand_sdk::{Registry, async_trait};
use tokio::time::timeout;

use crate::address::SchedulerAddress;
use crate::plan::{Codec, StageNode, TableSpec};

type Query = DistributedQueryExec<LogicalPlanNode>;

const POLL: Duration = Duration::from_millis(20);
const WAIT_FOR_ID: Duration = Duration::from_secs(10);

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
    /// Ballista would report these faults as its own, while it encodes the plan.
    fn check(&self, plan: &LogicalPlan) -> Result<()> {
        let check = |node: &LogicalPlan| match node {
            LogicalPlan::Dml(_) => {
                not_impl_err!("on a cluster, only a plain INSERT into an external table can change rows")
            }
            LogicalPlan::TableScan(scan) => {
                if let Some(ours) = source_as_provider(&scan.source)?.downcast_ref::<OverhandTable>() {
                    TableSpec::of(ours, self.codec.registry())
                        .map_err(|error| to_engine(error.at(&scan.table_name)))?;
                }
                Ok(TreeNodeRecursion::Continue)
            }
            _ => Ok(TreeNodeRecursion::Continue),
        };
        plan.apply_with_subqueries(check).map(drop)
    }

    async fn job(&self, plan: &LogicalPlan, state: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        self.check(plan)?;
        let plan = self.stock.create_physical_plan(plan, state).await?;
        let job = Job { schema: plan.schema(), plan, scheduler: self.scheduler.clone() };
        Ok(Arc::new(StreamingTableExec::try_new(
            job.schema.clone(),
            vec![Arc::new(job)],
            None,
            [],
            false,
            None,
        )?))
    }
}

#[async_trait]
impl QueryPlanner for ClientPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        state: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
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

/// A job that is cancelled when its rows are dropped, and whose files go when they have been read.
#[derive(Debug, Clone)]
struct Job {
    plan: Arc<dyn ExecutionPlan>,
    schema: SchemaRef,
    scheduler: SchedulerAddress,
}

impl PartitionStream for Job {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let job = self.clone();
        let submit = async move {
            let batches = Some(execute_stream(job.plan.clone(), context)?);
            Ok::<_, DataFusionError>(Running { job, batches, has_ended: false })
        };
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), submit.try_flatten_stream().fuse()))
    }
}

impl Job {
    fn id(&self) -> Option<String> {
        let mut id = None;
        let _ = self.plan.apply(|node| {
            id = id.take().or(node.downcast_ref().and_then(Query::job_id));
            Ok(TreeNodeRecursion::Continue)
        });
        id.map(String::from)
    }

    /// If this fails, the scheduler removes the files by itself, later.
    async fn remove(self, unfinished: Option<SendableRecordBatchStream>) -> Option<()> {
        let is_running = unfinished.is_some();
        if let Some(mut batches) = unfinished {
            // The id comes with the job's first status, which only a polled stream receives.
            let learn_id =
                async { while self.id().is_none() && timeout(POLL, batches.next()).await.is_err() {} };
            timeout(WAIT_FOR_ID, learn_id).await.ok()?;
        }
        let (job_id, mut scheduler) = (self.id()?, self.scheduler.connect().await.ok()?);
        if is_running {
            scheduler.cancel_job(CancelJobParams { job_id: job_id.clone() }).await.ok()?;
        }
        scheduler
            .clean_job_data(CleanJobDataParams { job_id, remove_stage_ids: Vec::new() })
            .await
            .ok()
            .map(drop)
    }
}

struct Running {
    job: Job,
    batches: Option<SendableRecordBatchStream>,
    /// Rows come only from a job that has ended.
    has_ended: bool,
}

impl Stream for Running {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let next =
            self.batches.as_mut().map_or(Poll::Ready(None), |batches| batches.poll_next_unpin(context));
        self.has_ended |= next.is_ready();
        next
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if tokio::runtime::Handle::try_current().is_ok() {
            clean_up(self.job.clone().remove(self.batches.take().filter(|_| !self.has_ended)).map(drop));
        }
    }
}
