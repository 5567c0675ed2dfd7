//! `gate://FILE` has the numbers 1 to 7, but gives them only once that file exists.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use overhand_sdk::arrow::array::{Int64Array, RecordBatch};
use overhand_sdk::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use overhand_sdk::{
    BatchStream, DataSource, Input, Registry, Result, Table, TableScan, async_trait, batch_stream,
};

pub(crate) fn registry() -> Registry {
    overhand_etl::registry().with(Gate(PathBuf::new()))
}

struct Gate(PathBuf);

#[async_trait]
impl DataSource for Gate {
    fn name(&self) -> &str {
        "gate"
    }

    fn schemes(&self) -> &[&str] {
        &["gate"]
    }

    async fn open(&self, input: &Input) -> Result<Table> {
        Ok(Table::from_scan(Self(input.location.as_str().trim_start_matches("gate://").into())))
    }
}

#[async_trait]
impl TableScan for Gate {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(vec![Field::new("n", DataType::Int64, false)]))
    }

    fn partitions(&self) -> usize {
        7
    }

    async fn scan(&self, partition: usize) -> Result<BatchStream> {
        while partition == 6 && !self.0.exists() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(batch_stream([RecordBatch::try_new(
            self.schema(),
            vec![Arc::new(Int64Array::from(vec![partition as i64 + 1]))],
        )]))
    }
}
