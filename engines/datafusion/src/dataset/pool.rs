//! DataFusion's memory, drawn from a dataset session's budget.

use std::fmt;
use std::sync::Mutex;

use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{
    FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use overhand_sdk::{MemoryQuota, QuotaReservation};
use overhand_shuffle::internal::lock;

/// It keeps its peak from the session's shuffles, until its operators hold nothing.
#[derive(Debug)]
pub(super) struct SessionPool {
    shares: FairSpillPool,
    quota: MemoryQuota,
    held: Mutex<QuotaReservation>,
}

impl SessionPool {
    pub(super) fn new(bytes: usize, quota: MemoryQuota) -> Self {
        Self { shares: FairSpillPool::new(bytes), held: Mutex::new(quota.reservation()), quota }
    }

    fn cover(&self) -> overhand_sdk::Result<()> {
        lock(&self.held).grow_to(self.shares.reserved() as u64, "the query")
    }
}

impl MemoryPool for SessionPool {
    fn name(&self) -> &str {
        "the session's budget"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.shares.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.shares.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.shares.grow(reservation, additional);
        // The memory is in use already. A refusal reaches the next operator that asks.
        let _ = self.cover();
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.shares.shrink(reservation, bytes);
        let mut held = lock(&self.held);
        if self.shares.reserved() == 0 {
            *held = self.quota.reservation();
        }
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        self.shares.try_grow(reservation, additional)?;
        self.cover().map_err(|error| {
            self.shares.shrink(reservation, additional);
            DataFusionError::ResourcesExhausted(error.to_string())
        })
    }

    fn reserved(&self) -> usize {
        self.shares.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.shares.memory_limit()
    }
}

impl fmt::Display for SessionPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shares.fmt(f)
    }
}
