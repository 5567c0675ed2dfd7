//! An overwrite never removes rows that were committed after it began: their writer was told that they are safe.

use std::collections::HashSet;

use overhand_sdk::{Error, ErrorKind, JobId, Result, SaveMode};

use super::FileSink;
use super::lease::Writer;
use super::survey::Change;
use crate::files::listing::{Listing, Undecided};
use crate::files::log::{Action, CommitId, LogState, Record};
use crate::files::store_path::last_name;

const RUN_AGAIN: &str = "run the job again if it should replace them too";

impl FileSink {
    pub(super) fn check_rivals(
        &self,
        mode: SaveMode,
        change: &Change,
        log: &LogState,
        remove: &[String],
    ) -> Result<()> {
        let removed: HashSet<_> =
            remove.iter().filter_map(|path| CommitId::of_part(last_name(path))).collect();
        let is_rival = |record: &&Record| {
            let is_whole = mode == SaveMode::Overwrite || record.action == Action::Overwrite;
            record.is_commit() && (is_whole || removed.contains(&record.attempt.commit))
        };
        let in_log = match change.base.map_or(Some(Vec::new()), |base| log.since(base)) {
            Some(later) => later.iter().find(is_rival).map(ToString::to_string),
            None => Some("another write".to_owned()),
        };
        // Other programs leave no record, and nor does a write that names a partition folder.
        let is_new = |path: &&String| change.known.as_ref().is_some_and(|known| !known.contains(*path));
        let rival =
            in_log.or_else(|| remove.iter().find(is_new).map(|path| format!("another write (of `{path}`)")));
        rival.map_or(Ok(()), |rival| {
            self.taken(
                &format!("{rival} committed after this one began, and its rows would be lost"),
                RUN_AGAIN,
            )
        })
    }

    /// A table and its partition folders each have their own log, if writers name them. Each overwrite looks at
    /// the others' journals after it has stored its own, so of two that overlap, at least one gives way.
    pub(super) async fn check_other_logs(
        &self,
        own: JobId,
        found: &Listing,
        is_replaced: &(dyn Fn(&str) -> bool + Sync),
    ) -> Result<()> {
        for Undecided { folder, job, paths } in &found.undecided_elsewhere {
            if paths.as_ref().is_some_and(|paths| !paths.iter().any(|path| is_replaced(path))) {
                continue;
            }
            let why =
                format!("another write ({job}) is committing to {}, and its rows would be lost", folder.name);
            let other = self.with_target(folder.clone());
            if let Some(now) = self.lease_file(own).await?.filter(|_| paths.is_some()) {
                match other.writer_of(*job, &now).await? {
                    Writer::Alive(_) | Writer::Legacy => return self.taken(&why, RUN_AGAIN),
                    Writer::Dead | Writer::Absent => other.settle(*job, *job).await?,
                }
            }
            // It may have committed at the last moment, so the table must be listed again.
            return Err(Error::new(ErrorKind::Io, why).at(&self.target.name).with_retryable(true));
        }
        Ok(())
    }
}
