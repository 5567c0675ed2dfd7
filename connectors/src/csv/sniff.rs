//! Finding a file's delimiter, and whether one ends each line.

use overhand_sdk::csv::Records;

use super::dialect::Dialect;

pub(super) const DELIMITERS: [u8; 4] = *b",;\t|";
const SNIFFED_LINES: usize = 20;

/// The delimiter that divides the first lines of `start` most evenly.
pub(super) fn delimiter_of(start: &[u8], dialect: &Dialect) -> u8 {
    let lines = count_delimiters(start, dialect);
    let evidence = |at: &usize| {
        let (first, last) =
            (lines.first().map_or(0, |line| line[*at]), lines.last().map_or(0, |line| line[*at]));
        let all_have = |lines: &[[usize; 4]], count| count > 0 && lines.iter().all(|line| line[*at] == count);
        // A title above the table has none. Choosing the table's makes that an error, not one column.
        let below_title = lines.len() > 2 && all_have(&lines[lines.len() / 2..], last);
        // Commas that divide evenly beside another delimiter are decimal marks, or part of the text.
        let is_even = all_have(&lines, first);
        (
            is_even,
            is_even && *at > 0 && (*at < 3 || first >= lines[0][0]),
            first > 0,
            *at == 0 && first > 0,
            first,
            below_title,
        )
    };
    // Of equals the last wins, so the comma goes last.
    DELIMITERS[(0..DELIMITERS.len()).rev().max_by_key(evidence).unwrap_or(0)]
}

/// For each of the first lines, how often each candidate stands outside quotes.
fn count_delimiters(start: &[u8], dialect: &Dialect) -> Vec<[usize; 4]> {
    let (mut lines, mut counts, mut is_quoted, mut is_blank) = (Vec::new(), [0; 4], false, true);
    let (mut is_comment, mut is_escaped) = (false, false);
    for byte in start {
        is_comment = (is_comment || (is_blank && Some(*byte) == dialect.comment)) && !b"\r\n".contains(byte);
        if std::mem::take(&mut is_escaped) || is_comment {
            continue;
        }
        is_escaped = Some(*byte) == dialect.escape;
        is_quoted ^= Some(*byte) == dialect.quote;
        if is_quoted || !b"\r\n".contains(byte) {
            is_blank = false;
            DELIMITERS
                .iter()
                .zip(&mut counts)
                .for_each(|(own, count)| *count += usize::from(!is_quoted && own == byte));
        } else if !std::mem::replace(&mut is_blank, true) {
            lines.push(std::mem::take(&mut counts));
            if lines.len() == SNIFFED_LINES {
                break;
            }
        }
    }
    if lines.is_empty() { vec![counts] } else { lines }
}

/// The columns of a table and the fields of its rows, which differ where each line ends with a delimiter.
/// `records` has just read the first line.
pub(super) fn columns_and_fields(records: &mut Records, dialect: &Dialect) -> (usize, usize) {
    let (first, named) = (records.fields, records.filled());
    let columns = match dialect.has_header() {
        true => named,
        false if dialect.expected.is_empty() => named.max(first - 1),
        false => dialect.expected.len().clamp(named, first),
    };
    let is_expected = |number| dialect.has_header() && dialect.expected.contains(&format!("column_{number}"));
    if !dialect.drops_trailing_delimiter || columns == 0 || (columns + 1..=first).any(is_expected) {
        return (first, first);
    }
    let (mut fields, mut alike, mut others, mut plain) = (None, 0, 0, 0);
    while records.next().is_some() {
        let expected = *fields.get_or_insert(if dialect.has_header() { records.fields } else { first });
        if records.fields == expected && (records.filled() > columns || expected.max(first) == columns) {
            return (first, first);
        }
        alike += usize::from(records.fields == expected);
        others += usize::from(records.fields != expected);
        plain += usize::from(records.fields == columns);
    }
    // Where only the rows have it, one that lacks it shows that the others have a field too many. The last may be cut short.
    let fields = fields.unwrap_or(first);
    match alike >= others && fields >= columns && (first > columns || plain == 0 || (plain == 1 && alike > 2))
    {
        true => (columns, fields),
        false => (first, first),
    }
}
