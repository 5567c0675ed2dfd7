//! The leaf that reads an Overhand table.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Statistics, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, Metric, MetricValue, MetricsSet};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties};
use overhand_sdk::RuntimeFilter;
use overhand_sdk::futures::{StreamExt, TryStreamExt};

use super::{Invalidator, PlannedScan};

/// What learns, while a query runs, which values it has a use for.
pub(crate) trait RuntimeSource: fmt::Debug + Send + Sync {
    /// `None` while nothing is known.
    fn filter_on(&self, column: &str) -> Option<RuntimeFilter>;
}

#[derive(Debug)]
pub(crate) struct ScanExec {
    planned: Arc<PlannedScan>,
    /// Each with the position of the column that it is for.
    runtime_sources: Vec<(usize, Arc<dyn RuntimeSource>)>,
    /// Which partitions have been started. What was learnt in one run does not hold for the next.
    started: Vec<AtomicBool>,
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
        let (planned, (runtime_sources, started, metrics)) = (Arc::new(planned), Default::default());
        Self { planned, runtime_sources, started, table_id, location, invalidator, properties, metrics }
    }

    pub(crate) fn narrowed_by(&self, runtime_sources: Vec<(usize, Arc<dyn RuntimeSource>)>) -> Self {
        Self {
            planned: self.planned.clone(),
            runtime_sources,
            started: self.planned.groups.iter().map(|_| AtomicBool::new(false)).collect(),
            table_id: self.table_id,
            location: self.location.clone(),
            invalidator: self.invalidator.clone(),
            properties: self.properties.clone(),
            metrics: self.metrics.clone(),
        }
    }

    pub(crate) fn reads_as(&self, other: &Self) -> bool {
        self.table_id == other.table_id
            && self.runtime_sources.is_empty()
            && other.runtime_sources.is_empty()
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
        let PlannedScan { spec, groups, ordering, clustering, .. } = &*self.planned;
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
        if !self.runtime_sources.is_empty() {
            let schema = self.schema();
            let names = self.runtime_sources.iter().map(|(at, _)| schema.field(*at).name().as_str());
            write!(f, ", runtime_filters=[{}]", Vec::from_iter(names).join(", "))?;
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

    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(self.narrowed_by(Vec::new())))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let splits = self
            .planned
            .groups
            .get(partition)
            .ok_or_else(|| internal_datafusion_err!("no partition {partition}"))?;
        let is_first_run = self.started.get(partition).is_some_and(|own| !own.swap(true, Ordering::Relaxed));
        let (sources, schema) =
            (if is_first_run { self.runtime_sources.clone() } else { Vec::new() }, self.schema());
        let latest =
            move || sources.iter().filter_map(|(at, own)| own.filter_on(schema.field(*at).name())).collect();
        // Another process may have replaced the files, and the next query should see those.
        let invalidator = self.invalidator.clone();
        let batches = self
            .planned
            .scan
            .read_all_with(splits.clone(), latest)
            .inspect_err(move |_| invalidator.invalidate());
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
