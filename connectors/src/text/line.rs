//! Putting the line on an error. A reader that starts in mid-file counts from there, and the lines
//! before it are counted only once something fails.

use std::fmt;

use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{Error, Result};

use crate::StoredFile;

/// The cause of an error whose message still lacks its line.
#[derive(Debug)]
pub(crate) struct AtLine(u64, Error);

impl fmt::Display for AtLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.1.fmt(f)
    }
}

impl std::error::Error for AtLine {}

impl AtLine {
    pub(crate) fn wrap(error: Error, line: u64) -> Error {
        Error::from_cause(error.kind(), Self(line, error))
    }
}

/// For a reader that began `lines_before` into its file.
pub(crate) fn name_line(error: Error, lines_before: u64) -> Error {
    let Some(AtLine(line, own)) = error.cause_as() else { return error };
    let named = Error::new(own.kind(), own.message()).at(format_args!("line {}", lines_before + line));
    own.hint().into_iter().fold(named, Error::with_hint)
}

/// For a reader that began at byte `start`.
pub(crate) async fn name_line_after(
    error: Error,
    file: &StoredFile,
    start: u64,
    line_end: u8,
) -> Result<Error> {
    if error.cause_as::<AtLine>().is_none() {
        return Ok(error);
    }
    let count =
        async |lines, chunk: bytes::Bytes| Ok(lines + memchr::memchr_iter(line_end, &chunk).count() as u64);
    Ok(name_line(error, file.stream(0..start).try_fold(0, count).await?))
}
