//! Connecting to a server, and what its errors mean.

use std::sync::Arc;

use mysql_async::prelude::{FromRow, Queryable};
use mysql_async::{Conn, DriverError, Opts, OptsBuilder, Params, SslOpts};
use overhand_sdk::futures::FutureExt;
use overhand_sdk::{Error, ErrorKind, Location, Options, Result};

use super::{READ_OPTIONS, WRITE_OPTIONS};
use crate::database::address::{Url, no_url};
use crate::database::network::{CONNECT_TIMEOUT, KEEPALIVE_IDLE, unreachable};
use crate::database::tls::{Encryption, Tls, ensure_default_provider};
use crate::files::background;
use crate::streams::with_parameters;

const EXAMPLE: &str = "mysql://user@host:port/database?table=name";
/// What is read must not depend on the server's own settings, and a slow reader must not be cut off.
const SETTINGS: &str = "SET NAMES utf8mb4; SET time_zone = '+00:00', autocommit = 1, sql_auto_is_null = 0, \
    sql_select_limit = 18446744073709551615, sql_safe_updates = 0, net_write_timeout = 86400, wait_timeout = 86400; \
    SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ";
/// Nothing is cut or made up to fit, and a backslash escapes.
const STRICT: &str = "SET sql_mode = 'STRICT_ALL_TABLES,NO_ZERO_DATE,NO_ZERO_IN_DATE,NO_ENGINE_SUBSTITUTION,NO_AUTO_VALUE_ON_ZERO'";
const MAX_NAME_CHARS: usize = 64;

pub(super) struct Server {
    opts: Opts,
    encryption: Encryption,
    /// How messages call it, with its table.
    pub(super) name: String,
    /// The options, and those of the URL's parameters that no option overrides.
    pub(super) options: Options,
}

/// It ends when it is dropped, and its open transaction rolls back.
pub(super) struct Connection {
    conn: Option<Conn>,
    pub(super) server: Arc<Server>,
}

/// `name` as SQL, for a name that the server gave.
pub(super) fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// `name` as SQL, for a name that the user gave.
pub(super) fn identifier(name: &str) -> Result<String> {
    let is_allowed = |letter: char| ('\u{1}'..='\u{FFFF}').contains(&letter);
    if !(1..=MAX_NAME_CHARS).contains(&name.chars().count())
        || name.ends_with(' ')
        || !name.chars().all(is_allowed)
    {
        return Err(Error::invalid_argument(format!(
            "`{}` is no MySQL name, which has 1 to {MAX_NAME_CHARS} characters, no emoji, and no space at its end",
            name.escape_debug()
        )));
    }
    Ok(quoted(name))
}

/// The server's number for `error`, if it is one of the server's.
pub(super) fn code_of(error: &Error) -> Option<u16> {
    error.cause_as::<Refusal>().map(|refusal| refusal.0.code)
}

#[derive(Debug)]
struct Refusal(mysql_async::ServerError);

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Refusal {}

impl Server {
    pub(super) fn new(location: &Location, given: &Options) -> Result<Arc<Self>> {
        let url = Url::parse(location, 3306, EXAMPLE)?;
        let [(host, port)] = &url.hosts[..] else { return Err(no_url(location, EXAMPLE)) };
        let options = with_parameters(location, given, &[READ_OPTIONS, WRITE_OPTIONS].concat())?;
        let invalid =
            |why: &str| Error::invalid_argument(why).at(location).with_hint(format!("write {EXAMPLE}"));
        // A query's text stays out of messages: its constants may be private.
        let name = match (options.get("table"), options.get("query")) {
            (Some(_), None) if url.path.is_empty() => return Err(invalid("no database is named")),
            (Some(table), None) => format!("{location}, table {table}"),
            (None, Some(_)) => format!("{location}, query"),
            (None, None) => return Err(invalid("no table is named")),
            (Some(_), Some(_)) => return Err(invalid("`query` does not go with `table`")),
        };
        let tls = Tls::of_options(&options, "prefer")?;
        let opts = OptsBuilder::default()
            .ip_or_hostname(host)
            .tcp_port(*port)
            .user(url.user.clone())
            .pass(url.password(&options, "MYSQL_PWD"))
            .db_name(Some(&url.path).filter(|path| !path.is_empty()))
            // The driver would go on to whichever socket the server names.
            .prefer_socket(false)
            .tcp_keepalive(Some(KEEPALIVE_IDLE))
            .ssl_opts(ssl_opts(&tls)?);
        Ok(Arc::new(Self { opts: opts.into(), encryption: tls.encryption, name, options }))
    }

    pub(super) fn database(&self) -> &str {
        self.opts.db_name().unwrap_or_default()
    }

    pub(super) async fn connect(self: &Arc<Self>) -> Result<Connection> {
        let server = self.clone();
        background::start(async move {
            let connect = async {
                match Conn::new(server.opts.clone()).await {
                    Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer))
                        if server.encryption == Encryption::IfOffered =>
                    {
                        Conn::new(OptsBuilder::from_opts(server.opts.clone()).ssl_opts(None)).await
                    }
                    connected => connected,
                }
            };
            let timed_out = |_| unreachable("the server does not answer".into()).at(&server.name);
            let connected = tokio::time::timeout(CONNECT_TIMEOUT, connect).await.map_err(timed_out)?;
            let mut connection =
                Connection { conn: Some(connected.map_err(|error| server.failed(error))?), server };
            connection.run(SETTINGS).await.map(|()| connection)
        })
        .await
    }

    /// A connection for writing, which is strict whatever the server is.
    pub(super) async fn connect_strictly(self: &Arc<Self>) -> Result<Connection> {
        let mut connection = self.connect().await?;
        connection.run(STRICT).await.map(|()| connection)
    }

    pub(super) fn error(&self, kind: ErrorKind, why: impl Into<String>, hint: impl Into<String>) -> Error {
        Error::new(kind, why).at(&self.name).with_hint(hint)
    }

    pub(super) fn failed(&self, error: mysql_async::Error) -> Error {
        let error = match error {
            mysql_async::Error::Server(refusal) => refused(Refusal(refusal)),
            mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer) => {
                Error::new(ErrorKind::Io, "the server offers no TLS")
                    .with_hint("turn it on there; sslmode disable connects without encryption")
            }
            mysql_async::Error::Driver(DriverError::PacketTooLarge) => {
                Error::new(ErrorKind::ResourceExhausted, "a row is too large for the server")
                    .with_hint("raise its max_allowed_packet")
            }
            mysql_async::Error::Driver(why @ DriverError::ConnectionClosed) => unreachable(why.to_string()),
            mysql_async::Error::Io(why) => unreachable(why.to_string()),
            other => Error::new(ErrorKind::Io, other.to_string()),
        };
        error.at(&self.name)
    }
}

fn refused(refusal: Refusal) -> Error {
    let (code, class) = (refusal.0.code, refusal.0.state.get(..2).unwrap_or_default().to_owned());
    let error = |kind| Error::from_cause(kind, refusal);
    match code {
        1045 | 1698 => {
            error(ErrorKind::Io).with_hint("check the user, and set MYSQL_PWD or the option password")
        }
        1049 | 1146 => error(ErrorKind::NotFound).with_hint("names are matched in their letter case"),
        1050 => error(ErrorKind::AlreadyExists),
        // Too many connections, a shutdown, a lock that timed out, a deadlock, and a session that was killed.
        1040 | 1053 | 1205 | 1213 | 1317 | 1927 => error(ErrorKind::Io).with_retryable(true),
        1265 | 1364 | 1366 | 3819 => error(ErrorKind::InvalidData),
        _ if class == "22" || class == "23" => error(ErrorKind::InvalidData),
        _ => error(ErrorKind::Io),
    }
}

/// The driver cannot check a certificate's issuer without its name.
fn ssl_opts(tls: &Tls) -> Result<Option<SslOpts>> {
    if tls.encryption == Encryption::Off {
        return Ok(None);
    }
    ensure_default_provider();
    if !tls.checks_issuer {
        return Ok(Some(SslOpts::default().with_danger_accept_invalid_certs(true)));
    }
    let mut roots = tls.root_certificates()?;
    // The driver would fail at one that it cannot parse, as a system's store may have.
    roots.retain(|root| rustls::RootCertStore::empty().add(root.clone()).is_ok());
    let opts = SslOpts::default().with_root_certs(roots.iter().map(|root| root.to_vec().into()).collect());
    Ok(Some(opts.with_disable_built_in_roots(true)))
}

impl Connection {
    /// The driver's own, with the server that explains its errors.
    pub(super) fn parts(&mut self) -> Result<(&mut Conn, &Server)> {
        Ok((self.conn.as_mut().ok_or_else(|| Error::external("the connection is closed"))?, &self.server))
    }

    /// Statements of our own. A user's query never goes this way, where a `;` would end it.
    pub(super) async fn run(&mut self, sql: &str) -> Result<()> {
        let (conn, server) = self.parts()?;
        conn.query_drop(sql).await.map_err(|error| server.failed(error))
    }

    /// One statement, whose rows are few.
    pub(super) async fn rows<T: FromRow>(
        &mut self,
        sql: &str,
        values: impl Into<Params> + Send,
    ) -> Result<Vec<T>> {
        let (conn, server) = self.parts()?;
        let rows: Vec<mysql_async::Row> =
            conn.exec(sql, values).await.map_err(|error| server.failed(error))?;
        let unexpected =
            |_| Error::external("the server gave an answer of an unexpected type").at(&server.name);
        rows.into_iter().map(|row| T::from_row_opt(row).map_err(unexpected)).collect()
    }

    pub(super) async fn first<T: FromRow>(
        &mut self,
        sql: &str,
        values: impl Into<Params> + Send,
    ) -> Result<Option<T>> {
        Ok(self.rows(sql, values).await?.into_iter().next())
    }

    /// Whether the statement gives a row.
    pub(super) async fn has_row(&mut self, sql: &str, values: impl Into<Params> + Send) -> Result<bool> {
        Ok(self.first::<mysql_async::Row>(sql, values).await?.is_some())
    }

    /// Takes the lock `name` until the connection ends, if it is free within so many `seconds`.
    pub(super) async fn lock(&mut self, name: &str, seconds: u32) -> Result<bool> {
        Ok(self.first("SELECT GET_LOCK(?, ?)", (name, seconds)).await? == Some(Some(1)))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // Left to itself, the driver would first read all that a statement still has to give.
        let _entered = background::runtime().map(tokio::runtime::Handle::enter);
        let _ = self.conn.take().and_then(|conn| conn.disconnect().now_or_never());
    }
}
