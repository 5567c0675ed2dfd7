//! Map outputs as local files.

use std::fs::{self, File};
use std::path::PathBuf;

use overhand_sdk::Result;

use super::open_output::OpenOutput;
use super::output::FinishedOutput;
use super::stored::Stored;
use crate::scratch::{Scratch, io_error, unless_missing};
use crate::{MapId, MapStatus, ShuffleHandle, ShuffleId};

pub(super) fn name_prefix(shuffle: ShuffleId) -> String {
    format!("shuffle_{shuffle}_")
}

pub(super) fn data_file(scratch: &Scratch, shuffle: ShuffleId, map: MapId) -> PathBuf {
    scratch.folder(map.0 as usize).join(format!("{}{map}_0.data", name_prefix(shuffle)))
}

pub(super) async fn open(scratch: &Scratch, shuffle: &ShuffleHandle, map: MapId) -> Result<OpenOutput> {
    let data = data_file(scratch, shuffle.id(), map);
    let index = Stored::file(data.with_extension("index"))?;
    OpenOutput::open(Stored::file(data)?, index, shuffle.partitions()).await
}

/// Keeps other processes from committing, where they can.
pub(super) fn lock_if_shared(scratch: &Scratch) -> Result<Option<File>> {
    let folder = scratch.folder(0);
    let locked = || File::open(folder).and_then(|file| file.lock().map(|()| file));
    scratch.is_shared().then(locked).transpose().map_err(|error| io_error(error, folder))
}

pub(super) fn publish(scratch: &Scratch, shuffle: ShuffleId, output: FinishedOutput) -> Result<MapStatus> {
    let data = data_file(scratch, shuffle, output.status.map());
    let index = data.with_extension("index");
    // The index goes first and comes last, so that one never stands beside another attempt's data.
    unless_missing(fs::remove_file(&index), &index)?;
    for (spool, path) in [(output.data, data), (output.index, index)] {
        let renamed = spool.into_file().and_then(|file| Ok(file.persist(&path)?));
        renamed.map_err(|error| io_error(error, &path))?;
    }
    Ok(output.status)
}

/// Removes every file of `shuffle`, committed or not.
pub(super) fn remove(scratch: &Scratch, shuffle: ShuffleId) -> Result<()> {
    let prefix = name_prefix(shuffle);
    for folder in scratch.folders() {
        for entry in fs::read_dir(folder).into_iter().flatten() {
            let path = entry.map_err(|error| io_error(error, folder))?.path();
            let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
            if name.starts_with(&prefix) && [".data", ".index", ".tmp"].iter().any(|end| name.ends_with(end))
            {
                unless_missing(fs::remove_file(&path), &path)?;
            }
        }
    }
    Ok(())
}
