//! How a write's rows must be partitioned and sorted before they are staged.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{Distribution, LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, PhysicalExpr};
use overhand_sdk::SortKey;

use super::Destination;
use crate::types::sorts_alike;

type Plan = Arc<dyn ExecutionPlan>;

/// What a write asks of the optimizer.
#[derive(Debug, Clone)]
pub(super) struct Requirement {
    pub(super) distribution: Distribution,
    pub(super) ordering: Option<LexOrdering>,
}

impl Requirement {
    pub(super) const NONE: Self =
        Self { distribution: Distribution::UnspecifiedDistribution, ordering: None };

    /// Sends each value of the sink's columns to one task, which gets its rows together and in the query's
    /// order. The plan that comes with it may have more columns than `input`, after those.
    pub(super) fn of(input: Plan, destination: &Destination) -> Result<(Plan, Self)> {
        if destination.copy.as_ref().is_some_and(|copy| copy.layout.has_one_writer) {
            return Ok((input, Self { distribution: Distribution::SinglePartition, ordering: None }));
        }
        let column = |name: &String| {
            let at = destination.job.schema.index_of(name).ok()?;
            Some(Arc::new(Column::new(input.schema().fields().get(at)?.name(), at)) as Arc<dyn PhysicalExpr>)
        };
        let keys: Vec<_> = destination.clustering.iter().filter_map(column).collect();
        if keys.is_empty() {
            return Ok((input, Self::NONE));
        }
        let own_order = input.output_ordering().into_iter().flatten().cloned().collect();
        let (input, order) = without_order_by(&input)?.unwrap_or((input, own_order));
        let ordering = LexOrdering::new(keys.iter().cloned().map(PhysicalSortExpr::new_default).chain(order));
        Ok((input, Self { distribution: Distribution::KeyPartitioned(keys), ordering }))
    }
}

/// The rows before the query's `ORDER BY`, and its keys. Keys that the query does not select become columns.
fn without_order_by(plan: &Plan) -> Result<Option<(Plan, Vec<PhysicalSortExpr>)>> {
    if let Some(sort) = plan.downcast_ref::<SortExec>() {
        // A limit needs the sort to choose its rows.
        let rows = if sort.fetch().is_some() { plan } else { sort.input() };
        return Ok(Some((rows.clone(), sort.expr().to_vec())));
    }
    if let Some(limit) = plan.downcast_ref::<GlobalLimitExec>() {
        return Ok(limit.input().downcast_ref::<SortExec>().map(|sort| (plan.clone(), sort.expr().to_vec())));
    }
    let Some(projection) = plan.downcast_ref::<ProjectionExec>() else { return Ok(None) };
    let Some((rows, mut order)) = without_order_by(projection.input())? else { return Ok(None) };
    let mut columns = projection.expr().to_vec();
    for key in &mut order {
        let at = columns.iter().position(|column| column.expr.eq(&key.expr)).unwrap_or_else(|| {
            columns.push(ProjectionExpr::new(key.expr.clone(), format!("__sort_key_{}", columns.len())));
            columns.len() - 1
        });
        key.expr = Arc::new(Column::new(&columns[at].alias, at));
    }
    Ok(Some((Arc::new(ProjectionExec::try_new(columns, rows)?), order)))
}

/// The order that an `ORDER BY` gives all rows of `plan`, in the names of the write's columns. It is for a
/// client, which never sees the physical plan.
pub fn ordering_of(plan: &LogicalPlan, destination: &Destination) -> Vec<SortKey> {
    let key = |(at, descending, nulls_first)| sort_key(destination, at, descending, nulls_first);
    sorted_columns(plan).into_iter().map_while(key).collect()
}

/// Each one's position, and whether it is descending and has nulls first.
fn sorted_columns(plan: &LogicalPlan) -> Vec<(usize, bool, bool)> {
    let position = |expr: &Expr, input: &LogicalPlan| {
        input.schema().maybe_index_of_column(expr.clone().unalias().try_as_col()?)
    };
    match plan {
        LogicalPlan::Sort(sort) => {
            let keys = sort.expr.iter();
            keys.map_while(|key| Some((position(&key.expr, &sort.input)?, !key.asc, key.nulls_first)))
                .collect()
        }
        LogicalPlan::Projection(projection) => {
            let selected = |(at, descending, nulls_first)| {
                let is_key = |expr: &Expr| position(expr, &projection.input) == Some(at);
                Some((projection.expr.iter().position(is_key)?, descending, nulls_first))
            };
            sorted_columns(&projection.input).into_iter().map_while(selected).collect()
        }
        LogicalPlan::Limit(limit) => sorted_columns(&limit.input),
        _ => Vec::new(),
    }
}

/// `None` if the write has no column `at`, or if Overhand orders its values otherwise.
pub(super) fn sort_key(
    destination: &Destination,
    at: usize,
    descending: bool,
    nulls_first: bool,
) -> Option<SortKey> {
    let field = destination.job.schema.fields().get(at)?;
    let key = if descending { SortKey::desc(field.name()) } else { SortKey::asc(field.name()) };
    sorts_alike(field.data_type()).then(|| key.with_nulls_first(nulls_first))
}
