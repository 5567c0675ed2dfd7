//! Stores that are set up from options and the environment.
//!
//! Given no credentials, `object_store` asks the cloud's instance metadata address. Here a store
//! is built only once it is sure to find others first, or that the user asked for those.

#[cfg(feature = "azure")]
mod azure;
#[cfg(feature = "gcs")]
mod gcs;
#[cfg(feature = "s3")]
mod s3;
#[cfg(any(feature = "s3", feature = "gcs", feature = "azure", feature = "http"))]
mod settings;

use std::sync::Arc;

use object_store::ObjectStore;
use overhand_sdk::{Error, Options, Result};

/// The options that every file source takes for its stores.
pub(crate) fn options() -> impl Iterator<Item = &'static str> {
    let lists: &[&[&str]] = &[
        #[cfg(any(feature = "s3", feature = "gcs", feature = "azure", feature = "http"))]
        settings::OPTIONS,
        #[cfg(feature = "s3")]
        s3::OPTIONS,
        #[cfg(feature = "gcs")]
        gcs::OPTIONS,
        #[cfg(feature = "azure")]
        azure::OPTIONS,
    ];
    lists.concat().into_iter()
}

#[cfg_attr(not(any(feature = "s3", feature = "gcs", feature = "azure")), expect(unused_variables))]
pub(super) fn bucket(scheme: &str, bucket: &str, options: &Options) -> Result<Arc<dyn ObjectStore>> {
    match scheme {
        _ if bucket.contains(':') => Err(Error::invalid_argument("a bucket's URL takes no credentials or port")
            .with_hint("give them and the endpoint as options or environment variables")),
        #[cfg(feature = "s3")]
        "s3" | "s3a" => s3::open(bucket, options),
        #[cfg(feature = "gcs")]
        "gs" => gcs::open(bucket, options),
        #[cfg(feature = "azure")]
        "az" | "abfs" | "abfss" => azure::open(bucket, options),
        _ => Err(Error::unsupported("no store is set up for this URL").with_hint(
            "s3://, gs://, az:// and https:// come with the features s3, gcs, azure and http; add others to `Stores`",
        )),
    }
}

/// A store whose root is the one file at `url`, so that its query is sent as it stands.
#[cfg(feature = "http")]
pub(super) fn web(url: &str, options: &Options) -> Result<Arc<dyn ObjectStore>> {
    let url =
        url::Url::parse(url).map_err(|why| Error::invalid_argument(format!("this is no URL: {why}")))?;
    if url.password().is_some() || !url.username().is_empty() {
        return Err(Error::unsupported("a web URL takes no user or password")
            .with_hint("use a signed URL, or pipe the file to standard input"));
    }
    let builder = object_store::http::HttpBuilder::new()
        .with_client_options(settings::client(url.as_str()))
        .with_url(url)
        .with_retry(settings::retries(options)?)
        .with_http_connector(settings::connector()?);
    settings::built(builder.build())
}
