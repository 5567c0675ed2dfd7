//! Aggregate functions, on DataFusion's accumulators. What those hold between two steps is the stored state.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{EmitTo, Expr, GroupsAccumulator};
use datafusion::physical_expr::GroupsAccumulatorAdapter;
use datafusion::physical_expr::aggregate::{AggregateFunctionExpr, LoweredAggregateBuilder};
use datafusion::physical_plan::PhysicalExpr;

use super::evaluate;
use crate::error::from_engine;
use crate::stream::table::refusal;

pub(in crate::stream) struct Functions(Vec<Function>);

struct Function {
    call: Arc<AggregateFunctionExpr>,
    /// With the keys of its own `ORDER BY` after them.
    arguments: Vec<Arc<dyn PhysicalExpr>>,
    filter: Option<Arc<dyn PhysicalExpr>>,
    state: Vec<DataType>,
}

impl Functions {
    pub(in crate::stream) fn new(state: &SessionState, calls: &[Expr], input: &DFSchema) -> Result<Self> {
        let planning = PhysicalPlanningContext::default();
        let lower = |call: &Expr| {
            let lowered = LoweredAggregateBuilder::new(
                call,
                input,
                input.as_arrow(),
                state.execution_props(),
                &planning,
            )
            .build()?;
            let call = lowered.aggregate;
            if call.order_sensitivity().hard_requires() {
                return Err(refusal(
                    format!("{} needs its rows in order, and a stream's are not", call.fun().name()),
                    "leave its ORDER BY out",
                ));
            }
            let order = call.order_bys().iter().map(|key| key.expr.clone());
            let (arguments, state) =
                (call.expressions().into_iter().chain(order).collect(), call.state_fields()?);
            Ok(Function {
                arguments,
                filter: lowered.filter,
                state: state.iter().map(|field| field.data_type().clone()).collect(),
                call,
            })
        };
        let functions = Self(calls.iter().map(lower).collect::<Result<_>>()?);
        functions.accumulators().map(drop).map_err(crate::error::to_engine).map(|()| functions)
    }

    pub(super) fn state_types(&self) -> impl Iterator<Item = DataType> {
        self.0.iter().flat_map(|function| function.state.clone())
    }

    pub(super) fn accumulators(&self) -> overhand_sdk::Result<Accumulators<'_>> {
        let create = |Function { call, .. }: &Function| match call.groups_accumulator_supported() {
            true => call.create_groups_accumulator(),
            false => {
                let call = call.clone();
                call.create_accumulator()?;
                Ok(Box::new(GroupsAccumulatorAdapter::new(move || call.create_accumulator())) as _)
            }
        };
        Ok(Accumulators {
            functions: &self.0,
            all: self.0.iter().map(create).collect::<Result<_>>().map_err(from_engine)?,
        })
    }

    /// The results of groups that have these states.
    pub(super) fn results(&self, states: &[ArrayRef], groups: usize) -> overhand_sdk::Result<Vec<ArrayRef>> {
        let mut accumulators = self.accumulators()?;
        accumulators.merge(states, &Vec::from_iter(0..groups), groups)?;
        accumulators.all.iter_mut().map(|own| own.evaluate(EmitTo::All).map_err(from_engine)).collect()
    }

    /// The results over no rows.
    pub(super) fn results_of_nothing(&self) -> overhand_sdk::Result<Vec<ArrayRef>> {
        self.0
            .iter()
            .map(|own| own.call.create_accumulator()?.evaluate()?.to_array())
            .collect::<Result<_>>()
            .map_err(from_engine)
    }
}

/// The functions, for groups that are numbered from 0 up to a count. A call that raises the count must have a row of
/// each new group: DataFusion assumes so, and would give a sum of 0 for a null.
pub(super) struct Accumulators<'a> {
    functions: &'a [Function],
    all: Vec<Box<dyn GroupsAccumulator>>,
}

impl Accumulators<'_> {
    pub(super) fn update(
        &mut self,
        batch: &RecordBatch,
        groups: &[usize],
        count: usize,
    ) -> overhand_sdk::Result<()> {
        for (function, accumulator) in self.functions.iter().zip(&mut self.all) {
            let arguments = function
                .arguments
                .iter()
                .map(|expr| evaluate(expr, batch))
                .collect::<overhand_sdk::Result<Vec<_>>>()?;
            let filter = function.filter.as_ref().map(|expr| evaluate(expr, batch)).transpose()?;
            accumulator
                .update_batch(&arguments, groups, filter.as_ref().map(AsArray::as_boolean), count)
                .map_err(from_engine)?;
        }
        Ok(())
    }

    pub(super) fn merge(
        &mut self,
        mut states: &[ArrayRef],
        groups: &[usize],
        count: usize,
    ) -> overhand_sdk::Result<()> {
        for (function, accumulator) in self.functions.iter().zip(&mut self.all) {
            let (own, rest) = states.split_at(function.state.len());
            accumulator.merge_batch(own, groups, count).map_err(from_engine)?;
            states = rest;
        }
        Ok(())
    }

    pub(super) fn bytes(&self) -> usize {
        self.all.iter().map(|own| own.size()).sum()
    }

    pub(super) fn into_states(mut self) -> overhand_sdk::Result<Vec<ArrayRef>> {
        let states = self.all.iter_mut().map(|own| own.state(EmitTo::All)).collect::<Result<Vec<_>>>();
        states.map(|states| states.concat()).map_err(from_engine)
    }
}
