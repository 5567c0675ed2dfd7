//! Several writers and readers on one table, with a seeded schedule and a fault possible at every store call.
//!
//! `OVERHAND_SEEDS=0..10000` chooses the seeds. A failure prints every call. The ids in file names are not
//! seeded, so a second run may make some calls in another order.

mod actors;
mod format;
mod model;
mod store;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use overhand_sdk::futures::FutureExt;
use overhand_sdk::futures::executor::{LocalPool, block_on};
use overhand_sdk::futures::future::RemoteHandle;
use overhand_sdk::futures::task::LocalSpawnExt;
use overhand_sdk::{CommitOutcome, SaveMode};

use crate::support::sorted;
use actors::{Layout, number_of};
use model::Job;
use store::{Call, Client, Disk, Fate, World};

/// Longer than a lease.
const LONG_SECONDS: u64 = 7200;
const NEVER_FORGETS: usize = 400;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fault {
    Call(Fate),
    /// The process dies, and its call meets this fate.
    Kill(Fate),
    /// The call meets this fate, and the process's next ones fail.
    Outage(Fate),
    Delay,
    /// For so long that others take the process for dead.
    LongDelay,
}

const FAULTS: [Fault; 11] = [
    Fault::Call(Fate::Fail),
    Fault::Call(Fate::FailAfter),
    Fault::Call(Fate::LandLate),
    Fault::Call(Fate::DoNothing),
    Fault::Kill(Fate::Fail),
    Fault::Kill(Fate::FailAfter),
    Fault::Kill(Fate::LandLate),
    Fault::Outage(Fate::FailAfter),
    Fault::Outage(Fate::LandLate),
    Fault::Delay,
    Fault::LongDelay,
];

type Tally = BTreeMap<String, usize>;

struct Simulation {
    direct: Client,
    layout: Layout,
    random: Rng,
    pool: LocalPool,
    /// Dropping a handle kills its process. A writer has its job.
    actors: Vec<(Option<RemoteHandle<()>>, Option<Job>)>,
    asleep_until: HashMap<usize, usize>,
    /// What the latest run of each job was told.
    verdicts: Rc<RefCell<HashMap<u64, CommitOutcome>>>,
    tally: Rc<RefCell<Tally>>,
    trace: Vec<String>,
}

impl Drop for Simulation {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.trace.join("\n"));
        }
    }
}

impl Simulation {
    fn new(seed: u64, layout: Layout) -> Self {
        let world = World {
            disk: Disk::default(),
            calls: Vec::new(),
            late: Vec::new(),
            random: Rng::with_seed(!seed),
        };
        let (direct, random) =
            (Client { world: Arc::new(Mutex::new(world)), actor: None }, Rng::with_seed(seed));
        let (pool, actors, asleep_until, verdicts, tally) = Default::default();
        Self {
            direct,
            layout,
            random,
            pool,
            actors,
            asleep_until,
            verdicts,
            tally,
            trace: vec![format!("seed {seed}")],
        }
    }

    fn job(&mut self, mode: SaveMode, partitions: &[i64]) -> Job {
        self.direct.model(|model| {
            let id = model.jobs.len() as u64 + 1;
            let rows =
                partitions.iter().enumerate().map(|(at, partition)| (id, *partition, at % 2)).collect();
            model.jobs.entry(id).or_insert(Job { id, mode, rows, began_at: None }).clone()
        })
    }

    fn spawn<F: Future<Output = ()> + 'static>(&mut self, job: Option<Job>, run: impl FnOnce(Client) -> F) {
        let (process, handle) =
            run(Client { actor: Some(self.actors.len()), ..self.direct.clone() }).remote_handle();
        self.pool.spawner().spawn_local(process).unwrap();
        self.actors.push((Some(handle), job));
    }

    /// As a scheduler would, it runs the job again under the same id, if the log is sure to remember that.
    fn start_writer(&mut self, job: Job) {
        let (layout, verdicts, tally) = (self.layout, self.verdicts.clone(), self.tally.clone());
        let may_repeat = layout.kept_commits == NEVER_FORGETS;
        let (runs, repeats) =
            if may_repeat { (self.random.usize(1..3), self.random.u8(..4) == 0) } else { (1, false) };
        self.spawn(Some(job.clone()), async move |client| {
            for _ in 0..runs {
                let earlier = verdicts.borrow_mut().insert(job.id, CommitOutcome::Unknown);
                let outcome = client.write(&job, layout, repeats).await;
                *tally.borrow_mut().entry(format!("{outcome:?}")).or_default() += 1;
                // "Not committed" speaks of one run, and an earlier one may have been.
                if outcome != CommitOutcome::NotCommitted || earlier.is_none_or(|earlier| earlier == outcome)
                {
                    verdicts.borrow_mut().insert(job.id, outcome);
                }
            }
        });
    }

    fn start_reader(&mut self) {
        let partition =
            (self.layout.is_partitioned && self.random.u8(..4) == 0).then(|| self.random.i64(0..3));
        let (sample, tally) = (if self.random.bool() { 1 } else { 16 }, self.tally.clone());
        self.spawn(None, async move |client| {
            for _ in 0..3 {
                let ended =
                    if client.read(partition, sample).await.is_ok() { "reads" } else { "refused reads" };
                *tally.borrow_mut().entry(ended.to_owned()).or_default() += 1;
            }
        });
    }

    fn land(&mut self, at: usize) {
        let world = &mut *self.direct.world.lock().unwrap();
        let (what, effect) = world.late.remove(at);
        self.trace.push(format!("late: {what}"));
        let _ = effect(&mut world.disk);
    }

    /// One process runs for a while, and then another, so that whole commits fall between two calls too.
    fn next_call(&mut self, step: usize, last: Option<usize>) -> Option<Call> {
        self.pool.run_until_stalled();
        let calls = &mut self.direct.world.lock().unwrap().calls;
        calls.retain(|call| !call.answer.is_canceled());
        let waking =
            |call: &Call| self.asleep_until.get(&call.actor).map_or(0, |until| until.saturating_sub(step));
        let soonest = calls.iter().map(waking).min()?;
        let mut ready: Vec<usize> = (0..calls.len()).filter(|at| waking(&calls[*at]) == soonest).collect();
        if self.random.u8(..5) > 0 && ready.iter().any(|at| Some(calls[*at].actor) == last) {
            ready.retain(|at| Some(calls[*at].actor) == last);
        }
        Some(calls.remove(self.random.choice(ready)?))
    }

    /// Runs until no process has a call to make. `fault_at` is asked about each call.
    fn run(&mut self, mut fault_at: impl FnMut(&mut Rng, &Call) -> Option<Fault>) {
        let (mut last, mut pretended, mut calls_to_fail) = (None, HashSet::new(), HashMap::new());
        for step in 0.. {
            let Some(call) = self.next_call(step, last) else { return };
            let (actor, fault) =
                (call.actor, if call.is_under_way { None } else { fault_at(&mut self.random, &call) });
            let failing: &mut u32 = calls_to_fail.entry(actor).or_default();
            let fault = match (fault, *failing) {
                (_, 1..) if !call.is_under_way => Some(Fault::Call(Fate::Fail)).inspect(|_| *failing -= 1),
                (Some(Fault::Outage(_)), _) => fault.inspect(|_| *failing = self.random.u32(1..12)),
                _ => fault,
            };
            // Before a third copy the sink pauses, in real time.
            let fault = fault.filter(|fault| {
                *fault != Fault::Call(Fate::DoNothing) || pretended.insert(call.what.clone())
            });
            self.trace.push(format!(
                "{actor}: {} {}",
                call.what,
                fault.map_or(String::new(), |fault| format!("{fault:?}"))
            ));
            last = Some(actor);
            match fault {
                None => call.answer.send(Fate::Succeed).unwrap(),
                Some(Fault::Call(fate) | Fault::Kill(fate) | Fault::Outage(fate)) => {
                    call.answer.send(fate).unwrap()
                }
                Some(Fault::Delay | Fault::LongDelay) => {
                    self.asleep_until.insert(actor, step + self.random.usize(20..400));
                    let world = &mut *self.direct.world.lock().unwrap();
                    world.disk.seconds += if fault == Some(Fault::LongDelay) { LONG_SECONDS } else { 1 };
                    world.calls.push(call);
                }
            }
            if let Some(Fault::Kill(_)) = fault {
                self.kill(actor);
            }
            let late = self.direct.world.lock().unwrap().late.len();
            if late > 0 && self.random.u8(..40) == 0 {
                let at = self.random.usize(..late);
                self.land(at);
            }
        }
    }

    fn kill(&mut self, actor: usize) {
        self.pool.run_until_stalled();
        self.actors[actor].0 = None;
        let may_repeat = self.layout.kept_commits == NEVER_FORGETS && self.random.bool();
        if let Some(job) = self.actors[actor].1.clone().filter(|_| may_repeat) {
            self.start_writer(job);
        }
    }

    /// What each writer was told must be true, and one more write must leave only the table.
    fn check_end(mut self) -> Tally {
        assert!(
            self.actors
                .iter_mut()
                .filter_map(|(handle, _)| handle.take())
                .all(|handle| handle.now_or_never().is_some())
        );
        while !self.direct.world.lock().unwrap().late.is_empty() {
            self.land(0);
        }
        block_on(self.direct.read(None, 16)).unwrap();
        self.direct.world.lock().unwrap().disk.seconds += LONG_SECONDS;
        let last = self.job(SaveMode::Append, &[0]);
        assert_eq!(block_on(self.direct.write(&last, self.layout, false)), CommitOutcome::Committed);
        block_on(self.direct.read(None, 16)).unwrap();

        let disk = &self.direct.world.lock().unwrap().disk;
        for (job, verdict) in
            self.verdicts.borrow().iter().filter(|(_, verdict)| **verdict != CommitOutcome::Unknown)
        {
            assert_eq!(disk.model.has_committed(*job), *verdict == CommitOutcome::Committed, "job {job}");
        }
        let (parts, others): (Vec<_>, Vec<_>) =
            disk.files.iter().partition(|(path, _)| path.as_ref().contains("/part-"));
        let stored = parts.iter().flat_map(|(_, (bytes, _))| format::numbers_in(bytes));
        let expected: Vec<_> = disk.model.rows().into_iter().map(number_of).collect();
        assert_eq!(sorted(stored.collect()), expected, "what other programs read");
        let is_litter = |(path, (bytes, _)): &&(&_, &(overhand_connectors::bytes::Bytes, u64))| {
            !bytes.is_empty() || ToString::to_string(path).contains("staging")
        };
        assert_eq!(others.iter().find(is_litter), None);
        self.tally.take()
    }
}

fn simulate(seed: u64) -> Tally {
    use SaveMode::{Append, Error, Ignore, Overwrite, OverwritePartitions};
    let mut random = Rng::with_seed(seed ^ 0x5eed);
    let layout = Layout {
        is_partitioned: random.u8(..4) > 0,
        kept_commits: if random.u8(..3) == 0 { 2 } else { NEVER_FORGETS },
    };
    let mut simulation = Simulation::new(seed, layout);
    let modes = [
        Append,
        Append,
        Append,
        Overwrite,
        Overwrite,
        Error,
        Ignore,
        OverwritePartitions,
        OverwritePartitions,
    ];
    let modes = &modes[..modes.len() - if layout.is_partitioned { 0 } else { 2 }];
    let one_in = random.choice([12, 40, 150]).unwrap();
    for _round in 0..random.usize(2..4) {
        for _ in 0..random.usize(2..5) {
            let partitions: Vec<i64> = (0..3).filter(|_| random.u8(..3) > 0).collect();
            let job = simulation.job(*random.choice(modes).unwrap(), &partitions);
            simulation.start_writer(job);
        }
        (0..random.usize(1..3)).for_each(|_| simulation.start_reader());
        // Most calls only read, so a fault is made likelier where one changes something, and most at a claim.
        simulation.run(|random, call| {
            let one_in = match call.what.split_once(' ') {
                Some(("get" | "list", _)) => 8 * one_in,
                Some(("put", path)) if path.contains("claim") => one_in / 4,
                _ => one_in,
            };
            (random.u32(..one_in) == 0).then(|| random.choice(FAULTS).unwrap())
        });
    }
    simulation.check_end()
}

#[test]
fn no_row_is_lost_doubled_or_half_seen_under_random_faults() {
    let seeds = std::env::var("OVERHAND_SEEDS").unwrap_or("0..300".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let mut total = Tally::new();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        simulate(seed).into_iter().for_each(|(what, count)| *total.entry(what).or_default() += count);
    }
    println!("seeds {seeds}: {total:?}");
    assert!(total.contains_key("Committed") && total.contains_key("reads"));
}

#[test]
fn each_fault_at_each_call_of_a_write_leaves_one_version() {
    let layout = Layout { is_partitioned: true, kept_commits: NEVER_FORGETS };
    for (mode, fault) in
        [SaveMode::Append, SaveMode::Overwrite].into_iter().flat_map(|mode| FAULTS.map(|fault| (mode, fault)))
    {
        for faulty in 0.. {
            let (mut simulation, mut calls) = (Simulation::new(faulty, layout), 0);
            let first = simulation.job(SaveMode::Append, &[0, 1]);
            block_on(simulation.direct.write(&first, layout, false));
            let second = simulation.job(mode, &[1, 2]);
            simulation.start_writer(second);
            simulation.start_reader();
            simulation.run(|_, call| {
                calls += u64::from(call.actor == 0);
                (call.actor == 0 && calls == faulty + 1).then_some(fault)
            });
            simulation.check_end();
            if calls <= faulty {
                break;
            }
        }
    }
}
