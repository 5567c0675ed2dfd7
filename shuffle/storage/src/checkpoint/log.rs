//! Putting the commits to one folder in order.
//!
//! Each commit has the next generation, and takes it by creating that generation's record, which only one writer
//! can do. The record holds the whole manifest, so nobody ever waits for a writer that has died: whoever comes next
//! copies the manifest to its usual name. The latest record stays, and so outranks a copy that arrives late.

use std::collections::HashSet;
use std::sync::Arc;

use overhand_sdk::{Error, ErrorKind, Folder, Result};
use serde::{Deserialize, Serialize};

use super::manifest::{MANIFEST, Manifest, encode_record, read_record, write_record};
use super::names::{commit_name, generation_of};

/// How often a step is tried that another writer, or a lost answer, can spoil.
const MAX_TRIES: usize = 4;

#[derive(Serialize, Deserialize)]
pub(super) struct CommitRecord {
    pub(super) manifest: Manifest,
    /// The id of the manifest before.
    pub(super) replaces: Option<u64>,
    /// Files that were there before this commit. Whoever wrote them has lost to it, so anyone may delete them.
    pub(super) outdated: Vec<String>,
}

/// What a writer has seen before it writes any file. It can commit only while that still holds.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Base {
    pub(super) generation: u64,
    pub(super) id: Option<u64>,
}

/// A folder at one moment.
pub(super) struct Snapshot {
    /// Listed before the manifest was read.
    pub(super) files: Vec<String>,
    pub(super) standing: Option<Arc<Manifest>>,
    generation: u64,
    /// False while only its commit record has the standing manifest.
    is_published: bool,
}

async fn names_in(folder: &dyn Folder) -> Result<Vec<String>> {
    Ok(folder.list().await?.into_iter().map(|(name, _)| name).collect())
}

impl Snapshot {
    pub(super) async fn take(folder: &dyn Folder) -> Result<Self> {
        let mut tries = 1;
        loop {
            match Self::of_files(folder, names_in(folder).await?).await {
                // A later commit has deleted the record that was listed.
                Err(error) if error.kind() == ErrorKind::NotFound && tries < MAX_TRIES => tries += 1,
                taken => return taken,
            }
        }
    }

    async fn of_files(folder: &dyn Folder, files: Vec<String>) -> Result<Self> {
        let recorded = files.iter().filter_map(|name| generation_of(name)).max().unwrap_or(0);
        let standing = Manifest::read(folder).await?;
        let published = standing.as_ref().map_or(0, |manifest| manifest.generation);
        let seen = Self { files, standing, generation: recorded.max(published), is_published: true };
        if recorded <= published {
            return Ok(seen);
        }
        let CommitRecord { manifest, replaces, .. } = read_record(folder, &commit_name(recorded)).await?;
        manifest.check_names(folder, &commit_name(recorded))?;
        // A release that knows no records leaves them behind when it replaces or deletes the checkpoint.
        let is_current = match &seen.standing {
            Some(standing) => published > 0 || replaces == Some(standing.id),
            None => replaces.is_none() && manifest.missing_part(&names_in(folder).await?).is_none(),
        };
        Ok(if is_current {
            Self { standing: Some(manifest.into()), is_published: false, ..seen }
        } else {
            seen
        })
    }

    /// A snapshot whose standing manifest has its usual name.
    pub(super) async fn published(folder: &dyn Folder) -> Result<Self> {
        let mut failure = None;
        for _ in 0..MAX_TRIES {
            // Looking again after the copy undoes one that has overwritten a later commit's.
            match Self::take(folder).await? {
                Self { standing: Some(manifest), is_published: false, .. } => {
                    failure = write_record(folder, MANIFEST, &*manifest).await.err();
                }
                published => return Ok(published),
            }
        }
        Err(failure.unwrap_or_else(|| kept_changing(folder)))
    }

    pub(super) fn base(&self) -> Base {
        Base { generation: self.generation, id: self.standing.as_ref().map(|manifest| manifest.id) }
    }

    /// The files that the standing checkpoint does not need.
    pub(super) fn others(&self) -> impl Iterator<Item = &String> {
        let parts = self.standing.iter().flat_map(|manifest| &manifest.parts);
        let needed: HashSet<&str> = parts.map(|part| &*part.file.name).chain([MANIFEST]).collect();
        let record = commit_name(self.generation);
        self.files.iter().filter(move |name| !needed.contains(name.as_str()) && **name != record)
    }
}

/// The checkpoint that a reader gets.
pub(super) async fn standing(folder: &dyn Folder) -> Result<Option<Arc<Manifest>>> {
    match Snapshot::take(folder).await {
        Ok(snapshot) => Ok(snapshot.standing),
        // A reader need not be allowed to list.
        Err(error) if error.kind() == ErrorKind::Io => Manifest::read(folder).await?.map(Some).ok_or(error),
        Err(error) => Err(error),
    }
}

/// Tries to take the record's generation, and returns what stands afterwards. After an error that is unknown.
pub(super) async fn commit(folder: &dyn Folder, record: &CommitRecord) -> Result<Snapshot> {
    let (generation, bytes) = (record.manifest.generation, encode_record(record)?);
    let mut failure = None;
    for _ in 0..MAX_TRIES {
        // The answer proves nothing: it may be lost, and a generation long past is free again.
        failure = folder.create_if_absent(&commit_name(generation), bytes.clone()).await.err();
        match Snapshot::published(folder).await {
            Ok(after) if after.generation >= generation => return Ok(after),
            Ok(_) => {}
            Err(error) => failure = Some(error),
        }
    }
    Err(failure.unwrap_or_else(|| kept_changing(folder)))
}

fn kept_changing(folder: &dyn Folder) -> Error {
    Error::new(ErrorKind::Io, format!("another write keeps changing the checkpoint at {folder}"))
        .with_hint("run the job again once nothing else writes there")
}
