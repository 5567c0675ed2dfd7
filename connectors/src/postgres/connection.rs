//! Which table of which server, and connecting to it.

use std::collections::HashMap;
use std::time::Duration;

use overhand_sdk::{Error, ErrorKind, Location, Options, Result};
use percent_encoding::percent_decode_str;
use postgres_protocol::escape::escape_identifier;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls;
use crate::files::background;

/// The URL's parameters that the driver does not know, or not fully.
const OWN_PARAMETERS: [&str; 4] = ["table", "table_schema", "sslmode", "sslrootcert"];
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// The server cuts longer names short, with only a notice.
const LONGEST_NAME: usize = 63;

#[derive(Clone)]
pub(super) struct Address {
    config: Config,
    tls: MakeRustlsConnect,
    /// Quoted and followed by a dot, or empty.
    schema: String,
    /// The table's quoted name, with its schema if one was given.
    pub(super) table: String,
    /// How messages call it.
    pub(super) name: String,
}

/// `name` as SQL.
pub(super) fn identifier(name: &str) -> Result<String> {
    if name.is_empty() || name.len() > LONGEST_NAME || name.contains('\0') {
        let message =
            format!("`{}` is no PostgreSQL name, which has 1 to {LONGEST_NAME} bytes", name.escape_debug());
        return Err(Error::invalid_argument(message));
    }
    Ok(escape_identifier(name))
}

impl Address {
    pub(super) fn new(location: &Location, options: &Options) -> Result<Self> {
        let invalid = |why: &str, hint: &str| Error::invalid_argument(why).at(location).with_hint(hint);
        let (base, query) = location.as_str().split_once('?').unwrap_or((location.as_str(), ""));
        let pairs = query.split('&').filter(|pair| !pair.is_empty());
        let (own, rest): (Vec<&str>, Vec<&str>) = pairs
            .partition(|pair| pair.split_once('=').is_some_and(|(key, _)| OWN_PARAMETERS.contains(&key)));
        let own: HashMap<&str, &str> = own.iter().filter_map(|pair| pair.split_once('=')).collect();
        let setting = |key: &str, variable: Option<&str>| {
            let in_url =
                || own.get(key).map(|value| percent_decode_str(value).decode_utf8_lossy().into_owned());
            options.get(key).map(str::to_owned).or_else(in_url).or_else(|| std::env::var(variable?).ok())
        };
        // The driver's reason could quote a piece of the password.
        let mut config: Config = format!("{base}?{}", rest.join("&")).parse().map_err(|_| {
            invalid(
                "this is no PostgreSQL URL",
                "write postgres://user@host:port/database?table=name, with %XX for signs in a password",
            )
        })?;
        let from_environment =
            || std::env::var("PGPASSWORD").ok().filter(|_| config.get_password().is_none());
        if let Some(password) = options.get("password").map(str::to_owned).or_else(from_environment) {
            config.password(password);
        }
        if let (None, Ok(user)) = (config.get_user(), std::env::var("PGUSER")) {
            config.user(user);
        }
        config.connect_timeout(config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT));
        let (mode, tls) = tls::settings(
            setting("sslmode", Some("PGSSLMODE")),
            setting("sslrootcert", Some("PGSSLROOTCERT")),
        )?;
        config.ssl_mode(mode);

        let table = setting("table", None)
            .ok_or_else(|| invalid("no table is named", "end the URL with ?table=name"))?;
        let given_schema = setting("table_schema", None);
        let (schema, own_name) = match (&given_schema, table.split_once('.')) {
            (Some(schema), _) => (Some(schema.as_str()), table.as_str()),
            (None, Some((schema, name))) => (Some(schema), name),
            (None, None) => (None, table.as_str()),
        };
        let schema = schema.map(identifier).transpose()?.map_or(String::new(), |schema| schema + ".");
        Ok(Self {
            table: format!("{schema}{}", identifier(own_name)?),
            name: format!("{location}, table {table}"),
            config,
            tls,
            schema,
        })
    }

    /// The quoted name of another table in the same schema.
    pub(super) fn neighbour(&self, name: &str) -> Result<String> {
        Ok(format!("{}{}", self.schema, identifier(name)?))
    }

    /// The connection ends when the client is dropped, and its open transaction rolls back.
    pub(super) async fn connect(&self) -> Result<Client> {
        let own = self.clone();
        background::start(async move {
            let (client, connection) = own.config.connect(own.tls.clone()).await.map_err(|error| own.failed(error))?;
            tokio::spawn(connection);
            // What is read as text must not depend on a role's own settings.
            let settings = "SET DateStyle = ISO; SET IntervalStyle = postgres; SET TimeZone = UTC; SET extra_float_digits = 3";
            client.batch_execute(settings).await.map_err(|error| own.failed(error))?;
            Ok(client)
        })
        .await
    }

    pub(super) fn failed(&self, error: tokio_postgres::Error) -> Error {
        let Some(refusal) = error.as_db_error() else {
            let causes =
                std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
            let words: Vec<String> = causes.map(ToString::to_string).collect();
            return Error::new(ErrorKind::Io, words.join(": "))
                .at(&self.name)
                .with_retryable(error.is_closed());
        };
        let kind = match *refusal.code() {
            SqlState::UNDEFINED_TABLE | SqlState::INVALID_CATALOG_NAME => ErrorKind::NotFound,
            SqlState::DUPLICATE_TABLE => ErrorKind::AlreadyExists,
            ref code if matches!(code.code().get(..2), Some("22" | "23")) => ErrorKind::InvalidData,
            _ => ErrorKind::Io,
        };
        let error = Error::new(kind, refusal.message()).at(&self.name);
        match *refusal.code() {
            SqlState::INVALID_PASSWORD => error.with_hint("set PGPASSWORD, or the option password"),
            SqlState::UNDEFINED_TABLE => error.with_hint("names are matched in their letter case"),
            _ => error,
        }
    }
}
