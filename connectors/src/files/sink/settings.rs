//! How one sink writes, from its output's name and options.

use std::num::{NonZeroU64, NonZeroUsize};
use std::sync::Arc;

use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::{Error, Options, Output, Result};

use crate::files::compression::Compression;
use crate::files::store_path::{StoreKind, StorePath};
use crate::files::{FileFormat, has_extension};

pub(in crate::files) const OPTIONS: &[&str] =
    &["file_bytes", "sync", "lease_seconds", "kept_commits", "max_copy_bytes"];

const DEFAULT_FILE_BYTES: u64 = 1 << 30;
const DEFAULT_LEASE_SECONDS: u64 = 3600;
/// With as many aborts, the log still fits in one page of a store's listing.
const DEFAULT_KEPT_COMMITS: usize = 400;
/// Under the 5 GB that S3 copies in one call.
const DEFAULT_MAX_COPY_BYTES: u64 = 4 << 30;

pub(super) struct Settings {
    pub(super) format: Arc<dyn FileFormat>,
    pub(super) options: Options,
    pub(super) partition_by: Vec<String>,
    pub(super) is_one_file: bool,
    pub(super) compression: Option<Compression>,
    pub(super) file_bytes: u64,
    /// Whether local files are synced even if they replace none.
    pub(super) always_syncs: bool,
    pub(super) lease_seconds: u64,
    pub(super) kept_commits: usize,
    pub(super) max_copy_bytes: u64,
}

impl Settings {
    pub(super) fn new(format: Arc<dyn FileFormat>, output: &Output, target: &StorePath) -> Result<Self> {
        let refuse =
            |why: &str, hint: &str| Err(Error::invalid_argument(why).at(&target.name).with_hint(hint));
        let is_one_file = has_extension(&*format, &target.name);
        let by_name = Compression::of_name(&target.name).filter(|_| is_one_file);
        let by_option =
            if format.is_compressed_whole() { Compression::of_option(&output.options)? } else { None };
        if matches!(target.kind, StoreKind::Web) {
            return refuse(
                "a web URL can be read but not written",
                "write to a path, or to s3://, gs:// or az://",
            );
        }
        if by_name.is_some() && !format.is_compressed_whole() {
            return refuse(
                "this format compresses inside its files",
                "drop the suffix, and set the option compression",
            );
        }
        if is_one_file && by_option.is_some() && by_option != by_name {
            return refuse(
                "the name does not show the compression",
                "end it with .gz for gzip, or .zst for zstd",
            );
        }
        if is_one_file && !output.partition_by.is_empty() {
            return refuse("one file has no folders to partition into", "name a folder");
        }
        let options = &output.options;
        Ok(Self {
            format,
            options: options.clone(),
            partition_by: output.partition_by.clone(),
            is_one_file,
            compression: by_name.or(by_option),
            file_bytes: options.parse("file_bytes")?.unwrap_or(DEFAULT_FILE_BYTES),
            always_syncs: options.parse("sync")?.unwrap_or(false),
            lease_seconds: options.parse("lease_seconds")?.map_or(DEFAULT_LEASE_SECONDS, NonZeroU64::get),
            kept_commits: options.parse("kept_commits")?.map_or(DEFAULT_KEPT_COMMITS, NonZeroUsize::get),
            max_copy_bytes: options.parse("max_copy_bytes")?.unwrap_or(DEFAULT_MAX_COPY_BYTES),
        })
    }

    /// The positions of the columns that name folders, and the schema of those that go into files.
    pub(super) fn divide(&self, schema: &SchemaRef) -> Result<(Vec<usize>, SchemaRef)> {
        let keys = self.partition_by.iter().map(|name| overhand_sdk::column_index(schema, name));
        let keys: Vec<usize> = keys.collect::<Result<_>>()?;
        for (at, key) in keys.iter().enumerate() {
            let (name, data_type) = (schema.field(*key).name(), schema.field(*key).data_type());
            let why = match () {
                () if keys[..at].contains(key) => "it is named twice".to_owned(),
                () if data_type.is_nested() || data_type.is_binary() => {
                    format!("it is {}", overhand_sdk::type_name(data_type))
                }
                () if keys.len() == schema.fields().len() => {
                    "no column would be left for the files".to_owned()
                }
                () => continue,
            };
            return Err(Error::invalid_argument(format!("cannot partition by `{name}`: {why}")));
        }
        let stored: Vec<usize> = (0..schema.fields().len()).filter(|at| !keys.contains(at)).collect();
        Ok((keys, Arc::new(schema.project(&stored)?)))
    }
}
