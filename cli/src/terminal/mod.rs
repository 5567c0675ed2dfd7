//! What Overhand's commands share: standard output and error, signals, and how a process ends.

mod allocator;
mod input;
mod layout;
mod output;
mod signals;

use std::process::ExitCode;

use overhand_sdk::{CommitOutcome, Error, ErrorKind, Result};
use tokio::runtime::Builder;

pub use allocator::{collect_if_near, resident_bytes, suit_allocator_to};
pub use input::StandardInput;
pub use layout::{cells, counted, lay_out};
pub(crate) use output::squeezed_table;
pub use output::{
    bytes, encode, encoder, finish, is_closed_pipe, is_quiet, note, remark, set_quiet, table, text,
    whole_table, width,
};
pub use signals::{interrupt, unless_interrupted};

/// What a shell reports for a command that Ctrl-C ended.
pub const INTERRUPTED: u8 = 130;

/// The status of a write that may or may not have been committed, or that may have left some rows.
pub const OUTCOME_UNKNOWN: u8 = 3;

/// Planning SQL recurses. Only what is used takes memory.
const STACK_BYTES: usize = 32 << 20;

/// Tokio starts up to 512 threads for local files, and the allocator keeps a megabyte or more for each.
const MAX_FILE_THREADS: usize = 12;

/// Runs a command on `threads` threads, and reports its error with no backtrace.
pub fn run(threads: usize, work: impl Future<Output = Result<()>> + Send + 'static) -> ExitCode {
    run_on(Builder::new_multi_thread().worker_threads(threads).max_blocking_threads(MAX_FILE_THREADS), work)
}

/// As [`run`], for a server, whose blocking threads may each wait for a client.
pub fn serve(threads: usize, work: impl Future<Output = Result<()>> + Send + 'static) -> ExitCode {
    run_on(Builder::new_multi_thread().worker_threads(threads), work)
}

fn run_on(runtime: &mut Builder, work: impl Future<Output = Result<()>> + Send + 'static) -> ExitCode {
    // A panic in a dependency's decoder comes back as an error, which is reported once, below.
    if std::env::var_os("RUST_BACKTRACE").is_none() {
        std::panic::set_hook(Box::new(|_| {}));
    }
    match run_to_end(runtime, work) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error)
            if matches!(error.commit_outcome(), Some(CommitOutcome::Unknown | CommitOutcome::Partial)) =>
        {
            note(&format!("error: {error}"));
            ExitCode::from(OUTCOME_UNKNOWN)
        }
        // Any other status would have a scheduler write the rows again.
        Err(error) if error.commit_outcome() == Some(CommitOutcome::Committed) => {
            note(&format!("warning: {error}"));
            ExitCode::SUCCESS
        }
        Err(error) if error.kind() == ErrorKind::Cancelled => {
            note("cancelled: nothing was committed");
            ExitCode::from(INTERRUPTED)
        }
        Err(error) => {
            note(&format!("error: {error}"));
            ExitCode::FAILURE
        }
    }
}

fn run_to_end(runtime: &mut Builder, work: impl Future<Output = Result<()>> + Send + 'static) -> Result<()> {
    let runtime = runtime.thread_stack_size(STACK_BYTES).enable_all().build()?;
    let (work, watcher) = (runtime.spawn(work), Builder::new_current_thread().enable_all().build()?);
    // This thread hears a signal even while all the others are busy.
    let outcome = watcher.block_on(async {
        tokio::select! {
            outcome = work => outcome,
            error = signals::given_up() => Ok(Err(error)),
        }
    });
    shut_down_without_waiting(runtime);
    outcome.map_err(|panic| Error::external(panic.to_string()).at("a fault in overhand itself"))?
}

/// A read of standard input, or a task that computes, cannot be interrupted. So another thread does the waiting.
pub fn shut_down_without_waiting(runtime: tokio::runtime::Runtime) {
    #[expect(clippy::disallowed_methods, reason = "the handle is never dropped, so nothing is detached")]
    std::mem::forget(std::thread::Builder::new().spawn(move || drop(runtime)));
}

/// Reads an argument such as `header=false`.
pub fn key_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}
