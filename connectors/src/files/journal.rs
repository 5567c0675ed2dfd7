//! Making a commit of many files atomic for Overhand's readers.
//!
//! While a job moves its parts into a folder, a journal there lists files for readers to ignore:
//! first the new parts, and then, replaced in one step, the old ones. A job that dies at any moment
//! leaves a folder that reads as all the old rows or all the new.

use std::collections::HashSet;

use object_store::{ObjectMeta, ObjectStoreExt};
use overhand_sdk::{Error, JobId, Result};
use serde::{Deserialize, Serialize};

use super::place::Place;

const PREFIX: &str = "_overhand-commit-";
const SUFFIX: &str = ".json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Journal {
    version: u32,
    /// Paths within the journal's folder.
    #[serde(default)]
    ignore: Vec<String>,
}

pub(super) fn place_of(folder: &Place, job: JobId) -> Result<Place> {
    folder.child(&format!("{PREFIX}{job}{SUFFIX}"))
}

pub(super) fn is_journal(name: &str) -> bool {
    name.starts_with(PREFIX) && name.ends_with(SUFFIX)
}

pub(super) async fn write(journal: &Place, ignore: &[String]) -> Result<()> {
    let json = serde_json::to_vec(&Journal { version: VERSION, ignore: ignore.to_vec() })
        .map_err(Error::external)?;
    journal.put(json.into()).await
}

pub(super) async fn read(journal: &Place) -> Result<Vec<String>> {
    let json = async { journal.store.get(&journal.path).await?.bytes().await };
    let json = json.await.map_err(|error| journal.failed(error))?;
    match serde_json::from_slice::<Journal>(&json) {
        Ok(Journal { version: VERSION, ignore }) => Ok(ignore),
        Ok(Journal { version, .. }) => Err(Error::unsupported(format!("this journal has version {version}"))
            .with_hint("use a newer release of Overhand")),
        Err(why) => Err(Error::invalid_data(format!("this journal is damaged: {why}"))),
    }
    .map_err(|error| error.at(&journal.name))
}

/// The paths that the journals among a folder's `files` hide.
pub(super) async fn ignored(folder: &Place, files: &[ObjectMeta]) -> Result<HashSet<String>> {
    let mut ignored = HashSet::new();
    for name in files.iter().filter_map(|file| file.location.filename()).filter(|name| is_journal(name)) {
        ignored.extend(read(&folder.child(name)?).await?);
    }
    Ok(ignored)
}
