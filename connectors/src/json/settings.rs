//! The options for reading JSON.

use overhand_sdk::arrow::datatypes::TimeUnit;
use overhand_sdk::{Error, Options, Result};

use super::layout::Layout;
use crate::text;
use crate::text::parse::Reading;

pub(super) const READ_OPTIONS: &[&str] = &[
    "date_format",
    "epoch_unit",
    "text_columns",
    "duplicate_keys",
    "missing_keys",
    "infer_rows",
    "max_row_bytes",
    "layout",
    "encoding",
    "rejects",
    "split_bytes",
];
/// Those of them that are not about files.
pub(super) const RECORD_OPTIONS: &[&str] = READ_OPTIONS.split_at(5).0;

const DEFAULT_MAX_ROW_BYTES: usize = 16 << 20;

#[derive(Debug, Clone)]
pub(super) struct Settings {
    pub(super) text: text::settings::Settings,
    /// `None` finds it in each file.
    pub(super) layout: Option<Layout>,
    pub(super) epoch_unit: Option<TimeUnit>,
    /// Whether the last of two equal keys in an object counts. Otherwise that is a bad row.
    pub(super) takes_last_key: bool,
    /// Whether a given column may be absent from the sample without a word.
    pub(super) allows_missing_keys: bool,
}

fn choice<T: Copy>(options: &Options, key: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
    let Some(given) = options.get(key) else { return Ok(None) };
    let names = || Vec::from_iter(choices.iter().map(|(name, _)| *name)).join(" or ");
    let found = choices.iter().find(|(name, _)| *name == given);
    found
        .map(|(_, value)| Some(*value))
        .ok_or_else(|| Error::invalid_argument(format!("option `{key}` must be {}", names())))
}

impl Settings {
    pub(super) fn new(options: &Options) -> Result<Self> {
        use TimeUnit::{Microsecond, Millisecond, Nanosecond, Second};
        Ok(Self {
            text: text::settings::Settings::new(options, DEFAULT_MAX_ROW_BYTES)?,
            layout: choice(
                options,
                "layout",
                &[("lines", Layout::Lines), ("array", Layout::Array), ("objects", Layout::Objects)],
            )?,
            epoch_unit: choice(
                options,
                "epoch_unit",
                &[("s", Second), ("ms", Millisecond), ("us", Microsecond), ("ns", Nanosecond)],
            )?,
            takes_last_key: choice(options, "duplicate_keys", &[("error", false), ("last", true)])?
                .unwrap_or(false),
            allows_missing_keys: choice(options, "missing_keys", &[("warn", false), ("null", true)])?
                .unwrap_or(false),
        })
    }

    pub(super) fn usual_reading(&self, is_inferred: bool) -> Reading {
        Reading { is_json: true, epoch_unit: self.epoch_unit, ..Reading::usual(&self.text, is_inferred) }
    }
}
