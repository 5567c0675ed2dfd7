//! Putting an operator in the place of each step that needs state, and refusing what cannot run on a stream.

mod grouping;
mod join;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchemaRef, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use overhand_streaming::{OutputMode, Stream};

use super::event_time::{EventTime, EventTimes, event_time};
use super::operators::{Operator, StoreLayout};
use super::prepare::Marker;
use super::scans::{Reader, Scans};
use super::slot::Slot;
use super::table::{refusal, stream_of, streams_in};

pub(super) struct Compiled {
    /// It has no stream and no state but in its [`Slot`]s.
    pub(super) plan: LogicalPlan,
    pub(super) scans: Scans,
    pub(super) stores: Vec<StoreLayout>,
    /// By the first of their stores.
    pub(super) operators: HashMap<usize, Arc<dyn Operator>>,
    pub(super) warnings: Vec<String>,
}

/// What a step gives in each batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Rows {
    /// All of a table.
    Table,
    /// New rows.
    Appended,
    /// Groups that have changed.
    Updated,
    /// All groups. Any step can follow, as on a table.
    Complete,
}

struct Step {
    plan: LogicalPlan,
    rows: Rows,
    times: EventTimes,
}

struct Compiler<'a> {
    state: &'a SessionState,
    streams: &'a [Stream],
    scans: Scans,
    stores: Vec<StoreLayout>,
    operators: HashMap<usize, Arc<dyn Operator>>,
    warnings: Vec<String>,
}

pub(super) fn compile(
    state: &SessionState,
    plan: LogicalPlan,
    streams: &[Stream],
    mode: OutputMode,
) -> Result<Compiled> {
    let (scans, stores, operators, warnings) = Default::default();
    let mut compiler = Compiler { state, streams, scans, stores, operators, warnings };
    let Step { plan, rows, .. } = compiler.step(plan, mode)?;
    match rows {
        Rows::Table => Err(refusal(
            "this query reads no stream, or can take no row from one",
            "select from one, without LIMIT 0 or a condition that is never true; DESCRIBE shows its columns",
        )),
        Rows::Appended if mode == OutputMode::Complete => Err(refusal(
            "the output mode complete needs an aggregation, or it would keep every row",
            "choose the output mode append",
        )),
        _ => {
            let Compiler { scans, stores, operators, warnings, .. } = compiler;
            Ok(Compiled { plan, scans, stores, operators, warnings })
        }
    }
}

/// The mode of what a stateful step reads. It needs rows that never change, unless it gets all of them anew.
fn below_state(mode: OutputMode) -> OutputMode {
    if mode == OutputMode::Complete { mode } else { OutputMode::Append }
}

/// `node` over the plans of `inputs`, which have the columns that its own had.
fn over(node: LogicalPlan, inputs: &[Step]) -> Result<LogicalPlan> {
    let mut plans = inputs.iter().map(|input| input.plan.clone());
    Ok(node.map_children(|old| Ok(Transformed::yes(plans.next().unwrap_or(old))))?.data)
}

fn untimed(plan: LogicalPlan, rows: Rows) -> Step {
    Step { times: vec![None; plan.schema().fields().len()], plan, rows }
}

impl Compiler<'_> {
    fn step(&mut self, node: LogicalPlan, mode: OutputMode) -> Result<Step> {
        if streams_in(&node)?.is_empty() {
            return Ok(untimed(node, Rows::Table));
        }
        node.apply_subqueries(|subquery| match streams_in(subquery)?.is_empty() {
            true => Ok(TreeNodeRecursion::Continue),
            false => Err(refusal(
                "a subquery over a stream has no final value",
                "join with it, on a window or a range of time",
            )),
        })?;
        match (&node, stream_of(&node)) {
            (LogicalPlan::TableScan(scan), Some(stream)) => {
                let columns =
                    scan.projection.clone().unwrap_or_else(|| (0..stream.schema().fields().len()).collect());
                let time =
                    |at: &usize| stream.watermark().filter(|(own, _)| own == at).map(|_| EventTime::DECLARED);
                let (times, index) = (
                    columns.iter().map(time).collect(),
                    self.streams.iter().take_while(|own| !own.is(&stream)).count(),
                );
                let plan = Slot::source(node.schema(), self.scans.readers.len())?;
                self.scans.readers.push(Reader { stream: index, columns });
                Ok(Step { plan, rows: Rows::Appended, times })
            }
            (LogicalPlan::Aggregate(grouping), _) => self.grouping(grouping.clone(), mode),
            (LogicalPlan::Join(join), _) => self.join(join.clone(), mode),
            (LogicalPlan::Extension(extension), _)
                if let Some(marker) = extension.node.as_any().downcast_ref::<Marker>() =>
            {
                match marker.distinct_on.is_empty() {
                    true => self.step(marker.input.clone(), mode),
                    false => self.distinct_on(marker, mode),
                }
            }
            _ => {
                let inputs = node
                    .inputs()
                    .into_iter()
                    .map(|input| self.step(input.clone(), mode))
                    .collect::<Result<Vec<_>>>()?;
                stateless(node, &inputs)
            }
        }
    }

    fn stateful(
        &mut self,
        schema: &DFSchemaRef,
        operator: impl Operator,
        inputs: Vec<Step>,
    ) -> Result<LogicalPlan> {
        let (first_store, operator) = (self.stores.len(), Arc::new(operator));
        self.operators.insert(first_store, operator.clone());
        self.stores.extend(operator.stores());
        Slot::operator(schema, operator, first_store, inputs.into_iter().map(|input| input.plan).collect())
    }
}

fn stateless(node: LogicalPlan, inputs: &[Step]) -> Result<Step> {
    if inputs.iter().all(|input| matches!(input.rows, Rows::Table | Rows::Complete)) {
        return Ok(untimed(over(node, inputs)?, Rows::Complete));
    }
    let (first, whole) = (&inputs[0], "aggregate first, and choose the output mode complete");
    let times = match &node {
        LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Repartition(_) => {
            first.times.clone()
        }
        LogicalPlan::Projection(columns) => {
            columns.expr.iter().map(|expr| event_time(expr, first.plan.schema(), &first.times)).collect()
        }
        LogicalPlan::Unnest(unnest) => {
            let time = |at: &usize| first.times[*at].filter(|_| !unnest.struct_type_columns.contains(at));
            unnest.dependency_indices.iter().map(time).collect()
        }
        LogicalPlan::Union(_) if inputs.iter().all(|input| input.rows == first.rows) => {
            let slower = |a: Option<EventTime>, b: Option<EventTime>| {
                let (a, b) = (a?, b?);
                Some(EventTime {
                    lag: a.lag.max(b.lag),
                    lead: 0,
                    window_size: a.window_size.filter(|_| a.window_size == b.window_size),
                })
            };
            (0..first.times.len())
                .map(|at| inputs.iter().map(|input| input.times[at]).reduce(slower).flatten())
                .collect()
        }
        LogicalPlan::Union(_) => {
            return Err(refusal(
                "a union of a stream with a table, or with an aggregation of another mode, would repeat rows",
                "run each side as a query of its own",
            ));
        }
        LogicalPlan::Sort(_) => {
            return Err(refusal("ORDER BY needs all rows, and a stream has no end", whole));
        }
        LogicalPlan::Limit(_) => return Err(refusal("LIMIT needs all rows, and a stream has no end", whole)),
        LogicalPlan::Window(_) => {
            return Err(refusal(
                "a function with OVER needs all rows, and a stream has no end",
                "group by tumble, hop or session; to drop duplicates, use DISTINCT ON",
            ));
        }
        other => {
            let name = other.display().to_string();
            return Err(refusal(
                format!("{} cannot run on a stream", name.split(':').next().unwrap_or_default()),
                "end with a SELECT",
            ));
        }
    };
    Ok(Step { plan: over(node, inputs)?, rows: first.rows, times })
}
