//! Ballista's graph of a job, with each stage prepared before its first task, and the result checked.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use ballista_core::JobId;
use ballista_core::error::Result;
use ballista_core::serde::protobuf::{JobStatus, TaskStatus, job_status};
use ballista_core::serde::scheduler::{ExecutorMetadata, PartitionLocation};
use ballista_scheduler::scheduler_server::event::QueryStageSchedulerEvent;
use ballista_scheduler::state::execution_graph::{ExecutionGraph, ExecutionGraphBox, RunningTaskInfo};
use ballista_scheduler::state::execution_stage::{ExecutionStage, RunningStage, UnresolvedStage};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;

use super::live::{LiveOutputs, has_rerun};
use super::reruns::Reruns;
use crate::plan::{InnerStageExec, ScanHold, hold_scans};

#[derive(Debug)]
pub(super) struct WatchedGraph {
    stock: ExecutionGraphBox,
    /// As first planned. Resolving a stage builds its inputs' row counts into it.
    unresolved: HashMap<usize, UnresolvedStage>,
    /// A source's splits may need its scan to stay open, as those of a database snapshot do.
    scans: Vec<ScanHold>,
    reruns: Reruns,
}

impl WatchedGraph {
    /// No task of the job may have run yet.
    pub(super) fn new(stock: ExecutionGraphBox) -> Self {
        let waiting = |(id, stage): (&usize, &ExecutionStage)| match stage {
            ExecutionStage::UnResolved(stage) => Some((*id, stage.clone())),
            _ => None,
        };
        Self {
            unresolved: stock.stages().iter().filter_map(waiting).collect(),
            scans: hold_scans(&stock.physical_plan()),
            reruns: Reruns::default(),
            stock,
        }
    }

    /// The stage, resolved again without its stale inputs, if it may have any.
    fn with_live_inputs(&self, id: usize) -> Result<Option<RunningStage>> {
        let stages = self.stock.stages();
        let (Some(ExecutionStage::Running(running)), Some(first)) =
            (stages.get(&id), self.unresolved.get(&id))
        else {
            return Ok(None);
        };
        let rerun = running.inputs.iter().filter_map(|(input, listed)| {
            Some((input, listed, stages.get(input).filter(|producer| has_rerun(producer))?))
        });
        let mut mended = None;
        for (input, listed, producer) in rerun {
            let (mut live, mut kept) = (LiveOutputs::of(producer), listed.clone());
            kept.partition_locations =
                listed.partition_locations.iter().map(|(at, all)| (*at, live.take(all))).collect();
            mended.get_or_insert_with(|| running.inputs.clone()).insert(*input, kept);
        }
        let Some(inputs) = mended else { return Ok(None) };
        let stage = UnresolvedStage { inputs, stage_attempt_num: running.stage_attempt_num, ..first.clone() };
        Ok(Some(stage.to_resolved(running.session_config.options())?.to_running()))
    }

    fn running_stage(&mut self, id: usize) -> Option<&mut RunningStage> {
        let others: Vec<_> = self.stock.stages().keys().copied().filter(|other| *other != id).collect();
        self.stock.fetch_running_stage(&others)
    }

    fn prepare(&mut self, id: usize) -> Result<()> {
        let mended = self.with_live_inputs(id)?;
        let Some(stage) = self.running_stage(id) else { return Ok(()) };
        if let Some(mended) = mended {
            *stage = mended;
        }
        if !stage.output_links.is_empty() {
            stage.plan = InnerStageExec::under_writer(stage.plan.clone())?;
        }
        Ok(())
    }

    fn keep_live_result(&mut self) -> Result<()> {
        let mut status = self.stock.status().clone();
        let Some(job_status::Status::Successful(done)) = &mut status.status else { return Ok(()) };
        let listed = self.stock.output_locations();
        let last = listed.first().and_then(|first| self.stock.stages().get(&first.partition_id.stage_id));
        let Some(last) = last.filter(|last| has_rerun(last)) else { return Ok(()) };
        let live = LiveOutputs::of(last).take(&listed);
        done.partition_location = live.into_iter().map(TryInto::try_into).collect::<Result<_>>()?;
        self.stock.update_status(status);
        Ok(())
    }
}

macro_rules! as_stock {
    (&self: $($name:ident($($argument:ident: $kind:ty),*) -> $output:ty;)*) => {
        $(fn $name(&self, $($argument: $kind),*) -> $output { self.stock.$name($($argument),*) })*
    };
    (&mut self: $($name:ident($($argument:ident: $kind:ty),*) -> $output:ty;)*) => {
        $(fn $name(&mut self, $($argument: $kind),*) -> $output { self.stock.$name($($argument),*) })*
    };
}

impl ExecutionGraph for WatchedGraph {
    fn fetch_running_stage(&mut self, skipped: &[usize]) -> Option<&mut RunningStage> {
        let stage = self.stock.fetch_running_stage(skipped)?;
        let (id, is_new) = (stage.stage_id, stage.task_infos.is_empty());
        let refusal = self.reruns.refusal(stage);
        if let Some(why) = refusal.or_else(|| Some(is_new.then(|| self.prepare(id))?.err()?.to_string())) {
            self.stock.fail_job(why);
            self.scans.clear();
            return None;
        }
        self.running_stage(id)
    }

    fn update_task_status(
        &mut self,
        executor: &ExecutorMetadata,
        statuses: Vec<TaskStatus>,
        most_task_failures: usize,
        most_stage_failures: usize,
    ) -> Result<Vec<QueryStageSchedulerEvent>> {
        self.reruns.note(&statuses);
        let events =
            self.stock.update_task_status(executor, statuses, most_task_failures, most_stage_failures);
        // Ballista would only log the error, and leave the job waiting for ever.
        Ok(events.and_then(|events| self.keep_live_result().map(|()| events)).unwrap_or_else(|error| {
            let fail_message = format!("the scheduler cannot go on with this job: {error}");
            self.stock.fail_job(fail_message.clone());
            let (job_id, queued_at, failed_at) = (self.job_id().clone(), self.start_time(), self.end_time());
            vec![QueryStageSchedulerEvent::JobRunningFailed { job_id, fail_message, queued_at, failed_at }]
        }))
    }

    as_stock! { &self:
        job_id() -> &JobId;
        job_name() -> &str;
        session_id() -> &str;
        scheduler_id() -> Option<&str>;
        session_config() -> Arc<SessionConfig>;
        status() -> &JobStatus;
        logical_plan() -> Option<&str>;
        physical_plan() -> Arc<dyn ExecutionPlan>;
        start_time() -> u64;
        end_time() -> u64;
        completed_stages() -> usize;
        is_successful() -> bool;
        running_stages() -> Vec<usize>;
        running_tasks() -> Vec<RunningTaskInfo>;
        available_tasks() -> usize;
        output_locations() -> Vec<PartitionLocation>;
        stages() -> &HashMap<usize, ExecutionStage>;
        intermediate_stage_ids() -> Vec<u32>;
        task_vcores(stage: usize, task: usize) -> Option<u32>;
        stage_count() -> usize;
        cloned() -> ExecutionGraphBox;
    }

    as_stock! { &mut self:
        revive() -> bool;
        update_status(status: JobStatus) -> ();
        reset_stages_on_lost_executor(executor: &str) -> Result<(HashSet<usize>, Vec<RunningTaskInfo>)>;
        resolve_stage(stage: usize) -> Result<bool>;
        succeed_stage(stage: usize) -> bool;
        fail_stage(stage: usize, why: String) -> bool;
        rollback_running_stage(stage: usize, blamed: HashSet<String>) -> Result<Vec<RunningTaskInfo>>;
        rollback_resolved_stage(stage: usize) -> Result<bool>;
        rerun_successful_stage(stage: usize) -> bool;
        fail_job(why: String) -> ();
        abort_running(why: String) -> Vec<RunningTaskInfo>;
        succeed_job() -> Result<()>;
    }
}
