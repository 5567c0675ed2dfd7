//! What the watermark says of a column or an expression: how far behind it a value that is not late can be.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator};
use overhand_streaming::internal::{Nanos, nanos_per_unit};

use crate::standard::ExactFunction;
use crate::windows::{WindowFunction, interval_nanos};

const SECOND: Nanos = 1_000_000_000;
const HOUR: Nanos = 3600 * SECOND;

/// Of a timestamp, or of a window's `end`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct EventTime {
    /// It is at most so far before the watermark.
    pub(super) lag: Nanos,
    /// It is at most so far after the column that it is computed from.
    pub(super) lead: Nanos,
    /// For windows that all have one size.
    pub(super) window_size: Option<Nanos>,
}

/// For each column of a plan.
pub(super) type EventTimes = Vec<Option<EventTime>>;

impl EventTime {
    /// The column that a watermark is declared on.
    pub(super) const DECLARED: Self = Self { lag: 0, lead: 0, window_size: None };

    /// A timestamp that is from `earliest` to `latest` after this one.
    fn moved(self, earliest: Nanos, latest: Nanos) -> Self {
        Self { lag: self.lag - earliest, lead: self.lead + latest, window_size: None }
    }

    /// For values of `data_type`, which is a timestamp or a window.
    pub(super) fn clock(self, data_type: &DataType) -> Clock {
        match data_type {
            DataType::Struct(fields) if let Some(end) = fields.last() => self.clock(end.data_type()),
            time => Clock { lag: self.lag, unit: nanos_per_unit(time) },
        }
    }
}

/// Turns a watermark into the times of one column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Clock {
    pub(super) lag: Nanos,
    pub(super) unit: Nanos,
}

impl Clock {
    /// The earliest time that `watermark` has not passed.
    pub(super) fn threshold(self, watermark: Option<Nanos>) -> i64 {
        let rounded_up = |watermark: Nanos| -(self.lag - watermark).div_euclid(self.unit);
        watermark.map_or(i64::MIN, |watermark| {
            rounded_up(watermark).clamp(i64::MIN.into(), i64::MAX.into()) as i64
        })
    }
}

/// Looks through the functions that only check their argument.
fn unchecked(expr: &Expr) -> &Expr {
    use datafusion::logical_expr::ScalarUDFImpl;
    const CHECKS: [ExactFunction; 3] =
        [ExactFunction::Opaque, ExactFunction::WholeDays, ExactFunction::WithinNanos];
    match expr {
        Expr::Alias(alias) => unchecked(&alias.expr),
        Expr::ScalarFunction(call) if CHECKS.iter().any(|own| own.name() == call.name()) => {
            unchecked(&call.args[0])
        }
        other => other,
    }
}

fn interval(expr: &Expr) -> Option<Nanos> {
    interval_nanos(unchecked(expr).as_literal()?)
}

fn text(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str()?
}

fn is_utc(zone: Option<&str>) -> bool {
    matches!(zone, None | Some("UTC" | "+00:00" | "Etc/UTC" | "Z"))
}

pub(super) fn event_time(expr: &Expr, schema: &DFSchema, columns: &[Option<EventTime>]) -> Option<EventTime> {
    let of = |expr: &Expr| event_time(expr, schema, columns);
    let timestamp = |expr: &Expr| match expr.get_type(schema).ok()? {
        DataType::Timestamp(_, zone) => Some((of(expr)?, zone)),
        _ => None,
    };
    match unchecked(expr) {
        Expr::Column(column) => {
            columns[schema.maybe_index_of_column(column)?].map(|own| EventTime { lead: 0, ..own })
        }
        Expr::Cast(cast) => {
            let ((time, from), to @ DataType::Timestamp(_, zone)) =
                (timestamp(&cast.expr)?, cast.field.data_type())
            else {
                return None;
            };
            let rounding = (nanos_per_unit(to) - nanos_per_unit(&cast.expr.get_type(schema).ok()?)).max(0);
            // A time with no zone is taken for a local one.
            (from.is_some() || is_utc(zone.as_deref())).then(|| time.moved(-rounding, rounding))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::Plus | Operator::Minus), right }) => {
            let (time, length) =
                if *op == Operator::Plus && interval(left).is_some() { (right, left) } else { (left, right) };
            let ((time, zone), nanos) =
                (timestamp(time)?, interval(length)? * if *op == Operator::Plus { 1 } else { -1 });
            let has_days = matches!(unchecked(length).as_literal(), Some(ScalarValue::IntervalMonthDayNano(Some(own))) if own.days != 0);
            let slack = if has_days && !is_utc(zone.as_deref()) { HOUR } else { 0 };
            let unit = nanos_per_unit(&expr.get_type(schema).ok()?);
            let slack = slack + if nanos % unit == 0 { 0 } else { unit };
            Some(time.moved(nanos - slack, nanos + slack))
        }
        call @ Expr::ScalarFunction(function) => {
            match (WindowFunction::of(call), function.name(), &function.args[..]) {
                (Some((WindowFunction::Tumble | WindowFunction::HopList, [time, size, ..])), ..) => {
                    let size = interval(size)?;
                    Some(EventTime { window_size: Some(size), ..timestamp(time)?.0.moved(1, size) })
                }
                (_, "get_field", [window, field]) => match (of(window)?, text(field)?) {
                    (window, "end") => Some(window.moved(0, 0)),
                    (window, "start") => window.window_size.map(|size| window.moved(-size, -size)),
                    _ => None,
                },
                (_, "date_bin", [size, time, ..]) => Some(timestamp(time)?.0.moved(1 - interval(size)?, 0)),
                (_, "date_trunc", [unit, time]) => {
                    let (time, zone) = timestamp(time)?;
                    let size = match text(unit)?.to_lowercase().as_str() {
                        "second" => SECOND,
                        "minute" => 60 * SECOND,
                        "hour" if is_utc(zone.as_deref()) => HOUR,
                        "hour" => 2 * HOUR,
                        "day" if is_utc(zone.as_deref()) => 24 * HOUR,
                        "day" => 25 * HOUR,
                        _ => return None,
                    };
                    Some(time.moved(1 - size, 0))
                }
                _ => None,
            }
        }
        _ => None,
    }
}
