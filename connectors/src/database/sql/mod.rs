//! What the SQL databases share: statements that read, and the steps of a write that is all or nothing.
//!
//! Tasks stage their rows on the server under a lease, and one transaction moves those of the chosen attempts
//! into place.

pub(crate) mod lease;
pub(crate) mod outcome;
pub(crate) mod select;

use std::collections::HashMap;
use std::sync::Mutex;

use overhand_sdk::{Begin, Epoch, Error, JobId, SaveMode, WriteJob};

use crate::sync::lock;

/// The table that remembers each write whose id the caller chose.
pub(crate) const LEDGER: &str = "_overhand_writes";
/// A name with one number is from a release that took no lease. Nothing shows that its job is dead.
pub(crate) const STAGING_PATTERN: &str = "^_overhand_staging_[0-9a-f]{16}_[0-9a-f]{16}$";

/// One id may be used for several tables, or again with other columns: `layout` names both.
pub(crate) fn staging_name(job: &WriteJob, layout: &str) -> String {
    format!("_overhand_staging_{}_{}", job.id, JobId::named(layout))
}

pub(crate) fn has_mode(mode: SaveMode) -> bool {
    super::modes::only_adds(mode) || mode == SaveMode::Overwrite
}

/// The first and the last id that a batch of `query` can have in the ledger.
pub(crate) fn ids_of_query(query: JobId) -> [String; 2] {
    let ids = Epoch::job_ids(query);
    [ids.start(), ids.end()].map(|id| JobId(*id).to_string())
}

/// The first and the last id of a stream's batches that the ledger need not keep. They would pile up.
pub(crate) fn ids_to_forget(epoch: Epoch) -> Option<[String; 2]> {
    /// For a second process of the query that has not yet noticed the first.
    const KEPT_BATCHES: u64 = 100;
    let id = |batch| Epoch::new(epoch.query, batch).job_id().to_string();
    (epoch.batch > KEPT_BATCHES).then(|| [0, epoch.batch - KEPT_BATCHES].map(id))
}

/// The error for an upsert that has `key`, written as `(a, b) = (1, 2)`, in `count` rows or with a null.
pub(crate) fn bad_key(key: &str, has_null: bool, count: i64) -> Error {
    match has_null {
        true => Error::invalid_data(format!("the key {key} has a null, which matches no row"))
            .with_hint("leave those rows out, or fill it in"),
        false => Error::invalid_data(format!("the job has {count} rows with the key {key}"))
            .with_hint("keep one row for each key, or add a column to it"),
    }
}

/// What a sink has to tell after a commit.
#[derive(Default)]
pub(crate) struct Remarks {
    warnings: Mutex<Vec<String>>,
    /// The jobs whose commit found that another write had come first.
    skipped: Mutex<HashMap<JobId, Begin>>,
}

impl Remarks {
    pub(crate) fn begin(&self) {
        lock(&self.warnings).clear();
    }

    pub(crate) fn warn(&self, warning: String) {
        lock(&self.warnings).push(warning);
    }

    pub(crate) fn warn_of_staged_rows(&self, error: &Error) {
        self.warn(format!("{}; staged rows are left, for a later write to clear", error.message()));
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        lock(&self.warnings).clone()
    }

    pub(crate) fn skip(&self, job: &WriteJob, why: Begin) {
        lock(&self.skipped).insert(job.id, why);
    }

    pub(crate) fn skipped(&self, job: &WriteJob) -> Option<Begin> {
        lock(&self.skipped).remove(&job.id)
    }
}
