//! Delta Lake, over `delta_kernel`.

mod columns;
mod files;
mod log;
mod sink;
mod stream;
mod table;

use std::sync::Arc;

use overhand_sdk::{
    DataSource, Error, Input, Location, MemoryQuota, Options, Output, Result, Sink, StreamSource, Table,
    async_trait,
};

use self::log::Log;
use crate::Stores;
use crate::files::foreign;
use crate::lake::{self, LakeTable, Places};

/// Delta Lake tables, which are named by their folders. The options `version` and `as_of` read the past.
#[derive(Clone)]
pub struct Delta {
    stores: Stores,
    read_options: Vec<&'static str>,
    write_options: Vec<&'static str>,
}

impl Default for Delta {
    fn default() -> Self {
        Self {
            stores: Stores::default(),
            read_options: lake::options(&["version", "as_of"], lake::READ_OPTIONS),
            write_options: lake::options(&[], lake::WRITE_OPTIONS),
        }
    }
}

impl Delta {
    /// Reaches `stores` instead.
    #[must_use]
    pub fn with_stores(self, stores: Stores) -> Self {
        Self { stores, ..self }
    }

    fn log(&self, folder: &Location, options: &Options, memory: &MemoryQuota) -> Result<Log> {
        Log::new(Places::new(&self.stores, folder, options, memory)?)
    }
}

#[async_trait]
impl DataSource for Delta {
    fn name(&self) -> &str {
        "delta"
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

    async fn governs(&self, location: &Location, options: &Options) -> bool {
        lake::is_table(&self.stores, location, options, &foreign::DELTA).await
    }

    async fn open(&self, input: &Input) -> Result<Table> {
        let log = self.log(&input.location, &input.options, &input.memory)?;
        let snapshot = match (input.options.parse("version")?, lake::instant_of(&input.options, "as_of")?) {
            (Some(_), Some(_)) => return Err(Error::invalid_argument("give `version` or `as_of`, not both")),
            (Some(version), None) => log.at_version(version).await?,
            (None, Some(time)) => log.at_time(time).await?,
            (None, None) => log.existing().await?,
        };
        LakeTable::open(table::Version::new(log, snapshot)?, input)
    }

    async fn stream(&self, input: &Input) -> Result<Arc<dyn StreamSource>> {
        let log = self.log(&input.location, &input.options, &input.memory)?;
        Ok(Arc::new(stream::Appends::open(log, input).await?))
    }

    async fn sink(&self, output: &Output) -> Result<Arc<dyn Sink>> {
        let log = self.log(&output.location, &output.options, &output.memory)?;
        Ok(Arc::new(sink::DeltaSink::open(log, output).await?))
    }
}
