//! The event log of a job that no `Dataset` runs: a streaming query, or one on a cluster.

use std::path::Path;
use std::time::Instant;

use overhand_sdk::{Error, Result};

use super::{Event, EventLog, check_is_local, first_line};

/// For the streaming and cluster crates of the same version.
pub struct EngineLog {
    log: EventLog,
    started: Instant,
}

#[allow(missing_docs)]
impl EngineLog {
    pub fn create(folder: &Path, name: String) -> Result<Self> {
        let log = check_is_local(folder).and_then(|()| EventLog::create(folder, name))?;
        Ok(Self { log, started: Instant::now() })
    }

    pub fn append(&self, event: &Event) {
        self.log.append(event);
    }

    pub fn note(&self, text: String) {
        self.log.append(&Event::Note { text, at_ms: self.started.elapsed().as_millis() as u64 });
    }

    pub fn end(&self, rows: u64, error: Option<&Error>) {
        let at_ms = self.started.elapsed().as_millis() as u64;
        self.log.append(&Event::End { at_ms, rows, error: error.map(first_line) });
    }
}
