//! A Redis stream as a source of batches.
//!
//! Ids have gaps, so they cannot show that an entry was deleted before it was read. But the server counts all that a
//! stream has ever had. An offset has that count too, and a range must hold as many entries as its counts differ by.

use std::fs::File;
use std::sync::{Arc, Mutex};

use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::{
    BatchStream, Error, Estimate, Folder, LatestOffset, Offset, ReadLimit, Result, ScanPlan, ScanPlanner,
    ScanRequest, Split, Statistics, StreamSource, Table, async_trait,
};
use serde::{Deserialize, Serialize};

use super::entries::{Id, Log, State};
use crate::database::address::choice;
use crate::files::rejects::Rejects;
use crate::streams::{DataLoss, Warnings};
use crate::sync::lock;

/// The place after an entry. Checkpoints store it.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Position {
    id: Id,
    /// How many entries the stream had had by then.
    added: u64,
}

pub(super) struct RedisStream(Arc<Shared>);

struct Shared {
    log: Log,
    starts_at_end: bool,
    data_loss: DataLoss,
    frozen: Mutex<Option<State>>,
    warnings: Warnings,
    /// Held open, so that the bad rows of the query's earlier runs stay in it.
    _rejects: Option<File>,
}

impl RedisStream {
    pub(super) fn new(log: Log) -> Result<Self> {
        let options = &log.key.server.options;
        Ok(Self(Arc::new(Shared {
            starts_at_end: choice(options, "start", &[("earliest", false), ("latest", true)])?,
            data_loss: DataLoss::of(options)?,
            _rejects: options.get("rejects").map(Rejects::keep).transpose()?,
            frozen: Mutex::default(),
            warnings: Warnings::default(),
            log,
        })))
    }
}

impl Shared {
    async fn state(&self) -> Result<State> {
        Ok(self.log.key.state().await?.unwrap_or_default())
    }

    /// An error, unless losses are skipped.
    fn lose(&self, count: u64, after: Id) -> Result<()> {
        let what = format!(
            "{}: {count} entries after {after} were deleted before they were read",
            self.log.key.server.name
        );
        match self.data_loss {
            DataLoss::Fail => Err(Error::invalid_data(what)
                .with_hint("trim the stream less; the option on_data_loss=skip goes on without them")),
            DataLoss::Skip => {
                self.warnings.push(what);
                Ok(())
            }
        }
    }

    fn made_anew(&self) -> Error {
        Error::invalid_data(
            "the stream has been deleted, made anew or restored since the checkpoint's offset",
        )
        .at(&self.log.key.server.name)
        .with_hint("start with a new checkpoint, and a new output")
    }
}

#[async_trait]
impl StreamSource for RedisStream {
    fn schema(&self) -> SchemaRef {
        self.0.log.format.schema.clone()
    }

    fn identity(&self) -> Option<String> {
        Some(self.0.log.key.server.name.clone())
    }

    fn warnings(&self) -> Vec<String> {
        self.0.warnings.take()
    }

    async fn initial_offset(&self) -> Result<Offset> {
        let State { last, added, length } = self.0.state().await?;
        Offset::new(&match self.0.starts_at_end {
            true => Position { id: last, added },
            false => Position { id: Id::default(), added: added.saturating_sub(length) },
        })
    }

    async fn recover(&self, _: Arc<dyn Folder>, _: Option<&Offset>) -> Result<()> {
        *lock(&self.0.frozen) = None;
        Ok(())
    }

    async fn freeze(&self) -> Result<()> {
        *lock(&self.0.frozen) = Some(self.0.state().await?);
        Ok(())
    }

    async fn latest_offset(&self, start: &Offset, limit: ReadLimit) -> Result<LatestOffset> {
        let (start, frozen): (Position, _) = (start.content()?, *lock(&self.0.frozen));
        let now = match frozen.filter(|own| own.added >= start.added) {
            Some(state) => state,
            None => self.0.state().await?,
        };
        if now.added < start.added || now.last < start.id {
            return Err(self.0.made_anew());
        }
        let mut end = Position { id: now.last, added: now.added };
        if now.added == start.added {
            end = start;
        } else if now.added - start.added > limit.rows {
            let (mut pages, mut found) =
                (self.0.log.key.pages(start.id, now.last, limit.rows), (start.id, 0));
            while let Some(page) = pages.try_next().await? {
                found = (
                    page.last().map_or(Ok(found.0), |entry| Id::parse(&entry.key))?,
                    found.1 + page.len() as u64,
                );
            }
            // What has been trimmed counts in this range, whose reading then reports it.
            let trimmed = (now.added - start.added).saturating_sub(now.length);
            if found.1 == limit.rows && found.0 < now.last {
                end = Position { id: found.0, added: start.added + trimmed + found.1 };
            }
        }
        Ok(LatestOffset::new(Offset::new(&end)?, now.added.saturating_sub(end.added)))
    }

    fn has_portable_splits(&self) -> bool {
        true
    }

    async fn table(&self, start: &Offset, end: &Offset) -> Result<Table> {
        Ok(Table::new(Range { shared: self.0.clone(), start: start.content()?, end: end.content()? }))
    }
}

struct Range {
    shared: Arc<Shared>,
    start: Position,
    end: Position,
}

#[async_trait]
impl ScanPlanner for Range {
    fn schema(&self) -> SchemaRef {
        self.shared.log.format.schema.clone()
    }

    async fn plan(&self, _request: &ScanRequest) -> Result<ScanPlan> {
        let mut figures = Statistics::default();
        figures.rows = Estimate::Estimated(self.end.added.saturating_sub(self.start.added));
        let mut plan = ScanPlan::new(vec![Split::new(&())?.with_statistics(figures)]);
        plan.is_repeatable = self.shared.data_loss == DataLoss::Fail;
        Ok(plan)
    }

    async fn read(&self, _split: &Split, request: &ScanRequest) -> Result<BatchStream> {
        let (Log { key, format }, start) = (&self.shared.log, self.start.id);
        let (decoder, request) = (format.decoder(&request.columns, true)?, request.clone());
        let first = (
            key.pages(start, self.end.id, u64::MAX),
            self.end.added.saturating_sub(self.start.added),
            self.shared.clone(),
        );
        let counted = stream::try_unfold(first, move |(mut pages, left, shared)| async move {
            match pages.try_next().await? {
                None if left == 0 => Ok(None),
                None => shared.lose(left, start).map(|()| None),
                Some(page) => {
                    let left = left.checked_sub(page.len() as u64).ok_or_else(|| shared.made_anew())?;
                    Ok(Some((page, (pages, left, shared))))
                }
            }
        });
        Ok(counted.map(move |page| decoder.batch(&page?, &request)).boxed())
    }
}
