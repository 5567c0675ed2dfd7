//! Which server, and which table or query, a URL and its options name.

use std::collections::HashMap;

use overhand_sdk::{Error, Location, Options, Result};
use percent_encoding::percent_decode_str;
use postgres_protocol::escape::escape_identifier;
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::connection::Server;
use crate::database::network::{CONNECT_TIMEOUT, KEEPALIVE_IDLE};
use crate::database::tls::{Encryption, Tls};

/// The URL's parameters that the driver does not know, or not fully.
const OWN_PARAMETERS: [&str; 8] =
    ["table", "table_schema", "query", "numeric_scale", "cascade", "hold_snapshot", "sslmode", "sslrootcert"];
/// The server cuts longer names short, with only a notice.
const MAX_NAME_BYTES: usize = 63;

pub(super) struct Address {
    pub(super) server: Server,
    pub(super) relation: Relation,
    /// The options, and those of the URL's parameters that no option overrides.
    pub(super) options: Options,
}

pub(super) enum Relation {
    Table(TableName),
    Query(String),
}

/// Both parts are valid names, and not quoted.
#[derive(Clone)]
pub(super) struct TableName {
    /// `None` leaves it to the role's `search_path`.
    pub(super) schema: Option<String>,
    pub(super) name: String,
}

impl TableName {
    pub(super) fn sql(&self) -> String {
        let parts: Vec<_> =
            self.schema.iter().chain([&self.name]).map(|part| escape_identifier(part)).collect();
        parts.join(".")
    }

    /// Another table in the same schema.
    pub(super) fn sibling(&self, name: impl Into<String>) -> Self {
        Self { schema: self.schema.clone(), name: name.into() }
    }
}

/// `name` as SQL.
pub(super) fn identifier(name: &str) -> Result<String> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains('\0') {
        let message =
            format!("`{}` is no PostgreSQL name, which has 1 to {MAX_NAME_BYTES} bytes", name.escape_debug());
        return Err(Error::invalid_argument(message));
    }
    Ok(escape_identifier(name))
}

impl Address {
    pub(super) fn new(location: &Location, given: &Options) -> Result<Self> {
        let invalid = |why: &str, hint: &str| Error::invalid_argument(why).at(location).with_hint(hint);
        let (base, query) = location.as_str().split_once('?').unwrap_or((location.as_str(), ""));
        let pairs = query.split('&').filter(|pair| !pair.is_empty());
        let (own, rest): (Vec<&str>, Vec<&str>) = pairs
            .partition(|pair| pair.split_once('=').is_some_and(|(key, _)| OWN_PARAMETERS.contains(&key)));
        let own: HashMap<&str, &str> = own.iter().filter_map(|pair| pair.split_once('=')).collect();
        let mut options: Options =
            own.iter().map(|(key, value)| (key, percent_decode_str(value).decode_utf8_lossy())).collect();
        given.iter().for_each(|(key, value)| options.set(key, value));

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
        if config.get_keepalives_idle() == Config::new().get_keepalives_idle() {
            config.keepalives_idle(KEEPALIVE_IDLE);
        }
        let setting =
            |key, variable| options.get(key).map(str::to_owned).or_else(|| std::env::var(variable).ok());
        let tls = Tls::new(
            setting("sslmode", "PGSSLMODE").as_deref(),
            setting("sslrootcert", "PGSSLROOTCERT").as_deref(),
        )?;
        config.ssl_mode(match tls.encryption {
            Encryption::Off => SslMode::Disable,
            Encryption::IfOffered => SslMode::Prefer,
            Encryption::Required => SslMode::Require,
        });
        let tls = MakeRustlsConnect::new(tls.client_config()?);

        // A query's text stays out of messages: its constants may be private.
        let (relation, name) = match (options.get("table"), options.get("table_schema"), options.get("query"))
        {
            (Some(table), schema, None) => {
                (Relation::Table(table_name(schema, table)?), format!("{location}, table {table}"))
            }
            (None, None, Some(query)) => (Relation::Query(query.to_owned()), format!("{location}, query")),
            (None, _, None) => return Err(invalid("no table is named", "end the URL with ?table=name")),
            _ => {
                return Err(invalid(
                    "`query` goes with neither `table` nor `table_schema`",
                    "name tables in the query itself, as schema.name",
                ));
            }
        };
        Ok(Self { server: Server::new(config, tls, name), relation, options })
    }
}

fn table_name(schema: Option<&str>, table: &str) -> Result<TableName> {
    let (schema, name) = match (schema, table.split_once('.')) {
        (None, Some((schema, name))) => (Some(schema), name),
        _ => (schema, table),
    };
    schema.into_iter().chain([name]).try_for_each(|part| identifier(part).map(drop))?;
    Ok(TableName { schema: schema.map(str::to_owned), name: name.to_owned() })
}
