//! Writing rows, each to a replica of its partition. A row replaces the one that has its key.

mod writer;

use std::sync::Arc;

use overhand_sdk::{
    Begin, CommitMessage, Error, ErrorKind, Guarantee, Result, SaveMode, Sink, SinkWriter, TaskAttempt,
    WriteJob, async_trait,
};
use scylla::cluster::metadata::{ColumnType, NativeType};

use super::catalog::Layout;
use super::connection::{Cluster, quoted};
use super::encode;
use crate::database::address::{choice, time_to_live};
use crate::database::cells::{Cell, Cells, in_column};
use crate::database::joined;
use crate::database::modes::{key_of, only_adds, where_output_exists};
use crate::files::background;

/// 20 years, which is the server's limit.
const MAX_TTL_SECONDS: u64 = 630_720_000;

/// What is written for a null.
#[derive(Clone, Copy, PartialEq)]
enum Nulls {
    /// A tombstone, where a read finds a value to delete.
    Check,
    Delete,
    /// Nothing, so that an old value stays.
    Unset,
}

pub(super) struct CassandraSink {
    cluster: Arc<Cluster>,
    nulls: Nulls,
    ttl_seconds: Option<u64>,
}

impl CassandraSink {
    pub(super) fn new(cluster: Arc<Cluster>) -> Result<Self> {
        let nulls = choice(
            &cluster.options,
            "nulls",
            &[("check", Nulls::Check), ("delete", Nulls::Delete), ("unset", Nulls::Unset)],
        )?;
        let ttl = time_to_live(&cluster.options)?;
        if ttl.is_some_and(|own| own.subsec_nanos() > 0 || own.as_secs() > MAX_TTL_SECONDS) {
            return Err(Error::invalid_argument("option `ttl` must be whole seconds, and at most 20 years"));
        }
        Ok(Self { cluster, nulls, ttl_seconds: ttl.map(|own| own.as_secs()) })
    }

    /// Looks again if the table is missing, since another process may have just created it.
    async fn layout(&self) -> Result<Option<Layout>> {
        if let Some(layout) = Layout::find(&self.cluster)? {
            return Ok(Some(layout));
        }
        let cluster = self.cluster.clone();
        let refresh = async move {
            let refreshed = cluster.session.refresh_metadata().await;
            refreshed.map_err(|error| cluster.failed(error.into())).and_then(|()| Layout::find(&cluster))
        };
        background::start(refresh).await
    }

    /// The key's first column is the partition key, and the others cluster.
    async fn create(&self, job: &WriteJob) -> Result<()> {
        let (cluster, key) = (self.cluster.clone(), key_of(job, &self.cluster.options)?);
        if key.is_empty() {
            return Err(Error::new(
                ErrorKind::NotFound,
                "there is no such table, and a new one needs a primary key",
            )
            .at(&cluster.name)
            .with_hint("create it first, or name its key, as in --mode upsert --key id"));
        }
        let mut parts = String::new();
        for field in job.schema.fields() {
            let cql_type = encode::cql_type(field.data_type())
                .map_err(|error| in_column(field, error).at(&cluster.name))?;
            parts += &format!("{} {cql_type}, ", quoted(field.name()));
        }
        let key = joined(key, ", ", |at| quoted(job.schema.field(at).name()));
        let create = format!("CREATE TABLE {} ({parts}PRIMARY KEY ({key}))", cluster.relation());
        background::start(async move {
            cluster.session.query_unpaged(create, ()).await.map(drop).map_err(|error| cluster.failed(error))
        })
        .await
    }

    /// The table, and for each of the job's columns the one that it goes to.
    async fn pair(&self, job: &WriteJob) -> Result<(Layout, Vec<usize>)> {
        let refuse =
            |why: String, hint: &str| Error::invalid_argument(why).at(&self.cluster.name).with_hint(hint);
        let layout =
            self.layout().await?.ok_or_else(|| refuse("the table is gone".into(), "run the job again"))?;
        if layout.columns.iter().any(|column| column.cql_type == ColumnType::Native(NativeType::Counter)) {
            return Err(refuse(
                "a counter can only be added to, and a retry would add twice".into(),
                "write to a table with no counters",
            ));
        }
        let mut targets = Vec::new();
        for field in job.schema.fields() {
            let missing = || {
                refuse(
                    format!("the table has no column `{}`", field.name()),
                    "add it to the table, or leave it out",
                )
            };
            let (at, example) = (layout.position(field.name()).ok_or_else(missing)?, Cells::example(field)?);
            if !matches!(example.get(0), Cell::Null)
                && let Err(error) =
                    encode::value(example.get(0), &layout.columns[at].cql_type, &mut Vec::new())
                && error.kind() == ErrorKind::Unsupported
            {
                return Err(in_column(field, error).at(&self.cluster.name));
            }
            targets.push(at);
        }
        let (own_key, mut key) = (Vec::from_iter(0..layout.key_columns), key_of(job, &self.cluster.options)?);
        key.iter_mut().for_each(|at| *at = targets[*at]);
        key.sort_unstable();
        if !own_key.iter().all(|at| targets.contains(at)) || (!key.is_empty() && key != own_key) {
            let why = format!("the table's primary key is ({})", layout.names(own_key));
            return Err(refuse(why, "the job must have those columns, and no other key"));
        }
        Ok((layout, targets))
    }
}

#[async_trait]
impl Sink for CassandraSink {
    fn supports(&self, mode: SaveMode) -> bool {
        only_adds(mode)
    }

    fn is_atomic(&self) -> bool {
        false
    }

    fn live_place(&self) -> Option<String> {
        Some(format!("{}\0", self.cluster.name))
    }

    fn guarantee(&self, _job: &WriteJob) -> Guarantee {
        Guarantee::IdempotentByKey
    }

    async fn begin(&self, job: &WriteJob) -> Result<Begin> {
        let is_new = self.layout().await?.is_none()
            && match self.create(job).await {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => false,
                created => created.map(|()| true)?,
            };
        let begin =
            if is_new { Ok(Begin::Write) } else { where_output_exists(self, job, "the table exists") };
        match begin.map_err(|error| error.at(&self.cluster.name))? {
            Begin::Write => self.pair(job).await.map(|_| Begin::Write),
            nothing_to_do => Ok(nothing_to_do),
        }
    }

    async fn writer(&self, job: &WriteJob, _task: TaskAttempt) -> Result<Box<dyn SinkWriter>> {
        let (layout, targets) = self.pair(job).await?;
        Ok(Box::new(writer::Writer::open(self, layout, targets).await?))
    }

    async fn commit(&self, _job: &WriteJob, _messages: Vec<CommitMessage>) -> Result<()> {
        Ok(())
    }

    async fn abort(&self, _job: &WriteJob) -> Result<()> {
        Ok(())
    }
}
