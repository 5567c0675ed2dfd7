//! The memory that tasks work in, beside what their shuffles reserve.
//!
//! Every task holds a few batches, its readers' pages and its encoder's row group. Two tasks' worth comes on top
//! of the budget. More tasks, and whatever readers and encoders ask for beyond the usual, draw on it. Nobody waits
//! for memory, since the holder could be waiting for them. A task that is refused fails, and its stage goes on with
//! that memory set aside, or with fewer tasks.

use std::fmt;
use std::sync::{Arc, Mutex};

use overhand_sdk::{Error, ErrorKind, MemoryQuota};
use overhand_shuffle_core::Reservation;
use overhand_shuffle_core::internal::lock;

/// What one task usually holds, as measured in a sort from Parquet to Parquet.
const TASK_BYTES: u64 = 40 << 20;
const FREE_TASKS: u64 = 2;

/// How many tasks a budget of `limit` bytes can run at once. Half of it stays for shuffling.
pub fn max_tasks(limit: usize) -> usize {
    (FREE_TASKS + limit as u64 / 2 / TASK_BYTES) as usize
}

/// What `tasks` take from the budget.
pub fn bytes_for_tasks(tasks: usize) -> usize {
    Demand { tasks: tasks as u64, ..Demand::default() }.on_budget() as usize
}

pub(crate) struct Workspace {
    limit: u64,
    state: Mutex<State>,
}

struct State {
    reservation: Box<dyn Reservation>,
    demand: Demand,
    /// How often more memory was refused that fewer tasks could have had, and how much was last wanted in all.
    refusals: (u64, u64),
}

#[derive(Clone, Copy, Default)]
struct Demand {
    tasks: u64,
    /// What readers and encoders hold.
    granted: u64,
    /// What is kept from shuffles for them, whether they hold it or not.
    set_aside: u64,
}

impl Demand {
    /// One task always counts, so that a table's listing cannot leave it no room.
    fn on_budget(self) -> u64 {
        (self.tasks.max(1) * TASK_BYTES)
            .saturating_add(self.granted.max(self.set_aside))
            .saturating_sub(FREE_TASKS * TASK_BYTES)
    }
}

impl Workspace {
    pub(crate) fn new(limit: usize, reservation: Box<dyn Reservation>) -> Arc<Self> {
        let state = State { reservation, demand: Demand::default(), refusals: (0, 0) };
        Arc::new(Self { limit: limit as u64, state: Mutex::new(state) })
    }

    /// Shuffles always keep an eighth.
    fn capacity(&self) -> u64 {
        self.limit - self.limit / 8
    }

    fn try_meet(&self, state: &mut State, demand: Demand) -> bool {
        let bytes = demand.on_budget();
        let is_met = bytes <= self.capacity() && state.reservation.try_resize(bytes as usize);
        if is_met {
            state.demand = demand;
        }
        is_met
    }

    /// Takes `change` for a fact, whether the budget has room or not.
    fn force(&self, change: impl FnOnce(&mut Demand)) {
        let state = &mut *lock(&self.state);
        change(&mut state.demand);
        state.reservation.try_resize(state.demand.on_budget().min(self.capacity()) as usize);
    }

    pub(crate) fn quota(self: &Arc<Self>) -> MemoryQuota {
        let workspace = self.clone();
        MemoryQuota::new(self.limit, move |bytes| {
            let state = &mut *lock(&workspace.state);
            let granted = state.demand.granted.saturating_add(bytes);
            if workspace.try_meet(state, Demand { granted, ..state.demand }) {
                return Ok(Granted { workspace: workspace.clone(), bytes });
            }
            let alone = |granted| Demand { granted, ..Demand::default() }.on_budget();
            if alone(bytes) <= workspace.capacity() {
                state.refusals = (state.refusals.0 + 1, granted);
            }
            Err(alone(granted).div_ceil(7).saturating_mul(8).max(workspace.limit.saturating_add(1)))
        })
    }
}

impl fmt::Debug for Workspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Workspace").field(&self.limit).finish()
    }
}

struct Granted {
    workspace: Arc<Workspace>,
    bytes: u64,
}

impl Drop for Granted {
    fn drop(&mut self) {
        self.workspace.force(|demand| demand.granted -= self.bytes);
    }
}

/// The tasks that one stage may run at once.
pub(crate) struct Slots {
    /// `None` where an engine's own pool has the say.
    workspace: Option<Arc<Workspace>>,
    tasks: u64,
    set_aside: u64,
    refusals_seen: u64,
}

impl Slots {
    /// As many of `wanted` as there is room for, and at least one.
    pub(crate) fn take(workspace: Option<&Arc<Workspace>>, wanted: usize) -> Self {
        let Some(workspace) = workspace else {
            return Self { workspace: None, tasks: wanted as u64, set_aside: 0, refusals_seen: 0 };
        };
        workspace.force(|demand| demand.tasks += 1);
        let (state, most) = (&mut *lock(&workspace.state), max_tasks(workspace.limit as usize) as u64);
        let mut tasks = 1;
        while tasks < most.min(wanted as u64)
            && workspace.try_meet(state, Demand { tasks: state.demand.tasks + 1, ..state.demand })
        {
            tasks += 1;
        }
        Self { workspace: Some(workspace.clone()), tasks, set_aside: 0, refusals_seen: state.refusals.0 }
    }

    /// All of `tasks`, whatever other jobs hold, for a stage whose tasks wait for each other.
    pub(crate) fn insist(workspace: Option<&Arc<Workspace>>, tasks: usize) -> Self {
        workspace.iter().for_each(|workspace| workspace.force(|demand| demand.tasks += tasks as u64));
        Self { workspace: workspace.cloned(), tasks: tasks as u64, set_aside: 0, refusals_seen: 0 }
    }

    pub(crate) fn tasks(&self) -> usize {
        self.tasks as usize
    }

    /// Whether `error` was a refusal, and the stage has more room now. Its tasks must have stopped.
    pub(crate) fn make_room(&mut self, error: &Error) -> bool {
        let Some(workspace) = &self.workspace else { return false };
        let (refusals, wanted) = lock(&workspace.state).refusals;
        if error.kind() != ErrorKind::ResourceExhausted
            || std::mem::replace(&mut self.refusals_seen, refusals) == refusals
        {
            return false;
        }
        let room =
            |tasks: u64| (workspace.capacity() + FREE_TASKS * TASK_BYTES).saturating_sub(tasks * TASK_BYTES);
        let tasks = match self.tasks {
            tasks if self.set_aside < wanted && wanted <= room(tasks) => tasks,
            1 => return false,
            tasks => tasks.div_ceil(2),
        };
        // Doubling bounds how often a need that keeps growing can send the stage back.
        let set_aside = wanted.max(2 * self.set_aside).min(room(tasks));
        workspace.force(|demand| {
            demand.tasks -= self.tasks - tasks;
            demand.set_aside = demand.set_aside - self.set_aside + set_aside;
        });
        (self.tasks, self.set_aside) = (tasks, set_aside);
        true
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        if let Some(workspace) = &self.workspace {
            workspace.force(|demand| {
                (demand.tasks, demand.set_aside) =
                    (demand.tasks - self.tasks, demand.set_aside - self.set_aside)
            });
        }
    }
}
