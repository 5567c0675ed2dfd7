//! A stream as a session's table.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use overhand_sdk::{Error, async_trait};
use overhand_streaming::Stream;

use crate::error::to_engine;

/// Only a streaming query can read it.
#[derive(Debug)]
pub struct StreamTable(pub Stream);

pub(super) fn refusal(why: impl Into<String>, cure: &str) -> DataFusionError {
    to_engine(Error::unsupported(why).with_hint(cure))
}

#[async_trait]
impl TableProvider for StreamTable {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Err(refusal(
            "a stream has no end, so a plain query cannot read it",
            "make it the command's last statement, a SELECT; in Rust, call write_stream",
        ))
    }
}

/// The stream that `node` scans.
pub(super) fn stream_of(node: &LogicalPlan) -> Option<Stream> {
    let LogicalPlan::TableScan(scan) = node else { return None };
    Some(source_as_provider(&scan.source).ok()?.downcast_ref::<StreamTable>()?.0.clone())
}

/// Each once, in the order in which the plan names them.
pub(super) fn streams_in(plan: &LogicalPlan) -> Result<Vec<Stream>> {
    let mut streams = Vec::<Stream>::new();
    plan.apply_with_subqueries(|node| {
        let new = stream_of(node).filter(|stream| !streams.iter().any(|known| known.is(stream)));
        streams.extend(new);
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(streams)
}
