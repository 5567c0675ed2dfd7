//! Keeping the allocator's slack out of the memory bound.
//!
//! mimalloc asks for huge pages, and keeps freed ones for a second. Both make it fast, and either can add hundreds of
//! MiB to the peak. So a job has them only while it is far from its budget.

use std::time::Duration;

use bytesize::ByteSize;
use libmimalloc_sys::{mi_collect, mi_option_set, mi_option_t};

/// `mi_option_purge_delay` and `mi_option_minimal_purge_size` in `mimalloc.h`, which the crate does not name.
const PURGE_DELAY_MS: mi_option_t = 15;
const MINIMAL_PURGE_KIB: mi_option_t = 44;
const WATCH_INTERVAL: Duration = Duration::from_millis(5);

/// Call this before any thread starts.
pub fn suit_allocator_to(budget: ByteSize) {
    // SAFETY: the options exist, and no other thread can be reading them yet.
    let set = |option, value| unsafe { mi_option_set(option, value) };
    set(MINIMAL_PURGE_KIB, 64);
    if budget <= ByteSize::mib(256) {
        set(PURGE_DELAY_MS, if budget <= ByteSize::mib(192) { 0 } else { 10 });
        refuse_huge_pages();
    }
    #[expect(clippy::disallowed_methods, reason = "the handle is never dropped, so nothing is detached")]
    std::mem::forget(std::thread::Builder::new().spawn(move || watch(budget.as_u64())));
}

fn watch(budget: u64) {
    while let Some(resident) = resident_bytes() {
        if resident > budget / 2 {
            refuse_huge_pages();
        }
        collect_if_near(resident, budget);
        std::thread::sleep(WATCH_INTERVAL);
    }
}

/// Returns freed pages to the system, if a job that has `taken` so many bytes is near its budget.
pub fn collect_if_near(taken: u64, budget: u64) {
    if taken > budget - budget / 4 {
        // SAFETY: any thread may call it. It returns only pages that are free.
        unsafe { mi_collect(true) };
    }
}

/// Of this process.
pub fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB"))?;
    kib.parse().ok().map(|kib: u64| kib << 10)
}

fn refuse_huge_pages() {
    let (on, unused): (libc::c_ulong, libc::c_ulong) = (1, 0);
    // SAFETY: it takes no pointer, and changes only how later pages are backed.
    unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, on, unused, unused, unused) };
}
