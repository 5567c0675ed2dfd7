//! Blocks from a place that serves only ranges of files, at two requests or more for each.

use std::ops::Range;
use std::sync::Arc;

use overhand_sdk::bytes::Bytes;
use overhand_sdk::futures::future::BoxFuture;
use overhand_sdk::futures::stream::{self, BoxStream};
use overhand_sdk::futures::{StreamExt, TryStreamExt};
use overhand_sdk::{Error, Result};

use super::file::{entries_of, locate};
use super::pieces::{Block, MESSAGE_BYTES, Piece, Pieces, Wanted};

const REQUESTS_AT_ONCE: usize = 8;

/// Gives those bytes of the file of that id, as far as it reaches.
pub(super) type ReadRange = Arc<dyn Fn(u64, Range<u64>) -> BoxFuture<'static, Result<Bytes>> + Send + Sync>;

/// The rest of `wanted`.
pub(super) fn pieces_by_range(wanted: &Wanted, read: ReadRange) -> BoxStream<'static, Result<Pieces>> {
    let index = read.clone();
    let parts_of = move |(block, skip): (Block, u64)| {
        let entries = index(block.file, entries_of(block));
        async move {
            let (bytes, rows) = locate(block, &entries.await?)?;
            let first = bytes.start.saturating_add(skip).min(bytes.end);
            // An empty block has a part too.
            let starts = (first..bytes.end.max(first + 1)).step_by(MESSAGE_BYTES as usize);
            let part = move |start: u64| {
                let end = bytes.end.min(start + MESSAGE_BYTES);
                Ok::<_, Error>((block.file, start..end, (end == bytes.end).then_some(rows)))
            };
            Ok::<_, Error>(stream::iter(starts.map(part)))
        }
    };
    let fetch = move |(file, range, rows): (u64, Range<u64>, Option<u32>)| {
        let (len, bytes) = (range.end - range.start, (!range.is_empty()).then(|| read(file, range)));
        async move {
            let bytes = if let Some(bytes) = bytes { bytes.await? } else { Bytes::new() };
            match bytes.len() as u64 == len {
                true => Ok(Pieces { all: vec![Piece { bytes, rows }] }),
                false => Err(Error::invalid_data("a block is cut off")),
            }
        }
    };
    let blocks =
        wanted.blocks.clone().into_iter().rev().zip([wanted.skip].into_iter().chain(std::iter::repeat(0)));
    let parts = stream::iter(blocks).map(parts_of).buffered(REQUESTS_AT_ONCE).try_flatten();
    parts.map_ok(fetch).try_buffered(REQUESTS_AT_ONCE).boxed()
}
