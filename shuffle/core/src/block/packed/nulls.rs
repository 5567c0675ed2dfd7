//! Which values of a page are null. Only the others are stored.
//!
//! ```text
//! | varint: nulls | ints, unless none or all are null |
//! ```
//!
//! Where nulls or values are under a sixteenth of the page, the ints are the positions of those
//! few. Otherwise they are 1 for each value and 0 for each null.

use overhand_sdk::Result;
use overhand_sdk::arrow::array::NullBufferBuilder;
use overhand_sdk::arrow::buffer::{BooleanBuffer, NullBuffer};

use super::cursor::{Cursor, out_of_range, write_varint};
use super::ints::{read_ints, write_ints};
use super::scatter::Arranged;

/// Whether the rare kind is the valid one, and how many there are. `None` if neither is rare.
fn rare_kind(count: usize, nulls: usize) -> Option<(bool, usize)> {
    let fewer = nulls.min(count - nulls);
    (fewer < count / 16).then_some((fewer != nulls, fewer))
}

/// Writes the next `count` flags of `valid`, and returns how many are set.
#[inline]
pub(super) fn write_nulls(valid: &mut Arranged, count: usize, out: &mut Vec<u8>) -> usize {
    let values = valid.sum(count);
    write_varint((count - values) as u64, out);
    if values == 0 || values == count {
        valid.skip(count);
    } else if let Some((rare_is_valid, rare)) = rare_kind(count, count - values) {
        let (mut positions, mut position) = (Vec::with_capacity(rare), 0_u16);
        valid.peek(count, |flag| {
            if (flag == 1) == rare_is_valid {
                positions.push(position);
            }
            position += 1;
        });
        valid.skip(count);
        write_ints(&positions, 0, out);
    } else {
        valid.write(count, out);
    }
    values
}

/// Appends `count` flags to `valid`, and returns how many are set.
#[inline]
pub(super) fn read_nulls(cursor: &mut Cursor, count: usize, valid: &mut NullBufferBuilder) -> Result<usize> {
    match cursor.count(count)? {
        0 => valid.append_n_non_nulls(count),
        nulls => {
            read_some_nulls(cursor, count, nulls, valid)?;
            return Ok(count - nulls);
        }
    }
    Ok(count)
}

fn read_some_nulls(
    cursor: &mut Cursor,
    count: usize,
    nulls: usize,
    valid: &mut NullBufferBuilder,
) -> Result<()> {
    let mut flags: Vec<u8> = Vec::new();
    if nulls == count {
        flags.resize(count, 0);
    } else if let Some((rare_is_valid, rare)) = rare_kind(count, nulls) {
        let mut positions: Vec<u32> = Vec::new();
        read_ints(cursor, rare, &mut positions)?;
        flags.resize(count, (!rare_is_valid).into());
        for position in positions {
            *flags.get_mut(position as usize).ok_or_else(out_of_range)? = rare_is_valid.into();
        }
    } else {
        read_ints(cursor, count, &mut flags)?;
    }
    let page = NullBuffer::new(BooleanBuffer::collect_bool(count, |at| flags[at] != 0));
    if page.null_count() != nulls {
        return Err(out_of_range());
    }
    valid.append_buffer(&page);
    Ok(())
}
