//! The stores that a `COPY` reaches: those of DataFusion's runtime first, and then the registry's.

use std::sync::Arc;

use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use overhand_connectors::Stores;
use overhand_connectors::object_store::ObjectStore;
use overhand_connectors::object_store::local::LocalFileSystem;
use overhand_sdk::{Location, Registry};

/// `s3://bucket/` and `a/b`, for `s3://bucket/a/b`. A path has no root.
pub(crate) fn split_root(location: &Location) -> (Option<&str>, &str) {
    let text = location.as_str();
    let Some(start) = location.scheme().map(|scheme| scheme.len() + "://".len()) else { return (None, text) };
    let (root, path) = text.split_at(text[start..].find('/').map_or(text.len(), |slash| start + slash + 1));
    (Some(root), path)
}

pub(crate) fn registered_store(runtime: &RuntimeEnv, location: &Location) -> Option<Arc<dyn ObjectStore>> {
    match split_root(location).0 {
        Some(root) => runtime.object_store(ObjectStoreUrl::parse(root).ok()?).ok(),
        None => Some(Arc::new(LocalFileSystem::new())),
    }
}

/// A program may have put another store in the place of `file://`. Stores show only their text.
pub(crate) fn is_plain_disk(store: &dyn ObjectStore) -> bool {
    store.to_string() == LocalFileSystem::new().to_string()
}

pub(crate) fn stores_for(registry: &Registry, runtime: &RuntimeEnv, location: &Location) -> Stores {
    let stores = registry.folders_as::<Stores>().cloned().unwrap_or_default();
    match split_root(location).0.zip(registered_store(runtime, location)) {
        Some((root, store)) => stores.with(root, store),
        None => stores,
    }
}
