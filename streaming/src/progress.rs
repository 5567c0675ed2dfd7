//! What a query tells as it runs.

use std::fmt;

use bytesize::ByteSize;
use overhand_sdk::Guarantee;
use serde::Serialize;

/// What a listener is told. It displays as one line.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum StreamEvent {
    /// The checkpoint is read, and the output checked.
    #[non_exhaustive]
    Started {
        /// What the output gives.
        guarantee: Guarantee,
        /// The batch that comes next.
        batch: u64,
    },
    /// A batch is committed.
    Batch(BatchProgress),
    /// What the user should know.
    Warning(String),
}

/// The figures of one batch. They serialize as the command's JSON.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct BatchProgress {
    /// Its number, from 1.
    pub batch: u64,
    /// The rows that it read.
    pub input_rows: u64,
    /// The rows that it gave.
    pub output_rows: u64,
    /// The rows that were dropped because the watermark had passed them.
    pub late_rows: u64,
    /// The bad rows that were set aside.
    pub rejected_rows: u64,
    /// From asking for offsets to the commit.
    pub duration_ms: f64,
    /// The records or files that were there when it began, and are left for later batches.
    pub lag: u64,
    /// The event time up to which it closed windows, as in `2026-01-31T12:00:00Z`.
    pub watermark: Option<String>,
    /// The rows of state, with those that are replaced or expired but not yet compacted away.
    pub state_rows: u64,
    /// Their size in the checkpoint.
    pub state_bytes: u64,
    /// On a cluster, how many state partitions were read from the checkpoint, having moved to another executor.
    pub state_loads: u64,
}

/// The sums over one run.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamReport {
    /// The batches that it committed.
    pub batches: u64,
    /// The rows that they read.
    pub input_rows: u64,
    /// The rows that they gave.
    pub output_rows: u64,
    /// The rows that came too late.
    pub late_rows: u64,
}

impl StreamReport {
    pub(crate) fn add(&mut self, batch: &BatchProgress) {
        self.batches += 1;
        self.input_rows += batch.input_rows;
        self.output_rows += batch.output_rows;
        self.late_rows += batch.late_rows;
    }
}

impl fmt::Display for BatchProgress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { batch, input_rows, output_rows, duration_ms, lag, .. } = self;
        write!(f, "Batch {batch}: {input_rows} rows in, {output_rows} out, {duration_ms:.0} ms, lag {lag}")?;
        for (rows, what) in [(self.late_rows, "late"), (self.rejected_rows, "rejected")] {
            if rows > 0 {
                write!(f, ", {rows} {what}")?;
            }
        }
        self.watermark.iter().try_for_each(|watermark| write!(f, ", watermark {watermark}"))?;
        if self.state_rows > 0 {
            write!(f, ", state {} rows in {}", self.state_rows, ByteSize(self.state_bytes))?;
        }
        Ok(())
    }
}

impl fmt::Display for StreamEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Started { guarantee, batch } => {
                write!(f, "Streaming from batch {batch}. Rows are written {guarantee}")
            }
            Self::Batch(progress) => progress.fmt(f),
            Self::Warning(warning) => write!(f, "warning: {warning}"),
        }
    }
}
