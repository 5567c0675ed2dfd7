//! The commit log, which orders the writers of a folder and tells readers which of its files count.
//!
//! 1. A writer stores a *journal* of the files that it will add and remove, and moves its files in. Their
//!    names hold the commit's id, so readers pass over them.
//! 2. It *claims* the next version, by create-if-absent. That is the commit. Another writer can claim an
//!    abort for it instead, so whoever is taken for dead can no longer commit.
//! 3. Anyone *seals* the claim as a record, deletes the files that no longer count, and then the journal.
//!
//! No step waits for another process, and none trusts a clock. Records are empty files, because Polars
//! refuses a folder that holds any other stranger. `docs/format.md` has the files.

pub(super) mod legacy;
mod names;
mod state;

use overhand_sdk::{Error, Result};
use serde::{Deserialize, Serialize};

use super::store_path::{Creation, StorePath};
use names::Name;
pub(super) use names::{Action, Attempt, CommitId, PART_PREFIX, Record, parse_id};
pub(super) use state::LogState;

pub(super) const STAGING_FOLDER: &str = "_overhand-staging";
pub(super) const LOG_FOLDER: &str = "_overhand-log";

/// Paths are within the table's folder.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Journal {
    pub(super) add: Vec<String>,
    pub(super) remove: Vec<String>,
}

#[derive(Clone)]
pub(super) struct Log(StorePath);

impl Log {
    pub(super) fn of(table: &StorePath) -> Result<Self> {
        table.child(LOG_FOLDER).map(Self)
    }

    pub(super) fn table(&self) -> StorePath {
        self.0.parent()
    }

    fn file(&self, name: Name) -> Result<StorePath> {
        self.0.child(&name.to_string())
    }

    async fn list(&self) -> Result<LogState> {
        let names = self.0.file_names().await?;
        let names = names.iter().filter_map(|name| Name::parse(name).transpose());
        names.collect::<Result<_>>().map_err(|error| error.at(&self.0.name))
    }

    /// As [`read`](Self::read), with one request where there is no log. It can miss a first commit that is
    /// under way.
    pub(super) async fn read_if_any(&self) -> Result<LogState> {
        let first = self.list().await?;
        if first.is_empty() { Ok(first) } else { self.confirm(first).await }
    }

    pub(super) async fn read(&self) -> Result<LogState> {
        self.confirm(self.list().await?).await
    }

    /// A listing can miss what is created or deleted while it runs. So the first gives the version, and a
    /// second all that belongs to it.
    async fn confirm(&self, mut first: LogState) -> Result<LogState> {
        let mut may_catch_up = true;
        loop {
            let next = first.version + 1;
            let claimed = if first.claims.contains(&next) { self.read_claim(next).await? } else { None };
            let mut second = self.list().await?;
            // The first may have missed both a claim and the record that took its place.
            if second.version >= next && std::mem::take(&mut may_catch_up) {
                first = second;
                continue;
            }
            // A slow writer can claim a version again once it is sealed. That counts for nothing.
            second.unsealed = claimed.filter(|_| second.version < next);
            second.version = second.unsealed.map_or(first.version, |record| record.version);
            second.records.extend(first.records.into_iter().chain(second.unsealed.map(|own| (next, own))));
            first.journals.retain(|attempt| !second.journals.contains(attempt));
            return Ok(LogState { former_journals: first.journals, ..second });
        }
    }

    async fn read_claim(&self, version: u64) -> Result<Option<Record>> {
        let claim = self.file(Name::Claim(version))?;
        let Some(bytes) = claim.get().await? else { return Ok(None) };
        match Name::parse(String::from_utf8_lossy(&bytes).trim_end()) {
            Ok(Some(Name::Record(record))) if record.version == version => Ok(Some(record)),
            _ => Err(Error::invalid_data("this claim is damaged")
                .at(&claim.name)
                .with_hint("delete it while nothing writes to the table, which takes that commit back")),
        }
    }

    /// Tries to make `record` the one after `state`. Only reading the log tells whether it has become so.
    /// `scratch` is the writer's staging folder.
    pub(super) async fn claim(
        &self,
        state: &LogState,
        record: Record,
        scratch: &StorePath,
    ) -> Result<Creation> {
        self.seal(state).await?;
        let content = format!("{}\n", Name::Record(record));
        self.file(Name::Claim(record.version))?.create(content.into(), scratch).await
    }

    /// Gives the latest decision its record, and deletes the claims that have one.
    pub(super) async fn seal(&self, state: &LogState) -> Result<()> {
        if let Some(record) = state.unsealed {
            let file = self.file(Name::Record(record))?;
            file.touch().await?;
            file.must_have_size(0).await?;
        }
        let sealed = state.claims.iter().filter(|version| **version <= state.version);
        // One that stays is passed over, and deleted by the next writer.
        let _ = self.delete(sealed.map(|version| Name::Claim(*version))).await;
        Ok(())
    }

    pub(super) async fn write_journal(
        &self,
        of: Attempt,
        journal: &Journal,
        scratch: &StorePath,
    ) -> Result<()> {
        let (file, json) =
            (self.file(Name::Journal(of))?, serde_json::to_vec(journal).map_err(Error::external)?);
        let size = json.len() as u64;
        self.0.make_shared_folder()?;
        file.put(json.into(), scratch).await?;
        file.must_have_size(size).await
    }

    /// `None` once it has been deleted, and so have the files that it hid.
    pub(super) async fn read_journal(&self, of: Attempt) -> Result<Option<Journal>> {
        let file = self.file(Name::Journal(of))?;
        let Some(json) = file.get().await? else { return Ok(None) };
        serde_json::from_slice(&json).map(Some).map_err(|why| {
            Error::invalid_data(format!("this journal is damaged: {why}"))
                .at(&file.name)
                .with_hint("restore it, or write the table again in another folder")
        })
    }

    pub(super) async fn delete_journal(&self, of: Attempt) -> Result<()> {
        self.delete([Name::Journal(of)]).await
    }

    /// The files that commits up to the version of `state` have removed, and that may not be deleted yet.
    pub(super) async fn removed(&self, state: &LogState) -> Result<Vec<String>> {
        let mut removed = Vec::new();
        for record in state.records().filter(|record| record.action.removes()) {
            if state.journals.contains(&record.attempt) {
                removed.extend(self.read_journal(record.attempt).await?.unwrap_or_default().remove);
            }
        }
        Ok(removed)
    }

    /// Deletes records up to `version`, but for the last `kept` commits and the last `kept` aborts.
    pub(super) async fn prune(&self, state: &LogState, version: u64, kept: usize) -> Result<()> {
        let (aborts, commits): (Vec<&Record>, Vec<_>) =
            state.records().rev().partition(|own| !own.is_commit());
        let old = commits.into_iter().skip(kept).chain(aborts.into_iter().skip(kept));
        // Without its record, a journal would be taken for that of a commit that is under way.
        let is_needed = |own: &Record| {
            own.version > version
                || state.journals.iter().chain(&state.former_journals).any(|of| *of == own.attempt)
        };
        self.delete(old.filter(|record| !is_needed(record)).map(|record| Name::Record(*record))).await
    }

    async fn delete(&self, names: impl IntoIterator<Item = Name>) -> Result<()> {
        self.0.delete_within(&Vec::from_iter(names.into_iter().map(|name| name.to_string()))).await
    }

    /// Makes its files survive a loss of power.
    pub(super) fn sync(&self) -> Result<()> {
        self.0.sync()
    }
}
