//! Reading: the traits that a source implements, and the scan that completes their work.

mod aggregate;
mod estimate;
mod lease;
mod planner;
mod runtime_filter;
mod stream;
mod table;
mod tiers;

pub use aggregate::ScanAggregate;
pub use planner::{ScanMetrics, ScanPlan, ScanPlanner, ScanRequest, Split, Support};
pub use runtime_filter::RuntimeFilter;
pub use stream::{BatchStream, batch_stream, limit_stream};
pub use table::{Scan, ScanBuilder, Table};
pub use tiers::{ExpressionScan, PrunedFilteredScan, PrunedScan, TableScan};
