//! From records to rows, for the blocks that the fast tokenizer gives up on.

use overhand_sdk::Error;
use overhand_sdk::csv::{Records, Syntax};

use super::dialect::Dialect;
use super::rows::{BadRow, RowFormat, Rows};
use crate::files::rejects::write_quoted;

/// Each takes far more memory than its text.
const MAX_BAD_ROWS: usize = 1000;

/// The whole rows at the start of `block`. The last one needs no line end if `is_last`.
pub(super) fn tokenize(block: &[u8], is_last: bool, row_format: RowFormat<'_>) -> Rows {
    let RowFormat { dialect, delimiter, width, .. } = row_format;
    let mut records = Records::new(block, is_last, dialect.syntax(delimiter));
    let (mut text, mut starts, mut places, mut bad) =
        (Vec::with_capacity(block.len()), vec![0], Vec::new(), Vec::new());
    // Padding can make a few bytes stand for very many fields.
    while (starts.len() <= block.len().max(width) + 1 || places.is_empty()) && bad.len() < MAX_BAD_ROWS {
        let (before, place) = (records.used as u32, records.next());
        // In a file of one column a blank line is a null.
        for _ in 0..if width == 1 && !dialect.skips_empty_rows { records.blank_lines } else { 0 } {
            text.push(b'\n');
            starts.push(text.len() as u32);
            places.push(before..before);
        }
        let Some(place) = place else { break };
        let (raw, place) = (&block[place.clone()], place.start as u32..place.end as u32);
        let (found, fault) = (records.fields, fault(&records, raw, dialect));
        if fault.is_none() && (dialect.skips_empty_rows || (found == 1 && width > 1)) && records.filled() == 0
        {
            continue;
        }
        if let Some(mut error) = fault.or_else(|| misfit(&records, row_format)) {
            let is_fatal = records.has_broken_quote && raw.iter().any(|byte| b"\r\n".contains(byte));
            // Only the first bad row, or a fatal one, can end up as the job's error.
            if let Some(option) = (bad.is_empty() || is_fatal)
                .then(|| cure(&block[place.start as usize..], is_last, row_format))
                .flatten()
            {
                error = error.with_hint(format!("set the option {option}"));
            }
            bad.push(BadRow { place, error, is_fatal });
            continue;
        }
        for (value, is_marked) in records.values().chain(std::iter::repeat((&[][..], false))).take(width) {
            match dialect.quote.filter(|_| is_marked) {
                Some(quote) => write_quoted(value, quote, &mut text),
                None => text.extend_from_slice(value),
            }
            text.push(b'\n');
            starts.push(text.len() as u32);
        }
        places.push(place);
    }
    Rows {
        text: text.into(),
        starts,
        has_carriage_returns: false,
        places: Some(places),
        bad,
        used: records.used,
    }
}

/// Why the latest record, whose bytes are `raw`, cannot be read, whatever its width.
pub(super) fn fault(records: &Records, raw: &[u8], dialect: &Dialect) -> Option<Error> {
    if records.has_broken_quote {
        return Some(
            Error::invalid_data("a quote is never closed, or text follows a closing quote").with_hint(
                "write a quote inside quotes as \"\", or set an option: escape=\\ if it is written \\\", \
             or quote=none if quotes are ordinary text here",
            ),
        );
    }
    simdutf8::basic::from_utf8(raw).is_err().then(|| {
        Error::invalid_data(format!("the text is not {}", dialect.text.encoding.name()))
            .with_hint("set the option encoding: a Western spreadsheet's is windows-1252")
    })
}

/// Why the latest record has not the table's fields.
fn misfit(records: &Records, RowFormat { dialect, width, spare, .. }: RowFormat) -> Option<Error> {
    let (found, columns) = (records.fields, width - spare);
    let is_regular = found == width && spare == 0;
    if is_regular
        || (records.filled() <= columns
            && (found == width || records.filled() == columns && found < width || dialect.pads))
    {
        return None;
    }
    let ragged = || Error::invalid_data(format!("the row has {found} fields, but the first has {width}"));
    Some(match found.cmp(&width) {
        std::cmp::Ordering::Equal => Error::invalid_data("the row has a value after the delimiter that ends the first rows")
            .with_hint("set the option trailing_delimiter=false if that is a column, or rejects=FILE to set bad rows aside"),
        _ if records.filled() <= columns => {
            ragged().with_hint("set an option: ragged=pad to fill short rows with nulls and drop empty fields at the end, or rejects=FILE to set bad rows aside")
        }
        _ => ragged().with_hint(
            "set an option: skip_lines=N for a title above the header, delimiter for another separator, or rejects=FILE to set bad rows aside",
        ),
    })
}

/// An option under which the record at the start of `text` is a sound row, or none at all.
fn cure(text: &[u8], is_last: bool, row_format: RowFormat) -> Option<&'static str> {
    let own = row_format.dialect.syntax(row_format.delimiter);
    if text.starts_with(b"#") {
        return Some("comment=# if such lines are comments, or rejects=FILE to set bad rows aside");
    }
    let others = [
        (Syntax { trims: true, ..own }, "trim=true, which allows spaces around quotes"),
        (
            Syntax { escape: Some(b'\\'), ..own },
            "escape=\\, which makes the next quote or delimiter ordinary text",
        ),
        (Syntax { quote: Some(b'\''), ..own }, "quote=' if that is this file's quote"),
        (
            Syntax { quote: None, ..own },
            "quote=none if quotes are ordinary text here; if not, close the quote",
        ),
    ];
    let fits = |syntax: Syntax| {
        let mut records = Records::new(text, is_last, syntax);
        records.next().is_some() && !records.has_broken_quote && records.fields == row_format.width
    };
    let is_opened =
        |quote: u8| text.iter().take_while(|byte| !b"\r\n".contains(byte)).any(|byte| *byte == quote);
    // A row that fits as it is has another fault.
    let helps = |(syntax, _): &(Syntax, _)| {
        fits(*syntax) && syntax.quote.is_none_or(|quote| Some(quote) == own.quote || is_opened(quote))
    };
    others.into_iter().filter(|_| !fits(own)).find(helps).map(|(_, option)| option)
}
