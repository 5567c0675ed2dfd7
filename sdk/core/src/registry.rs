//! Finding the source for a location.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use futures::future::join_all;

use crate::arrow::datatypes::Schema;
use crate::names::unknown_name;
use crate::source::has_value_format;
use crate::{
    DataSource, Error, ErrorKind, Folder, FolderSource, Input, Location, Options, Output, Result, Sink,
    StreamSource, Table,
};

/// The format of an output whose location names none, as in Spark.
const DEFAULT_OUTPUT_FORMAT: &str = "parquet";
/// Endings that promise one file of some format. A folder of Parquet under such a name would be a surprise.
const FILE_EXTENSIONS: &[&str] = &[
    "7z", "accdb", "arrow", "arrows", "avro", "br", "bson", "bz2", "csv", "db", "dbf", "dta", "duckdb",
    "feather", "geojson", "gpkg", "gz", "h5", "hdf5", "htm", "html", "ipc", "json", "jsonl", "lz4", "md",
    "mdb", "msgpack", "nc", "ndjson", "npy", "npz", "ods", "orc", "pdf", "pickle", "pkl", "psv", "rds",
    "sas7bdat", "sav", "shp", "sql", "sqlite", "sqlite3", "tab", "tar", "tgz", "toml", "tsv", "txt", "xls",
    "xlsb", "xlsm", "xlsx", "xml", "xz", "yaml", "yml", "zip", "zst",
];

/// The sources that a program knows. Where two claim a name, the later one wins.
#[derive(Clone, Default)]
pub struct Registry {
    newest_first: Vec<Arc<dyn DataSource>>,
    folders: Option<Arc<dyn FolderSource>>,
    /// The same as `folders`.
    any_folders: Option<Arc<dyn Any + Send + Sync>>,
}

impl Registry {
    /// A registry with no sources.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds `source`.
    #[must_use]
    pub fn with(mut self, source: impl DataSource + 'static) -> Self {
        self.newest_first.retain(|known| !known.name().eq_ignore_ascii_case(source.name()));
        self.newest_first.insert(0, Arc::new(source));
        self
    }

    /// Has `folders` open the URLs at which checkpoints and replicas are kept.
    #[must_use]
    pub fn with_folders(self, folders: impl FolderSource + 'static) -> Self {
        let folders = Arc::new(folders);
        Self { folders: Some(folders.clone()), any_folders: Some(folders), ..self }
    }

    /// What [`with_folders`](Self::with_folders) was given, if that is a `T`.
    #[doc(hidden)]
    pub fn folders_as<T: 'static>(&self) -> Option<&T> {
        self.any_folders.as_ref()?.downcast_ref()
    }

    /// The folder at `location`, as plain files.
    pub fn folder(&self, location: &Location, options: &Options) -> Result<Arc<dyn Folder>> {
        let folders = self.folders.as_ref().ok_or_else(|| {
            Error::unsupported(format!("the registry has no store for {location}"))
                .with_hint("start from overhand_connectors::registry(), or give a local path")
        })?;
        options.allow_only(&folders.options())?;
        folders.open(location, options)
    }

    /// The options that [`folder`](Self::folder) takes.
    pub fn folder_options(&self) -> Vec<&'static str> {
        self.folders.as_ref().map_or_else(Vec::new, |folders| folders.options())
    }

    /// The source called `name`, in any letter case.
    pub fn source(&self, name: &str) -> Result<&Arc<dyn DataSource>> {
        let found = self.newest_first.iter().find(|s| s.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| unknown_name("format", name, self.names()))
    }

    /// Every source, in the order added.
    pub fn sources(&self) -> impl Iterator<Item = &Arc<dyn DataSource>> {
        self.newest_first.iter().rev()
    }

    /// The source that reads `input`. It is found by `format`, its own log, scheme, extension or content, in that order.
    pub async fn source_for_input(&self, input: &Input) -> Result<&Arc<dyn DataSource>> {
        match (&input.format, self.claimant(&input.location)) {
            (Some(name), Some(claimant)) if has_value_format(&**claimant, name) => Ok(claimant),
            (Some(name), _) => self.source(name),
            (None, _) => self.source_of_all(input).await,
        }
    }

    /// Opens a table, with the source that [`source_for_input`](Self::source_for_input) finds.
    pub async fn open(&self, input: impl Into<Input>) -> Result<Table> {
        let input = input.into();
        let source = self.source_for_input(&input).await?;
        let input = input.for_source(&**source);
        let options = input.options.allow_only(source.read_options());
        options.map_err(|error| error.at(format_args!("reading {}", source.name())))?;
        let table = source.open(&input).await?;
        check_given_schema(&**source, &input, &table.schema()).map(|()| table)
    }

    /// Opens a stream, with the source that [`source_for_input`](Self::source_for_input) finds.
    pub async fn stream(&self, input: impl Into<Input>) -> Result<Arc<dyn StreamSource>> {
        let input = input.into();
        let source = self.source_for_input(&input).await.map_err(|error| match error.kind() {
            ErrorKind::NotFound => {
                error.with_hint("to wait for its first file, name its format and its schema")
            }
            _ => error,
        })?;
        let input = input.for_source(&**source);
        let options = input.options.allow_only(&[source.read_options(), source.stream_options()].concat());
        options.map_err(|error| error.at(format_args!("reading {}", source.name())))?;
        let stream = source.stream(&input).await?;
        check_given_schema(&**source, &input, &stream.schema()).map(|()| stream)
    }

    /// The source that writes `output`. It is found by `format`, scheme or extension, and is else Parquet.
    /// A name that promises a format which no source has, such as `out.xlsx`, is refused.
    pub fn source_for_output(&self, output: &Output) -> Result<&Arc<dyn DataSource>> {
        Ok(match (&output.format, self.claimant(&output.location)) {
            (Some(name), Some(claimant)) if has_value_format(&**claimant, name) => claimant,
            (Some(name), Some(claimant)) if self.source(name)?.name() != claimant.name() => {
                let message =
                    format!("{} would be read as {}, not as {name}", output.location, claimant.name());
                return Err(Error::invalid_argument(message).with_hint("choose another name or format"));
            }
            (Some(name), _) => self.source(name)?,
            (None, Some(source)) => source,
            (None, None) => {
                self.refuse_foreign_extension(&output.location)?;
                self.source(DEFAULT_OUTPUT_FORMAT)?
            }
        })
    }

    fn refuse_foreign_extension(&self, location: &Location) -> Result<()> {
        let name = location.to_string().to_lowercase();
        let promised = |ending: &&str| FILE_EXTENSIONS.contains(ending);
        let inner = location.extension().map(str::to_lowercase);
        let outer = name.rsplit_once('.').map(|(_, ending)| ending);
        let Some(ending) = inner.as_deref().filter(promised).or(outer.filter(promised)) else {
            return Ok(());
        };
        let known =
            self.sources().filter_map(|source| source.extensions().first()).map(|own| format!(".{own}"));
        let known = Vec::from_iter(known).join(", ");
        Err(Error::unsupported(format!("no format here writes .{ending} files")).at(location).with_hint(
            format!("end the name with one of {known}; or, for a folder, end it with / or name a format"),
        ))
    }

    /// Opens a sink, with the source that [`source_for_output`](Self::source_for_output) finds. Where no format is
    /// named, one that [governs](DataSource::governs) the location comes first.
    pub async fn sink(&self, output: &Output) -> Result<Arc<dyn Sink>> {
        let governor = match output.format {
            Some(_) => None,
            None => self.governor(&output.location, &output.options).await,
        };
        let source = governor.map_or_else(|| self.source_for_output(output), Ok)?;
        let output = &output.clone().for_source(&**source);
        let options = output.options.allow_only(source.write_options());
        options.map_err(|error| error.at(format_args!("writing {}", source.name())))?;
        let sink = source.sink(output).await?;
        if !sink.clustering().starts_with(&output.partition_by) {
            return Err(Error::unsupported(format!("`{}` has no folders to partition into", source.name())));
        }
        Ok(sink)
    }

    async fn source_of_all(&self, input: &Input) -> Result<&Arc<dyn DataSource>> {
        let first = self.source_of(&input.location, &input.options).await?;
        for location in &input.more_locations {
            let other = self.source_of(location, &input.options).await?;
            if other.name() != first.name() {
                let (a, b) = (first.name(), other.name());
                let message = format!("{} is {a}, but {location} is {b}", input.location);
                return Err(Error::invalid_argument(message).with_hint("read one format at a time"));
            }
        }
        Ok(first)
    }

    async fn source_of(&self, location: &Location, options: &Options) -> Result<&Arc<dyn DataSource>> {
        if let Some(source) = self.governor(location, options).await.or(self.claimant(location)) {
            return Ok(source);
        }
        for source in &self.newest_first {
            if source.recognizes(location, options).await? {
                return Ok(source);
            }
        }
        let hint = match self.names().collect::<Vec<_>>() {
            names if names.is_empty() => "no source is registered: add one to the registry".into(),
            names => format!("name its format: one of {}", names.join(", ")),
        };
        Err(Error::invalid_argument(format!("cannot tell the format of {location}")).with_hint(hint))
    }

    /// The source that [governs](DataSource::governs) `location`, if there is one.
    #[doc(hidden)]
    pub async fn governor(&self, location: &Location, options: &Options) -> Option<&Arc<dyn DataSource>> {
        let answers =
            join_all(self.newest_first.iter().map(|source| source.governs(location, options))).await;
        self.newest_first.iter().zip(answers).find_map(|(source, governs)| governs.then_some(source))
    }

    fn claimant(&self, location: &Location) -> Option<&Arc<dyn DataSource>> {
        let lists = |claims: &[&str], word: Option<&str>| {
            word.is_some_and(|word| claims.iter().any(|claim| claim.eq_ignore_ascii_case(word)))
        };
        let sources = || self.newest_first.iter();
        sources()
            .find(|source| lists(source.schemes(), location.scheme()))
            .or_else(|| sources().find(|source| lists(source.extensions(), location.extension())))
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.sources().map(|source| source.name())
    }
}

fn check_given_schema(source: &dyn DataSource, input: &Input, found: &Schema) -> Result<()> {
    let differing =
        |given: &Schema| crate::schema::differing_columns(given.fields(), found.fields(), PartialEq::eq);
    match input.schema.as_deref().and_then(differing) {
        Some(_) => Err(Error::unsupported(format!("`{}` has a schema of its own", source.name()))
            .with_hint("leave the schema out")),
        None => Ok(()),
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.names()).finish()
    }
}
