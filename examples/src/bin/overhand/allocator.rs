//! The allocator, and how long it keeps freed memory.

use bytesize::ByteSize;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `mi_option_purge_delay` in `mimalloc.h`, which the crate does not name.
const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;

/// Freed pages usually stay for a second, to be used again. That adds tens of MiB to the peak, which matters
/// under a small budget. Call this before any thread starts.
pub(crate) fn suit_budget(budget: ByteSize) {
    if budget <= ByteSize::mib(256) {
        let delay_ms = if budget <= ByteSize::mib(128) { 0 } else { 10 };
        // SAFETY: the option exists, and no other thread can be reading it yet.
        unsafe { libmimalloc_sys::mi_option_set_default(PURGE_DELAY, delay_ms) };
    }
}
