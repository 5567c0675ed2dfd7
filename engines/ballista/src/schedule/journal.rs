//! What the scheduler notes of one job: for its client, and for placing its tasks.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use ballista_core::execution_plans::SortShuffleWriterExec;
use ballista_core::serde::protobuf::TaskStatus;
use ballista_core::serde::protobuf::failed_task::FailedReason;
use ballista_core::serde::protobuf::task_status::Status;
use ballista_scheduler::state::execution_graph::ExecutionGraph;
use ballista_scheduler::state::execution_stage::{ExecutionStage, RunningStage};
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_plan::displayable;
use overhand_datafusion::internal::StageExec;
use overhand_shuffle::{Event, TaskRecord};

use crate::engine::task_error_in;
use crate::plan::gang_in;
use crate::protocol::{Ending, Holder, JobOptions, Setting, StorageFolder, TaskNotes};

/// How a stage's tasks are placed, where that is not left to Ballista.
#[derive(Debug)]
pub(super) enum Placement {
    /// All at once.
    Gang,
    /// Each partition on the executor that it prefers, if it has one.
    Preferred(Vec<Option<String>>),
}

#[derive(Debug)]
pub(super) struct Journal {
    /// `None` for a job of one of Ballista's own clients.
    pub(super) options: Option<JobOptions>,
    pub(super) stages: usize,
    /// How many tasks its barrier stage has, and how often that has started.
    pub(super) gang: Option<(usize, u32)>,
    pub(super) placements: HashMap<usize, Arc<Placement>>,
    /// Set where the job has failed in a way that Ballista has not heard of, so that its tasks still run.
    pub(super) needs_abort: bool,
    pub(super) ending: Ending,
    /// Those that the client has not been sent.
    pub(super) events: Vec<Event>,
    started: Instant,
    attempts: HashMap<(usize, usize), u32>,
    /// For the timeline: each slot's executor, and when its last task ended.
    lanes: Vec<(String, u64)>,
    /// By stage.
    shuffles: HashMap<usize, ShuffleSizes>,
    /// By stage and task.
    for_client: HashMap<(usize, usize), Vec<String>>,
    begun: HashSet<usize>,
}

#[derive(Debug, Default)]
struct ShuffleSizes {
    writer: String,
    rows: u64,
    bytes: Vec<u64>,
    /// The maps that have been counted. One that runs again is not.
    maps: HashSet<usize>,
}

fn name_of(stage: &RunningStage) -> &'static str {
    if gang_in(&stage.plan).is_some() {
        "barrier"
    } else if stage.plan.exists(|node| Ok(node.is::<StageExec>())).unwrap_or(false) {
        "writing"
    } else if stage.plan.is::<SortShuffleWriterExec>() {
        "shuffling"
    } else if stage.output_links.is_empty() {
        "reading"
    } else {
        "gathering"
    }
}

impl Journal {
    pub(super) fn new(graph: &dyn ExecutionGraph) -> Self {
        let (config, mut stages) = (graph.session_config(), Vec::from_iter(graph.stages()));
        stages.sort_by_key(|(id, _)| **id);
        let shown = |(id, stage): &(&usize, &ExecutionStage)| {
            format!("Stage {id}\n{}", displayable(stage.plan()).indent(false))
        };
        let (options, storage) = (JobOptions::of(&config), StorageFolder::of(&config));
        let plan = options
            .iter()
            .filter(|own| own.wants_sizes)
            .map(|_| Vec::from_iter(stages.iter().map(shown)).join("\n"));
        Self {
            events: plan.map(Event::plan).collect(),
            options,
            stages: stages.len(),
            gang: gang_in(&graph.physical_plan()).map(|tasks| (tasks, 0)),
            placements: HashMap::new(),
            needs_abort: false,
            ending: Ending { storage, ..Ending::default() },
            started: Instant::now(),
            attempts: HashMap::new(),
            lanes: Vec::new(),
            shuffles: HashMap::new(),
            for_client: HashMap::new(),
            begun: HashSet::new(),
        }
    }

    fn now_ms(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }

    fn log(&mut self, event: Event) {
        self.events.extend(self.options.is_some().then_some(event));
    }

    pub(super) fn note_fault(&mut self, text: String) {
        self.ending.had_faults = true;
        self.log(Event::note(text, self.now_ms()));
    }

    pub(super) fn begin_stage(&mut self, stage: &RunningStage) {
        if self.begun.insert(stage.stage_id) {
            self.log(Event::stage(stage.stage_id as u32, name_of(stage), stage.partitions, self.now_ms()));
        }
    }

    fn lane_of(&mut self, executor: &str, start_ms: u64, end_ms: u64) -> usize {
        // The times are those at which statuses arrive, so two tasks in a row may seem to overlap.
        const SLACK_MS: u64 = 5;
        let free = self
            .lanes
            .iter()
            .position(|(own, busy_until)| own == executor && *busy_until <= start_ms + SLACK_MS);
        let lane = free.unwrap_or_else(|| {
            self.lanes.push((executor.to_owned(), 0));
            self.lanes.len() - 1
        });
        self.lanes[lane].1 = end_ms;
        lane
    }

    /// `status` is of a task that was running, on these `partitions`.
    pub(super) fn end_task(
        &mut self,
        executor: &str,
        status: &TaskStatus,
        partitions: &[usize],
        notes: TaskNotes,
    ) {
        let (stage, end_ms) = (status.stage_id as usize, self.now_ms());
        let start_ms = end_ms.saturating_sub(status.end_exec_time.saturating_sub(status.start_exec_time));
        let failure = if let Some(Status::Failed(failed)) = &status.status { Some(failed) } else { None };
        let error =
            failure.map(|failed| task_error_in(&failed.error).unwrap_or_else(|| failed.error.clone()));
        if let Some(failed) = failure {
            let is_own = matches!(failed.failed_reason, Some(FailedReason::ExecutionError(_)));
            (self.ending.had_faults, self.ending.may_pass) = (true, !is_own);
        }
        for (at, partition) in partitions.iter().enumerate() {
            let mut record = TaskRecord::default();
            (record.stage, record.task, record.start_ms, record.end_ms) =
                (stage as u32, *partition, start_ms, end_ms);
            record.attempt =
                *self.attempts.entry((stage, *partition)).and_modify(|earlier| *earlier += 1).or_insert(0);
            record.thread = self.lane_of(executor, start_ms, end_ms);
            record.rows = notes.rows.get(at).copied().unwrap_or(0);
            record.error = error
                .as_ref()
                .map(|text| text.lines().next().unwrap_or_default().chars().take(500).collect());
            if at == 0 {
                (record.spills, record.spilled_bytes) = (notes.spills, notes.spilled_bytes);
            }
            self.log(Event::Task(record));
        }
        if failure.is_none() {
            self.add_sizes(stage, partitions, &notes);
            self.for_client.insert((stage, status.task_id as usize), notes.for_client);
        }
    }

    fn add_sizes(&mut self, stage: usize, partitions: &[usize], notes: &TaskNotes) {
        let Some((writer, sizes)) = &notes.sizes else { return };
        let own = self.shuffles.entry(stage).or_default();
        if partitions.iter().all(|map| !own.maps.contains(map)) {
            own.maps.extend(partitions);
            own.bytes.resize(sizes.len(), 0);
            own.bytes.iter_mut().zip(sizes).for_each(|(total, bytes)| *total += bytes);
            (own.writer, own.rows) = (writer.clone(), own.rows + notes.rows.iter().sum::<u64>());
        }
    }

    /// Logs the shuffles that are whole now, and once the job is, what its tasks have to tell.
    pub(super) fn catch_up(&mut self, graph: &dyn ExecutionGraph) {
        let is_whole =
            |stage: &usize| matches!(graph.stages().get(stage), Some(ExecutionStage::Successful(_)));
        let whole = self.shuffles.iter_mut().filter(|(stage, own)| is_whole(stage) && !own.bytes.is_empty());
        let event = |(stage, own): (&usize, &mut ShuffleSizes)| {
            Event::shuffle(
                *stage as u32,
                own.writer.clone(),
                own.rows,
                std::mem::take(&mut own.bytes).into_iter(),
            )
        };
        self.events.extend(whole.map(event));
        for (id, stage) in graph.stages().iter().filter(|_| graph.is_successful()) {
            for (task, info) in stage.task_infos().unwrap_or_default().iter().enumerate() {
                let Status::Successful(done) = &info.task_status else { continue };
                let executor = done.executor_id.trim_end_matches(Holder::STORED);
                let notes = self.for_client.remove(&(*id, task)).unwrap_or_default();
                self.ending.notes.extend(notes.into_iter().map(|note| (executor.to_owned(), note)));
            }
        }
    }
}
