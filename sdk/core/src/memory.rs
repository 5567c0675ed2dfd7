//! Asking for memory before it is allocated.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use crate::{Error, ErrorKind, Result};

const MIB: u64 = 1 << 20;

type Guard = Box<dyn Any + Send + Sync>;
type Grant = dyn Fn(u64) -> Result<Guard, u64> + Send + Sync;

/// Where readers and encoders ask before they hold more than is usual, as for a long row or a large page.
/// An engine puts one into each [`Input`](crate::Input) and [`Output`](crate::Output). The default has no limit.
///
/// ```
/// use overhand_sdk::MemoryQuota;
///
/// let quota = MemoryQuota::new(64 << 20, |bytes| if bytes <= 64 << 20 { Ok(()) } else { Err(bytes) });
/// let mut held = quota.reservation();
/// held.grow_to(50 << 20, "a page").unwrap();
/// let error = held.grow_to(200 << 20, "a page").unwrap_err();
/// assert_eq!(error.message(), "a page needs 200 MiB of memory, which a budget of 64 MiB cannot spare");
/// ```
#[derive(Clone, Default)]
pub struct MemoryQuota(Option<(u64, Arc<Grant>)>);

// It has no state of its own that a panic could leave half changed, and `Input` and `Output` must stay so.
impl std::panic::UnwindSafe for MemoryQuota {}
impl std::panic::RefUnwindSafe for MemoryQuota {}

impl MemoryQuota {
    /// What each reservation may hold without drawing on the budget.
    pub const FREE_BYTES: u64 = 16 * MIB;

    /// Draws on a budget of `limit` bytes. `grant` takes more bytes from it, until what it returns is
    /// dropped. Its error is the size of a budget that would have them.
    pub fn new<G: Send + Sync + 'static>(
        limit: u64,
        grant: impl Fn(u64) -> Result<G, u64> + Send + Sync + 'static,
    ) -> Self {
        Self(Some((limit, Arc::new(move |bytes| grant(bytes).map(|guard| Box::new(guard) as Guard)))))
    }

    /// The size of the whole budget, for one who can choose how much to hold.
    pub fn limit(&self) -> Option<u64> {
        self.0.as_ref().map(|(limit, _)| *limit)
    }

    /// An empty reservation.
    pub fn reservation(&self) -> QuotaReservation {
        QuotaReservation { quota: self.clone(), bytes: Self::FREE_BYTES, guards: Vec::new() }
    }
}

impl fmt::Debug for MemoryQuota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MemoryQuota").field(&self.limit()).finish()
    }
}

/// Memory from a [`MemoryQuota`]. Dropping it gives that back.
#[derive(Debug)]
pub struct QuotaReservation {
    quota: MemoryQuota,
    bytes: u64,
    guards: Vec<Guard>,
}

impl QuotaReservation {
    /// Holds at least `bytes` from now on. The error says that `what` needs them, and which budget would do.
    pub fn grow_to(&mut self, bytes: u64, what: impl fmt::Display) -> Result<()> {
        if bytes <= self.bytes {
            return Ok(());
        }
        let mib = bytes.div_ceil(MIB);
        let bytes = mib.saturating_mul(MIB);
        let refused = |why: String| {
            Error::new(ErrorKind::ResourceExhausted, format!("{what} needs {mib} MiB of memory, which {why}"))
        };
        match &self.quota.0 {
            Some((limit, grant)) => self.guards.push(grant(bytes - self.bytes).map_err(|enough| {
                refused(format!("a budget of {} MiB cannot spare", limit.div_ceil(MIB))).with_hint(format!(
                    "give a budget of at least --memory {}MiB",
                    enough.max(bytes).div_ceil(MIB)
                ))
            })?),
            // A failed allocation ends the process, and a damaged length can ask for petabytes.
            None if Vec::<u8>::new().try_reserve_exact(bytes.try_into().unwrap_or(usize::MAX)).is_err() => {
                return Err(refused("this machine does not have".into()));
            }
            None => {}
        }
        self.bytes = bytes;
        Ok(())
    }
}
