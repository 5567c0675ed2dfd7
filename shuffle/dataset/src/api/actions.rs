//! The calls that run a dataset, and those that keep its rows.

use std::sync::Arc;

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::{BatchStream, JobId, Output, Result, SaveMode, ScanAggregate, Sink, Value, WriteJob};
use overhand_shuffle_storage::{Place, StorageLevel, StorageUsage};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::Dataset;
use crate::execution::{output, send};
use crate::partitions::Persistence;
use crate::plan::{Checkpointing, Plan, Planner, Step, explain};
use crate::scheduler::{Job, JobReport};
use crate::threads::spawn;

impl Dataset {
    /// The plan: its lineage, what is pushed into each source, which shuffles run with which writer, which
    /// are reused, and what is stored.
    pub async fn explain(&self) -> Result<String> {
        let Self { session, plan } = self.clone();
        let text = async move { explain(&session, &Planner::new(session.0.threads), &plan).await };
        match Handle::try_current() {
            Ok(runtime) => spawn(&runtime, text).await,
            Err(_) => text.await,
        }
    }

    /// Computes the rows and writes them: all of them or none, if the sink is atomic. An error
    /// [says what it leaves](overhand_sdk::Error::commit_outcome).
    pub async fn write(&self, output: impl Into<Output>) -> Result<JobReport> {
        self.write_unless(output.into(), std::future::pending()).await
    }

    /// As [`write`](Self::write), but cancelled once `stop` ends. Unlike a drop, that tells whether it had committed.
    #[doc(hidden)]
    pub async fn write_unless(
        &self,
        mut output: Output,
        stop: impl Future<Output = ()> + Send + 'static,
    ) -> Result<JobReport> {
        self.session.limit(&mut output.memory);
        self.check_side_outputs(&output.location)?;
        let sink = self.session.0.registry.sink(&output).await?;
        let (name, write) = (format!("write to {}", output.location), WriteJob::to(&output, self.schema()));
        let action = async move |job: Arc<Job>, plan| {
            let cancel = async {
                stop.await;
                job.root.cancel();
                std::future::pending().await
            };
            tokio::select! {
                biased;
                never = cancel => never,
                outcome = output::write(job.clone(), plan, sink, write) => outcome,
            }
        };
        Ok(Job::run(&self.session, &self.plan, &name, action).await?.0)
    }

    /// As [`write`](Self::write), to a sink that is already open.
    pub async fn write_to(&self, sink: Arc<dyn Sink>, mode: SaveMode) -> Result<JobReport> {
        let write = WriteJob::new(JobId::random(), self.schema(), mode);
        let action = move |job, plan| output::write(job, plan, sink, write);
        Ok(Job::run(&self.session, &self.plan, "write", action).await?.0)
    }

    /// Computes the rows and hands them to `consume`, in partition order.
    pub async fn for_each(&self, mut consume: impl FnMut(RecordBatch) -> Result<()>) -> Result<JobReport> {
        let (sender, mut receiver) = mpsc::channel(1);
        let job = Job::run(&self.session, &self.plan, "read", |job, plan| send::send(job, plan, sender));
        let mut consumed = Ok(());
        while consumed.is_ok()
            && let Some(batch) = receiver.recv().await
        {
            consumed = consume(batch);
        }
        drop(receiver);
        Ok(consumed.and(job.await)?.0)
    }

    /// The rows, in partition order. The job starts when the stream is first polled.
    pub fn stream(&self) -> BatchStream {
        send::stream_of(self.session.clone(), self.plan.clone(), send::send)
    }

    /// All rows, in memory and in partition order.
    pub async fn collect(&self) -> Result<Vec<RecordBatch>> {
        Ok(Job::run(&self.session, &self.plan, "collect", |job, plan| output::gather(job, plan, true))
            .await?
            .1)
    }

    /// Computes the rows, which fills any cache on their way, and counts them. A database counts its own.
    pub async fn count(&self) -> Result<u64> {
        if let Step::Scan(source) = &self.plan.step
            && let Some([Value::Int(rows)]) =
                source.scan()?.aggregate(&[ScanAggregate::CountRows]).await?.as_deref()
        {
            return Ok(rows.unsigned_abs());
        }
        Ok(Job::run(&self.session, &self.plan, "count", |job, plan| output::gather(job, plan, false))
            .await?
            .0
            .rows_written)
    }

    /// As [`persist`](Self::persist), packed in memory and on disk what does not fit.
    pub fn cache(self) -> Self {
        self.persisted(StorageLevel::default())
    }

    /// Keeps each partition once an action has computed it, until [`unpersist`](Self::unpersist) or until the
    /// returned dataset and all that are made from it are dropped. What is lost is computed again.
    pub fn persist(self, level: StorageLevel) -> Result<Self> {
        self.session.0.blocks.check(level)?;
        overhand_shuffle_core::internal::normalized_schema(&self.plan.schema)?;
        Ok(self.persisted(level))
    }

    fn persisted(self, level: StorageLevel) -> Self {
        self.then(Step::Persist(Arc::new(Persistence::new(level))), self.schema())
    }

    /// Frees what [`persist`](Self::persist) has kept. This dataset, and those made from it, still work. On
    /// one that `persist` or `cache` did not return, it does nothing.
    pub async fn unpersist(&self) -> Result<()> {
        let Step::Persist(persistence) = &self.plan.step else { return Ok(()) };
        let ended = persistence.end().await;
        self.plan.store(None);
        ended
    }

    /// How much of it is kept. That is nothing, unless `persist` or `cache` returned it.
    pub fn storage_usage(&self) -> StorageUsage {
        match &self.plan.step {
            Step::Persist(persistence) => persistence.usage(),
            _ => StorageUsage::default(),
        }
    }

    /// Computes the rows now, commits them to the folder or URL `place`, and returns a dataset that reads
    /// them from there and has no other lineage. The shuffles behind it are freed, except
    /// one that could not be run again to the same rows, for as long as another dataset holds it.
    ///
    /// If `place` holds the result of the same plan over unchanged inputs, that is used. If a run died
    /// there, its finished partitions are kept. Any other checkpoint there is replaced. Of two runs at once, the
    /// first to commit wins. The other uses that result if it has the same plan and inputs, and else fails.
    pub async fn checkpoint(&self, place: impl Into<Place>) -> Result<Self> {
        self.clone().lazy_checkpoint(place).written().await
    }

    /// As [`checkpoint`](Self::checkpoint), but during the first action, whose report tells how it went.
    pub fn lazy_checkpoint(self, place: impl Into<Place>) -> Self {
        self.checkpointed(Some(place.into()))
    }

    /// As [`checkpoint`](Self::checkpoint), in the scratch folder and without waiting for the disk. It goes when
    /// the returned dataset does. If it is damaged meanwhile, that is an error.
    pub async fn local_checkpoint(&self) -> Result<Self> {
        self.clone().checkpointed(None).written().await
    }

    fn checkpointed(self, place: Option<Place>) -> Self {
        let step = Step::Checkpoint(Arc::new(Checkpointing::new(self.plan.current(), place)));
        Self { plan: Plan::new(step, Vec::new(), self.schema()), ..self }
    }

    async fn written(self) -> Result<Self> {
        Job::run(&self.session, &self.plan, &format!("{:?}", self.plan), output::store).await?;
        Ok(Self { plan: self.plan.current(), ..self })
    }
}
