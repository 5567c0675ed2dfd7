//! DataFusion's own file formats, written through our commit.

mod encoder;
mod format;
mod published;
mod sink;
mod spelling;
mod stores;

pub use encoder::Encoding;
pub use format::{CopyFormat, CopyLayout};
pub(crate) use stores::{is_plain_disk, registered_store};
