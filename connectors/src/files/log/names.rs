//! The names in a table's commit log, and the part of a data file's name that ties it to a commit.
//!
//! ```text
//! v1.journal.<job>.<commit>                           the files of a commit that is under way
//! v1.claim.<version>                                  holds the name of that version's record
//! v1.<version>.<action>.<job>.<commit>.<columns>      a record, which is an empty file
//! ```

use std::fmt;

use overhand_sdk::{Error, JobId, Result};

const FORMAT: &str = "v1";
pub(in crate::files) const PART_PREFIX: &str = "part-";

/// One try at committing a job. Each draws its own, so the name of a data file is never used twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::files) struct CommitId(JobId);

impl CommitId {
    pub(in crate::files) fn random() -> Self {
        Self(JobId::random())
    }

    /// That of `part-00007-<commit>.parquet`, or of `part-00007-<commit>_000001.parquet`.
    pub(in crate::files) fn of_part(name: &str) -> Option<Self> {
        let (_, rest) = name.strip_prefix(PART_PREFIX)?.split_once('-')?;
        parse_id(rest.split(['_', '.']).next()?).map(Self)
    }
}

impl fmt::Display for CommitId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

pub(in crate::files) fn parse_id(text: &str) -> Option<JobId> {
    u64::from_str_radix(text, 16).ok().map(JobId).filter(|id| id.to_string() == text)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::files) enum Action {
    Append,
    Overwrite,
    OverwritePartitions,
    /// The commit never happens, whatever its writer goes on to do.
    Abort,
}

impl Action {
    const ALL: [Self; 4] = [Self::Append, Self::Overwrite, Self::OverwritePartitions, Self::Abort];

    fn name(self) -> &'static str {
        match self {
            Self::Append => "append",
            Self::Overwrite => "overwrite",
            Self::OverwritePartitions => "overwrite-partitions",
            Self::Abort => "abort",
        }
    }

    pub(in crate::files) fn removes(self) -> bool {
        matches!(self, Self::Overwrite | Self::OverwritePartitions)
    }
}

/// A commit, and the job that tries it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::files) struct Attempt {
    pub(in crate::files) job: JobId,
    pub(in crate::files) commit: CommitId,
}

/// What was decided about one commit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::files) struct Record {
    /// Counts from 1, with no gaps.
    pub(in crate::files) version: u64,
    pub(in crate::files) action: Action,
    pub(in crate::files) attempt: Attempt,
    /// A digest of the format and columns of its files.
    pub(in crate::files) columns: u64,
}

impl Record {
    pub(in crate::files) fn is_commit(&self) -> bool {
        self.action != Action::Abort
    }
}

/// How messages name the other write.
impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "another write ({} {})", self.action.name(), self.attempt.job)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Name {
    Journal(Attempt),
    Claim(u64),
    Record(Record),
}

impl Name {
    /// `None` for a stranger, such as `.DS_Store`.
    pub(super) fn parse(name: &str) -> Result<Option<Self>> {
        let words: Vec<&str> = name.split('.').collect();
        if words[0] != FORMAT
            && words[0].strip_prefix('v').is_some_and(|number| number.parse::<u32>().is_ok())
        {
            let message = format!("this commit log has format {}, and this release reads {FORMAT}", words[0]);
            return Err(Error::unsupported(message).with_hint("use a newer release of Overhand"));
        }
        let attempt =
            |job, commit| Some(Attempt { job: parse_id(job)?, commit: CommitId(parse_id(commit)?) });
        let known = || match words[..] {
            [FORMAT, "journal", job, commit] => attempt(job, commit).map(Self::Journal),
            [FORMAT, "claim", version] => version.parse().ok().map(Self::Claim),
            [FORMAT, version, action, job, commit, columns] => Some(Self::Record(Record {
                version: version.parse().ok().filter(|version| *version < u64::MAX)?,
                action: Action::ALL.into_iter().find(|known| known.name() == action)?,
                attempt: attempt(job, commit)?,
                columns: parse_id(columns)?.0,
            })),
            _ => None,
        };
        Ok(known())
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Journal(Attempt { job, commit }) => write!(f, "{FORMAT}.journal.{job}.{commit}"),
            Self::Claim(version) => write!(f, "{FORMAT}.claim.{version:010}"),
            Self::Record(Record { version, action, attempt: Attempt { job, commit }, columns }) => {
                write!(f, "{FORMAT}.{version:010}.{}.{job}.{commit}.{columns:016x}", action.name())
            }
        }
    }
}
