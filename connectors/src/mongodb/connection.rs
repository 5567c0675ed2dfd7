//! Connecting to a deployment, and what its errors mean.

use std::sync::Arc;

use bson::{Document, RawDocumentBuf, doc};
use mongodb::error::{ErrorKind as Failure, WriteFailure};
use mongodb::options::{Acknowledgment, ClientOptions, ConnectionString, TlsOptions, WriteConcern};
use mongodb::{Client, Collection, Database};
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{Error, ErrorKind, Location, Options, Result};

use super::{READ_OPTIONS, WRITE_OPTIONS};
use crate::database::address::{Url, no_url};
use crate::database::network::{OnRuntime, unreachable};
use crate::database::tls::{Encryption, Tls};
use crate::files::background;
use crate::streams::with_parameters;

const EXAMPLE: &str = "mongodb://user@host:port/database?collection=name";

pub(super) struct Server {
    database: OnRuntime<Database>,
    pub(super) collection: String,
    /// How messages call it, with its collection.
    pub(super) name: String,
    /// The options, and those of the URL's parameters that are not the driver's.
    pub(super) options: Options,
}

impl Server {
    pub(super) async fn connect(location: &Location, given: &Options) -> Result<Arc<Self>> {
        let (url, known) = (Url::parse(location, 27017, EXAMPLE)?, [READ_OPTIONS, WRITE_OPTIONS].concat());
        let (base, query) = location.as_str().split_once('?').unwrap_or((location.as_str(), ""));
        let pairs = query.split('&').filter(|pair| !pair.is_empty());
        let (own, drivers): (Vec<&str>, Vec<&str>) =
            pairs.partition(|pair| pair.split_once('=').is_some_and(|(name, _)| known.contains(&name)));
        let options = with_parameters(&format!("{base}?{}", own.join("&")).into(), given, &known)?;
        let Some(collection) = options.get("collection").filter(|_| !url.path.is_empty()).map(str::to_owned)
        else {
            let error = Error::invalid_argument("a database and a collection must be named");
            return Err(error.at(location).with_hint(format!("write {EXAMPLE}")));
        };
        let (base, drivers) = (base.to_owned(), drivers.join("&"));
        let (name, location) = (format!("{location}, collection {collection}"), location.clone());
        background::start(async move {
            let parsed =
                ClientOptions::parse(if drivers.is_empty() { base } else { format!("{base}?{drivers}") })
                    .await;
            let mut settings = parsed.map_err(|error| match &*error.kind {
                Failure::DnsResolve { message, .. } => unreachable(message.clone()).at(&name),
                // The driver's reason could quote a piece of a password.
                _ => bad_parameter(&drivers)
                    .map_or_else(|| no_url(&location, EXAMPLE), |error| error.at(&location)),
            })?;
            if let Some(credential) = &mut settings.credential {
                credential.password = url.password(&options, "MONGODB_PASSWORD");
            }
            if options.get("sslmode").or(options.get("sslrootcert")).is_some() {
                settings.tls =
                    Some(tls_options(&Tls::of_options(&options, "disable")?, settings.tls.take())?);
            }
            // A server that is killed loses what it had not yet put in its journal, and a retry would hide that.
            settings.write_concern.get_or_insert_with(WriteConcern::majority).journal.get_or_insert(true);
            let client = Client::with_options(settings).map_err(|error| failed(error).at(&name))?;
            Ok(Arc::new(Self {
                database: OnRuntime::new(client.database(&url.path)),
                collection,
                name,
                options,
            }))
        })
        .await
    }

    /// Makes calls of the driver, which needs the network runtime.
    pub(super) async fn call<T: Send + 'static, F>(
        &self,
        calls: impl FnOnce(Database, Collection<RawDocumentBuf>) -> F,
    ) -> Result<T>
    where
        F: Future<Output = mongodb::error::Result<T>> + Send + 'static,
    {
        let calls = calls(self.database.clone(), self.database.collection(&self.collection));
        background::start(async { calls.await.map_err(failed) }).await.map_err(|error| error.at(&self.name))
    }

    /// What a write waits for. Asked for a majority, a server that is in no replica set does not wait for its journal.
    pub(super) async fn write_concern(&self) -> Result<WriteConcern> {
        let hello = self
            .call(|database, _| async move { database.run_command(doc! { "isMaster": 1 }).await })
            .await?;
        let is_alone =
            !hello.contains_key("setName") && !hello.get_str("msg").is_ok_and(|own| own == "isdbgrid");
        let mut concern = self.database.write_concern().cloned().unwrap_or_default();
        if is_alone && concern.w == Some(Acknowledgment::Majority) {
            concern.w = Some(Acknowledgment::Nodes(1));
        }
        Ok(concern)
    }

    /// Its entry in the catalog, if it exists.
    pub(super) async fn describe(&self) -> Result<Option<Document>> {
        let list = doc! { "listCollections": 1, "filter": { "name": &self.collection } };
        self.call(|database, _| async move { database.run_cursor_command(list).await?.try_next().await })
            .await
    }

    /// All that a pipeline gives, which must be little.
    pub(super) async fn collect(&self, pipeline: Vec<Document>) -> Result<Vec<RawDocumentBuf>> {
        self.call(|_, collection| async move {
            collection.aggregate(pipeline).allow_disk_use(true).with_type().await?.try_collect().await
        })
        .await
    }
}

/// Names the first of `parameters` that the driver refuses by itself.
fn bad_parameter(parameters: &str) -> Option<Error> {
    let pair = parameters
        .split('&')
        .find(|pair| ConnectionString::parse(format!("mongodb://user:password@host/?{pair}")).is_err())?;
    let name = pair.split('=').next().unwrap_or_default();
    let error =
        Error::invalid_argument(format!("the parameter `{name}` is unknown, or does not take that value"));
    Some(error.with_hint(format!(
        "beside MongoDB's own, there are {}",
        [READ_OPTIONS, &["object_ids"]].concat().join(", ")
    )))
}

/// `of_url` may have a client's certificate.
fn tls_options(tls: &Tls, of_url: Option<mongodb::options::Tls>) -> Result<mongodb::options::Tls> {
    if tls.encryption == Encryption::Off {
        return Ok(mongodb::options::Tls::Disabled);
    }
    if tls.checks_issuer {
        tls.root_certificates()?;
    }
    let mut options =
        if let Some(mongodb::options::Tls::Enabled(own)) = of_url { own } else { TlsOptions::default() };
    options.ca_file_path = tls.root_file.clone().map(Into::into).or(options.ca_file_path);
    options.allow_invalid_certificates = Some(!tls.checks_issuer);
    Ok(options.into())
}

pub(super) fn failed(error: mongodb::error::Error) -> Error {
    let of_concern = |concern: &mongodb::error::WriteConcernError| refused(concern.code, &concern.message);
    match &*error.kind {
        Failure::Command(refusal) => refused(refusal.code, &refusal.message),
        Failure::Write(WriteFailure::WriteError(refusal)) => refused(refusal.code, &refusal.message),
        Failure::Write(WriteFailure::WriteConcernError(concern)) => of_concern(concern),
        Failure::InsertMany(many) => {
            let first = many.write_errors.iter().flatten().next().map(|own| refused(own.code, &own.message));
            first.or(many.write_concern_error.as_ref().map(of_concern)).unwrap_or_else(|| Error::external(error.kind.to_string()))
        }
        Failure::Authentication { .. } => Error::new(ErrorKind::Io, "authentication failed").with_hint(
            "check the user, set MONGODB_PASSWORD or the option password, and name the user's own database, as in authSource=admin",
        ),
        Failure::ServerSelection { message, .. } => {
            // The rest of the message lists all that the driver knows of each server.
            let cause = message.split_once("Kind: ").and_then(|(_, cause)| cause.split(", labels").next());
            unreachable(format!("no server can be reached: {}", cause.unwrap_or("none has answered as a primary")))
        }
        // The driver takes the start of a reply for all of it, if the connection ends there.
        Failure::Bson(own) if matches!(own.kind, bson::error::ErrorKind::MalformedBytes { .. }) => {
            unreachable(format!("a reply was cut off, or is damaged: {own}"))
        }
        Failure::Io(_) | Failure::ConnectionPoolCleared { .. } => unreachable(error.kind.to_string()),
        Failure::InvalidArgument { message, .. } | Failure::InvalidTlsConfig { message, .. } => Error::invalid_argument(message),
        other => Error::new(ErrorKind::Io, other.to_string()),
    }
}

/// An error of the server's, by its number.
pub(super) fn refused(code: i32, message: &str) -> Error {
    match code {
        13 => Error::new(ErrorKind::Io, message)
            .with_hint("name a user in the URL who has the role read, or readWrite"),
        48 => Error::new(ErrorKind::AlreadyExists, message),
        11000 => Error::invalid_data(message).with_hint("choose the mode upsert, or leave those rows out"),
        66 | 121 => Error::invalid_data(message),
        // A node that cannot be reached, is shutting down or is no longer primary, and a cursor that went with it.
        6 | 7 | 43 | 89 | 91 | 189 | 237 | 262 | 9001 | 10107 | 11600 | 11602 | 13435 | 13436 => {
            Error::new(ErrorKind::Io, message).with_retryable(true)
        }
        _ => Error::new(ErrorKind::Io, message),
    }
}
