//! `COPY … TO`, which `DataFrame::write_parquet` and its like also plan, as an `INSERT` through our commit.

mod request;
mod stored_as;

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{DmlStatement, LogicalPlan, UNNAMED_TABLE, WriteOp};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use overhand_sdk::async_trait;

pub(crate) use stored_as::StoredAs;

use crate::OverhandTable;
use crate::installed::Installed;
use crate::table::with_aggregates_answered;

/// `plan`, with an `INSERT` in place of its `COPY`.
pub fn with_copy_as_insert(plan: &LogicalPlan, state: &dyn Session) -> Result<LogicalPlan> {
    let rewrite = |node: LogicalPlan| {
        let LogicalPlan::Copy(copy) = &node else { return Ok(Transformed::no(node)) };
        let registry = &Installed::of(state.config())?.registry;
        let Some((output, format)) = request::output_of(copy, state, registry)? else {
            tracing::warn!("DataFusion writes this format itself, so a write that fails can leave files");
            return Ok(Transformed::no(node));
        };
        let table =
            OverhandTable::target(registry, output, format.map(Arc::new), copy.input.schema().inner());
        Ok(Transformed::yes(LogicalPlan::Dml(DmlStatement::new(
            UNNAMED_TABLE.into(),
            provider_as_source(Arc::new(table)),
            WriteOp::Insert(InsertOp::Append),
            copy.input.clone(),
        ))))
    };
    match plan {
        LogicalPlan::Copy(_) | LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) => {
            Ok(plan.clone().transform_down(rewrite)?.data)
        }
        _ => Ok(plan.clone()),
    }
}

/// Stands before the session's own planner, if it has one.
#[derive(Debug)]
pub(crate) struct CopyPlanner(pub(crate) Option<Arc<dyn QueryPlanner + Send + Sync>>);

#[async_trait]
impl QueryPlanner for CopyPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        state: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = with_aggregates_answered(with_copy_as_insert(plan, state)?).await?;
        match &self.0 {
            Some(planner) => planner.create_physical_plan(&plan, state).await,
            None => DefaultPhysicalPlanner::default().create_physical_plan(&plan, state).await,
        }
    }
}
