//! `load://FILE` is a stream of the numbers from 0 on. Each batch has a split for each of its numbers, and reading one
//! takes as many milliseconds as that file says.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use overhand_sdk::arrow::array::{Int64Array, RecordBatch};
use overhand_sdk::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use overhand_sdk::{
    BatchStream, DataSource, Input, LatestOffset, Offset, ReadLimit, Result, StreamSource, Table, TableScan,
    async_trait, batch_stream,
};

const ROWS_PER_BATCH: i64 = 6;

#[derive(Default)]
pub(crate) struct Load(PathBuf, Range<i64>);

#[async_trait]
impl DataSource for Load {
    fn name(&self) -> &str {
        "load"
    }

    fn schemes(&self) -> &[&str] {
        &["load"]
    }

    async fn open(&self, _: &Input) -> Result<Table> {
        Err(overhand_sdk::Error::unsupported("this is only a stream"))
    }

    async fn stream(&self, input: &Input) -> Result<Arc<dyn StreamSource>> {
        Ok(Arc::new(Self(input.location.as_str().trim_start_matches("load://").into(), 0..0)))
    }
}

#[async_trait]
impl StreamSource for Load {
    fn schema(&self) -> SchemaRef {
        TableScan::schema(self)
    }

    async fn initial_offset(&self) -> Result<Offset> {
        Offset::new(&0)
    }

    async fn latest_offset(&self, start: &Offset, _: ReadLimit) -> Result<LatestOffset> {
        Ok(LatestOffset::new(Offset::new(&(start.content::<i64>()? + ROWS_PER_BATCH))?, 0))
    }

    fn has_portable_splits(&self) -> bool {
        true
    }

    async fn table(&self, start: &Offset, end: &Offset) -> Result<Table> {
        Ok(Table::from_scan(Self(self.0.clone(), start.content()?..end.content()?)))
    }
}

#[async_trait]
impl TableScan for Load {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(vec![Field::new("n", DataType::Int64, false)]))
    }

    fn partitions(&self) -> usize {
        self.1.clone().count()
    }

    async fn scan(&self, partition: usize) -> Result<BatchStream> {
        tokio::time::sleep(Duration::from_millis(std::fs::read_to_string(&self.0)?.parse().unwrap_or(0)))
            .await;
        let number = Int64Array::from(vec![self.1.start + partition as i64]);
        Ok(batch_stream([RecordBatch::try_new(TableScan::schema(self), vec![Arc::new(number)])]))
    }
}
