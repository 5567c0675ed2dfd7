//! Tables on the scheduler and the executors. Each process opens one for itself, with its own credentials.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use overhand_datafusion::OverhandTable;
use overhand_datafusion::internal::{PlannedScan, ScanSpec, open_as, to_engine, with_nested_fields};
use overhand_sdk::{Error, Input, Registry, Result, Table, async_trait};
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use super::address::{Columns, TableAddress};
use super::scan::SplitScanExec;

/// Opening lists files and reads footers, which every task should not do again. But an open table
/// may hold connections to a database.
const KEPT_OPEN: Duration = Duration::from_secs(60);

/// How to open a table.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct TableSpec {
    /// The client's opening of it.
    id: u64,
    pub(super) place: TableAddress,
    columns: Columns,
    has_given_columns: bool,
    nested: Vec<Vec<String>>,
}

impl TableSpec {
    pub(crate) fn of(table: &OverhandTable, registry: &Registry) -> Result<Self> {
        let (input, id) = table.origin().ok_or_else(|| Error::unsupported("this table has no location"))?;
        let source = registry.source(input.format.as_deref().unwrap_or_default())?;
        let place = TableAddress::new(&**source, input.locations(), &input.options)?;
        let (columns, nested) = table.stored_columns();
        Ok(Self {
            id,
            place,
            columns: Columns::new(&columns)?,
            nested: nested.to_vec(),
            has_given_columns: input.schema.is_some(),
        })
    }

    async fn open(&self, registry: &Registry) -> Result<Table> {
        let (first, schema) = (Input::new(self.place.first()), self.columns.schema()?);
        let mut input =
            self.place.locations.iter().skip(1).fold(first, Input::and).format(&self.place.format);
        (input.options, input.schema) =
            (self.place.options(), self.has_given_columns.then(|| schema.clone()));
        let table = open_as(registry, &input, &schema).await;
        table
            .and_then(|table| with_nested_fields(table, &self.nested))
            .map_err(|error| error.at("on the cluster"))
    }
}

/// A table stays open while any of these lives, and for a while after.
#[derive(Debug)]
pub(crate) struct TableHold(Arc<OnceCell<Table>>);

impl Drop for TableHold {
    fn drop(&mut self) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let table = self.0.clone();
        runtime.spawn(async move {
            tokio::time::sleep(KEPT_OPEN).await;
            drop(table);
        });
    }
}

/// The tables that this process has used lately.
#[derive(Debug)]
pub(super) struct Tables {
    pub(super) registry: Registry,
    held: Mutex<HashMap<TableSpec, Weak<OnceCell<Table>>>>,
}

impl Tables {
    pub(super) fn new(registry: Registry) -> Self {
        Self { registry, held: Mutex::default() }
    }

    pub(super) fn hold(&self, spec: &TableSpec) -> TableHold {
        let held = &mut *self.held.lock().unwrap_or_else(PoisonError::into_inner);
        TableHold(held.get(spec).and_then(Weak::upgrade).unwrap_or_else(|| {
            let table = Arc::default();
            held.retain(|_, other| other.strong_count() > 0);
            held.insert(spec.clone(), Arc::downgrade(&table));
            table
        }))
    }

    pub(super) async fn open(&self, spec: &TableSpec) -> Result<Table> {
        self.hold(spec).0.get_or_try_init(|| spec.open(&self.registry)).await.cloned()
    }
}

/// A client's table, as the scheduler plans it.
#[derive(Debug)]
pub(super) struct ScheduledTable {
    pub(super) spec: TableSpec,
    pub(super) schema: SchemaRef,
    pub(super) tables: Arc<Tables>,
}

#[async_trait]
impl TableProvider for ScheduledTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// The client has removed the filters that the source applies exactly, and left them in the scan.
    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::error::Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let table = self.tables.open(&self.spec).await.map_err(to_engine)?;
        let spec = ScanSpec::new(&self.schema, projection, filters, limit);
        let planned = PlannedScan::new(&table, spec, state.config().target_partitions()).await?;
        Ok(Arc::new(SplitScanExec::planned(self.spec.clone(), planned, self.tables.clone())?))
    }
}
