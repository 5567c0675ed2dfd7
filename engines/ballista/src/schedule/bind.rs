//! Giving slots to the tasks that Ballista's policies would misplace: those of a barrier stage, which start all
//! together, and those that prefer an executor.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use ballista_core::JobId;
use ballista_core::extension::SessionConfigHelperExt;
use ballista_core::serde::protobuf::{AvailableVcores, task_status};
use ballista_core::serde::scheduler::{ExecutorMetadata, TaskKey};
use ballista_scheduler::cluster::{BoundTask, DistributionPolicy};
use ballista_scheduler::state::execution_graph::{TaskDescription, create_task_info};
use ballista_scheduler::state::execution_stage::RunningStage;
use ballista_scheduler::state::task_manager::JobInfoCache;
use datafusion::error::Result;
use overhand_datafusion::internal::to_engine;
use overhand_sdk::{async_trait, random_id};
use overhand_shuffle::internal::lock;

use super::graph::PLACED;
use super::journal::{Journal, Placement};
use crate::protocol::{Gang, Setting};

/// One round of binding.
#[derive(Debug)]
pub(super) struct Binder {
    /// Oldest first.
    pub(super) jobs: Vec<(JobId, Arc<Mutex<Journal>>)>,
    /// Those that are alive, each with its free slots.
    pub(super) executors: HashMap<String, (ExecutorMetadata, u32)>,
    /// How many of the jobs may have tasks. The others wait behind a barrier stage, or it would never get its slots.
    pub(super) served: Mutex<usize>,
}

/// Partitions, each with the executor that gets it.
type Choice = Vec<(usize, String)>;

/// An executor's slots: all of them, and those that are free.
#[derive(Debug, Clone, Copy)]
struct Slots {
    all: u32,
    free: u32,
}

/// Which of the `waiting` partitions start now, and where. `load` is how many of the stage's have gone to each executor,
/// and those that are `at_work` on the job will soon have a free slot again.
///
/// A partition waits for its holder, unless that has more than its share of the stage, or is held up by another job.
/// So a new executor takes over some state, and otherwise state stays where it is.
fn choose(
    waiting: &[usize],
    preferred: &[Option<String>],
    mut slots: HashMap<&str, Slots>,
    mut load: HashMap<String, usize>,
    mut at_work: HashSet<String>,
) -> Choice {
    let total = slots.values().map(|own| own.all as usize).sum::<usize>().max(1);
    let (mut chosen, mut left) = (Choice::new(), Vec::new());
    for partition in waiting {
        let holder = preferred.get(*partition).and_then(Option::as_deref).filter(|id| slots.contains_key(id));
        holder.into_iter().for_each(|id| *load.entry(id.to_owned()).or_default() += 1);
        match holder.and_then(|id| Some((id, slots.get_mut(id).filter(|own| own.free > 0)?))) {
            Some((id, own)) => {
                own.free -= 1;
                at_work.insert(id.to_owned());
                chosen.push((*partition, id.to_owned()));
            }
            None => left.push((*partition, holder)),
        }
    }
    let share = |own: &Slots| (preferred.len() * own.all as usize).div_ceil(total);
    left.sort_by_key(|(partition, holder)| (holder.is_some(), *partition));
    for (partition, holder) in left {
        let load_of = |id: &str| load.get(id).copied().unwrap_or(0);
        let free = slots.iter().filter(|(_, own)| own.free > 0);
        let Some((&taker, own)) = free.min_by_key(|(id, own)| (load_of(id) as i64 - share(own) as i64, **id))
        else {
            break;
        };
        let is_better = |holder: &str| load_of(holder) > share(&slots[holder]) && load_of(taker) < share(own);
        if holder.is_none_or(|holder| !at_work.contains(holder) || is_better(holder)) {
            holder.into_iter().for_each(|id| *load.entry(id.to_owned()).or_default() -= 1);
            *load.entry(taker.to_owned()).or_default() += 1;
            slots.entry(taker).and_modify(|own| own.free -= 1);
            chosen.push((partition, taker.to_owned()));
        }
    }
    chosen
}

/// How many of the stage's tasks each executor has been given.
fn load_in(stage: &RunningStage) -> HashMap<String, usize> {
    let mut load = HashMap::new();
    for task in &stage.task_infos {
        let executor = match &task.task_status {
            task_status::Status::Running(running) => &running.executor_id,
            task_status::Status::Successful(done) => {
                done.executor_id.trim_end_matches(crate::protocol::Holder::STORED)
            }
            task_status::Status::Failed(_) => continue,
        };
        *load.entry(executor.to_owned()).or_default() += 1;
    }
    load
}

fn task_of(
    stage: &mut RunningStage,
    (job, session): (&JobId, &str),
    partition: usize,
    executor: String,
) -> BoundTask {
    let (task_id, partitions) = (stage.task_infos.len(), vec![partition]);
    let mut info = create_task_info(executor.clone(), task_id);
    (info.global_input_partition_ids, info.vcores_consumed) = (partitions.clone(), 1);
    stage.task_infos.push(info);
    let task = TaskDescription {
        session_id: session.to_owned(),
        key: TaskKey { job_id: job.clone(), stage_id: stage.stage_id, task_id },
        stage_attempt_num: stage.stage_attempt_num,
        task_attempt: stage.task_failure_numbers[partition],
        global_input_partition_ids: partitions,
        vcores_consumed: 1,
        plan: stage.plan.clone(),
        session_config: stage.session_config.clone(),
    };
    (executor, task)
}

impl Binder {
    /// Tells each task of its peers.
    fn introduce(&self, tasks: &mut [BoundTask], journal: &Mutex<Journal>) -> Result<()> {
        let attempt =
            lock(journal).gang.as_mut().map_or(0, |(_, starts)| std::mem::replace(starts, *starts + 1));
        let address =
            |(id, _): &BoundTask| self.executors.get(id).map(|(own, _)| (own.host.clone(), own.port));
        let gang = Gang { id: random_id(), attempt, peers: tasks.iter().filter_map(address).collect() };
        for (_, task) in tasks {
            Arc::make_mut(&mut task.session_config)
                .update_from_key_value_pair_mut(&[gang.to_pair().map_err(to_engine)?]);
        }
        Ok(())
    }
}

#[async_trait]
impl DistributionPolicy for Binder {
    async fn bind_tasks(
        &self,
        mut budgets: Vec<&mut AvailableVcores>,
        active: Arc<HashMap<JobId, JobInfoCache>>,
    ) -> Result<Vec<BoundTask>> {
        let slots = self
            .executors
            .iter()
            .map(|(id, (own, free))| (id.as_str(), Slots { all: own.specification.vcores, free: *free }));
        let (mut slots, mut bound) = (HashMap::<_, _>::from_iter(slots), Vec::new());
        'jobs: for (position, (id, journal)) in self.jobs.iter().enumerate() {
            let Some(job) = active.get(id) else { continue };
            let (mut graph, mut skipped) = (job.execution_graph.write().await, vec![PLACED]);
            let session = graph.session_id().to_owned();
            while let Some(stage) = graph.fetch_running_stage(&skipped).map(|stage| stage.stage_id) {
                let at_work = graph.running_tasks().into_iter().map(|task| task.executor_id).collect();
                let others = Vec::from_iter(
                    graph.stages().keys().copied().filter(|other| *other != stage).chain([PLACED]),
                );
                let Some(placement) = lock(journal).placements.get(&stage).cloned() else { break };
                let Some(running) = graph.fetch_running_stage(&others) else { break };
                skipped.push(stage);
                let mut waiting = running.pending.next_slice(usize::MAX);
                waiting.sort_unstable();
                let chosen = match &*placement {
                    Placement::Preferred(all) => {
                        choose(&waiting, all, slots.clone(), load_in(running), at_work)
                    }
                    Placement::Gang => {
                        let free = slots.iter().flat_map(|(id, own)| (0..own.free).map(|_| (*id).to_owned()));
                        Some(Vec::from_iter(waiting.iter().copied().zip(free)))
                            .filter(|all| all.len() == running.partitions)
                            .unwrap_or_default()
                    }
                };
                let started = HashSet::<usize>::from_iter(chosen.iter().map(|(partition, _)| *partition));
                running
                    .pending
                    .reschedule(waiting.into_iter().filter(|partition| !started.contains(partition)));
                let mut tasks = Vec::new();
                for (partition, executor) in chosen {
                    slots.get_mut(executor.as_str()).into_iter().for_each(|own| own.free -= 1);
                    tasks.push(task_of(running, (id, &session), partition, executor));
                }
                match &*placement {
                    Placement::Gang if tasks.is_empty() => {
                        *lock(&self.served) = position + 1;
                        break 'jobs;
                    }
                    Placement::Gang => self.introduce(&mut tasks, journal)?,
                    Placement::Preferred(_) => {}
                }
                bound.extend(tasks);
            }
        }
        for budget in &mut budgets {
            budget.vcores = slots.get(budget.executor_id.as_str()).map_or(0, |own| own.free);
        }
        Ok(bound)
    }

    fn name(&self) -> &str {
        "overhand"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a stage to its end, on executors of one slot whose tasks take turns. Gives who ran each partition.
    fn run(preferred: &str, executors: &[&str]) -> String {
        let preferred =
            Vec::from_iter(preferred.chars().map(|holder| (holder != '-').then(|| holder.to_string())));
        let (mut ran, mut running) = (vec![String::new(); preferred.len()], Vec::<String>::new());
        while ran.iter().any(String::is_empty) {
            let waiting = Vec::from_iter((0..ran.len()).filter(|partition| ran[*partition].is_empty()));
            let slots = executors
                .iter()
                .map(|id| (*id, Slots { all: 1, free: u32::from(!running.contains(&(*id).into())) }));
            let load =
                executors.iter().map(|id| ((*id).to_owned(), ran.iter().filter(|own| own == id).count()));
            let at_work = running.iter().cloned().collect();
            for (partition, executor) in
                choose(&waiting, &preferred, slots.collect(), load.collect(), at_work)
            {
                running.push(executor.clone());
                ran[partition] = executor;
            }
            running.remove(0);
        }
        ran.concat()
    }

    #[test]
    fn state_stays_where_it_is_until_another_executor_can_share_it() {
        assert_eq!(run("aabbabab", &["a", "b"]), "aabbabab");
        assert_eq!(run("aaaaaaaa", &["a", "b"]).matches('b').count(), 4);
        let after_growth = run("aaaaaabbbbbb", &["a", "b", "c"]);
        assert_eq!(['a', 'b', 'c'].map(|id| after_growth.matches(id).count()), [4, 4, 4]);
        assert!(!after_growth[..6].contains('b') && !after_growth[6..].contains('a'), "{after_growth}");
        assert_eq!(run("ab-x", &["a"]), "aaaa");
    }

    #[test]
    fn a_holder_that_another_job_keeps_busy_is_not_waited_for() {
        let slots = HashMap::from([("a", Slots { all: 1, free: 0 }), ("b", Slots { all: 1, free: 1 })]);
        let choice = |at_work: &[&str]| {
            let at_work = at_work.iter().map(|id| (*id).to_owned()).collect();
            choose(&[0], &[Some("a".into())], slots.clone(), HashMap::new(), at_work)
        };
        assert_eq!((choice(&[]), choice(&["a"])), (vec![(0, "b".into())], Vec::new()));
    }
}
