//! Committing parts to a folder, by the steps that [`crate::files::log`] describes.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use overhand_sdk::futures::{StreamExt, stream};
use overhand_sdk::{
    Begin, CommitOutcome, Error, ErrorKind, JobId, Result, SaveMode, TaskAttempt, WriteJob, async_trait,
};

use super::publish::publish;
use super::survey::{Change, Finding};
use super::writer::Staged;
use super::{Begun, FileSink};
use crate::files::FILES_AT_ONCE;
use crate::files::hive::is_partition_folder;
use crate::files::listing::Listing;
use crate::files::log::{Action, Attempt, CommitId, Journal, Log, LogState, PART_PREFIX, Record};
use crate::files::store_path::{Creation, StorePath, folders_of};
use crate::sync::lock;

/// A round is lost only to another writer's success, so this many take a great crowd of them.
const MAX_ROUNDS: usize = 10_000;
/// Claims that failed, or that the store accepted and did not keep.
const MAX_FAILED_CLAIMS: usize = 3;

/// A staged file, and the path that it is to have in the table.
pub(super) struct Part {
    pub(super) staged: StorePath,
    pub(super) path: String,
    pub(super) size: u64,
}

/// Asked before each claim whether the change still fits the table.
#[async_trait]
pub(super) trait Guard: Send {
    async fn allows(&mut self, state: &LogState) -> Result<bool>;
}

/// An abort fits any table.
pub(super) struct Unchecked;

#[async_trait]
impl Guard for Unchecked {
    async fn allows(&mut self, _: &LogState) -> Result<bool> {
        Ok(true)
    }
}

/// One try at committing a job.
struct Commit<'a> {
    sink: &'a FileSink,
    job: &'a WriteJob,
    attempt: Attempt,
    change: Change,
    /// The table as it was when the change was last found to fit it.
    found: Listing,
    /// Whether an earlier run of this job may have claimed a version.
    may_have_run_before: bool,
    has_claimed: bool,
    is_skipped: bool,
}

#[async_trait]
impl Guard for Commit<'_> {
    async fn allows(&mut self, state: &LogState) -> Result<bool> {
        if state.has_committed(self.job.id) {
            return Ok(false);
        }
        let is_harmless = |record: &Record| {
            let are_both_appends = self.job.mode == SaveMode::Append && record.action == Action::Append;
            !record.is_commit() || (are_both_appends && record.columns == self.change.columns)
        };
        let is_unchanged =
            state.since(self.found.log.version).is_some_and(|later| later.iter().all(is_harmless));
        if !is_unchanged || (!self.has_claimed && self.may_meet_other_logs()) {
            let sample =
                self.change.parts.first().map(|part| self.sink.target.child(&part.path)).transpose()?;
            if self.survey(sample).await?.is_none() {
                return Ok(false);
            }
        }
        self.has_claimed = true;
        Ok(true)
    }
}

impl Commit<'_> {
    fn may_meet_other_logs(&self) -> bool {
        matches!(self.job.mode, SaveMode::Overwrite | SaveMode::OverwritePartitions)
            && (!self.sink.settings.partition_by.is_empty()
                || is_partition_folder(self.sink.target.file_name()))
    }

    /// The files to remove, or `None` if nothing is to be committed.
    async fn survey(&mut self, sample: Option<StorePath>) -> Result<Option<Vec<String>>> {
        let Finding { found, begin, remove } = self.sink.survey(self.job, &self.change, sample).await?;
        (self.found, self.is_skipped) = (found, begin == Begin::Skip);
        Ok((begin == Begin::Write).then_some(remove))
    }

    /// Gives the log as it last read it. That says whether the job is committed.
    async fn run(&mut self, mut tasks: Vec<Staged>, begun: &mut Option<Begun>) -> Result<Option<LogState>> {
        let (sink, job) = (self.sink, self.job);
        self.change.base = match begun {
            Some(begun) => Some(begun.base.load(Ordering::Relaxed)),
            None => sink.leased_base(job.id).await?,
        };
        self.change.known = begun.as_mut().and_then(|begun| begun.files.take());
        // An empty table still has its columns.
        if tasks.iter().all(|task| task.files.is_empty())
            && (job.mode == SaveMode::Overwrite || sink.first_look(job.mode).await?.files.is_empty())
        {
            tasks = vec![sink.part_writer(job, TaskAttempt::default())?.stage_empty_file().await?];
            self.change.is_placeholder = true;
        }
        self.change.parts = sink.parts_of(self.attempt, &tasks)?;
        self.change.columns = sink.digest_columns(&job.schema)?;
        let sample = self.change.parts.first().map(|part| part.staged.clone());
        let Some(remove) = self.survey(sample).await? else { return Ok(None) };
        self.change.known = Some(remove.iter().cloned().collect());
        let base = *self.change.base.get_or_insert(self.found.log.version);
        self.may_have_run_before &= !self.found.log.journals_of(job.id).is_empty();
        // Others take a journal with no lease for a dead writer's.
        let _heartbeat = match begun {
            Some(_) => None,
            None => Some(sink.take_lease(job, base).await?),
        };

        let journal =
            Journal { add: self.change.parts.iter().map(|part| part.path.clone()).collect(), remove };
        // Syncing is slow, and only an overwrite has rows to lose.
        let syncs = sink.always_syncs(job) || !journal.remove.is_empty();
        let log = Log::of(&sink.target)?;
        log.write_journal(self.attempt, &journal, &sink.staging(job.id)?).await?;
        if syncs {
            log.sync()?;
        }
        sink.publish_all(&self.change.parts, syncs).await?;
        let action = match job.mode {
            SaveMode::Overwrite => Action::Overwrite,
            SaveMode::OverwritePartitions => Action::OverwritePartitions,
            _ => Action::Append,
        };
        sink.decide(self.attempt, (action, self.change.columns), job.id, self).await.map(Some)
    }

    /// The try that committed the job. With none, it never will be. `Err` where that cannot be made sure of.
    async fn verdict(&self, ended: &Result<Option<LogState>>) -> Result<Option<CommitId>> {
        let winner = |state: &LogState| state.commit_of(self.job.id);
        let seen = winner(&self.found.log).or_else(|| winner(ended.as_ref().ok()?.as_ref()?));
        if seen.is_some() {
            return Ok(seen);
        }
        match self.sink.withdraw(self.job.id, self.job.id).await {
            Ok(state) if let Some(commit) = winner(&state) => Ok(Some(commit)),
            Ok(state) if self.has_claimed && state.decision(self.attempt.commit).is_none() => {
                Err(Error::new(
                    ErrorKind::Io,
                    "so many commits have followed that the log has forgotten this one",
                )
                .at(&self.sink.target.name))
            }
            Err(error) if self.has_claimed || self.may_have_run_before => Err(error),
            _ => Ok(None),
        }
    }
}

impl FileSink {
    pub(super) async fn commit_folder(
        &self,
        job: &WriteJob,
        tasks: Vec<Staged>,
        mut begun: Option<Begun>,
    ) -> Result<()> {
        let mut commit = Commit {
            sink: self,
            job,
            attempt: Attempt { job: job.id, commit: CommitId::random() },
            change: Change::default(),
            found: Listing::default(),
            may_have_run_before: !begun.as_ref().is_some_and(|begun| begun.is_first_run),
            has_claimed: false,
            is_skipped: false,
        };
        let ended = commit.run(tasks, &mut begun).await;
        let verdict = commit.verdict(&ended).await;
        drop(begun);
        if let Ok(None) = verdict {
            // Whoever aborted it has deleted its files, but an upload may have ended since.
            let _ = self
                .erase_parts(&Vec::from_iter(commit.change.parts.iter().map(|part| part.path.clone())))
                .await;
        }
        match verdict {
            Ok(Some(winner)) if winner == commit.attempt.commit => {}
            Ok(Some(_)) => _ = lock(&self.skipped).insert(job.id, Begin::AlreadyCommitted),
            Ok(None) if commit.is_skipped => {
                self.leave_as_it_is(job.id).await;
                return Ok(());
            }
            Ok(None) => {
                let error = ended.err().unwrap_or_else(|| self.taken_for_dead());
                return Err(error.with_commit_outcome(CommitOutcome::NotCommitted));
            }
            Err(error) => {
                return Err(ended.err().unwrap_or(error).with_commit_outcome(CommitOutcome::Unknown));
            }
        }
        self.has_committed.store(true, Ordering::Relaxed);
        if self.always_syncs(job) {
            self.warn_if_failed(
                "they may not survive a loss of power",
                Log::of(&self.target).and_then(|log| log.sync()),
            );
        }
        if job.mode == SaveMode::Overwrite {
            self.warn_if_failed(
                "an older release's leftovers stay",
                self.sweep_legacy(job.id, &commit.found).await,
            );
        }
        self.warn_if_failed("a dead writer's files stay", self.sweep_partitions(job.id, &commit.found).await);
        self.finish_committed(job.id).await;
        Ok(())
    }

    /// A stream's checkpoint survives a loss of power, so its rows must too.
    fn always_syncs(&self, job: &WriteJob) -> bool {
        self.settings.always_syncs || job.epoch.is_some()
    }

    fn taken_for_dead(&self) -> Error {
        Error::new(ErrorKind::Io, "another write took this one for dead, and aborted it")
            .at(&self.target.name)
            .with_hint("run the job again; if it stood still for long, give it more lease_seconds")
    }

    fn parts_of(&self, attempt: Attempt, tasks: &[Staged]) -> Result<Vec<Part>> {
        let extension = self.settings.format.extensions().first().unwrap_or(&"data");
        let suffix = self.settings.compression.map_or("", |compression| compression.suffix());
        let (staging, mut parts) = (self.staging(attempt.job)?, Vec::new());
        for task in tasks {
            for (number, (folder, size)) in task.files.iter().enumerate() {
                // `_` sorts after `.`, so a task's files list in the order written.
                let later = if number == 0 { String::new() } else { format!("_{number:06}") };
                let name = format!(
                    "{PART_PREFIX}{:05}-{}{later}.{extension}{suffix}",
                    task.partition, attempt.commit
                );
                parts.push(Part {
                    staged: staging.child(&task.name_of(number))?,
                    path: format!("{folder}{name}"),
                    size: *size,
                });
            }
        }
        Ok(parts)
    }

    async fn publish_all(&self, parts: &[Part], syncs: bool) -> Result<()> {
        let moves = stream::iter(0..parts.len()).map(|at| async move {
            let (Part { staged, path, size }, limit) = (&parts[at], self.settings.max_copy_bytes);
            let target = self.target.child(path)?;
            publish(staged, &target, *size, limit).await?;
            if syncs { target.sync() } else { Ok(()) }
        });
        // Every move ends before a failure is acted on, or one could land after the clean-up.
        let outcomes: Vec<Result<()>> = moves.buffer_unordered(FILES_AT_ONCE).collect().await;
        outcomes.into_iter().collect::<Result<()>>()?;
        let folders: BTreeSet<&str> =
            parts.iter().flat_map(|part| folders_of(&part.path)).chain([""]).collect();
        folders.into_iter().filter(|_| syncs).try_for_each(|path| self.target.child(path)?.sync())
    }

    /// Claims versions until the log has a decision on `attempt`, which may be another writer's, or until
    /// `guard` says no. Gives the log as it then is.
    pub(super) async fn decide(
        &self,
        attempt: Attempt,
        (action, columns): (Action, u64),
        actor: JobId,
        guard: &mut dyn Guard,
    ) -> Result<LogState> {
        let (log, scratch) = (Log::of(&self.target)?, self.staging(actor)?);
        let (mut last_claim, mut failures): (Option<(u64, Result<Creation>)>, _) = (None, 0);
        for _ in 0..MAX_ROUNDS {
            let state = log.read().await?;
            // With no journal, it has been decided and cleared.
            if state.decision(attempt.commit).is_some() || !state.journals.contains(&attempt) {
                return Ok(state);
            }
            if let Some((_, outcome)) = last_claim.take().filter(|(version, _)| *version > state.version) {
                failures += 1;
                if failures == MAX_FAILED_CLAIMS {
                    let lost =
                        || Error::new(ErrorKind::Io, "the store did not keep a claim").at(&self.target.name);
                    return Err(outcome.err().unwrap_or_else(lost));
                }
            }
            if !guard.allows(&state).await? {
                return Ok(state);
            }
            let record = Record { version: state.version + 1, action, attempt, columns };
            let outcome = log.claim(&state, record, &scratch).await;
            if let Ok(Creation::Unguarded) = outcome {
                self.warn_of_no_guard();
            }
            last_claim = Some((record.version, outcome));
        }
        Err(Error::new(ErrorKind::ResourceExhausted, format!("other writes came first {MAX_ROUNDS} times"))
            .at(&self.target.name)
            .with_hint("let fewer jobs write here at once"))
    }
}
