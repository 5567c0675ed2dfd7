//! Overhand's shuffle in place of DataFusion's hash repartition.

mod equal;
mod exec;
mod hash;
mod held;
mod registered;
mod slot;
mod sort;

pub(crate) use equal::{give_equal_rows, is_volatile};
pub use exec::{ShuffleExec, record_write};
pub use hash::EngineHash;
pub use registered::{Registered, Shuffles};
pub(crate) use slot::Slot;
pub use sort::ShuffleSortExec;
