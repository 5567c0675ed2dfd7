//! Connecting to a cluster, and what its errors mean.

use std::sync::Arc;
use std::time::Duration;

use overhand_sdk::{Error, ErrorKind, Location, Options, Result};
use scylla::client::execution_profile::ExecutionProfile;
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::errors::{DbError, ExecutionError, PrepareError, RequestAttemptError};
use scylla::response::query_result::{QueryResult, QueryRowsResult};
use scylla::response::{PagingState, PagingStateResponse};
use scylla::serialize::SerializationError;
use scylla::serialize::row::{RowSerializationContext, SerializeRow};
use scylla::serialize::writers::RowWriter;
use scylla::statement::Consistency;
use scylla::statement::prepared::PreparedStatement;

use super::{READ_OPTIONS, WRITE_OPTIONS};
use crate::database::address::{Url, choice};
use crate::database::network::{CONNECT_TIMEOUT, KEEPALIVE_IDLE, OnRuntime, retrying, unreachable};
use crate::database::tls::{Encryption, Tls};
use crate::files::background;
use crate::streams::with_parameters;

const EXAMPLE: &str = "cassandra://user@host:port/keyspace?table=name";
/// The server gives up long before.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);

pub(super) struct Cluster {
    pub(super) session: OnRuntime<Session>,
    /// Neither is quoted.
    pub(super) keyspace: String,
    pub(super) table: String,
    /// How messages call it, with its table.
    pub(super) name: String,
    /// The options, and those of the URL's parameters that no option overrides.
    pub(super) options: Options,
}

/// One value of a statement, in the server's own encoding.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Bound {
    Value(Vec<u8>),
    /// It deletes what is there, by a tombstone.
    Null,
    /// It leaves what is there.
    Unset,
}

#[derive(Clone, Default)]
pub(super) struct Values(pub(super) Vec<Bound>);

impl SerializeRow for Values {
    fn serialize(
        &self,
        _: &RowSerializationContext<'_>,
        writer: &mut RowWriter,
    ) -> Result<(), SerializationError> {
        for value in &self.0 {
            match value {
                Bound::Value(bytes) => {
                    writer.make_cell_writer().set_value(bytes).map_err(SerializationError::new)?
                }
                Bound::Null => writer.make_cell_writer().set_null(),
                Bound::Unset => writer.make_cell_writer().set_unset(),
            };
        }
        Ok(())
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// `name` as CQL.
pub(super) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn consistency(options: &Options) -> Result<Consistency> {
    use Consistency::*;
    let mut levels = [
        ("quorum", Quorum),
        ("local_quorum", LocalQuorum),
        ("each_quorum", EachQuorum),
        ("all", All),
        ("one", One),
        ("local_one", LocalOne),
        ("two", Two),
        ("three", Three),
        ("any", Any),
    ];
    levels.swap(0, options.get("datacenter").is_some().into());
    choice(options, "consistency", &levels)
}

impl Cluster {
    pub(super) async fn connect(location: &Location, given: &Options) -> Result<Arc<Self>> {
        let url = Url::parse(location, 9042, EXAMPLE)?;
        let options = with_parameters(location, given, &[READ_OPTIONS, WRITE_OPTIONS].concat())?;
        let Some(table) = options.get("table").filter(|_| !url.path.is_empty()).map(str::to_owned) else {
            let error = Error::invalid_argument("a keyspace and a table must be named");
            return Err(error.at(location).with_hint(format!("write {EXAMPLE}")));
        };
        let (name, tls) = (format!("{location}, table {table}"), Tls::of_options(&options, "disable")?);
        let profile = ExecutionProfile::builder()
            .consistency(consistency(&options)?)
            .request_timeout(Some(REQUEST_TIMEOUT));
        let node = |(host, port): &(String, u16)| {
            if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
        };
        let mut builder = SessionBuilder::new()
            .known_nodes(url.hosts.iter().map(node))
            .keyspaces_to_fetch([&url.path])
            .connection_timeout(CONNECT_TIMEOUT)
            .tcp_keepalive_interval(KEEPALIVE_IDLE)
            .default_execution_profile_handle(profile.build().into_handle());
        if let Some(user) = &url.user {
            builder = builder.user(user, url.password(&options, "CASSANDRA_PASSWORD").unwrap_or_default());
        }
        if let Some(datacenter) = options.get("datacenter") {
            builder = builder.prefer_datacenter(datacenter.to_owned());
        }
        if tls.encryption != Encryption::Off {
            builder = builder.tls_context(Some(Arc::new(tls.client_config()?)));
        }
        background::start(async move {
            let session =
                builder.build().await.map_err(|error| not_connected(&error.to_string()).at(&name))?;
            Ok(Arc::new(Self { session: OnRuntime::new(session), keyspace: url.path, table, name, options }))
        })
        .await
    }

    /// The table, as CQL.
    pub(super) fn relation(&self) -> String {
        format!("{}.{}", quoted(&self.keyspace), quoted(&self.table))
    }

    /// Every statement here can be made twice. Call this and the next on the network runtime.
    pub(super) async fn prepare(&self, statement: &str) -> Result<PreparedStatement> {
        let prepare =
            |_| async { self.session.prepare(statement).await.map_err(|error| self.failed(error.into())) };
        let mut prepared = retrying(prepare).await?;
        prepared.set_is_idempotent(true);
        Ok(prepared)
    }

    /// The page at `position`, and where the next is. Asked again after a failure, it goes on from the same row.
    pub(super) async fn page(
        &self,
        statement: &PreparedStatement,
        values: &Values,
        position: PagingState,
    ) -> Result<(QueryRowsResult, Option<PagingState>)> {
        let ask = |_| async {
            self.session
                .execute_single_page(statement, values, position.clone())
                .await
                .map_err(|error| self.failed(error))
        };
        let (result, next) = retrying(ask).await?;
        Ok((
            self.rows_of(result)?,
            if let PagingStateResponse::HasMorePages { state } = next { Some(state) } else { None },
        ))
    }

    pub(super) fn rows_of(&self, result: QueryResult) -> Result<QueryRowsResult> {
        result.into_rows_result().map_err(|why| Error::new(ErrorKind::Io, why.to_string()).at(&self.name))
    }

    pub(super) fn failed(&self, error: ExecutionError) -> Error {
        let error = match error {
            ExecutionError::LastAttemptError(RequestAttemptError::DbError(kind, why))
            | ExecutionError::PrepareError(PrepareError::AllAttemptsFailed {
                first_attempt: RequestAttemptError::DbError(kind, why),
            }) => refused(&kind, why),
            ExecutionError::EmptyPlan => Error::invalid_argument("no node is in that datacenter")
                .with_hint("check the option datacenter"),
            ExecutionError::BadQuery(why) => Error::invalid_data(why.to_string()),
            other => unreachable(other.to_string()),
        };
        error.at(&self.name)
    }
}

/// The driver has only words for these, of which the last say the most.
fn not_connected(why: &str) -> Error {
    let why = why.rsplit("Last connection failed with: ").next().unwrap_or(why);
    match why.to_lowercase() {
        words if words.contains("authentic") || words.contains("password") => {
            Error::new(ErrorKind::Io, "authentication failed")
                .with_hint("name the user in the URL, and set CASSANDRA_PASSWORD or the option password")
        }
        _ => unreachable(why.to_owned()),
    }
}

fn refused(kind: &DbError, why: String) -> Error {
    match kind {
        DbError::Unavailable { .. } => Error::new(ErrorKind::Io, why)
            .with_retryable(true)
            .with_hint("bring more of its replicas up, or lower the option consistency"),
        DbError::Overloaded
        | DbError::IsBootstrapping
        | DbError::ReadTimeout { .. }
        | DbError::WriteTimeout { .. } => Error::new(ErrorKind::Io, why).with_retryable(true),
        DbError::AlreadyExists { .. } => Error::new(ErrorKind::AlreadyExists, why),
        DbError::Invalid | DbError::SyntaxError | DbError::ConfigError => Error::invalid_argument(why),
        _ => Error::new(ErrorKind::Io, why),
    }
}
