//! Streams that cannot be read again, such as a socket. What they give is logged, and the log is the source.

mod log;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::StreamExt;
use overhand_sdk::{
    BatchStream, Error, Folder, LatestOffset, Offset, ReadLimit, Result, StreamSource, Table, async_trait,
};

use crate::files::background::{self, Started};
use crate::sync::lock;
use log::WriteAheadLog;

/// How many batches that wait together make one entry of the log.
const BATCHES_PER_ENTRY: usize = 16;
/// Beyond this, the sender waits for the query.
const MAX_UNCOMMITTED_BYTES: u64 = 1 << 30;
/// A query that works off what is there takes what comes until such a pause, but only so many times.
const QUIET: Duration = Duration::from_millis(250);
const MAX_WAITS: usize = 20;

/// A source whose rows come only once. [`Received`] makes a stream of it.
#[async_trait]
pub trait Receiver: Send + Sync + 'static {
    /// The columns of every batch.
    fn schema(&self) -> SchemaRef;

    /// Connects, and gives the rows as they come. After a retryable error it is called again.
    async fn receive(&self) -> Result<BatchStream>;

    /// What the user should know, and has not been told by an earlier call.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }
}

/// The stream of a [`Receiver`], through a write-ahead log in the checkpoint. A crash loses only the rows that
/// were received and not yet logged.
pub struct Received {
    receiver: Arc<dyn Receiver>,
    running: Mutex<Option<Running>>,
}

struct Running {
    log: Arc<WriteAheadLog>,
    /// It ends when the receiver does. `None` once that has been noticed.
    task: Option<Started<()>>,
    frozen_at: Option<u64>,
}

impl Received {
    /// Starts `receiver` when its query starts.
    pub fn new(receiver: impl Receiver) -> Self {
        Self { receiver: Arc::new(receiver), running: Mutex::new(None) }
    }

    fn with_running<T>(&self, work: impl FnOnce(&mut Running) -> Result<T>) -> Result<T> {
        let running = &mut *lock(&self.running);
        work(
            running
                .as_mut()
                .ok_or_else(|| Error::invalid_argument("call `recover` on a receiver's stream first"))?,
        )
    }

    fn log(&self) -> Result<Arc<WriteAheadLog>> {
        self.with_running(|running| Ok(running.log.clone()))
    }
}

async fn log_all(batches: BatchStream, log: Arc<WriteAheadLog>) -> Result<()> {
    let mut waiting = batches.ready_chunks(BATCHES_PER_ENTRY);
    while let Some(outcomes) = waiting.next().await {
        let mut batches = Vec::new();
        let received = outcomes.into_iter().try_for_each(|batch| batch.map(|batch| batches.push(batch)));
        log.append(&batches).await.and(received)?;
        while log.bytes() > MAX_UNCOMMITTED_BYTES {
            tokio::time::sleep(QUIET).await;
        }
    }
    Ok(())
}

#[async_trait]
impl StreamSource for Received {
    fn schema(&self) -> SchemaRef {
        self.receiver.schema()
    }

    fn warnings(&self) -> Vec<String> {
        self.receiver.warnings()
    }

    async fn initial_offset(&self) -> Result<Offset> {
        Offset::new(&0)
    }

    async fn recover(&self, folder: Arc<dyn Folder>, committed: Option<&Offset>) -> Result<()> {
        // A failure elsewhere is no reason to drop the connection, and the rows on their way.
        let thaw = |running: &mut Running| {
            running.frozen_at = None;
            Ok(running.task.is_some())
        };
        if self.with_running(thaw).unwrap_or(false) {
            return Ok(());
        }
        let committed = committed.map(Offset::content).transpose()?.unwrap_or(0);
        let log = Arc::new(WriteAheadLog::load(folder, self.schema(), committed).await?);
        let receiver = self.receiver.clone();
        let batches = background::start(async move { receiver.receive().await }).await?;
        let task = Some(background::start(log_all(batches, log.clone())));
        *lock(&self.running) = Some(Running { log, task, frozen_at: None });
        Ok(())
    }

    async fn freeze(&self) -> Result<()> {
        let log = self.log()?;
        for _ in 0..MAX_WAITS {
            let before = log.last();
            background::sleep(QUIET).await?;
            if log.last() == before {
                break;
            }
        }
        self.with_running(|running| {
            running.frozen_at.get_or_insert(log.last());
            Ok(())
        })
    }

    async fn latest_offset(&self, start: &Offset, limit: ReadLimit) -> Result<LatestOffset> {
        use overhand_sdk::futures::FutureExt;
        self.with_running(|running| {
            let (start, last) = (start.content()?, running.frozen_at.unwrap_or(u64::MAX));
            let (end, backlog) = running.log.cut(start, last, limit.rows);
            // What was logged before a failure comes first.
            if end == start
                && let Some(ended) = running.task.as_mut().and_then(FutureExt::now_or_never)
            {
                running.task = None;
                ended?;
            }
            Ok(LatestOffset::new(Offset::new(&end)?, backlog))
        })
    }

    async fn table(&self, start: &Offset, end: &Offset) -> Result<Table> {
        Ok(self.log()?.table(start.content()?, end.content()?))
    }

    async fn commit(&self, end: &Offset) -> Result<()> {
        self.log()?.delete_through(end.content()?).await
    }
}
