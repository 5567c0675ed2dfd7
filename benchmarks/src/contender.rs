//! What is timed.

use std::path::Path;
use std::time::{Duration, Instant};

use overhand_shuffle::Result;
use overhand_shuffle::arrow::array::RecordBatch;
use overhand_shuffle::async_trait;

use crate::shapes::Data;

pub(crate) type Consumer<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<()>;

#[async_trait(?Send)]
pub(crate) trait Contender {
    fn name(&self) -> String;

    /// Whether it returns other rows than it was given, which then must equal the first contender's.
    fn changes_rows(&self) -> bool {
        false
    }

    /// Writes every map to files in `folder`, then reads every partition into `consume`.
    async fn shuffle(&self, data: &Data, folder: &Path, consume: Consumer<'_>) -> Result<Round>;
}

#[derive(Clone, Copy)]
pub(crate) struct Round {
    pub(crate) write: Duration,
    pub(crate) read: Duration,
    /// Of the data files, without their indexes.
    pub(crate) bytes: u64,
    pub(crate) spills: Option<u64>,
}

impl Round {
    /// A round whose reading ends now.
    pub(crate) fn ending_now(started: Instant, written: Instant, bytes: u64) -> Self {
        Self { write: written - started, read: written.elapsed(), bytes, spills: None }
    }

    pub(crate) fn seconds(&self) -> f64 {
        (self.write + self.read).as_secs_f64()
    }
}
