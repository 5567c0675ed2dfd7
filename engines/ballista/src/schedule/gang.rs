//! Starting a barrier stage over. Ballista would run only the failed task again.

use ballista_core::serde::protobuf::failed_task::FailedReason;
use ballista_core::serde::protobuf::{ExecutionError, FailedTask, TaskKilled, TaskStatus, task_status};
use ballista_scheduler::state::execution_stage::RunningStage;
use task_status::Status;

/// As for any task of Ballista's.
const MOST_STARTS: u32 = 4;

/// Has the failure of a task in a stage that has started so many times count as the stage's.
pub(super) fn judge(status: &mut TaskStatus, starts: u32) {
    let Some(Status::Failed(failed)) = &mut status.status else { return };
    failed.count_to_failures = false;
    if failed.retryable && starts >= MOST_STARTS {
        (failed.retryable, failed.failed_reason) =
            (false, Some(FailedReason::ExecutionError(ExecutionError {})));
    }
}

/// If only some of the stage's tasks wait to run again, statuses that make Ballista give up all the others.
pub(super) fn others_given_up(job: &str, stage: &RunningStage) -> Vec<TaskStatus> {
    let is_broken = (1..stage.partitions).contains(&stage.available_tasks());
    let alive =
        stage.task_infos.iter().filter(|task| is_broken && !matches!(task.task_status, Status::Failed(_)));
    let given_up = FailedTask {
        error: "another task of its barrier stage has failed".into(),
        retryable: true,
        count_to_failures: false,
        failed_reason: Some(FailedReason::TaskKilled(TaskKilled {})),
    };
    let status = |task: usize| TaskStatus {
        task_id: task as u32,
        job_id: job.to_owned(),
        stage_id: stage.stage_id as u32,
        stage_attempt_num: stage.stage_attempt_num as u32,
        status: Some(Status::Failed(given_up.clone())),
        ..TaskStatus::default()
    };
    alive.map(|task| status(task.task_id)).collect()
}
