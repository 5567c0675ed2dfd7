//! An executor's calls to its scheduler: joining, heartbeats, the statuses of tasks, and leaving.

use std::time::{Duration, Instant};

use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::serde::protobuf::{
    ExecutorRegistration, ExecutorStatus, ExecutorStoppedParams, HeartBeatParams, RegisterExecutorParams,
    TaskStatus, UpdateTaskStatusParams, executor_status,
};
use overhand_sdk::{Error, ErrorKind, Result};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tonic::Status;
use tonic::transport::Channel;

use crate::net::{SchedulerAddress, first_cause};

pub(super) const HEARTBEAT: Duration = Duration::from_secs(2);
/// An executor ends once so many calls in a row have failed.
const MOST_FAILURES: usize = 5;
/// So that the processes of a cluster can be started in any order.
const WAIT_FOR_SCHEDULER: Duration = Duration::from_secs(20);
const TIME_TO_LEAVE: Duration = Duration::from_secs(2);

pub(super) struct Membership {
    address: SchedulerAddress,
    scheduler: SchedulerGrpcClient<Channel>,
    own: ExecutorRegistration,
}

impl Membership {
    pub(super) async fn wait_for(address: SchedulerAddress, own: ExecutorRegistration) -> Result<Self> {
        let started = Instant::now();
        loop {
            match address.greet().await {
                Ok(scheduler) => return Ok(Self { address, scheduler, own }),
                Err(error) if !error.is_retryable() || started.elapsed() > WAIT_FOR_SCHEDULER => {
                    return Err(error);
                }
                Err(_) => sleep(Duration::from_millis(200)).await,
            }
        }
    }

    fn failed(&self, what: &str, status: &Status) -> Error {
        Error::new(
            ErrorKind::Io,
            format!("the scheduler at {} {what}: {}", self.address, first_cause(status)),
        )
    }

    async fn insist<T, F: Future<Output = Result<T, Status>>>(
        &self,
        call: impl Fn(SchedulerGrpcClient<Channel>) -> F,
    ) -> Result<()> {
        for failures in 1.. {
            match call(self.scheduler.clone()).await {
                Ok(_) => break,
                Err(status) if failures == MOST_FAILURES => return Err(self.failed("has gone", &status)),
                Err(_) => sleep(HEARTBEAT).await,
            }
        }
        Ok(())
    }

    /// Joins, and stays until the scheduler has gone.
    pub(super) async fn attend(&self, mut statuses: mpsc::UnboundedReceiver<TaskStatus>) -> Result<()> {
        let joined = self
            .scheduler
            .clone()
            .register_executor(RegisterExecutorParams { metadata: Some(self.own.clone()) })
            .await;
        joined.map_err(|status| {
            self.failed("refuses this executor", &status).with_hint("it must reach --host and --control-port")
        })?;
        let heartbeat = &HeartBeatParams {
            executor_id: self.own.id.clone(),
            metrics: Vec::new(),
            status: Some(ExecutorStatus { status: Some(executor_status::Status::Active(String::new())) }),
            metadata: Some(self.own.clone()),
        };
        let beat = async {
            loop {
                sleep(HEARTBEAT).await;
                self.insist(|mut scheduler| async move {
                    scheduler.heart_beat_from_executor(heartbeat.clone()).await
                })
                .await?;
            }
        };
        let report = async {
            // A status that was lost would leave its job waiting for ever. One that comes twice is passed over.
            while let Some(status) = statuses.recv().await {
                let update =
                    &UpdateTaskStatusParams { executor_id: self.own.id.clone(), task_status: vec![status] };
                self.insist(
                    |mut scheduler| async move { scheduler.update_task_status(update.clone()).await },
                )
                .await?;
            }
            Ok(())
        };
        tokio::select! {
            failed = beat => failed,
            failed = report => failed,
        }
    }

    /// Spares the scheduler the wait for a heartbeat, if it is still there.
    pub(super) async fn leave(mut self) {
        let stopped = ExecutorStoppedParams { executor_id: self.own.id, reason: "it was stopped".into() };
        let _ = tokio::time::timeout(TIME_TO_LEAVE, self.scheduler.executor_stopped(stopped)).await;
    }
}
