//! Connecting to a server, and what its errors mean.

use std::sync::Arc;
use std::time::Duration;

use overhand_sdk::{Error, ErrorKind, Location, Options, Result};
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionAddr, FromRedisValue, IntoConnectionInfo, Pipeline,
    RedisConnectionInfo, RedisError, TlsCertificates, Value,
};

use super::pattern::Pattern;
use super::{READ_OPTIONS, STREAM_OPTIONS, WRITE_OPTIONS};
use crate::database::address::{Url, no_url};
use crate::database::network::{CONNECT_TIMEOUT, unreachable};
use crate::database::tls::{Encryption, Tls, ensure_default_provider};
use crate::files::background;
use crate::streams::with_parameters;

const EXAMPLE: &str = "redis://user@host:port/0?keys=user:* or redis://host/0?stream=events";
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(120);

/// A host and a port.
pub(super) type Address = (String, u16);

#[derive(Clone)]
pub(super) enum Subject {
    Keys(Pattern),
    Stream(String),
}

pub(super) struct Server {
    pub(super) address: Address,
    login: RedisConnectionInfo,
    tls: Tls,
    pub(super) subject: Subject,
    /// How messages call it, with its keys.
    pub(super) name: String,
    /// The options, and those of the URL's parameters that no option overrides.
    pub(super) options: Options,
}

/// It is never made anew once it breaks, since a cursor means nothing to a server that has restarted.
#[derive(Clone)]
pub(super) struct Connection {
    inner: MultiplexedConnection,
    pub(super) server: Arc<Server>,
}

impl Server {
    pub(super) fn new(location: &Location, given: &Options) -> Result<Arc<Self>> {
        let url = Url::parse(location, 6379, EXAMPLE)?;
        let options =
            with_parameters(location, given, &[READ_OPTIONS, STREAM_OPTIONS, WRITE_OPTIONS].concat())?;
        let database = if url.path.is_empty() { Some(0) } else { url.path.parse::<u32>().ok() };
        let (Some(database), [address]) = (database, &url.hosts[..]) else {
            return Err(no_url(location, EXAMPLE));
        };
        let (subject, name) = match (options.get("keys"), options.get("stream")) {
            (Some(keys), None) => (Subject::Keys(Pattern::new(keys)), format!("{location}, keys {keys}")),
            (None, Some(key)) => (Subject::Stream(key.to_owned()), format!("{location}, stream {key}")),
            _ => {
                let error = Error::invalid_argument("either keys or a stream must be named");
                return Err(error.at(location).with_hint(format!("write {EXAMPLE}")));
            }
        };
        let mut login = RedisConnectionInfo::default().set_db(database.into()).set_skip_set_lib_name();
        if let Some(password) = url.password(&options, "REDISCLI_AUTH") {
            login = url.user.iter().fold(login.set_password(password), RedisConnectionInfo::set_username);
        }
        let asks_for_tls =
            location.scheme().is_some_and(|own| ["rediss", "valkeys"].contains(&&*own.to_lowercase()));
        let tls = Tls::of_options(&options, if asks_for_tls { "verify-full" } else { "disable" })?;
        Ok(Arc::new(Self { address: address.clone(), login, tls, subject, name, options }))
    }

    /// `None` for a stream, of which a scan reads only the entries that it had at first.
    pub(super) fn live_place(&self) -> Option<String> {
        let Subject::Keys(pattern) = &self.subject else { return None };
        Some(format!("redis {:?} {} {}", self.address, self.login.db(), pattern.prefix().escape_ascii()))
    }

    fn client(&self, (host, port): Address) -> Result<Client> {
        let info = |address: ConnectionAddr| {
            Ok(address.into_connection_info()?.set_redis_settings(self.login.clone()))
        };
        if self.tls.encryption == Encryption::Off {
            return info(ConnectionAddr::Tcp(host, port))
                .and_then(Client::open)
                .map_err(|error| self.failed(error));
        }
        ensure_default_provider();
        let root_file = self.tls.root_file.as_ref().filter(|_| self.tls.checks_issuer);
        let root_cert = root_file
            .map(|file| self.tls.root_certificates().and_then(|_| Ok(std::fs::read(file)?)))
            .transpose()?;
        let client = || {
            let address =
                ConnectionAddr::TcpTls { host, port, insecure: !self.tls.checks_issuer, tls_params: None };
            let client =
                Client::build_with_tls(info(address)?, TlsCertificates { client_tls: None, root_cert })?;
            let mut address = client.get_connection_info().addr().clone();
            address.set_danger_accept_invalid_hostnames(!self.tls.checks_name);
            Client::open(info(address)?)
        };
        client().map_err(|error| self.failed(error))
    }

    pub(super) async fn connect(self: &Arc<Self>, address: &Address) -> Result<Connection> {
        let (server, client) = (self.clone(), self.client(address.clone())?);
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(Some(RESPONSE_TIMEOUT));
        background::start(async move {
            let inner = client.get_multiplexed_async_connection_with_config(&config).await;
            Ok(Connection { inner: inner.map_err(|error| server.failed(error))?, server })
        })
        .await
    }

    pub(super) fn failed(&self, error: RedisError) -> Error {
        let why = error
            .code()
            .map_or(error.to_string(), |code| format!("{code} {}", error.detail().unwrap_or_default()));
        let error = match error.code() {
            _ if error.kind() == redis::ErrorKind::AuthenticationFailed => no_entry(),
            Some("NOAUTH" | "WRONGPASS") => no_entry(),
            Some("WRONGTYPE") => Error::invalid_data("a key holds a value of another type"),
            Some("MOVED" | "ASK") => {
                Error::new(ErrorKind::Io, "the cluster is moving keys between its nodes")
                    .with_hint("run the job again once that has ended")
            }
            Some("LOADING" | "TRYAGAIN" | "CLUSTERDOWN" | "MASTERDOWN" | "BUSY") => {
                Error::new(ErrorKind::Io, why).with_retryable(true)
            }
            Some("OOM") => {
                Error::new(ErrorKind::ResourceExhausted, why).with_hint("raise the server's maxmemory")
            }
            _ if error.is_io_error() || error.is_connection_dropped() => unreachable(why),
            _ => Error::new(ErrorKind::Io, why),
        };
        error.at(&self.name)
    }
}

fn no_entry() -> Error {
    Error::new(ErrorKind::Io, "authentication failed")
        .with_hint("check the user, and set REDISCLI_AUTH or the option password")
}

impl Connection {
    pub(super) async fn ask<T: FromRedisValue + Send + 'static>(&self, command: &Cmd) -> Result<T> {
        let (Self { mut inner, server }, command) = (self.clone(), command.clone());
        background::start(async move {
            command.query_async(&mut inner).await.map_err(|error| server.failed(error))
        })
        .await
    }

    /// The answer to each command, which may be an error.
    pub(super) async fn ask_all(
        &self,
        commands: impl std::borrow::Borrow<Pipeline> + Send + Sync + 'static,
    ) -> Result<Vec<Value>> {
        let Self { mut inner, server } = self.clone();
        background::start(async move {
            match commands.borrow() {
                none if none.is_empty() => Ok(Vec::new()),
                all => {
                    inner.req_packed_commands(all, 0, all.len()).await.map_err(|error| server.failed(error))
                }
            }
        })
        .await
    }
}
