//! Ballista's graph of a job, with each stage prepared before its first task, and the result checked.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use ballista_core::JobId;
use ballista_core::error::Result;
use ballista_core::execution_plans::{ShuffleReaderExec, SortShuffleWriterExec};
use ballista_core::extension::SessionConfigExt;
use ballista_core::serde::protobuf::{JobStatus, TaskStatus, job_status, task_status};
use ballista_core::serde::scheduler::{ExecutorMetadata, PartitionLocation};
use ballista_core::utils::collect_plan_metrics;
use ballista_scheduler::scheduler_server::event::QueryStageSchedulerEvent;
use ballista_scheduler::state::execution_graph::{ExecutionGraph, ExecutionGraphBox, RunningTaskInfo};
use ballista_scheduler::state::execution_stage::{ExecutionStage, RunningStage, UnresolvedStage};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;
use overhand_shuffle::internal::lock;

use super::gang;
use super::journal::{Journal, Placement};
use super::live::{LiveOutputs, has_rerun};
use super::reruns::Reruns;
use crate::plan::{InnerStageExec, MapsExec, ScanHold, gang_in, hold_scans, preferences};
use crate::protocol::{Holder, TaskNotes};

/// Among the stages to skip, this asks for those that have a [`Placement`]. Ballista's own policies get the others.
pub(super) const PLACED: usize = usize::MAX;

#[derive(Debug)]
pub(super) struct WatchedGraph {
    stock: ExecutionGraphBox,
    /// As first planned. Resolving a stage builds its inputs' row counts into it.
    unresolved: HashMap<usize, UnresolvedStage>,
    /// The attempt at each stage that has been prepared.
    prepared: HashMap<usize, usize>,
    /// A source's splits may need its scan to stay open, as those of a database snapshot do.
    scans: Vec<ScanHold>,
    reruns: Reruns,
    journal: Arc<Mutex<Journal>>,
    /// Whether only our readers will fetch its result.
    packs_result: bool,
}

impl WatchedGraph {
    /// No task of the job may have run yet.
    pub(super) fn new(stock: ExecutionGraphBox, journal: Arc<Mutex<Journal>>, packs_result: bool) -> Self {
        let waiting = |(id, stage): (&usize, &ExecutionStage)| match stage {
            ExecutionStage::UnResolved(stage) => Some((*id, stage.clone())),
            _ => None,
        };
        Self {
            unresolved: stock.stages().iter().filter_map(waiting).collect(),
            prepared: HashMap::new(),
            scans: hold_scans(&stock.physical_plan()),
            reruns: Reruns::default(),
            stock,
            journal,
            packs_result,
        }
    }

    /// The stage, resolved again without its stale inputs, if it may have any. A stage that was rolled back has lost
    /// its first plan.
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
        let mut mended = (running.stage_attempt_num > 0).then(|| running.inputs.clone());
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

    /// The stages whose maps each tell of one block only.
    fn shuffles(&self) -> HashSet<usize> {
        let is_static = !self.stock.session_config().ballista_adaptive_query_planner_enabled();
        let all = self
            .stock
            .stages()
            .iter()
            .filter(|(_, stage)| is_static && stage.plan().is::<SortShuffleWriterExec>());
        all.map(|(id, _)| *id).collect()
    }

    fn prepare(&mut self, id: usize) -> Result<()> {
        let (mended, shuffles) = (self.with_live_inputs(id)?, self.shuffles());
        let (journal, packs_result) = (self.journal.clone(), self.packs_result);
        let Some(stage) = self.running_stage(id) else { return Ok(()) };
        if let Some(mended) = mended {
            *stage = mended;
        }
        let with_maps = |node: Arc<dyn ExecutionPlan>| {
            let reader =
                node.downcast_ref::<ShuffleReaderExec>().filter(|own| shuffles.contains(&own.stage_id));
            Ok(match reader.map(MapsExec::over).transpose()?.flatten() {
                Some(maps) => Transformed::new(Arc::new(maps) as _, true, TreeNodeRecursion::Jump),
                None => Transformed::no(node),
            })
        };
        stage.plan = stage.plan.clone().transform_down(with_maps)?.data;
        if packs_result || !stage.output_links.is_empty() {
            stage.plan = InnerStageExec::under_writer(stage.plan.clone())?;
        }
        let preferred =
            Some(preferences(stage.plan.children()[0])).filter(|all| all.iter().any(Option::is_some));
        let placement = gang_in(&stage.plan).map(|_| Placement::Gang).or(preferred.map(Placement::Preferred));
        let journal = &mut *lock(&journal);
        journal.placements.extend(placement.map(|own| (id, Arc::new(own))));
        journal.begin_stage(stage);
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

    /// Takes our notes off `status`, and gives whether its output is in the shuffle storage.
    fn take_in(&self, executor: &str, status: &mut TaskStatus) -> bool {
        let (notes, journal) = (TaskNotes::take_from(status).unwrap_or_default(), &mut *lock(&self.journal));
        let stage = self.stock.stages().get(&(status.stage_id as usize));
        if let Some(ExecutionStage::Running(stage)) = stage {
            fit_metrics(status, stage);
        }
        if let Some(ExecutionStage::Running(stage)) = stage
            && status.stage_attempt_num as usize >= stage.stage_attempt_num
            && let Some(task) = stage.task_infos.get(status.task_id as usize)
            && matches!(task.task_status, task_status::Status::Running(_))
        {
            journal.end_task(executor, status, &task.global_input_partition_ids, notes);
            if let Some(((_, starts), _)) = journal.gang.zip(gang_in(&stage.plan)) {
                gang::judge(status, starts);
            }
        }
        let Some(task_status::Status::Successful(done)) = &mut status.status else { return false };
        let is_stored =
            journal.ending.storage.is_some() && done.partitions.iter().all(|own| own.is_sort_shuffle);
        if is_stored {
            done.executor_id += Holder::STORED;
        }
        is_stored
    }

    /// Gives the tasks that must be stopped for that.
    fn restart_broken_gang(&mut self) -> Result<Vec<RunningTaskInfo>> {
        let is_gang = |id: &usize| {
            matches!(lock(&self.journal).placements.get(id).map(|own| &**own), Some(Placement::Gang))
        };
        let Some(id) = self.stock.running_stages().into_iter().find(is_gang) else { return Ok(Vec::new()) };
        let Some(ExecutionStage::Running(stage)) = self.stock.stages().get(&id) else {
            return Ok(Vec::new());
        };
        let statuses = gang::others_given_up(self.stock.job_id().as_str(), stage);
        if statuses.is_empty() {
            return Ok(Vec::new());
        }
        let stopped = self.stock.running_tasks().into_iter().filter(|task| task.stage_id == id).collect();
        lock(&self.journal).note_fault(format!("Stage {id} starts over, since it is a barrier stage"));
        let (host, port, grpc_port, specification, os_info) = Default::default();
        let nobody = ExecutorMetadata { id: String::new(), host, port, grpc_port, specification, os_info };
        self.stock.update_task_status(&nobody, statuses, usize::MAX, usize::MAX).map(|_| stopped)
    }

    fn update(
        &mut self,
        executor: &ExecutorMetadata,
        statuses: Vec<TaskStatus>,
        (most_task_failures, most_stage_failures): (usize, usize),
    ) -> Result<Vec<QueryStageSchedulerEvent>> {
        self.reruns.note(&statuses);
        let (alias, mut events) =
            (ExecutorMetadata { id: executor.id.clone() + Holder::STORED, ..executor.clone() }, Vec::new());
        // One at a time, since the first failure in a barrier stage outdates the statuses after it.
        for mut status in statuses {
            if !matches!(self.stock.status().status, Some(job_status::Status::Running(_))) {
                break;
            }
            let holder = if self.take_in(&executor.id, &mut status) { &alias } else { executor };
            events.extend(self.stock.update_task_status(
                holder,
                vec![status],
                most_task_failures,
                most_stage_failures,
            )?);
            let stopped = self.restart_broken_gang()?;
            events.extend((!stopped.is_empty()).then_some(QueryStageSchedulerEvent::CancelTasks(stopped)));
        }
        lock(&self.journal).catch_up(&*self.stock);
        self.keep_live_result().map(|()| events)
    }
}

/// Ballista cuts a union down for each task, and then fails the job if two tasks report different operators.
/// Metrics go by position, so of such a task only the first, the writer's, can be placed.
fn fit_metrics(status: &mut TaskStatus, stage: &RunningStage) {
    let operators = collect_plan_metrics(&*stage.plan).len();
    if ![0, operators].contains(&status.metrics.len()) {
        status.metrics.truncate(1);
        status.metrics.resize_with(operators, Default::default);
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
        let (wants_placed, mut skipped) = (skipped.contains(&PLACED), skipped.to_vec());
        loop {
            let stage = self.stock.fetch_running_stage(&skipped)?;
            let (id, attempt) = (stage.stage_id, stage.stage_attempt_num);
            let is_new = self.prepared.insert(id, attempt) != Some(attempt) && stage.task_infos.is_empty();
            let refusal = self.reruns.refusal(stage);
            if let Some(why) = refusal.or_else(|| Some(is_new.then(|| self.prepare(id))?.err()?.to_string()))
            {
                self.stock.fail_job(why);
                self.scans.clear();
                return None;
            }
            if lock(&self.journal).placements.contains_key(&id) == wants_placed {
                return self.running_stage(id);
            }
            skipped.push(id);
        }
    }

    fn update_task_status(
        &mut self,
        executor: &ExecutorMetadata,
        statuses: Vec<TaskStatus>,
        most_task_failures: usize,
        most_stage_failures: usize,
    ) -> Result<Vec<QueryStageSchedulerEvent>> {
        // Ballista would only log the error, and leave the job waiting for ever.
        Ok(self.update(executor, statuses, (most_task_failures, most_stage_failures)).unwrap_or_else(
            |error| {
                let fail_message = format!("the scheduler cannot go on with this job: {error}");
                self.stock.fail_job(fail_message.clone());
                let (job_id, queued_at, failed_at) =
                    (self.job_id().clone(), self.start_time(), self.end_time());
                vec![QueryStageSchedulerEvent::JobRunningFailed {
                    job_id,
                    fail_message,
                    queued_at,
                    failed_at,
                }]
            },
        ))
    }

    fn reset_stages_on_lost_executor(
        &mut self,
        executor: &str,
    ) -> Result<(HashSet<usize>, Vec<RunningTaskInfo>)> {
        let (stages, mut stopped) = self.stock.reset_stages_on_lost_executor(executor)?;
        if !stages.is_empty() {
            let again = Vec::from_iter(
                std::collections::BTreeSet::from_iter(&stages).into_iter().map(usize::to_string),
            );
            let note =
                format!("Executor {executor} was lost, and tasks run again in stage {}", again.join(", "));
            let journal = &mut *lock(&self.journal);
            journal.ending.may_pass = true;
            journal.note_fault(note);
        }
        stopped.extend(self.restart_broken_gang()?);
        Ok((stages, stopped))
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
