//! The journals of release 0.1.0, which had no commit log.
//!
//! While it moved parts into a folder, a journal there listed files for readers to ignore: first the new
//! parts, and then, replaced in one step, the old ones.

use overhand_sdk::{Error, Result};
use serde::Deserialize;

use crate::files::store_path::StorePath;

const PREFIX: &str = "_overhand-commit-";
const SUFFIX: &str = ".json";
const VERSION: u32 = 1;

#[derive(Deserialize)]
struct Journal {
    version: u32,
    #[serde(default)]
    ignore: Vec<String>,
}

pub(in crate::files) fn is_journal(name: &str) -> bool {
    name.starts_with(PREFIX) && name.ends_with(SUFFIX)
}

/// Whether `name` is what a local write of a journal or of `_SUCCESS` left, if it was killed half-way.
pub(in crate::files) fn is_unfinished(name: &str) -> bool {
    name.rsplit_once('#').is_some_and(|(whole, number)| {
        (whole == "_SUCCESS" || is_journal(whole)) && number.parse::<u32>().is_ok()
    })
}

/// The paths that it hides, within its folder. `None` if it is gone.
pub(in crate::files) async fn read(journal: &StorePath) -> Result<Option<Vec<String>>> {
    let Some(json) = journal.get().await? else { return Ok(None) };
    match serde_json::from_slice::<Journal>(&json) {
        Ok(Journal { version: VERSION, ignore }) => Ok(Some(ignore)),
        Ok(Journal { version, .. }) => Err(Error::unsupported(format!("this journal has version {version}"))
            .with_hint("use a newer release of Overhand")),
        Err(why) => Err(Error::invalid_data(format!("this journal is damaged: {why}"))),
    }
    .map_err(|error| error.at(&journal.name))
}
