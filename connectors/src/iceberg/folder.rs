//! A table that is found by its folder. As in Hadoop's catalog, a commit creates `metadata/v<n>.metadata.json`.

use std::sync::Arc;

use bytes::Bytes;
use iceberg::TableUpdate;
use iceberg::spec::{FormatVersion, TableMetadata};
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{Error, ErrorKind, Location, MemoryQuota, Options, Result};
use serde_json::Value as Json;

use super::catalog::{Found, later_version};
use super::iceberg_error;
use crate::files::{CREATING, StorePath};
use crate::lake::{Places, publish};
use crate::{StoredFile, Stores};

pub(super) const METADATA_FOLDER: &str = "metadata";
const HINT: &str = "version-hint.text";

pub(super) struct Folder {
    pub(super) places: Places,
    /// The metadata file, if the user has named one.
    named: Option<String>,
}

#[derive(Clone)]
pub(super) struct MetadataFile {
    pub(super) name: String,
    version: u64,
    /// Whether the folder itself says that it is the current one. If not, only some catalog knows.
    pub(super) is_current: bool,
    pub(super) is_guess: bool,
    /// The crate drops the branches and tags of a table of format version 1.
    refs: Json,
}

/// The number in `v3.metadata.json` or `00003-<uuid>.metadata.json`.
fn version_of(name: &str) -> Option<u64> {
    let stem = name.trim_end_matches(".gz").strip_suffix(".metadata.json")?;
    stem.trim_start_matches('v').split(['.', '-']).next()?.parse().ok()
}

/// The table's folder and the file's name, if `location` is one of a table's metadata files.
pub(super) fn split_metadata_file(location: &Location) -> Option<(&str, &str)> {
    let (folder, name) = location.as_str().rsplit_once('/')?;
    let root = if folder == METADATA_FOLDER {
        "."
    } else {
        folder.strip_suffix(METADATA_FOLDER)?.strip_suffix('/')?
    };
    let is_web = location.scheme().is_some_and(|scheme| scheme.starts_with("http"));
    version_of(name).filter(|_| !is_web && !name.contains(['*', '?'])).map(|_| (root, name))
}

impl Folder {
    pub(super) fn new(
        stores: &Stores,
        location: &Location,
        options: &Options,
        memory: &MemoryQuota,
    ) -> Result<Self> {
        let (root, named) = split_metadata_file(location)
            .map_or((location.as_str(), None), |(root, name)| (root, Some(name)));
        Ok(Self { places: Places::new(stores, &root.into(), options, memory)?, named: named.map(Into::into) })
    }

    fn file(&self, name: &str) -> Result<StorePath> {
        self.places.root.child(&format!("{METADATA_FOLDER}/{name}"))
    }

    async fn current(&self) -> Result<Option<MetadataFile>> {
        let file = |name: &str, is_current, is_guess| {
            let version = version_of(name).unwrap_or(0);
            Some(MetadataFile { name: name.to_owned(), version, is_current, is_guess, refs: Json::Null })
        };
        if let Some(name) = &self.named {
            return Ok(file(name, false, false));
        }
        let names = self.places.root.child(METADATA_FOLDER)?.file_names().await?;
        // A hint may lag behind, so it is not read. It shows that no catalog governs the folder, as a claim does.
        let has_hint = names.iter().any(|name| name == HINT || name.starts_with(CREATING));
        let Some(latest) = names.iter().filter_map(|name| version_of(name)).max() else { return Ok(None) };
        match Vec::from_iter(names.iter().filter(|name| version_of(name) == Some(latest)))[..] {
            [name] if name.starts_with('v') && has_hint => Ok(file(name, true, false)),
            [name] => Ok(file(name, false, true)),
            _ => Err(Error::invalid_data(format!("it has several metadata files of version {latest}, and only its catalog knows which was committed"))
                .at(&self.places.root.name)
                .with_hint("name the table in its catalog, or one metadata file")),
        }
    }

    pub(super) async fn load(&self) -> Result<Option<Found>> {
        let Some(mut file) = self.current().await? else { return Ok(None) };
        let place = self.file(&file.name)?;
        let missing = || Error::new(ErrorKind::NotFound, "there is no such file").at(&place.name);
        let stored = StoredFile::unchanging(place.clone(), place.head().await?.ok_or_else(missing)?.size);
        let bytes = stored.unpacked().await?.map_ok(Vec::from).try_concat().await?;
        let damaged = |cause| Error::from_cause(ErrorKind::InvalidData, cause).at(&place.name);
        let mut json: Json = serde_json::from_slice(&bytes).map_err(damaged)?;
        if json["format-version"].as_u64() > Some(2) {
            return Err(later_version().at(&self.places.root.name));
        }
        file.refs = json.get_mut("refs").map(Json::take).unwrap_or_default();
        let metadata: TableMetadata = serde_json::from_slice(&bytes).map_err(damaged)?;
        let places = Arc::new(self.places.known_as(metadata.location()));
        Ok(Some(Found { metadata: Arc::new(metadata), places, file: Some(file) }))
    }

    /// Refuses a table whose readers would not see a commit to its folder.
    pub(super) fn check_writable(&self, found: Option<&Found>) -> Result<()> {
        let is_packed = |found: &Found| {
            found
                .metadata
                .properties()
                .get("write.metadata.compression-codec")
                .is_some_and(|codec| codec != "none")
        };
        let (why, hint) = match found {
            _ if self.named.is_some() => {
                ("a metadata file is one version of a table", "name its folder, or its catalog")
            }
            Some(Found { file: Some(file), .. }) if !file.is_current => (
                "a catalog governs this table, and would not know of the commit",
                "name it as iceberg+https://catalog/namespace.table",
            ),
            Some(found) if !found.places.is_in_place() => (
                "the table was moved here, and its metadata names its old place",
                "have its own engine rewrite its paths",
            ),
            // Two commits of one version would have different names, and both succeed.
            Some(found) if is_packed(found) => {
                ("it has the property write.metadata.compression-codec", "set that to none")
            }
            _ => return Ok(()),
        };
        Err(Error::unsupported(why).at(&self.places.root.name).with_hint(hint))
    }

    /// The version that it has committed, or `None` if another writer was first.
    pub(super) async fn commit(&self, base: &Found, updates: Vec<TableUpdate>) -> Result<Option<u64>> {
        let previous = base
            .file
            .as_ref()
            .map(|file| format!("{}/{METADATA_FOLDER}/{}", base.metadata.location(), file.name));
        let builder = TableMetadata::clone(&base.metadata).into_builder(previous);
        let built = updates.into_iter().try_fold(builder, |builder, update| update.apply(builder));
        let metadata = built.and_then(|builder| builder.build()).map_err(iceberg_error)?.metadata;
        let mut json = serde_json::to_value(&metadata).map_err(Error::external)?;
        if let Some(mut refs) = base.file.as_ref().and_then(|file| file.refs.as_object().cloned())
            && metadata.format_version() == FormatVersion::V1
        {
            let main = refs.entry("main").or_insert(serde_json::json!({"type": "branch"}));
            main.as_object_mut()
                .map(|main| main.insert("snapshot-id".into(), metadata.current_snapshot_id().into()));
            json["refs"] = refs.into();
        }
        let version = base.file.as_ref().map_or(1, |file| file.version + 1);
        Ok(publish(&self.file(&format!("v{version}.metadata.json"))?, json.to_string().into())
            .await?
            .then_some(version))
    }

    /// Tells the readers that trust the hint. A slower rival may set it back, so it is set until it is right.
    pub(super) async fn write_hint(&self, mut version: u64) -> Result<()> {
        let hint = self.file(HINT)?;
        loop {
            hint.put(Bytes::from(version.to_string()), &hint.parent()).await?;
            let written = version;
            while self.file(&format!("v{}.metadata.json", version + 1))?.head().await?.is_some() {
                version += 1;
            }
            if version == written {
                return Ok(());
            }
        }
    }
}
