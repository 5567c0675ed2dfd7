//! The memory budget that all writers and readers share.

use std::fmt;
use std::sync::{Arc, Mutex};

use bytesize::ByteSize;
use overhand_sdk::{Error, Result};

use crate::sync::lock;

/// A consumer gets this much even while others still hold more than their share.
const MAX_GUARANTEED: usize = 4 << 20;

/// Grants memory to writers and readers. Implement it to draw on an engine's own pool.
pub trait MemoryPool: Send + Sync + fmt::Debug {
    /// An empty reservation for one consumer, such as `"shuffle writer"`.
    fn reserve(&self, consumer: &str) -> Box<dyn Reservation>;

    /// As [`reserve`](Self::reserve), for cached blocks. They leave when others need the room, so
    /// they may take all that is free, and need no share of their own.
    fn reserve_spare(&self, consumer: &str) -> Box<dyn Reservation> {
        self.reserve(consumer)
    }
}

/// The memory of one consumer. Dropping it gives all of it back.
pub trait Reservation: Send + Sync {
    /// Asks to hold `bytes` in all. A consumer that is refused spills, and then asks for less.
    fn try_resize(&mut self, bytes: usize) -> bool;

    /// After `bytes` were refused: how much others must give back for it to be granted, or 0 if that
    /// would not help. So many bytes of cached blocks then leave memory.
    fn shortfall(&self, bytes: usize) -> usize {
        bytes
    }
}

impl<P: MemoryPool + ?Sized> MemoryPool for Arc<P> {
    fn reserve(&self, consumer: &str) -> Box<dyn Reservation> {
        (**self).reserve(consumer)
    }

    fn reserve_spare(&self, consumer: &str) -> Box<dyn Reservation> {
        (**self).reserve_spare(consumer)
    }
}

/// A fixed number of bytes, shared evenly among the consumers at work. Clones share the budget.
#[derive(Debug, Clone)]
pub struct MemoryBudget {
    limit: usize,
    least_shares: usize,
    usage: Arc<Mutex<Usage>>,
}

#[derive(Debug, Default)]
struct Usage {
    held: usize,
    peak: usize,
    consumers: usize,
    /// The part of `held` that is not shared out.
    set_aside: usize,
}

impl MemoryBudget {
    /// The smallest budget: 1 MiB.
    pub const MIN: usize = 1 << 20;

    /// A budget of `bytes`.
    pub fn new(bytes: usize) -> Result<Self> {
        if bytes < Self::MIN {
            let message = format!("a memory budget of {} is too small", ByteSize(bytes as u64));
            return Err(Error::invalid_argument(message).with_hint("give at least 1MiB"));
        }
        Ok(Self { limit: bytes, least_shares: 1, usage: Arc::default() })
    }

    /// Keeps an early consumer from taking the shares of those about to start.
    #[doc(hidden)]
    pub fn shared_by_at_least(self, least_shares: usize) -> Self {
        Self { least_shares, ..self }
    }

    /// A reservation that comes off the top: consumers share what it leaves.
    #[doc(hidden)]
    pub fn set_aside(&self) -> Box<dyn Reservation> {
        Box::new(Share { budget: self.clone(), held: 0, kind: Kind::SetAside })
    }

    /// The size of the budget.
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// The bytes reserved now.
    pub fn held(&self) -> usize {
        lock(&self.usage).held
    }

    /// The most bytes that were ever reserved at once.
    pub fn peak(&self) -> usize {
        lock(&self.usage).peak
    }
}

impl MemoryPool for MemoryBudget {
    fn reserve(&self, _consumer: &str) -> Box<dyn Reservation> {
        lock(&self.usage).consumers += 1;
        Box::new(Share { budget: self.clone(), held: 0, kind: Kind::Consumer })
    }

    fn reserve_spare(&self, _consumer: &str) -> Box<dyn Reservation> {
        Box::new(Share { budget: self.clone(), held: 0, kind: Kind::Spare })
    }
}

struct Share {
    budget: MemoryBudget,
    held: usize,
    kind: Kind,
}

#[derive(PartialEq)]
enum Kind {
    Consumer,
    Spare,
    SetAside,
}

impl Share {
    fn fair(&self, usage: &Usage) -> usize {
        match self.kind {
            Kind::Consumer => {
                (self.budget.limit - usage.set_aside) / usage.consumers.max(self.budget.least_shares)
            }
            Kind::Spare | Kind::SetAside => self.budget.limit,
        }
    }
}

impl Reservation for Share {
    fn try_resize(&mut self, bytes: usize) -> bool {
        let mut usage = lock(&self.budget.usage);
        let (fair, total) = (self.fair(&usage), (usage.held - self.held).saturating_add(bytes));
        let is_guaranteed = self.kind == Kind::Consumer && bytes <= MAX_GUARANTEED.min(fair / 4);
        let granted = bytes <= self.held || is_guaranteed || (bytes <= fair && total <= self.budget.limit);
        if granted {
            self.held = bytes;
            if self.kind == Kind::SetAside {
                usage.set_aside = bytes;
            }
            usage.held = total;
            usage.peak = usage.peak.max(total);
        }
        granted
    }

    fn shortfall(&self, bytes: usize) -> usize {
        let usage = lock(&self.budget.usage);
        match bytes <= self.fair(&usage) {
            true => (usage.held - self.held + bytes).saturating_sub(self.budget.limit),
            false => 0,
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut usage = lock(&self.budget.usage);
        usage.held -= self.held;
        usage.consumers -= usize::from(self.kind == Kind::Consumer);
    }
}

/// One reservation that many holders share, so that they count as one consumer.
#[derive(Clone, Default)]
pub struct SharedReservation(Arc<Mutex<(OpenReservation, usize)>>);

/// `None` while nothing is held, so that no share is kept from others.
type OpenReservation = Option<Box<dyn Reservation>>;

/// One holder's part of a [`SharedReservation`]. Dropping it gives that back.
#[derive(Debug)]
pub struct Lease {
    shared: SharedReservation,
    pool: Arc<dyn MemoryPool>,
    bytes: usize,
}

impl SharedReservation {
    /// An empty lease. The reservation is opened in `pool`, unless it is open already.
    pub fn lease(&self, pool: Arc<dyn MemoryPool>) -> Lease {
        Lease { shared: self.clone(), pool, bytes: 0 }
    }
}

impl fmt::Debug for SharedReservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SharedReservation").field(&lock(&self.0).1).finish()
    }
}

impl Lease {
    /// What it holds.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether it now holds `bytes` more.
    pub fn try_grow(&mut self, bytes: usize) -> bool {
        let (reservation, held) = &mut *lock(&self.shared.0);
        let granted =
            reservation.get_or_insert_with(|| self.pool.reserve("shuffle output")).try_resize(*held + bytes);
        if granted {
            (*held, self.bytes) = (*held + bytes, self.bytes + bytes);
        }
        granted
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (reservation, held) = &mut *lock(&self.shared.0);
        *held -= self.bytes;
        match reservation {
            Some(reservation) if *held > 0 => _ = reservation.try_resize(*held),
            _ => *reservation = None,
        }
    }
}

/// Rows held at once are indexed by 32 bits, so every consumer spills here, whatever its pool grants.
pub(crate) const MAX_HELD: usize = 1 << 30;

/// Whether `reservation` now holds `bytes`.
pub fn may_hold(reservation: &mut dyn Reservation, bytes: usize) -> bool {
    bytes < MAX_HELD && reservation.try_resize(bytes)
}
