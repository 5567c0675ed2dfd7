//! From the paths that a table's log has to files in stores.

use std::collections::HashMap;
use std::sync::Mutex;

use overhand_sdk::{Error, Location, MemoryQuota, Options, Result};

use crate::files::{StoreKind, StorePath};
use crate::sync::lock;
use crate::{StoredFile, Stores};

pub(crate) struct Places {
    pub(crate) root: StorePath,
    /// What the log calls the root. That is another place if the table was copied here.
    alias: Option<String>,
    pub(crate) stores: Stores,
    pub(crate) options: Options,
    /// A store has connections of its own, so each is opened once.
    buckets: Mutex<HashMap<String, StorePath>>,
}

/// Hadoop writes `file:/a` where others write `file:///a`.
fn without_file_scheme(url: &str) -> &str {
    url.strip_prefix("file://").or(url.strip_prefix("file:")).unwrap_or(url)
}

impl Places {
    pub(crate) fn new(
        stores: &Stores,
        folder: &Location,
        options: &Options,
        memory: &MemoryQuota,
    ) -> Result<Self> {
        let root = StorePath { memory: memory.clone(), ..stores.resolve(folder, options)? };
        if matches!(root.kind, StoreKind::Web) {
            return Err(Error::unsupported("a web URL names one file, and a table is a folder")
                .at(folder)
                .with_hint("give a path, or s3://, gs:// or az://"));
        }
        Ok(Self {
            root,
            alias: None,
            stores: stores.clone(),
            options: options.clone(),
            buckets: Mutex::default(),
        })
    }

    /// For a folder that is spelled as a log or a catalog spells it.
    pub(crate) fn at_logged(
        stores: &Stores,
        url: &str,
        options: &Options,
        memory: &MemoryQuota,
    ) -> Result<Self> {
        Ok(Self::new(stores, &without_file_scheme(url).into(), options, memory)?.known_as(url))
    }

    pub(crate) fn known_as(&self, url: &str) -> Self {
        let alias = Some(format!("{}/", without_file_scheme(url).trim_end_matches('/')));
        let (root, stores, options) = (self.root.clone(), self.stores.clone(), self.options.clone());
        Self { root, alias, stores, options, buckets: Mutex::default() }
    }

    /// The root as other programs can find it.
    pub(crate) fn url(&self) -> String {
        if self.root.local().is_some() { format!("file://{}", self.root.key()) } else { self.root.key() }
    }

    /// Whether the log names the root by where it really is.
    pub(crate) fn is_in_place(&self) -> bool {
        let plain = |place: &StorePath| place.key().replacen("s3a://", "s3://", 1);
        self.alias.as_ref().is_none_or(|alias| {
            self.stores
                .resolve(&alias.into(), &self.options)
                .is_ok_and(|own| plain(&own) == plain(&self.root))
        })
    }

    /// `url` is not percent-encoded. Without a scheme or a slash at its start, it lies within the root.
    pub(crate) fn of(&self, url: &str) -> Result<StorePath> {
        let url = without_file_scheme(url);
        let location = Location::from(url);
        if let Some(within) = self.alias.as_ref().and_then(|alias| url.strip_prefix(alias)) {
            return self.root.child(within);
        }
        let (bucket, key) = match location.scheme() {
            None if !url.starts_with('/') => return self.root.child(url),
            None if self.root.local().is_some() => url.split_at(1),
            // Whoever can write a log must not have its readers fetch from their own disk or network.
            None | Some("http" | "https") => {
                return Err(Error::unsupported(format!("its log names {location}, which is in no bucket"))
                    .with_hint("have the table's own engine copy that file into the table"));
            }
            Some(scheme) => {
                let start = scheme.len() + "://".len();
                url.split_at(url[start..].find('/').map_or(url.len(), |slash| start + slash + 1))
            }
        };
        let buckets = &mut *lock(&self.buckets);
        if !buckets.contains_key(bucket) {
            let place = self.stores.resolve(&bucket.into(), &self.options)?;
            buckets.insert(bucket.to_owned(), StorePath { memory: self.root.memory.clone(), ..place });
        }
        buckets[bucket].child(key)
    }

    pub(crate) fn file(&self, url: &str, size: u64) -> Result<StoredFile> {
        Ok(StoredFile::unchanging(self.of(url)?, size))
    }
}
