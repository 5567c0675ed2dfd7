//! Jobs, their stages and their tasks: running them, retrying them, and making up for lost rows.
//! It is Spark's `DAGScheduler` and `TaskScheduler`, for one process.

mod broadcasts;
mod job;
mod recovery;
mod report;
mod tasks;

pub(crate) use job::Job;
pub use report::{CheckpointReport, JobReport, ShuffleReport};
pub(crate) use tasks::{Stage, Task, first_cause};
