//! Writers and readers, each of which holds what it is told to the model.

use std::sync::Arc;

use overhand_connectors::{FileSource, Stores};
use overhand_sdk::arrow::array::{AsArray, Int64Array};
use overhand_sdk::arrow::datatypes::Int64Type;
use overhand_sdk::*;

use super::format::Numbers;
use super::model::{Job, Model, Row};
use super::store::{Client, INJECTED};
use crate::support::{batch, sorted};

const TABLE: &str = "memory://bucket/t";

#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub(super) is_partitioned: bool,
    pub(super) kept_commits: usize,
}

pub(super) fn number_of((job, partition, task): Row) -> i64 {
    job as i64 * 100 + partition * 10 + task as i64
}

impl Client {
    fn registry(&self) -> Registry {
        let stores = Stores::default().with("memory://bucket", Arc::new(self.clone()));
        Registry::new().with(FileSource::new(Numbers).with_stores(stores))
    }

    pub(super) fn model<T>(&self, look: impl FnOnce(&mut Model) -> T) -> T {
        look(&mut self.world.lock().unwrap().disk.model)
    }

    /// One run of `job`. With `repeats`, its commit is then called again.
    pub(super) async fn write(&self, job: &Job, layout: Layout, repeats: bool) -> CommitOutcome {
        let output = Output::new(TABLE).format("numbers").mode(job.mode).id(JobId(job.id));
        let output = output
            .partition_by(layout.is_partitioned.then_some("k"))
            .option("kept_commits", layout.kept_commits);
        let rows_of = |task: usize| {
            let rows = || job.rows.iter().filter(move |row| row.2 == task);
            let numbers = Int64Array::from_iter_values(rows().copied().map(number_of));
            batch!("n" => numbers, "k" => Int64Array::from_iter_values(rows().map(|row| row.1)))
        };
        let (sink, write) =
            (self.registry().sink(&output).await.unwrap(), WriteJob::to(&output, rows_of(0).schema()));
        let mut messages = Vec::new();
        let stage = async {
            self.model(|model| model.jobs.get_mut(&job.id).unwrap().began_at = Some(model.commits.len()));
            for task in (0..2).filter(|task| rows_of(*task).num_rows() > 0) {
                let mut writer = sink.writer(&write, TaskAttempt::new(task, 0)).await?;
                writer.write(rows_of(task)).await?;
                messages.push((task, writer.finish().await?));
            }
            Ok(messages.clone())
        };
        let outcome = match write.run(&*sink, stage).await {
            Ok(written) if self.model(|model| model.has_committed(job.id)) => {
                let is_first = || self.model(|model| model.reported_as_written.insert(job.id));
                assert!(written.begin != Begin::Write || is_first(), "two runs wrote job {}", job.id);
                CommitOutcome::Committed
            }
            Ok(written) => {
                assert!(
                    written.begin == Begin::Skip
                        && job.mode == SaveMode::Ignore
                        && self.model(|model| !model.commits.is_empty()),
                    "job {} is lost",
                    job.id
                );
                CommitOutcome::NotCommitted
            }
            Err(error) => {
                let is_explained = [
                    INJECTED,
                    "another write",
                    "exists",
                    "not there",
                    "is gone",
                    "did not keep",
                    "forgotten",
                ];
                assert!(is_explained.iter().any(|word| error.message().contains(word)), "{error}");
                error.commit_outcome().unwrap()
            }
        };
        if !repeats || outcome == CommitOutcome::NotCommitted {
            return outcome;
        }
        let messages = messages.into_iter().map(|(_, message)| message).collect::<Vec<_>>();
        // A run that found the job committed has staged nothing.
        if messages.is_empty() {
            return outcome;
        }
        match self.registry().sink(&output).await.unwrap().commit(&write, messages).await {
            Ok(()) if self.model(|model| model.has_committed(job.id)) => CommitOutcome::Committed,
            Ok(()) => Some(CommitOutcome::NotCommitted).filter(|_| job.mode == SaveMode::Ignore).unwrap(),
            Err(error) => error.commit_outcome().unwrap(),
        }
    }

    /// Reads the table or one partition folder. The rows must be those of a moment during the read.
    pub(super) async fn read(&self, partition: Option<i64>, sample_folders: usize) -> Result<()> {
        let location = partition.map_or(TABLE.to_owned(), |partition| format!("{TABLE}/k={partition}"));
        let input = Input::new(location).format("numbers").option("sample_folders", sample_folders);
        let start = self.model(|model| model.commits.len());
        let found = match async { self.registry().open(input).await?.scan().build()?.collect().await }.await {
            Ok(batches) => batches,
            Err(error) if error.message().contains("nor a folder with files") => Vec::new(),
            Err(error) => {
                assert!(
                    [INJECTED, "another write"].iter().any(|word| error.message().contains(word)),
                    "{error}"
                );
                return Err(error);
            }
        };
        let found = sorted(
            found.iter().flat_map(|batch| batch["n"].as_primitive::<Int64Type>().values().to_vec()).collect(),
        );
        let possible: Vec<Vec<i64>> = self.model(|model| {
            let wanted =
                |rows: Vec<Row>| rows.into_iter().filter(|row| partition.is_none_or(|own| own == row.1));
            (start..=model.commits.len())
                .map(|commits| wanted(model.rows_after(commits)).map(number_of).collect())
                .collect()
        });
        assert!(possible.contains(&found), "{self} read {found:?}, which is none of {possible:?}");
        Ok(())
    }
}
