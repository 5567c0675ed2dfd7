//! Checkpoints: partitions in a folder, which a manifest commits.

mod log;
mod manifest;
mod names;
mod sink;
mod statistics;
mod table;
mod write;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{
    DataSource, Error, ErrorKind, Folder, Input, Location, Options, Output, Registry, Result, ScanMetrics,
    Sink, Table, async_trait,
};

pub use manifest::Origin;
pub use table::table_of;
pub use write::Draft;

use crate::Place;
use manifest::{MANIFEST, Manifest};
use names::{generation_of, is_ours};

const DELETE_IT: &str = "delete the checkpoint, and compute it again";

/// What to say of an `error` in reading a part of `manifest`.
async fn explained(error: Error, folder: &dyn Folder, manifest: &Manifest) -> Error {
    match error.kind() {
        ErrorKind::NotFound => match log::standing(folder).await {
            Ok(Some(standing)) if standing.id != manifest.id => replaced(folder),
            Ok(None) => Error::new(
                ErrorKind::NotFound,
                format!("the checkpoint at {folder} was deleted after it was opened"),
            )
            .with_hint("run the job that writes it"),
            _ => error.with_hint(DELETE_IT),
        },
        ErrorKind::InvalidData => error.with_hint(DELETE_IT),
        _ => error,
    }
}

fn replaced(folder: &dyn Folder) -> Error {
    Error::invalid_data(format!("another write replaced the checkpoint at {folder} after it was opened"))
        .with_hint("open it again, and give jobs that run side by side a folder each")
}

/// Lists, verifies and deletes checkpoints. It is also the source and sink called `checkpoint`, which every
/// `Session` has.
#[derive(Debug, Clone)]
pub struct Checkpoints {
    registry: Registry,
    options: Vec<&'static str>,
}

/// What a folder holds of a checkpoint.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct CheckpointInfo {
    /// Its folder, with no secrets.
    pub location: String,
    /// When it was committed. `None` where no run has finished it, or it cannot be read.
    pub created: Option<SystemTime>,
    /// Its rows, once committed.
    pub rows: u64,
    /// Its partitions that have rows.
    pub parts: usize,
    /// The size of its files.
    pub bytes: u64,
    /// Why its manifest cannot be read.
    pub fault: Option<String>,
}

impl CheckpointInfo {
    fn of(folder: &dyn Folder, manifest: &Manifest) -> Self {
        let files = || manifest.parts.iter().map(|part| &part.file);
        Self {
            location: folder.to_string(),
            created: SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(manifest.created_unix_ms)),
            rows: files().fold(0, |rows, file| file.rows.saturating_add(rows)),
            parts: manifest.parts.len(),
            bytes: files().fold(0, |bytes, file| file.bytes.saturating_add(bytes)),
            fault: None,
        }
    }
}

impl Checkpoints {
    /// Reaches local folders, and the URLs that `registry` has stores for.
    pub fn new(registry: &Registry) -> Self {
        Self { options: registry.folder_options(), registry: registry.clone() }
    }

    async fn committed(&self, place: &Place) -> Result<(Arc<dyn Folder>, Arc<Manifest>)> {
        let folder = place.open(&self.registry)?;
        let manifest = log::standing(&*folder).await?.ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format!("there is no finished checkpoint at {folder}"))
                .with_hint("run the job that writes it")
        })?;
        Ok((folder, manifest))
    }

    /// The checkpoints in a folder and below it, finished or not.
    pub async fn list(&self, place: impl Into<Place>) -> Result<Vec<CheckpointInfo>> {
        let (place, mut found) = (place.into(), BTreeMap::<String, (usize, u64)>::new());
        for (path, bytes) in place.open(&self.registry)?.list().await? {
            let (within, name) = path.rsplit_once('/').unwrap_or(("", &path));
            if is_ours(name) {
                let (parts, total) = found.entry(within.to_owned()).or_default();
                (*parts, *total) = (*parts + usize::from(name.ends_with(names::DATA_ENDING)), *total + bytes);
            }
        }
        let mut infos = Vec::new();
        for (within, (parts, bytes)) in found {
            let folder = place.child(&within).open(&self.registry)?;
            let unfinished = CheckpointInfo {
                location: folder.to_string(),
                created: None,
                rows: 0,
                parts,
                bytes,
                fault: None,
            };
            infos.push(match log::standing(&*folder).await {
                Ok(Some(manifest)) => CheckpointInfo::of(&*folder, &manifest),
                Ok(None) => unfinished,
                Err(error) => CheckpointInfo { fault: Some(error.message().to_owned()), ..unfinished },
            });
        }
        Ok(infos)
    }

    /// Reads and decodes all of a checkpoint. The error names the first file that is missing or damaged.
    pub async fn verify(&self, place: impl Into<Place>) -> Result<CheckpointInfo> {
        let (folder, manifest) = self.committed(&place.into()).await?;
        let schema = table_of(folder.clone(), manifest.clone())?.schema();
        let all_columns = Vec::from_iter(0..schema.fields().len());
        for part in &manifest.parts {
            let batches = part.file.batches(&folder, &schema, &all_columns, &ScanMetrics::default())?;
            if let Err(error) = batches.try_for_each(async |_| Ok(())).await {
                return Err(explained(error, &*folder, &manifest).await);
            }
        }
        Ok(CheckpointInfo::of(&*folder, &manifest))
    }

    /// Deletes a checkpoint, whether whole, unfinished or damaged, and no other file. Returns whether
    /// there was one.
    pub async fn delete(&self, place: impl Into<Place>) -> Result<bool> {
        let folder = place.into().open(&self.registry)?;
        let names = folder.list().await?.into_iter().map(|(name, _)| name).filter(|name| is_ours(name));
        // What names the parts goes first, so that a death half-way leaves no checkpoint rather than a broken one.
        let (records, rest): (Vec<_>, Vec<_>) = names.partition(|name| generation_of(name).is_some());
        let (manifest, others): (Vec<_>, Vec<_>) = rest.into_iter().partition(|name| name == MANIFEST);
        for names in [&records, &manifest, &others] {
            folder.delete(names).await?;
        }
        Ok(records.len() + manifest.len() + others.len() > 0)
    }
}

#[async_trait]
impl DataSource for Checkpoints {
    fn name(&self) -> &str {
        "checkpoint"
    }

    fn read_options(&self) -> &[&str] {
        &self.options
    }

    fn write_options(&self) -> &[&str] {
        &self.options
    }

    async fn sink(&self, output: &Output) -> Result<Arc<dyn Sink>> {
        let place = Place { location: output.location.clone(), options: output.options.clone() };
        Ok(Arc::new(sink::CheckpointSink::new(place.open(&self.registry)?)))
    }

    async fn recognizes(&self, location: &Location, options: &Options) -> Result<bool> {
        // Whatever is wrong with the place, the sources that are asked next say it.
        let own = self.options.iter().filter_map(|key| Some((key, options.get(key)?))).collect();
        let place = Place { location: location.clone(), options: own };
        let Ok(folder) = place.open(&self.registry) else { return Ok(false) };
        Ok(folder.read(MANIFEST, None).await.is_ok())
    }

    async fn open(&self, input: &Input) -> Result<Table> {
        if !input.more_locations.is_empty() {
            return Err(Error::invalid_argument("checkpoints are opened one at a time"));
        }
        let place = Place { location: input.location.clone(), options: input.options.clone() };
        let (folder, manifest) = self.committed(&place).await?;
        table_of(folder, manifest)
    }
}

/// The time now, as manifests and event logs store it.
pub fn unix_ms() -> u64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}
