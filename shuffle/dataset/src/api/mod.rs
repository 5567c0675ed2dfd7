//! A lazy chain of steps from a source to a sink.

mod actions;
mod binary;
mod columns;
mod export;
mod side_outputs;
mod sources;
mod table;

use std::sync::Arc;

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::StreamExt;
use overhand_sdk::numeric_text;
use overhand_sdk::{BatchStream, Error, Expr, Result, SortKey, column_index};
use overhand_shuffle_core::{Aggregate, Aggregation, Partitioner};

pub use side_outputs::{check_side_outputs, real_path};

use crate::barrier::{BarrierContext, PartitionContext, barrier_function};
use crate::pipe::Pipe;
use crate::plan::{DEFAULT_PARTITIONS, Distribution, Exchange, Function, Join, Plan, Step};
use crate::session::Session;

/// A dataset keeps sizes for each partition, and each map an index entry.
const MAX_PARTITIONS: u32 = 1 << 25;

/// Rows that are described but not yet computed. Each step checks its names and types at once;
/// nothing is read until [`write`](Self::write), [`collect`](Self::collect) or another action.
///
/// Actions need a Tokio runtime. Dropping an action's future cancels its job, which then cleans up.
/// A dataset keeps its shuffles for later actions, until it and its clones are dropped.
///
/// ```
/// use overhand_sdk::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
/// use overhand_sdk::{Registry, Result, SortKey, Table, col};
/// # use {overhand_shuffle_core::sum, overhand_shuffle_dataset::Session};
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
    fn then(&self, step: Step, schema: SchemaRef) -> Self {
        Self { plan: self.plan.then(step, schema), session: self.session.clone() }
    }

    /// Its columns.
    pub fn schema(&self) -> SchemaRef {
        self.plan.schema.clone()
    }

    /// The session that it runs in.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// What its sources want the user to know of how they are read.
    pub fn warnings(&self) -> Vec<String> {
        self.plan.sources().flat_map(|source| source.table.warnings()).collect()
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

    /// Keeps the first `rows` rows for each value of `keys`, by `order`. Nulls are one value, and rows that tie
    /// keep the order that they have.
    #[doc(alias = "row_number", alias = "dropDuplicates", alias = "top_k")]
    pub fn limit_by(
        self,
        rows: usize,
        keys: impl IntoIterator<Item = impl Into<String>>,
        order: impl IntoIterator<Item = impl Into<SortKey>>,
    ) -> Result<Self> {
        let (keys, order) = (names(keys), self.by_name(order)?);
        if keys.is_empty() {
            return Err(Error::invalid_argument("`limit_by` needs at least one key")
                .with_hint("call sort and then limit"));
        }
        let ordering = keys.iter().map(SortKey::asc).chain(order).collect();
        let sorted = self.exchange(Distribution::Hash(keys.clone()), ordering, None)?;
        Ok(sorted.then(Step::LimitBy(rows, keys), sorted.schema()))
    }

    /// Replaces each batch with what `function` makes of it, which must have `schema`.
    ///
    /// It is called from several threads. Before a [`sort`](Self::sort) it sees each row twice,
    /// because the sort samples its input first. To recover lost rows it is called again, and must then
    /// give the same rows, in whatever batches they come, or be marked
    /// [`non_deterministic`](Self::non_deterministic).
    pub fn map_batches(
        self,
        schema: SchemaRef,
        function: impl Fn(RecordBatch) -> Result<RecordBatch> + Send + Sync + 'static,
    ) -> Self {
        let function = Arc::new(function);
        let call = Arc::new(move |batches: BatchStream, _| {
            let function = function.clone();
            batches.map(move |batch| function(batch?)).boxed()
        });
        self.then(
            Step::Map(Function { call, sees_order: false, is_deterministic: true, version: None }),
            schema,
        )
    }

    /// As [`map_batches`](Self::map_batches), for a function that keeps state from one batch of a partition to the
    /// next. It must pass on every error that it is given.
    pub fn map_partitions(
        self,
        schema: SchemaRef,
        function: impl Fn(BatchStream) -> BatchStream + Send + Sync + 'static,
    ) -> Self {
        self.map_partitions_with_context(schema, move |batches, _| function(batches))
    }

    /// As [`map_partitions`](Self::map_partitions), and tells the function which partition it has. It may not be
    /// called for one with no rows.
    #[doc(alias = "mapPartitionsWithIndex")]
    pub fn map_partitions_with_context(
        self,
        schema: SchemaRef,
        function: impl Fn(BatchStream, PartitionContext) -> BatchStream + Send + Sync + 'static,
    ) -> Self {
        let call = Arc::new(function);
        self.then(
            Step::Map(Function { call, sees_order: true, is_deterministic: true, version: None }),
            schema,
        )
    }

    /// Runs `function` on all partitions at once, as a barrier stage whose tasks can wait for each other. If one
    /// fails, all start over, unless its error is an invalid argument. The rows are stored for later actions.
    ///
    /// The session needs a thread for each partition, so call [`repartition`](Self::repartition) first.
    pub fn map_barrier<F: Future<Output = Result<BatchStream>> + Send + 'static>(
        self,
        schema: SchemaRef,
        function: impl Fn(BatchStream, BarrierContext) -> F + Send + Sync + 'static,
    ) -> Self {
        self.then(Step::Barrier(barrier_function(function), None), schema)
    }

    /// Says that the function of the map just before may give other rows when
    /// it is called again. If any of its stored rows are lost, all that was computed from them is too.
    pub fn non_deterministic(self) -> Result<Self> {
        self.change_function("non_deterministic", |function| function.is_deterministic = false)
    }

    /// Names the code of the map just before, so that a later run can resume a
    /// checkpoint behind it. Change `version` whenever the function, or a value that it captures, changes.
    pub fn versioned(self, version: &str) -> Result<Self> {
        let version = Some(version.to_owned());
        match &self.plan.step {
            Step::Barrier(function, _) => {
                Ok(Self { plan: self.plan.with_step(Step::Barrier(function.clone(), version)), ..self })
            }
            _ => self.change_function("versioned", |function| function.version = version),
        }
    }

    fn change_function(self, step: &str, change: impl FnOnce(&mut Function)) -> Result<Self> {
        let Step::Map(mut function) = self.plan.step.clone() else {
            return Err(Error::invalid_argument(format!(
                "`{step}` must come straight after map_batches or map_partitions"
            )));
        };
        change(&mut function);
        Ok(Self { plan: self.plan.with_step(Step::Map(function)), ..self })
    }

    /// Streams each partition through its own run of a command. That is taken to be non-deterministic.
    pub fn pipe(self, command: Pipe) -> Result<Self> {
        let schema = command.output_for(&self.plan.schema)?;
        Ok(self.then(Step::Pipe(Arc::new(command)), schema))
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
        let keys = self.by_name(keys)?;
        self.exchange(Distribution::Range, keys, None)
    }

    /// Gives a row for each distinct value of `keys`, with `aggregates` of its rows.
    pub fn group_by(
        self,
        keys: impl IntoIterator<Item = impl Into<String>>,
        aggregates: impl IntoIterator<Item = Aggregate>,
    ) -> Result<Self> {
        let aggregates = aggregates.into_iter().map(|one| one.named_in(&self.plan.schema));
        let aggregation = Aggregation::new(keys, aggregates.collect::<Result<Vec<_>>>()?);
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

    /// Sets how many partitions the shuffle just before gives: a repartition, sort, group,
    /// distinct or join. Without it, small partitions are coalesced by their real sizes.
    pub fn partitions(self, partitions: u32) -> Result<Self> {
        if !(1..=MAX_PARTITIONS).contains(&partitions) {
            return Err(Error::invalid_argument(format!("cannot make {partitions} partitions"))
                .with_hint(format!("give 1 to {MAX_PARTITIONS}")));
        }
        if let Step::Join(join) = &self.plan.step {
            let join = Join { partitions: Some(partitions), ..join.clone() };
            return Ok(Self { plan: self.plan.with_step(Step::Join(join)), ..self });
        }
        let mut exchange = self.last_exchange("partitions")?;
        if matches!(&exchange.by, Distribution::Custom(own) if own.partitions() != partitions) {
            return Err(Error::invalid_argument("a partitioner of your own sets its partition count itself"));
        }
        (exchange.partitions, exchange.has_given_count) = (Some(partitions), true);
        Ok(Self { plan: self.plan.with_step(Step::Exchange(exchange)), ..self })
    }

    /// Has the repartition, group or distinct just before return each partition ordered by `keys`.
    /// Its partitions are then never coalesced.
    pub fn sort_within_partitions(self, keys: impl IntoIterator<Item = impl Into<SortKey>>) -> Result<Self> {
        let keys = self.by_name(keys)?;
        keys.iter().try_for_each(|key| column_index(&self.plan.schema, &key.column).map(drop))?;
        numeric_text::refuse_among(&self.plan.schema, keys.iter().map(|key| &key.column))?;
        let mut exchange = self.last_exchange("sort_within_partitions")?;
        if matches!(exchange.by, Distribution::Range) {
            return Err(
                Error::invalid_argument("these rows are sorted already").with_hint("give all keys to `sort`")
            );
        }
        exchange.ordering = keys;
        exchange.partitions.get_or_insert(DEFAULT_PARTITIONS);
        Ok(Self { plan: self.plan.with_step(Step::Exchange(exchange)), ..self })
    }

    /// Plans drop and move columns, so they know them only by name.
    fn by_name(&self, keys: impl IntoIterator<Item = impl Into<SortKey>>) -> Result<Vec<SortKey>> {
        keys.into_iter().map(|key| key.into().named_in(&self.plan.schema)).collect()
    }

    fn last_exchange(&self, step: &str) -> Result<Exchange> {
        match &self.plan.step {
            Step::Exchange(exchange) => Ok(exchange.clone()),
            _ => Err(Error::invalid_argument(format!("`{step}` must come straight after a shuffle"))
                .with_hint("call repartition, repartition_by, sort, group_by or distinct first")),
        }
    }

    fn exchange(
        self,
        by: Distribution,
        ordering: Vec<SortKey>,
        aggregation: Option<Aggregation>,
    ) -> Result<Self> {
        let aggregated = aggregation.iter().flat_map(Aggregation::compared_columns);
        numeric_text::refuse_among(
            &self.plan.schema,
            ordering.iter().map(|key| &key.column).chain(aggregated),
        )?;
        let exchange = Exchange::new(by, ordering, aggregation);
        let schema = exchange.unregistered(&self.plan.schema, self.session.0.serializer)?.output_schema();
        Ok(self.then(Step::Exchange(exchange), schema))
    }
}
