//! A statement's rows on standard output.

use std::io::{IsTerminal, stdout};

use datafusion::arrow::array::RecordBatch;
use datafusion::execution::SendableRecordBatchStream;
use overhand_cli::terminal;
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::size::batch_size;
use overhand_sdk::{Options, Result};

use crate::error::from_engine;

const ROWS_ON_A_TERMINAL: usize = 1_000;
/// A table is laid out in memory, so a longer one starts again with its head.
const ROWS_IN_A_TABLE: usize = 100_000;
const BYTES_IN_A_TABLE: usize = 8 << 20;

/// Gives how many rows there are, unless a terminal gets only the first.
pub(super) async fn table(mut batches: SendableRecordBatchStream) -> Result<Option<usize>> {
    let (schema, is_terminal) = (batches.schema(), stdout().is_terminal());
    let show = |page: &[RecordBatch]| terminal::table(&schema, page);
    let (mut page, mut rows, mut bytes, mut all_rows) = (Vec::new(), 0, 0, 0);
    while let Some(batch) = batches.try_next().await.map_err(from_engine)? {
        if is_terminal && rows + batch.num_rows() > ROWS_ON_A_TERMINAL {
            page.push(batch.slice(0, ROWS_ON_A_TERMINAL - rows));
            show(&page)?;
            terminal::note(&format!(
                "These are the first {ROWS_ON_A_TERMINAL} rows. For all, use --to or a pipe."
            ));
            return Ok(None);
        }
        if !is_terminal && (rows >= ROWS_IN_A_TABLE || bytes >= BYTES_IN_A_TABLE) && batch.num_rows() > 0 {
            show(&std::mem::take(&mut page))?;
            (rows, bytes) = (0, 0);
        }
        (rows, bytes) = (rows + batch.num_rows(), bytes + batch_size(&batch));
        all_rows += batch.num_rows();
        page.push(batch);
    }
    show(&page).map(|()| Some(all_rows))
}

/// The rows of `EXPLAIN`, whose long lines are never cut.
pub(super) async fn plan(batches: SendableRecordBatchStream) -> Result<()> {
    terminal::whole_table(&batches.schema(), &batches.try_collect::<Vec<_>>().await.map_err(from_engine)?)
}

pub(super) async fn encoded(
    mut batches: SendableRecordBatchStream,
    format: &str,
    options: &Options,
) -> Result<()> {
    let mut encoder = terminal::encoder(format, options, &batches.schema())?;
    while let Some(batch) = batches.try_next().await.map_err(from_engine)? {
        tokio::task::block_in_place(|| terminal::encode(&mut *encoder, &batch))?;
    }
    terminal::finish(encoder)
}

pub(super) async fn nothing(batches: SendableRecordBatchStream) -> Result<()> {
    batches.try_for_each(async |_| Ok(())).await.map_err(from_engine)
}
