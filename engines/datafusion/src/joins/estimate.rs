//! How many rows a plan gives, and how many different values each column has.
//!
//! Values are taken to be spread evenly, and columns to be independent. Of two columns that are joined, the one with
//! fewer values is taken to have none that the other lacks.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{ColumnStatistics, JoinType, ScalarValue};
use datafusion::error::Result;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::PhysicalExpr;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::union::UnionExec;

use super::Plan;
use super::selectivity::{UNKNOWN_SHARE, share_passing};

#[derive(Debug, Clone)]
pub(super) struct Estimate {
    pub(super) rows: f64,
    pub(super) columns: Vec<Spread>,
}

/// The values of one column.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Spread {
    pub(super) distinct: Option<f64>,
    pub(super) range: Option<(f64, f64)>,
}

pub(super) fn as_number(value: &ScalarValue) -> Option<f64> {
    let stored = match value.data_type() {
        own if own.is_temporal() => &value.cast_to(&DataType::Int64).ok()?,
        own if own.is_numeric() => value,
        _ => return None,
    };
    f64::try_from(stored.cast_to(&DataType::Float64).ok()?).ok().filter(|number| number.is_finite())
}

impl Spread {
    fn of(figures: &ColumnStatistics, data_type: &DataType, rows: f64) -> Self {
        let range = figures
            .min_value
            .get_value()
            .and_then(as_number)
            .zip(figures.max_value.get_value().and_then(as_number));
        let is_whole = data_type.is_integer() || *data_type == DataType::Date32;
        let within_range = range.filter(|_| is_whole).map(|(min, max)| max - min + 1.0);
        let counted = figures.distinct_count.get_value().map(|count| *count as f64);
        let distinct = counted.into_iter().chain(within_range).reduce(f64::min);
        Self { distinct: distinct.map(|count| count.min(rows).max(1.0)), range }
    }

    /// What is left when `share` of its `rows` are kept at random.
    fn sampled(self, rows: f64, share: f64) -> Self {
        let left =
            |count: f64| (count * (1.0 - (1.0 - share.min(1.0)).powf((rows / count).max(1.0)))).max(1.0);
        Self { distinct: self.distinct.map(left), ..self }
    }
}

impl Estimate {
    /// `None` if its source does not say how many rows it has.
    pub(super) fn of_leaf(plan: &Plan) -> Result<Option<Self>> {
        let (figures, schema) =
            (StatisticsContext::new().compute(&**plan, &StatisticsArgs::new())?, plan.schema());
        Ok(figures.num_rows.get_value().map(|rows| {
            let spread = |(at, field): (usize, &FieldRef)| {
                let own = figures.column_statistics.get(at);
                own.map(|own| Spread::of(own, field.data_type(), *rows as f64)).unwrap_or_default()
            };
            Self {
                rows: (*rows as f64).max(1.0),
                columns: schema.fields().iter().enumerate().map(spread).collect(),
            }
        }))
    }

    /// Of a node whose children have the estimates `inputs`.
    pub(super) fn of(plan: &Plan, inputs: &[Self]) -> Result<Self> {
        let mut estimate = match inputs {
            [] => Self::of_leaf(plan)?.unwrap_or(Self { rows: 1.0, columns: Vec::new() }),
            [first, ..] => Self::of_known(plan, inputs).unwrap_or_else(|| {
                // Sorts, limits and windows hand their input's columns on.
                let is_handed_on = plan.schema().fields().starts_with(plan.children()[0].schema().fields());
                Self {
                    rows: first.rows,
                    columns: if is_handed_on { first.columns.clone() } else { Vec::new() },
                }
            }),
        };
        estimate.columns.resize(plan.schema().fields().len(), Spread::default());
        Ok(match plan.fetch() {
            Some(rows) => estimate.sampled((rows as f64 / estimate.rows).min(1.0)),
            None => estimate,
        })
    }

    fn of_known(plan: &Plan, inputs: &[Self]) -> Option<Self> {
        let input = &inputs[0];
        if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            let columns = projection.expr().iter().map(|own| input.spread_of(&own.expr)).collect();
            return Some(Self { rows: input.rows, columns });
        }
        if let Some(filter) = plan.downcast_ref::<FilterExec>() {
            return Some(input.filtered(filter.predicate()).projected(filter.projection().as_deref()));
        }
        if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
            let groups = aggregate.group_expr();
            let columns = Vec::from_iter(groups.expr().iter().map(|(key, _)| input.spread_of(key)));
            return Some(Self { rows: input.combinations(columns.iter().copied()), columns });
        }
        if plan.is::<UnionExec>() {
            return inputs.iter().cloned().reduce(Self::united);
        }
        let other = inputs.get(1)?;
        if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
            let keys =
                Vec::from_iter(join.on().iter().map(|(a, b)| (input.spread_of(a), other.spread_of(b))));
            let share = if join.filter().is_some() { UNKNOWN_SHARE } else { 1.0 };
            return Some(
                input.joined(other, &keys, share, *join.join_type()).projected(join.projection.as_deref()),
            );
        }
        if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
            return Some(
                input
                    .joined(other, &[], UNKNOWN_SHARE, *join.join_type())
                    .projected(join.projection().as_deref()),
            );
        }
        plan.is::<CrossJoinExec>().then(|| input.joined(other, &[], 1.0, JoinType::Inner))
    }

    pub(super) fn spread_of(&self, expr: &Arc<dyn PhysicalExpr>) -> Spread {
        if let Some(column) = expr.downcast_ref::<Column>() {
            return self.columns.get(column.index()).copied().unwrap_or_default();
        }
        if let Some(cast) = expr.downcast_ref::<CastExpr>().filter(|cast| cast.cast_type().is_numeric()) {
            return self.spread_of(cast.expr());
        }
        let counts = collect_columns(expr).into_iter().map(|own| self.columns.get(own.index())?.distinct);
        Spread { distinct: counts.product::<Option<f64>>().map(|count| count.min(self.rows)), range: None }
    }

    /// How many different combinations these columns have.
    fn combinations(&self, columns: impl Iterator<Item = Spread>) -> f64 {
        columns.map(|own| own.distinct.unwrap_or(self.rows)).fold(1.0, |all, own| (all * own).min(self.rows))
    }

    fn sampled(&self, share: f64) -> Self {
        let columns = self.columns.iter().map(|own| own.sampled(self.rows, share)).collect();
        Self { rows: (self.rows * share).max(1.0), columns }
    }

    fn filtered(&self, predicate: &Arc<dyn PhysicalExpr>) -> Self {
        let mut narrowed = self.clone();
        let mut estimate = self.sampled(share_passing(predicate, &mut narrowed, 0));
        for (own, narrowed) in estimate.columns.iter_mut().zip(narrowed.columns) {
            (own.distinct, own.range) =
                (own.distinct.into_iter().chain(narrowed.distinct).reduce(f64::min), narrowed.range);
        }
        estimate
    }

    pub(super) fn projected(self, kept: Option<&[usize]>) -> Self {
        match kept {
            Some(kept) => Self { columns: kept.iter().map(|at| self.columns[*at]).collect(), ..self },
            None => self,
        }
    }

    fn united(mut self, other: Self) -> Self {
        for (own, other) in self.columns.iter_mut().zip(other.columns) {
            own.distinct = own.distinct.zip(other.distinct).map(|(a, b)| a.max(b));
            own.range = own.range.zip(other.range).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1)));
        }
        Self { rows: self.rows + other.rows, ..self }
    }

    /// How many pairs of rows agree in `keys`.
    pub(super) fn matches(&self, other: &Self, keys: &[(Spread, Spread)]) -> f64 {
        // Where nothing is known, the smaller side is taken to have each key once.
        let unknown = self.rows.min(other.rows);
        let values =
            |(a, b): &(Spread, Spread)| a.distinct.unwrap_or(unknown).max(b.distinct.unwrap_or(unknown));
        // The columns of a compound key are seldom independent.
        let compound = self
            .combinations(keys.iter().map(|key| key.0))
            .min(other.combinations(keys.iter().map(|key| key.1)));
        self.rows * other.rows / keys.iter().map(values).fold(compound, f64::max)
    }

    /// Of a join on `keys`, whose other conditions keep `share` of the pairs.
    pub(super) fn joined(&self, other: &Self, keys: &[(Spread, Spread)], share: f64, kind: JoinType) -> Self {
        /// Someone who asks for the rows without a match expects some.
        const LEAST_UNMATCHED: f64 = 0.1;
        let pairs = (self.matches(other, keys) * share).clamp(1.0, f64::from(f32::MAX));
        let found = |own: Spread, other: Spread| {
            own.distinct.zip(other.distinct).map_or(1.0, |(a, b)| (b / a).min(1.0))
        };
        let left = keys.iter().map(|(a, b)| found(*a, *b)).fold(1.0, f64::min).min(pairs / self.rows);
        let right = keys.iter().map(|(a, b)| found(*b, *a)).fold(1.0, f64::min).min(pairs / other.rows);
        let both = |rows: f64, left: f64, right: f64| Self {
            rows,
            columns: [self.sampled(left).columns, other.sampled(right).columns].concat(),
        };
        let marked =
            |own: &Self| Self { rows: own.rows, columns: [&own.columns[..], &[Spread::default()]].concat() };
        match kind {
            JoinType::Inner => both(pairs, left, right),
            JoinType::Left => both(pairs.max(self.rows), 1.0, right),
            JoinType::Right => both(pairs.max(other.rows), left, 1.0),
            JoinType::Full => both(pairs.max(self.rows).max(other.rows), 1.0, 1.0),
            JoinType::LeftSemi => self.sampled(left),
            JoinType::RightSemi => other.sampled(right),
            JoinType::LeftAnti => self.sampled((1.0 - left).max(LEAST_UNMATCHED)),
            JoinType::RightAnti => other.sampled((1.0 - right).max(LEAST_UNMATCHED)),
            JoinType::LeftMark => marked(self),
            JoinType::RightMark => marked(other),
        }
    }
}
