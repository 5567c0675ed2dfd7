//! A stream's entries, as a table.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::StreamExt;
use overhand_sdk::futures::stream::{self, BoxStream};
use overhand_sdk::{
    BatchStream, Error, ErrorKind, Estimate, Result, ScanAggregate, ScanPlan, ScanPlanner, ScanRequest,
    Split, Statistics, async_trait,
};
use redis::{Cmd, FromRedisValue, Value, cmd};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::connection::{Connection, Server};
use super::fetch::{Entry, KeyType};
use super::nodes::Nodes;
use super::reply::Reply;
use super::rows::RowFormat;
use crate::database::PageSize;
use crate::database::network::prefetched;

/// An entry's id: a time in milliseconds, and a number within it. No entry has the least.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Id(u64, u64);

impl Id {
    pub(super) fn parse(text: &[u8]) -> Result<Self> {
        let parts = || {
            str::from_utf8(text)
                .ok()?
                .split_once('-')
                .and_then(|(a, b)| Some(Self(a.parse().ok()?, b.parse().ok()?)))
        };
        parts().ok_or_else(|| Error::invalid_data(format!("`{}` is no entry's id", text.escape_ascii())))
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.0, self.1)
    }
}

/// A stream at one moment. One that does not exist has had no entries.
#[derive(Clone, Copy, Default)]
pub(super) struct State {
    pub(super) last: Id,
    /// How many entries it has ever had, and how many are left.
    pub(super) added: u64,
    pub(super) length: u64,
}

/// The key that holds a stream.
pub(super) struct Key {
    pub(super) server: Arc<Server>,
    name: String,
    connection: Mutex<Option<Connection>>,
}

pub(super) struct Log {
    pub(super) key: Arc<Key>,
    pub(super) format: Arc<RowFormat>,
}

impl Key {
    async fn ask<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        self.server.parsed(&self.reply(command).await?)
    }

    /// After a failure, the next call connects again.
    async fn reply(&self, command: &Cmd) -> Result<Reply> {
        let kept = self.connection.lock().await.clone();
        let connection = match kept {
            Some(connection) => connection,
            None => {
                let nodes = Nodes::find(&self.server).await?;
                nodes.all[nodes.owner(self.name.as_bytes())].connect(&self.server).await?
            }
        };
        let answer = connection.reply(command).await;
        *self.connection.lock().await = answer.is_ok().then_some(connection);
        answer
    }

    pub(super) async fn state(&self) -> Result<Option<State>> {
        match self.ask::<String>(cmd("TYPE").arg(&self.name)).await?.as_str() {
            "none" => return Ok(None),
            "stream" => {}
            other => {
                let error = Error::invalid_data(format!("that key is a {other}")).at(&self.server.name);
                return Err(error.with_hint("read it as ?keys=name"));
            }
        }
        let figures: HashMap<String, Value> = self.ask(cmd("XINFO").arg("STREAM").arg(&self.name)).await?;
        let count = |name: &str| figures.get(name).and_then(|own| u64::from_redis_value_ref(own).ok());
        let last = figures
            .get("last-generated-id")
            .and_then(|own| Vec::<u8>::from_redis_value_ref(own).ok())
            .map(|own| Id::parse(&own))
            .transpose()?;
        let Some(((last, added), length)) = last.zip(count("entries-added")).zip(count("length")) else {
            let error =
                Error::unsupported("the server does not count a stream's entries").at(&self.server.name);
            return Err(error.with_hint("use Redis 7 or later, or Valkey"));
        };
        Ok(Some(State { last, added, length }))
    }

    /// Up to `limit` of the entries after `start` and up to `end`, a page at a time.
    pub(super) fn pages(
        self: &Arc<Self>,
        start: Id,
        end: Id,
        limit: u64,
    ) -> BoxStream<'static, Result<Vec<Entry>>> {
        let first = (self.clone(), start, limit, PageSize::FIRST);
        prefetched(stream::try_unfold(first, move |(key, start, left, size)| async move {
            if start >= end || left == 0 {
                return Ok(None);
            }
            let mut command = cmd("XRANGE");
            command
                .arg(&key.name)
                .arg(format!("({start}"))
                .arg(end.to_string())
                .arg("COUNT")
                .arg(left.min(size.0 as u64));
            let entry = |pair: Reply| {
                Some(Entry { key: pair.items().next()?.text()?.to_vec(), value: pair.items().nth(1)? })
            };
            let page: Option<Vec<_>> = key.reply(&command).await?.items().map(entry).collect();
            let page = page.ok_or_else(|| {
                Error::invalid_data("the server sent an entry with no id").at(&key.server.name)
            })?;
            let Some(last) = page.last().map(|entry| Id::parse(&entry.key)).transpose()? else {
                return Ok(None);
            };
            let (left, size) = (
                left.saturating_sub(page.len() as u64),
                size.after(page.len(), page.iter().map(Entry::bytes).sum()),
            );
            Ok(Some((page, (key, last, left, size))))
        }))
    }
}

impl Log {
    pub(super) async fn open(server: Arc<Server>, name: String, given: Option<SchemaRef>) -> Result<Self> {
        let key = Arc::new(Key { server: server.clone(), name, connection: Mutex::default() });
        let last = key.state().await?.unwrap_or_default().last;
        let sample = stream::iter([()]).flat_map(|()| key.pages(Id::default(), last, u64::MAX));
        let format =
            RowFormat::new(&server, KeyType::Hash, given, sample.boxed()).await?.ok_or_else(|| {
                let error = Error::new(ErrorKind::NotFound, "there is no entry to find the columns in");
                error
                    .at(&server.name)
                    .with_hint("check the name and the number of the database, or give a schema")
            })?;
        Ok(Self { key, format })
    }
}

/// The entries that are there when a scan is planned.
#[async_trait]
impl ScanPlanner for Log {
    fn schema(&self) -> SchemaRef {
        self.format.schema.clone()
    }

    async fn plan(&self, _request: &ScanRequest) -> Result<ScanPlan> {
        let (state, mut figures) = (self.key.state().await?.unwrap_or_default(), Statistics::default());
        figures.rows = Estimate::Estimated(state.length);
        let mut plan = ScanPlan::new(vec![Split::new(&state.last)?.with_statistics(figures)]);
        // It may be trimmed meanwhile.
        plan.is_repeatable = false;
        Ok(plan)
    }

    async fn read(&self, split: &Split, request: &ScanRequest) -> Result<BatchStream> {
        let (decoder, request) = (self.format.decoder(&request.columns, true)?, request.clone());
        let limit = request
            .limit
            .filter(|_| !self.format.bad_rows.are_set_aside())
            .map_or(u64::MAX, |rows| rows as u64);
        Ok(self
            .key
            .pages(Id::default(), split.content()?, limit)
            .map(move |page| decoder.batch(&page?, &request))
            .boxed())
    }

    async fn aggregate(
        &self,
        aggregates: &[ScanAggregate],
        _: &ScanRequest,
    ) -> Result<Option<Vec<overhand_sdk::Value>>> {
        if self.format.bad_rows.are_set_aside()
            || aggregates.iter().any(|own| *own != ScanAggregate::CountRows)
        {
            return Ok(None);
        }
        let length = self.key.state().await?.unwrap_or_default().length;
        Ok(Some(vec![overhand_sdk::Value::Int(length as i64); aggregates.len()]))
    }
}
