//! The checks that only a sink which declares the ability must pass.

use std::sync::Arc;

use super::fault;
use super::rows::Rows;
use super::sink::{Job, Trial};
use crate::arrow::array::{Array, BooleanArray, RecordBatch};
use crate::arrow::compute::{concat_batches, filter_record_batch, not};
use crate::{Begin, CommitOutcome, Error, Guarantee, Result, SaveMode, Sink, TaskAttempt, column_index};

impl<Open, Read> Trial<'_, Open, Read>
where
    Open: AsyncFn(usize) -> Result<Arc<dyn Sink>>,
    Read: AsyncFn(usize) -> Result<Vec<RecordBatch>>,
{
    /// The whole write, with a partition for each of `parts`.
    async fn run(&self, job: &Job, parts: &[&RecordBatch]) -> Result<Begin> {
        let stage = async {
            let mut staged = Vec::new();
            for (partition, rows) in parts.iter().enumerate() {
                staged.push((partition, self.stage(job, TaskAttempt::new(partition, 0), rows).await?));
            }
            Ok(staged)
        };
        Ok(job.write.run(&*(self.open)(job.place).await?, stage).await?.begin)
    }

    pub(super) async fn repeats(&self, place: usize, [a, b, c]: &[RecordBatch; 3]) -> Result<()> {
        let (sink, mut job) = ((self.open)(0).await?, self.job(place, SaveMode::Append));
        job.write.may_repeat = true;
        if !sink.is_idempotent(&job.write) {
            return Ok(());
        }
        (self.open)(place).await?.begin(&job.write).await?;
        let message = self.stage(&job, TaskAttempt::default(), a).await?;
        self.commit(&job, vec![message.clone()]).await?;
        self.run(&self.job(place, SaveMode::Append), &[b]).await?;
        self.commit(&job, vec![message]).await?;
        self.expect(place, &[a, b], "after the same commit").await?;
        if self.run(&job, &[c]).await? != Begin::AlreadyCommitted {
            return Err(fault("`begin` did not know the id of a committed job"));
        }
        (self.open)(place).await?.abort(&job.write).await?;
        self.expect(place, &[a, b], "after the same job, and its abort").await
    }

    /// For a sink that is not atomic. What a failure leaves must be whole rows of the job.
    pub(super) async fn keeps_its_guarantee(&self, place: usize, [a, b, c]: &[RecordBatch; 3]) -> Result<()> {
        let (sink, job) = ((self.open)(place).await?, self.job(place, SaveMode::Append));
        if !sink.supports(SaveMode::Append) {
            return Ok(());
        }
        self.run(&self.job(place, SaveMode::Append), &[c]).await?;
        let stage = async {
            self.stage(&job, TaskAttempt::default(), a).await?;
            Err(fault("a task failed"))
        };
        // Only the error is of interest, and what it leaves.
        let _ = job.write.run(&*sink, stage).await;
        let left = (self.read)(place).await?;
        Rows::of(&left)?.must_be_among(&Rows::of([a, c])?).map_err(|error| error.at("after the failure"))?;
        Rows::of([c])?.must_be_among(&Rows::of(&left)?).map_err(|error| error.at("the earlier rows"))?;
        self.run(&self.job(place, SaveMode::Append), &[a, b]).await?;
        let mut expected = vec![a, b];
        match sink.guarantee(&job.write) {
            Guarantee::AtLeastOnce => expected.extend(&left),
            _ => expected.push(c),
        }
        self.expect(place, &expected, "after the second run").await
    }

    pub(super) async fn overwrites_partitions(&self, place: usize) -> Result<()> {
        let (sink, rows) = ((self.open)(0).await?, self.rows);
        if !sink.supports(SaveMode::OverwritePartitions) {
            return Ok(());
        }
        let columns = sink.clustering().iter().map(|name| column_index(rows.schema_ref(), name));
        let values = rows.project(&columns.collect::<Result<Vec<_>>>()?)?;
        let first = Rows::of([&values.slice(0, 1)])?;
        let is_like_first = |row| Ok(Some(Rows::of([&values.slice(row, 1)])?.must_be(&first).is_ok()));
        let replaced: BooleanArray = (0..rows.num_rows()).map(is_like_first).collect::<Result<_>>()?;
        let (new, kept) = (rows.slice(0, 1), filter_record_batch(rows, &not(&replaced)?)?);

        self.run(&self.job(place, SaveMode::OverwritePartitions), &[rows, &new]).await?;
        self.abort_with(&self.begin(place, SaveMode::OverwritePartitions).await?.0, &new).await?;
        self.expect(place, &[rows, &new], "after an abort").await?;
        self.run(&self.job(place, SaveMode::OverwritePartitions), &[&new]).await?;
        self.expect(place, &[&kept, &new], "after replacing one partition").await?;
        self.run(&self.job(place, SaveMode::OverwritePartitions), &[]).await?;
        self.expect(place, &[&kept, &new], "after a job with no rows").await
    }

    pub(super) async fn upserts(&self, place: usize, [a, b, c]: &[RecordBatch; 3]) -> Result<()> {
        if !(self.open)(0).await?.supports(SaveMode::Upsert) {
            return Ok(());
        }
        let key = self.key_column()?;
        let upsert = || {
            let mut job = self.job(place, SaveMode::Upsert);
            job.write.key = vec![self.rows.schema_ref().field(key).name().clone()];
            job
        };
        // The keys of `b`, with the other values of `a`.
        let mut columns = a.columns().to_vec();
        columns[key] = b.column(key).clone();
        let changed = RecordBatch::try_new(a.schema(), columns)?;

        self.run(&upsert(), &[a, b]).await?;
        self.expect(place, &[a, b], "after an upsert into nothing").await?;
        let in_one_task = concat_batches(a.schema_ref(), [c, b, &changed])?;
        let with_a_key_twice = [&[&in_one_task][..], &[c, b, &changed], &[c, c]];
        let is_atomic = self.is_atomic().await?;
        for twice in with_a_key_twice.into_iter().filter(|_| is_atomic) {
            match self.run(&upsert(), twice).await {
                Err(error) if error.commit_outcome() == Some(CommitOutcome::NotCommitted) => {}
                Err(error) => return Err(error),
                Ok(_) => return Err(fault("a job that has a key twice was committed")),
            }
            self.expect(place, &[a, b], "after a job that has a key twice").await?;
        }
        self.run(&upsert(), &[&changed, c]).await?;
        self.expect(place, &[a, &changed, c], "after replacing some rows and adding others").await
    }

    fn key_column(&self) -> Result<usize> {
        for (at, column) in self.rows.columns().iter().enumerate() {
            if column.logical_null_count() == 0 && Rows::of([&self.rows.project(&[at])?])?.are_distinct() {
                return Ok(at);
            }
        }
        Err(Error::invalid_argument("checking an upsert takes a column with no null, and no value twice"))
    }
}
