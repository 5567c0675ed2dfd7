//! How a query runs.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use overhand_sdk::{Error, Result, unknown_name};
use overhand_shuffle::Place;
use tokio_util::sync::CancellationToken;

use crate::StreamEvent;

/// When a batch starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Trigger {
    /// So long after the last one started, or as soon as that has ended. The default has no wait.
    Every(Duration),
    /// At once, until the rows that were there at the start are worked off. Then the query ends.
    AvailableNow,
}

/// Which rows of its result a query writes, as in Spark.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OutputMode {
    /// Each row once, when it can no longer change.
    #[default]
    Append,
    /// The rows that a batch has changed.
    Update,
    /// All rows, in each batch.
    Complete,
}

const MODES: [(OutputMode, &str); 3] =
    [(OutputMode::Append, "append"), (OutputMode::Update, "update"), (OutputMode::Complete, "complete")];

impl fmt::Display for OutputMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MODES.iter().find(|(mode, _)| mode == self).map_or("", |(_, name)| name))
    }
}

impl FromStr for OutputMode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = MODES.iter().find(|(_, name)| name.eq_ignore_ascii_case(text)).map(|(mode, _)| *mode);
        found.ok_or_else(|| unknown_name("output mode", text, MODES.map(|(_, name)| name)))
    }
}

/// Ends a query once its current batch is committed. Clones share it.
#[derive(Debug, Clone, Default)]
pub struct StopHandle(pub(crate) CancellationToken);

impl StopHandle {
    /// Asks the query to end.
    pub fn stop(&self) {
        self.0.cancel();
    }
}

pub(crate) type Listener = Arc<dyn Fn(&StreamEvent) + Send + Sync>;

/// A query's checkpoint, and its settings.
#[derive(Clone)]
#[must_use]
pub struct StreamOptions {
    pub(crate) checkpoint: Option<Place>,
    pub(crate) trigger: Trigger,
    pub(crate) mode: OutputMode,
    pub(crate) stop: StopHandle,
    pub(crate) listener: Option<Listener>,
    pub(crate) history: Option<PathBuf>,
    pub(crate) patience: Duration,
    pub(crate) allows_repeat: bool,
}

impl StreamOptions {
    /// Keeps offsets and state in the folder or URL `checkpoint`, and goes on from what is there.
    pub fn new(checkpoint: impl Into<Place>) -> Self {
        Self { checkpoint: Some(checkpoint.into()), ..Self::temporary() }
    }

    /// For trying a query. Its checkpoint goes when it ends, so each run starts over.
    pub fn temporary() -> Self {
        let (mode, stop, listener, history, allows_repeat) = Default::default();
        let (trigger, patience) = (Trigger::Every(Duration::ZERO), Duration::from_secs(300));
        Self { checkpoint: None, trigger, mode, stop, listener, history, patience, allows_repeat }
    }

    /// Says when a batch starts.
    pub fn trigger(self, trigger: Trigger) -> Self {
        Self { trigger, ..self }
    }

    /// Says which rows are written.
    pub fn output_mode(self, mode: OutputMode) -> Self {
        Self { mode, ..self }
    }

    /// Has `listener` told of the start, each batch and each warning. Without one, warnings go to `tracing`.
    pub fn on_event(self, listener: impl Fn(&StreamEvent) + Send + Sync + 'static) -> Self {
        Self { listener: Some(Arc::new(listener)), ..self }
    }

    /// Writes an event log in `folder`, with a line for each batch.
    pub fn history(self, folder: impl Into<PathBuf>) -> Self {
        Self { history: Some(folder.into()), ..self }
    }

    /// For how long a batch is tried again after a retryable error, such as a broker's restart: 5 minutes.
    pub fn retry_for(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Writes the batch that a crash cut short even if the output can no longer tell whether it has it.
    pub fn allow_repeat(self) -> Self {
        Self { allows_repeat: true, ..self }
    }

    /// Which rows are written.
    #[doc(hidden)]
    pub fn mode(&self) -> OutputMode {
        self.mode
    }

    /// What ends the query.
    pub fn stop_handle(&self) -> StopHandle {
        self.stop.clone()
    }
}

impl fmt::Debug for StreamOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("StreamOptions");
        fields
            .field("checkpoint", &self.checkpoint)
            .field("trigger", &self.trigger)
            .field("mode", &self.mode)
            .finish_non_exhaustive()
    }
}
