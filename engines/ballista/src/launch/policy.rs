//! When to add and retire executors, as Spark's dynamic allocation does. Times count from the launch.

use std::time::Duration;

use super::load::Demand;

/// Tasks that wait for less than this would be done before a new executor had joined.
const BACKLOG: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ExecutorId(pub(super) u32);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Activity {
    Starting,
    Busy,
    IdleSince(Duration),
}

#[derive(Debug, Clone, Copy)]
pub(super) struct ExecutorLoad {
    pub(super) id: ExecutorId,
    pub(super) activity: Activity,
    pub(super) holds_output: bool,
    pub(super) holds_cache: bool,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Backlog {
    pub(super) tasks: usize,
    pub(super) since: Duration,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Scaling {
    pub(super) add: usize,
    pub(super) retire: Vec<ExecutorId>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Policy {
    pub(super) least: usize,
    pub(super) most: usize,
    pub(super) slots_each: usize,
    pub(super) idle_timeout: Duration,
    pub(super) cached_idle_timeout: Option<Duration>,
}

impl Policy {
    pub(super) fn decide(
        &self,
        now: Duration,
        backlog: Option<Backlog>,
        demand: Demand,
        executors: &[ExecutorLoad],
    ) -> Scaling {
        let starting = executors.iter().filter(|executor| executor.activity == Activity::Starting).count();
        let overdue = backlog.filter(|backlog| now.saturating_sub(backlog.since) >= BACKLOG);
        let for_backlog = overdue
            .map_or(0, |backlog| backlog.tasks.div_ceil(self.slots_each.max(1)).saturating_sub(starting));
        let for_streams = if let Demand::More(count) = demand { count.saturating_sub(starting) } else { 0 };
        let wanted =
            executors.len().saturating_add(for_backlog.max(for_streams)).min(self.most).max(self.least);
        let idle_since = |executor: &ExecutorLoad| match executor.activity {
            Activity::IdleSince(since) if !executor.holds_output && backlog.is_none() && for_streams == 0 => {
                Some(since)
            }
            _ => None,
        };
        let expired = |executor: &ExecutorLoad| {
            let timeout = if executor.holds_cache { self.cached_idle_timeout? } else { self.idle_timeout };
            idle_since(executor)
                .filter(|since| now.saturating_sub(*since) >= timeout)
                .map(|since| (since, executor.id))
        };
        let mut idle: Vec<_> = executors.iter().filter_map(expired).collect();
        // A stream still needs one.
        if demand == Demand::OneFewer && idle.is_empty() && executors.len() > 1 {
            let spare = executors.iter().filter(|executor| !executor.holds_cache);
            idle.extend(spare.filter_map(|executor| Some((idle_since(executor)?, executor.id))).min());
        }
        idle.sort();
        idle.truncate(executors.len().saturating_sub(self.least));
        Scaling {
            add: wanted.saturating_sub(executors.len()),
            retire: idle.into_iter().map(|(_, id)| id).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POLICY: Policy = Policy {
        least: 1,
        most: 4,
        slots_each: 2,
        idle_timeout: Duration::from_secs(60),
        cached_idle_timeout: None,
    };

    /// Runs a clock second by second. Executors join two seconds after they start. Returns each
    /// second at which their number changed, and to what.
    fn simulate(
        waiting: impl Fn(u64) -> usize,
        is_busy: impl Fn(u64) -> bool,
        holds: impl Fn(u64, u32) -> bool,
    ) -> Vec<(u64, usize)> {
        let (mut executors, mut started, mut backlog) =
            (Vec::<(ExecutorLoad, u64)>::new(), 0, None::<Backlog>);
        let mut changes = Vec::new();
        for second in 0..400 {
            let now = Duration::from_secs(second);
            let tasks = waiting(second);
            backlog =
                (tasks > 0).then(|| Backlog { tasks, since: backlog.map_or(now, |earlier| earlier.since) });
            for (executor, _) in executors.iter_mut().filter(|(_, start)| second >= start + 2) {
                executor.holds_output = holds(second, executor.id.0);
                executor.activity = match executor.activity {
                    _ if is_busy(second) => Activity::Busy,
                    Activity::Starting | Activity::Busy => Activity::IdleSince(now),
                    idle => idle,
                };
            }
            let scaling = POLICY.decide(
                now,
                backlog,
                Demand::Same,
                &Vec::from_iter(executors.iter().map(|(load, _)| *load)),
            );
            executors.retain(|(executor, _)| !scaling.retire.contains(&executor.id));
            for _ in 0..scaling.add {
                executors.push((
                    ExecutorLoad {
                        id: ExecutorId(started),
                        activity: Activity::Starting,
                        holds_output: false,
                        holds_cache: false,
                    },
                    second,
                ));
                started += 1;
            }
            if scaling != Scaling::default() {
                changes.push((second, executors.len()));
            }
        }
        changes
    }

    #[test]
    fn a_backlog_adds_up_to_the_most_and_idleness_retires_down_to_the_least() {
        let changes = simulate(
            |at| if (10..30).contains(&at) { 100 } else { 0 },
            |at| (10..40).contains(&at),
            |_, _| false,
        );
        assert_eq!(changes, [(0, 1), (11, 4), (100, 1)]);
    }

    #[test]
    fn executors_that_are_starting_count_and_a_short_wait_adds_none() {
        assert_eq!(
            simulate(|at| if (10..13).contains(&at) { 2 } else { 0 }, |_| true, |_, _| false),
            [(0, 1), (11, 2)]
        );
        assert_eq!(simulate(|at| if at % 2 == 0 { 9 } else { 0 }, |_| true, |_, _| false), [(0, 1)]);
    }

    #[test]
    fn needed_output_keeps_an_idle_executor_until_its_job_ends() {
        let holds = |at, executor| (20..300).contains(&at) && executor >= 2;
        let changes =
            simulate(|at| if (10..30).contains(&at) { 100 } else { 0 }, |at| (10..40).contains(&at), holds);
        assert_eq!(changes, [(0, 1), (11, 4), (100, 2), (300, 1)]);
    }

    #[test]
    fn work_starts_the_timeout_anew() {
        let is_busy = |at| (10..40).contains(&at) || at == 90;
        assert_eq!(
            simulate(|at| if at == 10 || at == 11 { 2 } else { 0 }, is_busy, |_, _| false),
            [(0, 1), (11, 2), (151, 1)]
        );
    }

    fn idle(id: u32, holds_cache: bool) -> ExecutorLoad {
        let activity = Activity::IdleSince(Duration::from_secs(id.into()));
        ExecutorLoad { id: ExecutorId(id), activity, holds_output: false, holds_cache }
    }

    #[test]
    fn an_executor_with_cached_rows_has_its_own_timeout() {
        let (all, minutes) =
            ([idle(0, true), idle(1, true), idle(2, false)], |count: u64| Duration::from_secs(60 * count));
        let retired = |cached_idle_timeout, now| {
            Policy { cached_idle_timeout, ..POLICY }.decide(now, None, Demand::Same, &all).retire
        };
        assert_eq!(retired(None, minutes(100)), [ExecutorId(2)]);
        assert_eq!(retired(Some(minutes(10)), minutes(5)), [ExecutorId(2)]);
        assert_eq!(retired(Some(minutes(10)), minutes(11)), [ExecutorId(0), ExecutorId(1)]);
    }

    #[test]
    fn streams_add_and_retire_within_the_limits() {
        let decide = |demand, all: &[ExecutorLoad]| POLICY.decide(Duration::from_secs(5), None, demand, all);
        let all = [idle(0, true), idle(1, false), idle(2, false)];
        assert_eq!(decide(Demand::More(2), &all[..1]).add, 2);
        assert_eq!(decide(Demand::More(2), &all).add, 1);
        assert_eq!(decide(Demand::OneFewer, &all).retire, [ExecutorId(1)]);
        assert_eq!(decide(Demand::OneFewer, &all[2..]), Scaling::default());
        assert_eq!(
            decide(Demand::OneFewer, &all.map(|own| ExecutorLoad { activity: Activity::Busy, ..own })),
            Scaling::default()
        );
    }
}
