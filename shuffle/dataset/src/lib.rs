//! A small job runner on Overhand's shuffle. A [`Session`] opens sources, and a [`Dataset`] is a lazy chain of
//! steps from one to a sink.

mod api;
mod execution;
mod history;
mod join;
mod partitions;
mod pipe;
mod plan;
mod scheduler;
mod session;
mod threads;

pub use api::Dataset;
#[doc(hidden)]
pub use api::{check_side_outputs, real_path};
#[doc(hidden)]
pub use history::StreamLog;
pub use history::{Event, History, JobLog, JobState, JobSummary, TaskRecord};
pub use join::{JoinKey, JoinKind};
pub use pipe::{Pipe, PipeFormat};
pub use scheduler::{CheckpointReport, JobReport, ShuffleReport};
pub use session::{Progress, Session, SessionBuilder};
#[doc(hidden)]
pub use session::{bytes_for_tasks, max_tasks};
