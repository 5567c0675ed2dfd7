//! Writing hashes, strings and a stream's entries. They show as they are written.

mod commands;

use std::sync::Arc;

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::futures::future::try_join_all;
use overhand_sdk::{
    Begin, CommitMessage, Error, Guarantee, Result, SaveMode, Sink, SinkWriter, TaskAttempt, WriteJob,
    async_trait,
};
use redis::{Pipeline, Value, cmd};
use tokio::sync::Mutex;

use super::connection::{Connection, Server, Subject};
use super::keys::Keys;
use super::nodes::Nodes;
use crate::database::modes::{only_adds, where_output_exists};
use commands::{Encoder, Row};

/// The answers to a pipeline pile up in the server's memory.
const PIPELINE_ROWS: usize = 1024;

pub(super) struct RedisSink(Arc<Primaries>);

/// The nodes, and a connection to each.
type Connected = (Nodes, Vec<Connection>);

/// They are found again after a failure.
struct Primaries {
    server: Arc<Server>,
    known: Mutex<Option<Arc<Connected>>>,
}

impl RedisSink {
    pub(super) fn new(server: Arc<Server>) -> Self {
        Self(Arc::new(Primaries { server, known: Mutex::default() }))
    }

    fn is_stream(&self) -> bool {
        matches!(self.0.server.subject, Subject::Stream(_))
    }

    async fn exists(&self) -> Result<bool> {
        let (nodes, connections) = &*self.0.connect().await?;
        let pattern = match &self.0.server.subject {
            Subject::Stream(key) => {
                return connections[nodes.owner(key.as_bytes())].ask(cmd("EXISTS").arg(key)).await;
            }
            Subject::Keys(pattern) => pattern,
        };
        for connection in connections {
            if !Keys::scanned(connection.clone(), vec![pattern.clone()], None).next(1).await?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Primaries {
    async fn connect(&self) -> Result<Arc<Connected>> {
        let known = &mut *self.known.lock().await;
        if let Some(known) = known {
            return Ok(known.clone());
        }
        let nodes = Nodes::find(&self.server).await?;
        let connections = try_join_all(nodes.all.iter().map(|node| node.connect(&self.server))).await?;
        Ok(known.insert(Arc::new((nodes, connections))).clone())
    }

    async fn forgetting_failure<T>(&self, outcome: Result<T>) -> Result<T> {
        if outcome.is_err() {
            *self.known.lock().await = None;
        }
        outcome
    }

    async fn send(&self, rows: &[Row]) -> Result<()> {
        let (nodes, connections) = &*self.connect().await?;
        let to_node = async |(at, connection): (usize, &Connection)| {
            let (mut commands, mut keys) = (Pipeline::new(), Vec::new());
            for row in rows.iter().filter(|row| nodes.owner(&row.key) == at) {
                row.commands.iter().for_each(|command| _ = commands.add_command(command.clone()));
                keys.resize(commands.len(), &row.key);
            }
            keys.into_iter()
                .zip(connection.ask_all(&commands).await?)
                .try_for_each(|(key, answer)| self.check(key, answer))
        };
        let sent = try_join_all(Vec::from_iter(connections.iter().enumerate().map(to_node))).await;
        self.forgetting_failure(sent).await.map(drop)
    }

    fn check(&self, key: &[u8], answer: Value) -> Result<()> {
        match answer.extract_error() {
            Ok(_) => Ok(()),
            Err(error) if error.code() == Some("WRONGTYPE") => Err(Error::invalid_data(format!(
                "the key `{}` holds a value of another type",
                key.escape_ascii()
            ))
            .at(&self.server.name)
            .with_hint("delete it, or choose other keys")),
            Err(error) => Err(self.server.failed(error)),
        }
    }
}

#[async_trait]
impl Sink for RedisSink {
    fn supports(&self, mode: SaveMode) -> bool {
        only_adds(mode) && !(self.is_stream() && mode == SaveMode::Upsert)
    }

    fn is_atomic(&self) -> bool {
        false
    }

    fn live_place(&self) -> Option<String> {
        self.0.server.live_place()
    }

    fn guarantee(&self, _job: &WriteJob) -> Guarantee {
        if self.is_stream() { Guarantee::AtLeastOnce } else { Guarantee::IdempotentByKey }
    }

    async fn begin(&self, job: &WriteJob) -> Result<Begin> {
        let name = &self.0.server.name;
        Encoder::new(&self.0.server, job).map_err(|error| error.at(name))?;
        let exists = async {
            // A connection that an earlier write left may have broken since.
            for connection in &self.0.connect().await?.1 {
                connection.ask::<Value>(cmd("HELLO").arg(2)).await?;
            }
            Ok(matches!(job.mode, SaveMode::Error | SaveMode::Ignore) && self.exists().await?)
        };
        match self.0.forgetting_failure(exists.await).await? {
            true => where_output_exists(self, job, "such a key exists").map_err(|error| error.at(name)),
            false => Ok(Begin::Write),
        }
    }

    async fn writer(&self, job: &WriteJob, _task: TaskAttempt) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(Writer { encoder: Encoder::new(&self.0.server, job)?, primaries: self.0.clone() }))
    }

    async fn commit(&self, _job: &WriteJob, _messages: Vec<CommitMessage>) -> Result<()> {
        Ok(())
    }

    async fn abort(&self, _job: &WriteJob) -> Result<()> {
        Ok(())
    }
}

struct Writer {
    primaries: Arc<Primaries>,
    encoder: Encoder,
}

#[async_trait]
impl SinkWriter for Writer {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let Self { primaries, encoder } = self;
        for rows in
            encoder.rows(&batch).map_err(|error| error.at(&primaries.server.name))?.chunks(PIPELINE_ROWS)
        {
            // A server that has restarted may have lost the earlier rows, so a broken connection is never passed over.
            primaries.send(rows).await?;
        }
        Ok(())
    }

    async fn finish(self: Box<Self>) -> Result<CommitMessage> {
        CommitMessage::new(&())
    }
}
