//! The tokenizer for regular text, which looks at 64 bytes at a time. It gives up on a block with
//! anything unusual in it, such as a blank line, a ragged row or a stray quote.

use bytes::Bytes;

use super::rows::{RowFormat, Rows};
use crate::text::masks::{LANES, positions, running_parity};

/// Every whole row of `block`, or `None` if the general tokenizer must read it.
pub(super) fn tokenize(block: &Bytes, row_format: RowFormat) -> Option<Rows> {
    if row_format.dialect.escape.is_some() || row_format.dialect.skips_empty_rows {
        return None;
    }
    let (mut starts, found) = find_fields(block, row_format.delimiter, row_format.dialect.quote)?;
    starts.truncate(found.lines.checked_mul(row_format.width).filter(|fields| *fields < starts.len())? + 1);
    // With as many line ends as rows, each in its place, no row can be ragged.
    let mut row_ends = starts.iter().step_by(row_format.width).skip(1);
    if !row_ends.all(|next| block[*next as usize - 1] == b'\n') {
        return None;
    }
    let used = *starts.last()? as usize;
    simdutf8::basic::from_utf8(&block[..used]).ok()?;
    let has_carriage_returns = found.has_carriage_returns;
    let rows = Rows { text: block.clone(), starts, has_carriage_returns, used, ..Rows::default() };
    let all = 0..rows.len(row_format.width);
    let any = |column: usize, test: &dyn Fn(&[u8]) -> bool| {
        let cells = rows.cells(row_format, column, all.clone());
        all.clone().any(|row| test(cells.raw(row).0))
    };
    let has_comment =
        row_format.dialect.comment.is_some_and(|mark| any(0, &|field| field.first() == Some(&mark)));
    let has_spare_value = (row_format.width - row_format.spare..row_format.width)
        .any(|column| any(column, &|field| !field.is_empty()));
    (!has_comment && !has_spare_value).then_some(rows)
}

#[derive(Default)]
struct Found {
    lines: usize,
    has_carriage_returns: bool,
}

#[multiversion::multiversion(targets("x86_64+avx2+bmi1+popcnt"))]
fn find_fields(block: &[u8], delimiter: u8, quote: Option<u8>) -> Option<(Vec<u32>, Found)> {
    let (whole, rest) = block.as_chunks::<LANES>();
    let mut last = [0; LANES];
    last[..rest.len()].copy_from_slice(rest);
    let (mut starts, mut len, mut found) = (vec![0_u32; block.len() / 4], 1, Found::default());
    // Each is about the byte before the chunk.
    let (mut was_inside, mut was_edge, mut was_closing, mut was_return) = (0_u64, 1, 0, 0);
    for (chunk, base) in whole.iter().chain([&last]).zip((0_u32..).step_by(LANES)) {
        let present = if base as usize + LANES <= block.len() { !0 } else { (1 << rest.len()) - 1 };
        let quotes = quote.map_or(0, |quote| positions(chunk, quote)) & present;
        let inside = running_parity(quotes) ^ was_inside.wrapping_neg();
        let (feeds, returns) = (positions(chunk, b'\n') & !inside, positions(chunk, b'\r') & !inside);
        let mut ends = (positions(chunk, delimiter) & !inside & present) | feeds;
        let (opening, closing) = (quotes & inside, quotes & !inside);
        let stray = (opening & !((ends | closing) << 1 | was_edge))
            | ((closing << 1 | was_closing) & !(ends | returns | opening))
            | ((returns << 1 | was_return) & !feeds);
        if stray & present != 0 {
            return None;
        }
        (was_inside, was_edge) = (inside >> 63, (ends | closing) >> 63);
        (was_closing, was_return) = (closing >> 63, returns >> 63);
        found.lines += feeds.count_ones() as usize;
        found.has_carriage_returns |= returns != 0;

        if starts.len() < len + LANES {
            starts.resize(2 * (len + LANES), 0);
        }
        let count = ends.count_ones() as usize;
        // Writing eight at a time spares a branch on each field.
        for eight in starts[len..len + LANES].as_chunks_mut::<8>().0.iter_mut().take(count.div_ceil(8)) {
            for start in eight {
                *start = base + ends.trailing_zeros() + 1;
                ends &= ends.wrapping_sub(1);
            }
        }
        len += count;
    }
    starts.truncate(len);
    Some((starts, found))
}
