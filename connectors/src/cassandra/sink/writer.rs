//! Sending rows. Those of one partition go together, and many partitions at once.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::{CommitMessage, Error, Result, SinkWriter, async_trait};
use scylla::errors::{ExecutionError, RequestAttemptError};
use scylla::response::query_result::QueryResult;
use scylla::statement::batch::{Batch, BatchType};
use scylla::statement::prepared::PreparedStatement;

use super::{CassandraSink, Nulls};
use crate::cassandra::catalog::Layout;
use crate::cassandra::connection::{Bound, Cluster, Values};
use crate::cassandra::encode;
use crate::cassandra::pages::cells_of;
use crate::database::cells::{Cell, Cells, in_column};
use crate::database::joined;
use crate::database::modes::null_in_key;
use crate::database::network::retrying;
use crate::files::background;

const PARTITIONS_AT_ONCE: usize = 64;
/// The rows of a request are one mutation, which should stay small.
const REQUEST_ROWS: usize = 64;
const REQUEST_BYTES: usize = 32 << 10;

pub(super) struct Writer(Arc<Statements>);

struct Statements {
    cluster: Arc<Cluster>,
    layout: Layout,
    /// For each of the job's columns, the table's.
    targets: Vec<usize>,
    /// For each column of the primary key, the job's.
    key: Vec<usize>,
    nulls: Nulls,
    insert: PreparedStatement,
    /// Reads the job's columns, by the primary key.
    lookup: Option<PreparedStatement>,
}

/// A later time than any before. Of two rows with one key and one time, the server would mix the cells.
fn next_timestamp() -> i64 {
    static LAST: AtomicI64 = AtomicI64::new(0);
    let now = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as i64);
    LAST.fetch_max(now, Ordering::Relaxed);
    LAST.fetch_add(1, Ordering::Relaxed)
}

impl Writer {
    pub(super) async fn open(sink: &CassandraSink, layout: Layout, targets: Vec<usize>) -> Result<Self> {
        let (cluster, nulls, names) =
            (sink.cluster.clone(), sink.nulls, layout.names(targets.iter().copied()));
        let (table, marks) = (cluster.relation(), joined(&targets, ", ", |_| "?".into()));
        let ttl = sink.ttl_seconds.map_or(String::new(), |seconds| format!(" AND TTL {seconds}"));
        let insert = format!("INSERT INTO {table} ({names}) VALUES ({marks}) USING TIMESTAMP ?{ttl}");
        let by_key = joined(0..layout.key_columns, " AND ", |at| format!("{} = ?", layout.names([at])));
        let lookup = format!("SELECT {names} FROM {table} WHERE {by_key}");
        let key =
            (0..layout.key_columns).filter_map(|at| targets.iter().position(|own| *own == at)).collect();
        background::start(async move {
            let insert = cluster.prepare(&insert).await?;
            let lookup = if nulls == Nulls::Check { Some(cluster.prepare(&lookup).await?) } else { None };
            Ok(Self(Arc::new(Statements { cluster, layout, targets, key, nulls, insert, lookup })))
        })
        .await
    }
}

impl Statements {
    /// The job's values, and then the time.
    fn row(&self, columns: &[Cells], row: usize) -> Result<Values> {
        let bound = |(column, at): (&Cells, &usize)| match column.get(row) {
            Cell::Null if *at < self.layout.key_columns => Err(null_in_key(column.field.name())),
            Cell::Null => Ok(if self.nulls == Nulls::Unset { Bound::Unset } else { Bound::Null }),
            cell => {
                let mut bytes = Vec::new();
                let encoded = encode::value(cell, &self.layout.columns[*at].cql_type, &mut bytes);
                if encoded.is_ok() && bytes.is_empty() && *at == 0 && self.layout.partition_columns == 1 {
                    return Err(in_column(
                        &column.field,
                        Error::invalid_data("a partition key cannot be empty"),
                    ));
                }
                encoded.map(|()| Bound::Value(bytes)).map_err(|error| in_column(&column.field, error))
            }
        };
        let time = Ok(Bound::Value(next_timestamp().to_be_bytes().into()));
        columns.iter().zip(&self.targets).map(bound).chain([time]).collect::<Result<_>>().map(Values)
    }

    fn key_of(&self, row: &Values, columns: usize) -> Vec<Bound> {
        self.key[..columns].iter().map(|at| row.0[*at].clone()).collect()
    }

    /// Leaves a null unset, unless there is a value for it to delete.
    async fn spare_tombstones(&self, lookup: &PreparedStatement, row: &mut Values) -> Result<()> {
        let key = Values(self.key_of(row, self.layout.key_columns));
        let page = self
            .cluster
            .rows_of(self.request(|| self.cluster.session.execute_unpaged(lookup, &key)).await?)?;
        let stored = cells_of(&page)?;
        for (at, target) in self.targets.iter().enumerate() {
            // A static column may have a value where there is no such row.
            let may_have_value =
                stored.get(at).map_or(self.layout.columns[*target].is_static, Option::is_some);
            if row.0[at] == Bound::Null && !may_have_value {
                row.0[at] = Bound::Unset;
            }
        }
        Ok(())
    }

    async fn send_partition(&self, mut rows: Vec<Values>) -> Result<()> {
        if let Some(lookup) =
            self.lookup.as_ref().filter(|_| rows.iter().any(|row| row.0.contains(&Bound::Null)))
        {
            let (mut seen, mut checked) = (HashSet::new(), Vec::new());
            for row in &mut rows {
                // An earlier row of the same key is not there yet, to be found.
                if seen.insert(self.key_of(row, self.layout.key_columns)) && row.0.contains(&Bound::Null) {
                    checked.push(self.spare_tombstones(lookup, row));
                }
            }
            stream::iter(checked).buffer_unordered(REQUEST_ROWS).try_collect::<()>().await?;
        }
        let size = |row: &Values| {
            row.0.iter().map(|own| if let Bound::Value(bytes) = own { bytes.len() } else { 0 }).sum()
        };
        let largest: usize = rows.iter().map(size).max().unwrap_or(0);
        for rows in rows.chunks((REQUEST_BYTES / largest.max(1)).clamp(1, REQUEST_ROWS)) {
            self.request(|| self.send(rows)).await?;
        }
        Ok(())
    }

    /// Asks again if the cluster says that it is busy. Where a connection breaks, the driver turns to the other nodes.
    /// It does not wait for the last to come back, which may have lost rows that it had acknowledged.
    async fn request<F: Future<Output = Result<QueryResult, ExecutionError>>>(
        &self,
        make: impl Fn() -> F,
    ) -> Result<QueryResult> {
        let ask = |_| async {
            match make().await {
                Err(error @ ExecutionError::LastAttemptError(RequestAttemptError::DbError(..))) => {
                    Err(self.cluster.failed(error))
                }
                outcome => Ok(outcome.map_err(|error| self.cluster.failed(error))),
            }
        };
        retrying(ask).await?
    }

    /// The driver picks a replica by the token of the first row.
    async fn send(&self, rows: &[Values]) -> Result<QueryResult, ExecutionError> {
        match rows {
            [row] => self.cluster.session.execute_unpaged(&self.insert, row).await,
            _ => {
                let mut batch = Batch::new_with_statements(
                    BatchType::Unlogged,
                    vec![self.insert.clone().into(); rows.len()],
                );
                batch.set_is_idempotent(true);
                self.cluster.session.batch(&batch, rows).await
            }
        }
    }
}

#[async_trait]
impl SinkWriter for Writer {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let (statements, columns) = (self.0.clone(), Cells::of_batch(&batch)?);
        let mut partitions = HashMap::<_, Vec<_>>::new();
        for row in 0..batch.num_rows() {
            let row = statements.row(&columns, row).map_err(|error| error.at(&statements.cluster.name))?;
            partitions
                .entry(statements.key_of(&row, statements.layout.partition_columns))
                .or_default()
                .push(row);
        }
        background::start(async move {
            let partitions = stream::iter(partitions.into_values().map(Ok));
            partitions
                .try_for_each_concurrent(PARTITIONS_AT_ONCE, |rows| statements.send_partition(rows))
                .await
        })
        .await
    }

    async fn finish(self: Box<Self>) -> Result<CommitMessage> {
        CommitMessage::new(&())
    }
}
