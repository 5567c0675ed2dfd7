//! Which plans can go to a cluster. Ballista would report these faults as its own, while it encodes one.

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::common::{Column, ScalarValue, not_impl_err};
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan, LogicalPlanBuilder, lit};
use overhand_datafusion::OverhandTable;
use overhand_datafusion::internal::{Invalidator, StreamTable, to_engine};
use overhand_sdk::{Error, Location, Registry};

use super::kept::{KeptFrame, frames_in};
use crate::plan::{Codec, TableSpec};

fn has_location(table: &dyn TableProvider) -> bool {
    table.is::<ListingTable>() || table.downcast_ref().and_then(OverhandTable::origin).is_some()
}

/// If not, the client runs the plan itself: the cluster would have nothing to read, or only kept frames beside a table
/// or a function that it lacks.
pub(super) fn is_for_cluster(plan: &LogicalPlan, codec: &Codec) -> Result<bool> {
    let can_travel = || -> Result<_> {
        let without_rows = |node: LogicalPlan| match KeptFrame::scanned_by(&node) {
            Some(_) => Ok(Transformed::yes(LogicalPlan::EmptyRelation(EmptyRelation {
                produce_one_row: false,
                schema: node.schema().clone(),
            }))),
            None => Ok(Transformed::no(node)),
        };
        // A write's target is no part of what travels.
        let query = if let LogicalPlan::Dml(write) = plan { &write.input } else { plan };
        let bytes = codec.encode_plan(&portable(
            &query.clone().transform_up_with_subqueries(without_rows)?.data,
            codec.registry(),
        )?)?;
        codec.decode_plan(&bytes, &SessionStateBuilder::new_with_default_features().build().task_ctx())
    };
    Ok(reads_a_location(plan)? || (!frames_in(plan)?.is_empty() && can_travel().is_ok()))
}

fn reads_a_location(plan: &LogicalPlan) -> Result<bool> {
    let search = plan.apply_with_subqueries(|node| match node {
        LogicalPlan::TableScan(scan)
            if source_as_provider(&scan.source).is_ok_and(|table| has_location(&*table)) =>
        {
            Ok(TreeNodeRecursion::Stop)
        }
        _ => Ok(TreeNodeRecursion::Continue),
    })?;
    Ok(search == TreeNodeRecursion::Stop)
}

pub(super) fn of_our_tables<T>(plan: &LogicalPlan, each: &dyn Fn(&OverhandTable) -> T) -> Result<Vec<T>> {
    let mut all = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            all.extend(source_as_provider(&scan.source)?.downcast_ref().map(each));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    for frame in frames_in(plan)? {
        all.extend(of_our_tables(&frame.plan, each)?);
    }
    Ok(all)
}

/// One for each of our tables that `plan` reads.
pub(super) fn invalidators(plan: &LogicalPlan) -> Result<Vec<Invalidator>> {
    of_our_tables(plan, &OverhandTable::invalidator)
}

/// The files that reading its tables writes.
pub(super) fn side_outputs(plan: &LogicalPlan, registry: &Registry) -> Result<Vec<Location>> {
    let of_one = |table: &OverhandTable| {
        let (input, _) = table.origin()?;
        Some(registry.source(input.format.as_deref()?).ok()?.side_outputs(input))
    };
    Ok(of_our_tables(plan, &of_one)?.into_iter().flatten().flatten().collect())
}

fn check_table(table: &dyn TableProvider, registry: &Registry) -> overhand_sdk::Result<()> {
    if table.is::<KeptFrame>() || table.is::<StreamTable>() {
        return Ok(());
    }
    if !has_location(table) {
        return Err(Error::unsupported("this table exists only in this process, so a cluster cannot read it").with_hint(
            "write or checkpoint it, or add its source to the registry of every process and open it by location",
        ));
    }
    table.downcast_ref().map_or(Ok(()), |ours| TableSpec::of(ours, registry).map(drop))
}

/// An empty relation would arrive without its columns.
fn with_columns(empty: &EmptyRelation) -> Result<LogicalPlan> {
    let nulls = empty.schema.iter().map(|(table, field)| {
        Ok(lit(ScalarValue::try_from(field.data_type())?).alias_qualified(table.cloned(), field.name()))
    });
    LogicalPlanBuilder::empty(empty.produce_one_row).project(nulls.collect::<Result<Vec<_>>>()?)?.build()
}

pub(super) fn portable(plan: &LogicalPlan, registry: &Registry) -> Result<LogicalPlan> {
    let check = |node: &LogicalPlan| match node {
        LogicalPlan::Dml(_) => {
            not_impl_err!("on a cluster, only a plain INSERT into an external table can change rows")
        }
        LogicalPlan::RecursiveQuery(_) => {
            not_impl_err!("a cluster cannot run WITH RECURSIVE: run it in one process")
        }
        LogicalPlan::TableScan(scan) => check_table(&*source_as_provider(&scan.source)?, registry)
            .map(|()| TreeNodeRecursion::Continue)
            .map_err(|error| to_engine(error.at(&scan.table_name))),
        _ => Ok(TreeNodeRecursion::Continue),
    };
    plan.apply_with_subqueries(check)?;
    let mend = |node| match &node {
        LogicalPlan::EmptyRelation(empty) if !empty.schema.fields().is_empty() => {
            with_columns(empty).map(Transformed::yes)
        }
        LogicalPlan::Aggregate(_) | LogicalPlan::Projection(_) | LogicalPlan::Window(_) => {
            node.map_expressions(with_fixed_name)
        }
        _ => Ok(Transformed::no(node)),
    };
    Ok(plan.clone().transform_up_with_subqueries(mend)?.data)
}

/// DataFusion moves `s.a` and `j ->> 'a'` towards the scan, as columns with no table. Decoding gives those a table,
/// which would change the name of an expression that reads one.
fn with_fixed_name(expr: Expr) -> Result<Transformed<Expr>> {
    let is_moved =
        |column: &&Column| column.relation.is_none() && column.name.starts_with("__datafusion_extracted");
    if matches!(expr, Expr::Column(_) | Expr::Alias(_) | Expr::GroupingSet(_))
        || !expr.column_refs().iter().any(is_moved)
    {
        return Ok(Transformed::no(expr));
    }
    let name = expr.schema_name().to_string();
    Ok(Transformed::yes(expr.alias(name)))
}
