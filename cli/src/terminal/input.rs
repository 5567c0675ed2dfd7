//! Standard input as a table. It goes to a file first, because finding a schema and sampling for a sort both read it
//! more than once.

use std::path::Path;

use overhand_sdk::{Error, Location, Result};
use tempfile::TempPath;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// A copy of standard input, which goes when this does.
#[derive(Debug)]
pub struct StandardInput(TempPath);

impl StandardInput {
    /// Whether `input` stands for it.
    pub fn is_named_by(input: &str) -> bool {
        ["-", "/dev/stdin"].contains(&input)
    }

    /// Copies all of it into `folder`.
    pub async fn keep(folder: &Path) -> Result<Self> {
        spool(folder).await.map(Self).map_err(|error| Error::from(error).at("keeping standard input"))
    }

    /// Where the copy is.
    pub fn location(&self) -> Location {
        Location::from(&*self.0)
    }

    /// Words `message` so that it speaks of standard input, not of its copy.
    pub fn reworded(&self, message: &str) -> String {
        message.replace(&*self.0.to_string_lossy(), "standard input")
    }

    /// The same for an error. One that does not speak of the copy keeps its cause.
    pub fn explain(&self, error: Error) -> Error {
        if self.reworded(&error.to_string()) == error.to_string() {
            return error;
        }
        let reworded = Error::new(error.kind(), self.reworded(error.message()));
        let reworded =
            error.hint().map(|hint| self.reworded(hint)).into_iter().fold(reworded, Error::with_hint);
        error.commit_outcome().into_iter().fold(reworded, Error::with_commit_outcome)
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
