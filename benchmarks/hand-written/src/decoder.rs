//! The Parquet decoder of flat columns, against the crate's. Both read a Snappy file that `ArrowWriter` wrote.

use std::fs::File;

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::error::ArrowError;
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::size::BATCH_ROWS;
use overhand_sdk::{Expr, Predicate};
use parquet::arrow::arrow_reader::{ArrowPredicateFn, ParquetRecordBatchReaderBuilder, RowFilter};
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use tokio::runtime::Runtime;

use crate::{Result, race};

/// Its small values are scattered over all pages.
const TESTED: &str = "l_quantity";

pub(crate) fn compare(runtime: &Runtime, batches: &[RecordBatch]) -> Result {
    let (file, schema) = (tempfile::Builder::new().suffix(".parquet").tempfile()?, batches[0].schema());
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer = ArrowWriter::try_new(file.reopen()?, schema.clone(), Some(properties))?;
    batches.iter().try_for_each(|batch| writer.write(batch))?;
    writer.close()?;
    let table = runtime.block_on(overhand_cli::registry().open(file.path()))?;
    for (name, below) in [("every row", None), ("a fifth of the rows", Some(11)), ("a fiftieth", Some(2))] {
        let filter = below.map(|below| format!("{TESTED} < {below}").parse::<Expr>()).transpose()?;
        let ours = || {
            let scan =
                filter.iter().fold(table.scan(), |scan, filter| scan.filter(filter.clone())).build()?;
            let count = async {
                scan.stream().await?.try_fold(0, async |rows, batch| Ok(rows + batch.num_rows())).await
            };
            Ok(runtime.block_on(count)?)
        };
        race(&format!("Parquet decoder, {name}"), ours, || {
            let mut reader = ParquetRecordBatchReaderBuilder::try_new(File::open(file.path())?)?
                .with_batch_size(BATCH_ROWS);
            if let Some(filter) = &filter {
                let (mask, test) = (
                    ProjectionMask::columns(reader.parquet_schema(), [TESTED]),
                    Predicate::new(filter.clone(), &schema)?,
                );
                let passes = move |batch| {
                    test.evaluate(&batch).map_err(|error| ArrowError::ExternalError(error.into()))
                };
                reader = reader
                    .with_row_filter(RowFilter::new(vec![Box::new(ArrowPredicateFn::new(mask, passes))]));
            }
            reader.build()?.map(|batch| Ok(batch?.num_rows())).sum()
        })?;
    }
    Ok(())
}
