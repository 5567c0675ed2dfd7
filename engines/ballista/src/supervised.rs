//! What a launcher's children tell it: a line of JSON on standard output whenever something changes.

use std::collections::BTreeSet;
use std::time::Duration;

use overhand_sdk::{Error, Result};
use serde::{Deserialize, Serialize};

const INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SchedulerReport {
    pub(crate) port: u16,
    pub(crate) waiting_tasks: usize,
    pub(crate) registered: BTreeSet<String>,
    pub(crate) busy: BTreeSet<String>,
    pub(crate) streams: Vec<StreamLoad>,
}

/// All batches so far of one streaming query that has a trigger interval.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StreamLoad {
    pub(crate) query: u64,
    pub(crate) batches: u64,
    /// Of each one's time over the interval.
    pub(crate) sum: f64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ExecutorReport {
    /// It shows work that began and ended between two reports.
    pub(crate) tasks_started: u64,
    /// Whether a job still has files here: for a later stage, or for its client.
    pub(crate) holds_output: bool,
    /// Whether a persisted frame has.
    pub(crate) holds_cache: bool,
}

/// Reports until standard input ends, which it also does when the launcher is killed.
pub(crate) async fn report<T: Serialize + PartialEq, F: Future<Output = T>>(
    observe: impl Fn() -> F,
) -> Result<()> {
    let reporting = async {
        let mut last = None;
        loop {
            let now = Some(observe().await);
            if now != last {
                let line = serde_json::to_string(&now).map_err(Error::external)?;
                overhand_cli::terminal::bytes(format!("\n{line}\n").as_bytes())?;
            }
            last = now;
            tokio::time::sleep(INTERVAL).await;
        }
    };
    let (mut input, mut nowhere) = (tokio::io::stdin(), tokio::io::sink());
    tokio::select! {
        failed = reporting => failed,
        ended = tokio::io::copy(&mut input, &mut nowhere) => Ok(ended.map(drop)?),
    }
}
