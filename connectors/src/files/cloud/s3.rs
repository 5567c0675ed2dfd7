//! Amazon S3, and the stores that speak its protocol.

use std::sync::Arc;

use object_store::ObjectStore;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use overhand_sdk::{Options, Result};

use super::settings::{self, Settings};

pub(super) const OPTIONS: &[&str] =
    &["aws_access_key_id", "aws_secret_access_key", "aws_session_token", "aws_region", "aws_endpoint_url"];

pub(super) fn open(bucket: &str, options: &Options) -> Result<Arc<dyn ObjectStore>> {
    let credentials = [Key::AccessKeyId, Key::SecretAccessKey, Key::Token];
    let mut found = Settings::gather("AWS_", options, OPTIONS, &credentials);
    if let Some(own) = found.0.remove(&Key::S3Endpoint).filter(|_| options.get("aws_endpoint_url").is_none())
    {
        found.0.insert(Key::Endpoint, own);
    }
    if let Some(region) = found.0.remove(&Key::DefaultRegion) {
        found.0.entry(Key::Region).or_insert(region);
    }
    let can_sign =
        found.has_all(&credentials[..2]) || found.has_all(&[Key::WebIdentityTokenFile, Key::RoleArn]);
    found.settle_signing(
        can_sign,
        Key::SkipSignature,
        options,
        "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
    )?;
    settings::check_endpoint(found.get(Key::Endpoint))?;
    let [region, id, token] = [Key::Region, Key::AccessKeyId, Key::Token].map(|key| found.get(key));
    settings::check_words("the bucket, region, key id or token", &[bucket, region, id, token])?;
    let builder = AmazonS3Builder::new()
        .with_client_options(settings::client(found.get(Key::Endpoint)))
        .with_retry(settings::retries(options)?)
        .with_http_connector(settings::connector()?);
    let builder = found.0.into_iter().fold(builder, |builder, (key, value)| builder.with_config(key, value));
    settings::built(builder.with_bucket_name(bucket).build())
}
