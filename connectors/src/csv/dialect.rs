//! How a CSV file is punctuated.

use overhand_sdk::{Error, Options, Result};

const DELIMITERS: [u8; 4] = *b",;\t|";
const SNIFFED_LINES: usize = 20;
const DEFAULT_INFER_ROWS: usize = 20_000;

#[derive(Debug, Clone)]
pub(super) struct Dialect {
    /// `None` finds it in each file, and writes commas.
    pub(super) delimiter: Option<u8>,
    /// `None` takes quotes as ordinary text.
    pub(super) quote: Option<u8>,
    /// `None` expects a header, and refuses a first line that does not look like one.
    pub(super) header: Option<bool>,
    /// What stands for null, unquoted, beside an empty field.
    pub(super) null: String,
    pub(super) skip_lines: usize,
    pub(super) infer_rows: usize,
}

impl Dialect {
    pub(super) fn new(options: &Options) -> Result<Self> {
        let quote = match options.get("quote") {
            Some("" | "none") => None,
            _ => Some(character(options, "quote")?.unwrap_or(b'"')),
        };
        let delimiter = character(options, "delimiter")?;
        if delimiter.is_some() && delimiter == quote {
            return Err(Error::invalid_argument("the options `delimiter` and `quote` must differ"));
        }
        Ok(Self {
            delimiter,
            quote,
            header: options.parse("header")?,
            null: options.get("null").unwrap_or_default().to_owned(),
            skip_lines: options.parse("skip_lines")?.unwrap_or(0),
            infer_rows: match options.get("infer_rows") {
                Some("all") => usize::MAX,
                _ => options.parse("infer_rows")?.unwrap_or(DEFAULT_INFER_ROWS),
            },
        })
    }

    pub(super) fn has_header(&self) -> bool {
        self.header != Some(false)
    }

    /// The given delimiter, or the one that divides the first lines of `start` most evenly.
    pub(super) fn delimiter_of(&self, start: &[u8]) -> u8 {
        self.delimiter.unwrap_or_else(|| {
            let lines = self.count_delimiters(start);
            let evidence = |at: &usize| {
                let (first, last) =
                    (lines.first().map_or(0, |line| line[*at]), lines.last().map_or(0, |line| line[*at]));
                let all_have =
                    |lines: &[[usize; 4]], count| count > 0 && lines.iter().all(|line| line[*at] == count);
                // A title above the table has none. Choosing the table's makes that an error, not one column.
                let below_title = lines.len() > 2 && all_have(&lines[lines.len() / 2..], last);
                (all_have(&lines, first), first > 0, *at == 0 && first > 0, first, below_title)
            };
            // Of equals the last wins, so the comma goes last.
            DELIMITERS[(0..DELIMITERS.len()).rev().max_by_key(evidence).unwrap_or(0)]
        })
    }

    /// For each of the first lines, how often each candidate stands outside quotes.
    fn count_delimiters(&self, start: &[u8]) -> Vec<[usize; 4]> {
        let (mut lines, mut counts, mut is_quoted, mut is_blank) = (Vec::new(), [0; 4], false, true);
        for byte in start {
            is_quoted ^= Some(*byte) == self.quote;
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
}

fn character(options: &Options, key: &str) -> Result<Option<u8>> {
    match options.get(key).map(str::as_bytes) {
        None => Ok(None),
        Some(b"tab" | b"\\t") => Ok(Some(b'\t')),
        Some([byte]) if !b"\r\n".contains(byte) => Ok(Some(*byte)),
        Some(_) => {
            Err(Error::invalid_argument(format!("option `{key}` must be one ASCII character, or `tab`")))
        }
    }
}
