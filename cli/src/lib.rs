//! The `overhand` command as a library. Give it a registry with a connector of your own:
//!
//! ```no_run
//! # use overhand_connectors::Tpch as MySource;
//! #[global_allocator]
//! static ALLOCATOR: overhand_cli::Allocator = overhand_cli::Allocator;
//!
//! fn main() -> std::process::ExitCode {
//!     overhand_cli::main(overhand_cli::registry().with(MySource::default()))
//! }
//! ```
//!
//! `overhand_datafusion::main` takes the same registry, and adds SQL.

mod arguments;
mod checkpoints;
#[doc(hidden)]
pub mod command;
mod connectors;
mod describe;
mod history;
mod job;
mod listing;
#[doc(hidden)]
pub mod steps;
#[doc(hidden)]
pub mod terminal;

use std::process::ExitCode;

use overhand_sdk::Registry;

/// The allocator that the command tunes to `--memory`. Under another, a job may take more than it is promised.
pub use mimalloc::MiMalloc as Allocator;

/// Runs the command that the process's arguments ask for, with the sources of `registry`.
/// Call it before any thread starts.
pub fn main(registry: Registry) -> ExitCode {
    command::run(command::Invocation::of_process(), registry, Vec::new())
}

/// The built-in connectors, checkpoints and TPC-H.
pub fn registry() -> Registry {
    let registry = overhand_connectors::registry();
    let checkpoints = overhand_shuffle::Checkpoints::new(&registry);
    registry.with(checkpoints)
}
