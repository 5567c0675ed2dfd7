//! Where checkpoints and replicas go.

use std::sync::Arc;

use overhand_sdk::{Error, Folder, Location, Options, Registry, Result};

use crate::local::LocalFolder;

/// A folder or URL, with the options of its store. Any path or text turns into one.
#[derive(Debug, Clone)]
#[non_exhaustive]
#[doc(alias = "CheckpointDir")]
pub struct Place {
    /// The folder or URL.
    pub location: Location,
    /// The store's options, such as its endpoint.
    pub options: Options,
}

impl Place {
    /// `location`, with no options.
    pub fn new(location: impl Into<Location>) -> Self {
        Self { location: location.into(), options: Options::default() }
    }

    /// Sets one of the store's options.
    #[must_use]
    pub fn option(mut self, key: impl AsRef<str>, value: impl ToString) -> Self {
        self.options.set(key, value);
        self
    }

    /// A folder within it.
    #[doc(hidden)]
    pub fn child(&self, name: &str) -> Self {
        Self {
            location: format!("{}/{name}", self.location.as_str().trim_end_matches('/')).into(),
            ..self.clone()
        }
    }

    /// Only a URL needs the registry.
    #[doc(hidden)]
    pub fn open(&self, registry: &Registry) -> Result<Arc<dyn Folder>> {
        match (self.location.scheme(), self.location.as_str()) {
            (Some(_), _) => registry.folder(&self.location, &self.options),
            (None, "") => Err(Error::invalid_argument("a path is empty")),
            (None, path) => Ok(Arc::new(LocalFolder::lasting(path.as_ref()))),
        }
    }
}

impl<L: Into<Location>> From<L> for Place {
    fn from(location: L) -> Self {
        Self::new(location)
    }
}
