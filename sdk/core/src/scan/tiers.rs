//! The four short ways to write a source. Each is adapted to [`ScanPlanner`].

use async_trait::async_trait;
use futures::StreamExt;

use crate::arrow::array::RecordBatch;
use crate::arrow::datatypes::SchemaRef;
use crate::{
    BatchStream, Error, Expr, Filter, Result, ScanPlan, ScanPlanner, ScanRequest, Split, Statistics, Support,
    Table, batch_stream,
};

/// The methods that all tiers share.
macro_rules! describes_a_table {
    () => {
        /// All of the table's columns.
        fn schema(&self) -> SchemaRef;

        /// How many partitions can be scanned side by side. Each row is in one.
        fn partitions(&self) -> usize {
            1
        }

        /// What is known of the whole table.
        fn statistics(&self) -> Statistics {
            Statistics::default()
        }

        /// Text that no other table has, and that changes whenever the rows or their order do, such as
        /// `orders, snapshot 17`. A checkpoint is resumed only over inputs that have one. Put no secret in it.
        fn version(&self) -> Option<String> {
            None
        }

        /// Whether a partition that is scanned again gives the same rows: see [`ScanPlan::is_repeatable`].
        fn is_repeatable(&self) -> bool {
            true
        }
    };
}

/// A source that returns every column of every row.
#[async_trait]
pub trait TableScan: Send + Sync + 'static {
    describes_a_table!();

    /// The rows of one partition.
    async fn scan(&self, partition: usize) -> Result<BatchStream>;
}

/// A source that can leave out columns.
#[async_trait]
pub trait PrunedScan: Send + Sync + 'static {
    describes_a_table!();

    /// The rows of one partition. `columns` are ascending positions in the schema; where there
    /// are none, only each batch's row count is wanted.
    async fn scan(&self, partition: usize, columns: &[usize]) -> Result<BatchStream>;
}

/// A source that can leave out columns, and rows that fail simple filters.
#[async_trait]
pub trait PrunedFilteredScan: Send + Sync + 'static {
    describes_a_table!();

    /// What `scan` does with `filter`. By default it may ignore any, and the SDK filters again.
    fn support(&self, _filter: &Filter) -> Support {
        Support::Inexact
    }

    /// As [`PrunedScan::scan`]. Rows that fail any of `filters` may be left out.
    async fn scan(&self, partition: usize, columns: &[usize], filters: &[Filter]) -> Result<BatchStream>;
}

/// A source that is given whole expressions, such as `a + b > 3`: Spark's CatalystScan.
#[async_trait]
pub trait ExpressionScan: Send + Sync + 'static {
    describes_a_table!();

    /// What `scan` does with `filter`. By default it may ignore any, and the SDK filters again.
    fn support(&self, _filter: &Expr) -> Support {
        Support::Inexact
    }

    /// As [`PrunedScan::scan`]. Rows for which any of `filters` is not true may be left out.
    async fn scan(&self, partition: usize, columns: &[usize], filters: &[Expr]) -> Result<BatchStream>;
}

enum Tier {
    Whole(Box<dyn TableScan>),
    Pruned(Box<dyn PrunedScan>),
    Filtered(Box<dyn PrunedFilteredScan>),
    Expression(Box<dyn ExpressionScan>),
}

macro_rules! ask {
    ($tier:expr, $method:ident) => {
        match $tier {
            Tier::Whole(source) => source.$method(),
            Tier::Pruned(source) => source.$method(),
            Tier::Filtered(source) => source.$method(),
            Tier::Expression(source) => source.$method(),
        }
    };
}

#[async_trait]
impl ScanPlanner for Tier {
    fn schema(&self) -> SchemaRef {
        ask!(self, schema)
    }

    fn support(&self, filter: &Expr) -> Support {
        match self {
            Self::Whole(_) | Self::Pruned(_) => Support::Unsupported,
            Self::Filtered(source) => {
                Filter::from_expr(filter).map_or(Support::Unsupported, |f| source.support(&f))
            }
            Self::Expression(source) => source.support(filter),
        }
    }

    async fn plan(&self, request: &ScanRequest) -> Result<ScanPlan> {
        let splits = (0..ask!(self, partitions)).map(|partition| Split::new(&partition));
        let mut plan = ScanPlan::new(splits.collect::<Result<_>>()?);
        (plan.statistics, plan.version) = (ask!(self, statistics), ask!(self, version));
        plan.is_repeatable = ask!(self, is_repeatable);
        if !request.filters.is_empty() {
            plan.statistics.loosen();
        }
        Ok(plan)
    }

    async fn read(&self, split: &Split, request: &ScanRequest) -> Result<BatchStream> {
        let partition: usize = split.content()?;
        if partition >= ask!(self, partitions) {
            return Err(Error::invalid_argument(format!("the table has no partition {partition}")));
        }
        let outlines =
            request.runtime_filters.iter().flat_map(|own| own.outline().to_expr().into_conjuncts());
        let supported = outlines.filter(|term| self.support(term) != Support::Unsupported);
        let (columns, filters) =
            (&request.columns, Vec::from_iter(request.filters.iter().cloned().chain(supported)));
        match self {
            Self::Whole(source) => {
                let (schema, columns) = (source.schema(), columns.clone());
                let project = move |batch| {
                    Ok(crate::schema::conform(batch?, &schema, "the source")?.project(&columns)?)
                };
                Ok(source.scan(partition).await?.map(project).boxed())
            }
            Self::Pruned(source) => source.scan(partition, columns).await,
            Self::Filtered(source) => {
                let filters: Vec<_> = filters.iter().filter_map(Filter::from_expr).collect();
                source.scan(partition, columns, &filters).await
            }
            Self::Expression(source) => source.scan(partition, columns, &filters).await,
        }
    }
}

struct InMemory {
    schema: SchemaRef,
    partitions: Vec<Vec<RecordBatch>>,
    /// Random, since no other table is known to have the same rows.
    version: u64,
}

#[async_trait]
impl TableScan for InMemory {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn partitions(&self) -> usize {
        self.partitions.len()
    }

    fn version(&self) -> Option<String> {
        Some(format!("batches {:016x}", self.version))
    }

    fn statistics(&self) -> Statistics {
        let rows = self.partitions.iter().flatten().map(|batch| batch.num_rows() as u64);
        let bytes = self.partitions.iter().flatten().map(|batch| crate::size::batch_size(batch) as u64);
        Statistics {
            rows: crate::Estimate::Exact(rows.sum()),
            bytes: crate::Estimate::Estimated(bytes.sum()),
            ..Statistics::default()
        }
    }

    async fn scan(&self, partition: usize) -> Result<BatchStream> {
        let batches = self.partitions[partition].clone();
        Ok(batch_stream(batches.into_iter().map(Ok::<_, Error>)))
    }
}

impl Table {
    /// A table over a [`TableScan`].
    pub fn from_scan(source: impl TableScan) -> Self {
        Self::new(Tier::Whole(Box::new(source)))
    }

    /// A table over a [`PrunedScan`].
    pub fn from_pruned_scan(source: impl PrunedScan) -> Self {
        Self::new(Tier::Pruned(Box::new(source)))
    }

    /// A table over a [`PrunedFilteredScan`].
    pub fn from_filtered_scan(source: impl PrunedFilteredScan) -> Self {
        Self::new(Tier::Filtered(Box::new(source)))
    }

    /// A table over an [`ExpressionScan`].
    pub fn from_expression_scan(source: impl ExpressionScan) -> Self {
        Self::new(Tier::Expression(Box::new(source)))
    }

    /// A table over batches in memory, with a list of them for each partition.
    pub fn from_batches(schema: SchemaRef, partitions: Vec<Vec<RecordBatch>>) -> Self {
        Self::from_scan(InMemory { schema, partitions, version: crate::random_id() })
    }
}
