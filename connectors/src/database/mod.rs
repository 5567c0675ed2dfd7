//! What the database connectors share.
//!
//! | step | files |
//! | --- | --- |
//! | connecting | `address`, `tls`, `certificate`, `network` |
//! | from a server's values to batches | `columns`, `bad_rows`, `given` |
//! | from batches to a server's values | `cells`, `modes` |
//! | what PostgreSQL and MySQL have in common | `sql` |

// Each database leaves some of this unused.
#![cfg_attr(
    not(all(
        feature = "cassandra",
        feature = "mongodb",
        feature = "mysql",
        feature = "postgres",
        feature = "redis"
    )),
    allow(dead_code)
)]

pub(crate) mod address;
pub(crate) mod bad_rows;
pub(crate) mod cells;
mod certificate;
pub(crate) mod columns;
pub(crate) mod given;
pub(crate) mod modes;
pub(crate) mod network;
#[cfg(feature = "_sql")]
pub(crate) mod sql;
pub(crate) mod tls;

/// A batch is cut at whichever of these it reaches first.
pub(crate) const BATCH_ROWS: usize = 8192;
pub(crate) const BATCH_BYTES: usize = 4 << 20;

/// How many rows to ask for next, where a server counts a page in rows and memory is counted in bytes.
#[derive(Clone, Copy)]
pub(crate) struct PageSize(pub(crate) usize);

impl PageSize {
    /// Nothing is known of the rows yet.
    pub(crate) const FIRST: Self = Self(16);

    /// After a page of `rows` rows in `bytes`.
    pub(crate) fn after(self, rows: usize, bytes: usize) -> Self {
        Self((BATCH_BYTES / (bytes / rows.max(1)).max(1)).clamp(1, (self.0 * 8).min(BATCH_ROWS)))
    }
}

pub(crate) fn joined<T>(
    items: impl IntoIterator<Item = T>,
    separator: &str,
    each: impl Fn(T) -> String,
) -> String {
    items.into_iter().map(each).collect::<Vec<_>>().join(separator)
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    joined(bytes, "", |byte| format!("{byte:02x}"))
}
