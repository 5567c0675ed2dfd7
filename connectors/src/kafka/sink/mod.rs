//! Writing all or nothing. Tasks stage their rows, and one transaction sends those of the chosen attempts.

mod ledger;
mod records;
mod staging;

use std::sync::Arc;
use std::time::Duration;

use krafka::Compression;
use krafka::admin::NewTopic;
use krafka::producer::TransactionalProducer;
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{
    Begin, CommitMessage, CommitOutcome, Error, ErrorKind, JobId, Result, SaveMode, Sink, SinkWriter,
    TaskAttempt, WriteJob, async_trait, unknown_name,
};
use tokio::sync::Mutex;

use super::address::{Address, Subscription};
use super::cluster::Cluster;
use super::fetch::Fetcher;
use super::offsets::Positions;
use crate::streams::DataLoss;
use ledger::Ledger;
use records::RecordFormat;

/// A killed stream holds up the topic's readers for so long, unless it is started again.
const STREAM_TIMEOUT: Duration = Duration::from_secs(120);
/// The most that a broker allows by default.
const JOB_TIMEOUT: Duration = Duration::from_secs(15 * 60);
const BATCH_BYTES: usize = 256 << 10;
/// A transaction's first call often finds the last one's markers not yet written.
const RETRY_BACKOFF: Duration = Duration::from_millis(5);

pub(super) struct KafkaSink(Arc<Shared>);

struct Shared {
    cluster: Arc<Cluster>,
    address: Address,
    topic: String,
    ledger: Ledger,
    compression: Compression,
    /// Kept from batch to batch, and dropped at any failure.
    session: Mutex<Option<Session>>,
}

/// The producer of one query or job. Making it has fenced all earlier ones, and ended their transactions.
struct Session {
    owner: JobId,
    producer: TransactionalProducer,
    last_batch: u64,
}

impl KafkaSink {
    pub(super) async fn open(address: Address) -> Result<Self> {
        let topic = match &address.subscription {
            Subscription::Topics(topics) if let [only] = &topics[..] => only.clone(),
            _ => return Err(Error::invalid_argument("a write goes to one topic").at(&address.name)),
        };
        let compression = match address.options.get("compression").unwrap_or("lz4") {
            "none" => Compression::None,
            "gzip" => Compression::Gzip,
            "snappy" => Compression::Snappy,
            "lz4" => Compression::Lz4,
            other => return Err(unknown_name("compression", other, ["none", "gzip", "snappy", "lz4"])),
        };
        let ledger = address
            .options
            .get("ledger_topic")
            .map_or_else(|| Ledger::of(&topic), |name| Ledger(name.to_owned()));
        let cluster = Cluster::connect(&address).await?;
        Ok(Self(Arc::new(Shared { cluster, address, topic, ledger, compression, session: Mutex::new(None) })))
    }

    async fn run<T: Send + 'static, F>(&self, work: impl FnOnce(Arc<Shared>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.0.cluster.run(|_| work(self.0.clone())).await
    }
}

impl Shared {
    /// The kept session if it is `owner`'s, and else a new one.
    async fn session(&self, owner: JobId, is_stream: bool) -> Result<Session> {
        if let Some(session) = self.session.lock().await.take_if(|session| session.owner == owner) {
            return Ok(session);
        }
        ledger::create(&self.cluster, NewTopic::new(&self.topic, -1, -1), &self.topic).await?;
        let builder = self
            .cluster
            .client
            .producer()
            .compression(self.compression)
            .batch_size(BATCH_BYTES)
            .metrics_push(false);
        let timeout = if is_stream { STREAM_TIMEOUT } else { JOB_TIMEOUT };
        let builder = builder
            .retry_backoff(RETRY_BACKOFF)
            .transaction_timeout(timeout)
            .delivery_timeout(STREAM_TIMEOUT / 2);
        let producer = builder
            .build_transactional(format!("overhand-{owner}"))
            .await
            .map_err(|error| self.cluster.failed(error))?;
        let mut last_batch = 0;
        if is_stream {
            self.ledger.create(&self.cluster).await?;
            last_batch = self.ledger.last_batch(&self.cluster, owner).await?;
        }
        Ok(Session { owner, producer, last_batch })
    }

    async fn last_batch(&self, query: JobId) -> Result<u64> {
        let session = self.session(query, true).await?;
        Ok(self.session.lock().await.insert(session).last_batch)
    }

    async fn has_records(&self) -> Result<bool> {
        use krafka::admin::OffsetSpec::{Earliest, Latest};
        let topics = self.cluster.describe(std::slice::from_ref(&self.topic)).await?;
        let (first, last) = (
            self.cluster.offsets(&topics, Earliest, false).await?,
            self.cluster.offsets(&topics, Latest, true).await?,
        );
        let fetcher = Fetcher::new(self.cluster.clone(), DataLoss::Skip);
        let [first, last] = [first, last].map(|offsets| Positions::of(&topics, offsets));
        // Aborted transactions take up offsets too.
        for range in first.ranges_to(&last, usize::MAX) {
            if fetcher.records(range).try_any(async |records| !records.is_empty()).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Gives whether there was any record.
    async fn send(
        &self,
        producer: &TransactionalProducer,
        job: &WriteJob,
        messages: &[CommitMessage],
    ) -> Result<bool> {
        let (format, failed) =
            (RecordFormat::new(&self.address, &self.topic, &job.schema)?, |error| self.cluster.failed(error));
        producer.begin().map_err(failed)?;
        // A record that fails keeps the transaction from committing, so none is waited for.
        if let Some(epoch) = job.epoch {
            drop(producer.enqueue(self.ledger.record(epoch)).await.map_err(failed)?);
        }
        let mut has_records = job.epoch.is_some();
        for message in messages {
            for batch in staging::rows(job.id, message)? {
                for record in format.records(&batch?)? {
                    drop(producer.enqueue(record).await.map_err(failed)?);
                    has_records = true;
                }
            }
        }
        producer.flush().await.map(|()| has_records).map_err(failed)
    }

    async fn commit(&self, job: &WriteJob, messages: &[CommitMessage]) -> Result<()> {
        let not_committed = |error: Error| error.with_commit_outcome(CommitOutcome::NotCommitted);
        let owner = job.epoch.map_or(job.id, |epoch| epoch.query);
        let mut session = self.session(owner, job.epoch.is_some()).await.map_err(not_committed)?;
        if job.epoch.is_none_or(|epoch| epoch.batch > session.last_batch) {
            let sent = self.send(&session.producer, job, messages).await.map_err(not_committed);
            let committed = match sent {
                Ok(true) => session.producer.commit().await.map_err(|error| self.failed_to_commit(error)),
                // A broker learns of a transaction with its first record, and refuses to commit one with none.
                empty_or_failed => empty_or_failed.map(drop),
            };
            if let Err(error) = committed {
                if error.commit_outcome() == Some(CommitOutcome::NotCommitted) {
                    // If this fails too, the broker aborts it in time.
                    let _ = session.producer.abort().await;
                }
                return Err(error);
            }
        }
        match job.epoch {
            Some(epoch) => {
                session.last_batch = session.last_batch.max(epoch.batch);
                *self.session.lock().await = Some(session);
            }
            None => drop(session.producer.close().await),
        }
        Ok(())
    }

    fn failed_to_commit(&self, error: krafka::KrafkaError) -> Error {
        let outcome =
            if error.requires_abort() { CommitOutcome::NotCommitted } else { CommitOutcome::Unknown };
        let is_too_large = error.to_string().contains("TooLarge");
        let error = self.cluster.failed(error).with_commit_outcome(outcome);
        match is_too_large {
            true => error
                .with_retryable(false)
                .with_hint("raise the topic's max.message.bytes, or write smaller rows"),
            false => error,
        }
    }
}

#[async_trait]
impl Sink for KafkaSink {
    fn supports(&self, mode: SaveMode) -> bool {
        matches!(mode, SaveMode::Error | SaveMode::Append | SaveMode::Ignore)
    }

    fn is_idempotent(&self, job: &WriteJob) -> bool {
        job.epoch.is_some()
    }

    async fn last_batch(&self, query: JobId) -> Result<Option<u64>> {
        self.run(|sink| async move { sink.last_batch(query).await.map(Some) }).await
    }

    async fn begin(&self, job: &WriteJob) -> Result<Begin> {
        RecordFormat::new(&self.0.address, &self.0.topic, &job.schema)?;
        let has_records = || self.run(|sink| async move { sink.has_records().await });
        match (job.mode, job.epoch) {
            (SaveMode::Append, Some(epoch)) if self.last_batch(epoch.query).await? >= Some(epoch.batch) => {
                return Ok(Begin::AlreadyCommitted);
            }
            (SaveMode::Ignore, _) if has_records().await? => return Ok(Begin::Skip),
            (SaveMode::Error, _) if has_records().await? => {
                let error =
                    Error::new(ErrorKind::AlreadyExists, "the topic has records").at(&self.0.address.name);
                return Err(error.with_hint("choose the mode append"));
            }
            (mode, _) if !self.supports(mode) => {
                return Err(Error::unsupported(format!("a topic has no mode {mode}"))
                    .with_hint("choose the mode append"));
            }
            _ => {}
        }
        staging::begin(job.id);
        Ok(Begin::Write)
    }

    async fn writer(&self, job: &WriteJob, _: TaskAttempt) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(staging::Writer::new(job)?))
    }

    async fn commit(&self, job: &WriteJob, messages: Vec<CommitMessage>) -> Result<()> {
        let own = job.clone();
        let committed = self.run(|sink| async move { sink.commit(&own, &messages).await }).await;
        staging::end(job.id);
        committed
    }

    async fn abort(&self, job: &WriteJob) -> Result<()> {
        staging::end(job.id);
        Ok(())
    }
}
