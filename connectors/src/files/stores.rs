//! From a location to a store and a path in it.

use std::path::{Component, Path as LocalPath, PathBuf};
use std::sync::Arc;

use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use overhand_sdk::{Error, ErrorKind, Location, Result};

/// The object stores that locations can name. Local paths and `file://` URLs always work.
///
/// ```
/// use overhand_connectors::{Stores, object_store::memory::InMemory};
///
/// let stores = Stores::default().with("memory://cache", std::sync::Arc::new(InMemory::new()));
/// let registry = overhand_connectors::registry_over(stores);
/// ```
#[derive(Clone, Default)]
pub struct Stores(Vec<(String, Arc<dyn ObjectStore>)>);

/// A file or folder in a store.
#[derive(Clone)]
pub(super) struct Place {
    pub(super) store: Arc<dyn ObjectStore>,
    pub(super) path: Path,
    /// How messages call it.
    pub(super) name: String,
    /// Local folders, unlike a store's, exist even when empty.
    pub(super) local: Option<PathBuf>,
}

impl Stores {
    /// Serves URLs that start with `prefix`, such as `s3://bucket`, from `store`.
    #[must_use]
    pub fn with(mut self, prefix: &str, store: Arc<dyn ObjectStore>) -> Self {
        let prefix = if prefix.ends_with('/') { prefix.to_owned() } else { format!("{prefix}/") };
        self.0.insert(0, (prefix, store));
        self
    }

    pub(super) fn resolve(&self, location: &Location) -> Result<Place> {
        let (text, name) = (location.as_str(), location.to_string());
        let invalid = |why: String| Error::invalid_argument(why).at(location);
        let local = match location.scheme() {
            None if text.is_empty() => return Err(Error::invalid_argument("a path is empty")),
            None => PathBuf::from(text),
            Some(scheme) if scheme.eq_ignore_ascii_case("file") => {
                let path = url::Url::parse(text).ok().and_then(|url| url.to_file_path().ok());
                path.ok_or_else(|| {
                    invalid("this is no local file's URL".into()).with_hint("write it as file:///path")
                })?
            }
            Some(_) => {
                let as_folder = format!("{text}/");
                let found =
                    self.0.iter().find_map(|(prefix, store)| Some((as_folder.strip_prefix(prefix)?, store)));
                let (rest, store) = found.ok_or_else(|| {
                    Error::unsupported("no store is set up for this URL")
                        .at(location)
                        .with_hint("use a local path, or add the store to `Stores`")
                })?;
                let path = Path::parse(rest.trim_end_matches('/'))
                    .map_err(|_| invalid("this is no valid path".into()))?;
                return Ok(Place { store: store.clone(), path, name, local: None });
            }
        };
        let local = resolved(&local).map_err(|error| Error::from(error).at(location))?;
        let path = Path::from_absolute_path(&local).map_err(|error| invalid(error.to_string()))?;
        Ok(Place { store: Arc::new(LocalFileSystem::new()), path, name, local: Some(local) })
    }
}

/// An absolute path with no `..`, though its last names may not exist yet.
fn resolved(path: &LocalPath) -> std::io::Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for component in std::path::absolute(path)?.components() {
        resolved.push(component);
        if component == Component::ParentDir || resolved.is_symlink() {
            resolved = resolved.canonicalize()?;
        }
    }
    Ok(resolved)
}

impl Place {
    /// What is called `name` in this folder.
    pub(super) fn child(&self, name: &str) -> Result<Self> {
        let path = Path::parse(format!("{}/{name}", self.path).trim_start_matches('/'));
        Ok(Self {
            store: self.store.clone(),
            path: path.map_err(|error| Error::invalid_argument(error.to_string()))?,
            name: match self.name.as_str() {
                "." => name.to_owned(),
                folder => format!("{}/{name}", folder.strip_suffix('/').unwrap_or(folder)),
            },
            local: self.local.as_ref().map(|folder| folder.join(name)),
        })
    }

    pub(super) fn parent(&self) -> Self {
        Self {
            store: self.store.clone(),
            path: self.path.parent().unwrap_or_default(),
            name: self.name.rsplit_once('/').map_or(".", |(folder, _)| folder).to_owned(),
            local: self.local.as_deref().and_then(LocalPath::parent).map(LocalPath::to_owned),
        }
    }

    pub(super) fn file_name(&self) -> &str {
        self.path.filename().unwrap_or_default()
    }

    pub(super) fn failed(&self, error: object_store::Error) -> Error {
        store_error(error).at(&self.name)
    }
}

pub(super) fn store_error(error: object_store::Error) -> Error {
    let mut causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    let system = causes.find_map(|cause| cause.downcast_ref::<std::io::Error>()?.raw_os_error());
    match (error, system) {
        (object_store::Error::Precondition { .. }, _) => changed(),
        (object_store::Error::NotFound { .. }, _) => Error::new(ErrorKind::NotFound, "there is no such file"),
        (_, Some(code)) => std::io::Error::from_raw_os_error(code).into(),
        (error, None) => Error::from_cause(ErrorKind::Io, error),
    }
}

pub(super) fn changed() -> Error {
    Error::invalid_data("the file changed while it was being read")
        .with_hint("run the job again once nothing writes to it")
}
