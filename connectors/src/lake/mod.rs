//! What lake tables share. A format's own library says which files hold a table's rows, and makes its commits.
//! The rows themselves go through our Parquet reader and writer.

// Each format leaves some of this unused.
#![cfg_attr(not(all(feature = "delta", feature = "iceberg")), allow(dead_code, unused_imports))]

mod columns;
mod commit;
mod conform;
mod deletions;
mod groups;
mod layout;
mod places;
mod planner;
mod reader;
mod staging;
mod table;
mod values;
mod writer;

pub(crate) use columns::{Column, Columns, Matching, Types};
pub(crate) use commit::{Claim, Retries, publish, refuse_existing};
pub(crate) use deletions::{Deletions, KeySet, key_converter};
pub(crate) use groups::Groups;
pub(crate) use layout::{Check, Layout, PartitionField, WRITE_OPTIONS, WriteSettings, storable_schema};
pub(crate) use places::Places;
pub(crate) use planner::{DataFile, Planner, may_match};
pub(crate) use reader::{READ_OPTIONS, Reader};
pub(crate) use staging::Staging;
pub(crate) use table::{LakeTable, Snapshot};
pub(crate) use values::{array_of, instant_of};
pub(crate) use writer::{Bounds, LakeWriter, Staged, WrittenFile};

use overhand_sdk::{Location, Options};

use crate::Stores;
use crate::files::foreign::{self, Marker};

/// A format's `own` options, then those that it has in common with others, and those of the stores.
pub(crate) fn options(own: &[&'static str], common: &[&'static str]) -> Vec<&'static str> {
    own.iter().chain(common).copied().chain(crate::files::cloud::options()).collect()
}

/// Whether `location` is the folder of a table that has `marker`. If that cannot be told, the file layer will look
/// again, and refuse a table.
pub(crate) async fn is_table(
    stores: &Stores,
    location: &Location,
    options: &Options,
    marker: &Marker,
) -> bool {
    let is_data_file = |own: &str| ["arrow", "csv", "json", "jsonl", "parquet", "tsv"].contains(&own);
    // A call to a store takes time, and a web address is one file.
    let is_unlikely = location.scheme().is_some_and(|scheme| {
        scheme.starts_with("http")
            || location.split_glob().is_some()
            || location.extension().is_some_and(is_data_file)
    });
    if is_unlikely || options.get("ignore_log") == Some("true") {
        return false;
    }
    let Ok(folder) = stores.resolve(location, options) else { return false };
    foreign::is_marked(&folder, marker).await.unwrap_or(false)
}
