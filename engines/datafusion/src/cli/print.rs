//! A statement's rows on standard output.

use std::io::{IsTerminal, stdout};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::pretty::pretty_format_batches_with_schema;
use datafusion::execution::SendableRecordBatchStream;
use overhand_etl::terminal;
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{Options, Result};

use crate::error::from_engine;

const ROWS_ON_A_TERMINAL: usize = 1_000;
/// A table is laid out in memory, so a longer one starts again with its head.
const ROWS_IN_A_TABLE: usize = 100_000;

pub(super) async fn table(mut batches: SendableRecordBatchStream) -> Result<()> {
    let (schema, is_terminal) = (batches.schema(), stdout().is_terminal());
    let show = |page: &[RecordBatch]| {
        terminal::text(&format!("{}\n", pretty_format_batches_with_schema(schema.clone(), page)?))
    };
    let (mut page, mut rows) = (Vec::new(), 0);
    while let Some(batch) = batches.try_next().await.map_err(from_engine)? {
        if is_terminal && rows + batch.num_rows() > ROWS_ON_A_TERMINAL {
            page.push(batch.slice(0, ROWS_ON_A_TERMINAL - rows));
            show(&page)?;
            terminal::note(&format!(
                "These are the first {ROWS_ON_A_TERMINAL} rows. For all, use --to or a pipe."
            ));
            return Ok(());
        }
        if rows >= ROWS_IN_A_TABLE && batch.num_rows() > 0 {
            show(&std::mem::take(&mut page))?;
            rows = 0;
        }
        rows += batch.num_rows();
        page.push(batch);
    }
    show(&page)
}

pub(super) async fn encoded(
    mut batches: SendableRecordBatchStream,
    format: &str,
    options: &Options,
) -> Result<()> {
    let mut encoder = terminal::encoder(format, options, &batches.schema())?;
    while let Some(batch) = batches.try_next().await.map_err(from_engine)? {
        tokio::task::block_in_place(|| terminal::bytes(&encoder.encode(&batch)?))?;
    }
    terminal::bytes(&encoder.finish()?)
}

pub(super) async fn nothing(batches: SendableRecordBatchStream) -> Result<()> {
    batches.try_for_each(async |_| Ok(())).await.map_err(from_engine)
}
