//! Sources and sinks: CSV, JSON, text, Parquet and Arrow IPC over any [`ObjectStore`](object_store::ObjectStore),
//! Delta Lake, Iceberg, PostgreSQL, MySQL, MongoDB, Cassandra, Redis, Kafka, and generated TPC-H tables. The features `s3`, `gcs`, `azure`,
//! `http`, `delta`, `iceberg`, `postgres`, `mysql`, `mongodb`, `cassandra`, `redis`, `kafka`, `socket` and `tpch` are off by default.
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

#[cfg(feature = "cassandra")]
mod cassandra;
#[cfg(any(feature = "_text", feature = "ipc", feature = "parquet"))]
mod columns;
#[cfg(feature = "csv")]
mod csv;
#[cfg(any(feature = "ipc", feature = "parquet"))]
mod damage;
#[cfg(feature = "_database")]
mod database;
#[cfg(feature = "delta")]
mod delta;
mod files;
#[cfg(feature = "iceberg")]
mod iceberg;
#[cfg(feature = "ipc")]
mod ipc;
#[cfg(feature = "json")]
mod json;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "_lake")]
mod lake;
#[cfg(feature = "text")]
mod lines;
#[cfg(feature = "mongodb")]
mod mongodb;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "parquet")]
mod parquet;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "rate")]
mod rate;
mod receiver;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "socket")]
mod socket;
mod streams;
mod sync;
#[cfg(feature = "_text")]
mod text;
#[cfg(feature = "tpch")]
mod tpch;

pub use bytes;
pub use object_store;

#[cfg(feature = "csv")]
pub use self::csv::Csv;
#[cfg(feature = "iceberg")]
pub use self::iceberg::Iceberg;
#[cfg(feature = "mongodb")]
pub use self::mongodb::MongoDb;
#[cfg(feature = "parquet")]
pub use self::parquet::Parquet;
#[cfg(feature = "redis")]
pub use self::redis::Redis;
#[cfg(feature = "cassandra")]
pub use cassandra::Cassandra;
#[cfg(any(feature = "_text", feature = "ipc", feature = "parquet"))]
#[doc(hidden)]
pub use columns::metadata::to_write as schema_to_write;
#[cfg(feature = "delta")]
pub use delta::Delta;
pub use files::{FileDecoder, FileEncoder, FileFormat, FilePart, FileSource, StoredFile, Stores, Upload};
#[cfg(feature = "ipc")]
pub use ipc::ArrowIpc;
#[cfg(feature = "json")]
pub use json::{Json, JsonRecords};
#[cfg(feature = "kafka")]
pub use kafka::Kafka;
#[cfg(feature = "text")]
pub use lines::Text;
#[cfg(feature = "mysql")]
pub use mysql::MySql;
#[cfg(feature = "postgres")]
pub use postgres::Postgres;
#[cfg(feature = "rate")]
pub use rate::Rate;
pub use receiver::{Received, Receiver};
#[cfg(feature = "socket")]
pub use socket::Socket;
#[cfg(feature = "tpch")]
pub use tpch::Tpch;
#[cfg(feature = "tpch")]
#[doc(hidden)]
pub use tpch::queries as tpch_queries;

use overhand_sdk::Registry;

const _: () = assert!(
    matches!(overhand_sdk::arrow::ARROW_VERSION.as_bytes(), [b'5', b'9', b'.', ..]),
    "the connectors need Arrow 59: turn off the feature `arrow-60`"
);

/// A registry with every connector that the features turn on.
pub fn registry() -> Registry {
    registry_over(Stores::default())
}

/// As [`registry`], with files in `stores`.
pub fn registry_over(stores: Stores) -> Registry {
    let registry = Registry::new().with_folders(stores.clone());
    #[cfg(feature = "csv")]
    let registry = registry.with(FileSource::new(Csv::default()).with_stores(stores.clone()));
    #[cfg(feature = "csv")]
    let registry = registry.with(FileSource::new(Csv::tsv()).with_stores(stores.clone()));
    #[cfg(feature = "ipc")]
    let registry = registry.with(FileSource::new(ArrowIpc::stream()).with_stores(stores.clone()));
    #[cfg(feature = "ipc")]
    let registry = registry.with(FileSource::new(ArrowIpc::file()).with_stores(stores.clone()));
    #[cfg(feature = "json")]
    let registry = registry.with(FileSource::new(Json::array()).with_stores(stores.clone()));
    #[cfg(feature = "json")]
    let registry = registry.with(FileSource::new(Json::lines()).with_stores(stores.clone()));
    #[cfg(feature = "text")]
    let registry =
        registry.with(FileSource::new(Text).with_stores(stores.clone()).of_any_files(Text::schema()));
    #[cfg(feature = "kafka")]
    let registry = registry.with(Kafka);
    #[cfg(feature = "rate")]
    let registry = registry.with(Rate);
    #[cfg(feature = "socket")]
    let registry = registry.with(Socket);
    #[cfg(feature = "postgres")]
    let registry = registry.with(Postgres::default());
    #[cfg(feature = "mysql")]
    let registry = registry.with(MySql::default());
    #[cfg(feature = "mongodb")]
    let registry = registry.with(MongoDb::default());
    #[cfg(feature = "cassandra")]
    let registry = registry.with(Cassandra::default());
    #[cfg(feature = "redis")]
    let registry = registry.with(Redis::default());
    #[cfg(feature = "tpch")]
    let registry = registry.with(Tpch::default());
    #[cfg(feature = "iceberg")]
    let registry = registry.with(Iceberg::default().with_stores(stores.clone()));
    // A table that is both is Delta's, whose log the other's metadata is made from.
    #[cfg(feature = "delta")]
    let registry = registry.with(Delta::default().with_stores(stores.clone()));
    #[cfg(feature = "parquet")]
    let registry = registry.with(FileSource::new(Parquet::default()).with_stores(stores.clone()));
    registry
}
