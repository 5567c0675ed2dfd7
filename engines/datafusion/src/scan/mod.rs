//! Reading a table in a plan: what is pushed down, how splits are shared, and the leaf that reads them.

mod exec;
mod filters;
mod numeric_text;
mod opening;
mod planned;
mod statistics;

pub(crate) use exec::{RuntimeSource, ScanExec};
pub(crate) use filters::{from_engine_filter, is_simplified, to_engine_filter};
pub(crate) use numeric_text::NumericTextRule;
pub use opening::Invalidator;
pub(crate) use opening::Opening;
pub use planned::{PlannedScan, ScanSpec};
pub(crate) use statistics::to_scalar;
