//! Rows as a table of text, within a width.

use std::sync::Arc;

use console::{measure_text_width, truncate_str};
use indicatif::HumanCount;
use overhand_sdk::arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, StringArray};
use overhand_sdk::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use overhand_sdk::arrow::util::display::{ArrayFormatter, FormatOptions};
use overhand_sdk::arrow::util::pretty::pretty_format_batches_with_schema;
use overhand_sdk::types::is_uuid;
use overhand_sdk::{Error, Result, type_name};

/// Columns are left out before any is cut to less. A timestamp in seconds, with its zone, still fits.
const MIN_CUT_WIDTH: usize = 25;
/// The bar and the two spaces that each column adds.
const FRAME: usize = 3;
const ELLIPSIS: &str = "…";

/// As in `1 row` and `1,000 rows`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

/// Data must not be able to steer the terminal.
pub(super) fn without_controls(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', "\u{FFFD}")
}

/// Each value as text. Arrow would show an error's text in place of one that it cannot spell, and a UUID with no dashes.
pub fn cells(field: &Field, column: &dyn Array) -> Result<Vec<String>> {
    let formatter =
        ArrayFormatter::try_new(column, &const { FormatOptions::new().with_display_error(false) })?;
    let cell = |row| {
        let mut text = formatter.value(row).try_to_string().map_err(|_| {
            let (name, own) = (field.name(), type_name(column.data_type()));
            Error::invalid_data(format!(
                "column `{name}`: a value is beyond the range that {own} has as text"
            ))
            .with_hint("filter those rows out, or leave the column out")
        })?;
        if is_uuid(field) && text.len() == 32 {
            [20, 16, 12, 8].into_iter().for_each(|at| text.insert(at, '-'));
        }
        Ok(without_controls(&text))
    };
    (0..column.len()).map(cell).collect()
}

/// A column's name, and then its cells.
type Column = Vec<String>;

/// The table, with a line break at its end. To fit a `width`, long texts are cut and the last columns are left out.
pub fn lay_out(schema: &SchemaRef, batches: &[RecordBatch], width: Option<usize>) -> Result<String> {
    lay_out_cutting_to(MIN_CUT_WIDTH, schema, batches, width)
}

pub(super) fn lay_out_cutting_to(
    least: usize,
    schema: &SchemaRef,
    batches: &[RecordBatch],
    width: Option<usize>,
) -> Result<String> {
    let mut columns = Vec::<Column>::new();
    for (at, field) in schema.fields().iter().enumerate() {
        let each = batches.iter().map(|batch| cells(field, batch.column(at))).collect::<Result<Vec<_>>>()?;
        columns.push(
            std::iter::once(without_controls(field.name())).chain(each.into_iter().flatten()).collect(),
        );
    }
    width.into_iter().for_each(|width| fit(&mut columns, width, least));
    let heads = Fields::from_iter(columns.iter().map(|column| Field::new(&column[0], DataType::Utf8, true)));
    let arrays =
        columns.iter().map(|column| Arc::new(StringArray::from_iter_values(&column[1..])) as ArrayRef);
    let rows =
        RecordBatchOptions::new().with_row_count(Some(batches.iter().map(RecordBatch::num_rows).sum()));
    let all = RecordBatch::try_new_with_options(Arc::new(Schema::new(heads)), arrays.collect(), &rows)?;
    let mut text = format!("{}\n", pretty_format_batches_with_schema(all.schema(), &[all])?);
    let hidden = Vec::from_iter(schema.fields()[columns.len()..].iter().map(|field| field.name().as_str()));
    if let Some(width) = width.filter(|_| !hidden.is_empty()) {
        let line = format!("and {}: {}", counted(hidden.len() as u64, "more column"), hidden.join(", "));
        text += &format!("{}\n", truncate_str(&without_controls(&line), width, ELLIPSIS));
    }
    Ok(text)
}

fn fit(columns: &mut Vec<Column>, width: usize, least: usize) {
    let widest = |column: &Column| {
        column.iter().flat_map(|cell| cell.lines()).map(measure_text_width).max().unwrap_or(0)
    };
    let mut widths = Vec::from_iter(columns.iter().map(widest));
    let needed =
        |widths: &[usize], cap: usize| widths.iter().map(|own| FRAME + cap.min(*own)).sum::<usize>() + 1;
    let shown = (1..=widths.len()).take_while(|count| needed(&widths[..*count], least) <= width).count();
    columns.truncate(shown.max(1));
    widths.truncate(shown.max(1));
    let cap = (1..=width).rev().find(|cap| needed(&widths, *cap) <= width).unwrap_or(1);
    let cut = |line: &str| match measure_text_width(line) > cap {
        true => truncate_str(line, cap, ELLIPSIS).into_owned(),
        false => line.to_owned(),
    };
    for cell in columns.iter_mut().flatten() {
        *cell = Vec::from_iter(cell.split('\n').map(cut)).join("\n");
    }
}
