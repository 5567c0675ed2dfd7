//! A small job runner on Overhand's shuffle. A [`Session`] opens sources, and a [`Dataset`] is a lazy chain of
//! steps from one to a sink.

mod api;
mod barrier;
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
pub use barrier::{BarrierContext, PartitionContext};
#[doc(hidden)]
pub use history::EngineLog;
pub use history::{Event, History, JobLog, JobState, JobSummary, TaskRecord};
pub use join::{JoinKey, JoinKind};
pub use pipe::{Pipe, PipeFormat};
pub use scheduler::{CheckpointReport, JobReport, ShuffleReport};
pub use session::{Progress, Session, SessionBuilder};
#[doc(hidden)]
pub use session::{bytes_for_tasks, max_tasks};

/// What a cluster of the same version needs for its barrier stages. It is no public interface.
#[doc(hidden)]
pub mod barrier_parts {
    pub use crate::barrier::{
        BarrierFunction, Call, MAX_GATHERED_BYTES, Meeting, Rendezvous, barrier_function, out_of_step,
        restarts_after,
    };
}
