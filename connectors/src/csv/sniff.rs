//! Finding a file's delimiter.

const DELIMITERS: [u8; 4] = *b",;\t|";
const SNIFFED_LINES: usize = 20;

/// The delimiter that divides the first lines of `start` most evenly.
pub(super) fn delimiter_of(start: &[u8], quote: Option<u8>) -> u8 {
    let lines = count_delimiters(start, quote);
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
fn count_delimiters(start: &[u8], quote: Option<u8>) -> Vec<[usize; 4]> {
    let (mut lines, mut counts, mut is_quoted, mut is_blank) = (Vec::new(), [0; 4], false, true);
    for byte in start {
        is_quoted ^= Some(*byte) == quote;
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
