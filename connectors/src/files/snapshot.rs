//! The files that a table had at one version, though listing them takes time and others write meanwhile.
//!
//! The commit log is read before the folders are listed, and again after. Files that were added in between
//! are left out. If any were removed in between, the listing starts over.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::{Error, ErrorKind, Result};

use super::hive::is_partition_folder;
use super::listing::{Choice, Listing, Root, Undecided, Walk};
use super::log::{CommitId, Journal, Log, LogState, legacy};
use super::store_path::{StorePath, is_denied, last_name};
use super::{FILES_AT_ONCE, foreign};

const MAX_LISTINGS: usize = 6;
const READ_AGAIN: &str = "run the job again, once that write has ended";

/// Where a folder with a log or a journal lies, seen from the root.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Position {
    /// Its path within the root: empty, or ending in `/`.
    Within(String),
    /// The root's path within it, ending in `/`. The root is one of its partition folders.
    Above(String),
}

impl Position {
    fn within(folder: &str) -> Self {
        Self::Within(if folder.is_empty() { String::new() } else { format!("{folder}/") })
    }

    /// What the root calls the file that this folder calls `path`.
    fn seen_from_root(&self, path: &str) -> Option<String> {
        match self {
            Self::Within(prefix) => Some(format!("{prefix}{path}")),
            Self::Above(prefix) => path.strip_prefix(prefix).map(str::to_owned),
        }
    }
}

type Logs = BTreeMap<Position, Log>;

/// What one try at a listing must leave out.
#[derive(Default)]
struct Hidden {
    paths: HashSet<String>,
    commits: HashSet<CommitId>,
}

fn commit_of(path: &str) -> Option<CommitId> {
    CommitId::of_part(last_name(path))
}

async fn read_all(logs: &Logs, is_thorough: bool) -> Result<BTreeMap<Position, LogState>> {
    let reads = stream::iter(logs.clone()).map(|(position, log)| async move {
        Ok((position, if is_thorough { log.read().await? } else { log.read_if_any().await? }))
    });
    reads.buffered(FILES_AT_ONCE).try_collect().await
}

async fn undecided(log: &Log, state: &LogState, position: &Position) -> Result<Vec<Undecided>> {
    let mut all = Vec::new();
    for attempt in &state.journals {
        if state.decision(attempt.commit).is_none() {
            let paths = log.read_journal(*attempt).await?.map(|Journal { add, remove }| {
                add.iter().chain(&remove).filter_map(|path| position.seen_from_root(path)).collect()
            });
            all.push(Undecided { folder: log.table(), job: attempt.job, paths });
        }
    }
    Ok(all)
}

impl Root {
    /// The files that hold rows, in the chosen folders.
    pub(super) async fn snapshot(&self, choose: Choice<'_>) -> Result<Listing> {
        if !self.ignores_foreign_logs {
            foreign::check_above(&self.place).await?;
        }
        let mut logs = Logs::from([(Position::within(""), Log::of(&self.place)?)]);
        let mut obstacle = String::new();
        for _ in 0..MAX_LISTINGS {
            match self.try_snapshot(&mut logs, choose).await? {
                Ok(listing) => return Ok(listing),
                Err(other) => obstacle = other,
            }
        }
        let error =
            Error::new(ErrorKind::Io, format!("{obstacle} changed the table while it was being listed"));
        Err(error.at(&self.place.name).with_hint(READ_AGAIN).with_retryable(true))
    }

    /// The inner error names the write that was in the way. `logs` gains those that are found.
    async fn try_snapshot(&self, logs: &mut Logs, choose: Choice<'_>) -> Result<Result<Listing, String>> {
        const UNNAMED: &str = "another write";
        let mut journals = self.look_above(logs).await?;
        let (mut before, mut hidden) = (read_all(logs, false).await?, Hidden::default());
        for (position, state) in &before {
            let removed = logs[position].removed(state).await?;
            hidden.paths.extend(removed.iter().filter_map(|path| position.seen_from_root(path)));
        }

        let Walk { mut listing, tables } = self.walk(choose).await?;
        for (path, _) in &listing.legacy_journals {
            let folder = path.rsplit_once('/').map_or("", |(folder, _)| folder);
            journals.push((Position::within(folder), self.place.child(path)?));
        }
        for (position, journal) in journals {
            let Some(ignored) = legacy::read(&journal).await? else { return Ok(Err(UNNAMED.into())) };
            hidden.paths.extend(ignored.iter().filter_map(|path| position.seen_from_root(path)));
        }

        for folder in tables {
            logs.insert(Position::within(&folder), Log::of(&self.place.child(&folder)?)?);
        }
        let may_be_ours = listing.files.iter().any(|(path, _)| commit_of(path).is_some());
        for (position, after) in read_all(logs, may_be_ours).await? {
            // A log that is new, or seemed empty, may have held a commit already.
            let Some(before) = before.get(&position).filter(|before| !before.is_empty()) else {
                if after.is_empty() { continue } else { return Ok(Err(UNNAMED.into())) }
            };
            let Some(later) = after.since(before.version) else { return Ok(Err(UNNAMED.into())) };
            if let Some(overwrite) = later.iter().find(|record| record.action.removes()) {
                return Ok(Err(overwrite.to_string()));
            }
            hidden.commits.extend(before.invisible(&after));
            if let Position::Within(prefix) = &position
                && !after.journals.is_empty()
            {
                listing.written_within.extend(prefix.strip_suffix('/').map(str::to_owned));
            }
            if position != Position::within("") {
                listing.undecided_elsewhere.extend(undecided(&logs[&position], &after, &position).await?);
            }
        }

        listing.log = Arc::new(before.remove(&Position::within("")).unwrap_or_default());
        let aborts = listing.log.records().filter(|record| !record.is_commit());
        let aborts: HashSet<_> = aborts.map(|record| record.attempt.commit).collect();
        let is_among =
            |commits: &HashSet<_>, path: &str| commit_of(path).is_some_and(|id| commits.contains(&id));
        listing.aborted.extend(
            listing.files.iter().map(|(path, _)| path).filter(|path| is_among(&aborts, path)).cloned(),
        );
        listing.files.retain(|(path, _)| !hidden.paths.contains(path) && !is_among(&hidden.commits, path));
        Ok(Ok(listing))
    }

    /// Where the root is a partition folder, adds the logs of the table around it, and gives that table's
    /// journals of release 0.1.0.
    async fn look_above(&self, logs: &mut Logs) -> Result<Vec<(Position, StorePath)>> {
        let (mut journals, mut folder, mut prefix) = (Vec::new(), self.place.clone(), String::new());
        while is_partition_folder(folder.file_name()) {
            prefix = format!("{}/{prefix}", folder.file_name());
            folder = folder.parent();
            let names = match folder.file_names().await {
                // A user may be allowed one partition only.
                Err(error) if is_denied(&error) => break,
                names => names?,
            };
            for name in names.iter().filter(|name| legacy::is_journal(name)) {
                journals.push((Position::Above(prefix.clone()), folder.child(name)?));
            }
            logs.insert(Position::Above(prefix.clone()), Log::of(&folder)?);
        }
        Ok(journals)
    }

    /// Where `error` says that the listed file at `path` is gone, names the write that removed it.
    pub(super) async fn blame(&self, path: &str, error: Error) -> Error {
        if error.kind() != ErrorKind::NotFound {
            return error;
        }
        let Ok(file) = self.place.child(path) else { return error };
        let (mut folder, mut culprit) = (file.parent(), None);
        loop {
            let state = async { Log::of(&folder)?.read_if_any().await }.await.unwrap_or_default();
            culprit = culprit.or(state.records().rfind(|record| record.action.removes()).copied());
            if culprit.is_some() || !is_partition_folder(folder.file_name()) {
                break;
            }
            folder = folder.parent();
        }
        let culprit = culprit.map_or("another write".to_owned(), |record| record.to_string());
        let message = format!("{culprit} removed this file after the table was opened");
        Error::invalid_data(message).at(&file.name).with_hint("run the job again, to read the new rows")
    }
}
