//! Google Cloud Storage.

use std::sync::Arc;

use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder, GoogleConfigKey as Key};
use object_store::{ObjectStore, StaticCredentialProvider};
use overhand_sdk::{Options, Result};

use super::settings::{self, Settings};

pub(super) const OPTIONS: &[&str] =
    &["google_application_credentials", "google_service_account_key", "google_base_url"];

/// Where `gcloud auth application-default login` leaves its credentials.
const LOGIN_FILE: &str = ".config/gcloud/application_default_credentials.json";

pub(super) fn open(bucket: &str, options: &Options) -> Result<Arc<dyn ObjectStore>> {
    let credentials = [Key::ApplicationCredentials, Key::ServiceAccount, Key::ServiceAccountKey];
    let mut found = Settings::gather("GOOGLE_", options, OPTIONS, &credentials);
    let login = std::env::home_dir().map(|home| home.join(LOGIN_FILE)).filter(|file| file.is_file());
    if let Some(login) = login {
        found.0.entry(Key::ApplicationCredentials).or_insert(login.to_string_lossy().into_owned());
    }
    let can_sign = credentials.iter().any(|key| found.0.contains_key(key));
    found.settle_signing(can_sign, Key::SkipSignature, options, "GOOGLE_APPLICATION_CREDENTIALS")?;
    settings::check_endpoint(found.get(Key::BaseUrl))?;
    let mut builder = GoogleCloudStorageBuilder::new()
        .with_client_options(settings::client(found.get(Key::BaseUrl)))
        .with_retry(settings::retries(options)?)
        .with_http_connector(settings::connector()?);
    // Some calls look for credentials even when told to skip signing, and would find the instance's.
    if found.get(Key::SkipSignature) == "true" {
        let none = GcpCredential { bearer: String::new() };
        builder = builder.with_credentials(Arc::new(StaticCredentialProvider::new(none)));
    }
    let builder = found.0.into_iter().fold(builder, |builder, (key, value)| builder.with_config(key, value));
    settings::built(builder.with_bucket_name(bucket).build())
}
