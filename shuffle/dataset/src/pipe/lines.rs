//! Rows as lines of CSV. Arrow's own reader cannot tell null from empty text, which would change rows.

use std::io::{BufRead, Read};

use encoding_rs::Encoding;
use overhand_sdk::arrow::array::{Array, ArrayRef, RecordBatch, StringArray, StringBuilder};
use overhand_sdk::arrow::compute::cast_with_options;
use overhand_sdk::arrow::datatypes::{DataType, Field, SchemaRef};
use overhand_sdk::arrow::util::display::{ArrayFormatter, FormatOptions};
use overhand_sdk::csv::{Records, Syntax};
use overhand_sdk::{Error, Result, type_name};
use overhand_shuffle_core::internal::{BATCH_BYTES, BATCH_ROWS, batch_of};

use super::STRICT;

const OWN_SCHEMA: &str = "give the pipe the schema that the command writes, and have it write no header";
const SYNTAX: Syntax =
    Syntax { delimiter: b',', quote: Some(b'"'), escape: None, comment: None, trims: false };
const LONGEST_ROW: usize = 64 << 20;

pub(super) fn check(schema: &SchemaRef) -> Result<()> {
    use DataType as T;
    fn survives(data_type: &DataType) -> bool {
        match data_type {
            T::Dictionary(_, values) => values.is_string(),
            T::Boolean | T::Date32 | T::Date64 | T::Time32(_) | T::Time64(_) | T::Timestamp(..) => true,
            other => other.is_numeric() || other.is_string(),
        }
    }
    let message = match schema.fields().iter().find(|field| !survives(field.data_type())) {
        Some(field) => {
            format!("a line of CSV cannot hold `{}`, which is {}", field.name(), type_name(field.data_type()))
        }
        None if schema.fields().is_empty() => "a line of CSV needs a column".to_owned(),
        None => return Ok(()),
    };
    Err(Error::unsupported(message).with_hint("pipe it as Arrow IPC"))
}

pub(super) fn encode(batch: &RecordBatch, encoding: &'static Encoding) -> Result<Vec<u8>> {
    let options = FormatOptions::new().with_display_error(false);
    let nulls: Vec<_> = batch.columns().iter().map(Array::logical_nulls).collect();
    let formatters = batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options));
    let (formatters, mut text) = (formatters.collect::<Result<Vec<_>, _>>()?, String::new());
    for row in 0..batch.num_rows() {
        for (formatter, nulls) in formatters.iter().zip(&nulls) {
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                let start = text.len();
                formatter.value(row).write(&mut text)?;
                if text.len() == start || text[start..].contains([',', '"', '\n', '\r']) {
                    let value = text.split_off(start);
                    text.extend(["\"", &value.replace('"', "\"\""), "\""]);
                }
            }
            text.push(',');
        }
        text.pop();
        text.push('\n');
    }
    match encoding.encode(&text) {
        (bytes, _, false) => Ok(bytes.into_owned()),
        _ => Err(Error::invalid_data(format!("a row has a character that {} lacks", encoding.name()))
            .with_hint("pipe it as UTF-8")),
    }
}

pub(super) fn decode(
    mut output: impl BufRead,
    encoding: &'static Encoding,
    schema: &SchemaRef,
    mut give: impl FnMut(RecordBatch) -> Result<()>,
) -> Result<()> {
    let mut columns: Vec<_> = schema.fields().iter().map(|_| StringBuilder::new()).collect();
    let (mut record, mut starts, mut lines, mut bytes) = (Vec::new(), Vec::new(), 0, 0);
    loop {
        let first_line = lines + 1;
        let at_line = |error: Error| error.at(format_args!("line {first_line}"));
        lines += read_record(&mut output, &mut record).map_err(at_line)?;
        if !record.is_empty() {
            let text =
                encoding.decode_without_bom_handling_and_without_replacement(&record).ok_or_else(|| {
                    at_line(Error::invalid_data(format!("it is not {}", encoding.name())))
                        .with_hint("set the pipe's encoding")
                })?;
            let text = text.strip_suffix('\n').map_or(&*text, |line| line.strip_suffix('\r').unwrap_or(line));
            append_row(text, &mut columns).map_err(at_line)?;
            starts.push(first_line);
            bytes += record.len();
        }
        if !starts.is_empty() && (record.is_empty() || starts.len() == BATCH_ROWS || bytes >= BATCH_BYTES) {
            let typed = columns
                .iter_mut()
                .zip(schema.fields())
                .map(|(text, field)| parse(&text.finish(), field, &starts));
            give(batch_of(schema, typed.collect::<Result<_>>()?, starts.len())?)?;
            (starts, bytes) = (Vec::new(), 0);
        }
        if record.is_empty() {
            return Ok(());
        }
    }
}

/// Reads one row, which goes on over line ends within quotes. Returns its lines.
fn read_record(output: &mut impl BufRead, record: &mut Vec<u8>) -> Result<usize> {
    record.clear();
    let (mut lines, mut quotes) = (0, 0);
    loop {
        let start = record.len();
        let read = output.take((LONGEST_ROW + 1 - start) as u64).read_until(b'\n', record)?;
        quotes += record[start..].iter().filter(|byte| **byte == b'"').count();
        lines += 1;
        if record.len() > LONGEST_ROW {
            return Err(Error::invalid_data(
                "the row is longer than 64 MiB, or a quote in it is never closed",
            ));
        }
        if read == 0 || quotes % 2 == 0 {
            return Ok(lines);
        }
    }
}

fn append_row(line: &str, columns: &mut [StringBuilder]) -> Result<()> {
    let record = Records::of_line(line.as_bytes(), SYNTAX);
    if record.has_broken_quote
        || record.values().any(|(value, is_quoted)| !is_quoted && value.contains(&b'"'))
    {
        return Err(Error::invalid_data("a quote is out of place")
            .with_hint("quote whole fields, and double a quote within one"));
    }
    if record.fields != columns.len() {
        let message = format!("its field count is {}, and not {}", record.fields, columns.len());
        return Err(Error::invalid_data(message).with_hint(OWN_SCHEMA));
    }
    for ((value, is_quoted), column) in record.values().zip(columns) {
        let text = str::from_utf8(value).map_err(Error::external)?;
        column.append_option((is_quoted || !text.is_empty()).then_some(text));
    }
    Ok(())
}

/// `lines` has the number of each row's first line.
fn parse(text: &StringArray, field: &Field, lines: &[usize]) -> Result<ArrayRef> {
    let cast = |text: &StringArray| {
        let is_allowed = field.is_nullable() || text.null_count() == 0;
        cast_with_options(text, field.data_type(), &STRICT)
            .ok()
            .filter(|_| is_allowed && !would_round(text, field))
    };
    cast(text).ok_or_else(|| {
        let row = (0..text.len()).find(|row| cast(&text.slice(*row, 1)).is_none()).unwrap_or(0);
        let found = if text.is_null(row) {
            "empty, which it may not be".to_owned()
        } else {
            format!("no {}", type_name(field.data_type()))
        };
        Error::invalid_data(format!("line {}: the field `{}` is {found}", lines[row], field.name()))
            .with_hint(OWN_SCHEMA)
    })
}

/// Arrow's cast rounds a decimal that has too many digits.
fn would_round(text: &StringArray, field: &Field) -> bool {
    use DataType as T;
    let (T::Decimal32(_, scale) | T::Decimal64(_, scale) | T::Decimal128(_, scale) | T::Decimal256(_, scale)) =
        field.data_type()
    else {
        return false;
    };
    let mut fractions = text.iter().flatten().filter_map(|number| number.trim().split_once('.'));
    fractions.any(|(_, digits)| digits.trim_end_matches('0').len() > (*scale).max(0) as usize)
}
