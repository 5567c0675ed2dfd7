//! Reading a snapshot's manifests, a few blocks at a time.

use std::collections::HashMap;

use apache_avro::types::Value as Avro;
use apache_avro::{Schema as AvroSchema, from_avro_datum, to_avro_datum};
use bytes::Bytes;
use iceberg::spec::{
    DataFile, DataFileFormat, Literal, Manifest, ManifestFile, ManifestList, ManifestStatus, Snapshot,
};
use overhand_sdk::futures::{Stream, StreamExt, stream};
use overhand_sdk::{Error, ErrorKind, Result, Value};
use serde_json::Value as Json;

use super::catalog::Found;
use super::iceberg_error;
use super::values::value_of;
use crate::damage::guarded;
use crate::lake::Places;

/// An entry takes about a hundred times its stored size once the crate has parsed it.
const CHUNK_BYTES: usize = 64 << 10;
const MANIFESTS_AT_ONCE: usize = 4;
const MAGIC: &[u8] = b"Obj\x01";
const SYNC_BYTES: usize = 16;

/// A file that the snapshot has.
pub(super) struct Entry<'a> {
    pub(super) file: &'a DataFile,
    pub(super) spec_id: i32,
    pub(super) partition: Vec<Value>,
    pub(super) sequence: i64,
}

impl Entry<'_> {
    /// Equal for files of one partition.
    pub(super) fn partition_key(&self) -> String {
        format!("{} {:?}", self.spec_id, self.partition)
    }

    pub(super) fn check_readable(&self) -> Result<()> {
        let why = match self.file.file_format() {
            _ if self.file.key_metadata().is_some() => "is encrypted".to_owned(),
            DataFileFormat::Parquet => return Ok(()),
            other => format!("is in the format {other}, and only Parquet can be read"),
        };
        Err(Error::unsupported(format!("its file {} {why}", self.file.file_path()))
            .with_hint("have the table's own engine rewrite it as plain Parquet"))
    }
}

pub(super) async fn fetch(places: &Places, url: &str) -> Result<Bytes> {
    let place = places.of(url)?;
    place.get().await?.ok_or_else(|| {
        Error::invalid_data("the table's metadata names this file, and it is gone")
            .at(&place.name)
            .with_hint("its snapshot has probably expired: read a later one")
    })
}

pub(super) async fn list_of(table: &Found, snapshot: &Snapshot) -> Result<Vec<ManifestFile>> {
    let bytes = fetch(&table.places, snapshot.manifest_list()).await?;
    let list = guarded(|| {
        ManifestList::parse_with_version(&bytes, table.metadata.format_version()).map_err(iceberg_error)
    });
    Ok(list.map_err(|error| error.at(snapshot.manifest_list()))?.consume_entries().into_iter().collect())
}

pub(super) fn fetch_all(
    places: &Places,
    manifests: Vec<ManifestFile>,
) -> impl Stream<Item = Result<(ManifestFile, Bytes)>> + Send {
    let fetch = move |manifest: ManifestFile| async move {
        fetch(places, &manifest.manifest_path).await.map(|bytes| (manifest, bytes))
    };
    stream::iter(manifests).map(fetch).buffered(MANIFESTS_AT_ONCE)
}

pub(super) fn for_each_entry(
    manifest: &ManifestFile,
    bytes: &[u8],
    mut visit: impl FnMut(Entry) -> Result<()>,
) -> Result<()> {
    let at = |error: Error| error.at(&manifest.manifest_path);
    let (header, mut blocks) = guarded(|| split_header(bytes)).map_err(at)?;
    let (sync, mut count) = (&header[header.len() - SYNC_BYTES..], 0);
    while !blocks.is_empty() {
        // Each block ends with the header's random marker.
        let end = blocks.get(CHUNK_BYTES..).and_then(|rest| memchr::memmem::find(rest, sync));
        let chunk = blocks
            .split_off(..end.map_or(blocks.len(), |end| CHUNK_BYTES + end + SYNC_BYTES))
            .unwrap_or_default();
        let parsed = guarded(|| Manifest::parse_avro(&[&header, chunk].concat()).map_err(iceberg_error))
            .map_err(at)?;
        let fields = parsed
            .metadata()
            .partition_spec()
            .partition_type(parsed.metadata().schema())
            .map_err(iceberg_error)?;
        for entry in parsed.entries().iter().filter(|entry| entry.is_alive()) {
            let value = |(literal, field): (Option<&Literal>, &iceberg::spec::NestedFieldRef)| match literal {
                Some(Literal::Primitive(literal)) => value_of(literal, field.field_type.as_primitive_type()?),
                _ => literal.is_none().then_some(Value::Null),
            };
            let partition =
                entry.data_file().partition().iter().zip(fields.fields()).map(value).collect::<Option<_>>();
            let inherits = entry.status() == ManifestStatus::Added || manifest.sequence_number == 0;
            let sequence = entry.sequence_number().or(inherits.then_some(manifest.sequence_number));
            let (partition, sequence) = partition.zip(sequence).ok_or_else(|| {
                at(Error::invalid_data("an entry lacks its partition or its sequence number"))
            })?;
            count += 1;
            visit(Entry {
                file: entry.data_file(),
                spec_id: manifest.partition_spec_id,
                partition,
                sequence,
            })?;
        }
    }
    // A file that was cut at the end of a block is sound Avro.
    match manifest.added_files_count.zip(manifest.existing_files_count) {
        Some((added, existing)) if u64::from(added) + u64::from(existing) != count => {
            Err(at(Error::invalid_data(
                "it has another number of files than its list says, so it is cut off or damaged",
            )))
        }
        _ => Ok(()),
    }
}

/// The header and the blocks. Writers respell a partition field whose name Avro does not allow, and the crate would
/// then read its values as null. So the header's spec is given the names that the entries really have.
fn split_header(bytes: &[u8]) -> Result<(Vec<u8>, &[u8])> {
    let not_avro = || Error::invalid_data("this is no manifest, or it is damaged");
    let failed = |cause| Error::from_cause(ErrorKind::InvalidData, cause);
    let (mut rest, schema) =
        (bytes.strip_prefix(MAGIC).ok_or_else(not_avro)?, AvroSchema::map(AvroSchema::Bytes));
    let Avro::Map(mut header) = from_avro_datum(&schema, &mut rest, None).map_err(failed)? else {
        return Err(not_avro());
    };
    let (sync, blocks) = rest.split_at_checked(SYNC_BYTES).ok_or_else(not_avro)?;
    if let Some(spec) = with_stored_names(&header) {
        header.insert("partition-spec".into(), Avro::Bytes(spec.to_string().into()));
    }
    Ok(([MAGIC, &to_avro_datum(&schema, Avro::Map(header)).map_err(failed)?, sync].concat(), blocks))
}

fn with_stored_names(header: &HashMap<String, Avro>) -> Option<Json> {
    fn member<'a>(record: &'a Json, name: &str) -> Option<&'a Json> {
        record["fields"].as_array()?.iter().find(|field| field["name"] == name).map(|field| &field["type"])
    }
    let json = |key: &str| match header.get(key)? {
        Avro::Bytes(bytes) => serde_json::from_slice::<Json>(bytes).ok(),
        _ => None,
    };
    let (schema, mut spec) = (json("avro.schema")?, json("partition-spec")?);
    let stored = member(member(&schema, "data_file")?, "partition")?["fields"].as_array()?;
    for (field, stored) in spec.as_array_mut()?.iter_mut().zip(stored) {
        field.as_object_mut()?.insert("name".into(), stored["name"].clone());
    }
    Some(spec)
}
