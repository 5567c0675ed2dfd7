//! Values that are each one row of CSV, as the records of a stream are.

use overhand_sdk::arrow::array::{BooleanArray, RecordBatch};
use overhand_sdk::arrow::compute::filter;
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::csv::Records;
use overhand_sdk::{Error, Options, Result};

use super::batches::misfit;
use super::columns::{Converter, converter};
use super::dialect::Dialect;
use super::general::fault;
use super::rows::{RowFormat, Rows};
use crate::columns::convert::{adapt, decoded_schema};
use crate::files::rejects::write_quoted;
use crate::text::parse::Reading;

pub(crate) struct CsvRecords {
    schema: SchemaRef,
    dialect: Dialect,
    converters: Vec<Converter>,
}

impl CsvRecords {
    pub(crate) fn new(schema: SchemaRef, options: &Options) -> Result<Self> {
        let (dialect, decoded) = (Dialect::new(options)?, decoded_schema(&schema));
        let reading = Reading::usual(&dialect.text, false);
        let converters = decoded.fields().iter().map(|field| {
            converter(field, &reading, true)
                .map_err(|error| error.at(format_args!("column `{}`", field.name())))
        });
        Ok(Self { converters: converters.collect::<Result<_>>()?, schema, dialect })
    }

    /// A row for each good value, and the position and the error of each other one.
    pub(crate) fn decode(&self, values: &[&[u8]]) -> Result<(RecordBatch, Vec<(usize, Error)>)> {
        let (dialect, width) = (&self.dialect, self.converters.len());
        let format = RowFormat { dialect, delimiter: dialect.delimiter.unwrap_or(b','), width, spare: 0 };
        let (mut text, mut starts, mut errors) = (Vec::new(), vec![0], Vec::new());
        for value in values {
            let line =
                value.strip_suffix(b"\n").map_or(*value, |line| line.strip_suffix(b"\r").unwrap_or(line));
            let record = Records::of_line(line, dialect.syntax(format.delimiter));
            let ragged = || {
                Error::invalid_data(format!(
                    "the row has {} fields, but the schema has {width}",
                    record.fields
                ))
            };
            let error = fault(&record, line, dialect).or_else(|| (record.fields != width).then(ragged));
            let fields =
                record.values().filter(|_| error.is_none()).chain(std::iter::repeat((&[][..], false)));
            for (field, is_marked) in fields.take(width) {
                match dialect.quote.filter(|_| is_marked) {
                    Some(quote) => write_quoted(field, quote, &mut text),
                    None => text.extend_from_slice(field),
                }
                text.push(b'\n');
                starts.push(text.len() as u32);
            }
            errors.push(error);
        }
        let (rows, mut columns) = (Rows { text: text.into(), starts, ..Rows::default() }, Vec::new());
        for (at, (convert, field)) in self.converters.iter().zip(self.schema.fields()).enumerate() {
            let (cells, mut misfits) = (rows.cells(format, at, 0..values.len()), Vec::new());
            let column = convert(cells, &mut misfits)?;
            misfits.extend((0..values.len()).filter(|row| !field.is_nullable() && column.is_null(*row)));
            misfits
                .into_iter()
                .for_each(|row| _ = errors[row].get_or_insert_with(|| misfit(cells.get(row), field, false)));
            columns.push((field.name(), column));
        }
        let is_good = BooleanArray::from_iter(errors.iter().map(|error| Some(error.is_none())));
        let good = columns.into_iter().map(|(name, column)| Ok((name, filter(&column, &is_good)?)));
        let good = RecordBatch::try_from_iter(good.collect::<Result<Vec<_>>>()?)?;
        let bad = errors.into_iter().enumerate().filter_map(|(at, error)| Some((at, error?)));
        Ok((adapt(&good, &self.schema)?, bad.collect()))
    }
}
