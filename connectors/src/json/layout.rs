//! How the rows of a file are laid out.

use jiter::Jiter;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Layout {
    /// An object on each line. A line that is not JSON spoils no other.
    Lines,
    /// An array of objects, or several in a row.
    Array,
    /// One object after another, with line breaks anywhere, as `jq` writes them.
    Objects,
}

impl Layout {
    /// Of the text that begins with `start`.
    pub(super) fn of(start: &[u8]) -> Self {
        let start = start.trim_ascii_start();
        let (mut json, line_end) = (Jiter::new(start).with_allow_inf_nan(), memchr::memchr(b'\n', start));
        let spans_lines = match (json.next_skip(), line_end) {
            (Ok(()), Some(end)) => end < json.current_index(),
            (Ok(()), None) => start[json.current_index()..].trim_ascii_start().starts_with(b"{"),
            // The first object is broken, or longer than `start`.
            (Err(_), end) => end.is_some_and(|end| {
                start[..end].trim_ascii_end().ends_with(b"{") || start[..end].trim_ascii_end().ends_with(b"[")
            }),
        };
        match start.first() {
            Some(b'[') => Self::Array,
            Some(b'{') if spans_lines => Self::Objects,
            _ => Self::Lines,
        }
    }
}
