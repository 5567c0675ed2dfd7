//! The records of a checkpoint. `docs/format.md` has their fields.
//!
//! ```text
//! overhand-checkpoint <version> <CRC-32 of the rest, in hex>
//! <JSON>
//! ```

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::arrow::ipc::reader::StreamReader;
use overhand_sdk::arrow::ipc::writer::StreamWriter;
use overhand_sdk::{Error, ErrorKind, Folder, Result, Statistics};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::block::damaged;
use crate::shape::Shape;
use crate::storage::{ChunkFile, UNFINISHED};

pub(super) const MANIFEST: &str = "_overhand_checkpoint";
const MAGIC: &str = "overhand-checkpoint";
const VERSION: u32 = 1;
/// Not `part-`, which a sink would take for its own, and delete in an overwrite.
const PART_PREFIX: &str = "rows-";
pub(super) const DATA_ENDING: &str = ".blocks";
pub(super) const RECEIPT_ENDING: &str = ".done";

/// Writing it commits the checkpoint.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// Drawn at random, to tell it from others at the same place.
    pub(super) id: u64,
    pub(super) created_unix_ms: u64,
    pub(super) origin: Origin,
    /// An Arrow IPC stream with no batches, in Base64.
    pub(super) schema: String,
    pub(super) shape: Shape,
    /// Those that have rows, in ascending order.
    pub(super) parts: Vec<Part>,
}

/// Digests of what the rows were computed from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub(crate) plan: String,
    pub(crate) inputs: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Part {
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
    pub(super) part: Part,
}

pub(super) fn encode_schema(schema: &SchemaRef) -> Result<String> {
    crate::block::check_ipc_schema(schema)
        .map_err(|error| error.with_hint("cast it to a plain dictionary"))?;
    Ok(BASE64.encode(StreamWriter::try_new(Vec::new(), schema)?.into_inner()?))
}

impl Manifest {
    /// `None` where the folder holds none.
    pub(crate) async fn read(folder: &dyn Folder) -> Result<Option<Arc<Self>>> {
        match read_record::<Self>(folder, MANIFEST).await {
            Ok(manifest) if manifest.parts.iter().all(|part| is_ours(&part.file.name)) => {
                Ok(Some(Arc::new(manifest)))
            }
            Ok(_) => {
                Err(damaged("it names a file that is no part")
                    .at(format_args!("{folder}/{MANIFEST} is damaged")))
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(super) fn schema(&self) -> Result<SchemaRef> {
        let stream = BASE64.decode(&self.schema).map_err(|_| damaged("its schema is not Base64"))?;
        Ok(StreamReader::try_new(stream.as_slice(), None)?.schema())
    }
}

pub(super) fn part_name(number: u32, attempt: u64, ending: &str) -> String {
    format!("{PART_PREFIX}{number:05}-{attempt:016x}{ending}")
}

/// Whether a checkpoint could have written a file of this name. No other is ever deleted.
pub(super) fn is_ours(name: &str) -> bool {
    let name = name.strip_suffix(UNFINISHED).unwrap_or(name);
    let middle = [DATA_ENDING, RECEIPT_ENDING]
        .iter()
        .find_map(|ending| name.strip_prefix(PART_PREFIX)?.strip_suffix(ending));
    let is_part = |(number, attempt): (&str, &str)| {
        number.parse::<u32>().is_ok()
            && attempt.len() == 16
            && attempt.bytes().all(|digit| digit.is_ascii_hexdigit())
    };
    name == MANIFEST || middle.and_then(|middle| middle.split_once('-')).is_some_and(is_part)
}

pub(super) async fn write_record(
    folder: &dyn Folder,
    name: &str,
    record: &(impl Serialize + Sync),
) -> Result<()> {
    let json = serde_json::to_string(record).map_err(Error::external)? + "\n";
    let mut file = folder.create(name).await?;
    file.write(format!("{MAGIC} {VERSION} {:08x}\n{json}", crc32fast::hash(json.as_bytes())).into()).await?;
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
