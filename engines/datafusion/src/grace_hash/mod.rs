//! Grace hash joins and aggregations, for those that are larger than memory: many buckets, one at a time.
//!
//! Each partition first holds the operator's first input, as the operator itself would. If that
//! outgrows its share of the pool, all inputs are shuffled into buckets by key, and a copy of the
//! operator runs over each run of buckets that fits. No estimate is needed, so none can be wrong.

mod operator;
mod stored;
mod work;

use std::fmt;
use std::sync::Arc;

use datafusion::common::Statistics;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::OrderingRequirements;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, InputDistributionRequirements, PhysicalExpr, PlanProperties,
};

use crate::memory::limit_of;
use crate::shuffle::{Shuffles, Slot};
use operator::Operator;
pub use operator::emits_build_rows_last;
use work::{Collected, Work, once_ready};

/// Stands in for a hash join or an aggregation. Under an unlimited pool it only runs that.
#[derive(Debug)]
pub struct GraceHashExec {
    operator: Operator,
    shuffles: Shuffles,
    /// The build side of a join whose partitions all use the same one.
    collected: Slot<Collected>,
    metrics: ExecutionPlanMetricsSet,
}

impl GraceHashExec {
    /// `node`, able to work in buckets if it is an operator that can.
    pub fn around(node: Arc<dyn ExecutionPlan>, shuffles: &Shuffles) -> Transformed<Arc<dyn ExecutionPlan>> {
        let Some(operator) = Operator::of(&node) else { return Transformed::no(node) };
        let (shuffles, metrics) = (shuffles.clone(), ExecutionPlanMetricsSet::new());
        Transformed::yes(Arc::new(Self { operator, shuffles, collected: Slot::default(), metrics }))
    }

    fn inner(&self) -> &Arc<dyn ExecutionPlan> {
        &self.operator.plan
    }
}

impl DisplayAs for GraceHashExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.inner().fmt_as(format, f)
    }
}

impl ExecutionPlan for GraceHashExec {
    fn name(&self) -> &str {
        self.inner().name()
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(&**self.inner())
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.inner().properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inner().children()
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        self.inner().input_distribution_requirements()
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        self.inner().required_input_ordering()
    }

    fn dynamic_expressions_produced(&self) -> Vec<Arc<dyn PhysicalExpr>> {
        self.inner().dynamic_expressions_produced()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.inner().apply_expressions(visit)
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Self::around(replace_children_if_necessary(self.inner().clone(), children)?, &self.shuffles).data)
    }

    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Self::around(self.inner().clone().reset_state()?, &self.shuffles).data)
    }

    fn fetch(&self) -> Option<usize> {
        self.inner().fetch()
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let Some(limit) = limit_of(&**context.memory_pool()) else {
            // To execute a node may start its scans, which must wait for the keys of the joins above.
            let inner = self.inner().clone();
            return Ok(once_ready(inner.schema(), async move { inner.execute(partition, context) }));
        };
        let (operator, shuffles, metrics) =
            (self.operator.clone(), self.shuffles.clone(), self.metrics.clone());
        Arc::new(Work { operator, shuffles, metrics, context, partition, limit }).start(&self.collected)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        let mut all = self.metrics.clone_inner();
        self.inner().metrics().iter().flat_map(MetricsSet::iter).for_each(|metric| all.push(metric.clone()));
        Some(all)
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        self.inner().child_stats_requests(partition)
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        self.inner().statistics_from_inputs(inputs, args)
    }
}
