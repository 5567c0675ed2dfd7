//! Stands for `remote.rs` without the feature `object-store`. Its types have no values, so none of it can run.

use std::ops::Range;

use bytes::Bytes;
use overhand_sdk::{Error, Result};

use super::open_output::OpenOutput;
use super::output::FinishedOutput;
use super::{IsWanted, ShuffleStorage};
use crate::{MapId, MapStatus, ShuffleHandle, ShuffleId};

#[derive(Debug)]
pub(super) enum Remote {}

#[derive(Debug)]
pub(super) enum Object {}

impl Object {
    pub(super) fn located(&self, _: Error) -> Error {
        match *self {}
    }

    pub(super) async fn read(&self, _: Range<u64>, _: u64) -> Result<Option<Bytes>> {
        match *self {}
    }
}

impl Remote {
    pub(super) fn of(_: &ShuffleStorage, _: Option<&str>) -> Option<Self> {
        None
    }

    pub(super) async fn open(&self, _: &ShuffleHandle, _: MapId) -> Result<OpenOutput> {
        match *self {}
    }

    pub(super) async fn commit(
        &self,
        _: &ShuffleHandle,
        _: FinishedOutput,
        _: IsWanted<'_>,
    ) -> Result<Option<MapStatus>> {
        match *self {}
    }

    pub(super) async fn remove(&self, _: ShuffleId) -> Result<()> {
        match *self {}
    }
}
