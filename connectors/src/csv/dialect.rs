//! How a CSV file is written, as far as options say.

use overhand_sdk::csv::Syntax;
use overhand_sdk::{Error, Options, Result};

use crate::text::settings::Settings;
use crate::text::spelling::Numbers;

pub(super) const READ_OPTIONS: &[&str] = &[
    "delimiter",
    "quote",
    "escape",
    "comment",
    "header",
    "null",
    "skip_lines",
    "encoding",
    "decimal",
    "thousands",
    "date_format",
    "text_columns",
    "bytes",
    "trim",
    "trailing_delimiter",
    "ragged",
    "skip_empty_rows",
    "rejects",
    "infer_rows",
    "max_row_bytes",
    "split_bytes",
];
pub(super) const WRITE_OPTIONS: &[&str] = &["delimiter", "quote", "header", "null", "escape_formulas"];

const DEFAULT_MAX_ROW_BYTES: usize = 4 << 20;

#[derive(Debug, Clone)]
pub(super) struct Dialect {
    /// `None` finds it in each file.
    pub(super) delimiter: Option<u8>,
    /// `None` takes quotes as ordinary text.
    pub(super) quote: Option<u8>,
    /// What makes a quote, a delimiter, a line end or itself ordinary text.
    pub(super) escape: Option<u8>,
    /// What starts a line that is no row.
    pub(super) comment: Option<u8>,
    /// `None` expects a header, and refuses a first line that does not look like one.
    pub(super) header: Option<bool>,
    /// What stands for null, unquoted, beside an empty field.
    pub(super) null: String,
    /// `None` looks for a title above the header.
    pub(super) skip_lines: Option<usize>,
    pub(super) trims: bool,
    pub(super) pads: bool,
    pub(super) skips_empty_rows: bool,
    /// Whether a delimiter at the end of every line starts no column.
    pub(super) drops_trailing_delimiter: bool,
    /// Whether bytes are written in hex. `None` finds that in each column.
    pub(super) is_hex: Option<bool>,
    /// The columns of a given schema.
    pub(super) expected: Vec<String>,
    pub(super) text: Settings,
}

impl Dialect {
    pub(super) fn new(options: &Options) -> Result<Self> {
        let invalid = |why: &str| Error::invalid_argument(why);
        let quote = match options.get("quote") {
            Some("" | "none") => None,
            _ => Some(character(options, "quote")?.unwrap_or(b'"')),
        };
        let delimiter = character(options, "delimiter")?;
        if delimiter.is_some() && delimiter == quote {
            return Err(invalid("the options `delimiter` and `quote` must differ"));
        }
        let mut text = Settings::new(options, DEFAULT_MAX_ROW_BYTES)?;
        text.numbers = Numbers::of_marks(character(options, "decimal")?, character(options, "thousands")?)?;
        Ok(Self {
            delimiter,
            quote,
            escape: character(options, "escape")?.filter(|escape| Some(*escape) != quote),
            comment: character(options, "comment")?,
            header: options.parse("header")?,
            null: options.get("null").unwrap_or_default().to_owned(),
            skip_lines: options.parse("skip_lines")?,
            trims: options.parse("trim")?.unwrap_or(false),
            pads: match options.get("ragged") {
                None | Some("error") => false,
                Some("pad") => true,
                Some(_) => return Err(invalid("option `ragged` must be error or pad")),
            },
            skips_empty_rows: options.parse("skip_empty_rows")?.unwrap_or(false),
            drops_trailing_delimiter: options.parse("trailing_delimiter")?.unwrap_or(true),
            is_hex: match options.get("bytes") {
                None => None,
                Some(spelling @ ("hex" | "text")) => Some(spelling == "hex"),
                Some(_) => return Err(invalid("option `bytes` must be hex or text")),
            },
            expected: Vec::new(),
            text,
        })
    }

    pub(super) fn syntax(&self, delimiter: u8) -> Syntax {
        Syntax { delimiter, quote: self.quote, escape: self.escape, comment: self.comment, trims: self.trims }
    }

    pub(super) fn has_header(&self) -> bool {
        self.header != Some(false)
    }
}

fn character(options: &Options, key: &str) -> Result<Option<u8>> {
    match options.get(key).map(str::as_bytes) {
        None => Ok(None),
        Some(b"tab" | b"\\t") => Ok(Some(b'\t')),
        Some(b"space") => Ok(Some(b' ')),
        Some([byte]) if !b"\r\n".contains(byte) => Ok(Some(*byte)),
        Some(_) => Err(Error::invalid_argument(format!(
            "option `{key}` must be one ASCII character, `tab` or `space`"
        ))),
    }
}
