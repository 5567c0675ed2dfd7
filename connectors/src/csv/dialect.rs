//! How a CSV file is written, as far as options say.

use encoding_rs::Encoding;
use overhand_sdk::{Error, Options, Result};

use super::spelling::Numbers;

pub(super) const READ_OPTIONS: &[&str] = &[
    "delimiter",
    "quote",
    "escape",
    "header",
    "null",
    "skip_lines",
    "encoding",
    "decimal",
    "thousands",
    "date_format",
    "trim",
    "ragged",
    "skip_empty_rows",
    "rejects",
    "infer_rows",
    "max_row_bytes",
    "split_bytes",
];
pub(super) const WRITE_OPTIONS: &[&str] = &["delimiter", "quote", "header", "null", "escape_formulas"];

const DEFAULT_INFER_ROWS: usize = 20_000;
const DEFAULT_MAX_ROW_BYTES: usize = 4 << 20;
/// Positions in a block are 32 bits wide, and a block may be twice its longest row.
const MOST_MAX_ROW_BYTES: usize = 512 << 20;
const DEFAULT_SPLIT_BYTES: u64 = 32 << 20;

#[derive(Debug, Clone)]
pub(super) struct Dialect {
    /// `None` finds it in each file.
    pub(super) delimiter: Option<u8>,
    /// `None` takes quotes as ordinary text.
    pub(super) quote: Option<u8>,
    /// What may stand before a quote inside quotes, beside another quote.
    pub(super) escape: Option<u8>,
    /// `None` expects a header, and refuses a first line that does not look like one.
    pub(super) header: Option<bool>,
    /// What stands for null, unquoted, beside an empty field.
    pub(super) null: String,
    pub(super) skip_lines: usize,
    /// A byte-order mark overrules it.
    pub(super) encoding: &'static Encoding,
    /// `None` finds the decimal mark in the sample.
    pub(super) numbers: Option<Numbers>,
    pub(super) date_format: Option<String>,
    pub(super) trims: bool,
    pub(super) pads: bool,
    pub(super) skips_empty_rows: bool,
    pub(super) infer_rows: usize,
    pub(super) max_row_bytes: usize,
    pub(super) split_bytes: u64,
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
        let encoding =
            Encoding::for_label_no_replacement(options.get("encoding").unwrap_or("utf-8").as_bytes());
        Ok(Self {
            delimiter,
            quote,
            escape: character(options, "escape")?.filter(|escape| Some(*escape) != quote),
            header: options.parse("header")?,
            null: options.get("null").unwrap_or_default().to_owned(),
            skip_lines: options.parse("skip_lines")?.unwrap_or(0),
            encoding: encoding.ok_or_else(|| {
                invalid("option `encoding` names none that is known")
                    .with_hint("use a name such as windows-1252, iso-8859-2, shift_jis, gbk or utf-16le")
            })?,
            numbers: Numbers::of_marks(character(options, "decimal")?, character(options, "thousands")?)?,
            date_format: options.get("date_format").map(str::to_owned),
            trims: options.parse("trim")?.unwrap_or(false),
            pads: match options.get("ragged") {
                None | Some("error") => false,
                Some("pad") => true,
                Some(_) => return Err(invalid("option `ragged` must be error or pad")),
            },
            skips_empty_rows: options.parse("skip_empty_rows")?.unwrap_or(false),
            infer_rows: match options.get("infer_rows") {
                Some("all") => usize::MAX,
                _ => options.parse("infer_rows")?.unwrap_or(DEFAULT_INFER_ROWS),
            },
            max_row_bytes: match options.parse("max_row_bytes")?.unwrap_or(DEFAULT_MAX_ROW_BYTES) {
                bytes @ 1..=MOST_MAX_ROW_BYTES => bytes,
                _ => return Err(invalid("option `max_row_bytes` must be from 1 to 536870912")),
            },
            split_bytes: options.parse("split_bytes")?.unwrap_or(DEFAULT_SPLIT_BYTES).max(1),
        })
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
