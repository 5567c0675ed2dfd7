//! Azure Blob Storage.

use std::sync::Arc;

use object_store::ObjectStore;
use object_store::azure::{AzureConfigKey as Key, MicrosoftAzureBuilder};
use overhand_sdk::{Options, Result};

use super::settings::{self, Settings};

pub(super) const OPTIONS: &[&str] = &[
    "azure_storage_account_name",
    "azure_storage_account_key",
    "azure_storage_sas_token",
    "azure_storage_endpoint",
];

/// `container` may be Hadoop's `container@account.dfs.core.windows.net`.
pub(super) fn open(container: &str, options: &Options) -> Result<Arc<dyn ObjectStore>> {
    let credentials = [Key::AccessKey, Key::SasKey, Key::Token, Key::ClientSecret, Key::FederatedTokenFile];
    let mut found = Settings::gather("AZURE_", options, OPTIONS, &credentials);
    let is_on = |key| found.get(key) == "true";
    let can_sign = credentials[..3].iter().any(|key| found.0.contains_key(key))
        || credentials[3..].iter().any(|secret| found.has_all(&[*secret, Key::ClientId, Key::AuthorityId]))
        || is_on(Key::UseAzureCli)
        || is_on(Key::UseEmulator);
    let how = "AZURE_STORAGE_ACCOUNT_NAME, and AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_TOKEN";
    found.settle_signing(can_sign, Key::SkipSignature, options, how)?;
    settings::check_endpoint(found.get(Key::Endpoint))?;
    settings::check_words("the account or token", &[found.get(Key::AccountName), found.get(Key::Token)])?;
    if let Ok(endpoint) = std::env::var("IDENTITY_ENDPOINT") {
        found.0.insert(Key::MsiEndpoint, endpoint);
    }
    let builder = MicrosoftAzureBuilder::new()
        .with_client_options(settings::client(found.get(Key::Endpoint)))
        .with_retry(settings::retries(options)?)
        .with_http_connector(settings::connector()?);
    let builder = found.0.into_iter().fold(builder, |builder, (key, value)| builder.with_config(key, value));
    settings::built(builder.with_url(format!("az://{container}")).build())
}
