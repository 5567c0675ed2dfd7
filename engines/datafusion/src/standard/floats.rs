//! Floats as keys. In SQL all NaNs are one value, above every number, and -0.0 is 0.0. DataFusion goes by
//! their bits, so whatever it compares, sorts or hashes passes through `float_key` first.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, make_array};
use datafusion::arrow::datatypes::{ArrowNativeTypeOp, DataType, Float16Type, Float32Type, Float64Type};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, JoinConstraint, Result};
use datafusion::logical_expr::expr::{InSubquery, SetComparison};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    Distinct, Expr, ExprSchemable, Filter, LogicalPlan, Projection, ScalarUDFImpl, SortExpr, Subquery,
};
use overhand_sdk::types::children;

use super::{ExactFunction, is_comparison};

/// The functions that compare their arguments, or the items of those.
const COMPARING_SCALARS: [&str; 17] = [
    "array_distinct",
    "array_except",
    "array_has",
    "array_has_all",
    "array_has_any",
    "array_intersect",
    "array_max",
    "array_min",
    "array_position",
    "array_positions",
    "array_remove",
    "array_remove_all",
    "array_sort",
    "array_union",
    "greatest",
    "least",
    "nullif",
];
const COMPARING_AGGREGATES: [&str; 5] = ["approx_distinct", "max", "median", "min", "percentile_cont"];

fn holds_floats(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => holds_floats(values),
        _ => {
            data_type.is_floating() || children(data_type).iter().any(|child| holds_floats(child.data_type()))
        }
    }
}

/// `values` with one NaN and one zero, at any depth.
pub(super) fn canonical(values: &ArrayRef) -> Result<ArrayRef> {
    fn flat<T: ArrowPrimitiveType>(values: &dyn Array, nan: T::Native) -> ArrayRef {
        // Adding zero changes only -0.0.
        let key =
            |x: T::Native| if x.partial_cmp(&x).is_none() { nan } else { x.add_wrapping(T::Native::ZERO) };
        Arc::new(values.as_primitive::<T>().unary::<_, T>(key))
    }
    Ok(match values.data_type() {
        DataType::Float16 => flat::<Float16Type>(values, <Float16Type as ArrowPrimitiveType>::Native::NAN),
        DataType::Float32 => flat::<Float32Type>(values, f32::NAN),
        DataType::Float64 => flat::<Float64Type>(values, f64::NAN),
        nested if holds_floats(nested) => {
            let data = values.to_data();
            let inner =
                data.child_data().iter().map(|child| Ok(canonical(&make_array(child.clone()))?.to_data()));
            let inner = inner.collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(inner).build()?)
        }
        _ => values.clone(),
    })
}

/// What `expr` is the `float_key` of.
pub(crate) fn behind_key(expr: &Expr) -> Option<&Expr> {
    match expr {
        Expr::ScalarFunction(call) if call.name() == ExactFunction::FloatKey.name() => call.args.first(),
        Expr::Alias(alias) => behind_key(&alias.expr),
        _ => None,
    }
}

fn key(expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    match expr.get_type(schema).is_ok_and(|own| holds_floats(&own)) && behind_key(&expr).is_none() {
        true => Transformed::yes(ExactFunction::FloatKey.call(vec![expr.unalias()])),
        false => Transformed::no(expr),
    }
}

fn make_keys<'a>(exprs: impl IntoIterator<Item = &'a mut Expr>, schema: &DFSchema) {
    exprs.into_iter().for_each(|expr| *expr = key(std::mem::take(expr), schema).data);
}

fn sorted(order: &mut [SortExpr]) -> impl Iterator<Item = &mut Expr> {
    order.iter_mut().map(|sort| &mut sort.expr)
}

/// `plan`, with each column a key under its own name.
fn with_key_columns(plan: Arc<LogicalPlan>) -> Result<Arc<LogicalPlan>> {
    if !plan.schema().fields().iter().any(|field| holds_floats(field.data_type())) {
        return Ok(plan);
    }
    let column = |(table, field)| match key(Expr::from((table, field)), plan.schema()) {
        changed if changed.transformed => changed.data.alias_qualified(table.cloned(), field.name()),
        same => same.data,
    };
    let columns = plan.schema().iter().map(column).collect();
    Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(columns, plan)?)))
}

/// The keys within one expression.
pub(super) fn rewrite(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    match &mut expr {
        Expr::BinaryExpr(both) if is_comparison(both.op) => {
            make_keys([&mut *both.left, &mut *both.right], schema);
        }
        Expr::Between(range) => make_keys([&mut *range.expr, &mut *range.low, &mut *range.high], schema),
        Expr::InList(list) => make_keys(list.list.iter_mut().chain([&mut *list.expr]), schema),
        Expr::Case(case) if case.expr.is_some() => {
            let whens = case.when_then_expr.iter_mut().map(|(when, _)| &mut **when);
            make_keys(whens.chain(case.expr.as_deref_mut()), schema);
        }
        Expr::InSubquery(InSubquery { expr, subquery: Subquery { subquery, .. }, .. })
        | Expr::SetComparison(SetComparison { expr, subquery: Subquery { subquery, .. }, .. }) => {
            make_keys([&mut **expr], schema);
            // Under its old name, DataFusion would take the key for the column that it is made of.
            if let [column] = &subquery.schema().columns()[..]
                && let Transformed { data, transformed: true, .. } =
                    key(column.clone().into(), subquery.schema())
            {
                let keys = Projection::try_new(
                    vec![data.alias(format!("key of {}", column.name))],
                    subquery.clone(),
                )?;
                *subquery = Arc::new(LogicalPlan::Projection(keys));
            }
        }
        Expr::ScalarFunction(call) if COMPARING_SCALARS.contains(&call.name()) => {
            make_keys(&mut call.args, schema);
        }
        Expr::AggregateFunction(call) => {
            let compares = call.params.distinct || COMPARING_AGGREGATES.contains(&call.func.name());
            make_keys(values_among(&mut call.params.args).filter(|_| compares), schema);
            make_keys(sorted(&mut call.params.order_by), schema);
        }
        Expr::WindowFunction(call) => {
            let compares = call.params.distinct || COMPARING_AGGREGATES.contains(&call.fun.name());
            make_keys(values_among(&mut call.params.args).filter(|_| compares), schema);
            make_keys(call.params.partition_by.iter_mut().chain(sorted(&mut call.params.order_by)), schema);
        }
        _ => return Ok(Transformed::no(expr)),
    }
    Ok(Transformed::yes(expr))
}

/// An aggregate's literals are its settings, such as a percentile.
fn values_among(arguments: &mut [Expr]) -> impl Iterator<Item = &mut Expr> {
    arguments.iter_mut().filter(|argument| !matches!(argument, Expr::Literal(..)))
}

/// The keys of the node itself.
pub(super) fn rewrite_keys(mut node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let (schema, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
    match &mut node {
        LogicalPlan::Filter(filter) if filter.predicate.contains_outer() => {
            return with_keys_below(filter.clone());
        }
        LogicalPlan::Sort(sort) => make_keys(sorted(&mut sort.expr), &schema),
        LogicalPlan::Distinct(Distinct::All(input)) => *input = with_key_columns(input.clone())?,
        LogicalPlan::Distinct(Distinct::On(distinct)) => {
            make_keys(&mut distinct.on_expr, &schema);
            make_keys(distinct.sort_expr.iter_mut().flat_map(|order| sorted(order)), &schema);
        }
        LogicalPlan::RecursiveQuery(query) if query.is_distinct => {
            query.static_term = with_key_columns(query.static_term.clone())?;
            query.recursive_term = with_key_columns(query.recursive_term.clone())?;
        }
        LogicalPlan::Join(join) => {
            make_keys(join.on.iter_mut().map(|(left, _)| left), join.left.schema());
            make_keys(join.on.iter_mut().map(|(_, right)| right), join.right.schema());
            // `USING` takes only columns, and has done its work once the query is planned.
            if join.on.iter().any(|(left, _)| behind_key(left).is_some()) {
                join.join_constraint = JoinConstraint::On;
            }
        }
        LogicalPlan::Aggregate(aggregate) => {
            let named_key = |expr: Expr| {
                let name = names.save(&expr);
                Ok(key(expr, &schema).update_data(|expr| name.restore(expr)))
            };
            for group in &mut aggregate.group_expr {
                *group = match std::mem::take(group) {
                    set @ Expr::GroupingSet(_) => set.map_children(named_key)?.data,
                    one => named_key(one)?.data,
                };
            }
        }
        _ => return Ok(Transformed::no(node)),
    }
    Ok(Transformed::yes(node))
}

/// DataFusion turns a subquery that aggregates into a join only if it is correlated by plain columns.
fn with_keys_below(filter: Filter) -> Result<Transformed<LogicalPlan>> {
    let (schema, mut keys) = (filter.input.schema().clone(), Vec::new());
    let as_column = |expr: Expr| {
        if behind_key(&expr).is_none() || expr.contains_outer() || !expr.any_column_refs() {
            return Ok(Transformed::no(expr));
        }
        let name = format!("key {} of {}", keys.len(), expr.schema_name());
        keys.push(expr.alias(&name));
        Ok(Transformed::yes(Expr::Column(Column::new_unqualified(name))))
    };
    let predicate = filter.predicate.clone().transform_down(as_column)?.data;
    if keys.is_empty() {
        return Ok(Transformed::no(LogicalPlan::Filter(filter)));
    }
    let columns = schema.columns().into_iter().map(Expr::from).chain(keys).collect();
    let keyed = LogicalPlan::Projection(Projection::try_new(columns, filter.input)?);
    let filtered = LogicalPlan::Filter(Filter::try_new(predicate, keyed.into())?);
    Ok(Transformed::yes(LogicalPlan::Projection(Projection::new_from_schema(filtered.into(), schema))))
}
