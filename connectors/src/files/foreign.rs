//! Folders that another system's log governs. Their files are not their rows: some have been removed, and
//! others not yet committed.

use std::future::ready;

use object_store::{ListResult, ObjectMeta};
use overhand_sdk::futures::future::try_join_all;
use overhand_sdk::futures::{StreamExt, TryStreamExt};
use overhand_sdk::{Error, Result};

use super::store_path::{StorePath, is_denied};

/// A folder that gives a system away, if one of its first files has such a name.
pub(crate) struct Marker {
    system: &'static str,
    folder: &'static str,
    is_proof: fn(&str) -> bool,
}

/// How the name of a file starts that marks a lake table before its first commit.
pub(crate) const CREATING: &str = ".overhand-creating-";

pub(crate) const DELTA: Marker =
    Marker { system: "a Delta Lake table", folder: "_delta_log", is_proof: |_| true };
pub(crate) const ICEBERG: Marker =
    Marker { system: "an Iceberg table", folder: "metadata", is_proof: is_iceberg_metadata };
const MARKERS: [Marker; 6] = [
    DELTA,
    ICEBERG,
    Marker { system: "a Hudi table", folder: ".hoodie", is_proof: |_| true },
    Marker { system: "a Paimon table", folder: "snapshot", is_proof: is_paimon_snapshot },
    Marker { system: "a Lance table", folder: "_versions", is_proof: |name| name.ends_with(".manifest") },
    Marker { system: "the output of a Spark stream", folder: "_spark_metadata", is_proof: |_| true },
];
/// One page of a store's listing.
const MAX_FILES_SEEN: usize = 1000;

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// `v3.metadata.json` or `00003-<uuid>.metadata.json`, or a manifest: `snap-….avro` or `<uuid>-m0.avro`.
fn is_iceberg_metadata(name: &str) -> bool {
    let is_versioned = name.trim_start_matches('v').split(['.', '-']).next().is_some_and(is_number);
    let is_manifest = |stem: &str| {
        stem.starts_with("snap-") || stem.rsplit_once("-m").is_some_and(|(_, number)| is_number(number))
    };
    (is_versioned && name.trim_end_matches(".gz").ends_with(".metadata.json"))
        || name == "version-hint.text"
        || name.starts_with(CREATING)
        || name.strip_suffix(".avro").is_some_and(is_manifest)
}

fn is_paimon_snapshot(name: &str) -> bool {
    name.strip_prefix("snapshot-").is_some_and(is_number)
}

/// `delta_0000002_0000002_0000`, or `base_0000001`.
fn is_hive_transaction(folder: &str) -> bool {
    let ids = ["delta_", "delete_delta_", "base_"].iter().find_map(|kind| folder.strip_prefix(kind));
    ids.and_then(|ids| ids.split('_').next())
        .is_some_and(|id| id.len() == 7 && id.starts_with('0') && is_number(id))
}

/// `ducklake-<uuid>.parquet`, whose log is in a database.
fn is_ducklake_file(name: &str) -> bool {
    let id = name.strip_prefix("ducklake-").and_then(|rest| rest.strip_suffix(".parquet"));
    id.is_some_and(|id| id.trim_end_matches("-delete").len() == 36)
}

fn refusal(folder: &StorePath, system: &str) -> Error {
    let cure = match system {
        _ if system == DELTA.system => {
            "name the table's own folder and no other format, in a build with the feature delta"
        }
        _ if system == ICEBERG.system => {
            "name the table's own folder and no other format, in a build with the feature iceberg"
        }
        _ => "use that system's own tools",
    };
    Error::unsupported(format!("this is {system}, whose own log says which of its files hold rows"))
        .at(&folder.name)
        .with_hint(format!(
            "{cure}, or write to another folder; \
             to read every file all the same, removed rows included, set the option ignore_log=true"
        ))
}

async fn check_marker(folder: &StorePath, marker: &Marker) -> Result<()> {
    if is_marked(folder, marker).await? { Err(refusal(folder, marker.system)) } else { Ok(()) }
}

pub(crate) async fn is_marked(folder: &StorePath, marker: &Marker) -> Result<bool> {
    let (inner, is_proof) = (folder.child(marker.folder)?, marker.is_proof);
    Ok(match inner.local() {
        Some(path) => path.is_dir() && inner.file_names().await?.iter().any(|name| is_proof(name)),
        None => {
            let files = inner.store.list(Some(&inner.path)).take(MAX_FILES_SEEN);
            let proves = move |file: ObjectMeta| ready(file.location.filename().is_some_and(is_proof));
            files.try_any(proves).await.map_err(|error| inner.failed(error))?
        }
    })
}

/// Refuses `folder`, which holds what was `found`, if it is another system's table.
pub(super) async fn check_listed(folder: &StorePath, found: &ListResult) -> Result<()> {
    let folders = || found.common_prefixes.iter().filter_map(|path| path.filename());
    if folders().any(is_hive_transaction) {
        return Err(refusal(folder, "a transactional Hive table"));
    }
    if found.objects.iter().filter_map(|file| file.location.filename()).any(is_ducklake_file) {
        return Err(refusal(folder, "a DuckLake table"));
    }
    for marker in &MARKERS {
        if folders().any(|name| name == marker.folder) {
            check_marker(folder, marker).await?;
        }
    }
    Ok(())
}

/// As [`check_listed`], for a folder that may be too large to list.
pub(super) async fn check(folder: &StorePath) -> Result<()> {
    let checks: Vec<_> = MARKERS.iter().map(|marker| check_marker(folder, marker)).collect();
    match try_join_all(checks).await {
        // A user may be allowed only what lies further in.
        Err(error) if is_denied(&error) => Ok(()),
        checked => checked.map(drop),
    }
}

/// Refuses a place that lies in another system's table. On disk every folder above is looked at. On a store
/// those are, in which such systems keep their data files.
pub(crate) async fn check_above(place: &StorePath) -> Result<()> {
    let mut inner = place.clone();
    while !inner.path.is_root() && (inner.local().is_some() || is_data_folder(inner.file_name())) {
        inner = inner.parent();
        // The name that the user gave may be a link, or relative.
        inner.name = inner.key();
        check(&inner).await?;
    }
    Ok(())
}

fn is_data_folder(name: &str) -> bool {
    name == "data" || name.contains('=') || name.strip_prefix("bucket-").is_some_and(is_number)
}
