//! Standard output and error.

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use overhand_connectors::{ArrowIpc, Csv, FileEncoder, FileFormat, Json, Parquet};
use overhand_sdk::arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, StringArray};
use overhand_sdk::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use overhand_sdk::arrow::util::display::{ArrayFormatter, FormatOptions};
use overhand_sdk::arrow::util::pretty::pretty_format_batches_with_schema;
use overhand_sdk::types::is_uuid;
use overhand_sdk::{Error, Options, Result, type_name};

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

/// Prints rows as a table, for people to read.
pub fn table(schema: &SchemaRef, batches: &[RecordBatch]) -> Result<()> {
    let heads = schema.fields().iter().map(|field| Field::new(field.name(), DataType::Utf8, true));
    let heads = Arc::new(Schema::new(Fields::from_iter(heads)));
    let spelled = |batch: &RecordBatch| {
        let columns = schema.fields().iter().zip(batch.columns()).map(|(field, column)| {
            cells(field, column).map_err(|error| error.at(format_args!("column `{}`", field.name())))
        });
        let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(heads.clone(), columns.collect::<Result<_>>()?, &rows)?)
    };
    let batches = batches.iter().map(spelled).collect::<Result<Vec<_>>>()?;
    text(&format!("{}\n", pretty_format_batches_with_schema(heads, &batches)?))
}

/// Arrow would show an error's text in place of a value that it cannot spell, and a UUID with no dashes.
fn cells(field: &Field, column: &dyn Array) -> Result<ArrayRef> {
    let formatter =
        ArrayFormatter::try_new(column, &const { FormatOptions::new().with_display_error(false) })?;
    let cell = |row| {
        let mut text = formatter.value(row).try_to_string().map_err(|_| {
            Error::invalid_data(format!(
                "a value is beyond the range that {} has as text",
                type_name(column.data_type())
            ))
            .with_hint("filter those rows out, or leave the column out")
        })?;
        if is_uuid(field) && text.len() == 32 {
            [20, 16, 12, 8].into_iter().for_each(|at| text.insert(at, '-'));
        }
        Ok(Some(text))
    };
    Ok(Arc::new((0..column.len()).map(cell).collect::<Result<StringArray>>()?))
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
