//! The stages that Ballista must not run again, since rows would be lost or doubled.

use std::collections::HashSet;

use ballista_core::serde::protobuf::TaskStatus;
use ballista_core::serde::protobuf::task_status::Status;
use ballista_scheduler::state::execution_stage::RunningStage;
use datafusion::common::tree_node::TreeNode;
use overhand_datafusion::internal::StageExec;

use crate::plan::live_table;

#[derive(Debug, Default)]
pub(super) struct Reruns {
    /// The stages whose output a later one has begun to read.
    consumed: HashSet<usize>,
    /// Ballista forgets why a task failed once it decides to try it again.
    last_failure: Option<String>,
}

impl Reruns {
    pub(super) fn note(&mut self, statuses: &[TaskStatus]) {
        for status in statuses {
            if let Some(Status::Failed(failed)) = &status.status {
                self.last_failure = Some(failed.error.clone());
            }
        }
    }

    /// Why the job must fail, if it must, before more tasks of `stage` are handed out.
    pub(super) fn refusal(&mut self, stage: &RunningStage) -> Option<String> {
        self.consumed.extend(stage.inputs.keys());
        let cause = self.last_failure.as_deref().unwrap_or("an executor was lost");
        if self.consumed.contains(&stage.stage_id)
            && let Some(table) = live_table(&stage.plan)
        {
            return Some(format!(
                "rows from {table} were lost, and reading them again may give others: {cause}\nhint: run the query again"
            ));
        }
        let is_rerun = stage.stage_attempt_num > 0
            || stage.task_infos.iter().any(|task| matches!(task.task_status, Status::Failed(_)));
        let shows_rows = || {
            let found = stage
                .plan
                .exists(|node| Ok(node.downcast_ref::<StageExec>().is_some_and(|own| !own.may_rerun())));
            found.unwrap_or(true)
        };
        (is_rerun && shows_rows()).then(|| format!("a task that writes was stopped: {cause}"))
    }
}
