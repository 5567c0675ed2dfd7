//! The simple filters that most sources can act on.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use crate::{ColumnStatistics, CompareOp, Estimate, Expr, Statistics, Value, col, lit};

/// A test of columns against constants, with no `NOT` and no null constant left in it.
///
/// A constant has the kind of its column, and keeps its full precision: an integer column may
/// meet the [`Value::Decimal`] 2.5. [`Value::compare`] orders such values rightly.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Filter {
    /// `column op value`. False where the column is null.
    Compare(String, CompareOp, Value),
    /// `column IN (values)`. False where the column is null.
    In(String, Vec<Value>),
    /// `column IS NULL`.
    IsNull(String),
    /// `column IS NOT NULL`.
    IsNotNull(String),
    /// All of these.
    And(Vec<Filter>),
    /// Any of these.
    Or(Vec<Filter>),
}

impl Filter {
    /// The filter that keeps the same rows as one of a [`ScanRequest`](crate::ScanRequest)'s
    /// expressions, if there is one.
    pub fn from_expr(expr: &Expr) -> Option<Self> {
        Self::where_expr_is(true, expr)
    }

    fn where_expr_is(wanted: bool, expr: &Expr) -> Option<Self> {
        let name = |operand: &Expr| match operand {
            Expr::Column(name) => Some(name.clone()),
            _ => None,
        };
        let each = |terms: &[Expr]| -> Option<Vec<Self>> {
            terms.iter().map(|term| Self::where_expr_is(wanted, term)).collect()
        };
        Some(match (expr, wanted) {
            (Expr::Column(name), _) => Self::Compare(name.clone(), CompareOp::Eq, wanted.into()),
            (Expr::Not(inner), _) => Self::where_expr_is(!wanted, inner)?,
            (Expr::Compare(left, op, right), _) => match &**right {
                Expr::Literal(value) if *value != Value::Null => {
                    let op = if wanted { *op } else { op.negated() };
                    Self::Compare(name(left)?, op, value.clone())
                }
                _ => return None,
            },
            (Expr::IsNull(inner), true) => Self::IsNull(name(inner)?),
            (Expr::IsNull(inner), false) => Self::IsNotNull(name(inner)?),
            (Expr::In(inner, values), true) => {
                let values = values.iter().filter(|value| **value != Value::Null);
                Self::In(name(inner)?, values.cloned().collect())
            }
            (Expr::In(inner, values), false) if !values.is_empty() && !values.contains(&Value::Null) => {
                let column = name(inner)?;
                let differs = |value: &Value| Self::Compare(column.clone(), CompareOp::NotEq, value.clone());
                Self::And(values.iter().map(differs).collect())
            }
            (Expr::And(terms), true) | (Expr::Or(terms), false) => Self::And(each(terms)?),
            (Expr::Or(terms), true) | (Expr::And(terms), false) => Self::Or(each(terms)?),
            _ => return None,
        })
    }

    /// The same test as an expression, for a [`Predicate`](crate::Predicate).
    pub fn to_expr(&self) -> Expr {
        match self {
            Self::Compare(column, op, value) => {
                Expr::Compare(Box::new(col(column)), *op, Box::new(lit(value.clone())))
            }
            Self::In(column, values) => col(column).is_in(values.iter().cloned()),
            Self::IsNull(column) => col(column).is_null(),
            Self::IsNotNull(column) => col(column).is_not_null(),
            Self::And(terms) => Expr::And(terms.iter().map(Self::to_expr).collect()),
            Self::Or(terms) => Expr::Or(terms.iter().map(Self::to_expr).collect()),
        }
    }

    /// False only if `statistics` prove that no row passes, so that the rows need not be read.
    pub fn may_match(&self, statistics: &Statistics) -> bool {
        let figures = |column: &String| statistics.columns.get(column);
        let has_values = |column: &String| match (figures(column), statistics.rows) {
            (Some(figures), Estimate::Exact(rows)) => figures.nulls != Estimate::Exact(rows),
            _ => true,
        };
        let in_bounds = |column, op, value| figures(column).is_none_or(|f| bounds_allow(f, op, value));
        match self {
            Self::Compare(column, op, value) => has_values(column) && in_bounds(column, *op, value),
            Self::In(column, values) => {
                has_values(column) && values.iter().any(|value| in_bounds(column, CompareOp::Eq, value))
            }
            Self::IsNull(column) => figures(column).is_none_or(|f| f.nulls != Estimate::Exact(0)),
            Self::IsNotNull(column) => has_values(column),
            Self::And(terms) => terms.iter().all(|term| term.may_match(statistics)),
            Self::Or(terms) => terms.iter().any(|term| term.may_match(statistics)),
        }
    }
}

fn bounds_allow(figures: &ColumnStatistics, op: CompareOp, value: &Value) -> bool {
    let against = |bound: &Estimate<Value>| bound.value()?.compare(value);
    let lowest = against(&figures.min).unwrap_or(Ordering::Less);
    let highest = against(&figures.max).unwrap_or(Ordering::Greater);
    [Ordering::Less, Ordering::Equal, Ordering::Greater]
        .into_iter()
        .any(|order| lowest <= order && order <= highest && op.accepts(order))
}
