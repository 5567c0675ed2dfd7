//! Writing all or nothing.

mod commit;
mod encode;
mod fit;
mod ledger;
mod staging;
mod target;
mod upsert;
mod writer;

use std::sync::Arc;

use overhand_sdk::{
    Begin, CommitMessage, Error, ErrorKind, JobId, Result, SaveMode, Sink, SinkWriter, TaskAttempt, WriteJob,
    async_trait,
};

use super::connection::{Connection, Server, identifier};
use crate::database::cells::in_column;
use crate::database::modes::where_output_exists;
use crate::database::sql::{Remarks, has_mode};
use encode::SqlType;
use staging::Staging;
use target::Target;

pub(super) struct MySqlSink {
    server: Arc<Server>,
    /// Not quoted.
    table: String,
    /// Whether an overwrite may change other tables.
    cascade: bool,
    owner: JobId,
    remarks: Remarks,
}

/// One of the job's columns: its quoted name in the table, and its name and type in staging.
struct Column {
    name: String,
    staged: String,
    sql_type: SqlType,
}

fn columns_of(job: &WriteJob) -> Result<Vec<Column>> {
    if job.schema.fields().is_empty() {
        return Err(Error::unsupported("there are no columns to write"));
    }
    let columns = job.schema.fields().iter().zip(0..).map(|(field, at)| {
        let sql_type = SqlType::of(field.data_type()).map_err(|error| in_column(field, error))?;
        Ok(Column { name: identifier(field.name())?, staged: format!("c{at}"), sql_type })
    });
    columns.collect()
}

impl MySqlSink {
    pub(super) fn new(server: Arc<Server>) -> Result<Self> {
        let Some(table) = server.options.get("table").map(str::to_owned) else {
            return Err(server.error(ErrorKind::Unsupported, "a query cannot be written to", "name a table"));
        };
        identifier(&table)?;
        let cascade = server.options.parse("cascade")?.unwrap_or(false);
        Ok(Self { server, table, cascade, owner: JobId::random(), remarks: Remarks::default() })
    }

    fn staging(&self, job: &WriteJob) -> Result<Staging> {
        Ok(Staging::of(&self.server, &self.table, job, columns_of(job)?))
    }

    /// Whether the job has anything to do, given the table as it is. An error if it cannot be done.
    async fn decide(
        &self,
        connection: &mut Connection,
        job: &WriteJob,
        target: Option<&Target>,
    ) -> Result<Begin> {
        let Some(target) = target else { return Ok(Begin::Write) };
        if job.may_repeat && ledger::has(connection, &target.name, job).await? {
            return Ok(Begin::AlreadyCommitted);
        }
        let begin = where_output_exists(self, job, "the table exists")
            .map_err(|error| error.at(&self.server.name))?;
        if begin == Begin::Write {
            let columns = columns_of(job)?;
            let pairs = target.pair(connection, &columns).await?;
            match job.mode {
                SaveMode::Overwrite if !self.cascade => target.refuse_cascade(connection).await?,
                SaveMode::Upsert => {
                    upsert::check_index(connection, target, &upsert::key_of(job, &pairs)?).await?
                }
                _ => {}
            }
        }
        Ok(begin)
    }
}

#[async_trait]
impl Sink for MySqlSink {
    fn supports(&self, mode: SaveMode) -> bool {
        has_mode(mode)
    }

    fn is_idempotent(&self, job: &WriteJob) -> bool {
        job.may_repeat
    }

    fn warnings(&self) -> Vec<String> {
        self.remarks.warnings()
    }

    fn skipped_at_commit(&self, job: &WriteJob) -> Option<Begin> {
        self.remarks.skipped(job)
    }

    async fn last_batch(&self, query: JobId) -> Result<Option<u64>> {
        let connection = &mut self.server.connect().await?;
        let Some(target) = Target::find(connection, &self.table).await? else { return Ok(Some(0)) };
        ledger::last_batch(connection, &target.name, query).await.map(Some)
    }

    async fn begin(&self, job: &WriteJob) -> Result<Begin> {
        let (staging, mut connection) = (self.staging(job)?, self.server.connect_strictly().await?);
        self.remarks.begin();
        // The commit checks all this again. Here it saves running a job in vain.
        let target = Target::find(&mut connection, &self.table).await?;
        let begin = self.decide(&mut connection, job, target.as_ref()).await?;
        if begin == Begin::Write {
            staging.create(connection, self.owner).await?;
        }
        Ok(begin)
    }

    async fn writer(&self, job: &WriteJob, _task: TaskAttempt) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(writer::Writer::open(self.server.connect_strictly().await?, &self.staging(job)?).await?))
    }

    async fn commit(&self, job: &WriteJob, messages: Vec<CommitMessage>) -> Result<()> {
        self.publish(job, &messages).await?;
        if let Err(error) = self.abort(job).await {
            self.remarks.warn_of_staged_rows(&error);
        }
        Ok(())
    }

    async fn abort(&self, job: &WriteJob) -> Result<()> {
        self.staging(job)?.clean_up(&self.server, self.owner, !job.may_repeat).await
    }
}
