//! The file layer: everything about files that does not depend on their format.

pub(crate) mod background;
pub(crate) mod cloud;
pub(crate) mod compression;
mod folder;
pub(crate) mod foreign;
mod format;
mod hive;
mod hive_readers;
mod listing;
mod local;
mod log;
mod lost_update;
#[cfg(any(feature = "csv", feature = "json"))]
pub(crate) mod rejects;
mod sink;
mod snapshot;
mod splits;
mod store_error;
mod store_path;
mod stored;
mod stores;
mod stream;
mod table;
mod upload;

use std::sync::Arc;

use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::{
    DataSource, Error, Input, Location, MemoryQuota, Options, Output, Result, Sink, StreamSource, Table,
    async_trait,
};

pub use format::{FileDecoder, FileEncoder, FileFormat, FilePart};
pub(crate) use store_path::StorePath;
pub use stored::StoredFile;
#[cfg(feature = "parquet")]
pub(crate) use stored::Version;
pub use stores::Stores;
pub use upload::Upload;
#[cfg(feature = "_lake")]
pub(crate) use {
    foreign::CREATING,
    hive::folder_of_value,
    splits::{Splits, describe_constants, passes},
    store_path::{StoreKind, is_denied},
};

/// How many files or folders are asked about at once.
pub(crate) const FILES_AT_ONCE: usize = 16;
/// How many partition folders of each level are listed to find a table's columns.
const SAMPLED_FOLDERS: usize = 16;

/// The [`DataSource`] for files of one format: single files, folders and globs.
#[derive(Clone)]
pub struct FileSource {
    format: Arc<dyn FileFormat>,
    stores: Stores,
    read_options: Vec<&'static str>,
    write_options: Vec<&'static str>,
    /// Set for a format whose files may have any name, and which is used only when it is named.
    default_schema: Option<SchemaRef>,
}

impl FileSource {
    /// A source for files of `format`, on the default [`Stores`].
    pub fn new(format: impl FileFormat) -> Self {
        let all = |own: &[&'static str], shared: &[&'static str]| {
            own.iter().chain(shared).copied().chain(cloud::options()).collect()
        };
        let compression: &[_] = if format.is_compressed_whole() { &["compression"] } else { &[] };
        Self {
            read_options: all(format.read_options(), &["hive", "sample_folders", "ignore_log"]),
            write_options: all(format.write_options(), &[sink::OPTIONS, compression].concat()),
            format: Arc::new(format),
            stores: Stores::default(),
            default_schema: None,
        }
    }

    /// For files that always have these columns, and whose names tell nothing: a `.txt` may well be CSV.
    #[cfg(feature = "text")]
    pub(crate) fn of_any_files(self, schema: SchemaRef) -> Self {
        Self { default_schema: Some(schema), ..self }
    }

    /// Reaches `stores` instead.
    #[must_use]
    pub fn with_stores(self, stores: Stores) -> Self {
        Self { stores, ..self }
    }

    /// Opens just the files at `paths`, which are relative to the folder that `input` names, as one table.
    ///
    /// It is for a caller that keeps its own list, as a catalog or a table format does. Nothing is listed, no
    /// name is a glob or hidden, and no log is read. Folders like `day=1` in `paths` give columns as usual.
    pub async fn open_files(
        &self,
        input: &Input,
        paths: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Table> {
        input.options.allow_only(&self.read_options)?;
        let [folder] = Vec::from_iter(input.locations())[..] else {
            return Err(Error::invalid_argument("a list of files needs one folder, which they lie within"));
        };
        let place =
            StorePath { memory: input.memory.clone(), ..self.stores.resolve(folder, &input.options)? };
        let listing = listing::of_paths(&place, paths.into_iter().map(Into::into).collect()).await?;
        self.refuse_strangers(folder, &listing)
            .map_err(|error| error.with_hint("list files of one format"))?;
        self.table_of(vec![(place.into(), listing)], input).await
    }

    async fn table_of(&self, roots: Vec<(listing::Root, listing::Listing)>, input: &Input) -> Result<Table> {
        let table = table::FileTable::open(&*self.format, roots, &input.options, input.schema.clone());
        Ok(Table::new(table.await?.watched_by(self.stores.overwrites.clone())))
    }

    /// A file of another format is refused: skipping it could lose rows, and reading it could invent some.
    fn refuse_strangers(&self, location: &Location, listing: &listing::Listing) -> Result<()> {
        let find =
            |wanted| listing.files.iter().find(|(path, _)| has_extension(&*self.format, path) == wanted);
        let Some(((own, _), (stranger, _))) =
            find(true).zip(find(false)).filter(|_| self.default_schema.is_none())
        else {
            return Ok(());
        };
        let extension = own.rsplit('.').next().unwrap_or_default();
        let message = format!("{location} holds {} files, but also {stranger}", self.format.name());
        Err(Error::invalid_argument(message)
            .with_hint(format!("choose the files with a glob that ends in *.{extension}")))
    }
}

/// For a file that has a column which the table lacks. Reading on would silently drop it.
#[cfg(any(feature = "_text", feature = "ipc", feature = "parquet"))]
pub(crate) fn unsampled_column(name: &str) -> Error {
    Error::invalid_data(format!(
        "it has a column `{name}`, which the files that gave the table its schema lack"
    ))
    .with_hint("set the option sample_folders=all, or give a schema")
}

/// A warning if any of `files` have no bytes, and the others. Hadoop's tools leave such files among their parts.
/// If all are empty they stay, to be refused.
#[cfg(any(feature = "ipc", feature = "parquet"))]
pub(crate) fn without_empty(files: &[StoredFile]) -> (Option<String>, Vec<&StoredFile>) {
    let (empty, others): (Vec<_>, Vec<_>) = files.iter().partition(|file| file.size() == 0);
    if others.is_empty() {
        return (None, empty);
    }
    let warn = |file: &&StoredFile| {
        let more =
            if empty.len() > 1 { format!(", as have {} more", empty.len() - 1) } else { String::new() };
        format!(
            "{}: it has no bytes{more}, and gives no rows; if a write was cut off, get the file again",
            file.name()
        )
    };
    (empty.first().map(warn), others)
}

fn has_extension(format: &dyn FileFormat, path: &str) -> bool {
    let is_known = |own: &str| format.extensions().iter().any(|known| known.eq_ignore_ascii_case(own));
    Location::from(path).extension().is_some_and(is_known)
}

#[async_trait]
impl DataSource for FileSource {
    fn name(&self) -> &str {
        self.format.name()
    }

    fn extensions(&self) -> &[&str] {
        if self.default_schema.is_some() { &[] } else { self.format.extensions() }
    }

    fn read_options(&self) -> &[&str] {
        &self.read_options
    }

    fn stream_options(&self) -> &[&str] {
        stream::OPTIONS
    }

    fn write_options(&self) -> &[&str] {
        &self.write_options
    }

    fn side_outputs(&self, input: &Input) -> Vec<Location> {
        input.options.get("rejects").map(Location::from).into_iter().collect()
    }

    async fn recognizes(&self, location: &Location, options: &Options) -> Result<bool> {
        if self.default_schema.is_some() {
            return Ok(false);
        }
        let (_, listing) = listing::find(&self.stores, location, options, 1, &MemoryQuota::default()).await?;
        Ok(listing.files.iter().any(|(path, _)| has_extension(&*self.format, path)))
    }

    async fn open(&self, input: &Input) -> Result<Table> {
        let sample = match input.options.get("sample_folders") {
            Some("all") => usize::MAX,
            _ => input.options.parse("sample_folders")?.unwrap_or(SAMPLED_FOLDERS),
        };
        let mut roots = Vec::new();
        for location in input.locations() {
            let (root, listing) =
                listing::find(&self.stores, location, &input.options, sample, &input.memory).await?;
            self.refuse_strangers(location, &listing)?;
            roots.push((root, listing));
        }
        self.table_of(roots, input).await
    }

    async fn stream(&self, input: &Input) -> Result<Arc<dyn StreamSource>> {
        Ok(Arc::new(stream::FileStream::open(self.clone(), input).await?))
    }

    async fn sink(&self, output: &Output) -> Result<Arc<dyn Sink>> {
        let target = StorePath {
            memory: output.memory.clone(),
            ..self.stores.resolve(&output.location, &output.options)?
        };
        Ok(Arc::new(sink::FileSink::new(
            self.format.clone(),
            output,
            target,
            self.stores.overwrites.clone(),
        )?))
    }
}
