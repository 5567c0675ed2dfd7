//! Partitions that tasks can read, and what must be stored before they can.

mod broadcast;
mod cached;
mod scan;
mod shuffled;

use std::num::NonZeroU64;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::futures::{FutureExt, StreamExt, stream};
use overhand_sdk::{BatchStream, Error, ErrorKind, Result, limit_stream};
use overhand_shuffle_core::TaskContext;
use overhand_shuffle_core::internal::lock;
use overhand_shuffle_storage::internal::Digest;

pub(crate) use broadcast::Broadcast;
pub(crate) use cached::{Cached, Persistence};
pub(crate) use scan::PlannedScan;
pub(crate) use shuffled::{Shuffled, Written, determinism_after_combining};

type Open = Arc<dyn Fn(usize, &TaskContext) -> BatchStream + Send + Sync>;

/// What a partition gives when it is computed again, from worst to best.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum DeterministicLevel {
    /// Perhaps other rows.
    Indeterminate,
    /// The same rows, in any order.
    Unordered,
    Determinate,
}

impl DeterministicLevel {
    /// For a step whose rows depend on the order of its input.
    pub(crate) fn if_in_order(self) -> Self {
        if self == Self::Determinate { self } else { Self::Indeterminate }
    }
}

/// Some partitions, and a stream of batches for each. Each can be read any number of times.
#[derive(Clone)]
pub(crate) struct Parts {
    /// The number of each partition that may have rows. Tasks are spent only on those.
    pub(crate) numbers: Arc<[usize]>,
    /// While what it needs stays stored.
    pub(crate) determinism: DeterministicLevel,
    /// In another process, with the same plan, inputs and division.
    pub(crate) determinism_across_runs: DeterministicLevel,
    /// Of all that decided which rows are in which partition.
    pub(crate) division: Digest,
    pub(crate) dependencies: Vec<Dependency>,
    pub(crate) open: Open,
}

/// What partitions are read from. Holding one keeps it stored.
#[derive(Clone)]
pub(crate) enum Dependency {
    Scan(Arc<PlannedScan>),
    Shuffle(Arc<Shuffled>),
    Cache(Arc<Cached>),
    Broadcast(Arc<Broadcast>),
}

impl Dependency {
    fn validity(&self) -> Option<&Arc<Validity>> {
        match self {
            Self::Scan(_) | Self::Broadcast(_) => None,
            Self::Shuffle(shuffled) => Some(&shuffled.validity),
            Self::Cache(cached) => Some(&cached.validity),
        }
    }
}

impl Parts {
    /// Partitions that need nothing.
    pub(crate) fn new(
        numbers: impl IntoIterator<Item = usize>,
        open: impl Fn(usize, &TaskContext) -> BatchStream + Send + Sync + 'static,
    ) -> Self {
        let (numbers, determinism) = (numbers.into_iter().collect(), DeterministicLevel::Determinate);
        Self {
            numbers,
            determinism,
            determinism_across_runs: determinism,
            division: Digest::default(),
            dependencies: Vec::new(),
            open: Arc::new(open),
        }
    }

    /// Says that `open` reads `input` too.
    pub(crate) fn reading(mut self, input: &Self) -> Self {
        self.dependencies.extend(input.dependencies.iter().cloned());
        self.division = Digest::of((self.division, input.division));
        Self {
            determinism: self.determinism.min(input.determinism),
            determinism_across_runs: self.determinism_across_runs.min(input.determinism_across_runs),
            ..self
        }
    }

    pub(crate) fn weakened(self, weaken: impl Fn(DeterministicLevel) -> DeterministicLevel) -> Self {
        Self {
            determinism: weaken(self.determinism),
            determinism_across_runs: weaken(self.determinism_across_runs),
            ..self
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.numbers.len()
    }

    /// The rows of the partition at `index` of [`numbers`](Self::numbers).
    pub(crate) fn open(&self, index: usize, task: &TaskContext) -> BatchStream {
        (self.open)(index, task)
    }

    /// Passes each partition through `change`, which is also given its number.
    pub(crate) fn map_streams(
        self,
        change: impl Fn(BatchStream, usize, &TaskContext) -> BatchStream + Send + Sync + 'static,
    ) -> Self {
        let (open, numbers) = (self.open, self.numbers.clone());
        Self { open: Arc::new(move |index, task| change(open(index, task), numbers[index], task)), ..self }
    }

    pub(crate) fn map(
        self,
        change: impl Fn(RecordBatch) -> Result<RecordBatch> + Send + Sync + 'static,
    ) -> Self {
        let change = Arc::new(change);
        self.map_streams(move |batches, _, _| {
            let change = change.clone();
            batches.map(move |batch| change(batch?)).boxed()
        })
    }

    /// One partition with the first `rows` rows. Later partitions are opened only if needed.
    pub(crate) fn limit(&self, rows: usize) -> Self {
        let parts = self.clone();
        let first = Self::new([0], move |_, task| {
            let (parts, task) = (parts.clone(), task.clone());
            let all = stream::iter(0..parts.len()).flat_map(move |index| parts.open(index, &task));
            limit_stream(all.boxed(), rows)
        });
        first.reading(self).weakened(DeterministicLevel::if_in_order)
    }

    /// Only the partition at `index`.
    pub(crate) fn only(&self, index: usize) -> Self {
        let open = self.open.clone();
        Self::new([self.numbers[index]], move |_, task| open(index, task)).reading(self)
    }

    /// The partitions of each of `all`, one after another.
    pub(crate) fn union(all: &[Self]) -> Self {
        let each = |parts: &Self| Vec::from_iter((0..parts.len()).map(|index| (parts.open.clone(), index)));
        let places: Vec<_> = all.iter().flat_map(each).collect();
        let joined = Self::new(0..places.len(), move |at, task| (places[at].0)(places[at].1, task));
        all.iter().fold(joined, Self::reading)
    }

    /// Fails with [`Outdated`] if anything that it needs has been discarded.
    pub(crate) fn check_current(&self) -> Result<()> {
        self.dependencies.iter().filter_map(Dependency::validity).try_for_each(|validity| validity.check())
    }
}

/// The cause of the error that sends a job back to its plan.
#[derive(Debug)]
pub(crate) struct Outdated;

impl std::fmt::Display for Outdated {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("stored rows were lost, and computing them again could give other rows")
    }
}

impl std::error::Error for Outdated {}

/// Whether stored rows may still be used. Where lost rows cannot be made again as they were, all of
/// them are discarded, and so is all that was computed from them.
#[derive(Default)]
pub(crate) struct Validity {
    is_discarded: AtomicBool,
    dependents: Mutex<Vec<Weak<Self>>>,
}

impl Validity {
    pub(crate) fn of_rows_from(input: &Parts) -> Arc<Self> {
        let own = Arc::new(Self::default());
        for needed in input.dependencies.iter().filter_map(Dependency::validity) {
            let dependents = &mut lock(&needed.dependents);
            dependents.retain(|dependent| dependent.strong_count() > 0);
            dependents.push(Arc::downgrade(&own));
            own.is_discarded.fetch_or(needed.is_discarded(), Ordering::SeqCst);
        }
        own
    }

    pub(crate) fn is_discarded(&self) -> bool {
        self.is_discarded.load(Ordering::SeqCst)
    }

    pub(crate) fn check(&self) -> Result<()> {
        match self.is_discarded() {
            true => Err(Error::from_cause(ErrorKind::FetchFailed, Outdated).with_hint("run the job again")),
            false => Ok(()),
        }
    }

    pub(crate) fn discard(self: &Arc<Self>) {
        let mut pending = vec![self.clone()];
        while let Some(validity) = pending.pop() {
            if !validity.is_discarded.swap(true, Ordering::SeqCst) {
                pending.extend(lock(&validity.dependents).iter().filter_map(Weak::upgrade));
            }
        }
    }
}

/// The size of shares of `total` that are at most `largest`, and keep all threads busy to the end.
pub(crate) fn even_share(total: u64, largest: u64, threads: u64) -> NonZeroU64 {
    const SMALLEST: u64 = 256 << 10;
    let shares = total.div_ceil(largest).max(1).next_multiple_of(threads);
    NonZeroU64::MIN.saturating_add(total.div_ceil(shares).max(SMALLEST) - 1)
}

/// Ends `batches` with an error once `task` is cancelled, even while it waits for a slow source.
pub(crate) fn until_cancelled(batches: BatchStream, task: &TaskContext) -> BatchStream {
    let stop = task.cancellation().clone().wait();
    let task = task.clone();
    let ending = async move { task.check_cancelled().err().map(Err) };
    batches.take_until(stop).chain(ending.into_stream().filter_map(std::future::ready)).boxed()
}
