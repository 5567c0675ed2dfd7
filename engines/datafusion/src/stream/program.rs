//! A streaming query as a cluster runs it. Its client and each executor compile the same plan, and so agree on the
//! operators. An exchange then takes each row to the one task that has its state partition.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchemaRef, Result, internal_datafusion_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};
use overhand_sdk::BatchStream;
use overhand_streaming::internal::{Batch, Retention};
use overhand_streaming::{OutputMode, Stream};

use super::compile::{Compiled, compile};
use super::operators::{Driver, Operator, place};
use super::slot::{Filling, Slot};
use super::table::{refusal, streams_in};
use crate::error::to_engine;

/// A plan, cut at its stateful operators.
pub struct Program {
    /// What it was compiled from.
    pub plan: LogicalPlan,
    /// Its output mode.
    pub mode: OutputMode,
    pub(super) compiled: Compiled,
}

/// A place in a program that only a stream's own code can fill.
pub enum Hole {
    /// The rows of the [reader](Program::readers) of this number.
    Source(usize),
    /// What an operator gives.
    Operator {
        /// Its stores, among those of each state partition.
        stores: Range<usize>,
        /// What it takes.
        inputs: Vec<LogicalPlan>,
    },
}

/// Such a key would be computed twice, and name another partition the second time.
pub(super) fn refuse_volatile_keys(plan: &LogicalPlan) -> Result<()> {
    let check = |node: &LogicalPlan| {
        let is_keyed =
            matches!(node, LogicalPlan::Aggregate(_) | LogicalPlan::Join(_) | LogicalPlan::Extension(_));
        if is_keyed && node.expressions().iter().any(Expr::is_volatile) && !streams_in(node)?.is_empty() {
            return Err(refusal(
                "on a cluster, a stream's grouping or join cannot call a function such as random()",
                "compute it in a subquery first",
            ));
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply(check).map(drop)
}

fn filled(
    plan: LogicalPlan,
    fill: &mut dyn FnMut(Hole, &DFSchemaRef) -> Result<LogicalPlan>,
) -> Result<LogicalPlan> {
    let replace = |node: LogicalPlan| {
        let hole = match Slot::filling_of(&node) {
            None => return Ok(Transformed::no(node)),
            Some(Filling::Source { reader }) => Hole::Source(reader),
            Some(Filling::Operator { operator, first_store, inputs }) => Hole::Operator {
                stores: first_store..first_store + operator.stores().len(),
                inputs: inputs.into_iter().map(|input| filled(input, fill)).collect::<Result<_>>()?,
            },
        };
        fill(hole, node.schema()).map(Transformed::yes)
    };
    Ok(plan.transform_up(replace)?.data)
}

impl Program {
    pub(super) fn new(
        state: &SessionState,
        plan: LogicalPlan,
        streams: &[Stream],
        mode: OutputMode,
    ) -> Result<Self> {
        Ok(Self { compiled: compile(state, plan.clone(), streams, mode)?, plan, mode })
    }

    /// The program of a plan that has come from another process.
    pub fn of(state: &SessionState, plan: LogicalPlan, mode: OutputMode) -> Result<Self> {
        let streams = streams_in(&plan)?;
        Self::new(state, plan, &streams, mode)
    }

    /// For each place where it reads a stream, the stream's number and the columns.
    pub fn readers(&self) -> impl Iterator<Item = (usize, &[usize])> {
        self.compiled.scans.readers.iter().map(|reader| (reader.stream, &reader.columns[..]))
    }

    /// How many stores each state partition has.
    pub fn stores(&self) -> usize {
        self.compiled.stores.len()
    }

    /// Its plan, with what `fill` gives for each hole. That must have the columns that it is told.
    pub fn filled(
        &self,
        mut fill: impl FnMut(Hole, &DFSchemaRef) -> Result<LogicalPlan>,
    ) -> Result<LogicalPlan> {
        filled(self.compiled.plan.clone(), &mut fill)
    }

    /// The operator whose stores begin at `first_store`.
    pub fn operator(&self, first_store: usize) -> Result<StateOperator> {
        let found = self.compiled.operators.get(&first_store).cloned().map(StateOperator);
        found.ok_or_else(|| internal_datafusion_err!("a stream's plan has lost an operator"))
    }
}

/// One of a program's operators.
#[derive(Clone)]
pub struct StateOperator(Arc<dyn Operator>);

impl StateOperator {
    /// What it keeps in each state partition.
    pub fn stores(&self) -> Vec<(SchemaRef, Retention)> {
        self.0.stores().into_iter().map(|store| (store.payload, store.retention)).collect()
    }

    /// The state partition of each row of input number `side`, among `count`.
    pub fn partitions_of(&self, side: usize, batch: &RecordBatch, count: usize) -> Result<Vec<u32>> {
        let (hashes, _) = self.0.keys(side, batch).and_then(|keys| place(&keys, 1)).map_err(to_engine)?;
        Ok(hashes.into_iter().map(|hash| hash.rem_euclid(count as i64) as u32).collect())
    }

    /// Runs it on the rows of one partition. `batch` has only this operator's stores of that partition.
    pub fn start(&self, batch: Arc<Batch>, schema: SchemaRef, sides: Vec<BatchStream>) -> RunningOperator {
        let (late_rows, sides) =
            (Arc::<AtomicU64>::default(), sides.into_iter().map(|side| vec![side]).collect());
        RunningOperator {
            driver: Driver::start(self.0.clone(), batch, 0, schema, late_rows.clone(), sides),
            late_rows,
        }
    }
}

/// An operator at work. Dropping it stops that.
pub struct RunningOperator {
    driver: Driver,
    late_rows: Arc<AtomicU64>,
}

impl RunningOperator {
    /// Its rows.
    pub fn output(&self) -> BatchStream {
        self.driver.output()
    }

    /// Waits until its state is up to date, whether its rows were read or not. Gives the number of late rows.
    pub async fn finish(self) -> overhand_sdk::Result<u64> {
        self.driver.finish().await.map(|()| self.late_rows.load(Ordering::Relaxed))
    }
}
