//! A source's splits, shared among tasks.

use std::sync::{Arc, Mutex};

use overhand_sdk::{Result, Scan, ScanPlan, Split};
use overhand_shuffle_core::internal::lock;
use overhand_shuffle_storage::internal::{Digest, Partitioning};

use super::{Dependency, DeterministicLevel, Parts, even_share};

/// Small splits are read by one task until they add up to about this, uncompressed.
const TASK_BYTES: u64 = 128 << 20;

pub(crate) struct PlannedScan {
    pub(crate) scan: Scan,
    pub(crate) plan: ScanPlan,
    pub(crate) splits: Digest,
    /// `None` where reads do not count.
    counted: Option<Mutex<ReadCounts>>,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct ReadCounts {
    pub(crate) rows: u64,
    pub(crate) rejected: u64,
    pub(crate) bytes: u64,
}

impl PlannedScan {
    pub(crate) async fn new(scan: Scan, counts_as_input: bool) -> Result<Self> {
        let scan = scan.end_when_dropped();
        let plan = scan.plan().await?;
        let splits = Digest::of(plan.splits.iter().map(Digest::of_serialized).collect::<Result<Vec<_>>>()?);
        Ok(Self { scan, plan, splits, counted: counts_as_input.then(Mutex::default) })
    }

    /// What has been read since this was last called.
    pub(crate) fn take_counts(&self) -> ReadCounts {
        let Some(counted) = &self.counted else { return ReadCounts::default() };
        let (metrics, counted) = (&self.scan.request().metrics, &mut *lock(counted));
        let now = ReadCounts {
            rows: metrics.rows_read(),
            rejected: metrics.rows_rejected(),
            bytes: metrics.bytes_read(),
        };
        let before = std::mem::replace(counted, now);
        ReadCounts {
            rows: now.rows - before.rows,
            rejected: now.rejected - before.rejected,
            bytes: now.bytes - before.bytes,
        }
    }

    pub(crate) fn parts(self: Arc<Self>, threads: usize) -> Parts {
        let (partitioning, splits) = (Partitioning::of_scan(&self.plan), self.plan.splits.clone());
        let may_pack =
            partitioning.count.is_none() && (partitioning.ordering.is_empty() || partitioning.is_sorted);
        let tasks = match may_pack.then(|| sizes_of(&splits)).flatten() {
            Some(sizes) => pack(splits, &sizes, threads as u64),
            None => splits.into_iter().map(|split| vec![split]).collect(),
        };
        let number = |(at, task): (usize, &Vec<Split>)| {
            partitioning.count.and(task[0].partition()).map_or(at, |number| number as usize)
        };
        let numbers: Vec<_> = tasks.iter().enumerate().map(number).collect();
        let division = Digest::of((self.splits, Vec::from_iter(tasks.iter().map(Vec::len))));
        let determinism = match (self.plan.is_repeatable, &self.plan.version) {
            (false, _) => DeterministicLevel::Indeterminate,
            (true, None) => DeterministicLevel::Unordered,
            (true, Some(_)) => DeterministicLevel::Determinate,
        };
        let scan = self.scan.clone();
        let parts = Parts::new(numbers, move |index, _| scan.read_all(tasks[index].clone()));
        Parts {
            determinism,
            determinism_across_runs: determinism,
            division,
            dependencies: vec![Dependency::Scan(self)],
            ..parts
        }
    }
}

fn sizes_of(splits: &[Split]) -> Option<Vec<u64>> {
    splits.iter().map(|split| split.statistics().bytes.value().map(|bytes| (*bytes).max(1))).collect()
}

/// Gives neighbouring splits to one task, so that there are few, even tasks and large blocks.
fn pack(splits: Vec<Split>, sizes: &[u64], threads: u64) -> Vec<Vec<Split>> {
    let total = sizes.iter().fold(0, |total, size| size.saturating_add(total));
    let ranges =
        overhand_shuffle_core::internal::shares_of_size(sizes, even_share(total, TASK_BYTES, threads));
    let mut splits = splits.into_iter();
    ranges.into_iter().map(|range| splits.by_ref().take(range.len()).collect()).collect()
}
