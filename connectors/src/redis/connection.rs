//! Connecting to a server, and what its errors mean.

use std::sync::Arc;

use overhand_sdk::{Error, ErrorKind, Location, Options, Result};
use redis::{Cmd, FromRedisValue, Pipeline, RedisError, Value};
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::pattern::Pattern;
use super::reply::Reply;
use super::wire::Wire;
use super::{READ_OPTIONS, STREAM_OPTIONS, WRITE_OPTIONS};
use crate::database::address::{Url, no_url};
use crate::database::network::{CONNECT_TIMEOUT, unreachable};
use crate::database::tls::{Encryption, Tls};
use crate::files::background;
use crate::streams::with_parameters;

const EXAMPLE: &str = "redis://user@host:port/0?keys=user:* or redis://host/0?stream=events";

/// A host and a port.
pub(super) type Address = (String, u16);

#[derive(Clone)]
pub(super) enum Subject {
    Keys(Pattern),
    Stream(String),
}

pub(super) struct Server {
    pub(super) address: Address,
    database: u32,
    /// The commands that a connection starts with.
    login: Pipeline,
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
    wire: Wire,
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
        let mut login = Pipeline::new();
        if let Some(password) = url.password(&options, "REDISCLI_AUTH") {
            login.cmd("AUTH").arg(&url.user).arg(password);
        }
        if database != 0 {
            login.cmd("SELECT").arg(database);
        }
        let asks_for_tls =
            location.scheme().is_some_and(|own| ["rediss", "valkeys"].contains(&&*own.to_lowercase()));
        let tls = Tls::of_options(&options, if asks_for_tls { "verify-full" } else { "disable" })?;
        Ok(Arc::new(Self { address: address.clone(), database, login, tls, subject, name, options }))
    }

    /// `None` for a stream, of which a scan reads only the entries that it had at first.
    pub(super) fn live_place(&self) -> Option<String> {
        let Subject::Keys(pattern) = &self.subject else { return None };
        Some(format!("redis {:?} {} {}", self.address, self.database, pattern.prefix().escape_ascii()))
    }

    pub(super) async fn connect(self: &Arc<Self>, address: &Address) -> Result<Connection> {
        let tls = (self.tls.encryption != Encryption::Off).then(|| self.tls.client_config()).transpose()?;
        let (server, (host, port)) = (self.clone(), address.clone());
        let open = async move {
            let socket = TcpStream::connect((host.as_str(), port)).await?;
            socket.set_nodelay(true)?;
            let Some(tls) = tls else { return Ok(Wire::new(socket)) };
            let name = ServerName::try_from(host).map_err(std::io::Error::other)?;
            TlsConnector::from(Arc::new(tls)).connect(name, socket).await.map(Wire::new)
        };
        let connection = background::start(async move {
            let wire =
                tokio::time::timeout(CONNECT_TIMEOUT, open).await.unwrap_or_else(|late| Err(late.into()));
            Ok(Connection { wire: wire.map_err(|error| server.lost(error))?, server })
        })
        .await?;
        let mut answers = connection.ask_all(&self.login).await?.into_iter();
        answers
            .try_for_each(|answer| answer.extract_error().map(drop))
            .map_err(|error| self.failed(error))?;
        Ok(connection)
    }

    pub(super) fn parsed<T: FromRedisValue>(&self, reply: &Reply) -> Result<T> {
        reply.value().and_then(|value| Ok(T::from_redis_value(value)?)).map_err(|error| self.failed(error))
    }

    fn lost(&self, error: std::io::Error) -> Error {
        unreachable(error.to_string()).at(&self.name)
    }

    pub(super) fn failed(&self, error: RedisError) -> Error {
        let why = error
            .code()
            .map_or(error.to_string(), |code| format!("{code} {}", error.detail().unwrap_or_default()));
        let error = match error.code() {
            Some("NOAUTH" | "WRONGPASS") => no_entry(),
            // This would quote the password.
            _ if why.to_lowercase().contains("unknown command 'auth") => no_entry(),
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
    /// The reply to `command`, unless that is an error.
    pub(super) async fn reply(&self, command: &Cmd) -> Result<Reply> {
        let replies = self.wire.ask(command.get_packed_command(), 1).await;
        let reply = replies.map_err(|error| self.server.lost(error))?.swap_remove(0);
        if reply.is_error() {
            reply.value().and_then(Value::extract_error).map_err(|error| self.server.failed(error))?;
        }
        Ok(reply)
    }

    pub(super) async fn ask<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        self.server.parsed(&self.reply(command).await?)
    }

    /// The reply to each command, which may be an error.
    pub(super) async fn replies(&self, commands: &Pipeline) -> Result<Vec<Reply>> {
        if commands.is_empty() {
            return Ok(Vec::new());
        }
        self.wire
            .ask(commands.get_packed_pipeline(), commands.len())
            .await
            .map_err(|error| self.server.lost(error))
    }

    /// As [`replies`](Self::replies), parsed.
    pub(super) async fn ask_all(&self, commands: &Pipeline) -> Result<Vec<Value>> {
        let replies = self.replies(commands).await?;
        replies.iter().map(|reply| reply.value().map_err(|error| self.server.failed(error))).collect()
    }
}
