//! The native part of the Python package. `overhand/_native.pyi` describes it, and the modules beside that wrap it.

mod callback;
mod capsule;
mod dataset;
mod errors;
mod reader;
mod runtime;
mod schema;
mod session;
mod shuffle;
mod slack;
mod source;
mod stream;
mod table;
mod values;

use std::ffi::OsString;
use std::process::ExitCode;

use overhand_cli::command::Invocation;
use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: overhand_cli::Allocator = overhand_cli::Allocator;

/// Runs the `overhand` command, and gives its exit status.
#[pyfunction]
fn main(py: Python<'_>, program: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
    let invocation = Invocation { program, arguments };
    let code = py.detach(|| overhand_ballista::whole_command(invocation, overhand_cli::registry()));
    // An `ExitCode` can be compared, but not read.
    (0..=u8::MAX).find(|status| ExitCode::from(*status) == code).unwrap_or(1)
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        callback::end_calls, callback::forget_calls, dataset::Dataset, main, reader::Reader, schema::Schema,
        session::Session, shuffle::Shuffle, shuffle::ShuffleManager, source::Source, stream::Run,
        stream::Stream, table::Table,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
