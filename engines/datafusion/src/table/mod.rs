//! Overhand's tables in DataFusion.

mod aggregates;
mod factory;
mod insert;
mod nested;
mod readers;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use overhand_sdk::random_id;
use overhand_sdk::{
    DataSource, ErrorKind, Input, Options, Output, Registry, SaveMode, Support, Table, async_trait,
};

pub use aggregates::with_aggregates_answered;
pub(crate) use factory::{TableFactory, option_name};
pub(crate) use nested::NestedFieldsRule;
pub use nested::with_nested_fields;

use crate::error::to_engine;
use crate::scan::{Invalidator, Opening, PlannedScan, ScanExec, ScanSpec, from_engine_filter, is_simplified};
use crate::stock_formats::CopyFormat;
use crate::write::options::InsertOptions;
use crate::write::{CommitExec, StageExec};

/// Any Overhand table as a [`TableProvider`].
///
/// It knows the files that were there when it was opened, and is opened again after its session has written
/// to its place, or has failed to read it.
#[derive(Debug)]
pub struct OverhandTable {
    schema: SchemaRef,
    opening: Arc<Mutex<Opening>>,
    /// `None` for a table that came already open.
    origin: Option<Origin>,
    /// The fields within its structs that a query reads as columns of their own, at the end of `schema`.
    nested: Vec<Vec<String>>,
}

#[derive(Debug, Clone)]
struct Origin {
    registry: Registry,
    input: Input,
    /// Its mode is that of a plain `INSERT`.
    output: Output,
    insert: InsertOptions,
    copy: Option<Arc<CopyFormat>>,
}

/// The options that `known` names.
fn among(options: &Options, known: &[&str]) -> Options {
    options.iter().filter(|(key, _)| known.contains(key)).collect()
}

/// Opens `input` again, perhaps in another process, and holds it to the columns that it had.
pub async fn open_as(registry: &Registry, input: &Input, schema: &SchemaRef) -> overhand_sdk::Result<Table> {
    let table = match registry.open(input.clone()).await {
        Err(error) if error.kind() == ErrorKind::NotFound && input.schema.is_some() => {
            return Ok(empty(schema));
        }
        opened => opened?,
    };
    match table.schema().fields() == schema.fields() {
        true => Ok(table),
        false => registry.open(input.clone().schema(schema.clone())).await,
    }
}

fn empty(schema: &SchemaRef) -> Table {
    Table::from_batches(schema.clone(), Vec::new())
}

impl OverhandTable {
    /// A table that can only be read, and only in this process.
    pub fn new(table: Table) -> Self {
        let schema = table.schema();
        Self {
            schema,
            opening: Arc::new(Mutex::new(Opening { id: random_id(), table, is_outdated: false })),
            origin: None,
            nested: Vec::new(),
        }
    }

    /// Opens `input`, for queries and for `INSERT`. Its options may be those for reading or for writing.
    /// With a schema, a place where nothing has been written yet is an empty table.
    pub async fn open(registry: &Registry, input: impl Into<Input>) -> Result<Self> {
        Self::open_partitioned(registry, input.into(), Vec::new()).await.map_err(to_engine)
    }

    async fn open_partitioned(
        registry: &Registry,
        mut given: Input,
        partition_by: Vec<String>,
    ) -> overhand_sdk::Result<Self> {
        let source: &dyn DataSource = &**registry.source_for_input(&given).await?;
        given = given.for_source(source);
        let own = [source.read_options(), source.write_options()].concat();
        let insert = InsertOptions::take(&mut given.options, &own)?;
        given.options.allow_only(&own).map_err(|error| error.at(source.name()))?;
        let mut input = given.clone();
        input.options = among(&given.options, source.read_options());
        let table = match (registry.open(input.clone()).await, &input.schema) {
            (Err(error), Some(schema)) if error.kind() == ErrorKind::NotFound => empty(schema),
            (opened, _) => opened?,
        };
        let mut output = Output::new(input.location.clone()).format(source.name()).mode(SaveMode::Append);
        output.options = among(&given.options, source.write_options());
        // Rows that were added in another layout would make the table unreadable.
        output.partition_by =
            Some(table.partition_by()).filter(|found| !found.is_empty()).unwrap_or(partition_by);
        let origin = Origin { registry: registry.clone(), input, output, insert, copy: None };
        Ok(Self { origin: Some(origin), ..Self::new(table) })
    }

    /// A table that is only the target of one write.
    pub(crate) fn target(
        registry: &Registry,
        output: Output,
        copy: Option<Arc<CopyFormat>>,
        schema: &SchemaRef,
    ) -> Self {
        let (registry, input) = (registry.clone(), Input::new(output.location.clone()));
        let origin = Origin { registry, input, output, insert: InsertOptions::default(), copy };
        Self { origin: Some(origin), ..Self::new(empty(schema)) }
    }

    /// What the user should know of how it is read, such as a column that was left as text.
    pub fn warnings(&self) -> Vec<String> {
        self.opening().table.warnings()
    }

    fn opening(&self) -> MutexGuard<'_, Opening> {
        self.opening.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn current(&self) -> Result<Opening> {
        let opening = self.current_as_stored().await?;
        Ok(Opening { table: with_nested_fields(opening.table, &self.nested).map_err(to_engine)?, ..opening })
    }

    async fn current_as_stored(&self) -> Result<Opening> {
        let seen = self.opening().clone();
        let Some(Origin { registry, input, .. }) = self.origin.as_ref().filter(|_| seen.is_outdated) else {
            return Ok(seen);
        };
        let table = open_as(registry, input, &self.stored_columns().0).await.map_err(to_engine)?;
        let (fresh, mut opening) = (Opening { id: seen.id, table, is_outdated: false }, self.opening());
        if opening.id == seen.id {
            *opening = fresh.clone();
        }
        Ok(fresh)
    }

    /// How another process opens it, and a number that changes when it must do so again.
    #[doc(hidden)]
    pub fn origin(&self) -> Option<(&Input, u64)> {
        Some((&self.origin.as_ref()?.input, self.opening().id))
    }

    /// The columns that it was opened with, and the nested fields that were added to them.
    #[doc(hidden)]
    pub fn stored_columns(&self) -> (SchemaRef, &[Vec<String>]) {
        let own = &self.schema.fields()[..self.schema.fields().len() - self.nested.len()];
        (Schema::new_with_metadata(own.to_vec(), self.schema.metadata().clone()).into(), &self.nested)
    }

    /// What has it opened again.
    #[doc(hidden)]
    pub fn invalidator(&self) -> Invalidator {
        Invalidator(Arc::downgrade(&self.opening))
    }
}

#[async_trait]
impl TableProvider for OverhandTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let Opening { table, is_outdated, .. } = self.opening().clone();
        let table = with_nested_fields(table, &self.nested).map_err(to_engine)?;
        // The table that will be scanned may be partitioned otherwise, and so apply other filters.
        let is_current = !is_outdated || self.origin.is_none();
        let claim = |filter: &&Expr| {
            let Some(pushed) = from_engine_filter(filter, &self.schema) else {
                return TableProviderFilterPushDown::Unsupported;
            };
            let scan = table.scan().select([""; 0]).prefilter(pushed).build();
            match is_current
                && is_simplified(filter, &self.schema)
                && scan.is_ok_and(|scan| scan.filters().iter().all(|(_, by)| *by == Support::Exact))
            {
                true => TableProviderFilterPushDown::Exact,
                false => TableProviderFilterPushDown::Inexact,
            }
        };
        Ok(filters.iter().map(claim).collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (opening, spec) =
            (self.current().await?, ScanSpec::new(&self.schema, projection, filters, limit));
        let planned = PlannedScan::new(&opening.table, spec, state.config().target_partitions()).await;
        let planned = planned.inspect_err(|_| self.invalidator().invalidate())?;
        let name = self.origin.as_ref().map(|origin| origin.input.location.to_string());
        Ok(Arc::new(ScanExec::new(planned, opening.id, name, self.invalidator())))
    }

    async fn insert_into(
        &self,
        state: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let destination = self.destination(operation, state).await?;
        input.apply(|node| {
            let read = node.downcast_ref::<ScanExec>().map(|scan| destination.check_apart_from(scan.table()));
            read.transpose().map(|_| TreeNodeRecursion::Continue).map_err(to_engine)
        })?;
        Ok(Arc::new(CommitExec::new(Arc::new(StageExec::new(input, destination.clone())?), destination)))
    }
}
