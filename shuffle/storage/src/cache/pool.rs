//! One budget for shuffles and cached blocks, in which shuffles come first.

use std::sync::{Arc, Weak};

use overhand_shuffle_core::{MemoryPool, Reservation};

use super::Shared;

/// What tasks draw on. Before it refuses, it moves cached blocks out.
#[derive(Debug)]
pub(super) struct EvictingPool {
    pub(super) pool: Arc<dyn MemoryPool>,
    pub(super) cache: Weak<Shared>,
}

struct Evicting {
    reservation: Box<dyn Reservation>,
    cache: Weak<Shared>,
}

impl MemoryPool for EvictingPool {
    fn reserve(&self, consumer: &str) -> Box<dyn Reservation> {
        evicting(self.pool.reserve(consumer), self.cache.clone())
    }
}

pub(super) fn evicting(reservation: Box<dyn Reservation>, cache: Weak<Shared>) -> Box<dyn Reservation> {
    Box::new(Evicting { reservation, cache })
}

impl Reservation for Evicting {
    fn try_resize(&mut self, bytes: usize) -> bool {
        self.reservation.try_resize(bytes)
            || (self
                .cache
                .upgrade()
                .is_some_and(|cache| cache.evict(self.reservation.shortfall(bytes), None))
                && self.reservation.try_resize(bytes))
    }
}

/// What cached blocks draw on.
#[derive(Debug)]
pub(super) struct SparePool(pub(super) Arc<dyn MemoryPool>);

impl MemoryPool for SparePool {
    fn reserve(&self, _consumer: &str) -> Box<dyn Reservation> {
        self.0.reserve_spare("cached blocks")
    }
}
