//! Tables of checkpoints, jobs and stages, for a terminal.

use crate::terminal::text;
use overhand_sdk::Result;

/// Rows of cells, with each column but the last as wide as its widest cell.
pub(crate) fn columns<const N: usize>(
    head: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    let rows: Vec<_> = std::iter::once(head.map(str::to_owned)).chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        format!("{}\n", cells.trim_end())
    };
    text(&rows.iter().map(line).collect::<String>())
}

/// In UTC, to the second.
pub(crate) fn moment(time: std::time::SystemTime) -> String {
    use std::fmt::Write;
    let mut text = String::new();
    write!(text, "{}", humantime::format_rfc3339_seconds(time)).map_or_else(|_| "?".to_owned(), |()| text)
}
