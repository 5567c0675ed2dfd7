//! What a stream's sink commits under, and what it promises.

use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::arrow::datatypes::SchemaRef;
use crate::{JobId, SaveMode, WriteJob};

/// A batch a millisecond for two years. Few enough that a random id is next to never among them.
const MAX_BATCH: u64 = 1 << 36;

/// One batch of one streaming query. A batch that runs again after a crash has the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Epoch {
    /// Drawn when the query's checkpoint was made.
    pub query: JobId,
    /// Counts from 1. A batch with no rows is not written, so a sink sees gaps.
    pub batch: u64,
}

impl Epoch {
    /// Batch number `batch` of `query`.
    pub fn new(query: JobId, batch: u64) -> Self {
        Self { query, batch }
    }

    /// The id of its write. A query's ids are consecutive, so a sink that remembers ids knows its last epoch.
    pub fn job_id(self) -> JobId {
        // Sinks store these, so it can never change.
        JobId((self.query.0 >> 1).wrapping_add(self.batch))
    }

    /// The ids that the writes of `query` can have, from that of batch 0 on.
    pub fn job_ids(query: JobId) -> RangeInclusive<u64> {
        Self::new(query, 0).job_id().0..=Self::new(query, MAX_BATCH).job_id().0
    }

    /// The batch of `query` that the write `id` is, if it is one.
    pub fn batch_of(query: JobId, id: JobId) -> Option<u64> {
        let ids = Self::job_ids(query);
        ids.contains(&id.0).then(|| id.0 - ids.start())
    }
}

/// What becomes of a batch that is written again after a crash.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Guarantee {
    /// The sink remembers its epoch, and does nothing.
    ExactlyOnce,
    /// Its rows replace those that it wrote before.
    IdempotentByKey,
    /// Its rows are there twice.
    AtLeastOnce,
}

impl fmt::Display for Guarantee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ExactlyOnce => "exactly once",
            Self::IdempotentByKey => "idempotent by key",
            Self::AtLeastOnce => "at least once",
        })
    }
}

impl WriteJob {
    /// Describes the write of one batch of a stream to `sink`.
    pub fn of_epoch(epoch: Epoch, schema: SchemaRef, mode: SaveMode, sink: &dyn crate::Sink) -> Self {
        let job = Self { epoch: Some(epoch), may_repeat: true, ..Self::new(epoch.job_id(), schema, mode) };
        Self { may_repeat: sink.is_idempotent(&job), ..job }
    }
}
