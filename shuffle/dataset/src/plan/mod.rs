//! The steps of a dataset as a graph, and the rules that move work into its sources.

mod checkpoint;
mod column;
mod distribution;
mod explain;
mod join;
mod opening;
mod projection;
mod properties;
mod top;

use std::collections::HashSet;
use std::fmt;
use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::lock::Mutex as AsyncMutex;
use overhand_sdk::{BatchStream, Expr, Predicate, Result, Scan, Table, column_index};
use overhand_shuffle_core::internal::lock;
use overhand_shuffle_storage::internal::{Digest, Encode};

pub(crate) use checkpoint::Checkpointing;
pub(crate) use column::NewColumn;
pub(crate) use distribution::{DEFAULT_PARTITIONS, Distribution, Exchange, shuffle_identity};
pub(crate) use explain::explain;
pub(crate) use join::Join;
pub(crate) use opening::Opening;
pub(crate) use properties::{PlanProperties, Planner};
pub(crate) use top::Top;

use crate::barrier::{BarrierFunction, PartitionContext};
use crate::partitions::{Parts, Persistence, PlannedScan};
use crate::pipe::Pipe;

pub(crate) type MapFn = Arc<dyn Fn(BatchStream, PartitionContext) -> BatchStream + Send + Sync>;

/// Tells one thing from all others in this process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Token(u64);

impl Token {
    pub(crate) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl Encode for Token {
    fn encode(&self, out: &mut sha2::Sha256) {
        self.0.encode(out);
    }
}

/// A step, and through its inputs all steps before it. Clones share what it has stored.
#[derive(Clone)]
pub(crate) struct Plan(Arc<Node>);

pub(crate) struct Node {
    pub(crate) token: Token,
    pub(crate) step: Step,
    pub(crate) inputs: Vec<Plan>,
    /// Of the rows that leave it.
    pub(crate) schema: SchemaRef,
    /// The steps on the longest path to a source.
    pub(crate) depth: usize,
    /// Held by the job that runs a step which stores rows, so that it runs once.
    pub(crate) turn: AsyncMutex<()>,
    stored: Mutex<Option<(Parts, Arc<PlanProperties>)>>,
}

#[derive(Clone)]
pub(crate) enum Step {
    Scan(Source),
    Select(Vec<String>),
    /// Gives the columns the names and types of the node's schema.
    Convert,
    Column(NewColumn),
    Filter(Predicate),
    Map(Function),
    /// With the version of its code.
    Barrier(BarrierFunction, Option<String>),
    Pipe(Arc<Pipe>),
    Limit(usize),
    /// Keeps so many rows of each run of rows that agree in these columns.
    LimitBy(usize, Vec<String>),
    Exchange(Exchange),
    Union,
    Join(Join),
    Persist(Arc<Persistence>),
    /// It holds its own input, which it lets go once it is written.
    Checkpoint(Arc<Checkpointing>),
}

#[derive(Clone)]
pub(crate) struct Function {
    pub(crate) call: MapFn,
    /// Whether it sees a whole partition, so that its rows may depend on their order.
    pub(crate) sees_order: bool,
    pub(crate) is_deterministic: bool,
    pub(crate) version: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Source {
    pub(crate) name: String,
    pub(crate) table: Table,
    pub(crate) token: Token,
    /// `None` for a table that the session did not open itself.
    pub(crate) opening: Option<Opening>,
    /// False for a checkpoint that the plan itself has written, whose rows were read once already.
    pub(crate) counts_as_input: bool,
    pub(crate) request: Request,
    /// Kept for a source with a version, so that every action sees the same rows.
    pub(crate) planned: Arc<OnceLock<Arc<PlannedScan>>>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Request {
    columns: Option<Vec<String>>,
    filters: Vec<Expr>,
    limit: Option<usize>,
}

impl Request {
    pub(crate) fn identity(&self) -> Result<Digest> {
        let Self { columns, filters, limit } = self;
        Ok(Digest::of((columns, Digest::of_serialized(filters)?, limit)))
    }
}

impl Source {
    pub(crate) fn new(table: Table, name: String) -> Self {
        let (token, request, planned) = (Token::new(), Request::default(), Arc::default());
        Self { name, table, token, opening: None, counts_as_input: true, request, planned }
    }

    /// Whether all of its table is asked for.
    pub(crate) fn is_whole(&self) -> bool {
        let Request { columns, filters, limit } = &self.request;
        columns.is_none() && filters.is_empty() && limit.is_none()
    }

    pub(crate) fn scan(&self) -> Result<Scan> {
        let Request { columns, filters, limit } = &self.request;
        let mut scan = filters.iter().cloned().fold(self.table.scan(), |scan, filter| scan.filter(filter));
        if let Some(columns) = columns {
            scan = scan.select(columns);
        }
        limit.iter().fold(scan, |scan, limit| scan.limit(*limit)).build()
    }

    pub(crate) async fn planned(&self) -> Result<Arc<PlannedScan>> {
        if let Some(planned) = self.planned.get() {
            return Ok(planned.clone());
        }
        let planned = Arc::new(PlannedScan::new(self.scan()?, self.counts_as_input).await?);
        Ok(if planned.plan.version.is_some() {
            self.planned.get_or_init(|| planned).clone()
        } else {
            planned
        })
    }

    fn asking(&self, change: impl FnOnce(&mut Request)) -> Step {
        let mut source = Self { planned: Arc::default(), ..self.clone() };
        change(&mut source.request);
        Step::Scan(source)
    }
}

impl Plan {
    pub(crate) fn new(step: Step, inputs: Vec<Self>, schema: SchemaRef) -> Self {
        let depth = match &step {
            Step::Checkpoint(checkpoint) => checkpoint.plan().depth,
            _ => inputs.iter().map(|input| input.depth).max().unwrap_or(0),
        };
        let schema = match step {
            Step::Scan(_) | Step::Select(_) | Step::Filter(_) | Step::Limit(_) | Step::Map(_) => schema,
            _ => overhand_sdk::types::without_category_order(&schema),
        };
        let (token, turn, stored) = (Token::new(), AsyncMutex::default(), Mutex::default());
        Self(Arc::new(Node { token, step, inputs, schema, depth: depth + 1, turn, stored }))
    }

    pub(crate) fn of_source(source: Source) -> Self {
        let schema = source.table.schema();
        Self::new(Step::Scan(source), Vec::new(), schema)
    }

    /// Itself, or the scan that has taken the place of a written checkpoint.
    pub(crate) fn current(&self) -> Self {
        match &self.step {
            Step::Checkpoint(checkpoint) if checkpoint.is_written() => checkpoint.plan(),
            _ => self.clone(),
        }
    }

    pub(crate) fn then(&self, step: Step, schema: SchemaRef) -> Self {
        Self::new(step, vec![self.current()], schema)
    }

    /// Another step in the place of this one.
    pub(crate) fn with_step(&self, step: Step) -> Self {
        Self::new(step, self.inputs.clone(), self.schema.clone())
    }

    pub(crate) fn select(&self, columns: Vec<String>) -> Result<Self> {
        let positions = columns.iter().map(|name| column_index(&self.schema, name));
        let positions: Vec<_> = positions.collect::<Result<_>>()?;
        let schema = Arc::new(self.schema.project(&positions)?);
        Ok(match &self.current().step {
            _ if schema == self.schema => self.current(),
            Step::Scan(source) => {
                Self::new(source.asking(|request| request.columns = Some(columns)), Vec::new(), schema)
            }
            Step::Limit(rows) if matches!(self.inputs[0].step, Step::Scan(_)) => {
                self.inputs[0].select(columns)?.then(Step::Limit(*rows), schema)
            }
            Step::Join(_) | Step::Column(_) => self.narrowed(&positions)?.then(Step::Select(columns), schema),
            _ => self.then(Step::Select(columns), schema),
        })
    }

    pub(crate) fn filter(&self, filter: Expr) -> Result<Self> {
        let (predicate, plan) = (Predicate::new(filter.clone(), &self.schema)?, self.current());
        Ok(match &plan.step {
            Step::Scan(source) => plan.with_step(source.asking(|request| request.filters.push(filter))),
            _ => plan.then(Step::Filter(predicate), self.schema.clone()),
        })
    }

    pub(crate) fn limit(&self, rows: usize) -> Self {
        let plan = self.current();
        match &plan.step {
            // A chain of steps may be far longer than the stack is deep.
            Step::Column(_) if plan.depth <= projection::MAX_DEPTH => {
                plan.inputs[0].limit(rows).then(plan.step.clone(), plan.schema.clone())
            }
            Step::Limit(earlier) => plan.inputs[0].limit(rows.min(*earlier)),
            Step::Scan(source) => plan
                .with_step(source.asking(|request| request.limit = Some(rows)))
                .then(Step::Limit(rows), self.schema.clone()),
            _ => plan.then(Step::Limit(rows), self.schema.clone()),
        }
    }

    /// Each step once, starting with this one.
    pub(crate) fn lineage(&self) -> impl Iterator<Item = Self> + use<> {
        let (mut pending, mut seen) = (vec![self.clone()], HashSet::new());
        std::iter::from_fn(move || {
            let plan = std::iter::from_fn(|| pending.pop()).find(|plan| seen.insert(plan.token))?;
            pending.extend(plan.inputs.iter().rev().cloned());
            if let Step::Checkpoint(checkpoint) = &plan.step {
                pending.push(checkpoint.plan());
            }
            Some(plan)
        })
    }

    pub(crate) fn sources(&self) -> impl Iterator<Item = Source> + use<> {
        self.lineage().filter_map(|plan| match &plan.step {
            Step::Scan(source) => Some(source.clone()),
            _ => None,
        })
    }

    /// What an earlier run of this step left, unless that is outdated.
    pub(crate) fn stored(&self) -> Option<(Parts, Arc<PlanProperties>)> {
        lock(&self.stored).clone().filter(|(parts, _)| parts.check_current().is_ok())
    }

    pub(crate) fn store(&self, stored: Option<(Parts, Arc<PlanProperties>)>) {
        // Files are removed as it drops, which must not happen under the lock.
        let earlier = std::mem::replace(&mut *lock(&self.stored), stored);
        drop(earlier);
    }
}

impl Deref for Plan {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.0
    }
}

/// A long chain would overflow the stack if each step dropped the one before.
impl Drop for Node {
    fn drop(&mut self) {
        let mut pending = std::mem::take(&mut self.inputs);
        while let Some(Plan(input)) = pending.pop() {
            pending.extend(
                Arc::into_inner(input).into_iter().flat_map(|mut node| std::mem::take(&mut node.inputs)),
            );
        }
    }
}

/// One line of `explain`.
impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.step {
            Step::Scan(source) => write!(f, "Scan {}", source.name),
            Step::Select(columns) => write!(f, "Select {}", columns.join(", ")),
            Step::Convert => write!(
                f,
                "Convert to {}",
                overhand_shuffle_core::internal::describe_columns(self.schema.fields())
            ),
            Step::Column(column) => write!(f, "{column}"),
            Step::LimitBy(rows, keys) => write!(f, "Limit {rows} for each {}", keys.join(", ")),
            Step::Filter(predicate) => write!(f, "Filter {}", predicate.expr()),
            Step::Map(Function { sees_order, is_deterministic, .. }) => {
                let caveat = if *is_deterministic { "" } else { ", not deterministic" };
                write!(f, "Map over {}{caveat}", if *sees_order { "partitions" } else { "batches" })
            }
            Step::Barrier(..) => f.write_str("Barrier stage"),
            Step::Pipe(pipe) => write!(f, "Pipe through {pipe:?}"),
            Step::Limit(rows) => write!(f, "Limit {rows}"),
            Step::Exchange(exchange) => write!(f, "{}", exchange.by),
            Step::Union => f.write_str("Union"),
            Step::Join(join) => write!(f, "{join}"),
            Step::Persist(persistence) => write!(f, "Persist {}", persistence.level),
            Step::Checkpoint(checkpoint) => write!(f, "Checkpoint to {}", checkpoint.place_name()),
        }
    }
}
