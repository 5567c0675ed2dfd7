//! Writing CSV. A null is an empty field and empty text is `""`, so both read back as they were.

use bytes::Bytes;
use overhand_sdk::arrow::array::{Array, RecordBatch};
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::arrow::util::display::{ArrayFormatter, FormatOptions};
use overhand_sdk::{Error, Result};

use super::dialect::Dialect;
use crate::FileEncoder;

pub(super) struct CsvEncoder {
    delimiter: char,
    quote: char,
    null: String,
    /// Whether a byte makes its field need quotes.
    is_special: [bool; 256],
    text: String,
}

impl CsvEncoder {
    pub(super) fn new(dialect: &Dialect, schema: &SchemaRef) -> Result<Self> {
        if schema.fields().is_empty() {
            return Err(Error::unsupported("CSV cannot hold rows with no columns"));
        }
        if let Some(field) = schema.fields().iter().find(|field| field.data_type().is_nested()) {
            let message = format!("CSV cannot hold `{}`, of type {}", field.name(), field.data_type());
            return Err(Error::unsupported(message).with_hint("leave that column out, or write Parquet"));
        }
        let quote =
            dialect.quote.ok_or_else(|| Error::invalid_argument("writing CSV needs a quote character"))?;
        let delimiter = dialect.delimiter.unwrap_or(b',');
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
            is_special,
            text: String::new(),
        };
        for (field, at) in schema.fields().iter().zip(1..).filter(|_| dialect.has_header()) {
            let start = encoder.text.len();
            encoder.text.push_str(field.name());
            encoder.quote_from(start);
            encoder.end_field(at == schema.fields().len());
        }
        Ok(encoder)
    }

    /// Quotes the field that starts at `start`, if it needs it.
    fn quote_from(&mut self, start: usize) {
        let field = &self.text[start..];
        if field.is_empty()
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
        let options = FormatOptions::new().with_display_error(false);
        let columns = batch
            .columns()
            .iter()
            .map(|column| Ok((ArrayFormatter::try_new(column, &options)?, column.logical_nulls())));
        let columns: Vec<_> = columns.collect::<Result<_>>()?;
        for row in 0..batch.num_rows() {
            for ((formatter, nulls), at) in columns.iter().zip(1..) {
                if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    self.text.push_str(&self.null);
                } else {
                    let start = self.text.len();
                    formatter.value(row).write(&mut self.text)?;
                    self.quote_from(start);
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
