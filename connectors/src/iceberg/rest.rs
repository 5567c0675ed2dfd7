//! A table in a REST catalog.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use iceberg::io::MemoryStorageFactory;
use iceberg::table::Table;
use iceberg::{Catalog, CatalogBuilder, ErrorKind as Kind, Runtime, TableCommit, TableCreation, TableIdent};
use iceberg_catalog_rest::{RestCatalog, RestCatalogBuilder};
use overhand_sdk::{CommitOutcome, Error, ErrorKind, Location, MemoryQuota, Options, Result};
use percent_encoding::percent_decode_str;

use super::catalog::Found;
use super::iceberg_error;
use crate::Stores;
use crate::files::background;
use crate::lake::Places;

pub(super) const OPTIONS: &[&str] =
    &["warehouse", "catalog_token", "client_id", "client_secret", "oauth_url", "oauth_scope"];

const TIMEOUT: Duration = Duration::from_secs(120);
/// What a catalog may hand out for its table's bucket, and our option for each. The first must be there.
const VENDED: [(&str, &str); 5] = [
    ("s3.access-key-id", "aws_access_key_id"),
    ("s3.secret-access-key", "aws_secret_access_key"),
    ("s3.session-token", "aws_session_token"),
    ("s3.region", "aws_region"),
    ("s3.endpoint", "aws_endpoint_url"),
];

pub(super) struct Rest {
    pub(super) name: String,
    pub(super) table: TableIdent,
    client: Arc<RestCatalog>,
    stores: Stores,
    options: Options,
    memory: MemoryQuota,
}

/// The status of a catalog's answer, which the crate gives only in its error's text.
fn status_of(error: &iceberg::Error) -> Option<u16> {
    error.to_string().split_once("status: ")?.1.get(..3)?.parse().ok()
}

fn catalog_error(error: iceberg::Error) -> Error {
    match status_of(&error) {
        Some(status @ (401 | 403)) => {
            Error::invalid_argument(format!("the catalog denies access, with status {status}"))
                .with_hint("set ICEBERG_CATALOG_TOKEN, or client_id and ICEBERG_CLIENT_SECRET")
        }
        Some(status @ 400..500) if error.kind() == Kind::Unexpected => {
            Error::invalid_argument(format!("the catalog refuses the request, with status {status}"))
                .with_hint("check its address and the option warehouse")
        }
        Some(status @ 500..) => {
            Error::new(ErrorKind::Io, format!("the catalog has failed, with status {status}"))
                .with_retryable(true)
        }
        _ if error.kind() == Kind::Unexpected => {
            Error::new(ErrorKind::Io, iceberg_error(error).message()).with_retryable(true)
        }
        _ => iceberg_error(error),
    }
}

impl Rest {
    pub(super) async fn new(
        stores: &Stores,
        location: &Location,
        options: &Options,
        memory: &MemoryQuota,
    ) -> Result<Self> {
        let misspelled = || {
            Error::invalid_argument("this names no table")
                .with_hint("write iceberg+https://catalog/namespace.table, and give credentials and the warehouse as options")
        };
        let url = url::Url::parse(&location.as_str()["iceberg+".len()..]).map_err(|_| misspelled())?;
        let is_plain = url.username().is_empty() && url.password().is_none() && url.query().is_none();
        let (catalog, name) = url.as_str().rsplit_once('/').filter(|_| is_plain).ok_or_else(misspelled)?;
        let levels = name.split('.').map(|level| percent_decode_str(level).decode_utf8_lossy());
        // The crate puts them into its URLs as they are.
        let is_safe =
            |level: std::borrow::Cow<str>| !level.is_empty() && !level.contains(['/', '?', '#', '%', '\\']);
        let table = TableIdent::from_strs(levels.clone())
            .ok()
            .filter(|_| levels.clone().all(is_safe))
            .ok_or_else(misspelled)?;

        // A cluster's processes are sent no secrets, and take them from their own variables.
        let secret = |option: &str| {
            options
                .get(option)
                .map(String::from)
                .or_else(|| std::env::var(format!("ICEBERG_{}", option.to_uppercase())).ok())
        };
        let given = |option: &str| options.get(option).map(String::from);
        let credential =
            given("client_id").zip(secret("client_secret")).map(|(id, secret)| format!("{id}:{secret}"));
        let properties = [
            ("uri", Some(catalog.to_owned())),
            ("warehouse", given("warehouse")),
            ("token", secret("catalog_token")),
            ("credential", credential),
            ("oauth2-server-uri", given("oauth_url")),
            ("scope", given("oauth_scope")),
            (
                "header.X-Iceberg-Access-Delegation",
                given(VENDED[0].1).is_none().then(|| "vended-credentials".into()),
            ),
        ];
        let properties = HashMap::from_iter(
            properties.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))),
        );
        let client = background::start(async move {
            // Files go through our own stores, so the crate's is never used.
            let builder = RestCatalogBuilder::default().with_storage_factory(Arc::new(MemoryStorageFactory));
            let builder = builder.with_runtime(Runtime::try_current().map_err(iceberg_error)?);
            builder.load("rest", properties).await.map_err(iceberg_error)
        });
        let (stores, options, memory) = (stores.clone(), options.clone(), memory.clone());
        Ok(Self {
            name: location.to_string(),
            table,
            client: Arc::new(client.await?),
            stores,
            options,
            memory,
        })
    }

    /// `None` if the catalog answers with the error `expected`.
    async fn call<T: Send + 'static, F: Future<Output = iceberg::Result<T>> + Send + 'static>(
        &self,
        expected: Kind,
        request: impl FnOnce(Arc<RestCatalog>, TableIdent) -> F,
    ) -> Result<Option<T>> {
        let request = request(self.client.clone(), self.table.clone());
        let answer = background::start(async move {
            match tokio::time::timeout(TIMEOUT, request).await {
                Ok(Err(error)) if error.kind() == expected => Ok(None),
                Ok(answer) => answer.map(Some).map_err(catalog_error),
                Err(_) => Err(Error::new(ErrorKind::Io, "the catalog does not answer").with_retryable(true)),
            }
        });
        answer.await.map_err(|error| error.at(&self.name))
    }

    fn found(&self, table: &Table) -> Result<Found> {
        let (vended, mut options) = (table.file_io().config(), self.options.clone());
        if options.get(VENDED[0].1).is_none() && vended.get(VENDED[0].0).is_some() {
            for (property, option) in VENDED {
                if let Some(value) = vended.get(property).filter(|_| options.get(option).is_none()) {
                    options.set(option, value);
                }
            }
        }
        let places = Places::at_logged(&self.stores, table.metadata().location(), &options, &self.memory)?;
        Ok(Found { metadata: table.metadata_ref(), places: Arc::new(places), file: None })
    }

    pub(super) async fn load(&self) -> Result<Option<Found>> {
        let table = self
            .call(Kind::TableNotFound, |client, table| async move { client.load_table(&table).await })
            .await?;
        table.map(|table| self.found(&table)).transpose()
    }

    /// Does nothing if another writer has just done it.
    pub(super) async fn create(&self, creation: TableCreation) -> Result<()> {
        let create = |client: Arc<RestCatalog>, table: TableIdent| async move {
            client.create_table(table.namespace(), creation).await
        };
        self.call(Kind::TableAlreadyExists, create).await.map(drop).map_err(|error| match error.kind() {
            ErrorKind::NotFound => error.with_hint("create the namespace first"),
            _ => error,
        })
    }

    /// False if another writer was first.
    pub(super) async fn commit(&self, commit: TableCommit) -> Result<bool> {
        let sent = self
            .call(Kind::CatalogCommitConflicts, |client, _| async move { client.update_table(commit).await })
            .await;
        sent.map(|table| table.is_some()).map_err(|error| match error.kind() {
            ErrorKind::InvalidArgument | ErrorKind::NotFound => error,
            _ => error.with_commit_outcome(CommitOutcome::Unknown),
        })
    }
}
