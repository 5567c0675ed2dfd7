//! A lazy chain of steps from a source to a sink.

mod cluster;
mod exchange;
mod explain;
mod job;
mod output;
mod plan;
mod report;
mod session;
mod stages;

use std::sync::Arc;

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::{FutureExt, StreamExt, TryStreamExt, stream};
use overhand_sdk::{BatchStream, Error, Expr, Output, Result, SaveMode, Sink, SortKey, Table};
use tokio::sync::mpsc;

pub use report::{JobReport, Progress, ShuffleReport};
pub use session::{Session, SessionBuilder};

use crate::{Aggregate, Aggregation, HandleKind, Partitioner, ShuffleHandle, ShuffleId, WriterChoice};
use job::Job;
use plan::{Action, Distribution, Exchange, Plan, Source};

/// A dataset keeps sizes for each partition, and each map an index entry.
const MOST_PARTITIONS: u32 = 1 << 25;

/// Rows that are described but not yet computed. Each step checks its names and types at once;
/// nothing is read until [`write`](Self::write), [`collect`](Self::collect) or another action.
///
/// Actions need a Tokio runtime. Dropping an action's future cancels its job, which then cleans up.
///
/// ```
/// use overhand_shuffle::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
/// use overhand_shuffle::sdk::{Registry, Table};
/// use overhand_shuffle::{Result, Session, SortKey, col, sum};
/// use std::sync::Arc;
///
/// # #[tokio::main] async fn main() -> Result<()> {
/// let shops: ArrayRef = Arc::new(StringArray::from(vec!["a", "b", "a", "c"]));
/// let cents: ArrayRef = Arc::new(Int64Array::from(vec![5, 7, 9, 0]));
/// let sales = RecordBatch::try_from_iter([("shop", shops), ("cents", cents)])?;
/// let session = Session::new(Registry::new())?;
///
/// let best = session
///     .table(Table::from_batches(sales.schema(), vec![vec![sales]]))
///     .filter(col("cents").gt(0))?
///     .group_by(["shop"], [sum("cents").alias("total")])?
///     .sort([SortKey::desc("total")])?
///     .limit(1)
///     .collect()
///     .await?;
///
/// assert_eq!(best[0]["shop"].as_string::<i32>().value(0), "a");
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use = "a dataset does nothing until it is written or collected"]
pub struct Dataset {
    session: Session,
    plan: Plan,
}

fn names(columns: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    columns.into_iter().map(Into::into).collect()
}

impl Dataset {
    fn of_table(session: &Session, table: Table, name: String) -> Self {
        Self { session: session.clone(), plan: Plan { source: Source::new(table, name), steps: Vec::new() } }
    }

    /// Its columns.
    pub fn schema(&self) -> SchemaRef {
        self.plan.schema().clone()
    }

    /// What its source wants the user to know of how it is read.
    pub fn warnings(&self) -> Vec<String> {
        self.plan.source.table.warnings()
    }

    /// Keeps these columns, in this order.
    pub fn select(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        Ok(Self { plan: self.plan.select(names(columns))?, ..self })
    }

    /// Keeps the rows for which `predicate` is true.
    pub fn filter(self, predicate: Expr) -> Result<Self> {
        Ok(Self { plan: self.plan.filter(predicate)?, ..self })
    }

    /// As [`filter`](Self::filter), with the text of a SQL `WHERE` clause.
    pub fn filter_sql(self, predicate: &str) -> Result<Self> {
        self.filter(predicate.parse()?)
    }

    /// Keeps the first `rows` rows, as one partition.
    pub fn limit(self, rows: usize) -> Self {
        Self { plan: self.plan.limit(rows), ..self }
    }

    /// Replaces each batch with what `function` makes of it, which must have `schema`.
    ///
    /// It is called from several threads. Before a [`sort`](Self::sort) it sees each row twice,
    /// because the sort samples its input first.
    pub fn map_batches(
        self,
        schema: SchemaRef,
        function: impl Fn(RecordBatch) -> Result<RecordBatch> + Send + Sync + 'static,
    ) -> Self {
        Self { plan: self.plan.then(Action::Map(Arc::new(function)), schema), ..self }
    }

    /// Deals the rows evenly into `partitions` partitions.
    pub fn repartition(self, partitions: u32) -> Result<Self> {
        self.exchange(Distribution::RoundRobin, Vec::new(), None)?.partitions(partitions)
    }

    /// Brings rows that agree in `columns` into one partition, by Spark's hash.
    pub fn repartition_by(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        self.exchange(Distribution::Hash(names(columns)), Vec::new(), None)
    }

    /// As [`repartition_by`](Self::repartition_by), but a partition far larger than the others is
    /// divided, so that a hot key does not hold up one task or make one huge file. It is Spark's
    /// `REBALANCE` hint. With a count of [`partitions`](Self::partitions), none is divided.
    pub fn rebalance_by(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        self.exchange(Distribution::Rebalance(names(columns)), Vec::new(), None)
    }

    /// Sends each row where `partitioner` says.
    pub fn repartition_with(self, partitioner: impl Partitioner + 'static) -> Result<Self> {
        let partitions = partitioner.partitions();
        self.exchange(Distribution::Custom(Arc::new(partitioner)), Vec::new(), None)?.partitions(partitions)
    }

    /// Orders all rows by `keys`: within each partition, and from each to the next.
    pub fn sort(self, keys: impl IntoIterator<Item = impl Into<SortKey>>) -> Result<Self> {
        self.exchange(Distribution::Range, keys.into_iter().map(Into::into).collect(), None)
    }

    /// Gives a row for each distinct value of `keys`, with `aggregates` of its rows.
    pub fn group_by(
        self,
        keys: impl IntoIterator<Item = impl Into<String>>,
        aggregates: impl IntoIterator<Item = Aggregate>,
    ) -> Result<Self> {
        let aggregation = Aggregation::new(keys, aggregates);
        let mut seen = std::collections::HashSet::new();
        let used =
            aggregation.keys().iter().chain(aggregation.aggregates().iter().flat_map(Aggregate::columns));
        let narrowed = self.select(used.filter(|name| seen.insert(*name)))?;
        narrowed.exchange(Distribution::Hash(aggregation.keys().to_vec()), Vec::new(), Some(aggregation))
    }

    /// Gives one row, with `aggregates` of all rows.
    pub fn aggregate(self, aggregates: impl IntoIterator<Item = Aggregate>) -> Result<Self> {
        self.group_by([""; 0], aggregates)
    }

    /// Keeps one of each set of equal rows.
    pub fn distinct(self) -> Result<Self> {
        let schema = self.schema();
        self.group_by(schema.fields().iter().map(|field| field.name()), [])
    }

    /// Sets how many partitions the shuffle just before gives: a repartition, sort, group or
    /// distinct. Without it, small partitions are joined by their real sizes.
    pub fn partitions(mut self, partitions: u32) -> Result<Self> {
        if !(1..=MOST_PARTITIONS).contains(&partitions) {
            return Err(Error::invalid_argument(format!("cannot make {partitions} partitions"))
                .with_hint(format!("give 1 to {MOST_PARTITIONS}")));
        }
        let exchange = self.last_exchange("partitions")?;
        if matches!(&exchange.by, Distribution::Custom(own) if own.partitions() != partitions) {
            return Err(Error::invalid_argument("a partitioner of your own sets its partition count itself"));
        }
        exchange.partitions = Some(partitions);
        Ok(self)
    }

    /// Has the repartition, group or distinct just before return each partition ordered by `keys`.
    /// Its partitions are then never joined.
    pub fn sort_within_partitions(
        mut self,
        keys: impl IntoIterator<Item = impl Into<SortKey>>,
    ) -> Result<Self> {
        let keys: Vec<SortKey> = keys.into_iter().map(Into::into).collect();
        keys.iter()
            .try_for_each(|key| overhand_sdk::column_index(self.plan.schema(), &key.column).map(drop))?;
        let exchange = self.last_exchange("sort_within_partitions")?;
        if matches!(exchange.by, Distribution::Range) {
            return Err(
                Error::invalid_argument("these rows are sorted already").with_hint("give all keys to `sort`")
            );
        }
        exchange.ordering = keys;
        exchange.partitions.get_or_insert(exchange::DEFAULT_PARTITIONS);
        Ok(self)
    }

    fn last_exchange(&mut self, step: &str) -> Result<&mut Exchange> {
        self.plan.last_exchange().ok_or_else(|| {
            Error::invalid_argument(format!("`{step}` must come straight after a shuffle"))
                .with_hint("call repartition, repartition_by, sort, group_by or distinct first")
        })
    }

    fn exchange(
        self,
        by: Distribution,
        ordering: Vec<SortKey>,
        aggregation: Option<Aggregation>,
    ) -> Result<Self> {
        let exchange = Exchange { by, partitions: None, ordering, aggregation };
        let dependency = exchange.dependency(self.plan.schema(), self.session.0.serializer, None)?;
        let checked =
            ShuffleHandle::new(ShuffleId(0), 0, dependency, WriterChoice::new(HandleKind::Base, ""))?;
        Ok(Self { plan: self.plan.then(Action::Exchange(exchange), checked.output_schema()), ..self })
    }

    /// The plan, with what is pushed into the source and the writer that Spark's rule gives each shuffle.
    pub async fn explain(&self) -> Result<String> {
        explain::explain(&self.session, &self.plan).await
    }

    /// Computes the rows and writes them: all of them, or after an error none.
    pub async fn write(&self, output: impl Into<Output>) -> Result<JobReport> {
        let output = output.into();
        self.write_to(self.session.0.registry.sink(&output).await?, output.mode).await
    }

    /// As [`write`](Self::write), to a sink that is already open.
    pub async fn write_to(&self, sink: Arc<dyn Sink>, mode: SaveMode) -> Result<JobReport> {
        Job::run(&self.session, |job| output::write(job, self.plan.clone(), sink, mode)).await
    }

    /// Computes the rows and hands them to `consume`, in partition order.
    pub async fn for_each(&self, mut consume: impl FnMut(RecordBatch) -> Result<()>) -> Result<JobReport> {
        let (sender, mut receiver) = mpsc::channel(1);
        let job = Job::run(&self.session, |job| output::send(job, self.plan.clone(), sender));
        let mut consumed = Ok(());
        while consumed.is_ok()
            && let Some(batch) = receiver.recv().await
        {
            consumed = consume(batch);
        }
        drop(receiver);
        consumed.and(job.await)
    }

    /// The rows, in partition order. The job starts when the stream is first polled.
    pub fn stream(&self) -> BatchStream {
        let Self { session, plan } = self.clone();
        let started = async move {
            let (sender, mut receiver) = mpsc::channel(1);
            let job = Job::run(&session, |job| output::send(job, plan, sender));
            let failure = job.into_stream().filter_map(|outcome| std::future::ready(outcome.err().map(Err)));
            stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok).chain(failure)
        };
        started.flatten_stream().boxed()
    }

    /// All rows, in memory and in partition order.
    pub async fn collect(&self) -> Result<Vec<RecordBatch>> {
        self.stream().try_collect().await
    }
}
