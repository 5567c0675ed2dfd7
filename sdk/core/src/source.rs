//! Opening tables and sinks from a location and options.

use std::sync::Arc;

use async_trait::async_trait;

use crate::arrow::datatypes::SchemaRef;
use crate::{
    Error, JobId, Location, MemoryQuota, Options, Result, SaveMode, Sink, StreamSource, Table, WriteJob,
};

/// A kind of data that a [`Registry`](crate::Registry) can find by name, scheme or extension.
#[async_trait]
pub trait DataSource: Send + Sync {
    /// The name that `--format` takes.
    fn name(&self) -> &str;

    /// The URL schemes that belong to this source alone.
    fn schemes(&self) -> &[&str] {
        &[]
    }

    /// The file extensions that it reads, without the dot.
    fn extensions(&self) -> &[&str] {
        &[]
    }

    /// The options that [`open`](Self::open) takes. The registry refuses all others.
    fn read_options(&self) -> &[&str] {
        &[]
    }

    /// The options that [`stream`](Self::stream) takes, beside those for reading.
    fn stream_options(&self) -> &[&str] {
        &[]
    }

    /// For a source of records, such as Kafka, the formats that their values can have. Where its URL is given
    /// one of these as its format, the source gets that as the option `value_format`.
    fn value_formats(&self) -> &[&str] {
        &[]
    }

    /// The options that [`sink`](Self::sink) takes. The registry refuses all others.
    fn write_options(&self) -> &[&str] {
        &[]
    }

    /// Whether the option or URL parameter `name` holds a credential, which must not leave this process.
    /// By default that is so if it has a word such as `key`, `password`, `secret` or `token`.
    fn is_secret(&self, name: &str) -> bool {
        const ENDINGS: &[&str] = &[
            "auth",
            "authorization",
            "key",
            "passphrase",
            "passwd",
            "password",
            "pwd",
            "secret",
            "sig",
            "signature",
            "token",
        ];
        let name = name.to_lowercase();
        name.split(['_', '-', '.']).any(|word| ENDINGS.iter().any(|ending| word.ends_with(ending)))
    }

    /// The files that reading `input` writes, such as one for bad rows. A job's output may not be one of them,
    /// and a cluster's client empties them before its first job on the table.
    fn side_outputs(&self, _input: &Input) -> Vec<Location> {
        Vec::new()
    }

    /// Whether the data at `location` is this source's, where neither scheme nor extension tells.
    async fn recognizes(&self, _location: &Location, _options: &Options) -> Result<bool> {
        Ok(false)
    }

    /// Whether this source's own log says what the files at `location` mean, as a lake table's does. It is then
    /// read and written by this source, whatever its name and its files suggest.
    async fn governs(&self, _location: &Location, _options: &Options) -> bool {
        false
    }

    /// Opens a table, with `input.schema` if one is given and else with the schema that it finds.
    ///
    /// A source with a fixed schema may ignore a given one: the registry refuses a mismatch.
    async fn open(&self, input: &Input) -> Result<Table>;

    /// Opens a stream, with `input.schema` as in [`open`](Self::open).
    async fn stream(&self, _input: &Input) -> Result<Arc<dyn StreamSource>> {
        Err(Error::unsupported(format!("`{}` is no stream", self.name())).with_hint("read it as a table"))
    }

    /// Opens a place to write.
    async fn sink(&self, _output: &Output) -> Result<Arc<dyn Sink>> {
        Err(Error::unsupported(format!("`{}` can be read but not written", self.name())))
    }
}

/// What to read, and how. Any path or text turns into one.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Input {
    /// The file, folder, glob or URL.
    pub location: Location,
    /// More locations whose rows belong to the same table.
    pub more_locations: Vec<Location>,
    /// The source's name. By default the location decides.
    pub format: Option<String>,
    /// The source's options.
    pub options: Options,
    /// The columns to read. By default the source finds them.
    pub schema: Option<SchemaRef>,
    /// What its readers draw on. A session sets it.
    pub memory: MemoryQuota,
}

/// Where to write, and how. Any path or text turns into one.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Output {
    /// The file, folder or URL.
    pub location: Location,
    /// The source's name. By default the location decides.
    pub format: Option<String>,
    /// The sink's options.
    pub options: Options,
    /// What to do where the output exists.
    pub mode: SaveMode,
    /// The columns whose values name folders, as in `year=2024/`.
    pub partition_by: Vec<String>,
    /// For [`SaveMode::Upsert`], the columns that tell rows apart.
    pub key: Vec<String>,
    /// The write's id. By default one is drawn at random.
    pub id: Option<JobId>,
    /// What its encoders draw on. A session sets it.
    pub memory: MemoryQuota,
}

impl Input {
    /// Reads `location` with default settings.
    pub fn new(location: impl Into<Location>) -> Self {
        Self {
            location: location.into(),
            more_locations: Vec::new(),
            format: None,
            options: Options::default(),
            schema: None,
            memory: MemoryQuota::default(),
        }
    }

    /// Reads `location` too, as part of the same table.
    #[must_use]
    pub fn and(mut self, location: impl Into<Location>) -> Self {
        self.more_locations.push(location.into());
        self
    }

    /// Gives the schema, in place of an inferred one.
    #[must_use]
    pub fn schema(mut self, schema: SchemaRef) -> Self {
        self.schema = Some(schema);
        self
    }

    /// Every location, in the order given.
    pub fn locations(&self) -> impl Iterator<Item = &Location> {
        std::iter::once(&self.location).chain(&self.more_locations)
    }
}

impl Output {
    /// Writes to `location` with default settings.
    pub fn new(location: impl Into<Location>) -> Self {
        Self {
            location: location.into(),
            format: None,
            options: Options::default(),
            mode: SaveMode::default(),
            partition_by: Vec::new(),
            key: Vec::new(),
            id: None,
            memory: MemoryQuota::default(),
        }
    }

    /// Writes a folder for each value of `columns`.
    #[must_use]
    pub fn partition_by(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.partition_by = columns.into_iter().map(Into::into).collect();
        self
    }

    /// Says what to do where the output exists.
    #[must_use]
    pub fn mode(mut self, mode: SaveMode) -> Self {
        self.mode = mode;
        self
    }

    /// Replaces the rows that agree with one of the job's in the columns `key`, and adds the others.
    #[must_use]
    pub fn upsert(mut self, key: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.key = key.into_iter().map(Into::into).collect();
        self.mode(SaveMode::Upsert)
    }

    /// Names the write. If one of this id has been committed there, another does nothing.
    #[must_use]
    pub fn id(mut self, id: JobId) -> Self {
        self.id = Some(id);
        self
    }
}

pub(crate) fn has_value_format(source: &dyn DataSource, name: &str) -> bool {
    source.value_formats().iter().any(|own| own.eq_ignore_ascii_case(name))
}

macro_rules! format_and_options {
    ($($request:ty),*) => {$(
        impl $request {
            /// Names the source, such as `csv`.
            #[must_use]
            pub fn format(mut self, name: impl Into<String>) -> Self {
                self.format = Some(name.into());
                self
            }

            /// Names `source`, which was found for it. A format that is one of its values' becomes an option.
            #[doc(hidden)]
            #[must_use]
            pub fn for_source(mut self, source: &dyn DataSource) -> Self {
                if let Some(format) = self.format.take().filter(|name| has_value_format(source, name)) {
                    self.options.set("value_format", format.to_lowercase());
                }
                self.format(source.name())
            }

            /// Sets one of the source's options.
            #[must_use]
            pub fn option(mut self, key: impl AsRef<str>, value: impl ToString) -> Self {
                self.options.set(key, value);
                self
            }
        }

        impl<L: Into<Location>> From<L> for $request {
            fn from(location: L) -> Self {
                Self::new(location)
            }
        }
    )*};
}

format_and_options!(Input, Output);

impl WriteJob {
    /// Describes a write to `output`: with its mode and key, and with its id or else a random one.
    pub fn to(output: &Output, schema: SchemaRef) -> Self {
        let job = Self::new(output.id.unwrap_or_else(JobId::random), schema, output.mode);
        Self { key: output.key.clone(), may_repeat: output.id.is_some(), ..job }
    }
}
