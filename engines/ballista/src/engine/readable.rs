//! A task's error as its user should read it. Ballista passes on only the `Debug` form.

use std::fmt;
use std::sync::Arc;

use ballista_core::error::BallistaError;
use ballista_core::serde::protobuf::{
    RuntimeStatsReport, ShuffleWritePartition, TaskColumnStats, WindowStateReport,
};
use ballista_executor::execution_engine::QueryStageExecutor;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::MetricsSet;
use overhand_sdk::async_trait;

#[derive(Debug)]
pub(super) struct Readable(pub(super) Arc<dyn QueryStageExecutor>);

/// `None` for the errors after which the scheduler runs tasks again, which must keep their types.
fn text_of(error: &DataFusionError) -> Option<String> {
    match error.find_root() {
        DataFusionError::IoError(_) => None,
        DataFusionError::External(cause) => match cause.downcast_ref() {
            Some(BallistaError::FetchFailed(..) | BallistaError::IoError(_)) => None,
            Some(BallistaError::DataFusionError(inner)) => text_of(inner),
            _ => Some(cause.to_string()),
        },
        root => Some(root.strip_backtrace()),
    }
}

/// The text of the task's error in a failed job's message.
pub(crate) fn task_error_in(message: &str) -> Option<String> {
    let (_, quoted) = message
        .split_once("DataFusionError(Execution(")
        .or_else(|| message.split_once("kind: Other, error: "))?;
    serde_json::Deserializer::from_str(quoted).into_iter().next()?.ok()
}

#[async_trait]
impl QueryStageExecutor for Readable {
    async fn execute_query_stage(
        &self,
        task: usize,
        context: Arc<TaskContext>,
    ) -> Result<Vec<ShuffleWritePartition>> {
        self.0
            .execute_query_stage(task, context)
            .await
            .map_err(|error| text_of(&error).map_or(error, DataFusionError::Execution))
    }

    fn collect_plan_metrics(&self) -> Vec<MetricsSet> {
        self.0.collect_plan_metrics()
    }

    fn collect_runtime_stats_reports(&self) -> Vec<RuntimeStatsReport> {
        self.0.collect_runtime_stats_reports()
    }

    fn collect_window_state_reports(&self) -> Result<Vec<WindowStateReport>> {
        self.0.collect_window_state_reports()
    }

    fn collect_column_stats(&self) -> Vec<TaskColumnStats> {
        self.0.collect_column_stats()
    }
}

impl fmt::Display for Readable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
