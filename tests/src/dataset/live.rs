//! Recovery over a source that cannot repeat, and into a sink that is not atomic.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering};

use overhand_sdk::arrow::array::{Int64Array, RecordBatch};
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::*;

use super::recovery::{at_batch, passing, session, spoil};
use super::{ROWS, table};
use crate::support::{batch, fails, lines, sorted};

/// The same ids each time, with other keys.
#[derive(Default)]
struct Changing(AtomicI64);

#[async_trait]
impl TableScan for Changing {
    fn schema(&self) -> SchemaRef {
        parse_schema("id BIGINT, key BIGINT").unwrap()
    }

    fn partitions(&self) -> usize {
        3
    }

    fn is_repeatable(&self) -> bool {
        false
    }

    async fn scan(&self, partition: usize) -> Result<BatchStream> {
        let (ids, shift) = ((partition as i64..ROWS).step_by(3), self.0.fetch_add(1, Ordering::Relaxed));
        let keys = Int64Array::from_iter_values(ids.clone().map(|id| id + shift));
        Ok(batch_stream([Ok::<_, Error>(batch!("id" => Int64Array::from_iter_values(ids), "key" => keys))]))
    }
}

#[tokio::test]
async fn a_lost_block_of_live_rows_never_mixes_two_readings() {
    let (session, scratch) = session();
    let (folder, shuffled) =
        (scratch.path().to_owned(), session.table(Table::from_scan(Changing::default())));
    let shuffled = shuffled.repartition_by(["key"]).unwrap();
    let spoiled = at_batch(shuffled, move |seen| {
        if seen == 1 {
            spoil(&folder, "data");
        }
        Ok(())
    });
    let ids = sorted(lines(&spoiled.select(["id"]).unwrap().collect().await.unwrap()));
    assert!(ids == sorted((0..ROWS).map(|id| id.to_string()).collect()), "{} ids", ids.len());
}

/// Counts the rows that show.
#[derive(Clone, Default)]
struct Direct(Arc<AtomicUsize>);

#[async_trait]
impl Sink for Direct {
    fn is_atomic(&self) -> bool {
        false
    }

    fn live_place(&self) -> Option<String> {
        Some("keys user:".into())
    }

    async fn writer(&self, _: &WriteJob, _: TaskAttempt) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(self.clone()))
    }

    async fn commit(&self, _: &WriteJob, _: Vec<CommitMessage>) -> Result<()> {
        Ok(())
    }

    async fn abort(&self, _: &WriteJob) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl SinkWriter for Direct {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.0.fetch_add(batch.num_rows(), Ordering::Relaxed);
        Ok(())
    }

    async fn finish(self: Box<Self>) -> Result<CommitMessage> {
        CommitMessage::new(&())
    }
}

#[tokio::test]
async fn a_task_whose_rows_show_is_not_run_again() {
    let (session, _scratch) = session();
    let failing_at = |at| {
        at_batch(
            session.table(table()).limit(ROWS as usize),
            move |seen| if seen == at { passing() } else { Ok(()) },
        )
    };

    let sink = Direct::default();
    assert_eq!(
        failing_at(0).write_to(Arc::new(sink.clone()), SaveMode::Append).await.unwrap().task_retries,
        1
    );
    assert_eq!(sink.0.swap(0, Ordering::Relaxed), ROWS as usize);

    let written = failing_at(2).write_to(Arc::new(sink.clone()), SaveMode::Append).await;
    let error = fails(written, &["line dropped", "may have been written", "a second time"]);
    assert_eq!((error.commit_outcome(), error.is_retryable()), (Some(CommitOutcome::Partial), false));
    assert_eq!(sink.0.load(Ordering::Relaxed), ROWS as usize / 3);
}

struct At(&'static str);

#[async_trait]
impl ScanPlanner for At {
    fn schema(&self) -> SchemaRef {
        Changing::default().schema()
    }

    fn live_place(&self) -> Option<String> {
        Some(self.0.into())
    }

    async fn plan(&self, _: &ScanRequest) -> Result<ScanPlan> {
        Ok(ScanPlan::new(Vec::new()))
    }

    async fn read(&self, _: &Split, _: &ScanRequest) -> Result<BatchStream> {
        unreachable!("there are no splits")
    }
}

#[tokio::test]
async fn a_job_never_reads_the_rows_that_it_writes() {
    let (session, _scratch) = session();
    let copy = async |place| {
        let rows = session.table(Table::new(At(place))).repartition_by(["key"]).unwrap();
        rows.write_to(Arc::new(Direct::default()), SaveMode::Append).await
    };
    for place in ["keys ", "keys user:", "keys user:old:"] {
        fails(copy(place).await, &["would read its own rows", "copy the rows to files"]);
    }
    assert_eq!(copy("keys order:").await.unwrap().rows_written, 0);
}
