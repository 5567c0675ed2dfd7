//! Pushing down the fields of structs. DataFusion asks a table only for whole columns, so each field that a query
//! reads becomes a column of its own, and its projection and filters then take the usual way.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, ExprSchema};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::functions::core::getfield::GetFieldFunc;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableScan};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use overhand_sdk::{Error, Table};

use super::OverhandTable;

/// `table` with a column for each of `paths`, as a query was planned with.
pub fn with_nested_fields(table: Table, paths: &[Vec<String>]) -> overhand_sdk::Result<Table> {
    if paths.is_empty() {
        return Ok(table);
    }
    let changed =
        || Error::invalid_data("the table's nested fields have changed").with_hint("run the query again");
    table.with_nested_fields(paths).ok_or_else(changed)
}

/// The column and the fields within it, if `expr` only picks fields of structs.
fn path_of(expr: &Expr, scan: &TableScan) -> Option<(Vec<String>, DataType)> {
    match expr {
        Expr::Column(column) => {
            let field = scan.projected_schema.field_from_column(column).ok()?;
            Some((vec![column.name.clone()], field.data_type().clone()))
        }
        Expr::ScalarFunction(call) if call.func.inner().is::<GetFieldFunc>() => {
            let (within, names) = call.args.split_first()?;
            names.iter().try_fold(path_of(within, scan)?, |(mut path, data_type), name| {
                let DataType::Struct(fields) = data_type else { return None };
                let (_, field) = fields.find(name.as_literal()?.try_as_str()??)?;
                path.push(field.name().clone());
                Some((path, field.data_type().clone()))
            })
        }
        _ => None,
    }
}

fn nested_path(expr: &Expr, scan: &TableScan) -> Option<Vec<String>> {
    path_of(expr, scan).map(|(path, _)| path).filter(|path| path.len() > 1)
}

/// `scan`, with the fields that `node` reads as columns too.
fn widened(scan: &TableScan, node: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    let Ok(provider) = source_as_provider(&scan.source) else { return Ok(None) };
    let Some(ours) = provider.downcast_ref::<OverhandTable>() else { return Ok(None) };
    let (mut nested, mut read) = (ours.nested.clone(), Vec::new());
    node.apply_expressions(|expr| {
        expr.apply(|expr| {
            let Some(path) = nested_path(expr, scan) else { return Ok(TreeNodeRecursion::Continue) };
            read.push(path.join("."));
            nested.extend((!nested.contains(&path)).then_some(path));
            Ok(TreeNodeRecursion::Jump)
        })
    })?;
    let stored = ours.opening().table.clone();
    let Some(table) = (!read.is_empty()).then(|| stored.with_nested_fields(&nested)).flatten() else {
        return Ok(None);
    };
    let (schema, opening, origin) = (table.schema(), ours.opening.clone(), ours.origin.clone());
    let is_read = |at: &usize| {
        let name = schema.field(*at).name();
        read.contains(name) || scan.projected_schema.has_column_with_unqualified_name(name)
    };
    let projection = (0..schema.fields().len()).filter(is_read).collect();
    let source = provider_as_source(Arc::new(OverhandTable { schema, opening, origin, nested }));
    let (name, filters) = (scan.table_name.clone(), scan.filters.clone());
    let scan =
        LogicalPlanBuilder::scan_with_filters_fetch(name, source, Some(projection), filters, scan.fetch);
    scan?.build().map(Some)
}

#[derive(Debug)]
pub(crate) struct NestedFieldsRule;

impl OptimizerRule for NestedFieldsRule {
    fn name(&self) -> &str {
        "overhand_nested_fields"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, node: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        // DataFusion has by now moved each access to a field into a projection above its scan.
        let LogicalPlan::Projection(projection) = &node else { return Ok(Transformed::no(node)) };
        let LogicalPlan::TableScan(scan) = &*projection.input else { return Ok(Transformed::no(node)) };
        let Some(input) = widened(scan, &node)? else { return Ok(Transformed::no(node)) };
        let as_column = |expr: Expr| {
            Ok(match nested_path(&expr, scan) {
                Some(path) => {
                    Transformed::yes(Column::new(Some(scan.table_name.clone()), path.join(".")).into())
                }
                None => Transformed::no(expr),
            })
        };
        let names = NamePreserver::new(&node);
        let rewritten =
            |expr: &Expr| Ok(names.save(expr).restore(expr.clone().transform_down(as_column)?.data));
        let columns = projection.expr.iter().map(rewritten).collect::<Result<_>>()?;
        node.with_new_exprs(columns, vec![input]).map(Transformed::yes)
    }
}
