//! The CSV tokenizer against the `csv` crate, and the whole reader against `arrow-csv`. All read a cached file.

use std::fs::File;

use overhand_sdk::Input;
use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::futures::TryStreamExt;
use tokio::runtime::Runtime;

use crate::{Result, race};

const BUFFER_BYTES: usize = 1 << 20;

pub(crate) fn compare(runtime: &Runtime, batches: &[RecordBatch]) -> Result {
    let (schema, folder) = (batches[0].schema(), tempfile::tempdir()?);
    let path = folder.path().join("rows.csv");
    let mut writer = arrow_csv::Writer::new(File::create(&path)?);
    batches.iter().try_for_each(|batch| writer.write(batch))?;
    drop(writer);

    let table = runtime.block_on(overhand_cli::registry().open(Input::from(&path).schema(schema.clone())))?;
    let ours = |columns: usize| {
        runtime.block_on(async {
            let names = schema.fields().iter().take(columns).map(|field| field.name().as_str());
            let (scan, mut rows) = (table.scan().select(names).build()?, 0);
            for split in scan.plan().await?.splits {
                let mut batches = scan.read(&split).await?;
                while let Some(batch) = batches.try_next().await? {
                    rows += batch.num_rows();
                }
            }
            Ok(rows)
        })
    };
    // A scan of no columns finds every field, and converts none.
    let tokenize = || ours(0);
    race("CSV tokenizer", tokenize, || {
        let mut reader = csv::ReaderBuilder::new().buffer_capacity(BUFFER_BYTES).from_path(&path)?;
        let (mut record, mut rows) = (csv::ByteRecord::new(), 0);
        while reader.read_byte_record(&mut record)? {
            rows += 1;
        }
        Ok(rows)
    })?;
    let read = || ours(schema.fields().len());
    race("CSV to Arrow", read, || {
        let file = std::io::BufReader::with_capacity(BUFFER_BYTES, File::open(&path)?);
        let reader = arrow_csv::ReaderBuilder::new(schema.clone()).with_header(true).with_batch_size(8192);
        reader.build_buffered(file)?.map(|batch| Ok(batch?.num_rows())).sum()
    })
}
