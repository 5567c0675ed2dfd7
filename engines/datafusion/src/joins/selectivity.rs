//! The share of rows that a filter is likely to keep.

use std::sync::Arc;

use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CastExpr, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, Literal, NotExpr,
};
use datafusion::physical_expr::split_conjunction;
use datafusion::physical_plan::PhysicalExpr;

use super::estimate::{Estimate, Spread, as_number};
use crate::types::index_of;

type Expr = Arc<dyn PhysicalExpr>;

/// What a test keeps where nothing is known, as in System R.
pub(super) const UNKNOWN_SHARE: f64 = 1.0 / 3.0;
const EQUAL_SHARE: f64 = 0.1;
const MAX_DEPTH: usize = 16;

/// It narrows the columns of `input` to the values that pass, so that a second bound counts only for the rest.
pub(super) fn share_passing(filter: &Expr, input: &mut Estimate, depth: usize) -> f64 {
    match depth {
        MAX_DEPTH => 1.0,
        _ => {
            split_conjunction(filter).into_iter().map(|term| share_of_term(term, input, depth + 1)).product()
        }
    }
}

fn share_of_term(term: &Expr, input: &mut Estimate, depth: usize) -> f64 {
    let apart = |inner: &Expr| share_passing(inner, &mut input.clone(), depth);
    let negated_if = |is_negated: bool, share: f64| if is_negated { 1.0 - share } else { share };
    if let Some(binary) = term.downcast_ref::<BinaryExpr>() {
        let (left, right) = (binary.left(), binary.right());
        return match (*binary.op(), right.downcast_ref::<Literal>()) {
            (Operator::Or, _) => (apart(left) + apart(right)).min(1.0),
            (Operator::Eq, Some(_)) => among(left, 1, input),
            (Operator::Eq, None) => one_value(input.spread_of(left)).min(one_value(input.spread_of(right))),
            (Operator::NotEq, _) => 1.0 - one_value(input.spread_of(left)).min(0.5),
            (op, Some(constant)) => as_number(constant.value())
                .and_then(|bound| bounded(left, op, bound, input))
                .unwrap_or(UNKNOWN_SHARE),
            _ => UNKNOWN_SHARE,
        };
    }
    if let Some(list) = term.downcast_ref::<InListExpr>() {
        return match list.negated() {
            true => (1.0 - among(list.expr(), list.len(), &mut input.clone())).max(EQUAL_SHARE),
            false => among(list.expr(), list.len(), input),
        };
    }
    match (term.downcast_ref::<NotExpr>(), term.downcast_ref::<LikeExpr>()) {
        (Some(not), _) => (1.0 - apart(not.arg())).max(EQUAL_SHARE),
        (_, Some(like)) => negated_if(like.negated(), EQUAL_SHARE),
        _ if term.is::<IsNullExpr>() || term.is::<IsNotNullExpr>() => {
            negated_if(term.is::<IsNotNullExpr>(), EQUAL_SHARE)
        }
        _ => UNKNOWN_SHARE,
    }
}

fn one_value(spread: Spread) -> f64 {
    spread.distinct.map_or(EQUAL_SHARE, |count| 1.0 / count.max(1.0))
}

fn column_behind<'a>(expr: &Expr, input: &'a mut Estimate) -> Option<&'a mut Spread> {
    let expr = expr
        .downcast_ref::<CastExpr>()
        .filter(|cast| cast.cast_type().is_numeric())
        .map_or(expr, CastExpr::expr);
    input.columns.get_mut(index_of(expr)?)
}

fn among(tested: &Expr, values: usize, input: &mut Estimate) -> f64 {
    let share = (values as f64 * one_value(input.spread_of(tested))).min(1.0);
    if let Some(column) = column_behind(tested, input) {
        column.distinct = Some(column.distinct.unwrap_or(f64::MAX).min(values as f64).max(1.0));
    }
    share
}

fn bounded(tested: &Expr, op: Operator, bound: f64, input: &mut Estimate) -> Option<f64> {
    let column = column_behind(tested, input)?;
    let (min, max) = column.range.filter(|(min, max)| min < max)?;
    let range = match op {
        Operator::Lt | Operator::LtEq => (min, bound.clamp(min, max)),
        Operator::Gt | Operator::GtEq => (bound.clamp(min, max), max),
        _ => return None,
    };
    // A value at the bound may pass too.
    let share = ((range.1 - range.0) / (max - min) + one_value(*column)).min(1.0);
    *column = Spread { distinct: column.distinct.map(|count| count * share), range: Some(range) };
    Some(share)
}
