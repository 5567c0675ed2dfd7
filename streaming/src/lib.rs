//! Spark's structured streaming: micro-batches over replayable sources, which survive a kill at any moment.
//!
//! ```
//! use overhand_shuffle::Session;
//! use overhand_streaming::{Stream, StreamOptions, Trigger};
//!
//! # #[tokio::main] async fn main() -> overhand_sdk::Result<()> {
//! # let folder = tempfile::tempdir()?;
//! # let [inbox, out, checkpoint] = ["inbox", "out", "checkpoint"].map(|name| folder.path().join(name));
//! # std::fs::create_dir(&inbox)?;
//! std::fs::write(inbox.join("a.csv"), "shop,cents\na,5\nb,700\n")?;
//!
//! let registry = overhand_connectors::registry();
//! let sales = Stream::open(&registry, &inbox).await?;
//! let large = sales.each_batch(&Session::new(registry.clone())?, |rows| rows.filter_sql("cents > 100"));
//!
//! let options = StreamOptions::new(&checkpoint).trigger(Trigger::AvailableNow);
//! assert_eq!(large.write(&registry, &out, options).await?.output_rows, 1);
//! # Ok(()) }
//! ```
//!
//! This crate knows no engine. `overhand-datafusion` has SQL on streams, with windows, joins and state.

mod checkpoint;
mod dataset;
mod engine;
mod options;
mod output;
mod progress;
mod query;
mod scanned;
mod state;
mod stream;

pub use dataset::DatasetStream;
pub use options::{OutputMode, StopHandle, StreamOptions, Trigger};
pub use output::StreamOutput;
pub use progress::{BatchProgress, StreamEvent, StreamReport};
pub use stream::Stream;

/// What an engine of the same version builds on. It is no public interface.
#[doc(hidden)]
pub mod internal {
    pub use crate::checkpoint::check_is_visible;
    pub use crate::engine::{Batch, Engine, Finished, Layout, Outcome, RemoteBatch, Watermarks};
    pub use crate::query::run;
    pub use crate::scanned::{Scanned, Seen, Share};
    pub use crate::state::{Entries, Key, Retention, StateMemory, Store, StoredRun, Stores, new_state_file};
    pub use crate::stream::{Nanos, nanos_per_unit, native_times};
}
