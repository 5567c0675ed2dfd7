//! Standard output and error.

use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use overhand_connectors::{ArrowIpc, Csv, FileEncoder, FileFormat, Json, Parquet};
use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::{Error, Options, Result};

use super::layout::{lay_out, lay_out_cutting_to, without_controls};
use super::signals;

const PIECE_BYTES: usize = 1 << 20;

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

static IS_QUIET: AtomicBool = AtomicBool::new(false);

/// Sets `--quiet`.
pub fn set_quiet(is_quiet: bool) {
    IS_QUIET.store(is_quiet, Ordering::Relaxed);
}

/// Whether progress and summaries are unwanted.
pub fn is_quiet() -> bool {
    IS_QUIET.load(Ordering::Relaxed)
}

/// A [`note`] that `--quiet` leaves out.
pub fn remark(text: &str) {
    if !is_quiet() {
        note(text);
    }
}

/// Prints text for people to read.
pub fn text(text: &str) -> Result<()> {
    bytes(without_controls(text).as_bytes())
}

/// Prints data as it is. A write to a full pipe cannot be interrupted, so another thread makes it.
pub fn bytes(bytes: &[u8]) -> Result<()> {
    type Printing = (Vec<u8>, mpsc::Sender<io::Result<()>>);
    static PRINTER: LazyLock<mpsc::Sender<Printing>> = LazyLock::new(|| {
        let (sender, queue) = mpsc::channel::<Printing>();
        let print = move || {
            for (bytes, done) in queue {
                let mut out = io::stdout().lock();
                let _ = done.send(out.write_all(&bytes).and_then(|()| out.flush()));
            }
        };
        #[expect(clippy::disallowed_methods, reason = "the handle is never dropped, so nothing is detached")]
        std::mem::forget(std::thread::Builder::new().spawn(print));
        sender
    });
    for piece in bytes.chunks(PIECE_BYTES) {
        let (done, outcome) = mpsc::channel();
        let _ = PRINTER.send((piece.to_vec(), done));
        let printed = loop {
            signals::check()?;
            match outcome.recv_timeout(Duration::from_millis(50)) {
                Err(RecvTimeoutError::Timeout) => {}
                printed => break printed.unwrap_or_else(|_| Err(io::Error::other("no thread can print"))),
            }
        };
        printed.map_err(|error| Error::from(error).at(STANDARD_OUTPUT))?;
    }
    Ok(())
}

/// The columns of the terminal, if standard output is one.
pub fn width() -> Option<usize> {
    console::Term::stdout().size_checked().map(|(_, columns)| columns.into())
}

/// Prints rows as a table, for people to read. On a terminal it is cut to fit.
pub fn table(schema: &SchemaRef, batches: &[RecordBatch]) -> Result<()> {
    text(&lay_out(schema, batches, width())?)
}

/// As [`table`], but it cuts its texts as far as it must to show every column.
pub(crate) fn squeezed_table(batch: &RecordBatch) -> Result<()> {
    text(&lay_out_cutting_to(1, batch.schema_ref(), std::slice::from_ref(batch), width())?)
}

/// As [`table`], with nothing cut.
pub fn whole_table(schema: &SchemaRef, batches: &[RecordBatch]) -> Result<()> {
    text(&lay_out(schema, batches, None)?)
}

/// An encoder for standard output. A pipe cannot be read from its end, so Arrow is always a stream.
pub fn encoder(format: &str, options: &Options, schema: &SchemaRef) -> Result<Box<dyn FileEncoder>> {
    let is_terminal = io::stdout().is_terminal();
    let format: &dyn FileFormat = match format.to_lowercase().as_str() {
        "csv" => &Csv::default(),
        "tsv" => &Csv::tsv(),
        "json" => &Json::array(),
        "jsonl" => &Json::lines(),
        "parquet" if !is_terminal => &Parquet::default(),
        "arrow" | "arrow-ipc" if !is_terminal => &ArrowIpc::stream(),
        other => {
            return Err(Error::invalid_argument(format!("cannot print `{other}` here")).with_hint(
                "print csv, tsv, json or jsonl, or arrow or parquet into a pipe, or write with --to",
            ));
        }
    };
    options.allow_only(format.write_options())?;
    format.encoder(options, schema)
}

/// Prints `batch` in the encoder's format.
pub fn encode(encoder: &mut dyn FileEncoder, batch: &RecordBatch) -> Result<()> {
    for slice in overhand_sdk::size::slices(batch) {
        bytes(&encoder.encode(&slice?)?)?;
        drain(encoder, false)?;
    }
    Ok(())
}

/// Prints the end of the encoder's file.
pub fn finish(mut encoder: Box<dyn FileEncoder>) -> Result<()> {
    drain(&mut *encoder, true)?;
    bytes(&encoder.finish()?)
}

fn drain(encoder: &mut dyn FileEncoder, is_at_end: bool) -> Result<()> {
    while let Some(ready) = encoder.drain(is_at_end)? {
        bytes(&ready)?;
    }
    Ok(())
}
