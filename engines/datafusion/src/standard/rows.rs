//! `(a, b) = (c, d)` compares pair by pair, so that a null makes it unknown. DataFusion compares two structs, in which
//! a null is a value like any other.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::utils::{conjunction, disjunction};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, binary_expr};

/// A longer list becomes a tree of `OR`s, since a chain would be too deep to plan.
const MAX_CHAIN: usize = 64;

pub(super) fn rewrite(expr: Expr, _: &DFSchema) -> Result<Transformed<Expr>> {
    let by_pairs = match &expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => compared(left, *op, right),
        Expr::InList(list) => {
            let each = list.list.iter().map(|item| compared(&list.expr, Operator::Eq, item));
            let any = each.collect::<Option<Vec<_>>>().and_then(any_of);
            any.map(|any| if list.negated { !any } else { any })
        }
        _ => None,
    };
    Ok(by_pairs.map_or(Transformed::no(expr), Transformed::yes))
}

fn any_of(mut terms: Vec<Expr>) -> Option<Expr> {
    if terms.len() <= MAX_CHAIN {
        return disjunction(terms);
    }
    let second_half = terms.split_off(terms.len() / 2);
    Some(any_of(terms)?.or(any_of(second_half)?))
}

fn values_of(expr: &Expr) -> Option<&[Expr]> {
    match expr {
        Expr::ScalarFunction(call) if call.name() == "struct" => Some(&call.args),
        _ => None,
    }
}

fn compared(left: &Expr, op: Operator, right: &Expr) -> Option<Expr> {
    let (left, right) = values_of(left).zip(values_of(right)).filter(|(a, b)| a.len() == b.len())?;
    let pair = |at: usize, op| binary_expr(left[at].clone(), op, right[at].clone());
    let are_equal = || conjunction((0..left.len()).map(|at| pair(at, Operator::Eq)));
    let strictly = match op {
        Operator::Eq => return are_equal(),
        Operator::NotEq => return are_equal().map(|equal| !equal),
        Operator::Lt | Operator::LtEq => Operator::Lt,
        Operator::Gt | Operator::GtEq => Operator::Gt,
        _ => return None,
    };
    let last = left.len().checked_sub(1)?;
    Some(
        (0..last)
            .rev()
            .fold(pair(last, op), |rest, at| pair(at, strictly).or(pair(at, Operator::Eq).and(rest))),
    )
}
