//! Moving staged files into place, so that a death at any moment leaves all old rows or all new.

use std::collections::BTreeSet;

use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::{Error, ErrorKind, Result, SaveMode, WriteJob};

use super::writer::{Staged, staged_name};
use super::{FileSink, PART_PREFIX};
use crate::files::listing::{Listing, file_at};
use crate::files::place::{Place, folders_of, last_name};
use crate::files::{FILES_AT_ONCE, StoredFile, Upload, journal};

async fn staged_file(place: &Place) -> Result<StoredFile> {
    file_at(place)
        .await?
        .ok_or_else(|| Error::new(ErrorKind::NotFound, "a staged part is gone").at(&place.name))
}

impl FileSink {
    /// Each staged file, and the path within the target that it is to have.
    fn moves(&self, job: &WriteJob, tasks: &[Staged]) -> Result<Vec<(Place, String)>> {
        let extension = self.settings.format.extensions().first().unwrap_or(&"data");
        let suffix = self.settings.compression.map_or("", |compression| compression.suffix());
        let (staging, mut moves) = (self.staging(job)?, Vec::new());
        for Staged { task, folders } in tasks {
            for (number, folder) in folders.iter().enumerate() {
                // `_` sorts after `.`, so a task's files list in the order written.
                let later = if number == 0 { String::new() } else { format!("_{number:06}") };
                let name =
                    format!("{PART_PREFIX}{:05}-{}{later}.{extension}{suffix}", task.partition, job.id);
                moves.push((staging.child(&staged_name(*task, number))?, format!("{folder}{name}")));
            }
        }
        Ok(moves)
    }

    pub(super) async fn commit_file(&self, job: &WriteJob, tasks: &[Staged]) -> Result<()> {
        let (parts, settings) = (self.moves(job, tasks)?, &self.settings);
        let whole = match parts.as_slice() {
            [(only, _)] if settings.compression.is_none() => only.clone(),
            _ => {
                let files = stream::iter(0..parts.len()).map(|at| staged_file(&parts[at].0));
                let files: Vec<_> = files.buffered(FILES_AT_ONCE).try_collect().await?;
                let is_local = self.target.local().is_some();
                let whole = if is_local { self.staging(job)?.child("whole")? } else { self.target.clone() };
                let mut upload = Upload::new(whole.clone(), settings.compression)?;
                let joined = settings.format.join(&files, &settings.options, &job.schema, &mut upload).await;
                upload.finish_unless_failed(joined).await?;
                if !is_local {
                    return Ok(());
                }
                whole
            }
        };
        if let Some((old, new)) = self.target.local().and_then(|path| path.metadata().ok()).zip(whole.local())
        {
            whole.sync()?;
            std::fs::set_permissions(new, old.permissions())
                .map_err(|error| self.target.failed_locally(error))?;
        }
        whole.rename_to(&self.target).await
    }

    pub(super) async fn commit_folder(
        &self,
        job: &WriteJob,
        tasks: &[Staged],
        before: Listing,
    ) -> Result<()> {
        let (staged, paths): (Vec<Place>, Vec<String>) = self.moves(job, tasks)?.into_iter().unzip();
        // Journals go last, because the files that they hide would show without them.
        let (mut outdated, mut old_journals) = (Vec::new(), Vec::new());
        if job.mode != SaveMode::Append {
            (old_journals, outdated) =
                before.leftovers.into_iter().partition(|path| journal::is_journal(last_name(path)));
            outdated.extend(before.files.into_iter().map(|(path, _)| path));
        } else if let Some(((path, version), new)) = before.files.first().zip(staged.first()) {
            let old = StoredFile::new(self.target.child(path)?, version.clone());
            self.check_columns(old, staged_file(new).await?).await?;
        }

        let journal = journal::place_of(&self.target, job.id)?;
        // Syncing is slow, and only an overwrite has rows to lose.
        let sync =
            |places: &[Place]| places.iter().filter(|_| !outdated.is_empty()).try_for_each(Place::sync);
        let record = async |ignored: &[String]| {
            journal::write(&journal, ignored).await?;
            sync(&[journal.clone(), self.target.clone()])
        };
        sync(&staged)?;
        record(&paths).await?;
        let (staged, paths) = (&staged, &paths);
        let renames = stream::iter(0..paths.len())
            .map(|at| async move { staged[at].rename_to(&self.target.child(&paths[at])?).await });
        // Every rename ends before a failure is acted on, or one could land after the clean-up.
        renames
            .buffer_unordered(FILES_AT_ONCE)
            .collect::<Vec<_>>()
            .await
            .into_iter()
            .collect::<Result<()>>()?;
        let folders: BTreeSet<&str> = paths.iter().flat_map(|path| folders_of(path)).chain([""]).collect();
        sync(&folders.into_iter().map(|path| self.target.child(path)).collect::<Result<Vec<_>>>()?)?;

        record(&outdated).await?;
        self.target.delete_within(&outdated).await?;
        self.target.delete_within(&old_journals).await?;
        self.target.child("_SUCCESS")?.put(Default::default()).await?;
        self.target.delete_within(&[journal.file_name().to_owned()]).await
    }

    /// Removes what a failed commit's journal hides: the new parts, or the old ones if it got that far.
    pub(super) async fn settle(&self, job: &WriteJob) -> Result<()> {
        let journal = journal::place_of(&self.target, job.id)?;
        if self.is_one_file || file_at(&journal).await?.is_none() {
            return Ok(());
        }
        self.target.delete_within(&journal::read(&journal).await?).await?;
        self.target.delete_within(&[journal.file_name().to_owned()]).await
    }
}
