//! Where a table's current metadata is found, and where a commit replaces it.

use std::sync::Arc;

use iceberg::spec::{FormatVersion, TableMetadata};
use overhand_sdk::{Error, Location, MemoryQuota, Options, Result};

use super::folder::{Folder, MetadataFile};
use super::rest::Rest;
use crate::Stores;
use crate::lake::Places;

pub(super) enum Catalog {
    Folder(Folder),
    Rest(Rest),
}

/// A table as it stands.
#[derive(Clone)]
pub(super) struct Found {
    pub(super) metadata: Arc<TableMetadata>,
    pub(super) places: Arc<Places>,
    /// The file that `metadata` was read from. `None` in a REST catalog, and for a table that is only planned.
    pub(super) file: Option<MetadataFile>,
}

impl Catalog {
    pub(super) async fn new(
        stores: &Stores,
        location: &Location,
        options: &Options,
        memory: &MemoryQuota,
    ) -> Result<Self> {
        Ok(match location.scheme().is_some_and(|scheme| scheme.to_lowercase().starts_with("iceberg+")) {
            true => Self::Rest(
                Rest::new(stores, location, options, memory).await.map_err(|error| error.at(location))?,
            ),
            false => Self::Folder(Folder::new(stores, location, options, memory)?),
        })
    }

    pub(super) fn name(&self) -> &str {
        match self {
            Self::Folder(folder) => &folder.places.root.name,
            Self::Rest(rest) => &rest.name,
        }
    }

    /// `None` if there is no such table.
    pub(super) async fn load(&self) -> Result<Option<Found>> {
        let found = match self {
            Self::Folder(folder) => folder.load().await?,
            Self::Rest(rest) => rest.load().await?,
        };
        match &found {
            Some(found) if found.metadata.format_version() > FormatVersion::V2 => {
                Err(later_version().at(self.name()))
            }
            _ => Ok(found),
        }
    }
}

pub(super) fn later_version() -> Error {
    Error::unsupported("the table has format version 3 or later, and only 1 and 2 can be read or written")
        .with_hint("use an engine that has that version")
}
