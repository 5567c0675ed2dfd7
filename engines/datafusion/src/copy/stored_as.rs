//! Makes the registry's formats known to `COPY … STORED AS`.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::{GetExt, not_impl_err};
use datafusion::datasource::file_format::arrow::ArrowFormat;
use datafusion::datasource::file_format::{FileFormat, FileFormatFactory};
use datafusion::error::Result;
use overhand_sdk::Registry;

/// A name or extension of a source. It only carries that from the parser to our planner.
#[derive(Debug)]
pub(crate) struct StoredAs {
    word: String,
    pub(super) source: String,
}

impl StoredAs {
    /// DataFusion keeps the first that claims a word, and the registry the last.
    pub(crate) fn all(registry: &Registry) -> Vec<Arc<dyn FileFormatFactory>> {
        let mut all: Vec<Arc<dyn FileFormatFactory>> = Vec::new();
        for source in registry.sources() {
            for word in source.extensions().iter().copied().chain([source.name()]) {
                all.insert(0, Arc::new(Self { word: word.to_owned(), source: source.name().to_owned() }));
            }
        }
        all
    }
}

impl GetExt for StoredAs {
    fn get_ext(&self) -> String {
        self.word.clone()
    }
}

impl FileFormatFactory for StoredAs {
    fn create(&self, _: &dyn Session, _: &HashMap<String, String>) -> Result<Arc<dyn FileFormat>> {
        not_impl_err!("the format {} needs Overhand's planner: call `with_overhand` last", self.source)
    }

    /// The trait allows no error here, and DataFusion plans with `create`.
    fn default(&self) -> Arc<dyn FileFormat> {
        Arc::new(ArrowFormat)
    }
}
