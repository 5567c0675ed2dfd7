//! Printing rows, columns and schemas.

use std::io::{self, IsTerminal};

use crate::terminal::{self, encode, encoder, finish};
use crate::terminal::{note, text};
use overhand_sdk::Result;
use overhand_sdk::arrow::datatypes::Schema;
use overhand_sdk::types::type_name_of;
use overhand_shuffle::{Dataset, JobReport};

use super::progress::Bar;
use crate::arguments::RunArguments;

const ROWS_SHOWN: usize = 40;
const MAX_ROWS_SHOWN: usize = 10_000;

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
    let shown = limit.map_or(ROWS_SHOWN, |limit| limit.min(MAX_ROWS_SHOWN));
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

/// One column to a line, in the form that `--schema` takes where there is one.
pub(crate) fn schema(schema: &Schema) -> Result<()> {
    let width = schema.fields().iter().map(|field| field.name().chars().count()).max().unwrap_or(0);
    let line = |field: &overhand_sdk::arrow::datatypes::FieldRef| {
        let constraint = if field.is_nullable() { "" } else { " NOT NULL" };
        format!("{:width$}  {}{constraint}\n", field.name(), type_name_of(field), width = width.min(60))
    };
    text(&schema.fields().iter().map(line).collect::<String>())
}
