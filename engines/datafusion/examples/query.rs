//! `query FILE.parquet` joins a connector of your own with TPC-H's `nation` from that file.
use datafusion::arrow::array::{RecordBatch, create_array};
use datafusion::{arrow::datatypes::SchemaRef, prelude::SessionContext};
use overhand_datafusion::{SessionContextExt, WithOverhand};
use overhand_sdk::{BatchStream, Result, Table, TableScan, async_trait, batch_stream, parse_schema};

struct Offices(SchemaRef);

#[async_trait]
impl TableScan for Offices {
    fn schema(&self) -> SchemaRef {
        self.0.clone()
    }

    async fn scan(&self, _partition: usize) -> Result<BatchStream> {
        let (nation, staff) = (create_array!(Int64, [6, 7, 6]), create_array!(Int64, [10, 20, 5]));
        Ok(batch_stream([RecordBatch::try_new(self.schema(), vec![nation, staff])]))
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let context = SessionContext::new().with_overhand(overhand_connectors::registry())?;
    let offices = Offices(parse_schema("nation BIGINT, staff BIGINT")?);
    context.register_source("offices", Table::from_scan(offices))?;
    context.register_input("nations", std::env::args().nth(1).ok_or("name a Parquet file")?).await?;
    let sql = "SELECT n_name, sum(staff) FROM offices JOIN nations ON nation = n_nationkey GROUP BY 1";
    Ok(context.sql(sql).await?.show().await?)
}
