//! Apache Iceberg, over the `iceberg` crate.

mod catalog;
mod columns;
mod deletes;
mod folder;
mod manifests;
mod partitions;
mod rest;
mod sink;
mod table;
mod transforms;
mod values;

use std::sync::Arc;

use overhand_sdk::{
    DataSource, Error, ErrorKind, Input, Location, Options, Output, Result, Sink, Table, async_trait,
};

use self::catalog::Catalog;
use crate::Stores;
use crate::files::foreign;
use crate::lake::{self, LakeTable};

/// Iceberg tables. One is named by its folder, by a metadata file, or as `iceberg+https://catalog/namespace.table`.
/// The options `snapshot` and `as_of` read the past.
#[derive(Clone)]
pub struct Iceberg {
    stores: Stores,
    read_options: Vec<&'static str>,
    write_options: Vec<&'static str>,
}

impl Default for Iceberg {
    fn default() -> Self {
        Self {
            stores: Stores::default(),
            read_options: lake::options(
                &[&["snapshot", "as_of"], rest::OPTIONS].concat(),
                lake::READ_OPTIONS,
            ),
            write_options: lake::options(&[&["partition_spec"], rest::OPTIONS].concat(), lake::WRITE_OPTIONS),
        }
    }
}

impl Iceberg {
    /// Reaches `stores` instead.
    #[must_use]
    pub fn with_stores(self, stores: Stores) -> Self {
        Self { stores, ..self }
    }
}

/// The crate's error without its context, which may hold a catalog's whole answer, and credentials in that.
fn iceberg_error(error: iceberg::Error) -> Error {
    let kind = match error.kind() {
        iceberg::ErrorKind::TableNotFound | iceberg::ErrorKind::NamespaceNotFound => ErrorKind::NotFound,
        iceberg::ErrorKind::TableAlreadyExists => ErrorKind::AlreadyExists,
        iceberg::ErrorKind::FeatureUnsupported => ErrorKind::Unsupported,
        iceberg::ErrorKind::Unexpected => ErrorKind::External,
        _ => ErrorKind::InvalidData,
    };
    let causes = || std::iter::successors(std::error::Error::source(&error), |cause| cause.source());
    if let Some(own) = causes().find_map(|cause| cause.downcast_ref::<Error>()) {
        return Error::new(own.kind(), own.message()).with_retryable(own.is_retryable());
    }
    let first = causes().last().map(|cause| match cause.downcast_ref::<iceberg::Error>() {
        Some(own) => format!(": {}", own.message()),
        None => format!(": {cause}"),
    });
    Error::new(kind, format!("{}{}", error.message(), first.unwrap_or_default()))
}

#[async_trait]
impl DataSource for Iceberg {
    fn name(&self) -> &str {
        "iceberg"
    }

    fn schemes(&self) -> &[&str] {
        &["iceberg+http", "iceberg+https"]
    }

    fn read_options(&self) -> &[&str] {
        &self.read_options
    }

    fn write_options(&self) -> &[&str] {
        &self.write_options
    }

    async fn governs(&self, location: &Location, options: &Options) -> bool {
        (folder::split_metadata_file(location).is_some() && options.get("ignore_log") != Some("true"))
            || lake::is_table(&self.stores, location, options, &foreign::ICEBERG).await
    }

    async fn open(&self, input: &Input) -> Result<Table> {
        let catalog = Catalog::new(&self.stores, &input.location, &input.options, &input.memory).await?;
        let found = catalog.load().await?;
        let found = found.ok_or_else(|| {
            Error::new(ErrorKind::NotFound, "there is no Iceberg table").at(&input.location)
        })?;
        let version =
            table::Version::new(found, &input.options).map_err(|error| error.at(&input.location))?;
        LakeTable::open(version, input)
    }

    async fn sink(&self, output: &Output) -> Result<Arc<dyn Sink>> {
        let catalog = Catalog::new(&self.stores, &output.location, &output.options, &output.memory).await?;
        Ok(Arc::new(sink::IcebergSink::open(catalog, output).await?))
    }
}
