//! Checking that a sink shows each committed row once, and no other.

use std::sync::Arc;

use super::rows::Rows;
use super::{fault, sent};
use crate::arrow::array::RecordBatch;
use crate::{
    Begin, CommitMessage, Epoch, Error, ErrorKind, Guarantee, JobId, Result, SaveMode, Sink, SinkWriter,
    TaskAttempt, WriteJob,
};

pub(super) struct Trial<'a, Open, Read> {
    pub(super) rows: &'a RecordBatch,
    pub(super) open: Open,
    pub(super) read: Read,
}

/// One write to one place. Each step takes a new sink, as another process would.
pub(super) struct Job {
    pub(super) place: usize,
    pub(super) write: WriteJob,
}

impl<Open, Read> Trial<'_, Open, Read>
where
    Open: AsyncFn(usize) -> Result<Arc<dyn Sink>>,
    Read: AsyncFn(usize) -> Result<Vec<RecordBatch>>,
{
    pub(super) async fn check(&self) -> Result<()> {
        let (rows, third) = (self.rows, self.rows.num_rows() / 3);
        if third == 0 {
            return Err(Error::invalid_argument("checking a sink takes three rows or more"));
        }
        let parts = [
            rows.slice(0, third),
            rows.slice(third, third),
            rows.slice(2 * third, rows.num_rows() - 2 * third),
        ];
        let named = |what: &'static str| move |error: Error| fault(format!("{what}: {error}"));
        self.commits_all_at_once(&parts).await.map_err(named("a write of two partitions"))?;
        if self.is_atomic().await? {
            self.commits_one_attempt(&parts).await.map_err(named("a task that is tried again"))?;
            self.aborts(&parts).await.map_err(named("an aborted write"))?;
        } else {
            self.keeps_its_guarantee(1, &parts).await.map_err(named("a write that fails, and runs again"))?;
        }
        self.commits_no_rows().await.map_err(named("a write of no rows"))?;
        self.follows(SaveMode::Error, 4, &parts).await.map_err(named("the mode error"))?;
        self.follows(SaveMode::Ignore, 5, &parts).await.map_err(named("the mode ignore"))?;
        self.follows(SaveMode::Append, 6, &parts).await.map_err(named("the mode append"))?;
        self.follows(SaveMode::Overwrite, 7, &parts).await.map_err(named("the mode overwrite"))?;
        self.repeats(8, &parts).await.map_err(named("a commit that is repeated"))?;
        self.overwrites_partitions(9).await.map_err(named("the mode overwrite-partitions"))?;
        self.upserts(10, &parts).await.map_err(named("the mode upsert"))?;
        self.repeats_an_epoch(11, &parts).await.map_err(named("an epoch that is repeated"))
    }

    async fn repeats_an_epoch(&self, place: usize, [a, b, c]: &[RecordBatch; 3]) -> Result<()> {
        let (query, sink) = (JobId::random(), (self.open)(place).await?);
        let job = |batch| Job {
            place,
            write: WriteJob::of_epoch(Epoch::new(query, batch), a.schema(), SaveMode::Append, &*sink),
        };
        if sink.guarantee(&job(1).write) != Guarantee::ExactlyOnce {
            return Ok(());
        }
        for (batch, rows, is_new) in [(1, a, true), (3, b, true), (3, c, false)] {
            match (self.open)(place).await?.begin(&job(batch).write).await {
                Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(()),
                Err(error) => return Err(error),
                Ok(Begin::Write) => self.commit_with(&job(batch), rows).await?,
                Ok(begin) if is_new => return Err(fault(format!("`begin` gave {begin:?} for a new epoch"))),
                Ok(_) => {}
            }
        }
        self.expect(place, &[a, b], "after the last of two epochs was written again").await?;
        let sink = (self.open)(place).await?;
        match (sink.last_batch(query).await?, sink.last_batch(JobId::random()).await?) {
            (Some(3), Some(0)) | (None, None) => Ok(()),
            (own, other) => Err(fault(format!(
                "`last_batch` gave {own:?} after batch 3, and {other:?} for another query"
            ))),
        }
    }

    async fn commits_all_at_once(&self, [a, b, _]: &[RecordBatch; 3]) -> Result<()> {
        let (job, _) = self.begin(0, SaveMode::Error).await?;
        let second = self.stage(&job, TaskAttempt::new(1, 0), b).await?;
        let first = self.stage(&job, TaskAttempt::new(0, 0), a).await?;
        if self.is_atomic().await? {
            self.expect(0, &[], "before the commit").await?;
        }
        self.commit(&job, vec![first, second]).await?;
        self.expect(0, &[a, b], "after the commit").await
    }

    /// The attempt that is committed is neither the first to finish nor the last.
    async fn commits_one_attempt(&self, [a, b, c]: &[RecordBatch; 3]) -> Result<()> {
        let (job, _) = self.begin(1, SaveMode::Error).await?;
        self.writer_with(&job, TaskAttempt::new(0, 0), c).await?.abort().await?;
        drop(self.writer_with(&job, TaskAttempt::new(0, 1), c).await?);
        self.stage(&job, TaskAttempt::new(0, 2), b).await?;
        let chosen = self.stage(&job, TaskAttempt::new(0, 3), a).await?;
        self.stage(&job, TaskAttempt::new(0, 4), c).await?;
        self.commit(&job, vec![chosen]).await?;
        self.expect(1, &[a], "after committing one attempt of five").await
    }

    async fn aborts(&self, [a, b, _]: &[RecordBatch; 3]) -> Result<()> {
        let (job, _) = self.begin(2, SaveMode::Error).await?;
        self.abort_with(&job, a).await?;
        self.expect(2, &[], "after the abort").await?;
        self.commit_with(&self.begin(2, SaveMode::Error).await?.0, b).await?;
        self.expect(2, &[b], "after the next write").await
    }

    async fn commits_no_rows(&self) -> Result<()> {
        self.commit_with(&self.begin(3, SaveMode::Error).await?.0, &self.rows.slice(0, 0)).await?;
        self.expect(3, &[], "after the commit").await
    }

    async fn follows(
        &self,
        mode: SaveMode,
        place: usize,
        [old, new, aborted]: &[RecordBatch; 3],
    ) -> Result<()> {
        self.commit_with(&self.begin(place, SaveMode::Error).await?.0, old).await?;
        if !(self.open)(place).await?.supports(mode) {
            return Ok(());
        }
        match (self.begin(place, mode).await, mode) {
            (Err(error), _) if error.kind() == ErrorKind::Unsupported => {}
            (Err(error), SaveMode::Error) if error.kind() == ErrorKind::AlreadyExists => {}
            (Ok((_, Begin::Skip)), SaveMode::Ignore) => {}
            (Ok((job, Begin::Write)), SaveMode::Append | SaveMode::Overwrite) => {
                let staged = if self.is_atomic().await? { aborted.num_rows() } else { 0 };
                self.abort_with(&job, &aborted.slice(0, staged)).await?;
                self.expect(place, &[old], "after an abort").await?;
                self.commit_with(&self.begin(place, mode).await?.0, new).await?;
                let both = [old, new];
                return self
                    .expect(place, &both[usize::from(mode == SaveMode::Overwrite)..], "after the commit")
                    .await;
            }
            (Ok((_, begin)), _) => {
                return Err(fault(format!("`begin` gave {begin:?} where the output exists")));
            }
            (Err(error), _) => return Err(error),
        }
        self.expect(place, &[old], "after `begin`").await
    }

    pub(super) async fn is_atomic(&self) -> Result<bool> {
        Ok((self.open)(0).await?.is_atomic())
    }

    pub(super) fn job(&self, place: usize, mode: SaveMode) -> Job {
        Job { place, write: WriteJob::new(JobId::random(), self.rows.schema(), mode) }
    }

    pub(super) async fn begin(&self, place: usize, mode: SaveMode) -> Result<(Job, Begin)> {
        let sink = (self.open)(place).await?;
        // The mode error stands for a first write, which a sink without it takes as an append.
        let job = self.job(place, if sink.supports(mode) { mode } else { SaveMode::Append });
        let begin = sink.begin(&job.write).await?;
        Ok((job, begin))
    }

    async fn writer_with(
        &self,
        job: &Job,
        task: TaskAttempt,
        rows: &RecordBatch,
    ) -> Result<Box<dyn SinkWriter>> {
        let (mut writer, half) =
            ((self.open)(job.place).await?.writer(&job.write, task).await?, rows.num_rows() / 2);
        writer.write(rows.slice(0, half)).await?;
        writer.write(rows.slice(half, rows.num_rows() - half)).await?;
        Ok(writer)
    }

    pub(super) async fn stage(
        &self,
        job: &Job,
        task: TaskAttempt,
        rows: &RecordBatch,
    ) -> Result<CommitMessage> {
        sent(&self.writer_with(job, task, rows).await?.finish().await?)
    }

    pub(super) async fn commit(&self, job: &Job, messages: Vec<CommitMessage>) -> Result<()> {
        (self.open)(job.place).await?.commit(&job.write, messages).await
    }

    pub(super) async fn commit_with(&self, job: &Job, rows: &RecordBatch) -> Result<()> {
        self.commit(job, vec![self.stage(job, TaskAttempt::default(), rows).await?]).await
    }

    pub(super) async fn abort_with(&self, job: &Job, rows: &RecordBatch) -> Result<()> {
        self.stage(job, TaskAttempt::default(), rows).await?;
        (self.open)(job.place).await?.abort(&job.write).await
    }

    pub(super) async fn expect(&self, place: usize, rows: &[&RecordBatch], when: &str) -> Result<()> {
        let found = match (self.read)(place).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            other => other?,
        };
        Rows::of(&found)?.must_be(&Rows::of(rows.iter().copied())?).map_err(|error| error.at(when))
    }
}
