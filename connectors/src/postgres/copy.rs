//! The rows of a binary COPY.
//!
//! ```text
//! signature (11) | flags (4) | length of an extension (4), and that
//! for each row:    fields (2) | for each field: its length (4), which is -1 for a null, and its bytes
//! -1 (2)
//! ```

use bytes::Bytes;
use overhand_sdk::{Error, Result};

/// With no flags and no extension.
pub(super) const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub(super) const TRAILER: &[u8] = b"\xff\xff";

type Column<'a> = Vec<Option<&'a [u8]>>;

/// The values of each of `width` columns, and the count of rows. The server sends a message for each row.
pub(super) fn columns_of(messages: &[Bytes], width: usize) -> Result<(Vec<Column<'_>>, usize)> {
    let mut columns = Vec::from_iter((0..width).map(|_| Vec::with_capacity(messages.len())));
    let rows = messages.iter().map(|message| message.strip_prefix(HEADER).unwrap_or(message));
    let mut count = 0;
    for row in rows.filter(|row| *row != TRAILER) {
        let malformed =
            || Error::invalid_data("the server sent a row of another shape than it was asked for");
        split_row(row, &mut columns).ok_or_else(malformed)?;
        count += 1;
    }
    Ok((columns, count))
}

fn split_row<'a>(row: &'a [u8], columns: &mut [Vec<Option<&'a [u8]>>]) -> Option<()> {
    let (fields, mut rest) = row.split_first_chunk()?;
    for column in columns.iter_mut() {
        let (length, after) = rest.split_first_chunk()?;
        let length = usize::try_from(i32::from_be_bytes(*length)).ok();
        let (value, after) = after.split_at_checked(length.unwrap_or(0))?;
        column.push(length.map(|_| value));
        rest = after;
    }
    (usize::from(u16::from_be_bytes(*fields)) == columns.len() && rest.is_empty()).then_some(())
}
