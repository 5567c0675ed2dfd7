//! The leaf that reads an Overhand table.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Statistics, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, Metric, MetricValue, MetricsSet};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties};
use overhand_sdk::futures::{StreamExt, TryStreamExt};

use super::{Invalidator, PlannedScan};

#[derive(Debug)]
pub(crate) struct ScanExec {
    planned: PlannedScan,
    /// Equal for scans of one opening of one table.
    table_id: u64,
    location: Option<String>,
    invalidator: Invalidator,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl ScanExec {
    pub(crate) fn new(
        planned: PlannedScan,
        table_id: u64,
        location: Option<String>,
        invalidator: Invalidator,
    ) -> Self {
        let properties =
            PlannedScan::properties(&planned.scan.schema(), &planned.ordering, planned.groups.len());
        Self { planned, table_id, location, invalidator, properties, metrics: ExecutionPlanMetricsSet::new() }
    }

    pub(crate) fn reads_as(&self, other: &Self) -> bool {
        self.table_id == other.table_id
            && self.planned.spec == other.planned.spec
            && self.planned.groups == other.planned.groups
    }

    pub(crate) fn invalidator(&self) -> &Invalidator {
        &self.invalidator
    }

    pub(crate) fn table(&self) -> &overhand_sdk::Table {
        self.planned.scan.table()
    }

    pub(crate) fn is_repeatable(&self) -> bool {
        self.planned.is_repeatable
    }

    pub(crate) fn clustering(&self) -> &[String] {
        &self.planned.clustering
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let PlannedScan { spec, groups, ordering, clustering, .. } = &self.planned;
        write!(f, "{}: ", self.name())?;
        self.location.iter().try_for_each(|location| write!(f, "{location}, "))?;
        write!(
            f,
            "{spec}, splits={}, partitions={}",
            groups.iter().map(Vec::len).sum::<usize>(),
            groups.len()
        )?;
        if !ordering.is_empty() {
            write!(
                f,
                ", ordering=[{}]",
                Vec::from_iter(ordering.iter().map(ToString::to_string)).join(", ")
            )?;
        }
        if !clustering.is_empty() {
            write!(f, ", partitioned_by=[{}]", clustering.join(", "))?;
        }
        Ok(())
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "OverhandScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let splits = self
            .planned
            .groups
            .get(partition)
            .ok_or_else(|| internal_datafusion_err!("no partition {partition}"))?;
        // Another process may have replaced the files, and the next query should see those.
        let invalidator = self.invalidator.clone();
        let batches =
            self.planned.scan.read_all(splits.clone()).inspect_err(move |_| invalidator.invalidate());
        Ok(PlannedScan::stream(
            self.schema(),
            batches.boxed(),
            context.session_config().batch_size(),
            &self.metrics,
            partition,
        ))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        let (mut all, read) = (self.metrics.clone_inner(), &self.planned.scan.request().metrics);
        for (name, figure) in [("bytes_read", read.bytes_read()), ("rows_rejected", read.rows_rejected())] {
            let count = Count::new();
            count.add(figure as usize);
            all.push(Arc::new(Metric::new(MetricValue::Count { name: name.into(), count }, None)));
        }
        Some(all)
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        Ok(PlannedScan::statistics_of(&self.planned.statistics, partition, self.planned.groups.len()))
    }
}
