//! What all cloud stores are given.
#![cfg_attr(not(all(feature = "s3", feature = "gcs", feature = "azure")), allow(dead_code))]

use std::collections::HashMap;
use std::hash::Hash;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use object_store::client::SpawnedReqwestConnector;
use object_store::{ClientOptions, ObjectStore, RetryConfig};
use overhand_sdk::{Error, ErrorKind, Options, Result};

use crate::files::background;
use crate::files::store_error::store_error;

pub(super) const OPTIONS: &[&str] = &["anonymous", "instance_credentials", "retries"];

/// Long enough for an upload's part on a slow line.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(300);

/// One store's configuration, by `object_store`'s keys.
pub(super) struct Settings<K>(pub(super) HashMap<K, String>);

impl<K: FromStr + Eq + Hash> Settings<K> {
    /// The variables that start with `prefix`, and over them the options among `known`. Options that
    /// give any of `credentials` replace all of the environment's, so that two sets never mix.
    pub(super) fn gather(prefix: &str, options: &Options, known: &[&str], credentials: &[K]) -> Self {
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            let name = name.to_str().filter(|name| name.starts_with(prefix) && !value.is_empty())?;
            Some((name.to_lowercase().parse().ok()?, value.into_string().ok()?))
        });
        let given = known.iter().filter_map(|name| Some((name.parse().ok()?, options.get(name)?.to_owned())));
        let given: HashMap<K, String> = given.collect();
        let has_own = credentials.iter().any(|key| given.contains_key(key));
        Self(variables.filter(|(key, _)| !(has_own && credentials.contains(key))).chain(given).collect())
    }

    pub(super) fn has_all(&self, keys: &[K]) -> bool {
        keys.iter().all(|key| self.0.contains_key(key))
    }

    pub(super) fn get(&self, key: K) -> &str {
        self.0.get(&key).map_or("", String::as_str)
    }

    /// Fails at once unless requests can be signed, or need not be.
    pub(super) fn settle_signing(
        &mut self,
        found: bool,
        skip: K,
        options: &Options,
        how: &str,
    ) -> Result<()> {
        let is_on = |name| options.parse(name).map(|flag| flag.unwrap_or(false));
        let skips = is_on("anonymous")? || self.0.get(&skip).is_some_and(|flag| flag == "true");
        self.0.insert(skip, skips.to_string());
        if found || skips || is_on("instance_credentials")? {
            return Ok(());
        }
        Err(Error::new(ErrorKind::InvalidArgument, "there are no credentials for this store").with_hint(format!(
            "set {how}; or the option anonymous=true for public data, or instance_credentials=true on a cloud machine"
        )))
    }
}

/// Plain HTTP is allowed only where the user wrote it.
pub(super) fn client(endpoint: &str) -> ClientOptions {
    ClientOptions::new().with_timeout(REQUEST_TIMEOUT).with_allow_http(endpoint.starts_with("http://"))
}

pub(super) fn retries(options: &Options) -> Result<RetryConfig> {
    let usual = RetryConfig::default();
    Ok(RetryConfig { max_retries: options.parse("retries")?.unwrap_or(usual.max_retries), ..usual })
}

pub(super) fn connector() -> Result<SpawnedReqwestConnector> {
    Ok(SpawnedReqwestConnector::new(background::runtime()?.clone()))
}

/// `object_store` panics on a request that it cannot form, so bad settings must stop here.
pub(super) fn check_endpoint(endpoint: &str) -> Result<()> {
    let is_web = url::Url::parse(endpoint).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
    if endpoint.is_empty() || (is_web && is_one_word(endpoint)) {
        return Ok(());
    }
    Err(Error::invalid_argument("the store's endpoint is no URL").with_hint("write it as https://host:port"))
}

pub(super) fn check_words(what: &str, words: &[&str]) -> Result<()> {
    match words.iter().all(|word| is_one_word(word)) {
        true => Ok(()),
        false => {
            Err(Error::invalid_argument(format!("{what} holds a space, a line break or a rare character")))
        }
    }
}

fn is_one_word(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_graphic() && !b"<>`".contains(&byte))
}

pub(super) fn built(store: object_store::Result<impl ObjectStore>) -> Result<Arc<dyn ObjectStore>> {
    Ok(Arc::new(store.map_err(store_error)?))
}
