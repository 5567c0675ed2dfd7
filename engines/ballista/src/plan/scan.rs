//! A scan that the scheduler can divide among tasks.
//!
//! Ballista slices only file and memory sources: every task would read all of a leaf of ours, and
//! silently multiply its rows. So the splits are rows of a memory source, and the scan is its parent.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Statistics, internal_datafusion_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PhysicalExpr, PlanProperties,
};
use overhand_datafusion::internal::{PlannedScan, ScanSpec, from_engine, to_engine};
use overhand_sdk::futures::{StreamExt, TryFutureExt, TryStreamExt};
use overhand_sdk::{BatchStream, Scan, SortKey, Split};
use serde::{Deserialize, Serialize};

use super::address::Columns;
use super::kept::holder_of;
use super::step::{source_of_texts, text_in};
use super::tables::{TableHold, TableSpec, Tables};
use crate::protocol::{from_json, to_json};

/// All of a scan but its splits.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Reading {
    table: TableSpec,
    spec: ScanSpec,
    columns: Columns,
    ordering: Vec<SortKey>,
    is_repeatable: bool,
}

#[derive(Debug)]
pub(super) struct SplitScanExec {
    pub(super) reading: Reading,
    splits: Arc<dyn ExecutionPlan>,
    tables: Arc<Tables>,
    /// This and the next two are known only on the scheduler.
    planned: Option<Scan>,
    statistics: Arc<Statistics>,
    pub(super) preferred: Arc<[Option<String>]>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl SplitScanExec {
    pub(super) fn planned(table: TableSpec, planned: PlannedScan, tables: Arc<Tables>) -> Result<Self> {
        let texts = planned.groups.iter().map(to_json).collect::<Result<Vec<_>, _>>().map_err(to_engine)?;
        let holder = |group: &Vec<Split>| holder_of(&table.place.format, group.get(group.len() / 2)?);
        let preferred = planned.groups.iter().map(holder).collect();
        let columns = Columns::new(&planned.scan.schema()).map_err(to_engine)?;
        let reading = Reading {
            table,
            spec: planned.spec,
            columns,
            ordering: planned.ordering,
            is_repeatable: planned.is_repeatable,
        };
        let scan = Self::new(reading, source_of_texts(texts.into_iter())?, tables)?;
        Ok(Self { planned: Some(planned.scan), statistics: planned.statistics, preferred, ..scan })
    }

    pub(super) fn new(reading: Reading, splits: Arc<dyn ExecutionPlan>, tables: Arc<Tables>) -> Result<Self> {
        let schema = reading.columns.schema().map_err(to_engine)?;
        let properties = PlannedScan::properties(
            &schema,
            &reading.ordering,
            splits.output_partitioning().partition_count(),
        );
        let (statistics, metrics) = (Statistics::new_unknown(&schema).into(), ExecutionPlanMetricsSet::new());
        Ok(Self {
            reading,
            splits,
            tables,
            planned: None,
            statistics,
            preferred: Arc::default(),
            properties,
            metrics,
        })
    }
}

fn of_each_scan<T>(plan: &Arc<dyn ExecutionPlan>, each: impl Fn(&SplitScanExec) -> Option<T>) -> Vec<T> {
    let mut all = Vec::new();
    let _ = plan.apply(|node| {
        all.extend(node.downcast_ref().and_then(&each));
        Ok(TreeNodeRecursion::Continue)
    });
    all
}

/// Ends a job's scan when it is dropped. The scheduler keeps the plan for long after that.
#[derive(Debug)]
pub(crate) struct ScanHold {
    scan: Option<Scan>,
    _table: TableHold,
}

impl Drop for ScanHold {
    fn drop(&mut self) {
        self.scan.iter().for_each(Scan::end);
    }
}

/// Keeps each table that `plan` scans open.
pub(crate) fn hold_scans(plan: &Arc<dyn ExecutionPlan>) -> Vec<ScanHold> {
    of_each_scan(plan, |own| {
        Some(ScanHold { scan: own.planned.clone(), _table: own.tables.hold(&own.reading.table) })
    })
}

/// One of the tables in `plan` that may give other rows if it is read again.
pub(crate) fn live_table(plan: &Arc<dyn ExecutionPlan>) -> Option<String> {
    of_each_scan(plan, |own| {
        (!own.reading.is_repeatable).then(|| own.reading.table.place.first().to_string())
    })
    .pop()
}

async fn read(
    reading: Reading,
    tables: Arc<Tables>,
    splits: SendableRecordBatchStream,
) -> overhand_sdk::Result<BatchStream> {
    let all = from_json(&text_in(splits).await.map_err(from_engine)?)?;
    Ok(reading.spec.scan_of(&tables.open(&reading.table).await?)?.read_all(all))
}

/// Ballista runs a task again only after an I/O error.
pub(crate) fn for_scheduler(error: DataFusionError) -> DataFusionError {
    match from_engine(error) {
        error if error.is_retryable() => DataFusionError::IoError(std::io::Error::other(error.to_string())),
        error => to_engine(error),
    }
}

impl DisplayAs for SplitScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}, {}", self.name(), self.reading.table.place.first(), self.reading.spec)
    }
}

impl ExecutionPlan for SplitScanExec {
    fn name(&self) -> &str {
        "OverhandScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.splits]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let splits = children.pop().ok_or_else(|| internal_datafusion_err!("a scan needs its splits"))?;
        let scan = Self::new(self.reading.clone(), splits, self.tables.clone())?;
        Ok(Arc::new(Self {
            planned: self.planned.clone(),
            statistics: self.statistics.clone(),
            preferred: self.preferred.clone(),
            ..scan
        }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let batch_rows = context.session_config().batch_size();
        let batches =
            read(self.reading.clone(), self.tables.clone(), self.splits.execute(partition, context)?);
        let batches = PlannedScan::stream(
            self.schema(),
            batches.try_flatten_stream().boxed(),
            batch_rows,
            &self.metrics,
            partition,
        );
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.map_err(for_scheduler))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        Ok(PlannedScan::statistics_of(
            &self.statistics,
            partition,
            self.properties.partitioning.partition_count(),
        ))
    }
}
