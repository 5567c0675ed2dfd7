//! Map output between processes. A *block* is one map's rows for one partition.
//!
//! | step | file |
//! | --- | --- |
//! | a map's file and its index | `file` |
//! | reading many blocks into one answer | `pieces` |
//! | asking their executor, or else the shuffle storage | `fetch`, `ranges`, `storage` |
//! | verifying and decoding them | `decode` |

mod decode;
mod fetch;
mod file;
mod pieces;
mod ranges;
mod storage;

pub(crate) use decode::{Lost, rows_of};
pub(crate) use fetch::{FETCH, Fetcher, Fetching, Share};
pub(crate) use file::{MapFile, folder_of_job};
pub(crate) use pieces::{Block, Wanted};
pub(crate) use storage::{folder_in, remove_stored, upload};
