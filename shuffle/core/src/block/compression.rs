//! How much time the packed serializer spends on making text small.

use std::fmt;
use std::str::FromStr;

use overhand_sdk::{Error, Result};

/// Whether a shuffle's writers favour speed or size. It matters only for text with many distinct values, since all
/// else is packed in the time that moving it takes. Readers need not know it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ShuffleCompression {
    /// In scratch folders, long texts stay as they are, unless they repeat themselves a lot. Elsewhere it is `Size`.
    #[default]
    Auto,
    /// Only codecs that run at about the speed of a copy.
    Speed,
    /// Whichever codec saves most. It is for bytes that cross a network or fill a slow disk.
    Size,
}

impl fmt::Display for ShuffleCompression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Auto => "auto",
            Self::Speed => "speed",
            Self::Size => "size",
        })
    }
}

impl FromStr for ShuffleCompression {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        [Self::Auto, Self::Speed, Self::Size]
            .into_iter()
            .find(|own| own.to_string().eq_ignore_ascii_case(name))
            .ok_or_else(|| {
                Error::invalid_argument(format!("a shuffle cannot favour `{name}`"))
                    .with_hint("choose auto, speed or size")
            })
    }
}
