//! The file layer: everything about files that does not depend on their format.

mod format;
mod journal;
mod listing;
mod sink;
mod stored;
mod stores;
mod table;

use std::sync::Arc;

use overhand_sdk::{DataSource, Error, Input, Location, Output, Result, Sink, Table, async_trait};

pub use format::{FileDecoder, FileEncoder, FileFormat, FilePart};
pub use stored::{StoredFile, Upload};
pub use stores::Stores;

/// How many files are asked for their schema or splits at once.
pub(crate) const FILES_AT_ONCE: usize = 8;

/// The [`DataSource`] for files of one format: single files, folders and globs.
pub struct FileSource {
    format: Arc<dyn FileFormat>,
    stores: Stores,
}

impl FileSource {
    /// A source for local files of `format`.
    pub fn new(format: impl FileFormat) -> Self {
        Self { format: Arc::new(format), stores: Stores::default() }
    }

    /// Reaches `stores` too.
    #[must_use]
    pub fn with_stores(self, stores: Stores) -> Self {
        Self { stores, ..self }
    }

    fn has_extension(&self, name: &str) -> bool {
        let extension = name.rsplit_once('.').map(|(_, extension)| extension);
        extension
            .is_some_and(|own| self.format.extensions().iter().any(|known| known.eq_ignore_ascii_case(own)))
    }

    /// Skipping a stranger could lose rows, and reading it could invent some.
    fn refuse_strangers(&self, location: &Location, files: &[StoredFile]) -> Result<()> {
        let find = |wanted| files.iter().find(|file| self.has_extension(file.name()) == wanted);
        let Some((own, stranger)) = find(true).zip(find(false)) else { return Ok(()) };
        let extension = own.name().rsplit('.').next().unwrap_or_default();
        let message = format!("{location} holds {} files, but also {}", self.format.name(), stranger.name());
        Err(Error::invalid_argument(message)
            .with_hint(format!("choose the files with a glob that ends in *.{extension}")))
    }
}

#[async_trait]
impl DataSource for FileSource {
    fn name(&self) -> &str {
        self.format.name()
    }

    fn extensions(&self) -> &[&str] {
        self.format.extensions()
    }

    fn read_options(&self) -> &[&str] {
        self.format.read_options()
    }

    fn write_options(&self) -> &[&str] {
        self.format.write_options()
    }

    async fn recognizes(&self, location: &Location) -> Result<bool> {
        let files = listing::list(&self.stores, location).await?;
        Ok(files.iter().any(|file| self.has_extension(file.name())))
    }

    async fn open(&self, input: &Input) -> Result<Table> {
        let mut files = Vec::new();
        for location in input.locations() {
            let found = listing::list(&self.stores, location).await?;
            self.refuse_strangers(location, &found)?;
            files.extend(found);
        }
        let decoder = self.format.decoder(&files, &input.options, input.schema.clone()).await?;
        Ok(Table::new(table::FileTable::new(files, decoder)))
    }

    async fn sink(&self, output: &Output) -> Result<Arc<dyn Sink>> {
        let is_one_file =
            output.location.extension().is_some() && self.has_extension(&output.location.to_string());
        let place = self.stores.resolve(&output.location)?;
        Ok(Arc::new(sink::FileSink::new(self.format.clone(), output.options.clone(), place, is_one_file)))
    }
}
