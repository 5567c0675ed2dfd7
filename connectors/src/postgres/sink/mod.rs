//! Writing all or nothing. Tasks stage their rows, and one transaction moves those of the
//! chosen attempts into place.

mod binary;
mod cascade;
mod commit;
mod encode;
mod fit;
mod lease;
mod ledger;
mod outcome;
mod sequences;
mod spool;
mod staging;
mod target;
mod upsert;
mod writer;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use overhand_sdk::{
    Begin, CommitMessage, CommitOutcome, Error, ErrorKind, JobId, Result, SaveMode, Sink, SinkWriter,
    TaskAttempt, WriteJob, async_trait,
};

use super::address::{Address, Relation, TableName, identifier};
use super::connection::{Connection, Server};
use crate::database::joined;
use crate::database::modes::where_output_exists;
use crate::database::sql::{Remarks, has_mode};
use crate::sync::lock;
use ledger::Ledger;
use spool::Spool;
use staging::Staging;
use target::Target;

pub(super) struct PostgresSink {
    server: Server,
    table: TableName,
    /// Whether an overwrite may change other tables.
    cascade: bool,
    /// Tells its leases from those of another run of the same job.
    owner: JobId,
    remarks: Remarks,
    /// Of the jobs whose rows may wait on this machine.
    spools: Mutex<HashMap<JobId, Arc<Spool>>>,
}

/// One of the job's columns: its quoted name in the table, and its name and type in staging.
struct Column {
    name: String,
    staged: String,
    sql_type: String,
}

fn columns_of(job: &WriteJob) -> Result<Vec<Column>> {
    if job.schema.fields().is_empty() {
        return Err(Error::unsupported("there are no columns to write"));
    }
    let columns = job.schema.fields().iter().zip(0..).map(|(field, at)| {
        let sql_type = encode::sql_type(field.data_type())
            .map_err(|error| error.at(format_args!("column `{}`", field.name())))?;
        Ok(Column { name: identifier(field.name())?, staged: format!("c{at}"), sql_type })
    });
    columns.collect()
}

impl PostgresSink {
    pub(super) fn new(Address { server, relation, options }: Address) -> Result<Self> {
        let Relation::Table(table) = relation else {
            return Err(server.error(ErrorKind::Unsupported, "a query cannot be written to", "name a table"));
        };
        let cascade = options.parse("cascade")?.unwrap_or(false);
        Ok(Self {
            server,
            table,
            cascade,
            owner: JobId::random(),
            remarks: Remarks::default(),
            spools: Mutex::default(),
        })
    }

    fn warn(&self, warning: impl AsRef<str>) {
        self.remarks.warn(format!("{}: {}", self.server.name, warning.as_ref()));
    }

    /// Whether the job has anything to do, given the table as it is.
    async fn decide(
        &self,
        connection: &Connection,
        job: &WriteJob,
        target: Option<&Target>,
    ) -> Result<Begin> {
        let Some(target) = target else { return Ok(Begin::Write) };
        let ledger = Ledger::beside(&target.name);
        let is_committed = match job.epoch {
            Some(epoch) => ledger.last_batch(connection, target.oid, epoch.query).await? >= epoch.batch,
            None => false,
        };
        if is_committed || (job.may_repeat && ledger.has(connection, target.oid, job.id).await?) {
            return Ok(Begin::AlreadyCommitted);
        }
        where_output_exists(self, job, "the table exists").map_err(|error| error.at(&self.server.name))
    }

    /// Clears what this job has staged, and then what dead ones have.
    async fn clean_up(&self, job: &WriteJob, staging: &Staging) -> Result<()> {
        let release = || lease::release(&self.server, staging, self.owner);
        // Another run of the same id may still need the rows, so the last one to end clears them. Any other job
        // keeps its lease meanwhile, so that no second writer clears them at the same time.
        if job.may_repeat {
            release().await;
        }
        let cleared = async {
            let connection = self.server.connect().await?;
            let own = staging.clear(&connection, !job.may_repeat).await;
            Ok::<_, Error>((connection, own))
        };
        let cleared = cleared.await;
        if !job.may_repeat {
            release().await;
        }
        let (connection, own) = cleared?;
        let others = staging::clear_abandoned(&connection, staging).await;
        own.and(others)
    }
}

#[async_trait]
impl Sink for PostgresSink {
    fn supports(&self, mode: SaveMode) -> bool {
        has_mode(mode)
    }

    fn is_idempotent(&self, job: &WriteJob) -> bool {
        job.may_repeat
    }

    fn warnings(&self) -> Vec<String> {
        self.remarks.warnings()
    }

    async fn last_batch(&self, query: JobId) -> Result<Option<u64>> {
        let connection = self.server.connect().await?;
        let Some(target) = Target::find(&connection, &self.table).await? else { return Ok(Some(0)) };
        Ledger::beside(&target.name).last_batch(&connection, target.oid, query).await.map(Some)
    }

    fn skipped_at_commit(&self, job: &WriteJob) -> Option<Begin> {
        self.remarks.skipped(job)
    }

    async fn begin(&self, job: &WriteJob) -> Result<Begin> {
        let (columns, connection) = (columns_of(job)?, self.server.connect().await?);
        self.remarks.begin();
        let target = Target::find(&connection, &self.table).await?;
        match self.decide(&connection, job, target.as_ref()).await? {
            Begin::Write => {}
            nothing_to_do => return Ok(nothing_to_do),
        }
        // The commit checks all this again. Here it saves running a job in vain.
        let may_spool = match &target {
            Some(target) => {
                let pairs = target.pair(&connection, &columns).await?;
                if job.may_repeat {
                    Ledger::beside(&target.name).check_writable(&connection).await?;
                }
                if job.mode == SaveMode::Overwrite && !self.cascade {
                    connection.batch("BEGIN").await?;
                    super::locks::unless_deadlocked(&connection, cascade::refuse(&connection, target))
                        .await?;
                    connection.batch("COMMIT").await?;
                }
                spool::fits(&connection, job, target, &pairs).await?
            }
            None if target::may_create(&connection, &self.table).await? => job.mode != SaveMode::Upsert,
            None => {
                return Err(self.server.error(
                    ErrorKind::NotFound,
                    "there is no such table, and no schema in which this role may create it",
                    "check its name and letter case, create it first, or grant CREATE on the schema",
                ));
            }
        };
        let staging = Staging::of(&self.table, job, &columns);
        lease::acquire(&self.server, &staging, self.owner).await?;
        let created = staging.create(&connection, &columns).await;
        if created.is_err() {
            lease::release(&self.server, &staging, self.owner).await;
        } else if may_spool && job.commits_here {
            lock(&self.spools).insert(job.id, Arc::new(Spool::new()));
        }
        created.map(|()| Begin::Write)
    }

    async fn writer(&self, job: &WriteJob, _task: TaskAttempt) -> Result<Box<dyn SinkWriter>> {
        let (columns, spool) = (columns_of(job)?, lock(&self.spools).get(&job.id).cloned());
        let staging = || Staging::of(&self.table, job, &columns);
        match spool.and_then(|spool| spool.writer(&self.server, staging())) {
            Some(writer) => Ok(writer),
            None => writer::open(self.server.connect().await?, &staging()).await,
        }
    }

    async fn commit(&self, job: &WriteJob, messages: Vec<CommitMessage>) -> Result<()> {
        let not_committed = |error: Error| error.with_commit_outcome(CommitOutcome::NotCommitted);
        let columns = columns_of(job).map_err(not_committed)?;
        let staging = Staging::of(&self.table, job, &columns);
        let transaction = self.prepare(job, &columns, &staging, &messages).await.map_err(not_committed)?;
        if let Some(transaction) = transaction {
            transaction.commit().await?;
        }
        if let Err(error) = self.clean_up(job, &staging).await {
            self.remarks.warn_of_staged_rows(&error);
        }
        Ok(())
    }

    async fn abort(&self, job: &WriteJob) -> Result<()> {
        lock(&self.spools).remove(&job.id);
        self.clean_up(job, &Staging::of(&self.table, job, &columns_of(job)?)).await
    }
}
