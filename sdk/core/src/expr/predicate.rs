//! An expression checked against a schema, ready to run.

use std::sync::Arc;

use super::arithmetic::calculate;
use super::coerce::{coerce_literal, repeat};
use super::compare::{compare_columns, compare_with, is_in};
use super::projection::field_of;
use super::{Expr, deeper, lit};
use crate::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, Scalar};
use crate::arrow::compute::kernels::comparison::{ilike, like};
use crate::arrow::compute::{CastOptions, and_kleene, cast, cast_with_options, is_null, not, or_kleene};
use crate::arrow::datatypes::{DataType, SchemaRef};
use crate::arrow::error::ArrowError;
use crate::{Error, Result, Value, column_index, numeric_text, type_name};

/// A true-or-false expression whose names and types have been checked.
///
/// ```
/// use overhand_sdk::arrow::array::{ArrayRef, Int32Array, RecordBatch};
/// use overhand_sdk::{Predicate, col};
///
/// let x: ArrayRef = std::sync::Arc::new(Int32Array::from(vec![Some(1), None, Some(3)]));
/// let batch = RecordBatch::try_from_iter([("x", x)]).unwrap();
/// let predicate = Predicate::new(col("x").gt(1.5), &batch.schema()).unwrap();
/// assert_eq!(predicate.filter(&batch).unwrap().num_rows(), 1);
/// ```
#[derive(Debug, Clone)]
pub struct Predicate(Expr);

impl Predicate {
    /// Checks `expr` against `schema`, and gives each constant the kind of the column beside it.
    pub fn new(expr: Expr, schema: &SchemaRef) -> Result<Self> {
        let empty = RecordBatch::new_empty(schema.clone());
        let predicate = Self(bind(expr, &empty, 0)?);
        predicate.evaluate(&empty)?;
        Ok(predicate)
    }

    /// The expression, with its constants coerced.
    pub fn expr(&self) -> &Expr {
        &self.0
    }

    /// True, false or null for each row. `batch` needs only the columns that the predicate reads.
    pub fn evaluate(&self, batch: &RecordBatch) -> Result<BooleanArray> {
        truths(&self.0, batch)
    }

    /// The rows for which the predicate is true.
    pub fn filter(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        crate::select::filter(batch, &self.evaluate(batch)?)
    }
}

/// Types come from evaluating over `empty`, so that checking and running cannot disagree.
pub(super) fn bind(expr: Expr, empty: &RecordBatch, depth: usize) -> Result<Expr> {
    let depth = deeper(depth)?;
    let operands = match &expr {
        Expr::Compare(left, _, right) | Expr::Arithmetic(left, _, right) => vec![left, right],
        Expr::In(tested, _) => vec![tested],
        _ => Vec::new(),
    };
    for operand in operands {
        if let Expr::Column(name) = &**operand {
            numeric_text::refuse_among(empty.schema_ref(), [name])?;
        }
    }
    let sub = |inner: Box<Expr>| bind(*inner, empty, depth).map(Box::new);
    let all = |terms: Vec<Expr>| -> Result<Vec<Expr>> {
        terms.into_iter().map(|term| bind(term, empty, depth)).collect()
    };
    let fit = |values: Vec<Value>, tested: &Expr| -> Result<Vec<Value>> {
        let column = match is_padded_number(tested, empty) && values.iter().any(is_number) {
            true => DataType::Int64,
            false => evaluate(tested, empty)?.data_type().clone(),
        };
        let coerce = |value| coerce_literal(value, &column);
        let fitted: Result<_> = values.into_iter().map(coerce).collect();
        fitted.map_err(|error| error.at(format_args!("`{tested}`")))
    };
    Ok(match expr {
        Expr::Column(_) | Expr::Literal(_) => expr,
        Expr::Compare(left, op, right) => match (*sub(left)?, op, *sub(right)?) {
            (tested, op, Expr::Literal(value)) => {
                let constant = fit(vec![value], &tested)?.swap_remove(0);
                Expr::Compare(Box::new(tested), op, Box::new(lit(constant)))
            }
            (Expr::Literal(value), op, tested) => {
                let constant = fit(vec![value], &tested)?.swap_remove(0);
                Expr::Compare(Box::new(tested), op.mirrored(), Box::new(lit(constant)))
            }
            (left, op, right) => Expr::Compare(Box::new(left), op, Box::new(right)),
        },
        Expr::Arithmetic(left, op, right) => Expr::Arithmetic(sub(left)?, op, sub(right)?),
        Expr::And(terms) => Expr::And(all(terms)?.into_iter().flat_map(Expr::into_conjuncts).collect()),
        Expr::Or(terms) => Expr::Or(all(terms)?),
        Expr::Not(inner) => Expr::Not(sub(inner)?),
        Expr::IsNull(inner) => Expr::IsNull(sub(inner)?),
        Expr::In(tested, values) => {
            let tested = sub(tested)?;
            let values = fit(values, &tested)?;
            Expr::In(tested, values)
        }
        Expr::Like(inner, pattern) => Expr::Like(sub(inner)?, pattern),
        Expr::ILike(inner, pattern) => Expr::ILike(sub(inner)?, pattern),
        Expr::Field(inner, name) => Expr::Field(sub(inner)?, name),
    })
}

fn is_number(value: &Value) -> bool {
    matches!(value, Value::Int(_) | Value::Decimal { .. } | Value::Float(_))
}

fn is_padded_number(expr: &Expr, batch: &RecordBatch) -> bool {
    matches!(expr, Expr::Column(name) if batch.schema_ref().field_with_name(name).is_ok_and(numeric_text::is_padded))
}

/// Binding lets text meet a number only where it is a [padded number](numeric_text::mark_padded).
fn beside(constants: &[Value], values: ArrayRef) -> Result<ArrayRef> {
    if !values.data_type().is_string() || !constants.iter().any(is_number) {
        return Ok(values);
    }
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    cast_with_options(&values, &DataType::Int64, &strict).map_err(|_| {
        Error::invalid_data("the column has a value that is no number")
            .with_hint("compare it with text in 'single quotes'")
    })
}

pub(super) fn evaluate(expr: &Expr, batch: &RecordBatch) -> Result<ArrayRef> {
    match expr {
        Expr::Column(name) => decoded(batch.column(column_index(batch.schema_ref(), name)?)),
        Expr::Literal(value) => repeat(value, batch.num_rows()),
        Expr::Field(inner, name) => decoded(&field_of(inner, name, batch)?.1),
        Expr::Arithmetic(left, op, right) => {
            calculate(&evaluate(left, batch)?, *op, &evaluate(right, batch)?)
                .map_err(|error| error.at(format_args!("`{expr}`")))
        }
        _ => Ok(Arc::new(truths(expr, batch)?)),
    }
}

type Join = fn(&BooleanArray, &BooleanArray) -> Result<BooleanArray, ArrowError>;

fn truths(expr: &Expr, batch: &RecordBatch) -> Result<BooleanArray> {
    let values = |inner: &Expr| evaluate(inner, batch);
    let located = |error: Error| error.at(format_args!("`{expr}`"));
    let fold = |terms: &[Expr], start: bool, join: Join| {
        let start = BooleanArray::from(vec![start; batch.num_rows()]);
        terms.iter().try_fold(start, |so_far, term| Ok(join(&so_far, &truths(term, batch)?)?))
    };
    match expr {
        Expr::Compare(left, op, right) => match &**right {
            Expr::Literal(value) => compare_with(
                &beside(std::slice::from_ref(value), values(left)?).map_err(located)?,
                *op,
                value,
            ),
            right => compare_columns(&values(left)?, *op, &values(right)?).map_err(located),
        },
        Expr::And(terms) => fold(terms, true, and_kleene),
        Expr::Or(terms) => fold(terms, false, or_kleene),
        Expr::Not(inner) => Ok(not(&truths(inner, batch)?)?),
        Expr::IsNull(inner) => Ok(is_null(&values(inner)?)?),
        Expr::In(tested, list) => is_in(&beside(list, values(tested)?).map_err(located)?, list),
        Expr::Like(tested, pattern) | Expr::ILike(tested, pattern) => {
            let text = values(tested)?;
            if !text.data_type().is_string() {
                let message = format!("LIKE takes text, not {}", type_name(text.data_type()));
                return Err(located(Error::invalid_argument(message)));
            }
            let pattern = cast(&repeat(&pattern.as_str().into(), 1)?, text.data_type())?;
            let matches = if matches!(expr, Expr::Like(..)) { like } else { ilike };
            Ok(matches(&text, &Scalar::new(pattern))?)
        }
        Expr::Column(_) | Expr::Literal(_) | Expr::Arithmetic(..) | Expr::Field(..) => {
            let column = values(expr)?;
            match column.data_type() {
                DataType::Boolean => Ok(column.as_boolean().clone()),
                DataType::Null => Ok(BooleanArray::new_null(column.len())),
                other => Err(located(Error::invalid_argument(format!(
                    "this is {}, where true or false is needed",
                    type_name(other)
                )))
                .with_hint("compare it with something")),
            }
        }
    }
}

/// The column's values, without dictionary or run-end encoding.
fn decoded(column: &ArrayRef) -> Result<ArrayRef> {
    match column.data_type() {
        DataType::Dictionary(_, values) => decoded(&cast(column, values)?),
        DataType::RunEndEncoded(_, values) => decoded(&cast(column, values.data_type())?),
        _ => Ok(column.clone()),
    }
}
