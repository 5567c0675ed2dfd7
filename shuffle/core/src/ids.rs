//! The numbers that name shuffles, map tasks and partitions.

use std::fmt;

macro_rules! id {
    ($($(#[$doc:meta])* $name:ident),*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

id! {
    /// One shuffle among those of a manager.
    ShuffleId,
    /// One map task of a shuffle, counted from 0.
    MapId,
    /// One partition of a shuffle's output, counted from 0.
    PartitionId
}
