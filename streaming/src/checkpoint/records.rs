//! The files of a stream's checkpoint. `docs/format.md` has the format.

use overhand_sdk::bytes::Bytes;
use overhand_sdk::{Error, JobId, Offset, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::state::{RESTORE, StoredRun};
use crate::stream::Nanos;

const MAGIC: &str = "overhand-stream";
const VERSION: u32 = 1;

/// What the checkpoint is of. It never changes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Metadata {
    pub(crate) id: JobId,
    pub(crate) partitions: usize,
    pub(crate) mode: String,
    pub(crate) sources: Vec<SourceRecord>,
    pub(crate) planner: String,
    /// A digest, since a plan may hold anything that the user wrote.
    pub(crate) plan: JobId,
    /// The types of each store's columns.
    pub(crate) stores: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct SourceRecord {
    pub(crate) identity: String,
    pub(crate) columns: String,
}

/// An entry of the offset log: all that a batch needs in order to give the same rows again.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Planned {
    /// Tells which run of the query wrote it.
    pub(crate) run: JobId,
    pub(crate) ends: Vec<Offset>,
    pub(crate) watermark: Option<Nanos>,
    pub(crate) unix_ms: u64,
}

/// A stream's newest event time so far, and the time that all of its parts have reached.
pub(crate) type StreamTimes = (Option<Nanos>, Option<Nanos>);

/// An entry of the commit log: where the query stands after a batch.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Committed {
    pub(crate) run: JobId,
    pub(crate) ends: Vec<Offset>,
    /// The watermark of this batch, and that of the next.
    pub(crate) watermark: Option<Nanos>,
    pub(crate) next_watermark: Option<Nanos>,
    pub(crate) event_times: Vec<StreamTimes>,
    /// The latest batch that the output was given.
    pub(crate) last_written: u64,
    /// The runs of each store, partition by partition.
    pub(crate) state: Vec<Vec<StoredRun>>,
}

pub(super) fn encode(record: &impl Serialize) -> Result<Bytes> {
    let json = serde_json::to_string(record).map_err(Error::external)?;
    Ok(format!("{MAGIC} {VERSION} {:08x}\n{json}", crc32fast::hash(json.as_bytes())).into())
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let damaged = || Error::invalid_data("this file is damaged").with_hint(RESTORE);
    let (head, json) =
        str::from_utf8(bytes).ok().and_then(|text| text.split_once('\n')).ok_or_else(damaged)?;
    let [MAGIC, version, crc] = Vec::from_iter(head.split(' '))[..] else { return Err(damaged()) };
    if version.parse::<u32>().map_err(|_| damaged())? > VERSION {
        return Err(Error::unsupported(format!(
            "it has format version {version}, and this release reads up to {VERSION}"
        ))
        .with_hint("use the release that wrote it, or a later one"));
    }
    if crc != format!("{:08x}", crc32fast::hash(json.as_bytes())) {
        return Err(damaged());
    }
    serde_json::from_str(json).map_err(|_| damaged())
}

impl Metadata {
    /// Refuses a `new` query that is not the one which made the checkpoint.
    pub(super) fn check(&self, new: &Self) -> Result<()> {
        const ANEW: &str = "give this query a checkpoint of its own, and a new output, since it starts over";
        let refuse = |why: String| Err(Error::invalid_argument(why).with_hint(ANEW));
        for (own, new) in self.sources.iter().zip(&new.sources) {
            if own.identity != new.identity {
                let why = format!(
                    "this checkpoint is of another source: of {}, not of {}",
                    own.identity, new.identity
                );
                return Err(Error::invalid_argument(why)
                    .with_hint(format!("name the first, with its format; or {ANEW}")));
            }
            if own.columns != new.columns {
                let why = format!(
                    "this checkpoint's source had the columns ({}), and now has ({})",
                    own.columns, new.columns
                );
                return Err(Error::invalid_argument(why)
                    .with_hint(format!("give the first as its schema; or {ANEW}")));
            }
        }
        if self.mode != new.mode {
            return refuse(format!("this checkpoint is of a query in the output mode {}", self.mode));
        }
        // A later release of the same planner may spell the same plan otherwise.
        let engine = |planner: &str| planner.split(' ').next().map(str::to_owned);
        let is_same_plan = if self.planner == new.planner {
            self.plan == new.plan
        } else {
            engine(&self.planner) == engine(&new.planner)
        };
        if !is_same_plan || self.sources.len() != new.sources.len() || self.stores != new.stores {
            return refuse("this checkpoint is of another query".into());
        }
        Ok(())
    }
}
