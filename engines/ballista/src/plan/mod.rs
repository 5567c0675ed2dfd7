//! What plans carry between the client, the scheduler and the executors.

mod address;
mod codec;
mod inner;
mod kept;
mod maps;
mod placement;
mod scan;
mod stage;
mod step;
pub(crate) mod stream;
mod tables;
mod window;
mod write;

pub(crate) use address::portable_place;
pub(crate) use codec::Codec;
pub(crate) use inner::InnerStageExec;
pub(crate) use kept::KeptResult;
pub(crate) use maps::{Maps, MapsExec};
pub(crate) use placement::{gang_in, preferences};
pub(crate) use scan::{ScanHold, for_scheduler, hold_scans, live_table};
pub(crate) use stage::{StageNode, StagePlanner};
pub(crate) use step::{Assignment, ROUTE, Runner, Step, StepExec, StepNode, text_in};
pub(crate) use tables::TableSpec;
