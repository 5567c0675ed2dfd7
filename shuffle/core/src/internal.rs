//! What the storage and dataset crates of the same version build on. It is no public interface.

pub use crate::adaptive::shares_of_size;
pub use crate::block::{BLOCK_BYTES, Frame, Frames, Layout, check_ipc_schema, damaged};
pub use crate::cancel::{CancelOnDrop, Cancellation, cancelled};
pub use crate::combine::key_index::{KeyIndex, key_index};
pub use crate::generate::{Yield, generate};
pub use crate::keys::{KeyEncoder, canonical};
pub use crate::manager::choose_writer;
pub use crate::memory::{Lease, SharedReservation, may_hold};
pub use crate::normalize::{
    BATCH_BYTES, BATCH_ROWS, batch_of, batch_size, describe_columns, normalize_all, normalized_schema,
    restore_all, row_sizes,
};
pub use crate::reader::{Spiller, combine_and_sort, top_candidates, write_run};
pub use crate::scratch::{Scratch, io_error, unless_missing};
pub use crate::spill::{SpillFile, SpilledRun};
pub use crate::sync::lock;

pub mod packed {
    pub use crate::block::packed::{Cursor, Decoder, Stage, fsst, write_varint};
}
