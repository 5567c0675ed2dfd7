//! What a filter is likely to leave of a split's figures.

use std::cmp::Ordering;

use crate::value::NANOS_PER_DAY;
use crate::{CompareOp, Estimate, Filter, Statistics, Value};

/// The share that a test keeps where nothing is known, as in System R.
const EQUAL_SHARE: f64 = 0.1;
const RANGE_SHARE: f64 = 1.0 / 3.0;

/// Narrows `statistics`, none of which is exact any more, to the rows that pass `filter`.
pub(super) fn narrow(statistics: &mut Statistics, filter: &Filter) {
    if let Filter::And(terms) = filter {
        return terms.iter().for_each(|term| narrow(statistics, term));
    }
    let share = share_passing(filter, statistics);
    for figure in [&mut statistics.rows, &mut statistics.bytes] {
        if let Estimate::Estimated(count) = figure {
            *count = (*count as f64 * share).ceil() as u64;
        }
    }
    let Filter::Compare(column, op, value) = filter else { return };
    let Some(figures) = statistics.columns.get_mut(column) else { return };
    figures.nulls = Estimate::Exact(0);
    for (bound, outside) in [(&mut figures.min, Ordering::Less), (&mut figures.max, Ordering::Greater)] {
        if !op.accepts(outside) && bound.value().and_then(|bound| bound.compare(value)) == Some(outside) {
            *bound = Estimate::Estimated(value.clone());
        }
    }
}

/// Values are taken to be spread evenly between their bounds, and tests to be independent.
fn share_passing(filter: &Filter, statistics: &Statistics) -> f64 {
    let null_share = |column: &String| {
        let nulls = *statistics.columns.get(column)?.nulls.value()?;
        Some((nulls as f64 / (*statistics.rows.value()?).max(1) as f64).min(1.0))
    };
    let valid_share = |column| 1.0 - null_share(column).unwrap_or(0.0);
    let shares =
        |terms: &[Filter]| terms.iter().map(|term| share_passing(term, statistics)).collect::<Vec<_>>();
    match filter {
        _ if !filter.may_match(statistics) => 0.0,
        Filter::IsNull(column) => null_share(column).unwrap_or(EQUAL_SHARE),
        Filter::IsNotNull(column) => valid_share(column),
        Filter::Compare(column, op, value) => {
            valid_share(column) * share_compared(statistics, column, *op, value)
        }
        Filter::In(column, values) => {
            let each = values.iter().map(|value| share_compared(statistics, column, CompareOp::Eq, value));
            valid_share(column) * each.sum::<f64>().min(1.0)
        }
        Filter::And(terms) => shares(terms).into_iter().product(),
        Filter::Or(terms) => 1.0 - shares(terms).into_iter().map(|share| 1.0 - share).product::<f64>(),
    }
}

fn share_compared(statistics: &Statistics, column: &str, op: CompareOp, value: &Value) -> f64 {
    let bounds =
        statistics.columns.get(column).and_then(|figures| figures.min.value().zip(figures.max.value()));
    let spread = || {
        let ((min, step), (max, _), (value, _)) =
            (on_a_line(bounds?.0)?, on_a_line(bounds?.1)?, on_a_line(value)?);
        let width = max - min + step;
        let equal = if step > 0.0 { step / width } else { EQUAL_SHARE };
        (width > 0.0).then(|| {
            (((value - min) / width).clamp(0.0, 1.0), equal * f64::from((min..=max).contains(&value)))
        })
    };
    let is_only_value = bounds.is_some_and(|(min, max)| min == max && min == value);
    let unknown = if is_only_value { (0.0, 1.0) } else { (RANGE_SHARE, EQUAL_SHARE) };
    let (less, equal) = spread().unwrap_or(unknown);
    let shares = [(Ordering::Less, less), (Ordering::Equal, equal), (Ordering::Greater, 1.0 - less - equal)];
    shares.iter().filter(|(order, _)| op.accepts(*order)).map(|(_, share)| share).sum::<f64>().clamp(0.0, 1.0)
}

/// The value as a number, and the gap to the next value of its kind.
fn on_a_line(value: &Value) -> Option<(f64, f64)> {
    Some(match *value {
        Value::Int(number) | Value::Time(number) => (number as f64, 1.0),
        Value::Decimal { unscaled, scale } => {
            (unscaled as f64 / 10_f64.powi(scale.into()), 10_f64.powi(-i32::from(scale)))
        }
        Value::Float(number) if number.is_finite() => (number, 0.0),
        Value::Date(days) => (f64::from(days) * NANOS_PER_DAY as f64, NANOS_PER_DAY as f64),
        Value::Timestamp(nanos) => (nanos as f64, 1.0),
        _ => return None,
    })
}
