//! A verdict on a source or a sink, with one call in a test. It needs the feature `conformance`.
//!
//! ```
//! use std::sync::Arc;
//!
//! use overhand_sdk::arrow::array::{ArrayRef, Int64Array, RecordBatch};
//! use overhand_sdk::conformance::Conformance;
//! use overhand_sdk::{Result, Table};
//!
//! # futures::executor::block_on(async {
//! let numbers: ArrayRef = Arc::new(Int64Array::from(vec![Some(1), None, Some(3)]));
//! let rows = RecordBatch::try_from_iter([("n", numbers)])?;
//! let open = async || Ok(Table::from_batches(rows.schema(), vec![vec![rows.clone()]]));
//! Conformance::new().check_source(open).await?;
//! # Result::<()>::Ok(()) }).unwrap();
//! ```

mod cases;
mod claims;
mod declared;
mod rows;
mod sink;
mod source;
mod stream;

use std::sync::Arc;

use crate::arrow::array::RecordBatch;
use crate::{Error, ErrorKind, Folder, Result, Sink, StreamSource, Table};

/// The checks, and their settings. A failure is an [`ErrorKind::External`] that says what is wrong.
#[derive(Debug, Clone)]
#[must_use]
pub struct Conformance {
    seed: u64,
    cases: usize,
    expected: Option<Vec<RecordBatch>>,
}

impl Default for Conformance {
    fn default() -> Self {
        Self { seed: 0, cases: 300, expected: None }
    }
}

impl Conformance {
    /// 300 cases from seed 0, so that a test gives the same verdict on each run.
    pub fn new() -> Self {
        Self::default()
    }

    /// Draws other cases.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// How many scans to draw, after the boundary cases.
    pub fn cases(self, cases: usize) -> Self {
        Self { cases, ..self }
    }

    /// The rows that the source holds, in any order. Without them a full scan is the reference, so
    /// a row that no split returns goes unseen, and one that two splits return is taken for a fault.
    pub fn expect_rows(self, rows: impl IntoIterator<Item = RecordBatch>) -> Self {
        Self { expected: Some(rows.into_iter().collect()), ..self }
    }

    /// Compares scans with random columns, predicates and limits with a full scan that is filtered
    /// afterwards, and holds statistics, aggregates, ordering and partitioning to the rows. The boundary cases come first,
    /// whatever the seed: limits of 0, 1 and around each size, no columns, and tests at each column's ends.
    ///
    /// `open` is called twice: one table plans the splits, and the other reads them once they have
    /// been serialized. The rows must fit in memory. Give them nulls, NaN and odd text.
    pub async fn check_source(&self, open: impl AsyncFn() -> Result<Table>) -> Result<()> {
        source::check(self, open().await?, open().await?).await
    }

    /// Reads a stream in small batches, and checks that a range gives the same rows again, also in another
    /// source, and that neighbouring ranges neither overlap nor leave a gap.
    ///
    /// `open` gives the source, which must have rows for two batches or more, and gain none meanwhile. `folder` is
    /// an empty one, for a source that keeps a log.
    pub async fn check_stream(
        &self,
        folder: Arc<dyn Folder>,
        open: impl AsyncFn() -> Result<Arc<dyn StreamSource>>,
    ) -> Result<()> {
        stream::check(self, folder, open).await
    }

    /// Writes `rows`, of which there must be three or more, through commits, retries, aborts and
    /// each save mode that the sink does not refuse as [`ErrorKind::Unsupported`]. A sink that declares
    /// them is also held to a repeated commit or epoch, to overwriting partitions, and to an upsert. That takes the
    /// first column with no null and no value twice for its key. A sink that is not atomic is held to its
    /// [`guarantee`](Sink::guarantee), in place of retries and aborts.
    ///
    /// Each number stands for another place, which starts out empty. `open` gives a new sink for it,
    /// and `read` its rows: none, or [`ErrorKind::NotFound`], before the first commit.
    pub async fn check_sink(
        &self,
        rows: &RecordBatch,
        open: impl AsyncFn(usize) -> Result<Arc<dyn Sink>>,
        read: impl AsyncFn(usize) -> Result<Vec<RecordBatch>>,
    ) -> Result<()> {
        sink::Trial { rows, open, read }.check().await
    }
}

fn fault(what: impl Into<String>) -> Error {
    Error::new(ErrorKind::External, what)
}

/// `value`, as another process would get it.
fn sent<T: serde::Serialize + serde::de::DeserializeOwned>(value: &T) -> Result<T> {
    serde_json::to_string(value).and_then(|json| serde_json::from_str(&json)).map_err(Error::external)
}
