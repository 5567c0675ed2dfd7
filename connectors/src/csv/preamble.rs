//! Finding a title, comments or lines of `key: value` above the header.

use overhand_sdk::csv::{Records, Syntax};

use super::dialect::Dialect;
use super::header::is_like_value;
use super::sniff::DELIMITERS;

const MAX_PREAMBLE_LINES: usize = 50;
const SNIFFED_LINES: usize = 2 * MAX_PREAMBLE_LINES + 10;

struct Line {
    start: usize,
    cells: Vec<String>,
    /// The cells up to the last that has anything.
    filled: usize,
    follows_blank: bool,
}

impl Line {
    fn is_comment(&self) -> bool {
        self.cells[0].starts_with('#')
    }

    fn is_pair(&self) -> bool {
        self.cells[0].contains(": ") || self.cells[0].trim_end().ends_with(':')
    }
}

/// Where the header starts and its delimiter, if lines stand above it that cannot be rows of the table.
/// `likely` is the delimiter that suits the lines as they are.
pub(super) fn find(
    block: &[u8],
    is_last: bool,
    dialect: &Dialect,
    likely: u8,
    is_certain: bool,
) -> Option<(usize, u8)> {
    let own = lines(block, is_last, dialect.syntax(likely), 3);
    let first = own.first()?;
    let is_regular = own.iter().all(|line| line.cells.len() == first.cells.len() && !line.follows_blank)
        && first.filled > 1
        && !first.is_comment()
        && !first.is_pair();
    let is_expected = first.cells.iter().any(|cell| dialect.expected.iter().any(|name| name == cell.trim()));
    if !dialect.has_header()
        || dialect.skip_lines.is_some()
        || is_expected
        || (is_regular && !has_blank_line(block))
    {
        return None;
    }
    let found = |delimiter: u8| {
        let lines = lines(block, is_last, dialect.syntax(delimiter), SNIFFED_LINES);
        let at = header_of(&lines, dialect.header == Some(true))?;
        // As among whole files, the comma is the one that may be part of a value.
        Some((
            (at == 0 && delimiter == likely, lines[at].cells.len(), delimiter != b','),
            lines[at].start,
            delimiter,
        ))
    };
    let candidates = if is_certain { vec![likely] } else { DELIMITERS.to_vec() };
    let ((is_first, ..), start, delimiter) = candidates.into_iter().filter_map(found).max()?;
    (!is_first && start > first.start).then_some((start, delimiter))
}

fn has_blank_line(block: &[u8]) -> bool {
    block
        .split(|byte| *byte == b'\n')
        .take(MAX_PREAMBLE_LINES)
        .any(|line| line.iter().all(|byte| b",;\t|\r".contains(byte)))
}

fn lines(block: &[u8], is_last: bool, syntax: Syntax, count: usize) -> Vec<Line> {
    let mut records = Records::new(block, is_last, syntax);
    let line = || {
        let start = records.next()?.start;
        Some(Line {
            start,
            cells: records.texts(),
            filled: records.filled(),
            follows_blank: records.blank_lines > 0,
        })
    };
    std::iter::from_fn(line).take(count).collect()
}

/// Which line is the header of a regular table of several columns, if only one can be.
fn header_of(lines: &[Line], is_header_certain: bool) -> Option<usize> {
    let widths = || lines[lines.len() / 2..].iter().map(|line| line.cells.len());
    let width = widths()
        .max_by_key(|width| widths().filter(|own| own == width).count())
        .filter(|width| *width > 1)?;
    let is_note = |line: &Line| match line.cells.len() == width {
        true => !is_header_certain && (line.filled <= 1 || line.is_pair() || line.cells[0].starts_with("# ")),
        false => line.filled <= 1 || line.is_pair() || line.is_comment(),
    };
    // Whatever is set apart by an empty line, and is narrower than the table, is no part of it.
    let is_set_apart = |at: &usize| {
        let is_narrow = |line: &Line| {
            is_note(line)
                || (line.filled < lines[*at].filled && !is_header_certain)
                || line.cells.len() < width - 1
        };
        (lines[*at].follows_blank || lines[at - 1].filled == 0)
            && lines[*at].cells.len() == width
            && lines[..*at].iter().all(is_narrow)
    };
    let apart = (1..lines.len().min(MAX_PREAMBLE_LINES)).find(|at| is_set_apart(at) && !is_note(&lines[*at]));
    let at = apart.or_else(|| lines.iter().take(MAX_PREAMBLE_LINES).position(|line| !is_note(line)))?;
    let (above, header, rows) = (&lines[..at], &lines[at], &lines[at + 1..]);
    let regular = rows.iter().filter(|row| row.cells.len() == width);
    if header.cells.len() != width || 10 * regular.clone().count() < 9 * rows.len().max(1) {
        return None;
    }
    let is_name_over_values = |column: usize| {
        let mut values =
            regular.clone().map(|row| row.cells[column].trim()).filter(|cell| !cell.is_empty()).peekable();
        !is_like_value(&header.cells[column]) && values.peek().is_some() && values.all(is_like_value)
    };
    // With nothing but text, `name` above `Smith, John` could be one column whose commas lack their quotes.
    let is_prose = header.cells[1..].iter().all(|cell| cell.starts_with(' '));
    let is_plainly_a_note = |line: &Line| {
        line.cells.len() != width
            && (line.is_comment() || line.is_pair() || line.cells[0].trim().contains(' '))
    };
    let is_plain = !header.cells.iter().any(|cell| is_like_value(cell))
        && (apart.is_some() || (!is_prose && above.iter().all(is_plainly_a_note)));
    let has_periods = !is_like_value(&header.cells[0])
        && header.cells[1..].iter().all(|cell| crate::text::infer::is_year(cell.trim()));
    (at == 0 || is_plain || has_periods || (0..width).any(is_name_over_values)).then_some(at)
}
