//! Drawing on DataFusion's memory pool.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::datatypes::DataType;
use datafusion::execution::memory_pool::{self, MemoryConsumer, MemoryLimit, MemoryReservation};
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::{BatchStream, Input, MemoryQuota};
use overhand_shuffle::{MemoryPool, Reservation, TaskContext};

/// A writer gains little from more, so an unlimited pool does not keep a whole shuffle in memory.
const MAX_PER_WRITER: usize = 256 << 20;

pub(crate) fn limit_of(pool: &dyn memory_pool::MemoryPool) -> Option<usize> {
    match pool.memory_limit() {
        MemoryLimit::Finite(bytes) => Some(bytes),
        MemoryLimit::Infinite | MemoryLimit::Unknown => None,
    }
}

/// DataFusion cannot ask a consumer to give memory back. So ours take at most a quarter of a limited
/// pool, and leave the rest to operators that cannot spill.
#[derive(Debug)]
pub(crate) struct EnginePool {
    pool: Arc<dyn memory_pool::MemoryPool>,
    most_each: usize,
}

impl EnginePool {
    pub(crate) fn new(pool: &Arc<dyn memory_pool::MemoryPool>, consumers: usize, most_each: usize) -> Self {
        let share = limit_of(&**pool).map_or(usize::MAX, |limit| limit / 4 / consumers.max(1));
        Self { pool: pool.clone(), most_each: most_each.min(share) }
    }
}

impl MemoryPool for EnginePool {
    fn reserve(&self, consumer: &str) -> Box<dyn Reservation> {
        let reservation = MemoryConsumer::new(consumer).with_can_spill(true).register(&self.pool);
        Box::new(Capped { reservation, most: self.most_each })
    }
}

struct Capped {
    reservation: MemoryReservation,
    most: usize,
}

impl Reservation for Capped {
    fn try_resize(&mut self, bytes: usize) -> bool {
        bytes <= self.most && self.reservation.try_resize(bytes).is_ok()
    }
}

/// Where readers and encoders ask for more than they usually hold. They may have half of a limited pool. Operators
/// that can spill may hold all of it at that moment, and make room at their next batch.
pub(crate) fn quota_in(pool: &Arc<dyn memory_pool::MemoryPool>) -> MemoryQuota {
    let Some(limit) = limit_of(&**pool) else { return MemoryQuota::default() };
    let held = Arc::new(MemoryConsumer::new("Overhand's readers and encoders").register(pool));
    MemoryQuota::new(limit as u64, move |bytes| {
        let wanted = bytes.saturating_add(held.size() as u64).saturating_mul(2);
        if wanted > limit as u64 {
            return Err(wanted);
        }
        held.grow(bytes as usize);
        Ok(Granted(held.clone(), bytes as usize))
    })
}

struct Granted(Arc<MemoryReservation>, usize);

impl Drop for Granted {
    fn drop(&mut self) {
        self.0.shrink(self.1);
    }
}

/// `input`, which draws on `pool` unless it has a quota of its own.
pub(crate) fn drawing_on(pool: &Arc<dyn memory_pool::MemoryPool>, mut input: Input) -> Input {
    if input.memory.limit().is_none() {
        input.memory = quota_in(pool);
    }
    input
}

/// The context for one of `tasks` shuffle tasks that run side by side.
pub fn task_in(context: &datafusion::execution::TaskContext, tasks: usize) -> TaskContext {
    TaskContext::new(EnginePool::new(context.memory_pool(), tasks, MAX_PER_WRITER))
}

/// What the rows would take in buffers of their own. Slices and views often hold far more.
pub fn arrow_bytes(batch: &RecordBatch) -> usize {
    const VIEW_BYTES: usize = 16;
    let bytes = |column: &dyn Array| match column.data_type() {
        DataType::Utf8View => VIEW_BYTES * column.len() + column.as_string_view().total_buffer_bytes_used(),
        DataType::BinaryView => VIEW_BYTES * column.len() + column.as_binary_view().total_buffer_bytes_used(),
        _ => column.to_data().get_slice_memory_size().unwrap_or_else(|_| column.get_buffer_memory_size()),
    };
    batch.columns().iter().map(|column| bytes(column)).sum()
}

/// Operators count on batches of at most the session's size, in `rows`, to stay within their memory.
pub(crate) fn sliced(batches: BatchStream, rows: usize) -> BatchStream {
    let slices = move |batch: RecordBatch| {
        let starts = (0..batch.num_rows()).step_by(rows.max(1));
        stream::iter(
            starts.map(move |start| Ok(batch.slice(start, rows.max(1).min(batch.num_rows() - start)))),
        )
    };
    batches.map_ok(slices).try_flatten().boxed()
}
