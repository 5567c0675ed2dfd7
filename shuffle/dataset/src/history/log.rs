//! Writing one job's event log.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Mutex;

use overhand_sdk::random_id;
use overhand_sdk::{Error, Result};
use overhand_shuffle_core::internal::{io_error, lock};
use serde::Serialize;

use super::event::{ENDING, Event, Head, VERSION};
use super::unix_ms;

/// Each event is one line and one write, so a crash can spoil only the last. The file is locked while
/// the job lives.
pub(crate) struct EventLog {
    pub(crate) id: String,
    /// `None` once a write has failed.
    file: Mutex<Option<File>>,
}

fn line_of(record: &impl Serialize) -> std::io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(record)?;
    line.push(b'\n');
    Ok(line)
}

impl EventLog {
    pub(crate) fn create(folder: &Path, name: String) -> Result<Self> {
        let head = Head { overhand_event_log: VERSION, name, started_unix_ms: unix_ms() };
        let id = format!("{:012x}", random_id() >> 16);
        let create = || {
            std::fs::create_dir_all(folder)?;
            let mut file = File::create_new(folder.join(format!("{id}{ENDING}")))?;
            file.lock()?;
            file.write_all(&line_of(&head)?).map(|()| file)
        };
        let file = create().map_err(|error| io_error(error, folder).at("cannot start the event log"))?;
        Ok(Self { id, file: Mutex::new(Some(file)) })
    }

    /// A log that cannot be written must not fail its job.
    pub(crate) fn append(&self, event: &Event) {
        let file = &mut *lock(&self.file);
        if let Some(Err(error)) = file.as_mut().map(|file| file.write_all(&line_of(event)?)) {
            tracing::warn!(%error, "the event log ends early");
            *file = None;
        }
        file.take_if(|_| matches!(event, Event::End { .. }));
    }
}

/// What is logged of an error. Later lines may quote a command's output, which can hold anything.
pub(crate) fn first_line(error: &Error) -> String {
    const MAX_CHARS: usize = 500;
    error.message().lines().next().unwrap_or_default().chars().take(MAX_CHARS).collect()
}
