//! A source's splits, shared among tasks.

use std::sync::{Arc, Mutex};

use overhand_sdk::{Result, Scan, ScanPlan, Split};

use super::parts::{Need, Parts, Repeats, even_share};
use super::plan::Source;
use crate::digest::Digest;
use crate::shape::Shape;
use crate::sync::lock;

/// Small splits are read by one task until they add up to about this, uncompressed.
const TASK_BYTES: u64 = 128 << 20;

pub(super) struct PlannedScan {
    pub(super) scan: Scan,
    pub(super) plan: ScanPlan,
    pub(super) splits: Digest,
    /// `None` where reads do not count.
    counted: Option<Mutex<ReadCounts>>,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct ReadCounts {
    pub(super) rows: u64,
    pub(super) rejected: u64,
    pub(super) bytes: u64,
}

impl PlannedScan {
    pub(super) async fn of(source: &Source) -> Result<Arc<Self>> {
        if let Some(planned) = source.planned.get() {
            return Ok(planned.clone());
        }
        let scan = source.scan()?;
        let plan = scan.plan().await?;
        let splits = Digest::of(plan.splits.iter().map(Digest::of_serialized).collect::<Result<Vec<_>>>()?);
        let planned =
            Arc::new(Self { scan, plan, splits, counted: source.counts_as_input.then(Mutex::default) });
        Ok(if planned.plan.version.is_some() {
            source.planned.get_or_init(|| planned).clone()
        } else {
            planned
        })
    }

    /// What has been read since this was last called.
    pub(super) fn take_counts(&self) -> ReadCounts {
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

    pub(super) fn parts(self: Arc<Self>, threads: usize) -> Parts {
        let (shape, splits) = (Shape::of_scan(&self.plan), self.plan.splits.clone());
        let may_pack = shape.count.is_none() && (shape.ordering.is_empty() || shape.is_sorted);
        let tasks = match may_pack.then(|| sizes_of(&splits)).flatten() {
            Some(sizes) => pack(splits, &sizes, threads as u64),
            None => splits.into_iter().map(|split| vec![split]).collect(),
        };
        let number = |(at, task): (usize, &Vec<Split>)| {
            shape.count.and(task[0].partition()).map_or(at, |number| number as usize)
        };
        let numbers: Vec<_> = tasks.iter().enumerate().map(number).collect();
        let division = Digest::of((self.splits, Vec::from_iter(tasks.iter().map(Vec::len))));
        let repeats = if self.plan.version.is_some() { Repeats::Exactly } else { Repeats::InAnyOrder };
        let scan = self.scan.clone();
        let parts = Parts::new(numbers, move |index, _| scan.read_all(tasks[index].clone()));
        Parts { repeats, repeats_anew: repeats, division, needs: vec![Need::Scan(self)], ..parts }
    }
}

fn sizes_of(splits: &[Split]) -> Option<Vec<u64>> {
    splits.iter().map(|split| split.statistics().bytes.value().map(|bytes| (*bytes).max(1))).collect()
}

/// Gives neighbouring splits to one task, so that there are few, even tasks and large blocks.
fn pack(splits: Vec<Split>, sizes: &[u64], threads: u64) -> Vec<Vec<Split>> {
    let total = sizes.iter().fold(0, |total, size| size.saturating_add(total));
    let ranges = crate::adaptive::even_ranges(sizes, even_share(total, TASK_BYTES, threads));
    let mut splits = splits.into_iter();
    ranges.into_iter().map(|range| splits.by_ref().take(range.len()).collect()).collect()
}
