//! Writing documents in bulk. They show as they are written.

mod encode;

use std::sync::Arc;

use bson::{Document, RawArrayBuf, RawDocumentBuf, doc, rawdoc};
use mongodb::options::WriteConcern;
use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{
    Begin, CommitMessage, Error, ErrorKind, Result, SaveMode, Sink, SinkWriter, TaskAttempt, WriteJob,
    async_trait,
};

use super::connection::{Server, refused};
use super::paths::is_plain;
use crate::database::modes::{only_adds, where_output_exists};
use crate::database::network::retrying;
use crate::database::{BATCH_BYTES, BATCH_ROWS};
use encode::{Encoder, Row};

pub(super) struct MongoSink(Arc<Server>);

impl MongoSink {
    pub(super) fn new(server: Arc<Server>) -> Result<Self> {
        match server.options.get("pipeline") {
            Some(_) => Err(Error::unsupported("a pipeline cannot be written to").at(&server.name)),
            None => Ok(Self(server)),
        }
    }

    /// Without an index, the server would read the collection once for each row. An empty one gets it.
    async fn check_index(&self, key: &[String]) -> Result<()> {
        let (list, server) = (doc! { "listIndexes": &self.0.collection }, &self.0);
        let indexes: Vec<Document> = server
            .call(|database, _| async move { database.run_cursor_command(list).await?.try_collect().await })
            .await?;
        let is_of_key = |index: &Document| {
            index.get_document("key").is_ok_and(|own| own.keys().take(1).any(|name| key.contains(name)))
        };
        if key.iter().any(|name| name == "_id") || indexes.iter().any(is_of_key) {
            return Ok(());
        }
        let fields = Document::from_iter(key.iter().map(|name| (name.clone(), 1.into())));
        if !server.collect(vec![doc! { "$limit": 1 }]).await?.is_empty() {
            let error = Error::invalid_argument("an upsert needs an index on its key").at(&server.name);
            return Err(error.with_hint(format!("create one: createIndex({fields}, {{ unique: true }})")));
        }
        let create = doc! { "createIndexes": &server.collection, "indexes": [{ "key": fields, "name": key.join("_"), "unique": true }] };
        server.call(|database, _| async move { database.run_command(create).await.map(drop) }).await
    }
}

#[async_trait]
impl Sink for MongoSink {
    fn supports(&self, mode: SaveMode) -> bool {
        only_adds(mode)
    }

    fn is_atomic(&self) -> bool {
        false
    }

    fn live_place(&self) -> Option<String> {
        Some(format!("{}\0", self.0.name))
    }

    async fn begin(&self, job: &WriteJob) -> Result<Begin> {
        let (server, exists) = (&self.0, || where_output_exists(self, job, "the collection exists"));
        Encoder::new(job, &server.options).map_err(|error| error.at(&server.name))?;
        if let Some(field) =
            job.schema.fields().iter().find(|field| job.mode == SaveMode::Upsert && !is_plain(field.name()))
        {
            let error = Error::invalid_argument(format!(
                "an upsert would take the column `{}` for a path",
                field.name()
            ));
            return Err(error
                .at(&server.name)
                .with_hint("give it a name with no dot, and no $ at its start"));
        }
        let create = doc! { "create": &server.collection };
        let created = match server.describe().await? {
            Some(_) => Err(Error::new(ErrorKind::AlreadyExists, "")),
            None => server.call(|database, _| async move { database.run_command(create).await }).await,
        };
        let begin = match created {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                exists().map_err(|error| error.at(&server.name))?
            }
            created => created.map(|_| Begin::Write)?,
        };
        if job.mode == SaveMode::Upsert {
            self.check_index(&job.key).await?;
        }
        Ok(begin)
    }

    async fn writer(&self, job: &WriteJob, _task: TaskAttempt) -> Result<Box<dyn SinkWriter>> {
        let concern = retrying(|_| self.0.write_concern()).await?;
        Ok(Box::new(Writer { server: self.0.clone(), concern, encoder: Encoder::new(job, &self.0.options)? }))
    }

    async fn commit(&self, _job: &WriteJob, _messages: Vec<CommitMessage>) -> Result<()> {
        Ok(())
    }

    async fn abort(&self, _job: &WriteJob) -> Result<()> {
        Ok(())
    }
}

struct Writer {
    server: Arc<Server>,
    concern: WriteConcern,
    encoder: Encoder,
}

impl Writer {
    async fn send(&self, rows: Vec<Row>) -> Result<()> {
        let rows: Arc<[Row]> = rows.into();
        // An insert whose answer is lost may have happened. With ids that are ours, it can be made again as an upsert.
        match (self.encoder.is_upsert(), self.encoder.draws_ids()) {
            (true, _) => retrying(|_| self.upsert(&rows)).await,
            (false, true) => {
                retrying(|is_again| {
                    let rows = rows.clone();
                    async move { if is_again { self.upsert(&rows).await } else { self.insert(rows).await } }
                })
                .await
            }
            (false, false) => self.insert(rows).await,
        }
    }

    async fn insert(&self, rows: Arc<[Row]>) -> Result<()> {
        let concern = self.concern.clone();
        let insert = |_, own: mongodb::Collection<RawDocumentBuf>| async move {
            own.insert_many(rows.iter().map(|row| &row.document)).write_concern(concern).await.map(drop)
        };
        self.server.call(insert).await
    }

    /// The driver's own call for many updates needs MongoDB 8.
    async fn upsert(&self, rows: &[Row]) -> Result<()> {
        let mut updates = RawArrayBuf::new();
        for row in rows {
            updates.push(row.as_update()?);
        }
        let mut command = rawdoc! { "update": self.server.collection.as_str(), "updates": updates };
        let concern = bson::serialize_to_raw_document_buf(&self.concern).map_err(Error::external)?;
        command.append(bson::cstr!("writeConcern"), concern);
        let reply =
            self.server.call(|database, _| async move { database.run_raw_command(command).await }).await?;
        let first = reply.get_array("writeErrors").ok().and_then(|all| all.first()?.as_document());
        match first.or(reply.get_document("writeConcernError").ok()) {
            None => Ok(()),
            Some(error) => {
                Err(refused(error.get_i32("code").unwrap_or(0), error.get_str("errmsg").unwrap_or_default())
                    .at(&self.server.name))
            }
        }
    }
}

#[async_trait]
impl SinkWriter for Writer {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        for row in self.encoder.rows(&batch).map_err(|error| error.at(&self.server.name))? {
            if !rows.is_empty() && (rows.len() == BATCH_ROWS || bytes + row.bytes() > BATCH_BYTES) {
                self.send(std::mem::take(&mut rows)).await?;
                bytes = 0;
            }
            bytes += row.bytes();
            rows.push(row);
        }
        if rows.is_empty() { Ok(()) } else { self.send(rows).await }
    }

    async fn finish(self: Box<Self>) -> Result<CommitMessage> {
        CommitMessage::new(&())
    }
}
