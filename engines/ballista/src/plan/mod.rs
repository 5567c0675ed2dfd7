//! What plans carry between the client, the scheduler and the executors.

mod address;
mod codec;
mod inner;
mod scan;
mod stage;
mod tables;
mod window;
mod write;

pub(crate) use codec::Codec;
pub(crate) use inner::InnerStageExec;
pub(crate) use scan::{ScanHold, hold_scans, live_table};
pub(crate) use stage::{StageNode, StagePlanner};
pub(crate) use tables::TableSpec;
