//! Having a source answer `count`, `min` and `max` over one of its tables, so that no row is read.

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableScan, lit};
use overhand_sdk::{ScanAggregate, Value};

use super::OverhandTable;
use crate::error::to_engine;
use crate::scan::{from_engine_filter, to_scalar};

fn aggregate_of(expr: &Expr) -> Option<ScanAggregate> {
    let Expr::AggregateFunction(call) = expr.clone().unalias() else { return None };
    if call.params.distinct || call.params.filter.is_some() {
        return None;
    }
    match &call.params.args[..] {
        [Expr::Literal(value, _)] if call.func == count_udaf() && !value.is_null() => {
            Some(ScanAggregate::CountRows)
        }
        [Expr::Column(column)] if call.func == count_udaf() => {
            Some(ScanAggregate::Count(column.name.clone()))
        }
        [Expr::Column(column)] if call.func == min_udaf() => Some(ScanAggregate::Min(column.name.clone())),
        [Expr::Column(column)] if call.func == max_udaf() => Some(ScanAggregate::Max(column.name.clone())),
        _ => None,
    }
}

/// The scan under `plan` and all filters on its rows, if nothing else lies between.
fn filtered_scan(plan: &LogicalPlan) -> Option<(&TableScan, Vec<&Expr>)> {
    match plan {
        LogicalPlan::TableScan(scan) if scan.fetch.is_none() => Some((scan, scan.filters.iter().collect())),
        LogicalPlan::SubqueryAlias(alias) => filtered_scan(&alias.input),
        LogicalPlan::Projection(columns) if columns.expr.iter().all(|own| matches!(own, Expr::Column(_))) => {
            filtered_scan(&columns.input)
        }
        LogicalPlan::Filter(filter) => {
            let (scan, below) = filtered_scan(&filter.input)?;
            Some((scan, [below, split_conjunction(&filter.predicate)].concat()))
        }
        _ => None,
    }
}

/// The one row of `node`, as constants.
async fn answered(node: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    let LogicalPlan::Aggregate(aggregate) = node else { return Ok(None) };
    let aggregates: Option<Vec<_>> = aggregate.aggr_expr.iter().map(aggregate_of).collect();
    let Some((aggregates, (scan, filters))) = aggregates.zip(filtered_scan(&aggregate.input)) else {
        return Ok(None);
    };
    let Ok(provider) = source_as_provider(&scan.source) else { return Ok(None) };
    let Some(ours) = provider.downcast_ref::<OverhandTable>() else { return Ok(None) };
    let filters: Option<Vec<_>> = filters.iter().map(|own| from_engine_filter(own, &ours.schema)).collect();
    let Some(filters) = filters else { return Ok(None) };
    let scan =
        filters.into_iter().fold(ours.current().await?.table.scan(), |scan, filter| scan.filter(filter));
    let values = async { scan.build()?.aggregate(&aggregates).await }.await;
    let Some(values) = values.inspect_err(|_| ours.invalidator().invalidate()).map_err(to_engine)? else {
        return Ok(None);
    };
    let columns = values.iter().zip(aggregate.schema.iter()).map(|(value, (table, field))| {
        let value = match value {
            Value::Null => ScalarValue::try_from(field.data_type()).ok(),
            _ => to_scalar(value, field.data_type()),
        };
        Some(lit(value?).alias_qualified(table.cloned(), field.name()))
    });
    let row = |columns: Vec<Expr>| LogicalPlanBuilder::empty(true).project(columns)?.build();
    columns.collect::<Option<_>>().map(row).transpose()
}

/// `plan`, with the answer in place of each aggregation without groups that a source could answer.
pub async fn with_aggregates_answered(mut plan: LogicalPlan) -> Result<LogicalPlan> {
    let (mut candidates, mut scans) = (Vec::new(), Vec::new());
    plan.apply_with_subqueries(|node| {
        match node {
            // It must not run anything.
            LogicalPlan::Explain(_) => return Ok(TreeNodeRecursion::Jump),
            LogicalPlan::Aggregate(own) if own.group_expr.is_empty() => {
                candidates.extend(
                    filtered_scan(&own.input).map(|(scan, _)| (node.clone(), scan.table_name.clone())),
                );
            }
            LogicalPlan::TableScan(scan) => scans.push(scan.table_name.clone()),
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    // Two scans of one table may share a snapshot, which an answer of its own would not.
    candidates.retain(|(_, table)| scans.iter().filter(|own| own.resolved_eq(table)).count() == 1);
    for (candidate, _) in candidates {
        let Some(row) = answered(&candidate).await? else { continue };
        let replace =
            |node| Ok(if node == candidate { Transformed::yes(row.clone()) } else { Transformed::no(node) });
        plan = plan.transform_down_with_subqueries(replace)?.data;
    }
    Ok(plan)
}
