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
use overhand_sdk::arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};

use super::cursor::{Cursor, out_of_range, write_varint};
use super::ints::{read_ints, write_ints};

/// Whether the rare kind is the valid one, and how many there are. `None` if neither is rare.
fn rare_kind(count: usize, nulls: usize) -> Option<(bool, usize)> {
    let fewer = nulls.min(count - nulls);
    (fewer < count / 16).then_some((fewer != nulls, fewer))
}

/// Writes the nulls of a page of `count` values, and returns how many are left.
#[inline]
pub(super) fn write_nulls(nulls: Option<&NullBuffer>, count: usize, out: &mut Vec<u8>) -> usize {
    let Some(nulls) = nulls else {
        out.push(0);
        return count;
    };
    write_varint(nulls.null_count() as u64, out);
    match rare_kind(count, nulls.null_count()) {
        _ if nulls.null_count() == count => {}
        Some((rare_is_valid, rare)) => {
            let bits = if rare_is_valid { nulls.inner().clone() } else { !nulls.inner() };
            let mut positions = Vec::with_capacity(rare);
            positions.extend(bits.set_indices().map(|row| row as u16));
            write_ints(&positions, 0, out);
        }
        None => {
            let flags_of = |word: u64| std::array::from_fn::<u8, 64, _>(|bit| (word >> bit) as u8 & 1);
            let flags: Vec<_> = nulls.inner().bit_chunks().iter_padded().map(flags_of).collect();
            write_ints(&flags.as_flattened()[..count], 0, out);
        }
    }
    count - nulls.null_count()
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
    if nulls == count {
        valid.append_n_nulls(count);
        return Ok(());
    }
    let page = NullBuffer::new(match rare_kind(count, nulls) {
        Some((rare_is_valid, rare)) => {
            let mut positions: Vec<u32> = Vec::new();
            read_ints(cursor, rare, &mut positions)?;
            let mut bytes = vec![if rare_is_valid { 0 } else { u8::MAX }; count.div_ceil(8)];
            for position in positions {
                *bytes.get_mut(position as usize / 8).ok_or_else(out_of_range)? ^= 1 << (position % 8);
            }
            BooleanBuffer::new(Buffer::from_vec(bytes), 0, count)
        }
        None => {
            let mut flags: Vec<u8> = Vec::new();
            read_ints(cursor, count, &mut flags)?;
            BooleanBuffer::collect_bool(count, |at| flags[at] != 0)
        }
    });
    if page.null_count() != nulls {
        return Err(out_of_range());
    }
    valid.append_buffer(&page);
    Ok(())
}
