//! What CSV and JSON share: values as text.
//!
//! | step | files |
//! | --- | --- |
//! | bytes to blocks of UTF-8 | `encoding`, `blocks`, `masks` |
//! | choosing types | `infer`, `digits`, `verdict` |
//! | text to values, and back | `spelling`, `quick`, `parse`, `format` |
//! | bad rows | `line` |

// Each format leaves some of this unused.
#![cfg_attr(not(all(feature = "csv", feature = "json")), allow(dead_code))]

pub(crate) mod blocks;
pub(crate) mod digits;
pub(crate) mod encoding;
pub(crate) mod format;
pub(crate) mod infer;
pub(crate) mod line;
pub(crate) mod masks;
pub(crate) mod parse;
pub(crate) mod quick;
pub(crate) mod settings;
pub(crate) mod spelling;
pub(crate) mod verdict;

use std::ops::Range;

use overhand_sdk::Estimate;

use crate::files::compression::Compression;
use crate::{FilePart, StoredFile};

/// The start of `text`, for a message.
pub(crate) fn excerpt(text: &str) -> String {
    const SHOWN: usize = 40;
    let escape = |own: char| if own.is_control() { own.escape_debug().to_string() } else { own.to_string() };
    text.chars().take(SHOWN).map(escape).chain(text.chars().nth(SHOWN).map(|_| "…".to_owned())).collect()
}

/// A part from each of `starts` to the next, or one for all of a file that has none.
pub(crate) fn parts_of(
    file: &StoredFile,
    starts: Option<Vec<u64>>,
    bytes_per_row: Option<f64>,
) -> Vec<FilePart> {
    /// About how many times smaller gzip and zstd make text.
    const USUAL_COMPRESSION: u64 = 4;
    let is_plain = starts.is_some() || Compression::of_name(file.name()).is_none();
    let part = |range: Range<u64>| {
        let (bytes, mut part) = (range.end - range.start, FilePart::new(range));
        part.statistics.bytes =
            Estimate::Estimated(if is_plain { bytes } else { bytes.saturating_mul(USUAL_COMPRESSION) });
        let rows = bytes_per_row.filter(|_| is_plain).map(|each| (bytes as f64 / each).round() as u64);
        part.statistics.rows = rows.map_or(Estimate::Unknown, Estimate::Estimated);
        part
    };
    starts.unwrap_or(vec![0, file.size()]).windows(2).map(|ends| part(ends[0]..ends[1])).collect()
}
