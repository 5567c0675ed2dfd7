//! A shuffle's stored output, which runs again whichever of its maps are lost.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use overhand_sdk::futures::lock::Mutex as AsyncMutex;
use overhand_sdk::futures::{StreamExt, TryStreamExt};
use overhand_sdk::{BatchStream, Error, ErrorKind, Result};

use super::job::Job;
use super::parts::{Need, Parts, Repeats, Validity};
use super::session::{Session, Stored};
use super::tasks::Task;
use crate::digest::Digest;
use crate::sync::{generate, lock};
use crate::{
    BlockError, MapId, MapStatus, PartitionId, ReadRange, ShuffleDependency, ShuffleHandle, ShuffleSizes,
    Spills, TaskContext, write_map,
};

/// Dropping it removes its files.
pub(super) struct Shuffled {
    session: Session,
    pub(super) handle: ShuffleHandle,
    input: Parts,
    /// Of the input's division, and of any bounds that were sampled.
    division: Digest,
    pub(super) validity: Arc<Validity>,
    /// `None` for each map that has yet to run, or is lost.
    statuses: Mutex<Vec<Option<MapStatus>>>,
    writing: AsyncMutex<()>,
    /// Counts the starts and ends of writing. A reader that sees it change may have read two versions of a file.
    writes: AtomicU64,
    pub(super) spills: Arc<Mutex<Spills>>,
}

struct CountsEnd<'a>(&'a AtomicU64);

impl Drop for CountsEnd<'_> {
    fn drop(&mut self) {
        self.0.fetch_add(1, Ordering::SeqCst);
    }
}

impl Shuffled {
    /// Runs every map.
    pub(super) async fn write(
        job: &Arc<Job>,
        input: Parts,
        dependency: ShuffleDependency,
        bounds: Digest,
    ) -> Result<(Arc<Self>, ShuffleSizes)> {
        let session = job.session.clone();
        let handle =
            session.0.manager.register_shuffle(session.next_shuffle_id(), input.len() as u32, dependency)?;
        session.remember(Stored::Shuffle(handle.id()));
        let shuffled = Arc::new(Self {
            division: Digest::of((input.division, bounds, handle.partitions())),
            validity: Validity::of_rows_from(&input),
            statuses: Mutex::new(vec![None; input.len()]),
            writing: AsyncMutex::default(),
            writes: AtomicU64::new(0),
            spills: Arc::default(),
            session,
            handle,
            input,
        });
        shuffled.write_missing(job, "shuffling").await?;
        let sizes = ShuffleSizes::new(&shuffled.handle, lock(&shuffled.statuses).iter().flatten().cloned());
        job.add_shuffle(&shuffled, &sizes);
        Ok((shuffled, sizes))
    }

    /// Partitions that `open` reads from this shuffle.
    pub(super) fn behind(self: &Arc<Self>, parts: Parts) -> Parts {
        let placed = |input: Repeats| {
            if self.handle.dependency().partitioner.is_repeatable() { input } else { input.if_in_order() }
        };
        let combined = repeats_after_combining(&self.handle);
        let mut needs = parts.needs;
        needs.push(Need::Shuffle(self.clone()));
        Parts {
            // Rows that cannot be made again are never replaced one map at a time.
            repeats: parts.repeats.min(combined).min(if self.may_rerun_maps() {
                self.input.repeats
            } else {
                Repeats::Exactly
            }),
            repeats_anew: parts.repeats_anew.min(combined).min(placed(self.input.repeats_anew)),
            division: Digest::of((parts.division, self.division)),
            needs,
            ..parts
        }
    }

    fn may_rerun_maps(&self) -> bool {
        self.input.repeats != Repeats::Never && self.handle.dependency().partitioner.is_repeatable()
    }

    fn missing(&self) -> Vec<usize> {
        lock(&self.statuses)
            .iter()
            .enumerate()
            .filter(|(_, status)| status.is_none())
            .map(|(map, _)| map)
            .collect()
    }

    pub(super) async fn make_ready(self: &Arc<Self>, job: &Arc<Job>) -> Result<()> {
        let _writing = self.writing.lock().await;
        if self.missing().is_empty() {
            return Ok(());
        }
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
        let _counts_end = CountsEnd(&self.writes);
        job.add_reruns(self.missing().len());
        self.write_missing(job, "recovering").await
    }

    async fn write_missing(self: &Arc<Self>, job: &Arc<Job>, stage: &'static str) -> Result<()> {
        let shuffled = self.clone();
        let write = move |task: Task| {
            let shuffled = shuffled.clone();
            async move {
                let (manager, map) = (&*shuffled.session.0.manager, MapId(task.index as u32));
                let written = write_map(manager, &shuffled.handle, map, &task.context, task.batches()).await;
                // An earlier attempt's output may be lost, and not be allowed a replacement.
                let written = written.inspect_err(|error| shuffled.note_loss(error));
                let status = shuffled.validity.check().and(written)?;
                let Spills { count, bytes } = task.context.metrics().write.spills;
                lock(&shuffled.spills).add(count, bytes);
                lock(&shuffled.statuses)[task.index] = Some(status);
                Ok(())
            }
        };
        job.run_stage(stage, &self.input, self.missing(), write).await.map(drop)
    }

    pub(super) fn read(self: Arc<Self>, range: ReadRange, task: &TaskContext) -> BatchStream {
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
pub(super) fn repeats_after_combining(shuffle: &ShuffleHandle) -> Repeats {
    let Some(aggregation) = &shuffle.dependency().aggregator else { return Repeats::Exactly };
    let schema = shuffle.output_schema();
    let mut results = aggregation.aggregates().iter().zip(&schema.fields()[aggregation.keys().len()..]);
    let are_exact = results.all(|(aggregate, result)| match aggregate.built_in {
        Some("sum" | "avg") => !result.data_type().is_floating(),
        function => function.is_some(),
    });
    if are_exact { Repeats::InAnyOrder } else { Repeats::Never }
}

impl Drop for Shuffled {
    fn drop(&mut self) {
        self.session.release(Stored::Shuffle(self.handle.id()));
    }
}
