//! Bringing the columns of many files, and of a given schema, together.

// Each format leaves some of this unused.
#![cfg_attr(
    not(all(feature = "csv", feature = "ipc", feature = "json", feature = "parquet")),
    allow(dead_code)
)]

pub(crate) mod convert;
pub(crate) mod merge;
pub(crate) mod metadata;
pub(crate) mod names;
#[cfg(any(feature = "ipc", feature = "parquet"))]
pub(crate) mod stored;
