//! The sort before a partitioned write. DataFusion's sorts starve each other in a limited pool once their
//! partitions differ in size, as those of a partitioned write do. A shuffle's reader keeps to its share.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PhysicalExpr, PlanProperties,
};
use overhand_sdk::SortKey;
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_shuffle::{MapId, PartitionId, ShuffleDependency};

use super::{EngineHash, Shuffles};
use crate::error::to_engine;
use crate::memory::{limit_of, task_in};
use crate::scan::PlannedScan;
use crate::types::sorts_alike;
use crate::write::StageExec;

type Plan = Arc<dyn ExecutionPlan>;

/// Under a limited pool it sorts each partition through a shuffle of its own. Otherwise `stock` runs.
#[derive(Debug)]
pub struct ShuffleSortExec {
    stock: Plan,
    /// The input, and after it the keys that are no columns.
    keyed: Plan,
    keys: Vec<SortKey>,
    shuffles: Shuffles,
    metrics: ExecutionPlanMetricsSet,
}

impl ShuffleSortExec {
    /// Puts one in the place of the sort that groups the rows of `node`, if that stages a partitioned write.
    pub fn under(node: Plan, shuffles: &Shuffles) -> Result<Plan> {
        match node.downcast_ref::<StageExec>().is_some_and(|stage| !stage.destination().clustering.is_empty())
        {
            true => Self::below(node, shuffles),
            false => Ok(node),
        }
    }

    fn below(node: Plan, shuffles: &Shuffles) -> Result<Plan> {
        let replace = |child: &Plan| match child.is::<ProjectionExec>() || child.is::<FilterExec>() {
            true => Self::below(child.clone(), shuffles),
            false => Ok(Self::instead_of(child.clone(), shuffles)),
        };
        let children = node.children().into_iter().map(replace).collect::<Result<_>>()?;
        replace_children_if_necessary(node, children)
    }

    fn instead_of(node: Plan, shuffles: &Shuffles) -> Plan {
        Self::new(&node, shuffles).map_or(node, |sort| Arc::new(sort))
    }

    /// `None` unless a shuffle can store the rows of `stock`, and would order them as it does.
    fn new(stock: &Plan, shuffles: &Shuffles) -> Option<Self> {
        let sort = stock.downcast_ref::<SortExec>().filter(|sort| sort.fetch().is_none())?;
        let (schema, mut keys) = (sort.input().schema(), Vec::new());
        let column = |(at, field): (usize, &FieldRef)| {
            Arc::new(Column::new(field.name(), at)) as Arc<dyn PhysicalExpr>
        };
        let mut columns: Vec<_> = schema.fields().iter().enumerate().map(column).collect();
        for key in sort.expr() {
            key.expr.data_type(&schema).ok().filter(sorts_alike)?;
            let at = key.expr.downcast_ref::<Column>().map(Column::index).unwrap_or_else(|| {
                columns.push(key.expr.clone());
                columns.len() - 1
            });
            let own = if key.options.descending { SortKey::desc_at(at) } else { SortKey::asc_at(at) };
            keys.push(own.with_nulls_first(key.options.nulls_first));
        }
        let named = columns.into_iter().map(|expr| ProjectionExpr::new(expr.clone(), expr.to_string()));
        let keyed = Arc::new(ProjectionExec::try_new(named, sort.input().clone()).ok()?);
        let (stock, shuffles, metrics) = (stock.clone(), shuffles.clone(), ExecutionPlanMetricsSet::new());
        let own = Self { stock, keyed, keys, shuffles, metrics };
        own.shuffles.register_dependency(0, own.dependency()).is_ok().then_some(own)
    }

    fn dependency(&self) -> ShuffleDependency {
        ShuffleDependency::new(self.keyed.schema(), EngineHash::new(Vec::new(), 1))
            .with_key_ordering(self.keys.clone())
    }
}

fn without_keys(batch: &RecordBatch, schema: &SchemaRef) -> overhand_sdk::Result<RecordBatch> {
    let columns = batch.columns().iter().take(schema.fields().len()).cloned().collect();
    Ok(RecordBatch::try_new(schema.clone(), columns)?)
}

impl DisplayAs for ShuffleSortExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: ", self.name())?;
        self.stock.fmt_as(format, f)
    }
}

impl ExecutionPlan for ShuffleSortExec {
    fn name(&self) -> &str {
        "OverhandSortExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.stock.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.stock.children()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.stock.apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        if children.len() != 1 {
            return Err(internal_datafusion_err!("a sort needs one input"));
        }
        Ok(Self::instead_of(replace_children_if_necessary(self.stock.clone(), children)?, &self.shuffles))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        if limit_of(&**context.memory_pool()).is_none() {
            return self.stock.execute(partition, context);
        }
        let shuffle = self.shuffles.register_dependency(1, self.dependency())?;
        let task = task_in(&context, self.stock.output_partitioning().partition_count());
        let (schema, metrics, batch_rows) =
            (self.schema(), self.metrics.clone(), context.session_config().batch_size());
        let unsorted = self.keyed.execute(partition, context)?;
        let sorted = async move {
            shuffle.write(MapId(0), &task, unsorted, |_| {}).await?;
            let (batches, own) =
                (shuffle.read(PartitionId(0).into(), &task).map_err(to_engine)?, schema.clone());
            let batches = batches.map(move |batch| without_keys(&batch?, &own)).boxed();
            Ok::<_, DataFusionError>(PlannedScan::stream(schema, batches, batch_rows, &metrics, partition))
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(sorted).try_flatten())))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
