//! Arithmetic on dates and times. DataFusion drops the hours that are added to a date, and `date_bin` gives null
//! outside the years that nanoseconds reach.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::{CastOptions, cast, cast_with_options};
use datafusion::arrow::datatypes::{DataType, IntervalMonthDayNanoType, IntervalUnit, TimeUnit};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{self, BinaryExpr, Expr, ExprSchemable, Operator};
use datafusion::sql::sqlparser::ast::BinaryOperator;
use overhand_sdk::Error;

use super::ExactFunction;
use crate::error::to_engine;

const NANOS_PER_DAY: i64 = 86_400_000_000_000;

fn is_date(expr: &Expr, schema: &DFSchema) -> bool {
    matches!(expr.get_type(schema), Ok(DataType::Date32))
}

/// Makes a date plus `INTERVAL '36 hours'` a timestamp. A later rule could not change the column's type.
#[derive(Debug)]
pub(crate) struct HoursPlanner;

impl ExprPlanner for HoursPlanner {
    fn plan_binary_op(
        &self,
        mut both: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let has_hours = |expr: &Expr| {
            let interval = expr.as_literal().filter(|own| matches!(own.data_type(), DataType::Interval(_)));
            interval.is_some_and(|own| own.to_array().is_ok_and(|own| whole_days(&own).is_err()))
        };
        let date = match both.op {
            BinaryOperator::Plus | BinaryOperator::Minus if has_hours(&both.right) => &mut both.left,
            BinaryOperator::Plus if has_hours(&both.left) => &mut both.right,
            _ => return Ok(PlannerResult::Original(both)),
        };
        if is_date(date, schema) {
            *date =
                logical_expr::cast(std::mem::take(date), DataType::Timestamp(TimeUnit::Microsecond, None));
        }
        Ok(PlannerResult::Original(both))
    }
}

pub(super) fn rewrite(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let is_interval = |expr: &Expr| matches!(expr.get_type(schema), Ok(DataType::Interval(_)));
    let (check, value) = match &mut expr {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Plus | Operator::Minus, right }) => match () {
            () if is_interval(right) && is_date(left, schema) => (ExactFunction::WholeDays, &mut **right),
            () if is_date(right, schema) && is_interval(left) => (ExactFunction::WholeDays, &mut **left),
            () => return Ok(Transformed::no(expr)),
        },
        Expr::ScalarFunction(call) if call.name() == "date_bin" && call.args.len() > 1 => {
            match call.args[1].get_type(schema) {
                Ok(DataType::Timestamp(unit, _)) if unit != TimeUnit::Nanosecond => {
                    (ExactFunction::WithinNanos, &mut call.args[1])
                }
                _ => return Ok(Transformed::no(expr)),
            }
        }
        _ => return Ok(Transformed::no(expr)),
    };
    *value = check.call(vec![std::mem::take(value)]);
    Ok(Transformed::yes(expr))
}

pub(super) fn whole_days(intervals: &ArrayRef) -> Result<ArrayRef> {
    let parts = cast(intervals, &DataType::Interval(IntervalUnit::MonthDayNano))?;
    if parts
        .as_primitive::<IntervalMonthDayNanoType>()
        .iter()
        .flatten()
        .all(|own| own.nanoseconds % NANOS_PER_DAY == 0)
    {
        return Ok(intervals.clone());
    }
    let error = Error::invalid_data("a DATE cannot take the hours of an interval");
    Err(to_engine(error.with_hint("first CAST the date to TIMESTAMP(6)")))
}

pub(super) fn within_nanos(times: &ArrayRef) -> Result<ArrayRef> {
    let DataType::Timestamp(_, zone) = times.data_type() else { return Ok(times.clone()) };
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    cast_with_options(times, &DataType::Timestamp(TimeUnit::Nanosecond, zone.clone()), &strict).map_err(
        |_| {
            let error = Error::invalid_data("date_bin takes only times from 1677 to 2262");
            to_engine(error.with_hint("use date_trunc, or keep the others from it with CASE"))
        },
    )?;
    Ok(times.clone())
}
