//! A query on the cluster, as a node of its client's plan.

use std::sync::Arc;

use ballista_core::serde::protobuf::{GetJobMetricsParams, JobStageMetrics, OperatorMetricsSet};
use datafusion::arrow::array::{RecordBatch, StringArray};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use overhand_datafusion::internal::{Invalidator, cast_to, to_engine};
use overhand_sdk::futures::{StreamExt, TryFutureExt, TryStreamExt, future, stream};
use overhand_sdk::{BatchStream, Error};

use super::kept::run_with_kept;
use super::submit::Connection;
use crate::protocol::JobOptions;

/// It is cancelled when its rows are dropped, and its files go when they have been read.
#[derive(Debug, Clone)]
pub(super) struct Job {
    pub(super) connection: Arc<Connection>,
    pub(super) plan: LogicalPlan,
    pub(super) schema: SchemaRef,
    /// Whether it may run again where persisted rows were lost.
    pub(super) may_repeat: bool,
    /// Of the tables that it reads.
    pub(super) tables: Vec<Invalidator>,
}

pub(super) fn exec_of(source: impl PartitionStream + 'static) -> Result<Arc<dyn ExecutionPlan>> {
    Ok(Arc::new(StreamingTableExec::try_new(
        source.schema().clone(),
        vec![Arc::new(source)],
        None,
        [],
        false,
        None,
    )?))
}

fn with_metrics(stage: &JobStageMetrics) -> overhand_sdk::Result<String> {
    let mut text = format!("Stage {}, in {} partition(s)", stage.stage_id, stage.partitions);
    for operator in &stage.operators {
        let metrics: MetricsSet =
            OperatorMetricsSet { metrics: operator.metrics.clone() }.try_into().map_err(Error::external)?;
        let (indent, metrics) = (
            2 * operator.depth as usize,
            metrics.aggregate_by_name().sorted_for_display().timestamps_removed(),
        );
        text += &format!("\n{:indent$}{}, metrics=[{metrics}]", "", operator.operator_desc);
    }
    Ok(text)
}

impl Job {
    async fn rows(self, context: Arc<TaskContext>) -> overhand_sdk::Result<BatchStream> {
        let (plan, wants_metrics) = match &self.plan {
            LogicalPlan::Analyze(analyze) => (&*analyze.input, true),
            other => (other, false),
        };
        let options = JobOptions { wants_metrics, ..JobOptions::default() };
        let (job, _) = run_with_kept(&self.connection, plan, &context, options, self.may_repeat).await?;
        if !wants_metrics {
            let parts = self.connection.result_of(job, &self.schema, &context, 1)?;
            return Ok(stream::iter(parts).flatten().boxed());
        }
        let mut scheduler = self.connection.scheduler.connect().await?.max_decoding_message_size(usize::MAX);
        let stages = scheduler
            .get_job_metrics(GetJobMetricsParams { job_id: job.id.clone() })
            .await
            .map_err(Error::external)?;
        let text = stages
            .get_ref()
            .stages
            .iter()
            .map(with_metrics)
            .collect::<overhand_sdk::Result<Vec<_>>>()?
            .join("\n\n");
        let columns = ["Plan with Metrics", &text].map(|cell| Arc::new(StringArray::from(vec![cell])) as _);
        Ok(stream::iter([Ok(RecordBatch::try_new(self.schema.clone(), columns.into())?)]).boxed())
    }
}

impl PartitionStream for Job {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (tables, schema) = (self.tables.clone(), self.schema.clone());
        let failed = move |error| {
            // Another process may have replaced a table's files, and the next query should see those.
            tables.iter().for_each(Invalidator::invalidate);
            to_engine(error)
        };
        let rows = self.clone().rows(context).try_flatten_stream().map_err(failed);
        let rows = rows.and_then(move |batch| future::ready(cast_to(&batch, &schema)));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), rows.fuse()))
    }
}
