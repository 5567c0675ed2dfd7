//! How a job is doing, as its client tells the user.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use overhand_shuffle::Event;
use serde::Serialize;

use crate::net::SchedulerAddress;
use crate::protocol::Update;

/// A launcher starts an executor within this time.
const TIME_FOR_EXECUTOR: Duration = Duration::from_secs(2);

/// What a client hears of a job. It displays as a line for the user.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum JobEvent {
    /// The job has come further.
    #[non_exhaustive]
    Progress {
        /// Its stages.
        stages: usize,
        /// Those that have finished.
        stages_done: usize,
        /// The tasks of those that have begun.
        tasks: usize,
        /// Those that have finished.
        tasks_done: usize,
        /// The rows that those have given.
        rows: u64,
    },
    /// What the user should know, such as that the cluster has no executor.
    Warning(String),
    /// It runs no more, however it went.
    Ended,
}

impl fmt::Display for JobEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Progress { stages, stages_done, tasks, tasks_done, rows } => {
                write!(
                    f,
                    "{stages_done} of {stages} stages done, {tasks_done} of {tasks} tasks so far, {rows} rows"
                )
            }
            Self::Warning(warning) => write!(f, "warning: {warning}"),
            Self::Ended => f.write_str("The job has ended"),
        }
    }
}

pub(super) type Listener = Arc<dyn Fn(&JobEvent) + Send + Sync>;

/// Turns one job's updates into events. Dropping it tells of the end.
pub(super) struct Tracker {
    listener: Listener,
    /// A stream tells of its batches itself.
    is_quiet: bool,
    /// For each stage that has begun, how many tasks it has, and those that have finished.
    stages: HashMap<u32, (usize, HashSet<usize>)>,
    rows: u64,
    /// When it last had an executor. `None` once it has warned.
    had_executor: Option<Instant>,
}

impl Tracker {
    pub(super) fn new(listener: Listener, is_quiet: bool) -> Self {
        Self { listener, is_quiet, stages: HashMap::new(), rows: 0, had_executor: Some(Instant::now()) }
    }

    pub(super) fn add(&mut self, update: &Update, scheduler: &SchedulerAddress) {
        if update.executors > 0 {
            self.had_executor = Some(Instant::now());
        } else if self.had_executor.take_if(|time| time.elapsed() > TIME_FOR_EXECUTOR).is_some() {
            (self.listener)(&JobEvent::Warning(format!(
                "the cluster at {scheduler} has no executor, and the query waits for one; \
                 start one with `overhand-cluster executor --cluster {scheduler}{}`",
                if scheduler.tls.is_on() { " --tls DIR" } else { "" }
            )));
        }
        for event in &update.events {
            match event {
                Event::Stage { stage, tasks, .. } => _ = self.stages.insert(*stage, (*tasks, HashSet::new())),
                Event::Task(task) if task.error.is_none() => {
                    let is_new =
                        self.stages.get_mut(&task.stage).is_some_and(|(_, done)| done.insert(task.task));
                    self.rows += if is_new { task.rows } else { 0 };
                }
                _ => {}
            }
        }
        if !self.is_quiet && !update.events.is_empty() {
            (self.listener)(&JobEvent::Progress {
                stages: update.stages,
                stages_done: self.stages.values().filter(|(tasks, done)| done.len() >= *tasks).count(),
                tasks: self.stages.values().map(|(tasks, _)| tasks).sum(),
                tasks_done: self.stages.values().map(|(_, done)| done.len()).sum(),
                rows: self.rows,
            });
        }
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        (self.listener)(&JobEvent::Ended);
    }
}
