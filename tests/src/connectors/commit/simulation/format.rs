//! A format of plain numbers. It reads on the caller's thread, so the simulation alone decides what runs when.

use std::ops::Range;
use std::sync::Arc;

use overhand_connectors::bytes::Bytes;
use overhand_connectors::{FileDecoder, FileEncoder, FileFormat, StoredFile};
use overhand_sdk::arrow::array::{AsArray, Int64Array, RecordBatch};
use overhand_sdk::arrow::datatypes::{Int64Type, SchemaRef};
use overhand_sdk::*;

use crate::support::batch;

pub(super) struct Numbers;

pub(super) fn numbers_in(bytes: &[u8]) -> impl Iterator<Item = i64> {
    bytes.as_chunks().0.iter().copied().map(i64::from_le_bytes)
}

#[async_trait]
impl FileFormat for Numbers {
    fn name(&self) -> &str {
        "numbers"
    }

    fn extensions(&self) -> &[&str] {
        &["numbers"]
    }

    async fn decoder(
        &self,
        files: &[StoredFile],
        _: &Options,
        _: Option<SchemaRef>,
    ) -> Result<Arc<dyn FileDecoder>> {
        // As a real format does, for its footer or header.
        files[0].read(0..files[0].size()).await.map_err(|error| error.at(files[0].name()))?;
        Ok(Arc::new(Self))
    }

    fn encoder(&self, _: &Options, _: &SchemaRef) -> Result<Box<dyn FileEncoder>> {
        Ok(Box::new(Self))
    }
}

#[async_trait]
impl FileDecoder for Numbers {
    fn schema(&self) -> SchemaRef {
        batch!("n" => Int64Array::from(vec![0])).schema()
    }

    async fn read(&self, file: &StoredFile, part: Range<u64>, request: &ScanRequest) -> Result<BatchStream> {
        let numbers = Int64Array::from_iter_values(numbers_in(&file.read(part).await?));
        Ok(batch_stream([batch!("n" => numbers).project(&request.columns)]))
    }
}

impl FileEncoder for Numbers {
    fn encode(&mut self, batch: &RecordBatch) -> Result<Bytes> {
        Ok(batch["n"].as_primitive::<Int64Type>().values().iter().flat_map(|n| n.to_le_bytes()).collect())
    }

    fn finish(self: Box<Self>) -> Result<Bytes> {
        Ok(Bytes::new())
    }
}
