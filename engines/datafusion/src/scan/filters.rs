//! Filters, both ways, as far as they mean the same on both sides.
//!
//! Casts and arithmetic do not: DataFusion's round and fail by other rules. Floats do only as a `float_key`:
//! DataFusion puts a NaN with its sign bit set below every number, where Overhand puts it above.

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{BinaryExpr, Expr as EngineExpr, Operator, binary_expr, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use overhand_sdk::{CompareOp, Expr, Filter, Predicate, Value, col};

use super::statistics::to_scalar;
use crate::standard::behind_key;
use crate::types::value_type;

/// A deeper filter is left to DataFusion.
const MAX_DEPTH: usize = 40;

const COMPARISONS: [(Operator, CompareOp); 6] = [
    (Operator::Eq, CompareOp::Eq),
    (Operator::NotEq, CompareOp::NotEq),
    (Operator::Lt, CompareOp::Lt),
    (Operator::LtEq, CompareOp::LtEq),
    (Operator::Gt, CompareOp::Gt),
    (Operator::GtEq, CompareOp::GtEq),
];

pub(crate) fn from_engine_filter(filter: &EngineExpr, schema: &SchemaRef) -> Option<Expr> {
    same_meaning(filter, schema, 0).filter(|expr| Predicate::new(expr.clone(), schema).is_ok())
}

/// DataFusion simplifies a filter even after a table has taken it over, perhaps into one that the
/// table cannot apply, such as `false`. Only a filter that is past that may be taken over.
pub(crate) fn is_simplified(filter: &EngineExpr, schema: &SchemaRef) -> bool {
    let Ok(schema) = DFSchema::try_from(schema.clone()) else { return false };
    let (context, filter) =
        (SimplifyContext::builder().with_schema(schema.into()), unnormalize_col(filter.clone()));
    ExprSimplifier::new(context.build()).simplify(filter.clone()).is_ok_and(|simple| simple == filter)
}

fn comparison(operator: Operator) -> Option<CompareOp> {
    COMPARISONS.iter().find(|(known, _)| *known == operator).map(|(_, op)| *op)
}

/// A column or a constant, and the type of its values.
fn operand(expr: &EngineExpr, schema: &SchemaRef) -> Option<(Expr, DataType)> {
    let (own, data_type) = match behind_key(expr).unwrap_or(expr) {
        EngineExpr::Column(column) if behind_key(expr).is_none() && is_float(&column.name, schema) => {
            return None;
        }
        EngineExpr::Column(column) => {
            (col(&column.name), schema.field_with_name(&column.name).ok()?.data_type().clone())
        }
        EngineExpr::Literal(scalar, _) => {
            (Expr::Literal(Value::from_array(&scalar.to_array().ok()?, 0)?), scalar.data_type())
        }
        _ => return None,
    };
    Some((own, value_type(&data_type).clone()))
}

fn is_float(name: &str, schema: &SchemaRef) -> bool {
    schema.field_with_name(name).is_ok_and(|field| value_type(field.data_type()).is_floating())
}

fn compare_alike(a: &DataType, b: &DataType) -> bool {
    (a == b || (a.is_string() && b.is_string())) && !a.is_nested()
}

fn same_meaning(filter: &EngineExpr, schema: &SchemaRef, depth: usize) -> Option<Expr> {
    let inner = |filter: &EngineExpr| same_meaning(filter, schema, depth + 1);
    let inner_column =
        |tested: &EngineExpr| Some(col(&behind_key(tested).unwrap_or(tested).try_as_col()?.name));
    let negated_if = |is_negated: bool, expr: Expr| if is_negated { !expr } else { expr };
    Some(match filter {
        _ if depth > MAX_DEPTH => return None,
        EngineExpr::Column(column) => col(&column.name),
        EngineExpr::Not(negated) => !inner(negated)?,
        EngineExpr::IsNull(tested) => inner_column(tested)?.is_null(),
        EngineExpr::IsNotNull(tested) => inner_column(tested)?.is_not_null(),
        EngineExpr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            inner(left)?.and(inner(right)?)
        }
        EngineExpr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            inner(left)?.or(inner(right)?)
        }
        EngineExpr::BinaryExpr(BinaryExpr { left, op, right }) => {
            let ((left, a), (right, b)) = (operand(left, schema)?, operand(right, schema)?);
            Expr::Compare(left.into(), comparison(*op).filter(|_| compare_alike(&a, &b))?, right.into())
        }
        EngineExpr::InList(list) if !list.list.is_empty() => {
            let (tested, data_type) = operand(&list.expr, schema)?;
            let value = |item| match operand(item, schema)? {
                (Expr::Literal(value), own) if compare_alike(&data_type, &own) => Some(value),
                _ => None,
            };
            negated_if(list.negated, tested.is_in(list.list.iter().map(value).collect::<Option<Vec<_>>>()?))
        }
        EngineExpr::Like(like) if matches!(like.escape_char, None | Some('\\')) => {
            let Expr::Literal(Value::Text(pattern)) = operand(&like.pattern, schema)?.0 else { return None };
            let matches = if like.case_insensitive { Expr::ILike } else { Expr::Like };
            negated_if(like.negated, matches(operand(&like.expr, schema)?.0.into(), pattern))
        }
        _ => return None,
    })
}

/// The filter of DataFusion's that keeps the same rows, if there is one.
pub(crate) fn to_engine_filter(filter: &Filter, schema: &DFSchema) -> Option<EngineExpr> {
    let column = |name: &str| {
        let (qualifier, field) = schema.qualified_field_with_unqualified_name(name).ok()?;
        Some((EngineExpr::Column(Column::from((qualifier, field))), field.data_type()))
    };
    let each = |terms: &[Filter]| {
        terms.iter().map(|term| to_engine_filter(term, schema)).collect::<Option<Vec<_>>>()
    };
    match filter {
        Filter::Compare(name, op, value) => {
            let ((column, data_type), (operator, _)) =
                (column(name)?, COMPARISONS.iter().find(|(_, own)| own == op)?);
            Some(binary_expr(column, *operator, lit(to_scalar(value, data_type)?)))
        }
        Filter::In(name, values) => {
            let (column, data_type) = column(name)?;
            let list = values.iter().map(|value| to_scalar(value, data_type).map(lit));
            Some(column.in_list(list.collect::<Option<_>>()?, false))
        }
        Filter::IsNull(name) => Some(column(name)?.0.is_null()),
        Filter::IsNotNull(name) => Some(column(name)?.0.is_not_null()),
        Filter::And(terms) if terms.len() <= MAX_DEPTH => each(terms)?.into_iter().reduce(EngineExpr::and),
        Filter::Or(terms) if terms.len() <= MAX_DEPTH => each(terms)?.into_iter().reduce(EngineExpr::or),
        _ => None,
    }
}
