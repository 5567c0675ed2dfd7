//! Comparing a cast with a constant.
//!
//! The optimizer takes the cast off, and casts the constant the other way. That gives other rows if the cast rounds,
//! shifts or gives nulls, or if the constant has digits that the column's type has not.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::functions::datetime::expr_fn::date_trunc;
use datafusion::logical_expr::{
    Between, BinaryExpr, Cast, Expr, ExprSchemable, Operator, TryCast, binary_expr, lit,
};

use super::{ExactFunction, is_comparison};
use crate::types::value_type;

enum Effect {
    /// It can be taken off.
    None,
    /// It adds digits to a timestamp of this unit.
    Refines(&'static str),
    Changes,
}

fn effect_of(expr: &Expr, schema: &DFSchema) -> Effect {
    let (Expr::Cast(Cast { expr: value, field }) | Expr::TryCast(TryCast { expr: value, field })) = expr
    else {
        return Effect::None;
    };
    let Some(from) = value.get_type(schema).ok().filter(|_| !is_constant(value)) else { return Effect::None };
    let scale = |data_type: &DataType| match data_type {
        DataType::Decimal32(_, scale) | DataType::Decimal64(_, scale) | DataType::Decimal128(_, scale) => {
            *scale
        }
        _ => 0,
    };
    let is_utc = |zone: &str| ["UTC", "+00:00", "Z"].contains(&zone);
    match (value_type(&from), value_type(field.data_type())) {
        (from, to) if from == to => effect_of(value, schema),
        _ if matches!(expr, Expr::TryCast(_)) || matches!(effect_of(value, schema), Effect::Changes) => {
            Effect::Changes
        }
        (DataType::Timestamp(_, None), DataType::Timestamp(_, Some(zone))) if !is_utc(zone) => {
            Effect::Changes
        }
        (DataType::Timestamp(from, _), DataType::Timestamp(to, _)) if from < to => {
            Effect::Refines(match from {
                TimeUnit::Second => "second",
                TimeUnit::Millisecond => "millisecond",
                _ => "microsecond",
            })
        }
        (from, to) if from.is_decimal() && !to.is_floating() && scale(from) > scale(to) => Effect::Changes,
        _ => Effect::None,
    }
}

fn is_constant(expr: &Expr) -> bool {
    !expr.any_column_refs() && !expr.contains_outer() && !expr.is_volatile()
}

fn opaque(expr: &mut Expr) {
    *expr = ExactFunction::Opaque.call(vec![std::mem::take(expr)]);
}

pub(super) fn rewrite(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let matters = |expr: &Expr| !matches!(effect_of(expr, schema), Effect::None);
    match &mut expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_comparison(*op) => {
            let (cast, op, constant) = match is_constant(left) {
                true => (right, op.swap().unwrap_or(*op), left),
                false => (left, *op, right),
            };
            match effect_of(cast, schema) {
                Effect::Refines(unit) if is_constant(constant) => match in_whole(unit, cast, op, constant) {
                    Some(exact) => expr = exact,
                    None => opaque(cast),
                },
                Effect::Changes if is_constant(constant) => opaque(cast),
                _ => return Ok(Transformed::no(expr)),
            }
        }
        Expr::Between(Between { expr: tested, negated, low, high }) if matters(tested) => {
            let side = |op, bound: &Expr| rewrite(binary_expr(*tested.clone(), op, bound.clone()), schema);
            let within = side(Operator::GtEq, low)?.data.and(side(Operator::LtEq, high)?.data);
            expr = if *negated { !within } else { within };
        }
        Expr::InList(list) if matters(&list.expr) => opaque(&mut list.expr),
        _ => return Ok(Transformed::no(expr)),
    }
    Ok(Transformed::yes(expr))
}

/// `time op constant`, as comparisons with a constant of whole `unit`s. So the cast can still be taken off, and
/// the filter reach the table.
fn in_whole(unit: &str, time: &Expr, op: Operator, constant: &Expr) -> Option<Expr> {
    let floor = date_trunc(lit(unit), constant.clone());
    let with_floor = |op| binary_expr(time.clone(), op, floor.clone());
    let is_whole = floor.clone().eq(constant.clone());
    let at_least = with_floor(Operator::Gt).or(with_floor(Operator::Eq).and(is_whole));
    Some(match op {
        Operator::Gt | Operator::LtEq => with_floor(op),
        Operator::GtEq => at_least,
        Operator::Lt => !at_least,
        Operator::Eq => at_least.and(with_floor(Operator::LtEq)),
        Operator::NotEq => !at_least.and(with_floor(Operator::LtEq)),
        _ => return None,
    })
}
