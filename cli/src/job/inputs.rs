//! The inputs as a source takes them. Standard input goes to a file first, because finding a
//! schema and sampling for a sort both read it more than once.

use std::path::Path;

use overhand_sdk::{Error, Input, Location, Result, parse_schema};
use tempfile::TempPath;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::arguments::InputArguments;

pub(crate) struct Inputs {
    input: Input,
    spooled: Option<TempPath>,
}

impl Inputs {
    pub(crate) async fn gather(arguments: &InputArguments, folder: &Path) -> Result<Self> {
        let schema = arguments.schema.as_deref().map(parse_schema).transpose()?;
        let spooled = match arguments.inputs.iter().any(|input| input == "-") {
            true => {
                Some(spool(folder).await.map_err(|error| Error::from(error).at("keeping standard input"))?)
            }
            false => None,
        };
        let mut locations = arguments.inputs.iter().map(|input| match &spooled {
            Some(path) if input == "-" => Location::from(&**path),
            _ => input.into(),
        });
        let mut input =
            Input::new(locations.next().ok_or_else(|| Error::invalid_argument("there is no input"))?);
        input.more_locations = locations.collect();
        input.format = arguments.format.clone();
        input.options = arguments.option.iter().cloned().collect();
        input.schema = schema;
        Ok(Self { input, spooled })
    }

    pub(crate) fn input(&self) -> Input {
        self.input.clone()
    }

    /// Words `message` so that it speaks of standard input, not of its copy.
    fn reworded(&self, message: String) -> String {
        self.spooled
            .iter()
            .fold(message, |message, path| message.replace(&*path.to_string_lossy(), "standard input"))
    }

    pub(crate) fn explain(&self, error: Error) -> Error {
        if self.spooled.is_none() {
            return error;
        }
        let reworded = Error::new(error.kind(), self.reworded(error.message().to_owned()));
        let reworded = error
            .hint()
            .map(|hint| self.reworded(hint.to_owned()))
            .into_iter()
            .fold(reworded, Error::with_hint);
        error.commit_outcome().into_iter().fold(reworded, Error::with_commit_outcome)
    }

    pub(crate) fn warn(&self, warnings: Vec<String>) {
        const SHOWN: usize = 10;
        let more = Some(warnings.len().saturating_sub(SHOWN)).filter(|more| *more > 0);
        for warning in warnings.into_iter().take(SHOWN).chain(more.map(|more| format!("and {more} more"))) {
            crate::terminal::note(&format!("warning: {}", self.reworded(warning)));
        }
    }
}

/// The copy's extension makes it CSV, unless it starts as Parquet, Arrow or JSON does.
async fn spool(folder: &Path) -> std::io::Result<TempPath> {
    let mut stdin = tokio::io::BufReader::with_capacity(1 << 20, tokio::io::stdin());
    let mut start = Vec::new();
    (&mut stdin).take(256).read_to_end(&mut start).await?;
    let suffix = match start.as_slice() {
        [b'P', b'A', b'R', b'1', 0x15, ..] => ".parquet",
        [0xFF, 0xFF, 0xFF, 0xFF, ..] | [b'A', b'R', b'R', b'O', b'W', b'1', 0, 0, ..] => ".arrow",
        text if starts_as_json(text) => ".json",
        _ => ".csv",
    };
    let (file, path) =
        tempfile::Builder::new().prefix("overhand-stdin-").suffix(suffix).tempfile_in(folder)?.into_parts();
    let mut file = tokio::fs::File::from_std(file);
    tokio::io::copy_buf(&mut start.as_slice().chain(stdin), &mut file).await?;
    file.flush().await?;
    Ok(path)
}

/// With the first key of an object, perhaps in an array.
fn starts_as_json(start: &[u8]) -> bool {
    let text = start.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(start).trim_ascii_start();
    let object = text.strip_prefix(b"[").unwrap_or(text).trim_ascii_start();
    object.strip_prefix(b"{").is_some_and(|keys| keys.trim_ascii_start().starts_with(b"\""))
}
