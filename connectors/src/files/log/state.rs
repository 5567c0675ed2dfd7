//! What a commit log held when it was read.

use std::collections::{BTreeMap, HashSet};

use overhand_sdk::JobId;

use super::names::{Action, Attempt, CommitId, Name, Record};

#[derive(Debug, Clone, Default)]
pub(in crate::files) struct LogState {
    /// The latest decision. `records` and `journals` lack nothing of it or of earlier ones, but what was cleared.
    pub(in crate::files) version: u64,
    /// By version. It may have some that are later than `version`.
    pub(super) records: BTreeMap<u64, Record>,
    /// The latest record, while only its claim holds it.
    pub(super) unsealed: Option<Record>,
    pub(in crate::files) journals: Vec<Attempt>,
    /// Journals that went while the log was being read.
    pub(super) former_journals: Vec<Attempt>,
    pub(super) claims: Vec<u64>,
}

impl FromIterator<Name> for LogState {
    fn from_iter<I: IntoIterator<Item = Name>>(names: I) -> Self {
        let mut state = Self::default();
        for name in names {
            match name {
                Name::Journal(attempt) => state.journals.push(attempt),
                Name::Claim(version) => state.claims.push(version),
                Name::Record(record) => _ = state.records.insert(record.version, record),
            }
        }
        Self { version: state.newest(), ..state }
    }
}

impl LogState {
    pub(in crate::files) fn is_empty(&self) -> bool {
        self.records.is_empty()
            && self.claims.is_empty()
            && self.journals.is_empty()
            && self.former_journals.is_empty()
    }

    fn newest(&self) -> u64 {
        self.records.keys().next_back().copied().unwrap_or(0)
    }

    /// The records up to its version, oldest first.
    pub(in crate::files) fn records(&self) -> impl DoubleEndedIterator<Item = &Record> {
        self.records.range(..=self.version).map(|(_, record)| record)
    }

    /// Every record after `version`, or `None` if one of them is missing.
    pub(in crate::files) fn since(&self, version: u64) -> Option<Vec<Record>> {
        (version + 1..=self.newest()).map(|later| self.records.get(&later).copied()).collect()
    }

    /// An overwrite that has given the table other columns than it had at `earlier`.
    pub(in crate::files) fn reshaped_since(&self, earlier: &Self) -> Option<&Record> {
        let columns = earlier.records().rfind(|record| record.is_commit()).map(|record| record.columns);
        let mut later = self.records().filter(|record| record.version > earlier.version);
        later
            .rfind(|record| record.action == Action::Overwrite)
            .filter(|record| Some(record.columns) != columns)
    }

    pub(in crate::files) fn decision(&self, commit: CommitId) -> Option<Record> {
        self.records.values().rev().find(|record| record.attempt.commit == commit).copied()
    }

    pub(in crate::files) fn has_committed(&self, job: JobId) -> bool {
        self.commit_of(job).is_some()
    }

    pub(in crate::files) fn commit_of(&self, job: JobId) -> Option<CommitId> {
        let found = self.records.values().find(|record| record.attempt.job == job && record.is_commit());
        found.map(|record| record.attempt.commit)
    }

    pub(in crate::files) fn journals_of(&self, job: JobId) -> Vec<Attempt> {
        self.journals.iter().filter(|attempt| attempt.job == job).copied().collect()
    }

    /// The commits whose files are no part of the table at this version. `later` was read after those files
    /// were listed, and so knows of every commit that had begun by then.
    pub(in crate::files) fn invisible(&self, later: &Self) -> HashSet<CommitId> {
        let undecided = later.journals.iter().chain(&later.former_journals).map(|attempt| attempt.commit);
        let mut invisible: HashSet<_> = undecided.collect();
        for record in later.records.values().chain(self.records.values()) {
            match record.is_commit() && record.version <= self.version {
                true => invisible.remove(&record.attempt.commit),
                false => invisible.insert(record.attempt.commit),
            };
        }
        invisible
    }
}
