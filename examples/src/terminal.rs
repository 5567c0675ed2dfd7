//! What Overhand's commands share: standard output and error, signals, and how a process ends.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use overhand_connectors::{ArrowIpc, Csv, FileEncoder, FileFormat, Parquet};
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::{CommitOutcome, Error, ErrorKind, Options, Result};
use tokio::signal::unix::{SignalKind, signal};

/// What a shell reports for a command that Ctrl-C ended.
pub const INTERRUPTED: u8 = 130;

/// The status of a write that may or may not have been committed.
pub const OUTCOME_UNKNOWN: u8 = 3;

/// Planning SQL recurses. Only what is used takes memory.
const STACK_BYTES: usize = 32 << 20;

/// Runs a command on `threads` threads, and reports its error with no backtrace.
pub fn run(threads: usize, work: impl Future<Output = Result<()>> + Send + 'static) -> ExitCode {
    // A panic in a dependency's decoder comes back as an error, which is reported once, below.
    if std::env::var_os("RUST_BACKTRACE").is_none() {
        std::panic::set_hook(Box::new(|_| {}));
    }
    match run_to_end(threads, work) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) if error.commit_outcome() == Some(CommitOutcome::Unknown) => {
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

fn run_to_end(threads: usize, work: impl Future<Output = Result<()>> + Send + 'static) -> Result<()> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(threads).thread_stack_size(STACK_BYTES).enable_all().build()?;
    let outcome = runtime.block_on(runtime.spawn(work));
    shut_down_without_waiting(runtime);
    outcome.map_err(|panic| Error::external(panic.to_string()).at("a fault in overhand itself"))?
}

/// A read of standard input may still be waiting, and cannot be interrupted. So another thread does the waiting.
fn shut_down_without_waiting(runtime: tokio::runtime::Runtime) {
    #[expect(clippy::disallowed_methods, reason = "the handle is never dropped, so nothing is detached")]
    std::mem::forget(std::thread::Builder::new().spawn(move || drop(runtime)));
}

/// Waits for Ctrl-C or `kill`.
pub async fn interrupt() -> Result<()> {
    let (mut ctrl_c, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        _ = ctrl_c.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}

/// Drops `work` at a signal.
pub async fn unless_interrupted<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        biased;
        signalled = interrupt() => signalled.and(Err(Error::new(ErrorKind::Cancelled, "cancelled"))),
        outcome = work => outcome,
    }
}

/// Whether the reader of standard output has had enough, as `head` does.
pub fn is_closed_pipe(error: &Error) -> bool {
    error.message().starts_with(STANDARD_OUTPUT)
        && error.cause_as::<io::Error>().is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

const STANDARD_OUTPUT: &str = "standard output";

/// Prints a line on standard error. If that fails there is nowhere left to say so.
pub fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{}", without_controls(text));
}

/// Prints text for people to read.
pub fn text(text: &str) -> Result<()> {
    bytes(without_controls(text).as_bytes())
}

/// Prints data as it is.
pub fn bytes(bytes: &[u8]) -> Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(bytes).and_then(|()| out.flush()).map_err(|error| Error::from(error).at(STANDARD_OUTPUT))
}

/// Data must not be able to steer the terminal.
fn without_controls(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', "\u{FFFD}")
}

/// An encoder for standard output. A pipe cannot be read from its end, so Arrow is always a stream.
pub fn encoder(format: &str, options: &Options, schema: &SchemaRef) -> Result<Box<dyn FileEncoder>> {
    let is_terminal = io::stdout().is_terminal();
    let format: &dyn FileFormat = match format.to_lowercase().as_str() {
        "csv" => &Csv::default(),
        "tsv" => &Csv::tsv(),
        "jsonl" => &crate::JsonLines::default(),
        "parquet" if !is_terminal => &Parquet::default(),
        "arrow" | "arrow-ipc" if !is_terminal => &ArrowIpc::stream(),
        other => {
            return Err(Error::invalid_argument(format!("cannot print `{other}` here"))
                .with_hint("print csv, tsv or jsonl, or arrow or parquet into a pipe, or write with --to"));
        }
    };
    options.allow_only(format.write_options())?;
    format.encoder(options, schema)
}

/// Reads an argument such as `header=false`.
pub fn key_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}
