//! The event log of a query on the cluster. The scheduler sends the events, and the client knows how it ended.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{SchemaRef, UInt64Type};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use overhand_datafusion::internal::{CommitExec, from_engine, to_engine};
use overhand_sdk::Error;
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_shuffle::EngineLog;
use overhand_shuffle::internal::cancelled;

/// A log that has begun. Dropping it unended says that its job was cancelled.
pub(super) struct OpenLog {
    log: Arc<EngineLog>,
    pub(super) rows: u64,
}

impl OpenLog {
    /// With `context`, such that a job which runs in it is logged there.
    pub(super) fn start(
        folder: &Path,
        name: &str,
        context: &TaskContext,
    ) -> overhand_sdk::Result<(Self, Arc<TaskContext>)> {
        let log = Arc::new(EngineLog::create(folder, name.chars().take(300).collect())?);
        let context = TaskContext::new(
            context.task_id(),
            context.session_id(),
            context.session_config().clone().with_extension(log.clone()),
            context.scalar_functions().clone(),
            context.higher_order_functions().clone(),
            context.aggregate_functions().clone(),
            context.window_functions().clone(),
            context.runtime_env(),
        );
        Ok((Self { log, rows: 0 }, context.into()))
    }

    /// Only the first end counts.
    pub(super) fn end(&self, error: Option<&Error>) {
        self.log.end(self.rows, error);
    }
}

impl Drop for OpenLog {
    fn drop(&mut self) {
        self.end(Some(&cancelled()));
    }
}

/// A query or a write, with a log for each run.
#[derive(Debug)]
pub(super) struct Logged {
    pub(super) plan: Arc<dyn ExecutionPlan>,
    pub(super) schema: SchemaRef,
    pub(super) folder: PathBuf,
    pub(super) name: String,
}

impl Logged {
    fn start(&self, context: &TaskContext) -> Result<SendableRecordBatchStream> {
        let (log, context) = OpenLog::start(&self.folder, &self.name, context).map_err(to_engine)?;
        let (batches, is_write) = (execute_stream(self.plan.clone(), context)?, self.plan.is::<CommitExec>());
        let next = move |(mut batches, mut log): (SendableRecordBatchStream, OpenLog)| async move {
            let batch = match batches.try_next().await {
                Ok(Some(batch)) => batch,
                Ok(None) => {
                    log.end(None);
                    return Ok(None);
                }
                Err(error) => {
                    let error = from_engine(error);
                    log.end(Some(&error));
                    return Err(to_engine(error));
                }
            };
            let written = batch.columns().first().and_then(|counts| counts.as_primitive_opt::<UInt64Type>());
            log.rows += written
                .filter(|_| is_write)
                .map_or(batch.num_rows() as u64, |counts| counts.values().iter().sum());
            Ok(Some((batch, (batches, log))))
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema.clone(),
            stream::try_unfold((batches, log), next).fuse(),
        )))
    }
}

impl PartitionStream for Logged {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let failed = |error| {
            Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), stream::iter([Err(error)]))) as _
        };
        self.start(&context).unwrap_or_else(failed)
    }
}
