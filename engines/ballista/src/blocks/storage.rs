//! Copies of map output that outlive their executor, at `JOB/STAGE-FILE` in the shuffle storage.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use overhand_sdk::futures::FutureExt;
use overhand_sdk::{Folder, Registry, Result};
use overhand_shuffle::Place;

use super::ranges::ReadRange;
use crate::protocol::StorageFolder;

const UPLOAD_BYTES: u64 = 4 << 20;

fn name_of(job: &str, stage: u64, file: u64) -> String {
    format!("{job}/{stage}-{file}")
}

pub(crate) fn folder_in(storage: &StorageFolder, registry: &Registry) -> Result<Arc<dyn Folder>> {
    Place::new(&storage.0).open(registry)
}

pub(crate) async fn upload(
    storage: &dyn Folder,
    (job, stage, file): (&str, u64, u64),
    path: &Path,
) -> Result<()> {
    let (mut from, mut to) = (File::open(path)?, storage.create(&name_of(job, stage, file)).await?);
    loop {
        // A local folder never waits, and a cancelled task must not finish its copy.
        tokio::task::yield_now().await;
        let mut chunk = Vec::new();
        if from.by_ref().take(UPLOAD_BYTES).read_to_end(&mut chunk)? == 0 {
            return to.finish().await;
        }
        to.write(chunk.into()).await?;
    }
}

pub(super) fn ranges_in(storage: Arc<dyn Folder>, job: String, stage: u64) -> ReadRange {
    Arc::new(move |file, bytes| {
        let (storage, name) = (storage.clone(), name_of(&job, stage, file));
        async move { storage.read(&name, Some(bytes)).await }.boxed()
    })
}

/// Removes the files of `job`, or of all jobs, except those of the stage `kept`.
pub(crate) async fn remove_stored(
    storage: &StorageFolder,
    registry: &Registry,
    job: Option<&str>,
    kept: Option<u32>,
) -> Result<()> {
    let all = Place::new(&storage.0);
    let (folder, kept) = (
        job.map_or(all.clone(), |job| all.child(job)).open(registry)?,
        kept.map(|stage| format!("{stage}-")),
    );
    let names = folder.list().await?.into_iter().map(|(name, _)| name);
    folder
        .delete(&Vec::from_iter(
            names.filter(|name| kept.as_ref().is_none_or(|kept| !name.starts_with(kept))),
        ))
        .await
}
