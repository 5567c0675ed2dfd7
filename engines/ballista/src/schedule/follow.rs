//! Following one job: telling its client how it goes, and ending it when that has gone.
//!
//! Our client keeps its stream of statuses open for as long as it wants the job or its result. So a client that
//! drops its query and one that is killed look the same here.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use ballista_core::serde::protobuf::job_status::Status;
use ballista_core::serde::protobuf::{
    CancelJobParams, CleanJobDataParams, JobStatus, UpdateTaskStatusParams,
};
use ballista_core::{JobId, JobStatusSubscriber};
use ballista_scheduler::cluster::{ClusterState, JobState};
use overhand_sdk::{Error, Registry};
use overhand_shuffle::internal::lock;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::journal::Journal;
use crate::blocks::remove_stored;
use crate::net::SchedulerAddress;
use crate::protocol::{JobOptions, StorageFolder, Update};

const UPDATE_INTERVAL: Duration = Duration::from_millis(200);
/// A task may finish a file before it hears that it is cancelled.
const TIME_TO_CANCEL: Duration = Duration::from_millis(500);

/// What following takes.
pub(crate) struct Keeper {
    pub(crate) jobs: Arc<dyn JobState>,
    pub(crate) cluster: Arc<dyn ClusterState>,
    /// Its own. Only its server can stop tasks, and the user may have started that.
    pub(crate) scheduler: SchedulerAddress,
    pub(crate) registry: Registry,
    /// How long the result of one of Ballista's own clients stays, and the record of a job. `None` is for ever.
    pub(crate) result_life: Option<Duration>,
    pub(crate) record_life: Option<Duration>,
}

/// A job that runs no more.
pub(super) struct Ended {
    /// The stage that has its result, if it has succeeded with one.
    result: Option<Option<u32>>,
    options: Option<JobOptions>,
    storage: Option<StorageFolder>,
    client: Option<JobStatusSubscriber>,
}

fn warn_of(what: &str, job: &JobId, outcome: overhand_sdk::Result<()>) {
    if let Err(error) = outcome {
        overhand_cli::terminal::note(&format!("warning: cannot {what} of job {job}: {}", error.message()));
    }
}

impl Keeper {
    fn update_of(&self, job: &JobId, journal: &Mutex<Journal>, is_last: bool) -> Option<JobStatus> {
        let journal = &mut *lock(journal);
        let update = journal.options.is_some().then(|| Update {
            executors: self.cluster.executor_heartbeats().len(),
            stages: journal.stages,
            events: std::mem::take(&mut journal.events),
            ending: is_last.then(|| std::mem::take(&mut journal.ending)),
        });
        let status = Some(Status::Running(update?.to_status().ok()?));
        Some(JobStatus { job_id: job.to_string(), job_name: String::new(), status })
    }

    async fn cancel(&self, job: &JobId) {
        let cancel = async {
            let request = CancelJobParams { job_id: job.to_string() };
            self.scheduler.connect().await?.cancel_job(request).await.map(drop).map_err(Error::external)
        };
        warn_of("stop the tasks", job, cancel.await);
    }

    /// Ballista offers the slots of an aborted job to the others only at its next news from an executor.
    async fn offer_slots(&self, job: &JobId) {
        let latest = self.cluster.executor_heartbeats().into_values().max_by_key(|beat| beat.timestamp);
        let Some(latest) = latest else { return };
        let offer = async {
            let nothing = UpdateTaskStatusParams { executor_id: latest.executor_id, task_status: Vec::new() };
            self.scheduler
                .connect()
                .await?
                .update_task_status(nothing)
                .await
                .map(drop)
                .map_err(Error::external)
        };
        warn_of("free the slots", job, offer.await);
    }

    /// Passes `statuses` on until the job has ended.
    pub(super) async fn follow(
        &self,
        job: &JobId,
        journal: &Mutex<Journal>,
        mut statuses: mpsc::Receiver<JobStatus>,
        client: Option<JobStatusSubscriber>,
    ) -> Ended {
        let (options, storage) = {
            let journal = lock(journal);
            (journal.options.clone(), journal.ending.storage.clone())
        };
        let mut ticks =
            tokio::time::interval_at(tokio::time::Instant::now() + UPDATE_INTERVAL, UPDATE_INTERVAL);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let last = loop {
            tokio::select! {
                biased;
                status = statuses.recv() => match status {
                    // A client that is slow to listen misses only these.
                    Some(own @ JobStatus { status: Some(Status::Running(_)), .. }) => {
                        client.iter().filter(|_| options.is_none()).for_each(|client| _ = client.try_send(own.clone()));
                    }
                    last => break last,
                },
                _ = ticks.tick() => match client.as_ref().map(mpsc::Sender::try_reserve) {
                    Some(Ok(room)) => self.update_of(job, journal, false).into_iter().zip([room]).for_each(|(own, room)| room.send(own)),
                    Some(Err(mpsc::error::TrySendError::Closed(()))) => self.cancel(job).await,
                    _ => {}
                },
            }
        };
        if lock(journal).needs_abort {
            self.cancel(job).await;
        }
        let result = match last.as_ref().and_then(|own| own.status.as_ref()) {
            Some(Status::Successful(done)) => Some(
                done.partition_location.first().and_then(|first| Some(first.partition_id.as_ref()?.stage_id)),
            ),
            _ => None,
        };
        for status in self.update_of(job, journal, true).into_iter().chain(last) {
            if let Some(client) = &client {
                // One that has gone needs no answer.
                let _ = client.send(status).await;
            }
        }
        Ended { result, client: client.filter(|_| options.is_some()), options, storage }
    }

    /// Removes the job's files once no one wants them, and then its record.
    pub(super) async fn clean_up(&self, job: &JobId, Ended { result, options, storage, client }: Ended) {
        let remove_stored = async |kept| {
            if let Some(storage) = &storage {
                warn_of(
                    "remove the stored output",
                    job,
                    remove_stored(storage, &self.registry, Some(job.as_str()), kept).await,
                );
            }
        };
        match (result, client, self.result_life) {
            (None, ..) => {
                self.offer_slots(job).await;
                sleep(TIME_TO_CANCEL).await;
            }
            (Some(stage), client, life) => {
                if client.is_none() || options.as_ref().is_some_and(|own| own.is_kept) {
                    remove_stored(stage).await;
                }
                match (client, life) {
                    (Some(client), _) => client.closed().await,
                    (None, Some(life)) => sleep(life).await,
                    (None, None) => return self.forget(job, self.record_life).await,
                }
            }
        }
        let clean = async {
            let request = CleanJobDataParams { job_id: job.to_string(), remove_stage_ids: Vec::new() };
            self.scheduler.connect().await?.clean_job_data(request).await.map(drop).map_err(Error::external)
        };
        warn_of("remove the files", job, clean.await);
        remove_stored(None).await;
        // A stream has a job for each batch.
        let is_batch = options.is_some_and(|own| own.stream.is_some());
        self.forget(job, if is_batch { Some(Duration::ZERO) } else { self.record_life }).await;
    }

    pub(super) async fn forget(&self, job: &JobId, after: Option<Duration>) {
        let Some(after) = after else { return };
        sleep(after).await;
        warn_of("remove the record", job, self.jobs.remove_job(job).await.map_err(Error::external));
    }
}
