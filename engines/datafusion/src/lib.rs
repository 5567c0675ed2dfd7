//! DataFusion on Overhand's sources, sinks, shuffle and checkpoints. One call sets it up:
//!
//! ```
//! use overhand_datafusion::datafusion::prelude::SessionContext;
//! use overhand_datafusion::{SessionContextExt, WithOverhand};
//!
//! # #[tokio::main] async fn main() -> overhand_datafusion::datafusion::error::Result<()> {
//! let context = SessionContext::new().with_overhand(overhand_cli::registry())?;
//! context.register_input("nation", "tpch://nation").await?;
//!
//! let regions = context.sql("SELECT n_regionkey, count(*) FROM nation GROUP BY 1").await?;
//! assert_eq!(regions.count().await?, 5);
//! # Ok(()) }
//! ```
//!
//! [`DataFrameExt`] adds persist, checkpoint, two-phase writes and streaming queries. [`DatasetExt`] hands a
//! `Dataset` to SQL and back.

mod background;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod copy;
mod dataset;
mod error;
mod frame;
mod grace_hash;
mod installed;
mod joins;
mod json;
mod locations;
mod memory;
mod optimizer;
mod runtime_filters;
mod scan;
mod setup;
mod shuffle;
mod standard;
mod stock_formats;
mod stream;
mod table;
mod types;
mod windows;
mod wording;
mod write;

pub use datafusion;
pub use overhand_streaming as streaming;

#[cfg(feature = "cli")]
pub use cli::main;
pub use dataset::DatasetExt;
pub use frame::DataFrameExt;
pub use setup::{Overhand, SessionContextExt, WithOverhand};
pub use shuffle::ShuffleExec;
pub use table::OverhandTable;
pub use windows::{hop, session, tumble};

/// The parts that `overhand-ballista` and the Python package of the same version share. They are no public interface.
#[doc(hidden)]
pub mod internal {
    pub use crate::background::{clean_up, cleaned_up};
    pub use crate::copy::with_copy_as_insert;
    pub use crate::dataset::{context_for, query_in};
    pub use crate::error::{from_engine, to_engine};
    pub use crate::frame::Remote;
    pub use crate::grace_hash::{GraceHashExec, emits_build_rows_last};
    pub use crate::json::{json_function, json_functions};
    pub use crate::memory::{arrow_bytes, task_in};
    pub use crate::scan::{Invalidator, PlannedScan, ScanSpec};
    pub use crate::shuffle::{EngineHash, Registered, ShuffleSortExec, Shuffles, record_write};
    pub use crate::standard::{ExactAggregate, ExactFunction, guard_physical_rules};
    pub use crate::stock_formats::{CopyFormat, CopyLayout, Encoding};
    pub use crate::stream::{
        Hole, Marker, Program, RemoteStream, RunningOperator, StateOperator, StreamTable,
    };
    pub use crate::table::{open_as, with_aggregates_answered, with_nested_fields};
    pub use crate::windows::{Sessions, WindowFunction};
    pub use crate::write::{CommitExec, Destination, StageExec, cast_to, ordering_of};
}
