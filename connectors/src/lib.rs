//! CSV and Parquet sources and sinks, over any [`ObjectStore`](object_store::ObjectStore).
//!
//! ```
//! use overhand_sdk::col;
//!
//! # #[tokio::main] async fn main() -> overhand_sdk::Result<()> {
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("sales.csv");
//! std::fs::write(&path, "shop,cents\na,5\nb,700\n")?;
//!
//! let table = overhand_connectors::registry().open(&path).await?;
//! let scan = table.scan().select(["shop"]).filter(col("cents").gt(100)).build()?;
//! assert_eq!(scan.collect().await?[0].num_rows(), 1);
//! # Ok(()) }
//! ```
//!
//! One file layer, [`FileSource`], does listing, globs, stores and commits. A [`FileFormat`]
//! only decodes and encodes, so a format of your own gets all the rest.

#[cfg(feature = "csv")]
mod csv;
mod files;
#[cfg(feature = "parquet")]
mod parquet;

pub use bytes;
pub use object_store;

#[cfg(feature = "csv")]
pub use self::csv::Csv;
#[cfg(feature = "parquet")]
pub use self::parquet::Parquet;
pub use files::{FileDecoder, FileEncoder, FileFormat, FilePart, FileSource, StoredFile, Stores, Upload};

use overhand_sdk::Registry;

/// A registry with every built-in format, for local files.
pub fn registry() -> Registry {
    registry_over(Stores::default())
}

/// A registry with every built-in format, for local files and for `stores`.
#[cfg_attr(not(any(feature = "csv", feature = "parquet")), expect(unused_variables))]
pub fn registry_over(stores: Stores) -> Registry {
    let registry = Registry::new();
    #[cfg(feature = "csv")]
    let registry = registry.with(FileSource::new(Csv::default()).with_stores(stores.clone()));
    #[cfg(feature = "parquet")]
    let registry = registry.with(FileSource::new(Parquet::default()).with_stores(stores.clone()));
    registry
}
