//! What a query asks of a table, and the splits that answer it, divided among partitions.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Statistics;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalSortExpr};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, RecordOutput};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{Partitioning, PlanProperties};
use overhand_sdk::futures::{StreamExt, stream};
use overhand_sdk::size::even_shares;
use overhand_sdk::{BatchStream, Scan, SortKey, Split, Table};
use serde::{Deserialize, Serialize};

use super::filters::from_engine_filter;
use super::statistics::to_engine_statistics;
use crate::error::to_engine;
use crate::memory::sliced;
use crate::types::sorts_alike;

/// The columns, filters and limit that are pushed into a table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ScanSpec {
    columns: Vec<String>,
    filters: Vec<overhand_sdk::Expr>,
    limit: Option<usize>,
}

impl ScanSpec {
    /// From what DataFusion passes to a table with `schema`.
    pub fn new(
        schema: &SchemaRef,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Self {
        let columns = projection.cloned().unwrap_or_else(|| (0..schema.fields().len()).collect());
        Self {
            columns: columns.into_iter().map(|at| schema.field(at).name().clone()).collect(),
            filters: filters.iter().filter_map(|filter| from_engine_filter(filter, schema)).collect(),
            limit,
        }
    }

    /// DataFusion applies every filter that the source does not, so the SDK need not.
    pub fn scan_of(&self, table: &Table) -> overhand_sdk::Result<Scan> {
        let scan = self
            .filters
            .iter()
            .cloned()
            .fold(table.scan().select(&self.columns), |scan, one| scan.prefilter(one));
        self.limit.into_iter().fold(scan, |scan, rows| scan.limit(rows)).build()
    }
}

impl fmt::Display for ScanSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "projection=[{}]", self.columns.join(", "))?;
        if !self.filters.is_empty() {
            write!(
                f,
                ", filters=[{}]",
                Vec::from_iter(self.filters.iter().map(ToString::to_string)).join(", ")
            )?;
        }
        self.limit.map_or(Ok(()), |limit| write!(f, ", limit={limit}"))
    }
}

/// A scan whose splits are found.
#[derive(Debug)]
pub struct PlannedScan {
    /// What was asked.
    pub spec: ScanSpec,
    /// The splits of each partition. There is at least one partition.
    pub groups: Vec<Vec<Split>>,
    /// The order within each partition.
    pub ordering: Vec<SortKey>,
    /// Of all partitions.
    pub statistics: Arc<Statistics>,
    /// What reads the splits.
    pub scan: Scan,
    /// Whether a split gives the same rows again.
    pub is_repeatable: bool,
    /// Rows that agree in these columns are in one partition.
    pub(crate) clustering: Vec<String>,
}

impl PlannedScan {
    /// Plans `spec` over `table`, in up to `partitions` partitions.
    pub async fn new(table: &Table, spec: ScanSpec, partitions: usize) -> Result<Self> {
        let scan = spec.scan_of(table).map_err(to_engine)?.end_when_dropped();
        let (plan, schema) = (scan.plan().await.map_err(to_engine)?, scan.schema());
        // A limit holds for each partition, and the statistics speak of one.
        let partitions = if spec.limit.is_some() { 1 } else { partitions };
        let size = |split: &Split| split.statistics().bytes.value().map_or(1, |bytes| (*bytes).max(1));
        let groups: Vec<Vec<Split>> = match plan.splits.len() {
            0 => vec![Vec::new()],
            splits if splits <= partitions && !plan.ordering.is_empty() => {
                plan.splits.into_iter().map(|split| vec![split]).collect()
            }
            _ => {
                let shares = even_shares(&Vec::from_iter(plan.splits.iter().map(size)), partitions as u64);
                let mut splits = plan.splits.into_iter();
                shares.iter().map(|share| splits.by_ref().take(share.len()).collect()).collect()
            }
        };
        let keeps_order = plan.is_sorted || groups.iter().all(|group| group.len() <= 1);
        let holds = |key: &SortKey| {
            schema.field_with_name(&key.column).is_ok_and(|field| sorts_alike(field.data_type()))
        };
        Ok(Self {
            spec,
            groups,
            ordering: plan.ordering.into_iter().take_while(|key| keeps_order && holds(key)).collect(),
            statistics: Arc::new(to_engine_statistics(&plan.statistics, &schema)),
            scan,
            is_repeatable: plan.is_repeatable,
            clustering: plan.partitioning,
        })
    }

    /// What a node that scans in `partitions` partitions promises. It never claims hash partitioning:
    /// a join would take that for DataFusion's own hash, and lose rows.
    pub fn properties(schema: &SchemaRef, ordering: &[SortKey], partitions: usize) -> Arc<PlanProperties> {
        let sort_expr = |key: &SortKey| {
            let options = SortOptions { descending: key.descending, nulls_first: key.nulls_first };
            Some(PhysicalSortExpr::new(Arc::new(Column::new_with_schema(&key.column, schema).ok()?), options))
        };
        let order =
            EquivalenceProperties::new_with_orderings(schema.clone(), [ordering.iter().map_while(sort_expr)]);
        let partitioning = Partitioning::UnknownPartitioning(partitions);
        let properties =
            PlanProperties::new(order, partitioning, EmissionType::Incremental, Boundedness::Bounded);
        Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative))
    }

    /// The figures of all of a scan's `partitions`, or a guess at those of one.
    pub fn statistics_of(
        all: &Arc<Statistics>,
        partition: Option<usize>,
        partitions: usize,
    ) -> Arc<Statistics> {
        if partition.is_none() || partitions <= 1 {
            return all.clone();
        }
        let (mut one, share) = (Statistics::clone(all).to_inexact(), 1.0 / partitions as f64);
        one.num_rows = one.num_rows.with_estimated_selectivity(share);
        one.total_byte_size = one.total_byte_size.with_estimated_selectivity(share);
        Arc::new(one)
    }

    /// `batches` as one partition of a node, with its rows and time counted.
    pub fn stream(
        schema: SchemaRef,
        batches: BatchStream,
        batch_rows: usize,
        metrics: &ExecutionPlanMetricsSet,
        partition: usize,
    ) -> SendableRecordBatchStream {
        let (mut batches, baseline) = (sliced(batches, batch_rows), BaselineMetrics::new(metrics, partition));
        let counted = stream::poll_fn(move |context| {
            let _timer = baseline.elapsed_compute().timer();
            batches.poll_next_unpin(context).map_ok(|batch| batch.record_output(&baseline)).map_err(to_engine)
        });
        make_cooperative(Box::pin(RecordBatchStreamAdapter::new(schema, counted)))
    }
}
