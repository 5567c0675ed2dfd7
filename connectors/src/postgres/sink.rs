//! Writing all or nothing. Tasks copy into a staging table, and one transaction moves the rows of
//! the chosen attempts into place.

use std::collections::HashMap;
use std::pin::Pin;

use bytes::Bytes;
use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::futures::SinkExt;
use overhand_sdk::{
    Begin, CommitMessage, Error, ErrorKind, Result, SaveMode, Sink, SinkWriter, TaskAttempt, WriteJob,
    async_trait,
};
use tokio_postgres::{Client, CopyInSink};

use super::connection::{Address, identifier};
use super::encode::{copy_text, sql_type};

pub(super) struct PostgresSink(pub(super) Address);

/// One column on its way: its quoted name in the table, and its name and type in staging.
struct Column {
    name: String,
    staged: String,
    sql_type: String,
}

/// For each quoted name, its type with and without its length or precision.
type TargetTypes = HashMap<String, (String, String)>;

fn columns_of(job: &WriteJob) -> Result<Vec<Column>> {
    if job.schema.fields().is_empty() {
        return Err(Error::unsupported("there are no columns to write"));
    }
    let columns = job.schema.fields().iter().zip(0..).map(|(field, at)| {
        let sql_type = sql_type(field.data_type())
            .map_err(|error| error.at(format_args!("column `{}`", field.name())))?;
        Ok(Column { name: identifier(field.name())?, staged: format!("c{at}"), sql_type })
    });
    columns.collect()
}

fn listed(columns: &[Column], each: impl Fn(&Column) -> String) -> String {
    columns.iter().map(each).collect::<Vec<_>>().join(", ")
}

impl PostgresSink {
    fn staging(&self, job: &WriteJob) -> Result<String> {
        self.0.neighbour(&format!("_overhand_staging_{}", job.id))
    }

    async fn run(&self, client: &Client, sql: &str) -> Result<u64> {
        client.execute(sql, &[]).await.map_err(|error| self.0.failed(error))
    }

    /// The table's columns if it exists, once the save mode and the job's columns are found to allow the write.
    async fn survey(&self, client: &Client, job: &WriteJob) -> Result<(Begin, Option<TargetTypes>)> {
        let describe = "SELECT attname::text, format_type(atttypid, atttypmod), format_type(atttypid, -1) FROM pg_attribute \
            WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped";
        let rows = client.query(describe, &[&self.0.table]).await.map_err(|error| self.0.failed(error))?;
        let types = rows.iter().map(|row| Ok((identifier(row.get(0))?, (row.get(1), row.get(2)))));
        let types: TargetTypes = types.collect::<Result<_>>()?;
        let refuse = |kind, why: String, hint| Err(Error::new(kind, why).at(&self.0.name).with_hint(hint));
        match (job.mode, columns_of(job)?.iter().find(|column| !types.contains_key(&column.name))) {
            _ if types.is_empty() => Ok((Begin::Write, None)),
            (SaveMode::Ignore, _) => Ok((Begin::Skip, None)),
            (SaveMode::Error, _) => refuse(
                ErrorKind::AlreadyExists,
                "the table exists".into(),
                "choose the mode overwrite, append or ignore",
            ),
            (_, Some(Column { name, .. })) => refuse(
                ErrorKind::InvalidArgument,
                format!("the table has no column {name}"),
                "add it to the table, or leave it out",
            ),
            _ => Ok((Begin::Write, Some(types))),
        }
    }

    /// The server rounds a number or a time to fit its column, and says nothing.
    async fn refuse_rounding(
        &self,
        client: &Client,
        columns: &[Column],
        types: &TargetTypes,
        chosen: &str,
    ) -> Result<()> {
        for Column { name, staged, sql_type } in
            columns.iter().filter(|column| !column.sql_type.starts_with("text"))
        {
            let Some((target, _)) = types.get(name).filter(|(target, _)| target != sql_type) else {
                continue;
            };
            let changed = format!(
                "SELECT {chosen} AND {staged}::{target}::{sql_type} IS DISTINCT FROM {staged} LIMIT 1"
            );
            if self.run(client, &changed).await? > 0 {
                let error =
                    Error::invalid_data(format!("column {name} is {target}, which would change a value"));
                return Err(error.at(&self.0.name).with_hint("widen the column, or round the values first"));
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Sink for PostgresSink {
    async fn begin(&self, job: &WriteJob) -> Result<Begin> {
        let (columns, client) = (columns_of(job)?, self.0.connect().await?);
        let (begin, _) = self.survey(&client, job).await?;
        if begin == Begin::Write {
            let columns = listed(&columns, |column| format!("{} {}", column.staged, column.sql_type));
            self.run(
                &client,
                &format!(
                    "CREATE UNLOGGED TABLE {} (task bigint, attempt bigint, {columns})",
                    self.staging(job)?
                ),
            )
            .await?;
        }
        Ok(begin)
    }

    async fn writer(&self, job: &WriteJob, task: TaskAttempt) -> Result<Box<dyn SinkWriter>> {
        let client = self.0.connect().await?;
        let copy = client.copy_in(&format!("COPY {} FROM STDIN", self.staging(job)?)).await;
        let copy = Box::pin(copy.map_err(|error| self.0.failed(error))?);
        Ok(Box::new(CopyWriter { address: self.0.clone(), task, copy, _client: client }))
    }

    async fn commit(&self, job: &WriteJob, messages: Vec<CommitMessage>) -> Result<()> {
        let tasks: Vec<(TaskAttempt, u64)> =
            messages.iter().map(CommitMessage::content).collect::<Result<_>>()?;
        let (client, columns, staging, table) =
            (self.0.connect().await?, columns_of(job)?, self.staging(job)?, &self.0.table);
        let attempts: String =
            tasks.iter().map(|(task, _)| format!(", ({}, {})", task.partition, task.attempt)).collect();
        let chosen = format!("FROM {staging} WHERE (task, attempt) IN (VALUES (-1, -1){attempts})");
        self.run(&client, "BEGIN").await?;
        let (begin, types) = self.survey(&client, job).await?;
        match &types {
            Some(types) => self.refuse_rounding(&client, &columns, types, &chosen).await?,
            None if begin == Begin::Skip => return self.abort(job).await,
            None => {
                let columns = listed(&columns, |column| format!("{} {}", column.name, column.sql_type));
                self.run(&client, &format!("CREATE TABLE {table} ({columns})")).await?;
            }
        }
        if job.mode == SaveMode::Overwrite {
            // TRUNCATE would show older snapshots an empty table, and wait for this job's own scan of it.
            self.run(&client, &format!("LOCK TABLE {table} IN EXCLUSIVE MODE")).await?;
            self.run(&client, &format!("DELETE FROM {table}")).await?;
        }
        // Text becomes a uuid, JSON or the like only by a cast. One with a length would cut it.
        let values = listed(&columns, |Column { name, staged, sql_type }| {
            match types.as_ref().and_then(|types| types.get(name)) {
                Some((_, unlimited)) if sql_type.starts_with("text") => format!("{staged}::{unlimited}"),
                _ => staged.clone(),
            }
        });
        let names = listed(&columns, |column| column.name.clone());
        // A crash of the server empties an unlogged table.
        let counted = client
            .query_one(&format!("SELECT count(*) {chosen}"), &[])
            .await
            .and_then(|row| row.try_get::<_, i64>(0));
        if counted.map_err(|error| self.0.failed(error))?.unsigned_abs()
            != tasks.iter().map(|(_, rows)| rows).sum::<u64>()
        {
            return Err(Error::new(ErrorKind::Io, "staged rows are gone")
                .at(&self.0.name)
                .with_hint("run the job again"));
        }
        self.run(&client, &format!("INSERT INTO {table} ({names}) SELECT {values} {chosen}")).await?;
        self.run(&client, &format!("DROP TABLE {staging}")).await?;
        self.run(&client, "COMMIT").await.map(drop)
    }

    async fn abort(&self, job: &WriteJob) -> Result<()> {
        self.run(&self.0.connect().await?, &format!("DROP TABLE IF EXISTS {}", self.staging(job)?))
            .await
            .map(drop)
    }
}

/// Dropping it cancels its COPY.
struct CopyWriter {
    address: Address,
    task: TaskAttempt,
    copy: Pin<Box<CopyInSink<Bytes>>>,
    _client: Client,
}

#[async_trait]
impl SinkWriter for CopyWriter {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let lines = copy_text(&batch, &format!("{}\t{}", self.task.partition, self.task.attempt))?;
        self.copy.send(lines.into()).await.map_err(|error| self.address.failed(error))
    }

    async fn finish(mut self: Box<Self>) -> Result<CommitMessage> {
        let rows = self.copy.as_mut().finish().await.map_err(|error| self.address.failed(error))?;
        CommitMessage::new(&(self.task, rows))
    }
}
