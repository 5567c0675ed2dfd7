//! Window functions that mean the same on an executor.
//!
//! DataFusion 55's encoding of a plan drops a window's `FILTER`, its `IGNORE NULLS`, and the flag
//! that says that the optimizer has reversed it. The answer would be silently wrong.

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{exec_datafusion_err, not_impl_err};
use datafusion::error::Result;
use datafusion::functions_window::all_default_window_functions;
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction};
use datafusion::logical_expr::function::{ExpressionArgs, PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{
    Expr, LogicalPlan, PartitionEvaluator, ReversedUDWF, Signature, WindowFunctionDefinition, WindowUDF,
    WindowUDFImpl, when,
};
use datafusion::physical_expr::window::{PlainAggregateWindowExpr, SlidingAggregateWindowExpr};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr, WindowExpr};

/// To these, a row that is filtered out and a null are the same.
const SKIP_NULLS: [&str; 5] = ["avg", "count", "max", "min", "sum"];

/// One of DataFusion's window functions, which carries its `IGNORE NULLS` and is never reversed.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct FixedWindow {
    stock: Arc<WindowUDF>,
    pub(super) ignores_nulls: bool,
}

impl FixedWindow {
    pub(super) fn named(name: &str, ignores_nulls: bool) -> Result<Arc<WindowUDF>> {
        let stock = all_default_window_functions().into_iter().find(|function| function.name() == name);
        let stock = stock
            .ok_or_else(|| exec_datafusion_err!("the window function {name} cannot run on a cluster"))?;
        Ok(Arc::new(Self { stock, ignores_nulls }.into()))
    }
}

impl WindowUDFImpl for FixedWindow {
    fn name(&self) -> &str {
        self.stock.name()
    }

    fn signature(&self) -> &Signature {
        self.stock.signature()
    }

    fn expressions(&self, arguments: ExpressionArgs) -> Vec<Arc<dyn PhysicalExpr>> {
        self.stock.expressions(arguments)
    }

    fn partition_evaluator(&self, given: PartitionEvaluatorArgs) -> Result<Box<dyn PartitionEvaluator>> {
        let own =
            PartitionEvaluatorArgs::new(given.input_exprs(), given.input_fields(), false, self.ignores_nulls);
        self.stock.partition_evaluator_factory(own)
    }

    fn field(&self, arguments: WindowUDFFieldArgs) -> Result<FieldRef> {
        self.stock.field(arguments)
    }

    fn sort_options(&self) -> Option<SortOptions> {
        self.stock.sort_options()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.stock.coerce_types(types)
    }
}

fn portable(mut call: WindowFunction) -> Result<WindowFunction> {
    if let WindowFunctionDefinition::WindowUDF(function) = &mut call.fun {
        let ignores_nulls = call.params.null_treatment == Some(NullTreatment::IgnoreNulls);
        if ignores_nulls || matches!(function.reverse_expr(), ReversedUDWF::Reversed(_)) {
            *function = FixedWindow::named(function.name(), ignores_nulls)?;
        }
    }
    let Some(filter) = call.params.filter.take() else { return Ok(call) };
    match (SKIP_NULLS.contains(&call.fun.name()), call.params.args.as_mut_slice()) {
        (true, [value]) => *value = when(*filter, value.clone()).end()?,
        _ => {
            return not_impl_err!(
                "on a cluster, FILTER in a window works only with {}",
                SKIP_NULLS.join(", ")
            );
        }
    }
    Ok(call)
}

pub(super) fn with_portable_windows(plan: LogicalPlan) -> Result<LogicalPlan> {
    let in_column = |column: Expr| {
        let name = column.name_for_alias()?;
        let changed = column.clone().transform_up(|expr| match expr {
            Expr::WindowFunction(call) => Ok(Transformed::yes(portable(*call)?.into())),
            other => Ok(Transformed::no(other)),
        })?;
        changed.map_data(|column| column.alias_if_changed(name))
    };
    let in_node = |node| match node {
        LogicalPlan::Window(_) => node.map_expressions(in_column),
        other => Ok(Transformed::no(other)),
    };
    Ok(plan.transform_up_with_subqueries(in_node)?.data)
}

pub(super) fn refuse_reversed_aggregates(plan: &Arc<dyn ExecutionPlan>) -> Result<()> {
    let is_reversed = |window: &Arc<dyn WindowExpr>| {
        let plain = window.as_any().downcast_ref().map(PlainAggregateWindowExpr::get_aggregate_expr);
        let sliding = window.as_any().downcast_ref().map(SlidingAggregateWindowExpr::get_aggregate_expr);
        plain.or(sliding).is_some_and(|aggregate| aggregate.is_reversed())
    };
    let has_one = plan.exists(|node| {
        let whole = node.downcast_ref().map(WindowAggExec::window_expr);
        let bounded = node.downcast_ref().map(BoundedWindowAggExec::window_expr);
        Ok(whole.or(bounded).unwrap_or_default().iter().any(is_reversed))
    })?;
    if has_one {
        return not_impl_err!(
            "on a cluster, a window such as array_agg cannot take rows that are already sorted the \
             other way round: use one direction throughout the query"
        );
    }
    Ok(())
}
