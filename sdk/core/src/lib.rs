//! The items of `overhand-sdk`, with a choice of what is built. Its documentation starts with an example.
//!
//! | feature | gives |
//! | --- | --- |
//! | `sql`, a default | `parse_schema`, and [`Expr`] from text. Without it no SQL parser is built |
//! | `arrow-59`, a default, or `arrow-60` | that version of [`arrow`]. One is needed, and 60 wins |
//! | `conformance` | the kit that checks a connector |

mod commit;
#[doc(hidden)]
pub mod commit_gate;
#[cfg(feature = "conformance")]
pub mod conformance;
#[doc(hidden)]
pub mod csv;
mod error;
mod expr;
mod filter;
mod folder;
mod location;
mod memory;
mod names;
#[doc(hidden)]
pub mod numeric_text;
mod options;
mod payload;
mod per_process;
mod random;
mod registry;
mod scan;
#[doc(hidden)]
pub mod schema;
#[doc(hidden)]
pub mod select;
mod sink;
#[doc(hidden)]
pub mod size;
mod sort_key;
mod source;
#[cfg(feature = "sql")]
mod sql;
mod statistics;
mod store_error;
mod stream;
#[doc(hidden)]
pub mod types;
mod value;

#[cfg(not(any(feature = "arrow-59", feature = "arrow-60")))]
compile_error!("choose a version of Arrow: add the feature `arrow-59` or `arrow-60`");

#[cfg(all(feature = "arrow-59", not(feature = "arrow-60")))]
pub use ::arrow;
#[cfg(feature = "arrow-60")]
pub use arrow_60 as arrow;
pub use async_trait::async_trait;
pub use bytes;
pub use futures;

pub use commit::Written;
pub use error::{CommitOutcome, Error, ErrorKind, Result};
#[doc(hidden)]
pub use expr::Projection;
pub use expr::{ArithmeticOp, CompareOp, Expr, Predicate, col, lit};
pub use filter::Filter;
pub use folder::{Folder, FolderSource, FolderWriter};
pub use location::Location;
pub use memory::{MemoryQuota, QuotaReservation};
pub use names::column_index;
#[doc(hidden)]
pub use names::{column_at, is_slip_for, unknown_name};
pub use numeric_text::mark as mark_numeric_text;
pub use options::Options;
#[doc(hidden)]
pub use per_process::PerProcess;
#[doc(hidden)]
pub use random::random_id;
pub use registry::Registry;
pub use scan::{
    BatchStream, ExpressionScan, PrunedFilteredScan, PrunedScan, RuntimeFilter, Scan, ScanAggregate,
    ScanBuilder, ScanMetrics, ScanPlan, ScanPlanner, ScanRequest, Split, Support, Table, TableScan,
    batch_stream, limit_stream,
};
pub use sink::{
    Begin, CommitMessage, Epoch, Guarantee, JobId, SaveMode, Sink, SinkWriter, TaskAttempt, WriteJob,
};
pub use sort_key::SortKey;
pub use source::{DataSource, Input, Output};
#[cfg(feature = "sql")]
pub use sql::parse_schema;
pub use statistics::{ColumnStatistics, Estimate, Statistics};
pub use stream::{LatestOffset, Offset, ReadLimit, StreamSource};
pub use types::type_name;
pub use value::Value;
