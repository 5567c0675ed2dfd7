//! Arrow's and Parquet's decoders panic on some damaged files, where an error is due.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use overhand_sdk::{Error, Result};

thread_local! {
    static IS_GUARDED: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn damaged(what: &str) -> Error {
    Error::invalid_data(format!("the file is damaged: {what}")).with_hint("get it again from where it came")
}

/// Turns a panic in `decode` into an error. It is not printed, and every other panic still is.
pub(crate) fn guarded<T>(decode: impl FnOnce() -> Result<T>) -> Result<T> {
    static QUIET: Once = Once::new();
    if !std::thread::panicking() {
        QUIET.call_once(|| {
            let report = panic::take_hook();
            panic::set_hook(Box::new(move |panic| {
                if !IS_GUARDED.get() {
                    report(panic);
                }
            }));
        });
    }
    let was_guarded = IS_GUARDED.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(decode));
    IS_GUARDED.set(was_guarded);
    outcome.unwrap_or_else(|_| Err(damaged("its parts do not fit together")))
}
