//! The options that CSV and JSON both take.

use chrono::format::{Fixed, Item, StrftimeItems};
use encoding_rs::Encoding;
use overhand_sdk::{Error, Options, Result};

use super::spelling::Numbers;

const DEFAULT_INFER_ROWS: usize = 20_000;
/// Many files share the sample, but each gives at least this many rows.
const MIN_SAMPLE_ROWS: usize = 100;
/// Positions in a block are 32 bits wide, and a block may be twice its longest row.
const MAX_ROW_BYTES: usize = 512 << 20;
const DEFAULT_SPLIT_BYTES: u64 = 32 << 20;
/// Each split costs a search, so those of a very large file are larger.
const MAX_SPLITS: u64 = 4096;

#[derive(Debug, Clone)]
pub(crate) struct Settings {
    /// A byte-order mark overrules it.
    pub(crate) encoding: &'static Encoding,
    /// `None` finds the marks in each column.
    pub(crate) numbers: Option<Numbers>,
    pub(crate) date_format: Option<String>,
    /// The columns to read as text, whatever they look like. `*` stands for all.
    pub(crate) text_columns: Vec<String>,
    pub(crate) infer_rows: usize,
    pub(crate) max_row_bytes: usize,
    split_bytes: u64,
}

impl Settings {
    pub(crate) fn new(options: &Options, usual_max_row_bytes: usize) -> Result<Self> {
        let encoding =
            Encoding::for_label_no_replacement(options.get("encoding").unwrap_or("utf-8").as_bytes());
        let names = options.get("text_columns").into_iter().flat_map(|names| names.split(','));
        Ok(Self {
            encoding: encoding.ok_or_else(|| {
                Error::invalid_argument("option `encoding` names none that is known")
                    .with_hint("use a name such as windows-1252, iso-8859-2, shift_jis, gbk or utf-16le")
            })?,
            numbers: None,
            date_format: options.get("date_format").map(checked_date_format).transpose()?,
            text_columns: names.map(|name| name.trim().to_owned()).collect(),
            infer_rows: match options.get("infer_rows") {
                Some("all") => usize::MAX,
                _ => options
                    .parse("infer_rows")
                    .map_err(|error| error.with_hint("or give `all`"))?
                    .unwrap_or(DEFAULT_INFER_ROWS),
            },
            max_row_bytes: match options.parse("max_row_bytes")?.unwrap_or(usual_max_row_bytes) {
                bytes @ 1..=MAX_ROW_BYTES => bytes,
                _ => {
                    return Err(Error::invalid_argument(format!(
                        "option `max_row_bytes` must be from 1 to {MAX_ROW_BYTES}"
                    )));
                }
            },
            split_bytes: options.parse("split_bytes")?.unwrap_or(DEFAULT_SPLIT_BYTES).max(1),
        })
    }

    /// How many rows of each of so many files are sampled.
    pub(crate) fn sample_rows(&self, files: usize) -> usize {
        (self.infer_rows / files.max(1)).max(MIN_SAMPLE_ROWS)
    }

    pub(crate) fn splits_for(&self, bytes: u64) -> u64 {
        bytes.div_ceil(self.split_bytes).min(MAX_SPLITS)
    }

    pub(crate) fn is_text_column(&self, name: &str) -> bool {
        self.text_columns.iter().any(|own| own == name || own == "*")
    }

    /// Refuses a name in `text_columns` that is not `known`.
    pub(crate) fn check_text_columns<'a>(&self, known: impl Iterator<Item = &'a str> + Clone) -> Result<()> {
        match self.text_columns.iter().find(|name| *name != "*" && !known.clone().any(|own| own == *name)) {
            Some(name) => Err(overhand_sdk::unknown_name("column", name, known).at("option `text_columns`")),
            None => Ok(()),
        }
    }
}

fn checked_date_format(format: &str) -> Result<String> {
    let why = match StrftimeItems::new(format).parse() {
        // chrono would skip the name, and the time would be taken for local.
        Ok(items) if items.contains(&Item::Fixed(Fixed::TimezoneName)) => {
            "cannot have %Z: leave it out, and a zone after the time is read"
        }
        Ok(_) if format.contains('%') => return Ok(format.to_owned()),
        _ => "is no format",
    };
    Err(Error::invalid_argument(format!("option `date_format` {why}"))
        .with_hint("write it as %d/%m/%Y or %d/%m/%Y %H:%M"))
}
