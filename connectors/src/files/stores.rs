//! From a location to a store and a path in it.

use std::path::{Component, Path as LocalPath, PathBuf};
use std::sync::Arc;

use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::memory::InMemory;
use object_store::path::Path;
use overhand_sdk::{Error, Location, MemoryQuota, Options, Result};

use super::cloud;
use super::lost_update::Overwrites;
use super::store_path::{StoreKind, StorePath};

/// The object stores that locations can name.
///
/// Local paths, `file://` and `memory://` always work. Clones share what is in `memory://`. The
/// features `s3`, `gcs`, `azure` and `http` add stores that options or the environment set up.
///
/// ```
/// use overhand_connectors::{Stores, object_store::memory::InMemory};
///
/// let stores = Stores::default().with("cache://hot", std::sync::Arc::new(InMemory::new()));
/// let registry = overhand_connectors::registry_over(stores);
/// ```
#[derive(Clone)]
pub struct Stores {
    by_prefix: Vec<(String, Arc<dyn ObjectStore>)>,
    pub(crate) overwrites: Overwrites,
}

impl Default for Stores {
    fn default() -> Self {
        Self { by_prefix: Vec::new(), overwrites: Overwrites::default() }
            .with("memory://", Arc::new(InMemory::new()))
    }
}

impl Stores {
    /// Serves URLs that start with `prefix`, such as `s3://bucket`, from `store`.
    #[must_use]
    pub fn with(mut self, prefix: &str, store: Arc<dyn ObjectStore>) -> Self {
        let prefix = if prefix.ends_with('/') { prefix.to_owned() } else { format!("{prefix}/") };
        self.by_prefix.insert(0, (prefix, store));
        self
    }

    pub(crate) fn resolve(&self, location: &Location, options: &Options) -> Result<StorePath> {
        if location.as_str().is_empty() {
            return Err(Error::invalid_argument("a path is empty"));
        }
        self.place_of(location, options).map_err(|error| error.at(location))
    }

    fn place_of(&self, location: &Location, options: &Options) -> Result<StorePath> {
        let (text, name) = (location.as_str(), location.to_string());
        let as_folder = format!("{text}/");
        let added =
            self.by_prefix.iter().find_map(|(prefix, store)| Some((store, as_folder.strip_prefix(prefix)?)));
        let (store, key) = match (added, location.scheme().map(str::to_lowercase).as_deref()) {
            (Some((store, key)), _) => (store.clone(), key),
            (_, None) => return local(text.as_ref(), name),
            (_, Some("file")) => {
                let path = url::Url::parse(text).ok().and_then(|url| url.to_file_path().ok());
                let invalid = Error::invalid_argument("this is no local file's URL");
                return local(&path.ok_or(invalid.with_hint("write it as file:///path"))?, name);
            }
            #[cfg(feature = "http")]
            (_, Some("http" | "https")) => {
                let store = cloud::web(text, options)?;
                return Ok(StorePath {
                    store,
                    path: Path::default(),
                    name,
                    kind: StoreKind::Web,
                    memory: MemoryQuota::default(),
                });
            }
            (_, Some(scheme)) => {
                let (bucket, key) =
                    as_folder[scheme.len() + "://".len()..].split_once('/').unwrap_or_default();
                (cloud::bucket(scheme, bucket, options)?, key)
            }
        };
        let path = Path::parse(key.trim_end_matches('/'));
        let path = path.map_err(|_| Error::invalid_argument("this is no valid path"))?;
        Ok(StorePath { store, path, name, kind: StoreKind::Store, memory: MemoryQuota::default() })
    }
}

fn local(path: &LocalPath, name: String) -> Result<StorePath> {
    // A process substitution leads to a pipe, which has no path to resolve.
    if path.exists() && !path.is_file() && !path.is_dir() {
        return Err(Error::unsupported("this is a pipe or a device, not a file")
            .with_hint("save it as a file, or use `-` for standard input or output"));
    }
    let local = resolved(path)?;
    let path =
        Path::from_absolute_path(&local).map_err(|error| Error::invalid_argument(error.to_string()))?;
    Ok(StorePath {
        store: Arc::new(LocalFileSystem::new()),
        path,
        name,
        kind: StoreKind::Local(local),
        memory: MemoryQuota::default(),
    })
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
