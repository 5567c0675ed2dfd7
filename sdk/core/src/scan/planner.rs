//! The planning trait that every tier leads into.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::lease::Lease;
use crate::arrow::datatypes::SchemaRef;
use crate::payload::Payload;
use crate::{BatchStream, Expr, Result, RuntimeFilter, ScanAggregate, SortKey, Statistics, Table, Value};

/// A source that plans its own splits, like Spark's DataSource V2.
#[async_trait]
pub trait ScanPlanner: Send + Sync {
    /// All of the table's columns.
    fn schema(&self) -> SchemaRef;

    /// What the user should know of how it is read. Each names a place and a cure.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }

    /// The columns whose values name its folders, as in [`Output::partition_by`](crate::Output).
    fn partition_by(&self) -> Vec<String> {
        Vec::new()
    }

    /// Set if rows that are written meanwhile may show in a scan: the [`Sink::live_place`](crate::Sink::live_place)
    /// of those who write them.
    fn live_place(&self) -> Option<String> {
        None
    }

    /// Whether [`read`](Self::read) starts fetching and returns at once. It is then called one split
    /// early, so that the wait passes while the split before is decoded.
    fn prefetches(&self) -> bool {
        false
    }

    /// What [`read`](Self::read) does with `filter`.
    fn support(&self, _filter: &Expr) -> Support {
        Support::Unsupported
    }

    /// Divides the rows into splits, each row in one.
    async fn plan(&self, request: &ScanRequest) -> Result<ScanPlan>;

    /// The rows of one split, with the request's columns in the request's order.
    ///
    /// The split may have been planned by the same table opened in another process.
    async fn read(&self, split: &Split, request: &ScanRequest) -> Result<BatchStream>;

    /// The value of each of `aggregates` over the rows that pass all of the request's filters, inexact ones too.
    /// `None` unless it can give every one exactly. The rows are then read.
    async fn aggregate(
        &self,
        _aggregates: &[ScanAggregate],
        _request: &ScanRequest,
    ) -> Result<Option<Vec<Value>>> {
        Ok(None)
    }

    /// The same table, with a column at its end for each of `paths`: a struct column, then the names of fields
    /// within it. The column is named by its path, joined with dots. Through it an engine pushes down nested fields.
    fn with_nested_fields(&self, _paths: &[Vec<String>]) -> Option<Table> {
        None
    }
}

/// What a source does with a filter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[doc(alias("TableProviderFilterPushDown", "FilterPushdown"))]
pub enum Support {
    /// It returns only rows that pass, and all of them.
    Exact,
    /// It returns all rows that pass, and maybe others. The SDK filters again.
    Inexact,
    /// It is not given the filter. The SDK applies it.
    Unsupported,
}

/// What a scan asks of a [`ScanPlanner`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ScanRequest {
    /// The columns to return, as ascending positions in the table's schema. May be empty.
    pub columns: Vec<usize>,
    /// The schema of those columns.
    pub schema: SchemaRef,
    /// The filters that the source supports. A row must pass all of them.
    pub filters: Vec<Expr>,
    /// What the engine has learnt since the scan was planned. Only [`read`](ScanPlanner::read) gets any, and may ignore them.
    pub runtime_filters: Vec<RuntimeFilter>,
    /// A split may stop after this many rows. Set only where the source applies every filter.
    pub limit: Option<usize>,
    /// Where the source counts what it fetches.
    pub metrics: ScanMetrics,
}

/// A scan's counters. Clones share them.
#[derive(Debug, Clone, Default)]
pub struct ScanMetrics(Arc<Counters>);

#[derive(Debug, Default)]
struct Counters {
    rows: AtomicU64,
    bytes: AtomicU64,
    rejected: AtomicU64,
}

impl ScanMetrics {
    /// Counts bytes fetched from storage.
    pub fn add_bytes_read(&self, bytes: u64) {
        self.0.bytes.fetch_add(bytes, Ordering::Relaxed);
    }

    /// Counts bad rows that were set aside, as the user asked.
    pub fn add_rows_rejected(&self, rows: u64) {
        self.0.rejected.fetch_add(rows, Ordering::Relaxed);
    }

    /// The bad rows that the source has set aside.
    pub fn rows_rejected(&self) -> u64 {
        self.0.rejected.load(Ordering::Relaxed)
    }

    pub(super) fn add_rows_read(&self, rows: usize) {
        self.0.rows.fetch_add(rows as u64, Ordering::Relaxed);
    }

    /// The bytes that the source has fetched from storage.
    pub fn bytes_read(&self) -> u64 {
        self.0.bytes.load(Ordering::Relaxed)
    }

    /// The rows that the source has returned, before the SDK's own filtering.
    pub fn rows_read(&self) -> u64 {
        self.0.rows.load(Ordering::Relaxed)
    }
}

/// A share of a table's rows. It may travel between processes: put no secret in it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Split {
    content: Payload,
    statistics: Statistics,
    partition: Option<u32>,
}

impl Split {
    /// A split that carries `content`: whatever the source needs to find the rows.
    pub fn new(content: &impl Serialize) -> Result<Self> {
        Ok(Self { content: Payload::encode(content)?, statistics: Statistics::default(), partition: None })
    }

    /// Adds figures for the rows that reading this split returns.
    #[must_use]
    pub fn with_statistics(self, statistics: Statistics) -> Self {
        Self { statistics, ..self }
    }

    /// Says which of the plan's [`partitions`](ScanPlan::partitions) this is.
    #[must_use]
    pub fn with_partition(self, partition: u32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    /// Which of the plan's [`partitions`](ScanPlan::partitions) this is, if it has any.
    pub fn partition(&self) -> Option<u32> {
        self.partition
    }

    /// What [`new`](Self::new) was given.
    pub fn content<T: DeserializeOwned>(&self) -> Result<T> {
        self.content.decode("split")
    }

    /// What is known of its rows.
    pub fn statistics(&self) -> &Statistics {
        &self.statistics
    }

    pub(super) fn statistics_mut(&mut self) -> &mut Statistics {
        &mut self.statistics
    }
}

/// The splits of a scan, and what is known of their rows.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ScanPlan {
    /// The splits, in the table's order.
    pub splits: Vec<Split>,
    /// Figures for all rows.
    pub statistics: Statistics,
    /// The order of the rows within each split. Empty if unknown.
    pub ordering: Vec<SortKey>,
    /// Rows that agree in these columns are in one split. Empty if unknown.
    pub partitioning: Vec<String>,
    /// Set where each split is one of so many numbered partitions, in ascending order. With
    /// `partitioning`, a row's number is Spark's hash of those columns, modulo this count.
    pub partitions: Option<u32>,
    /// Whether `ordering` also holds from each split to the next.
    pub is_sorted: bool,
    /// Set where the same version and splits always give the same rows in the same order, in any
    /// process, so it must name the table too. A checkpoint is resumed only over such inputs. Put no secret in it.
    pub version: Option<String>,
    /// Whether a split that is read again gives the same rows, in any order. Unset it for a live store. Recovery
    /// then never mixes rows from two readings: it starts over, or fails.
    pub is_repeatable: bool,
    pub(super) lease: Option<Lease>,
}

impl ScanPlan {
    /// A plan whose statistics are the sum of its splits'.
    pub fn new(splits: Vec<Split>) -> Self {
        Self {
            statistics: Statistics::sum(splits.iter().map(Split::statistics)),
            splits,
            ordering: Vec::new(),
            partitioning: Vec::new(),
            partitions: None,
            is_sorted: false,
            version: None,
            is_repeatable: true,
            lease: None,
        }
    }

    /// Keeps `resource`, such as the transaction that the splits are read in, until the scan [ends](crate::Scan::end).
    /// A source that needs it again keeps only a `Weak` of it.
    #[must_use]
    pub fn holding(self, resource: Arc<dyn Any + Send + Sync>) -> Self {
        Self { lease: Some(Lease::new(resource)), ..self }
    }
}
