//! The task that owns a launched cluster's processes.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ballista_core::serde::protobuf::ExecutorStoppedParams;
use overhand_sdk::random_id;
use overhand_sdk::{Error, Result};
use overhand_shuffle::{ShuffleConfig, SortShuffleManager};
use tokio::process::Command;
use tokio::sync::{mpsc, watch};

use super::child::{Child, GRACE, News};
use super::load::{Demand, LoadWindow};
use super::policy::{Activity, Backlog, ExecutorId, ExecutorLoad, Policy};
use super::{ClusterLauncher, ClusterState};
use crate::net::{SchedulerAddress, Tls};
use crate::supervised::{ExecutorReport, SchedulerReport};

const TICK: Duration = Duration::from_millis(100);
/// The first executor to fail may only have been unlucky.
const SPARE_STARTS: usize = 2;
const TIME_TO_START: Duration = Duration::from_secs(120);

pub(super) enum Event {
    Scheduler(News<SchedulerReport>),
    Executor(ExecutorId, News<ExecutorReport>),
    Stop,
    Kill,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Status {
    pub(super) state: ClusterState,
    pub(super) url: String,
    pub(super) executor_pids: Vec<u32>,
}

impl Status {
    pub(super) fn of(state: ClusterState) -> Self {
        Self { state, url: String::new(), executor_pids: Vec::new() }
    }
}

struct Executor {
    child: Child,
    /// As the scheduler knows it.
    name: String,
    load: ExecutorLoad,
    tasks_started: u64,
    is_retired: bool,
}

struct Supervisor {
    launcher: ClusterLauncher,
    policy: Policy,
    launched: Instant,
    events: mpsc::UnboundedSender<Event>,
    status: watch::Sender<Status>,
    /// `None` once it has ended.
    scheduler: Option<Child>,
    address: Option<SchedulerAddress>,
    report: SchedulerReport,
    backlog: Option<Backlog>,
    window: LoadWindow,
    /// It stands until it is met, or the next interval ends.
    demand: Demand,
    tls: Tls,
    executors: BTreeMap<ExecutorId, Executor>,
    started: u32,
    failed_starts: usize,
}

pub(super) fn spawn(
    launcher: ClusterLauncher,
    most: usize,
) -> Result<(mpsc::UnboundedSender<Event>, watch::Receiver<Status>)> {
    let ((events, received), (status, watched)) =
        (mpsc::unbounded_channel(), watch::channel(Status::of(ClusterState::Starting)));
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let slots_each = launcher.slots.unwrap_or((cores / most).max(1));
    let (mut command, sender) = (command(&launcher, "scheduler"), events.clone());
    command.args(["--supervised", "--port", &launcher.port.to_string()]);
    command.args(["--most-slots", &(most * slots_each).to_string()]);
    command.args(launcher.shuffle_storage.iter().map(|location| format!("--shuffle-storage={location}")));
    let (idle_timeout, cached_idle_timeout) = (launcher.idle_timeout, launcher.cached_idle_timeout);
    let supervisor = Supervisor {
        tls: Tls::load(launcher.tls.as_deref())?,
        window: LoadWindow::new(launcher.scaling_interval),
        demand: Demand::Same,
        scheduler: Some(Child::spawn(command, move |news| _ = sender.send(Event::Scheduler(news)))?),
        policy: Policy { least: launcher.executors, most, slots_each, idle_timeout, cached_idle_timeout },
        launcher,
        launched: Instant::now(),
        events: events.clone(),
        status,
        address: None,
        report: SchedulerReport::default(),
        backlog: None,
        executors: BTreeMap::new(),
        started: 0,
        failed_starts: 0,
    };
    tokio::spawn(supervisor.run(received));
    Ok((events, watched))
}

fn command(launcher: &ClusterLauncher, role: &str) -> Command {
    let mut command = Command::new(&launcher.program);
    command
        .args(&launcher.leading_arguments)
        .args([role, "--bind", &launcher.bind.to_string(), "--host", &launcher.host])
        .args(launcher.tls.iter().flat_map(|folder| ["--tls".as_ref(), folder.as_os_str()]))
        .envs(launcher.environment.clone());
    command
}

impl Supervisor {
    async fn run(mut self, mut events: mpsc::UnboundedReceiver<Event>) {
        let mut last = loop {
            let outcome = match tokio::time::timeout(TICK, events.recv()).await.ok().flatten() {
                Some(Event::Stop) => break ClusterState::Stopped,
                Some(Event::Kill) => break ClusterState::Killed,
                Some(Event::Scheduler(news)) => self.hear_scheduler(news),
                Some(Event::Executor(id, news)) => self.hear_executor(id, news),
                None => Ok(()),
            };
            if let Err(error) = outcome.and_then(|()| self.scale()) {
                break ClusterState::Failed { why: error.to_string() };
            }
        };
        self.publish(ClusterState::Stopping);
        while self.scheduler.is_some() || !self.executors.is_empty() {
            let grace = if last == ClusterState::Killed { Duration::ZERO } else { GRACE };
            // The scheduler goes last, or the executors would complain of it.
            let scheduler = self.scheduler.iter().filter(|_| self.executors.is_empty());
            self.executors
                .values()
                .map(|executor| &executor.child)
                .chain(scheduler)
                .for_each(|child| child.end(grace));
            match events.recv().await {
                Some(Event::Kill) if last == ClusterState::Stopped => last = ClusterState::Killed,
                Some(Event::Scheduler(News::Ended(_))) => self.scheduler = None,
                Some(Event::Executor(id, News::Ended(_))) => _ = self.executors.remove(&id),
                _ => {}
            }
        }
        // A manager's start removes the folders that killed ones have left.
        let _ = SortShuffleManager::new(ShuffleConfig::default().with_scratch([&self.launcher.scratch]));
        self.publish(last);
    }

    fn hear_scheduler(&mut self, news: News<SchedulerReport>) -> Result<()> {
        match news {
            News::Report(report) => {
                self.address = Some(SchedulerAddress {
                    host: self.launcher.host.clone(),
                    port: report.port,
                    tls: self.tls.clone(),
                });
                self.report = report;
                Ok(())
            }
            News::Ended(how) => {
                self.scheduler = None;
                Err(Error::external(format!("the scheduler has ended: {how}")))
            }
        }
    }

    fn hear_executor(&mut self, id: ExecutorId, news: News<ExecutorReport>) -> Result<()> {
        let Some(executor) = self.executors.get_mut(&id) else { return Ok(()) };
        match news {
            News::Report(ExecutorReport { tasks_started, holds_output, holds_cache }) => {
                (executor.load.holds_output, executor.load.holds_cache) = (holds_output, holds_cache);
                if std::mem::replace(&mut executor.tasks_started, tasks_started) != tasks_started {
                    executor.load.activity = Activity::Busy;
                }
            }
            News::Ended(how) => {
                let (name, had_joined) =
                    (executor.name.clone(), executor.load.activity != Activity::Starting);
                self.executors.remove(&id);
                self.withdraw(name, &how);
                self.failed_starts = if had_joined { 0 } else { self.failed_starts + 1 };
                if self.failed_starts > SPARE_STARTS {
                    return Err(Error::external(format!("executors end before they join: {how}")));
                }
            }
        }
        Ok(())
    }

    /// Spares the scheduler the wait for a heartbeat.
    fn withdraw(&self, executor_id: String, reason: &str) {
        let (address, stopped) =
            (self.address.clone(), ExecutorStoppedParams { executor_id, reason: reason.to_owned() });
        tokio::spawn(async move { address?.connect().await.ok()?.executor_stopped(stopped).await.ok() });
    }

    fn working(&self) -> impl Iterator<Item = &Executor> {
        self.executors.values().filter(|executor| !executor.is_retired)
    }

    fn joined(&self) -> impl Iterator<Item = &Executor> {
        self.working().filter(|executor| executor.load.activity != Activity::Starting)
    }

    fn scale(&mut self) -> Result<()> {
        let (now, tasks) = (self.launched.elapsed(), self.report.waiting_tasks);
        let is_starting = self.status.borrow().state == ClusterState::Starting;
        if is_starting && now > TIME_TO_START {
            return Err(Error::external(format!(
                "the cluster has not started within {} seconds",
                TIME_TO_START.as_secs()
            )));
        }
        let Some(address) = self.address.clone() else { return Ok(()) };
        self.backlog =
            (tasks > 0).then(|| Backlog { tasks, since: self.backlog.map_or(now, |earlier| earlier.since) });
        for Executor { name, load, .. } in self.executors.values_mut() {
            load.activity = match load.activity {
                _ if self.report.busy.contains(name) => Activity::Busy,
                Activity::Starting if !self.report.registered.contains(name) => Activity::Starting,
                Activity::Starting | Activity::Busy => Activity::IdleSince(now),
                idle => idle,
            };
        }
        self.demand = self.window.demand(now, &self.report.streams).unwrap_or(self.demand);
        let scaling = self.policy.decide(
            now,
            self.backlog,
            self.demand,
            &Vec::from_iter(self.working().map(|executor| executor.load)),
        );
        if self.demand != Demand::OneFewer || !scaling.retire.is_empty() {
            self.demand = Demand::Same;
        }
        for executor in
            self.executors.values_mut().filter(|executor| scaling.retire.contains(&executor.load.id))
        {
            executor.is_retired = true;
            executor.child.end(GRACE);
        }
        (0..scaling.add).try_for_each(|_| self.add_executor(&address))?;
        let executors = self.joined().count();
        if !is_starting || executors >= self.policy.least {
            self.publish(ClusterState::Running { executors });
        }
        Ok(())
    }

    fn add_executor(&mut self, scheduler: &SchedulerAddress) -> Result<()> {
        let (id, name, sender) =
            (ExecutorId(self.started), format!("executor-{:016x}", random_id()), self.events.clone());
        self.started += 1;
        let mut command = command(&self.launcher, "executor");
        command.args([
            "--supervised",
            &name,
            "--cluster",
            &scheduler.to_string(),
            "--slots",
            &self.policy.slots_each.to_string(),
        ]);
        command
            .args(self.launcher.memory.map(|bytes| format!("--memory={bytes}")))
            .arg("--scratch")
            .arg(&self.launcher.scratch);
        let child = Child::spawn(command, move |news| _ = sender.send(Event::Executor(id, news)))?;
        let load = ExecutorLoad { id, activity: Activity::Starting, holds_output: false, holds_cache: false };
        self.executors.insert(id, Executor { child, name, load, tasks_started: 0, is_retired: false });
        Ok(())
    }

    fn publish(&self, state: ClusterState) {
        let url = self.address.as_ref().map(ToString::to_string).unwrap_or_default();
        let now =
            Status { state, url, executor_pids: self.joined().map(|executor| executor.child.pid).collect() };
        self.status.send_if_modified(|status| std::mem::replace(status, now.clone()) != now);
    }
}
