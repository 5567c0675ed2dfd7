//! The steps of a dataset, and the rules that move work into its source.

use std::fmt;
use std::sync::Arc;

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::{Expr, Predicate, Result, Scan, SortKey, Table, column_index};

use crate::{Aggregation, Partitioner};

pub(super) type MapFn = Arc<dyn Fn(RecordBatch) -> Result<RecordBatch> + Send + Sync>;

/// A source and the steps that follow it.
#[derive(Debug, Clone)]
pub(super) struct Plan {
    pub(super) source: Source,
    pub(super) steps: Vec<Step>,
}

#[derive(Debug, Clone)]
pub(super) struct Source {
    pub(super) name: String,
    pub(super) table: Table,
    columns: Option<Vec<String>>,
    filters: Vec<Expr>,
    pub(super) limit: Option<usize>,
    schema: SchemaRef,
}

#[derive(Debug, Clone)]
pub(super) struct Step {
    pub(super) action: Action,
    /// Of the rows that leave it.
    pub(super) schema: SchemaRef,
}

#[derive(Clone)]
pub(super) enum Action {
    Select(Vec<String>),
    Filter(Predicate),
    Map(MapFn),
    Limit(usize),
    Exchange(Exchange),
}

#[derive(Debug, Clone)]
pub(super) struct Exchange {
    pub(super) by: Distribution,
    /// `None` leaves the count to the size of the data.
    pub(super) partitions: Option<u32>,
    pub(super) ordering: Vec<SortKey>,
    pub(super) aggregation: Option<Aggregation>,
}

#[derive(Debug, Clone)]
pub(super) enum Distribution {
    Hash(Vec<String>),
    /// By hash, but a skewed partition may be divided.
    Rebalance(Vec<String>),
    /// By the exchange's ordering.
    Range,
    RoundRobin,
    Custom(Arc<dyn Partitioner>),
}

impl Source {
    pub(super) fn new(table: Table, name: String) -> Self {
        Self { name, schema: table.schema(), table, columns: None, filters: Vec::new(), limit: None }
    }

    pub(super) fn scan(&self) -> Result<Scan> {
        let mut scan =
            self.filters.iter().cloned().fold(self.table.scan(), |scan, filter| scan.filter(filter));
        if let Some(columns) = &self.columns {
            scan = scan.select(columns);
        }
        self.limit.into_iter().fold(scan, |scan, limit| scan.limit(limit)).build()
    }
}

impl Plan {
    pub(super) fn schema(&self) -> &SchemaRef {
        self.steps.last().map_or(&self.source.schema, |step| &step.schema)
    }

    pub(super) fn then(mut self, action: Action, schema: SchemaRef) -> Self {
        self.steps.push(Step { action, schema });
        self
    }

    fn only_limits_follow_source(&self) -> bool {
        self.steps.iter().all(|step| matches!(step.action, Action::Limit(_)))
    }

    pub(super) fn select(mut self, columns: Vec<String>) -> Result<Self> {
        let positions = columns.iter().map(|name| column_index(self.schema(), name));
        let schema = Arc::new(self.schema().project(&positions.collect::<Result<Vec<_>>>()?)?);
        if schema == *self.schema() {
            return Ok(self);
        }
        if !self.only_limits_follow_source() {
            return Ok(self.then(Action::Select(columns), schema));
        }
        self.steps.iter_mut().for_each(|step| step.schema = schema.clone());
        (self.source.columns, self.source.schema) = (Some(columns), schema);
        Ok(self)
    }

    pub(super) fn filter(mut self, filter: Expr) -> Result<Self> {
        let schema = self.schema().clone();
        let predicate = Predicate::new(filter.clone(), &schema)?;
        if !self.steps.is_empty() {
            return Ok(self.then(Action::Filter(predicate), schema));
        }
        self.source.filters.push(filter);
        Ok(self)
    }

    pub(super) fn limit(mut self, rows: usize) -> Self {
        if self.only_limits_follow_source() {
            self.source.limit = Some(self.source.limit.map_or(rows, |limit| limit.min(rows)));
        }
        let schema = self.schema().clone();
        self.then(Action::Limit(rows), schema)
    }

    /// The exchange whose output this is, if no step has followed it.
    pub(super) fn last_exchange(&mut self) -> Option<&mut Exchange> {
        match &mut self.steps.last_mut()?.action {
            Action::Exchange(exchange) => Some(exchange),
            _ => None,
        }
    }
}

/// One line of `explain`.
impl fmt::Debug for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Select(columns) => write!(f, "Select {}", columns.join(", ")),
            Self::Filter(predicate) => write!(f, "Filter {}", predicate.expr()),
            Self::Map(_) => f.write_str("Map over batches"),
            Self::Limit(rows) => write!(f, "Limit {rows}"),
            Self::Exchange(exchange) => match &exchange.by {
                Distribution::Hash(columns) if columns.is_empty() => {
                    f.write_str("Shuffle into one partition")
                }
                Distribution::Hash(columns) => write!(f, "Shuffle by hash of {}", columns.join(", ")),
                Distribution::Rebalance(columns) => {
                    write!(f, "Shuffle by hash of {}, dividing skewed partitions", columns.join(", "))
                }
                Distribution::Range => f.write_str("Shuffle by range, from a sample of the keys"),
                Distribution::RoundRobin => f.write_str("Shuffle round robin"),
                Distribution::Custom(partitioner) => write!(f, "Shuffle by {partitioner:?}"),
            },
        }
    }
}
