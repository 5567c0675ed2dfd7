//! Writing to a table. Tasks write data files, and the job's commit names them.

mod actions;
mod commit;
mod rules;
mod upsert;

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use delta_kernel::SnapshotRef;
use overhand_sdk::{
    Begin, CommitMessage, Epoch, Error, JobId, Output, Result, SaveMode, Sink, SinkWriter, TaskAttempt,
    WriteJob, async_trait,
};

use self::rules::Target;
use super::log::{LOG_FOLDER, Log};
use super::table::Version;
use crate::lake::{Claim, LakeWriter, Staged, Staging, WriteSettings, refuse_existing};
use crate::sync::lock;

pub(super) struct DeltaSink {
    log: Log,
    partition_by: Vec<String>,
    options: overhand_sdk::Options,
    staging: Arc<Staging>,
    /// The earliest version that a job which replaces rows has seen. `u64::MAX` if there was no table.
    base: Mutex<Option<(JobId, Arc<AtomicU64>)>>,
}

/// The application and the version of the `txn` action by which the table remembers `job`.
fn transaction_of(job: &WriteJob) -> Option<(String, i64)> {
    match job.epoch {
        Some(Epoch { query, batch, .. }) => Some((format!("overhand-query-{query}"), batch as i64)),
        None => job.may_repeat.then(|| (format!("overhand-write-{}", job.id), 0)),
    }
}

impl DeltaSink {
    pub(super) async fn open(log: Log, output: &Output) -> Result<Self> {
        WriteSettings::new(&output.options, output.mode)?;
        let partition_by = match log.latest(None).await? {
            Some(snapshot) if output.partition_by.is_empty() => {
                Version::new(log.clone(), snapshot)?.partition_names()
            }
            _ => output.partition_by.clone(),
        };
        Ok(Self {
            log,
            partition_by,
            options: output.options.clone(),
            staging: Arc::default(),
            base: Mutex::default(),
        })
    }

    async fn last_version_of(&self, application: String, snapshot: &SnapshotRef) -> Result<Option<i64>> {
        let snapshot = snapshot.clone();
        self.log
            .run(move |engine| {
                snapshot.get_app_id_version(&application, engine).map_err(super::log::kernel_error)
            })
            .await
    }

    /// Whether `job` is to be written to the table as it stands. The kernel does not look at `txn` actions itself.
    async fn decide(&self, job: &WriteJob, latest: Option<&SnapshotRef>) -> Result<Begin> {
        let Some(snapshot) = latest else { return Ok(Begin::Write) };
        if let Some((application, version)) = transaction_of(job)
            && self.last_version_of(application, snapshot).await? >= Some(version)
        {
            return Ok(Begin::AlreadyCommitted);
        }
        refuse_existing(job.mode, self.log.name())
    }

    fn target(&self, job: &WriteJob, latest: Option<SnapshotRef>) -> Result<Target> {
        Target::new(&self.log, latest, job, &self.partition_by)
    }

    fn claim(&self, job: &WriteJob) -> Result<Claim> {
        Claim::new(&self.log.places.root, LOG_FOLDER, job.id)
    }
}

#[async_trait]
impl Sink for DeltaSink {
    fn clustering(&self) -> &[String] {
        &self.partition_by
    }

    fn supports(&self, mode: SaveMode) -> bool {
        mode != SaveMode::OverwritePartitions || !self.partition_by.is_empty()
    }

    fn is_idempotent(&self, job: &WriteJob) -> bool {
        job.may_repeat
    }

    async fn last_batch(&self, query: JobId) -> Result<Option<u64>> {
        let Some(snapshot) = self.log.latest(None).await? else { return Ok(Some(0)) };
        let batch = self.last_version_of(format!("overhand-query-{query}"), &snapshot).await?;
        Ok(Some(batch.map_or(0, i64::unsigned_abs)))
    }

    fn warnings(&self) -> Vec<String> {
        self.staging.take_warnings()
    }

    fn skipped_at_commit(&self, job: &WriteJob) -> Option<Begin> {
        self.staging.skipped(job.id)
    }

    async fn begin(&self, job: &WriteJob) -> Result<Begin> {
        let (latest, places) = (self.log.latest(None).await?, &self.log.places);
        let begin = self.decide(job, latest.as_ref()).await?;
        if begin != Begin::Write {
            return Ok(begin);
        }
        let version = latest.as_ref().map(|snapshot| snapshot.version());
        let target = self.target(job, latest)?;
        // What the kernel would refuse at the commit is refused before any work is done.
        actions::draft(&self.log, target, job, Vec::new(), Default::default()).await?;
        if version.is_none() {
            self.claim(job)?.stake().await?;
        }
        *lock(&self.base) =
            Some((job.id, places.stores.overwrites.watch(&places.root, version.unwrap_or(u64::MAX))));
        Ok(Begin::Write)
    }

    async fn writer(&self, job: &WriteJob, _: TaskAttempt) -> Result<Box<dyn SinkWriter>> {
        let find = async { self.target(job, self.log.latest(None).await?)?.into_layout() };
        let (layout, settings) =
            (self.staging.layout(job.id, find).await?, WriteSettings::new(&self.options, job.mode)?);
        Ok(Box::new(LakeWriter::new(layout, settings, self.staging.clone(), job.id)))
    }

    async fn commit(&self, job: &WriteJob, messages: Vec<CommitMessage>) -> Result<()> {
        let (mut files, layouts) = Staged::gather(&messages)?;
        let outcome = commit::commit(self, job, &mut files, &layouts).await;
        self.staging.settle(job.id, outcome, &files).await
    }

    async fn abort(&self, job: &WriteJob) -> Result<()> {
        self.staging.abort(job.id).await?;
        self.claim(job)?.withdraw().await
    }
}

fn conflict(log: &Log, what: &str) -> Error {
    Error::invalid_data(format!("another writer has changed {what} since this job began"))
        .at(log.name())
        .with_hint("run the job again")
}
