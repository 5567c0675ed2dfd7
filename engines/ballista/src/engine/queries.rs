//! What an executor keeps of each streaming query from one batch to the next.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use datafusion::execution::{SessionStateBuilder, TaskContext};
use overhand_datafusion::internal::{Program, StateOperator, to_engine};
use overhand_sdk::{Folder, Registry, Result};
use overhand_shuffle::internal::lock;
use overhand_streaming::Stream;
use overhand_streaming::internal::{StateMemory, StoredRun, Stores, check_is_visible};
use tokio::sync::OnceCell;

use crate::plan::Codec;
use crate::plan::stream::{OperatorSettings, QuerySpec, StatePartition, StreamSpec};

/// An executor does not hear when a query ends. All that it keeps can be had from the checkpoint again.
const KEPT_FOR: Duration = Duration::from_secs(600);

pub(super) struct Queries {
    memory: Arc<StateMemory>,
    all: Mutex<HashMap<QuerySpec, Weak<Query>>>,
}

pub(super) struct Query {
    spec: QuerySpec,
    pub(super) memory: Arc<StateMemory>,
    last_used: Mutex<Instant>,
    checkpoint: OnceCell<Arc<dyn Folder>>,
    streams: tokio::sync::Mutex<HashMap<StreamSpec, Stream>>,
    /// With the bytes that it was made from. Those change only if the query asks for the time.
    program: Mutex<Option<(Vec<u8>, Program)>>,
    /// By their first store and their partition.
    held: Mutex<HashMap<(usize, usize), Held>>,
}

/// Stores as a batch has left them.
struct Held {
    batch: u64,
    saved: Vec<Vec<StoredRun>>,
    stores: Stores,
}

impl Queries {
    pub(super) fn new(state_bytes: usize, scratch: PathBuf) -> Self {
        Self { memory: StateMemory::new(state_bytes, scratch), all: Mutex::default() }
    }

    pub(super) fn of(&self, spec: &QuerySpec) -> Arc<Query> {
        let all = &mut *lock(&self.all);
        if let Some(query) = all.get(spec).and_then(Weak::upgrade) {
            *lock(&query.last_used) = Instant::now();
            return query;
        }
        let (checkpoint, streams, program, held) = Default::default();
        let (memory, last_used) = (self.memory.clone(), Instant::now().into());
        let query =
            Arc::new(Query { spec: spec.clone(), memory, last_used, checkpoint, streams, program, held });
        all.retain(|_, other| other.strong_count() > 0);
        all.insert(spec.clone(), Arc::downgrade(&query));
        let kept = query.clone();
        tokio::spawn(async move {
            while let Some(left) = { KEPT_FOR.checked_sub(lock(&kept.last_used).elapsed()) } {
                tokio::time::sleep(left).await;
            }
        });
        query
    }
}

impl Query {
    pub(super) async fn checkpoint(&self, registry: &Registry) -> Result<Arc<dyn Folder>> {
        let open = async || {
            let folder = self.spec.checkpoint().open(registry)?;
            check_is_visible(&*folder).await.map(|()| folder)
        };
        self.checkpoint.get_or_try_init(open).await.cloned()
    }

    pub(super) async fn stream(&self, spec: &StreamSpec, registry: &Registry) -> Result<Stream> {
        let streams = &mut *self.streams.lock().await;
        if let Some(open) = streams.get(spec) {
            return Ok(open.clone());
        }
        let open = spec.open(registry).await.map_err(|error| error.at("on the cluster"))?;
        Ok(streams.entry(spec.clone()).or_insert(open).clone())
    }

    pub(super) fn operator(
        &self,
        settings: &OperatorSettings,
        codec: &Codec,
        context: &TaskContext,
    ) -> datafusion::error::Result<StateOperator> {
        let ((plan, mode), known) = (&settings.program, &mut *lock(&self.program));
        if let Some((_, program)) = known.as_ref().filter(|(bytes, _)| bytes == plan) {
            return program.operator(settings.first_store);
        }
        let state =
            SessionStateBuilder::new_with_default_features().with_config(context.session_config().clone());
        let program =
            Program::of(&state.build(), codec.decode_plan(plan, context)?, mode.parse().map_err(to_engine)?)?;
        known.insert((plan.clone(), program)).1.operator(settings.first_store)
    }

    /// The stores that `wanted` describes, if the batch before left them here. A task that fails does not give them
    /// back, so that no other finds them half changed.
    pub(super) fn take_stores(&self, settings: &OperatorSettings, wanted: &StatePartition) -> Option<Stores> {
        let held = &mut *lock(&self.held);
        // The others have moved to another executor.
        held.retain(|_, own| own.batch + 1 >= settings.batch);
        let own = held.remove(&(settings.first_store, wanted.partition))?;
        (own.batch + 1 == settings.batch && own.saved == wanted.stores).then_some(own.stores)
    }

    pub(super) fn keep_stores(&self, settings: &OperatorSettings, saved: &StatePartition, stores: Stores) {
        let own = Held { batch: settings.batch, saved: saved.stores.clone(), stores };
        lock(&self.held).insert((settings.first_store, saved.partition), own);
    }
}
