//! A connector author's program: one trait, and the SDK adds projection, filter and limit.

use std::sync::Arc;

use overhand_sdk::arrow::array::{Int64Array, RecordBatch};
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::{BatchStream, Result, Table, TableScan, async_trait, batch_stream, parse_schema};

struct Squares(SchemaRef);

#[async_trait]
impl TableScan for Squares {
    fn schema(&self) -> SchemaRef {
        self.0.clone()
    }

    async fn scan(&self, _partition: usize) -> Result<BatchStream> {
        let n = Int64Array::from_iter_values(0..1000);
        let square: Int64Array = n.unary(|n| n * n);
        let batch = RecordBatch::try_new(self.schema(), vec![Arc::new(n), Arc::new(square)]);
        Ok(batch_stream([batch]))
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let table = Table::from_scan(Squares(parse_schema("n BIGINT, square BIGINT")?));
    let scan = table.scan().select(["n"]).filter("square > 200".parse()?);
    let batches = scan.limit(2).build()?.collect().await?;
    Ok(overhand_sdk::arrow::util::pretty::print_batches(&batches)?)
}
