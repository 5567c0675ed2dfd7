//! A persisted dataset's partitions: read from the block manager, or else computed from lineage.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll};

use overhand_sdk::Result;
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::{StreamExt, stream};
use overhand_shuffle_core::PartitionId;
use overhand_shuffle_core::internal::lock;
use overhand_shuffle_storage::{BlockId, DatasetId, StorageLevel, StorageUsage};

use super::until_cancelled;
use super::{Dependency, DeterministicLevel, Parts, Validity};
use crate::session::{Session, Stored};

/// The step that `persist` adds.
pub(crate) struct Persistence {
    pub(crate) level: StorageLevel,
    is_ended: AtomicBool,
    latest: Mutex<Weak<Cached>>,
}

impl Persistence {
    pub(crate) fn new(level: StorageLevel) -> Self {
        Self { level, is_ended: AtomicBool::new(false), latest: Mutex::default() }
    }

    pub(crate) fn is_ended(&self) -> bool {
        self.is_ended.load(Ordering::SeqCst)
    }

    pub(crate) fn parts(&self, session: &Session, input: Parts, schema: SchemaRef) -> Parts {
        let cached = Cached::new(session, input, schema, self.level);
        *lock(&self.latest) = Arc::downgrade(&cached);
        cached.parts()
    }

    pub(crate) fn usage(&self) -> StorageUsage {
        let latest = lock(&self.latest).upgrade();
        latest.map(|cached| cached.session.0.blocks.usage(cached.id)).unwrap_or_default()
    }

    pub(crate) async fn end(&self) -> Result<()> {
        self.is_ended.store(true, Ordering::SeqCst);
        let Some(cached) = lock(&self.latest).upgrade() else { return Ok(()) };
        cached.is_ended.store(true, Ordering::SeqCst);
        cached.lose();
        cached.session.0.blocks.remove(cached.id).await
    }
}

/// Dropping it removes its blocks.
pub(crate) struct Cached {
    session: Session,
    id: DatasetId,
    level: StorageLevel,
    schema: SchemaRef,
    input: Parts,
    /// The partitions that a task has seen, so that computing one again is known for a loss.
    handed_out: Mutex<HashSet<usize>>,
    is_ended: AtomicBool,
    pub(crate) validity: Arc<Validity>,
}

impl Cached {
    pub(crate) fn new(
        session: &Session,
        input: Parts,
        schema: SchemaRef,
        mut level: StorageLevel,
    ) -> Arc<Self> {
        // Rows that cannot be made again are never just dropped.
        level.uses_disk |= input.determinism == DeterministicLevel::Indeterminate;
        let (id, validity) = (session.next_dataset_id(), Validity::of_rows_from(&input));
        session.remember(Stored::Dataset(id));
        Arc::new(Self {
            session: session.clone(),
            id,
            level,
            schema,
            input,
            handed_out: Mutex::default(),
            is_ended: AtomicBool::new(false),
            validity,
        })
    }

    pub(crate) fn parts(self: Arc<Self>) -> Parts {
        let (input, cached) = (&self.input, self.clone());
        let parts = Parts::new(input.numbers.iter().copied(), move |index, task| {
            if cached.is_ended.load(Ordering::SeqCst) {
                return cached.input.open(index, task);
            }
            let (source, computing, watching) = (cached.clone(), task.clone(), cached.clone());
            let compute = move || {
                if lock(&source.handed_out).contains(&index) {
                    source.lose();
                }
                match source.validity.check() {
                    Ok(()) => until_cancelled(source.input.open(index, &computing), &computing),
                    Err(outdated) => stream::iter([Err(outdated)]).boxed(),
                }
            };
            let id = BlockId::new(cached.id, PartitionId(index as u32));
            let mut batches = cached.session.0.blocks.get_or_compute(
                id,
                cached.level,
                cached.schema.clone(),
                task,
                compute,
            );
            let note_handed_out = move |context: &mut Context| {
                let next = batches.poll_next_unpin(context);
                if matches!(next, Poll::Ready(None | Some(Ok(_)))) {
                    lock(&watching.handed_out).insert(index);
                }
                next
            };
            stream::poll_fn(note_handed_out).boxed()
        });
        Parts {
            determinism: if input.determinism == DeterministicLevel::Indeterminate {
                DeterministicLevel::Determinate
            } else {
                input.determinism
            },
            determinism_across_runs: input.determinism_across_runs,
            division: input.division,
            dependencies: vec![Dependency::Cache(self.clone())],
            ..parts
        }
    }

    /// Restores lost replicas. Returns its input, if some partitions must still be computed from that.
    pub(crate) async fn input_to_compute(&self) -> Option<&Parts> {
        self.session.0.blocks.restore_replicas(self.id).await;
        (self.session.0.blocks.usage(self.id).partitions < self.input.len()).then_some(&self.input)
    }

    fn lose(&self) {
        if self.input.determinism == DeterministicLevel::Indeterminate {
            self.validity.discard();
        }
    }
}

impl Drop for Cached {
    fn drop(&mut self) {
        self.session.release(Stored::Dataset(self.id));
    }
}
