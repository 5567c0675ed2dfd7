//! Connecting to a server, and what its errors mean.

use std::sync::Arc;

use overhand_sdk::{Error, ErrorKind, Result};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{FromSqlOwned, ToSql};
use tokio_postgres::{CancelToken, Client, Config, Row};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::database::tls;
use crate::files::background;

/// What is read or written as text must not depend on a role's own settings.
const SETTINGS: &str =
    "SET DateStyle = ISO; SET IntervalStyle = postgres; SET TimeZone = UTC; SET extra_float_digits = 3";

pub(super) type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

#[derive(Clone)]
pub(super) struct Server {
    config: Arc<Config>,
    tls: MakeRustlsConnect,
    /// How messages call it, with its table.
    pub(super) name: String,
}

/// It ends when it is dropped, and its open transaction rolls back.
pub(super) struct Connection {
    pub(super) client: Client,
    pub(super) server: Server,
}

impl Server {
    pub(super) fn new(config: Config, tls: MakeRustlsConnect, name: String) -> Self {
        Self { config: Arc::new(config), tls, name }
    }

    pub(super) async fn connect(&self) -> Result<Connection> {
        let server = self.clone();
        background::start(async move {
            let connected = server.config.connect(server.tls.clone()).await;
            let (client, socket) = connected.map_err(|error| server.failed(error))?;
            tokio::spawn(socket);
            let connection = Connection { client, server };
            connection.batch(SETTINGS).await?;
            Ok(connection)
        })
        .await
    }

    /// Stops the statement that the token's connection is running. Call it on the network runtime.
    pub(super) async fn cancel(&self, token: &CancelToken) -> Result<()> {
        token.cancel_query(self.tls.clone()).await.map_err(|error| self.failed(error))
    }

    pub(super) fn error(&self, kind: ErrorKind, why: impl Into<String>, hint: impl Into<String>) -> Error {
        Error::new(kind, why).at(&self.name).with_hint(hint)
    }

    pub(super) fn failed(&self, error: tokio_postgres::Error) -> Error {
        let Some(refusal) = error.as_db_error() else {
            let causes =
                std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
            let words: Vec<String> = causes.clone().map(ToString::to_string).collect();
            let failed = Error::new(ErrorKind::Io, words.join(": ")).at(&self.name);
            return causes
                .filter_map(tls::cure)
                .fold(failed.with_retryable(error.is_closed()), Error::with_hint);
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

impl Connection {
    /// Several statements of our own. A user's query never goes this way, where a `;` would end it.
    pub(super) async fn batch(&self, sql: &str) -> Result<()> {
        self.client.batch_execute(sql).await.map_err(|error| self.server.failed(error))
    }

    /// One statement.
    pub(super) async fn rows(&self, sql: &str, parameters: Parameters<'_>) -> Result<Vec<Row>> {
        self.client.query(sql, parameters).await.map_err(|error| self.server.failed(error))
    }

    /// A statement that gives one row.
    pub(super) async fn row(&self, sql: &str, parameters: Parameters<'_>) -> Result<Row> {
        self.client.query_one(sql, parameters).await.map_err(|error| self.server.failed(error))
    }

    /// A statement that gives one value.
    pub(super) async fn value<T: FromSqlOwned>(&self, sql: &str, parameters: Parameters<'_>) -> Result<T> {
        self.get(&self.row(sql, parameters).await?, 0)
    }

    pub(super) fn get<T: FromSqlOwned>(&self, row: &Row, column: usize) -> Result<T> {
        row.try_get(column).map_err(|error| self.server.failed(error))
    }
}
