//! A shuffle's stored output, which runs again whichever of its maps are lost.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use overhand_sdk::futures::lock::Mutex as AsyncMutex;
use overhand_sdk::futures::{StreamExt, TryStreamExt};
use overhand_sdk::{BatchStream, Error, ErrorKind, Result};
use overhand_shuffle_core::internal::{generate, lock};
use overhand_shuffle_core::{
    BlockError, MapId, MapStatus, PartitionId, ReadRange, ShuffleDependency, ShuffleHandle, ShuffleSizes,
    Spills, TaskContext, write_map,
};
use overhand_shuffle_storage::internal::Digest;

use super::{Dependency, DeterministicLevel, Parts, Validity};
use crate::session::{Session, Stored};

/// Dropping it removes its files.
pub(crate) struct Shuffled {
    session: Session,
    pub(crate) handle: ShuffleHandle,
    pub(crate) input: Parts,
    /// Of the input's division, and of any bounds that were sampled.
    division: Digest,
    pub(crate) validity: Arc<Validity>,
    /// `None` for each map that has yet to run, or is lost.
    statuses: Mutex<Vec<Option<MapStatus>>>,
    pub(crate) writing: AsyncMutex<()>,
    /// Counts the starts and ends of writing. A reader that sees it change may have read two versions of a file.
    writes: AtomicU64,
    pub(crate) spills: Arc<Mutex<Spills>>,
}

pub(crate) type Written = (Arc<Shuffled>, ShuffleSizes);

/// Counts the end of a repair, however it ends.
pub(crate) struct Repair<'a>(&'a AtomicU64);

impl Drop for Repair<'_> {
    fn drop(&mut self) {
        self.0.fetch_add(1, Ordering::SeqCst);
    }
}

impl Shuffled {
    /// A shuffle whose maps have yet to run.
    pub(crate) fn register(
        session: &Session,
        input: Parts,
        dependency: ShuffleDependency,
        bounds: Digest,
    ) -> Result<Arc<Self>> {
        let session = session.clone();
        let handle =
            session.0.manager.register_shuffle(session.next_shuffle_id(), input.len() as u32, dependency)?;
        session.remember(Stored::Shuffle(handle.id()));
        Ok(Arc::new(Self {
            division: Digest::of((input.division, bounds, handle.partitions())),
            validity: Validity::of_rows_from(&input),
            statuses: Mutex::new(vec![None; input.len()]),
            writing: AsyncMutex::default(),
            writes: AtomicU64::new(0),
            spills: Arc::default(),
            session,
            handle,
            input,
        }))
    }

    pub(crate) fn sizes(&self) -> ShuffleSizes {
        ShuffleSizes::new(&self.handle, lock(&self.statuses).iter().flatten().cloned())
    }

    /// Partitions that `open` reads from this shuffle.
    pub(crate) fn behind(self: &Arc<Self>, parts: Parts) -> Parts {
        let placed = |input: DeterministicLevel| {
            if self.handle.dependency().partitioner.is_repeatable() { input } else { input.if_in_order() }
        };
        let combined = determinism_after_combining(&self.handle);
        let mut dependencies = parts.dependencies;
        dependencies.push(Dependency::Shuffle(self.clone()));
        Parts {
            // Rows that cannot be made again are never replaced one map at a time.
            determinism: parts.determinism.min(combined).min(if self.may_rerun_maps() {
                self.input.determinism
            } else {
                DeterministicLevel::Determinate
            }),
            determinism_across_runs: parts
                .determinism_across_runs
                .min(combined)
                .min(placed(self.input.determinism_across_runs)),
            division: Digest::of((parts.division, self.division)),
            dependencies,
            ..parts
        }
    }

    fn may_rerun_maps(&self) -> bool {
        self.input.determinism != DeterministicLevel::Indeterminate
            && self.handle.dependency().partitioner.is_repeatable()
    }

    pub(crate) fn missing(&self) -> Vec<usize> {
        lock(&self.statuses)
            .iter()
            .enumerate()
            .filter(|(_, status)| status.is_none())
            .map(|(map, _)| map)
            .collect()
    }

    /// Finds the maps whose output is gone. Until the guard is dropped, readers take what they read for lost.
    pub(crate) async fn start_repair(&self) -> Repair<'_> {
        // Losses come together, and finding each by a failed read would cost a round for each.
        let resolver = self.session.0.manager.block_resolver();
        for map in 0..self.handle.maps() {
            let located = resolver.locate(&self.handle, MapId(map), PartitionId(0)..PartitionId(1)).await;
            if located
                .is_err_and(|error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidData))
            {
                lock(&self.statuses)[map as usize] = None;
            }
        }
        self.writes.fetch_add(1, Ordering::SeqCst);
        Repair(&self.writes)
    }

    pub(crate) async fn write_map(&self, map: usize, task: &TaskContext, batches: BatchStream) -> Result<()> {
        let written =
            write_map(&*self.session.0.manager, &self.handle, MapId(map as u32), task, batches).await;
        // An earlier attempt's output may be lost, and not be allowed a replacement.
        let written = written.inspect_err(|error| self.note_loss(error));
        let status = self.validity.check().and(written)?;
        let Spills { count, bytes, .. } = task.metrics().write.spills;
        lock(&self.spills).add(count, bytes);
        lock(&self.statuses)[map] = Some(status);
        Ok(())
    }

    pub(crate) fn read(self: Arc<Self>, range: ReadRange, task: &TaskContext) -> BatchStream {
        let (whole, own) = (task.clone(), task.child());
        generate(async move |mut out| {
            let (writes, mut counted) = (self.writes.load(Ordering::SeqCst), Spills::default());
            let mut batches = self.session.0.manager.reader(&self.handle, range, &own)?;
            loop {
                let next = batches.try_next().await;
                if writes % 2 == 1 || self.writes.load(Ordering::SeqCst) != writes {
                    let message = format!("another job was repairing shuffle {}", self.handle.id());
                    return Err(Error::new(ErrorKind::FetchFailed, message));
                }
                let Some(batch) = next.inspect_err(|error| self.note_loss(error))? else { return Ok(()) };
                let (now, before) = (own.metrics().read.spills, counted);
                if now != before {
                    lock(&self.spills).add(now.count - before.count, now.bytes - before.bytes);
                    whole.record(|metrics| {
                        metrics.read.spills.add(now.count - before.count, now.bytes - before.bytes)
                    });
                    counted = now;
                }
                out.give(batch).await?;
            }
        })
        .boxed()
    }

    fn note_loss(&self, error: &Error) {
        let is_own = |lost: &&BlockError| lost.shuffle == self.handle.id() && !error.is_retryable();
        let Some(lost) = error.cause_as::<BlockError>().filter(is_own) else { return };
        match self.may_rerun_maps() {
            true => lock(&self.statuses)
                .get_mut(lost.map.0 as usize)
                .into_iter()
                .for_each(|status| *status = None),
            false => self.validity.discard(),
        }
    }
}

/// Spills change the order of groups, and of a sum's terms, which changes the last bits of a float.
pub(crate) fn determinism_after_combining(shuffle: &ShuffleHandle) -> DeterministicLevel {
    let Some(aggregation) = &shuffle.dependency().aggregator else { return DeterministicLevel::Determinate };
    let schema = shuffle.output_schema();
    let mut results = aggregation.aggregates().iter().zip(&schema.fields()[aggregation.keys().len()..]);
    let are_exact = results.all(|(aggregate, result)| match aggregate.built_in {
        Some("sum" | "avg") => !result.data_type().is_floating(),
        function => function.is_some(),
    });
    if are_exact { DeterministicLevel::Unordered } else { DeterministicLevel::Indeterminate }
}

impl Drop for Shuffled {
    fn drop(&mut self) {
        self.session.release(Stored::Shuffle(self.handle.id()));
    }
}
