//! Writing CSV. A null is an empty field and empty text is `""`, so both read back as they were.

use bytes::Bytes;
use overhand_sdk::arrow::array::{Array, RecordBatch};
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::{Error, Options, Result, type_name};

use super::dialect::Dialect;
use crate::FileEncoder;
use crate::columns::convert::{adapt, decoded_schema};
use crate::text::format::Formatter;
use crate::text::spelling::is_null_spelling;

/// What makes a spreadsheet run a cell, by OWASP's list.
const FORMULA_STARTS: [char; 11] = ['=', '+', '-', '@', '\t', '\r', '\n', '＝', '＋', '－', '＠'];

pub(super) struct CsvEncoder {
    delimiter: char,
    quote: char,
    null: String,
    escapes_formulas: bool,
    /// Whether a byte makes its field need quotes.
    is_special: [bool; 256],
    text: String,
}

impl CsvEncoder {
    pub(super) fn new(options: &Options, usual_delimiter: u8, schema: &SchemaRef) -> Result<Self> {
        let dialect = Dialect::new(options)?;
        let schema = decoded_schema(schema);
        if schema.fields().is_empty() {
            return Err(Error::unsupported("CSV cannot hold rows with no columns"));
        }
        if let Some(field) = schema.fields().iter().find(|field| field.data_type().is_nested()) {
            let message =
                format!("CSV cannot hold `{}`, of type {}", field.name(), type_name(field.data_type()));
            return Err(
                Error::unsupported(message).with_hint("leave that column out, or write JSON or Parquet")
            );
        }
        let quote =
            dialect.quote.ok_or_else(|| Error::invalid_argument("writing CSV needs a quote character"))?;
        let delimiter = dialect.delimiter.unwrap_or(usual_delimiter);
        // The other delimiters are quoted too, so that a reader that looks for one finds ours.
        let is_special = std::array::from_fn(|byte| {
            [delimiter, quote].iter().chain(b"\r\n;\t|,").any(|special| usize::from(*special) == byte)
        });
        if dialect.null.bytes().any(|byte| is_special[usize::from(byte)]) {
            return Err(Error::invalid_argument(
                "option `null` cannot hold a delimiter, a quote or a line break",
            ));
        }
        let mut encoder = Self {
            delimiter: delimiter.into(),
            quote: quote.into(),
            null: dialect.null.clone(),
            escapes_formulas: options.parse("escape_formulas")?.unwrap_or(false),
            is_special,
            text: String::new(),
        };
        for (field, at) in schema.fields().iter().zip(1..).filter(|_| dialect.has_header()) {
            let start = encoder.text.len();
            encoder.text.push_str(field.name());
            encoder.finish_field(start, true);
            encoder.end_field(at == schema.fields().len());
        }
        Ok(encoder)
    }

    /// Quotes the field that starts at `start`, if it needs it.
    fn finish_field(&mut self, start: usize, is_text: bool) {
        if is_text
            && self.escapes_formulas
            && self.text[start..].trim_start_matches(' ').starts_with(FORMULA_STARTS)
        {
            self.text.insert(start, '\'');
        }
        let field = &self.text[start..];
        if is_null_spelling(field.trim_ascii())
            || field.starts_with('\u{FEFF}')
            || field == self.null
            || field.bytes().any(|byte| self.is_special[usize::from(byte)])
        {
            let (field, quote) = (self.text.split_off(start), self.quote);
            self.text.push(quote);
            for piece in field.split_inclusive(quote) {
                self.text.push_str(piece);
                self.text.extend(piece.ends_with(quote).then_some(quote));
            }
            self.text.push(quote);
        }
    }

    fn end_field(&mut self, is_last: bool) {
        self.text.push(if is_last { '\n' } else { self.delimiter });
    }
}

impl FileEncoder for CsvEncoder {
    fn encode(&mut self, batch: &RecordBatch) -> Result<Bytes> {
        let batch = adapt(batch, &decoded_schema(batch.schema_ref()))?;
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        let columns = columns.map(|(field, column)| {
            Ok((
                field.name(),
                Formatter::new(field, column)?,
                column.logical_nulls(),
                column.data_type().is_string(),
            ))
        });
        let columns: Vec<_> = columns.collect::<Result<_>>()?;
        for row in 0..batch.num_rows() {
            for ((name, formatter, nulls, is_text), at) in columns.iter().zip(1..) {
                if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    self.text.push_str(&self.null);
                } else {
                    let start = self.text.len();
                    formatter
                        .write(row, &mut self.text)
                        .map_err(|error| error.at(format_args!("column `{name}`")))?;
                    self.finish_field(start, *is_text);
                }
                self.end_field(at == columns.len());
            }
        }
        let room = String::with_capacity(self.text.len());
        Ok(std::mem::replace(&mut self.text, room).into())
    }

    fn finish(self: Box<Self>) -> Result<Bytes> {
        Ok(self.text.into())
    }
}
