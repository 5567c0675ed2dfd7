//! Giving a staged file its place in the table, and seeing that it is there whole.

use std::time::Duration;

use object_store::ObjectStoreExt;
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{Error, ErrorKind, Result};

use crate::files::listing::file_at;
use crate::files::store_path::StorePath;
use crate::files::{StoredFile, Upload, background, local};

const MAX_COPIES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(2);
/// How long a copy may stay pending: this, and the time that it takes at a slow pace.
const MIN_PATIENCE: Duration = Duration::from_secs(10);
const SLOW_BYTES_PER_SECOND: u64 = 1 << 20;

fn gone(staged: &StorePath) -> Error {
    Error::new(ErrorKind::NotFound, "a staged file is gone, or not whole")
        .at(&staged.name)
        .with_hint("run the job again; if it stood still for long, give it more lease_seconds")
}

pub(super) async fn staged_file(staged: &StorePath, size: u64) -> Result<StoredFile> {
    file_at(staged).await?.filter(|file| file.size() == size).ok_or_else(|| gone(staged))
}

pub(super) async fn pour(file: &StoredFile, upload: &mut Upload) -> Result<()> {
    let mut pieces = file.stream(0..file.size());
    while let Some(bytes) = pieces.try_next().await? {
        upload.write(bytes).await?;
    }
    Ok(())
}

/// On a store, the staged file stays.
pub(super) async fn publish(
    staged: &StorePath,
    target: &StorePath,
    size: u64,
    max_copy_bytes: u64,
) -> Result<()> {
    if let Some((from, to)) = staged.local().zip(target.local()) {
        staged_file(staged, size).await?;
        return match local::in_folder_of(to, || std::fs::rename(from, to)) {
            Err(_) if !from.exists() => Err(gone(staged)),
            renamed => renamed.map_err(|error| target.failed_locally(error)),
        };
    }
    if size > max_copy_bytes {
        let (file, mut upload) =
            (staged_file(staged, size).await?, Upload::new(target.clone(), None)?.expecting(size));
        let poured = pour(&file, &mut upload).await;
        upload.finish_unless_failed(poured).await?;
        return target.must_have_size(size).await;
    }
    // S3 may answer a copy with 200 and an error in the body, and Azure may only have begun it.
    for copies in 0..MAX_COPIES {
        if copies > 1 {
            background::sleep(FIRST_PAUSE * 4_u32.pow(copies - 1)).await?;
        }
        match target.store.copy(&staged.path, &target.path).await {
            Err(object_store::Error::NotFound { .. }) => return Err(gone(staged)),
            copied => copied.map_err(|error| target.failed(error))?,
        }
        match target.head().await? {
            Some(found) if found.size == size => return Ok(()),
            Some(_) => return wait_until_whole(target, size).await,
            None => {}
        }
    }
    Err(not_copied(target))
}

async fn wait_until_whole(target: &StorePath, size: u64) -> Result<()> {
    let (mut left, mut pause) =
        (MIN_PATIENCE + Duration::from_secs(size / SLOW_BYTES_PER_SECOND), FIRST_PAUSE);
    while !left.is_zero() {
        background::sleep(pause).await?;
        (left, pause) = (left.saturating_sub(pause), MAX_PAUSE.min(pause * 2));
        match target.head().await? {
            Some(found) if found.size == size => return Ok(()),
            Some(_) => {}
            None => break,
        }
    }
    Err(not_copied(target))
}

fn not_copied(target: &StorePath) -> Error {
    Error::new(ErrorKind::Io, "the store accepted a copy to here, but did not complete it")
        .at(&target.name)
        .with_hint("run the job again, or set the option max_copy_bytes=0 to upload each file instead")
}
