//! Windows of event time: `tumble`, `hop` and `session`. They mean the same on a table and on a stream.

mod functions;
mod rule;
mod sessions;

use std::time::Duration;

use datafusion::arrow::datatypes::IntervalMonthDayNano;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, lit};

pub use functions::WindowFunction;
pub(crate) use functions::{in_units, interval_nanos, windows_of};
pub(crate) use rule::{WindowRule, session_among};
pub use sessions::Sessions;

fn interval(length: Duration) -> Expr {
    let nanos = length.as_nanos().try_into().unwrap_or(i64::MAX);
    lit(ScalarValue::IntervalMonthDayNano(Some(IntervalMonthDayNano::new(0, 0, nanos))))
}

/// The window of `size` that `time` is in, as a struct of `start` and `end`. Windows count from 1970, in UTC.
pub fn tumble(time: Expr, size: Duration) -> Expr {
    WindowFunction::Tumble.call(vec![time, interval(size)])
}

/// Each window of `size` that `time` is in, where one starts every `slide`. A row counts once for each.
pub fn hop(time: Expr, size: Duration, slide: Duration) -> Expr {
    WindowFunction::Hop.call(vec![time, interval(size), interval(slide)])
}

/// As a key of a grouping: the session of the other keys, which ends `gap` after its last row.
pub fn session(time: Expr, gap: Duration) -> Expr {
    WindowFunction::Session.call(vec![time, interval(gap)])
}
