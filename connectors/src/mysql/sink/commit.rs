//! Publishing a job: by one transaction, which for a new table fills a draft that is then renamed.
//!
//! The transaction also leaves a mark among the staged rows, which shows its outcome if its answer is lost.

use std::sync::Arc;

use overhand_sdk::{
    Begin, CommitMessage, CommitOutcome, Error, ErrorKind, JobId, Result, SaveMode, WriteJob, async_trait,
};

use super::staging::{Staged, Staging, draft_of, drop_draft};
use super::target::Target;
use super::{MySqlSink, fit, ledger, upsert};
use crate::database::joined;
use crate::database::modes::key_of;
use crate::database::sql::outcome::{Witness, settle};
use crate::mysql::connection::{Connection, Server, quoted};

/// How long a commit waits for another's to end.
const TURN_SECONDS: u32 = 86_400;

struct Mark {
    server: Arc<Server>,
    staging: String,
    /// It names the mark, and a lock that the commit's session holds.
    id: JobId,
}

impl Mark {
    fn lock(&self) -> String {
        format!("overhand commit {}", self.id)
    }
}

impl MySqlSink {
    pub(super) async fn publish(&self, job: &WriteJob, messages: &[CommitMessage]) -> Result<()> {
        let not_committed = |error: Error| error.with_commit_outcome(CommitOutcome::NotCommitted);
        let staging = self.staging(job).map_err(not_committed)?;
        let mark = Mark { server: self.server.clone(), staging: staging.name.clone(), id: JobId::random() };
        let mut connection = self.server.connect_strictly().await.map_err(not_committed)?;
        let prepared = self.prepare(&mut connection, job, &staging, messages, &mark).await;
        let Some(last_step) = prepared.map_err(not_committed)? else { return Ok(()) };
        let Err(error) = connection.run(&last_step).await else { return Ok(()) };
        drop(connection);
        settle(error, mark).await
    }

    /// Does all but the statement that shows the rows, and gives that. `None` if there is nothing to do.
    async fn prepare(
        &self,
        connection: &mut Connection,
        job: &WriteJob,
        staging: &Staging,
        messages: &[CommitMessage],
        mark: &Mark,
    ) -> Result<Option<String>> {
        let chosen: Vec<Staged> = messages.iter().map(CommitMessage::content).collect::<Result<_>>()?;
        let table = format!("{}.{}", self.server.database(), self.table).to_lowercase();
        let turn = format!("overhand table {}", JobId::named(&table));
        if !(connection.lock(&mark.lock(), 0).await? && connection.lock(&turn, TURN_SECONDS).await?) {
            return Err(self.server.error(
                ErrorKind::Io,
                "another write has held the table for a day",
                "end its session",
            ));
        }
        let found = Target::find(connection, &self.table).await?;
        match self.decide(connection, job, found.as_ref()).await? {
            Begin::Write => {}
            nothing_to_do => {
                self.remarks.skip(job, nothing_to_do);
                return Ok(None);
            }
        }
        let rows = staging.rows(connection, &chosen, job.may_repeat).await?;
        drop_draft(connection, &staging.name).await?;
        if job.may_repeat {
            ledger::create(connection).await?;
        }
        let draft = found.is_none().then(|| draft_of(&staging.name));
        let name = found.as_ref().map_or(&self.table, |target| &target.name).clone();
        let target = match found {
            Some(target) => target,
            None => {
                ledger::forget_table(connection, &name).await?;
                let key = key_of(job, &self.server.options)?;
                Target::create(connection, &draft_of(&staging.name), &staging.columns, &key).await?
            }
        };
        connection.run("START TRANSACTION").await?;
        self.move_rows(connection, job, &target, staging, &rows).await?;
        if job.may_repeat {
            ledger::record(connection, &name, job, draft.as_deref()).await?;
        }
        connection
            .run(&format!("INSERT INTO {} (attempt, place) VALUES (0, {})", quoted(&staging.name), mark.id.0))
            .await?;
        let Some(draft) = draft else { return Ok(Some("COMMIT".into())) };
        connection.run("COMMIT").await?;
        Ok(Some(format!("RENAME TABLE {} TO {}", quoted(&draft), quoted(&name))))
    }

    async fn move_rows(
        &self,
        connection: &mut Connection,
        job: &WriteJob,
        target: &Target,
        staging: &Staging,
        rows: &str,
    ) -> Result<()> {
        let (table, mut only_new) = (quoted(&target.name), String::new());
        // This keeps the table's columns as they are, until the transaction ends.
        connection.run(&format!("SELECT 1 FROM {table} LIMIT 0")).await?;
        let pairs = target.pair(connection, &staging.columns).await?;
        fit::refuse_changes(connection, &pairs, rows).await?;
        match job.mode {
            // TRUNCATE would commit.
            SaveMode::Overwrite => connection.run(&format!("DELETE FROM {table}")).await?,
            SaveMode::Upsert => {
                only_new =
                    upsert::update(connection, &table, &pairs, &upsert::key_of(job, &pairs)?, rows).await?;
            }
            _ => {}
        }
        let names = joined(&pairs, ", ", |pair| pair.job.name.clone());
        let values = joined(&pairs, ", ", |pair| format!("staged.{}", pair.job.staged));
        connection.run(&format!("INSERT INTO {table} ({names}) SELECT {values} FROM {rows} {only_new}")).await
    }
}

#[async_trait]
impl Witness for Mark {
    async fn ask(&self, ends_session: bool) -> Result<Option<CommitOutcome>> {
        let connection = &mut self.server.connect().await?;
        if let Some(Some::<u64>(session)) = connection.first("SELECT IS_USED_LOCK(?)", (self.lock(),)).await?
        {
            if ends_session {
                connection.run(&format!("KILL {session}")).await?;
            }
            return Ok(None);
        }
        // In this order, a draft that another writer clears meanwhile takes the mark with it.
        if Target::find(connection, &draft_of(&self.staging)).await?.is_some() {
            return Ok(Some(CommitOutcome::NotCommitted));
        }
        let find = format!(
            "SELECT 1 FROM {} WHERE attempt = 0 AND place = {} LOCK IN SHARE MODE",
            quoted(&self.staging),
            self.id.0
        );
        Ok(Some(if connection.has_row(&find, ()).await? {
            CommitOutcome::Committed
        } else {
            CommitOutcome::NotCommitted
        }))
    }
}
