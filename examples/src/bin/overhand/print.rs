//! Printing rows, columns and schemas.

use std::io::{self, IsTerminal};

use overhand_etl::terminal::{self, encode, encoder, finish};
pub(crate) use overhand_etl::terminal::{note, text};
use overhand_sdk::Result;
use overhand_sdk::arrow::datatypes::Schema;
use overhand_sdk::types::type_name_of;
use overhand_shuffle::{Dataset, JobReport};

use crate::arguments::RunArguments;
use crate::progress::Bar;

const ROWS_SHOWN: usize = 40;
const MOST_ROWS_SHOWN: usize = 10_000;

/// Prints a table on a terminal, and CSV or the format asked for into a pipe.
pub(crate) async fn rows(dataset: Dataset, arguments: &RunArguments, bar: &Bar) -> Result<JobReport> {
    let is_terminal = io::stdout().is_terminal();
    let format = match arguments.to_format.as_deref() {
        None if is_terminal => return table(dataset, arguments.limit, bar).await,
        format => format.unwrap_or("csv"),
    };
    let mut encoder = encoder(format, &arguments.to_option.iter().cloned().collect(), &dataset.schema())?;
    let report = dataset.for_each(|batch| {
        if is_terminal {
            bar.hide();
        }
        tokio::task::block_in_place(|| encode(&mut *encoder, &batch))
    });
    let report = report.await?;
    finish(encoder).map(|()| report)
}

async fn table(dataset: Dataset, limit: Option<usize>, bar: &Bar) -> Result<JobReport> {
    let shown = limit.map_or(ROWS_SHOWN, |limit| limit.min(MOST_ROWS_SHOWN));
    let (schema, mut batches, mut rows) = (dataset.schema(), Vec::new(), 0);
    let keep = |batch: overhand_sdk::arrow::array::RecordBatch| {
        batches.push(batch.slice(0, batch.num_rows().min(shown.saturating_sub(rows))));
        rows += batch.num_rows();
        Ok(())
    };
    let mut report = dataset.limit(shown + 1).for_each(keep).await?;
    bar.hide();
    terminal::table(&schema, &batches)?;
    if rows > shown {
        note(&format!("These are the first {shown} rows. For more, use --limit, --to or a pipe."));
        report.rows_written = shown as u64;
    }
    Ok(report)
}

/// Rows of cells, with each column but the last as wide as its widest cell.
pub(crate) fn columns<const N: usize>(
    head: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    let rows: Vec<_> = std::iter::once(head.map(str::to_owned)).chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        format!("{}\n", cells.trim_end())
    };
    text(&rows.iter().map(line).collect::<String>())
}

/// In UTC, to the second.
pub(crate) fn moment(time: std::time::SystemTime) -> String {
    use std::fmt::Write;
    let mut text = String::new();
    write!(text, "{}", humantime::format_rfc3339_seconds(time)).map_or_else(|_| "?".to_owned(), |()| text)
}

/// One column to a line, in the form that `--schema` takes where there is one.
pub(crate) fn schema(schema: &Schema) -> Result<()> {
    let width = schema.fields().iter().map(|field| field.name().chars().count()).max().unwrap_or(0);
    let line = |field: &overhand_sdk::arrow::datatypes::FieldRef| {
        let constraint = if field.is_nullable() { "" } else { " NOT NULL" };
        format!("{:width$}  {}{constraint}\n", field.name(), type_name_of(field), width = width.min(60))
    };
    text(&schema.fields().iter().map(line).collect::<String>())
}
