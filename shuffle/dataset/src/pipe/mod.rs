//! Streaming a partition through an external command.

mod child;
mod fingerprint;
mod lines;
mod output;

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::io::BufRead;
use std::str::FromStr;

use encoding_rs::Encoding;
use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::compute::{CastOptions, cast_with_options};
use overhand_sdk::arrow::datatypes::DataType;
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::arrow::ipc::reader::StreamReader;
use overhand_sdk::arrow::ipc::writer::StreamWriter;
use overhand_sdk::schema::differing_columns;
use overhand_sdk::{Error, Result};
use overhand_shuffle_core::internal::batch_of;

pub(crate) use child::run;

const BUFFER_BYTES: std::ops::RangeInclusive<usize> = 1..=1 << 30;

/// How rows travel to a command and back.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PipeFormat {
    /// A line for each row, with commas and no header. Null is an empty field, and empty text is `""`.
    #[default]
    Csv,
    /// An Arrow IPC stream.
    ArrowIpc,
}

impl FromStr for PipeFormat {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_lowercase().as_str() {
            "csv" => Ok(Self::Csv),
            "arrow-ipc" => Ok(Self::ArrowIpc),
            _ => Err(Error::invalid_argument(format!("there is no pipe format `{name}`"))
                .with_hint("the formats are csv and arrow-ipc")),
        }
    }
}

/// A command for [`Dataset::pipe`](crate::Dataset::pipe). No shell is involved.
///
/// Its arguments and environment may hold secrets, so plans and errors show only the program.
#[derive(Clone)]
#[must_use]
pub struct Pipe {
    program: OsString,
    arguments: Vec<OsString>,
    environment: Vec<(OsString, OsString)>,
    format: PipeFormat,
    encoding: &'static Encoding,
    buffer_bytes: usize,
    schema: Option<SchemaRef>,
}

impl Pipe {
    /// Runs `program`, which is a path or a name on `PATH`.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self {
            program: program.as_ref().to_owned(),
            arguments: Vec::new(),
            environment: Vec::new(),
            format: PipeFormat::default(),
            encoding: encoding_rs::UTF_8,
            buffer_bytes: 64 << 10,
            schema: None,
        }
    }

    /// Adds arguments, each passed as it is.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.arguments.extend(arguments.into_iter().map(|argument| argument.as_ref().to_owned()));
        self
    }

    /// Sets a variable, on top of this process's own. `OVERHAND_PARTITION` always holds the partition's number.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.environment.push((name.as_ref().to_owned(), value.as_ref().to_owned()));
        self
    }

    /// How rows travel. By default as CSV.
    pub fn format(self, format: PipeFormat) -> Self {
        Self { format, ..self }
    }

    /// The columns that the command gives back, in order. By default they are those that it is given.
    pub fn schema(self, schema: SchemaRef) -> Self {
        Self { schema: Some(schema), ..self }
    }

    /// The size of the buffers on both ends of the command: 64 KiB by default.
    pub fn buffer_bytes(self, buffer_bytes: usize) -> Self {
        Self { buffer_bytes, ..self }
    }

    /// The encoding of CSV in both directions, such as `latin1`. By default it is UTF-8.
    pub fn encoding(self, label: &str) -> Result<Self> {
        let encoding =
            Encoding::for_label(label.as_bytes()).filter(|encoding| encoding.is_ascii_compatible());
        let encoding = encoding.ok_or_else(|| {
            Error::invalid_argument(format!("lines cannot be piped in the encoding `{label}`"))
                .with_hint("name one that extends ASCII, such as utf-8, latin1 or shift_jis")
        })?;
        Ok(Self { encoding, ..self })
    }

    /// The columns that it gives back, if it can be given `input`.
    pub(crate) fn output_for(&self, input: &SchemaRef) -> Result<SchemaRef> {
        if !BUFFER_BYTES.contains(&self.buffer_bytes) {
            return Err(Error::invalid_argument("a pipe's buffer must have from 1 byte to 1 GiB"));
        }
        let output = self.schema.clone().unwrap_or_else(|| input.clone());
        match self.format {
            PipeFormat::Csv => lines::check(input).and(lines::check(&output))?,
            PipeFormat::ArrowIpc => overhand_shuffle_core::internal::check_ipc_schema(input)
                .map_err(|error| error.with_hint("cast it first"))?,
        }
        Ok(output)
    }

    /// Turns batches into bytes. Given `None`, it gives the bytes that end them.
    fn encoder(&self, schema: &SchemaRef) -> Result<Encoder> {
        let encoding = self.encoding;
        Ok(match self.format {
            PipeFormat::Csv => {
                Box::new(move |batch| batch.map_or(Ok(Vec::new()), |batch| lines::encode(batch, encoding)))
            }
            PipeFormat::ArrowIpc => {
                let mut writer = StreamWriter::try_new(Vec::new(), schema)?;
                Box::new(move |batch| {
                    match batch {
                        Some(batch) => writer.write(batch)?,
                        None => writer.finish()?,
                    }
                    Ok(std::mem::take(writer.get_mut()))
                })
            }
        })
    }

    /// Reads `output` to its end, or until `give` wants no more.
    fn decode(
        &self,
        mut output: impl BufRead,
        schema: &SchemaRef,
        mut give: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        if self.format == PipeFormat::Csv {
            return lines::decode(output, self.encoding, schema, give);
        }
        while !output.fill_buf()?.is_empty() {
            // Any other start would be taken for a length, and that much allocated.
            if output.fill_buf()?[0] != 0xFF {
                return Err(Error::invalid_data("it is not an Arrow IPC stream"));
            }
            StreamReader::try_new(&mut output, None)?
                .try_for_each(|batch| give(conformed(&batch?, schema)?))?;
        }
        Ok(())
    }
}

type Encoder = Box<dyn FnMut(Option<&RecordBatch>) -> Result<Vec<u8>> + Send>;

const STRICT: CastOptions =
    CastOptions { safe: false, format_options: overhand_sdk::arrow::util::display::FormatOptions::new() };

/// Libraries differ in which of Arrow's string types they write. Any other difference is refused.
fn conformed(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let wanted = schema.fields();
    let alike = |a: &DataType, b: &DataType| a.equals_datatype(b) || (a.is_string() && b.is_string());
    if let Some([given, wanted]) = differing_columns(batch.schema_ref().fields(), wanted, alike) {
        return Err(Error::invalid_data(format!("it has columns ({given}), and not ({wanted})"))
            .with_hint("give the pipe the schema that the command writes"));
    }
    let columns = batch
        .columns()
        .iter()
        .zip(wanted)
        .map(|(column, field)| cast_with_options(column, field.data_type(), &STRICT));
    batch_of(schema, columns.collect::<Result<_, _>>()?, batch.num_rows())
}

impl fmt::Debug for Pipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.program.display())
    }
}
