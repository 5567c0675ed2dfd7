//! Gathering the splits of a plan, and judging a file by the columns that are constant in it.

use overhand_sdk::arrow::array::{Array, RecordBatch};
use overhand_sdk::{Estimate, Predicate, Result, ScanPlan, Split, Statistics, Value};

/// Splits keep their columns' figures until those take about this much. The plan's own are always whole.
const MAX_COLUMN_STATISTICS_BYTES: usize = 4 << 20;

/// Gathers splits, and keeps the memory of their figures bounded.
#[derive(Default)]
pub(crate) struct Splits {
    all: Vec<Split>,
    total: Option<Statistics>,
    figure_bytes: usize,
}

impl Splits {
    pub(crate) fn push(&mut self, split: Split) {
        /// A node of the map, which has room for about six.
        const BYTES_PER_NODE: usize = 1800;
        self.total = Some(Statistics::sum(self.total.iter().chain([split.statistics()])));
        self.figure_bytes += split.statistics().columns.len().div_ceil(6) * BYTES_PER_NODE;
        let mut figures = Statistics::default();
        (figures.rows, figures.bytes) = (split.statistics().rows, split.statistics().bytes);
        self.all.push(if self.figure_bytes > MAX_COLUMN_STATISTICS_BYTES {
            split.with_statistics(figures)
        } else {
            split
        });
    }

    pub(crate) fn into_plan(mut self) -> ScanPlan {
        self.all.shrink_to_fit();
        let mut plan = ScanPlan::new(self.all);
        plan.statistics = self.total.unwrap_or(plan.statistics);
        plan
    }
}

/// Whether `row` passes those of `filters` whose columns it has.
pub(crate) fn passes(row: &RecordBatch, filters: &[Predicate]) -> Result<bool> {
    for filter in filters {
        let applies = filter.expr().columns().iter().all(|name| row.column_by_name(name).is_some());
        if applies && filter.evaluate(row)?.true_count() == 0 {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Adds the figures of columns that have the value in `row` throughout.
pub(crate) fn describe_constants(row: &RecordBatch, statistics: &mut Statistics) {
    let has_rows = matches!(statistics.rows, Estimate::Exact(1..));
    for (field, column) in row.schema_ref().fields().iter().zip(row.columns()) {
        let figures = statistics.columns.entry(field.name().clone()).or_default();
        figures.nulls = if column.is_null(0) { statistics.rows } else { Estimate::Exact(0) };
        figures.min = match Value::from_array(column, 0) {
            None | Some(Value::Null) => Estimate::Unknown,
            Some(value) if has_rows => Estimate::Exact(value),
            Some(value) => Estimate::Estimated(value),
        };
        figures.max = figures.min.clone();
    }
}
