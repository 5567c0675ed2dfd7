//! A store's failures, in words that are safe to print.

use overhand_sdk::Error;

pub(super) fn store_error(error: object_store::Error) -> Error {
    match error {
        object_store::Error::Precondition { .. } => changed(),
        object_store::Error::NotFound { .. } => Error::from_store(&error, Some("there is no such file")),
        _ => Error::from_store(&error, None),
    }
}

pub(super) fn changed() -> Error {
    Error::invalid_data("the file changed while it was being read")
        .with_hint("run the job again once nothing writes to it")
}
