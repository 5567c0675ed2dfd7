//! A table and its scans. A scan does whatever the source leaves undone.

use std::collections::{BTreeSet, VecDeque};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;

use futures::{StreamExt, TryStreamExt, future, stream};

use super::estimate::narrow;
use super::lease::Leases;
use crate::arrow::array::RecordBatch;
use crate::arrow::datatypes::SchemaRef;
use crate::schema::conform;
use crate::{
    BatchStream, Error, Estimate, Expr, Filter, Predicate, Result, RuntimeFilter, ScanAggregate, ScanMetrics,
    ScanPlan, ScanPlanner, ScanRequest, Split, Statistics, Support, Value, column_index, limit_stream,
};

/// A schema, some partitions, and a stream of batches for each. Clones share the source.
#[derive(Clone)]
pub struct Table {
    source: Arc<dyn ScanPlanner>,
    /// Of the last scan that was dropped without an end. Its splits may still be read, perhaps elsewhere.
    leases: Arc<Leases>,
}

impl Table {
    /// A table over a source that plans its own splits.
    pub fn new(planner: impl ScanPlanner + 'static) -> Self {
        Self { source: Arc::new(planner), leases: Arc::default() }
    }

    /// All of its columns.
    pub fn schema(&self) -> SchemaRef {
        self.source.schema()
    }

    /// What the user should know of how it is read, such as a column that was left as text.
    pub fn warnings(&self) -> Vec<String> {
        self.source.warnings()
    }

    /// The columns whose values name its folders. Rows that are added to it must be partitioned by them.
    pub fn partition_by(&self) -> Vec<String> {
        self.source.partition_by()
    }

    /// The table with a column for each of these nested fields, if its source can read them alone: see
    /// [`ScanPlanner::with_nested_fields`].
    pub fn with_nested_fields(&self, paths: &[Vec<String>]) -> Option<Self> {
        self.source.with_nested_fields(paths)
    }

    /// Refuses a job that reads this table while it writes to the [`Sink::live_place`](crate::Sink::live_place) `written`.
    #[doc(hidden)]
    pub fn check_apart_from(&self, written: Option<&str>) -> Result<()> {
        match self.source.live_place().zip(written) {
            Some((read, written)) if read.starts_with(written) || written.starts_with(&read) => {
                Err(Error::unsupported("the job writes where it reads, and so would read its own rows")
                    .with_hint("copy the rows to files first, and write from those"))
            }
            _ => Ok(()),
        }
    }

    /// Starts a scan of every row and column.
    pub fn scan(&self) -> ScanBuilder {
        ScanBuilder {
            table: self.clone(),
            columns: None,
            filters: Vec::new(),
            prefilters: Vec::new(),
            limit: None,
        }
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Table").field(&self.schema()).finish()
    }
}

/// Says which rows and columns to scan. Filters apply first, then the limit, in whatever order
/// they are given.
#[derive(Debug, Clone)]
#[must_use]
pub struct ScanBuilder {
    table: Table,
    columns: Option<Vec<String>>,
    filters: Vec<Expr>,
    prefilters: Vec<Expr>,
    limit: Option<usize>,
}

impl ScanBuilder {
    /// Returns these of the table's columns, in this order.
    pub fn select(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.columns = Some(columns.into_iter().map(Into::into).collect());
        self
    }

    /// Keeps the rows for which `predicate` is true. It may read any column of the table.
    pub fn filter(mut self, predicate: Expr) -> Self {
        self.filters.push(predicate);
        self
    }

    /// Lets the source leave out rows for which `predicate` is not true. It is for an engine that filters
    /// by itself: the SDK removes no others. [`Scan::filters`] tells whether the source removes all.
    pub fn prefilter(mut self, predicate: Expr) -> Self {
        self.prefilters.push(predicate);
        self
    }

    /// Returns at most `rows` rows.
    pub fn limit(mut self, rows: usize) -> Self {
        self.limit = Some(rows);
        self
    }

    /// Checks names and types, and divides the work between the source and the SDK. Reads nothing.
    pub fn build(self) -> Result<Scan> {
        let full = self.table.schema();
        let wanted: Vec<usize> = match &self.columns {
            Some(names) => names.iter().map(|name| column_index(&full, name)).collect::<Result<_>>()?,
            None => (0..full.fields().len()).collect(),
        };
        let terms = |filters: Vec<Expr>| -> Result<Vec<(Expr, Support)>> {
            let bound = Predicate::new(Expr::And(filters), &full)?.expr().clone().into_conjuncts();
            Ok(bound.into_iter().map(|term| (term.clone(), self.table.source.support(&term))).collect())
        };
        let all_but = |terms: &[(Expr, Support)], left_out: Support| -> Vec<Expr> {
            terms.iter().filter(|(_, support)| *support != left_out).map(|(term, _)| term.clone()).collect()
        };
        let mut filters = terms(self.filters)?;
        let left_over = all_but(&filters, Support::Exact);
        filters.extend(terms(self.prefilters)?);
        let inexact =
            filters.iter().filter(|(_, support)| *support == Support::Inexact).map(|(term, _)| term);
        let mut fetched: BTreeSet<usize> = wanted.iter().copied().collect();
        for name in left_over.iter().chain(inexact).flat_map(Expr::columns) {
            fetched.insert(column_index(&full, name)?);
        }
        let columns: Vec<usize> = fetched.into_iter().collect();
        Ok(Scan(Arc::new(Parts {
            schema: Arc::new(full.project(&wanted)?),
            output: wanted.iter().map(|w| columns.partition_point(|c| c < w)).collect(),
            request: ScanRequest {
                schema: Arc::new(full.project(&columns)?),
                columns,
                filters: all_but(&filters, Support::Unsupported),
                runtime_filters: Vec::new(),
                limit: self.limit.filter(|_| all_but(&filters, Support::Exact).is_empty()),
                metrics: ScanMetrics::default(),
            },
            left_over: match left_over.is_empty() {
                true => None,
                false => Some(Predicate::new(Expr::And(left_over), &full)?),
            },
            filters,
            limit: self.limit,
            table: self.table,
            leases: Leases::default(),
            ends_when_dropped: AtomicBool::new(false),
        })))
    }
}

/// A checked scan. Its rows are the same whatever tier the source implements.
#[derive(Debug, Clone)]
pub struct Scan(Arc<Parts>);

#[derive(Debug)]
struct Parts {
    table: Table,
    request: ScanRequest,
    filters: Vec<(Expr, Support)>,
    left_over: Option<Predicate>,
    /// Positions of the returned columns among the requested ones.
    output: Vec<usize>,
    schema: SchemaRef,
    limit: Option<usize>,
    leases: Leases,
    ends_when_dropped: AtomicBool,
}

impl Drop for Parts {
    fn drop(&mut self) {
        if !*self.ends_when_dropped.get_mut() {
            self.table.leases.inherit(&self.leases);
        }
    }
}

impl Scan {
    /// What it scans.
    #[doc(hidden)]
    pub fn table(&self) -> &Table {
        &self.0.table
    }

    /// The columns that it returns.
    pub fn schema(&self) -> SchemaRef {
        self.0.schema.clone()
    }

    /// What the source is asked for, and the counters of what it has read.
    pub fn request(&self) -> &ScanRequest {
        &self.0.request
    }

    /// Each `AND`ed term of the filters and then the prefilters, with what the source does with it.
    pub fn filters(&self) -> &[(Expr, Support)] {
        &self.0.filters
    }

    /// Finds the splits. Statistics, ordering and partitioning describe what this scan returns.
    ///
    /// The source may keep something open for them, such as a transaction, until the scan [ends](Self::end).
    pub async fn plan(&self) -> Result<ScanPlan> {
        let mut plan = self.plan_with_lease().await?;
        self.0.leases.add(plan.lease.take());
        Ok(plan)
    }

    /// Says that the splits planned so far will not be read any more. A scan that is never ended may keep its
    /// source's transaction until the table is dropped.
    pub fn end(&self) {
        self.0.leases.clear();
    }

    /// Has the scan end when it, its clones and its streams have all been dropped.
    #[must_use]
    pub fn end_when_dropped(self) -> Self {
        self.0.ends_when_dropped.store(true, Ordering::Relaxed);
        self
    }

    /// The value of each of `aggregates` over its rows, if the source can find them all by itself. They may
    /// name any column of the table. Prefilters count as filters here.
    pub async fn aggregate(&self, aggregates: &[ScanAggregate]) -> Result<Option<Vec<Value>>> {
        let Parts { table, request, filters, limit, .. } = &*self.0;
        for name in aggregates.iter().filter_map(ScanAggregate::column) {
            column_index(&table.schema(), name)?;
        }
        if limit.is_some() || filters.iter().any(|(_, support)| *support == Support::Unsupported) {
            return Ok(None);
        }
        match table.source.aggregate(aggregates, request).await? {
            Some(values) if values.len() != aggregates.len() => {
                Err(Error::external("the source did not give one value for each aggregate"))
            }
            values => Ok(values),
        }
    }

    async fn plan_with_lease(&self) -> Result<ScanPlan> {
        let mut plan = self.0.table.source.plan(&self.0.request).await?;
        let left_over = self.0.left_over.iter().flat_map(|own| own.expr().clone().into_conjuncts());
        self.adjust(
            &mut plan.statistics,
            &Vec::from_iter(left_over.filter_map(|term| Filter::from_expr(&term))),
        );
        // Splits are shared among tasks by their sizes, and must be gone through however few rows pass.
        plan.splits.iter_mut().for_each(|split| self.adjust(split.statistics_mut(), &[]));
        let kept = plan.ordering.iter().take_while(|key| key.position.is_none() && self.returns(&key.column));
        plan.ordering.truncate(kept.count());
        plan.is_sorted &= !plan.ordering.is_empty();
        if !plan.partitioning.iter().all(|column| self.returns(column)) {
            plan.partitioning.clear();
        }
        Ok(plan)
    }

    /// The rows of one split. The limit holds for each split, so a caller of several must cut again.
    pub async fn read(&self, split: &Split) -> Result<BatchStream> {
        self.read_narrowed(split, Vec::new()).await
    }

    async fn read_narrowed(
        &self,
        split: &Split,
        mut runtime_filters: Vec<RuntimeFilter>,
    ) -> Result<BatchStream> {
        let parts = self.0.clone();
        // Under a limit, other rows would take the place of those that are left out.
        runtime_filters.retain(|own| parts.limit.is_none() && self.returns(own.column()));
        let batches = if runtime_filters.is_empty() {
            parts.table.source.read(split, &parts.request).await?
        } else if runtime_filters.iter().all(|own| own.outline().may_match(split.statistics())) {
            parts.table.source.read(split, &ScanRequest { runtime_filters, ..parts.request.clone() }).await?
        } else {
            stream::empty().boxed()
        };
        let complete = move |batch: Result<RecordBatch>| {
            let mut batch = conform(batch?, &parts.request.schema, "the source")?;
            parts.request.metrics.add_rows_read(batch.num_rows());
            if let Some(predicate) = &parts.left_over {
                batch = predicate.filter(&batch)?;
            }
            Ok(batch.project(&parts.output)?)
        };
        let batches = batches.map(complete).try_filter(|batch| future::ready(batch.num_rows() > 0));
        Ok(self.limited(batches.boxed()))
    }

    /// The rows of `splits`, one after another.
    pub fn read_all(&self, splits: Vec<Split>) -> BatchStream {
        self.read_all_with(splits, Vec::new)
    }

    /// As [`read_all`](Self::read_all), but rows that fail the `runtime_filters` may be left out. Those are asked for
    /// before each split. They have no effect on a scan with a limit.
    pub fn read_all_with(
        &self,
        splits: Vec<Split>,
        runtime_filters: impl Fn() -> Vec<RuntimeFilter> + Send + 'static,
    ) -> BatchStream {
        let ahead = usize::from(self.0.table.source.prefetches() && self.0.limit.is_none());
        let start = (self.clone(), splits.into_iter(), VecDeque::new(), runtime_filters);
        let opened = stream::unfold(start, move |(scan, mut splits, mut open, runtime_filters)| async move {
            while open.len() <= ahead
                && let Some(split) = splits.next()
            {
                let latest = runtime_filters();
                open.push_back(scan.read_narrowed(&split, latest).await);
            }
            Some((open.pop_front()?, (scan, splits, open, runtime_filters)))
        });
        self.limited(opened.try_flatten().boxed())
    }

    /// All rows, one split after another. This reading ends with them.
    pub async fn stream(&self) -> Result<BatchStream> {
        let ScanPlan { splits, mut lease, .. } = self.plan_with_lease().await?;
        let end = stream::poll_fn(move |_| {
            drop(lease.take());
            Poll::Ready(None)
        });
        Ok(self.read_all(splits).chain(end).boxed())
    }

    /// All rows, in memory.
    pub async fn collect(&self) -> Result<Vec<RecordBatch>> {
        self.stream().await?.try_collect().await
    }

    fn limited(&self, batches: BatchStream) -> BatchStream {
        match self.0.limit {
            Some(limit) => limit_stream(batches, limit),
            None => batches,
        }
    }

    fn returns(&self, column: &str) -> bool {
        self.0.schema.column_with_name(column).is_some()
    }

    fn adjust(&self, statistics: &mut Statistics, narrowed_by: &[Filter]) {
        if self.0.filters.iter().any(|(_, support)| *support != Support::Exact) {
            statistics.loosen();
        }
        narrowed_by.iter().for_each(|filter| narrow(statistics, filter));
        statistics.columns.retain(|name, _| self.returns(name));
        let Some(limit) = self.0.limit.map(|limit| limit as u64) else {
            return;
        };
        let rows = statistics.rows;
        if !matches!(rows, Estimate::Exact(rows) if rows <= limit) {
            statistics.loosen();
            statistics.rows = match rows {
                Estimate::Exact(_) => Estimate::Exact(limit),
                _ => Estimate::Estimated(rows.value().map_or(limit, |rows| limit.min(*rows))),
            };
        }
    }
}
