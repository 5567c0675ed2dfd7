//! Ending a job for good, and clearing what it leaves: one's own, and those of dead writers.

use std::collections::HashSet;

use object_store::ObjectMeta;
use overhand_sdk::{Error, JobId, Result};

use super::FileSink;
use super::folder::Unchecked;
use super::lease::{Writer, is_older};
use crate::files::hive::is_partition_folder;
use crate::files::listing::Listing;
use crate::files::local;
use crate::files::log::{Action, Attempt, Log, LogState, legacy, parse_id};
use crate::files::store_path::{folders_of, last_name};

impl FileSink {
    /// Aborts each commit of `job` that is undecided. `actor` is the job on whose behalf that is done.
    pub(super) async fn withdraw(&self, job: JobId, actor: JobId) -> Result<LogState> {
        let log = Log::of(&self.target)?;
        let mut state = log.read().await?;
        for attempt in state.journals_of(job) {
            if state.decision(attempt.commit).is_none() {
                state = self.decide(attempt, (Action::Abort, 0), actor, &mut Unchecked).await?;
            }
        }
        Ok(state)
    }

    /// Leaves nothing of `job` but the rows that it has committed.
    pub(super) async fn settle(&self, job: JobId, actor: JobId) -> Result<()> {
        if self.settings.is_one_file {
            return self.remove_staging(job).await;
        }
        let (log, state) = (Log::of(&self.target)?, self.withdraw(job, actor).await?);
        // A reader must find the record before it can miss a file.
        log.seal(&state).await?;
        // With its staged files gone, a writer that was only slow can move no more of them in.
        let fenced = self.remove_staging(job).await;
        for attempt in state.journals_of(job) {
            match state.decision(attempt.commit).map(|record| record.is_commit()) {
                Some(is_commit) if is_commit || fenced.is_ok() => {
                    self.close_journal(&log, attempt, is_commit).await?
                }
                _ => {}
            }
        }
        fenced
    }

    async fn close_journal(&self, log: &Log, attempt: Attempt, is_commit: bool) -> Result<()> {
        let Some(journal) = log.read_journal(attempt).await? else { return Ok(()) };
        let outdated = if is_commit { journal.remove } else { journal.add };
        if is_commit && !outdated.is_empty() {
            log.sync()?;
        }
        self.erase_parts(&outdated).await?;
        log.delete_journal(attempt).await
    }

    /// Stored paths are not trusted to name only the table's own files.
    pub(super) async fn erase_parts(&self, paths: &[String]) -> Result<()> {
        paths.iter().try_for_each(|path| self.check_removable(path, true))?;
        self.target.erase_within(paths).await
    }

    async fn remove_staging(&self, job: JobId) -> Result<()> {
        self.staging(job)?.remove_folder().await?;
        self.staging_root()?.remove_if_empty();
        Ok(())
    }

    /// All that follows a commit. None of it can take the commit back.
    pub(super) async fn finish_committed(&self, job: JobId) {
        self.warn_if_failed(
            "outdated files stay, which other programs may read, until a write can delete them",
            self.settle(job, job).await,
        );
        if !self.settings.is_one_file {
            self.warn_if_failed(
                "_SUCCESS was not written",
                async { self.target.child("_SUCCESS")?.touch().await }.await,
            );
        }
    }

    async fn jobs_with_staging(&self) -> Result<Vec<JobId>> {
        let found = self.staging_root()?.list().await?;
        Ok(found.common_prefixes.iter().filter_map(|folder| parse_id(folder.filename()?)).collect())
    }

    /// Gives the other writers, and the first failure to clear what a dead one left.
    async fn settle_the_dead(
        &self,
        own: JobId,
        now: &ObjectMeta,
        log: &LogState,
    ) -> Result<(Vec<Writer>, Result<()>)> {
        let (mut jobs, mut seen) = (self.jobs_with_staging().await?, HashSet::from([own]));
        jobs.extend(log.journals.iter().map(|attempt| attempt.job));
        let (mut living, mut outcome) = (Vec::new(), Ok(()));
        for job in jobs.into_iter().filter(|job| seen.insert(*job)) {
            match self.writer_of(job, now).await? {
                Writer::Absent if log.journals_of(job).is_empty() => _ = self.staging(job)?.remove_if_empty(),
                Writer::Absent | Writer::Dead => outcome = outcome.and(self.settle(job, own).await),
                writer => living.push(writer),
            }
        }
        Ok((living, outcome))
    }

    /// As [`sweep`](Self::sweep), for writers that named one of the partition folders which were listed.
    pub(super) async fn sweep_partitions(&self, own: JobId, found: &Listing) -> Result<()> {
        for folder in found
            .written_within
            .iter()
            .filter(|path| folders_of(&format!("{path}/")).all(is_partition_folder))
        {
            let Some(now) = self.lease_file(own).await? else { break };
            let inner = self.with_target(self.target.child(folder)?);
            inner.settle_the_dead(own, &now, &Log::of(&inner.target)?.read_if_any().await?).await?.1?;
            inner.remove_staging(own).await?;
        }
        Ok(())
    }

    /// Clears what dead writers have left, and old records. `own` has taken its lease since `found` was listed.
    pub(super) async fn sweep(&self, own: JobId, found: &Listing) -> Result<()> {
        let Some(now) = self.lease_file(own).await? else { return Ok(()) };
        let (living, mut outcome) = self.settle_the_dead(own, &now, &found.log).await?;
        let has_legacy_writer = living.iter().any(|writer| matches!(writer, Writer::Legacy));
        let bases =
            living.iter().filter_map(|writer| if let Writer::Alive(base) = writer { *base } else { None });
        let oldest_needed = bases.fold(found.log.version, u64::min);
        if self.settings.is_one_file {
            return outcome;
        }
        if !has_legacy_writer {
            let expired = found
                .legacy_journals
                .iter()
                .filter(|(_, file)| is_older(file, self.settings.lease_seconds, &now));
            outcome =
                outcome.and(self.clear_legacy(&Vec::from_iter(expired.map(|(path, _)| path.clone()))).await);
        }
        let pruned =
            Log::of(&self.target)?.prune(&found.log, oldest_needed, self.settings.kept_commits).await;
        outcome.and(pruned)
    }

    /// Release 0.1.0 let nothing run beside an overwrite. So after one, all that it has left is dead.
    pub(super) async fn sweep_legacy(&self, own: JobId, found: &Listing) -> Result<()> {
        if let Some(now) = self.lease_file(own).await? {
            for job in self.jobs_with_staging().await?.into_iter().filter(|job| *job != own) {
                if let Writer::Legacy = self.writer_of(job, &now).await? {
                    self.remove_staging(job).await?;
                }
            }
        }
        match self.settings.is_one_file {
            true => Ok(()),
            false => {
                self.clear_legacy(&Vec::from_iter(found.legacy_journals.iter().map(|(path, _)| path.clone())))
                    .await
            }
        }
    }

    async fn clear_legacy(&self, journals: &[String]) -> Result<()> {
        for path in journals {
            let folder = &path[..path.len() - last_name(path).len()];
            let hidden = legacy::read(&self.target.child(path)?).await?.unwrap_or_default();
            self.erase_parts(&Vec::from_iter(hidden.iter().map(|file| format!("{folder}{file}")))).await?;
            self.target.erase_within(std::slice::from_ref(path)).await?;
        }
        let Some(folder) = self.target.local() else { return Ok(()) };
        let remove = |name: &String| local::unless_missing(std::fs::remove_file(folder.join(name))).map(drop);
        let names = self.target.file_names().await?;
        let removed = names.iter().filter(|name| legacy::is_unfinished(name)).try_for_each(remove);
        removed.map_err(|error| Error::from(error).at(&self.target.name))
    }
}
