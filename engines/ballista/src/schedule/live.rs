//! Which of a stage's outputs count.
//!
//! When Ballista rolls a running stage back, or loses an executor in a job's last stage, it runs the
//! finished tasks again but still lists their first outputs. Each of those rows would be read twice.

use std::collections::HashSet;

use ballista_core::serde::protobuf::task_status::Status;
use ballista_core::serde::scheduler::PartitionLocation;
use ballista_scheduler::state::execution_stage::ExecutionStage;

#[derive(PartialEq, Eq, Hash)]
struct Output<'a> {
    executor: &'a str,
    task: usize,
    partition: usize,
    file: Option<u64>,
}

/// The outputs of the tasks that have succeeded in a stage's last attempt.
pub(super) struct LiveOutputs<'a>(HashSet<Output<'a>>);

impl<'a> LiveOutputs<'a> {
    pub(super) fn of(stage: &'a ExecutionStage) -> Self {
        let mut outputs = HashSet::new();
        for (task, info) in stage.task_infos().unwrap_or_default().iter().enumerate() {
            let Status::Successful(done) = &info.task_status else { continue };
            outputs.extend(done.partitions.iter().map(|written| Output {
                executor: &done.executor_id,
                task,
                partition: written.partition_id as usize,
                file: written.file_id,
            }));
        }
        Self(outputs)
    }

    /// Gives each live location once, however often it is listed, in this call or in later ones.
    pub(super) fn take(&mut self, listed: &'a [PartitionLocation]) -> Vec<PartitionLocation> {
        let is_live = |location: &&'a PartitionLocation| {
            self.0.remove(&Output {
                executor: &location.executor_meta.id,
                task: location.map_partition_id,
                partition: location.partition_id.partition_id,
                file: location.file_id,
            })
        };
        listed.iter().filter(is_live).cloned().collect()
    }
}

/// Whether any of its work was done twice. Only then can a stale output be listed.
pub(super) fn has_rerun(stage: &ExecutionStage) -> bool {
    let ExecutionStage::Successful(done) = stage else { return false };
    done.stage_attempt_num > 0
        || done.task_infos.iter().any(|info| !matches!(info.task_status, Status::Successful(_)))
}
