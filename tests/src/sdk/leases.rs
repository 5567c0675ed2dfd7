//! How long a scan keeps what its source holds for it.

use std::sync::Arc;

use overhand_sdk::arrow::datatypes::{Schema, SchemaRef};
use overhand_sdk::futures::{StreamExt, stream};
use overhand_sdk::*;

/// Its count of owners, less the test's and its own, is the count of scans that have not ended.
struct Holding(Arc<()>);

#[async_trait]
impl ScanPlanner for Holding {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::empty())
    }

    async fn plan(&self, _: &ScanRequest) -> Result<ScanPlan> {
        Ok(ScanPlan::new(vec![Split::new(&())?]).holding(self.0.clone()))
    }

    async fn read(&self, _: &Split, _: &ScanRequest) -> Result<BatchStream> {
        Ok(stream::empty().boxed())
    }
}

#[tokio::test]
async fn a_scan_ends_when_it_is_told_to_or_with_its_rows_and_else_with_its_table() {
    let resource = Arc::new(());
    let (table, open) = (Table::new(Holding(resource.clone())), || Arc::strong_count(&resource) - 2);
    let scan = table.scan().build().unwrap();

    let mut batches = scan.stream().await.unwrap();
    let _plan = scan.plan().await.unwrap();
    assert_eq!(open(), 2);
    assert!(batches.next().await.is_none());
    assert_eq!(open(), 1);
    scan.end();
    assert_eq!(open(), 0);

    let scan = scan.end_when_dropped();
    let batches = scan.read_all(scan.plan().await.unwrap().splits);
    drop(scan);
    assert_eq!(open(), 1);
    drop(batches);
    assert_eq!(open(), 0);

    for _ in 0..3 {
        table.scan().build().unwrap().plan().await.unwrap();
        assert_eq!(open(), 1);
    }
    drop(table);
    assert_eq!(Arc::strong_count(&resource), 1);
}
