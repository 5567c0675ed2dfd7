//! The records of a checkpoint. `docs/format.md` has their fields.
//!
//! ```text
//! overhand-checkpoint <version> <CRC-32 of the rest, in hex>
//! <JSON>
//! ```

use std::collections::HashSet;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::arrow::ipc::reader::StreamReader;
use overhand_sdk::arrow::ipc::writer::StreamWriter;
use overhand_sdk::random_id;
use overhand_sdk::{Error, ErrorKind, Folder, Result, Statistics};
use overhand_shuffle_core::internal::damaged;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::names::attempt_of;
use crate::chunk::ChunkFile;
use crate::digest::Digest;
use crate::partitioning::Partitioning;

pub(super) const MANIFEST: &str = "_overhand_checkpoint";
const MAGIC: &str = "overhand-checkpoint";
const VERSION: u32 = 1;
/// Starts an [`Origin`]'s plan. Raise it when digests are made differently, or when the same plan and inputs give
/// other rows than before, so that nothing stale is resumed.
const FINGERPRINT_PREFIX: &str = "3-";
const UNKNOWN_PREFIX: &str = "unknown-";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Manifest {
    /// Drawn at random, to tell it from others at the same place.
    pub(super) id: u64,
    /// Counts the commits to its folder from 1. It is 0 where a release wrote it that did not count.
    #[serde(default)]
    pub(super) generation: u64,
    pub(super) created_unix_ms: u64,
    pub(super) origin: Origin,
    /// An Arrow IPC stream with no batches, in Base64.
    pub(super) schema: String,
    #[serde(rename = "shape")]
    pub(super) partitioning: Partitioning,
    /// Those that have rows, in ascending order.
    pub(super) parts: Vec<Part>,
}

/// Digests of what the rows were computed from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    plan: String,
    inputs: String,
}

impl Origin {
    /// From the fingerprints of its steps and of its inputs.
    pub fn new(plan: Digest, inputs: Digest) -> Self {
        Self { plan: format!("{FINGERPRINT_PREFIX}{plan}"), inputs: inputs.to_string() }
    }

    /// Equal to no other.
    pub fn unknown() -> Self {
        Self { plan: format!("{UNKNOWN_PREFIX}{:016x}", random_id()), inputs: String::new() }
    }

    /// Why the rows are computed, though the folder holds some of the `earlier` origins.
    pub(super) fn difference(&self, earlier: &[&Self]) -> Option<&'static str> {
        let nearest = earlier.iter().find(|origin| origin.plan == self.plan).or(earlier.first())?;
        Some(match () {
            () if *nearest == self => "an earlier run did not finish",
            () if nearest.plan == self.plan => "an input has changed",
            () if nearest.plan.starts_with(FINGERPRINT_PREFIX) => "the plan has changed",
            () if nearest.plan.starts_with(UNKNOWN_PREFIX) => "what wrote it had no plan to compare",
            () => "another release wrote it, whose fingerprints cannot be compared",
        })
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Part {
    pub(super) number: u32,
    pub(super) file: ChunkFile,
    pub(super) statistics: Statistics,
}

/// Says that one part is whole, for a run that follows one which died before its manifest.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Receipt {
    pub(super) origin: Origin,
    /// A digest of how the rows were cut into parts.
    pub(super) division: String,
    /// That of the checkpoint which stood when the part was written. The next commit deletes the part.
    #[serde(default)]
    pub(super) generation: u64,
    pub(super) part: Part,
}

pub(super) fn encode_schema(schema: &SchemaRef) -> Result<String> {
    overhand_shuffle_core::internal::check_ipc_schema(schema)
        .map_err(|error| error.with_hint("cast it to a plain dictionary"))?;
    Ok(BASE64.encode(StreamWriter::try_new(Vec::new(), schema)?.into_inner()?))
}

impl Manifest {
    /// `None` where the folder holds none.
    pub(crate) async fn read(folder: &dyn Folder) -> Result<Option<Arc<Self>>> {
        match read_record::<Self>(folder, MANIFEST).await {
            Ok(manifest) => manifest.check_names(folder, MANIFEST).map(|()| Some(Arc::new(manifest))),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(super) fn check_names(&self, folder: &dyn Folder, record: &str) -> Result<()> {
        match self.parts.iter().all(|part| attempt_of(&part.file.name).is_some()) {
            true => Ok(()),
            false => {
                Err(damaged("it names a file that is no part")
                    .at(format_args!("{folder}/{record} is damaged")))
            }
        }
    }

    pub(super) fn missing_part(&self, files: &[String]) -> Option<&String> {
        let files = HashSet::<&String>::from_iter(files);
        self.parts.iter().map(|part| &part.file.name).find(|name| !files.contains(name))
    }

    pub(super) fn schema(&self) -> Result<SchemaRef> {
        let stream = BASE64.decode(&self.schema).map_err(|_| damaged("its schema is not Base64"))?;
        Ok(StreamReader::try_new(stream.as_slice(), None)?.schema())
    }
}

pub(super) fn encode_record(record: &impl Serialize) -> Result<Bytes> {
    let json = serde_json::to_string(record).map_err(Error::external)? + "\n";
    Ok(format!("{MAGIC} {VERSION} {:08x}\n{json}", crc32fast::hash(json.as_bytes())).into())
}

pub(super) async fn write_record(
    folder: &dyn Folder,
    name: &str,
    record: &(impl Serialize + Sync),
) -> Result<()> {
    let mut file = folder.create(name).await?;
    file.write(encode_record(record)?).await?;
    file.finish().await
}

pub(super) async fn read_record<T: DeserializeOwned>(folder: &dyn Folder, name: &str) -> Result<T> {
    let bytes = folder.read(name, None).await?;
    let damaged =
        |why: &str| damaged(why).at(format_args!("{folder}/{name} is damaged")).with_hint(super::DELETE_IT);
    let (head, json) = bytes.split_at(bytes.iter().position(|byte| *byte == b'\n').map_or(0, |end| end + 1));
    let head = String::from_utf8_lossy(head);
    let [MAGIC, version, checksum] = head.trim_end_matches('\n').split(' ').collect::<Vec<_>>()[..] else {
        return Err(damaged("it does not start as a checkpoint does"));
    };
    match version.parse::<u32>() {
        Ok(VERSION) if checksum == format!("{:08x}", crc32fast::hash(json)) => {
            serde_json::from_slice(json).map_err(|error| damaged(&error.to_string()))
        }
        Ok(later) if later > VERSION => {
            let message =
                format!("{folder}/{name} has format version {later}, and this release reads up to {VERSION}");
            Err(Error::unsupported(message).with_hint("use the release that wrote it, or a later one"))
        }
        _ => Err(damaged("its checksum does not match")),
    }
}
