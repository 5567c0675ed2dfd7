//! The simplest stream source: it counts, up to ten here. A query keeps its place, so a second run adds nothing.

use std::sync::Arc;

use overhand_sdk::arrow::array::{Int64Array, RecordBatch};
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::{LatestOffset, Offset, ReadLimit, Result, StreamSource, Table, async_trait, parse_schema};
use overhand_streaming::{Stream, StreamOptions, StreamOutput, Trigger};

struct Counter(SchemaRef);

#[async_trait]
impl StreamSource for Counter {
    fn schema(&self) -> SchemaRef {
        self.0.clone()
    }

    async fn initial_offset(&self) -> Result<Offset> {
        Offset::new(&0)
    }

    async fn latest_offset(&self, start: &Offset, limit: ReadLimit) -> Result<LatestOffset> {
        let end = start.content::<u64>()?.saturating_add(limit.rows).min(10);
        Ok(LatestOffset::new(Offset::new(&end)?, 10 - end))
    }

    async fn table(&self, start: &Offset, end: &Offset) -> Result<Table> {
        let numbers = Arc::new(Int64Array::from_iter_values(start.content()?..end.content()?));
        Ok(Table::from_batches(
            self.schema(),
            vec![vec![RecordBatch::try_new(self.schema(), vec![numbers])?]],
        ))
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let (registry, checkpoint) = (overhand_connectors::registry(), tempfile::tempdir()?);
    let session = overhand_shuffle::Session::new(registry.clone())?;
    for _ in 0..2 {
        let stream = Stream::new(Arc::new(Counter(parse_schema("n BIGINT")?)));
        let query = stream.each_batch(&session, |rows| rows.filter_sql("n % 4 = 1"));
        let options = StreamOptions::new(checkpoint.path()).trigger(Trigger::AvailableNow);
        println!("{} rows read", query.write(&registry, StreamOutput::console(), options).await?.input_rows);
    }
    Ok(())
}
