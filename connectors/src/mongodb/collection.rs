//! The documents that are read: a collection, a view, or what a pipeline makes of one.

use std::sync::Arc;

use bson::{Bson, Document, RawDocument, RawDocumentBuf, doc};
use mongodb::raw_batch_cursor::RawBatch;
use overhand_sdk::futures::stream::{self, BoxStream};
use overhand_sdk::futures::{StreamExt, TryStreamExt};
use overhand_sdk::{Error, ErrorKind, Result};

use super::connection::{Server, failed};
use crate::database::network::prefetched;

/// How many `_id`s are drawn for each split, to find the bounds between them.
const SAMPLES_PER_SPLIT: u64 = 100;
const MAX_SPLITS: u64 = 1000;

pub(super) struct Collection {
    pub(super) server: Arc<Server>,
    pipeline: Vec<Document>,
    /// Whether the documents are stored as they are read, each with an `_id` of its own.
    pub(super) is_stored: bool,
    /// Whether the server compares text by its bytes.
    pub(super) has_simple_collation: bool,
}

fn parse_pipeline(text: &str) -> Result<Vec<Document>> {
    // The text stays out of messages: its constants may be private.
    let invalid = |why: &str| {
        Error::invalid_argument(format!("option `pipeline`: {why}"))
            .with_hint(r#"give stages that only read, in Extended JSON, as in [{"$match": {"paid": true}}]"#)
    };
    // Straight into BSON, since a JSON map may not keep the order of its keys.
    let stages: Vec<Document> = serde_json::from_str(text).map_err(|why| {
        invalid(&format!("it is no array of objects, at line {}, column {}", why.line(), why.column()))
    })?;
    match stages.iter().any(|stage| stage.contains_key("$out") || stage.contains_key("$merge")) {
        true => Err(invalid("it would write")),
        false => Ok(stages),
    }
}

pub(super) fn documents(page: &RawBatch) -> Result<Vec<&RawDocument>> {
    let document = |value: bson::error::Result<_>| value.ok().and_then(bson::RawBsonRef::as_document);
    let all: Option<_> = page.doc_slices().map_err(failed)?.into_iter().map(document).collect();
    all.ok_or_else(|| Error::new(ErrorKind::Io, "the server sent a malformed document"))
}

impl Collection {
    pub(super) async fn open(server: Arc<Server>) -> Result<Self> {
        let pipeline = server.options.get("pipeline").map(parse_pipeline).transpose()?.unwrap_or_default();
        let entry = server.describe().await?.ok_or_else(|| {
            let error = Error::new(ErrorKind::NotFound, "there is no such collection");
            error.at(&server.name).with_hint("names are matched in their letter case")
        })?;
        Ok(Self {
            is_stored: pipeline.is_empty() && entry.get_str("type").is_ok_and(|kind| kind == "collection"),
            has_simple_collation: !entry
                .get_document("options")
                .is_ok_and(|own| own.contains_key("collation")),
            pipeline,
            server,
        })
    }

    /// What `stages` make of the documents, as the server sends it: up to 16 MiB at a time.
    pub(super) fn pages(&self, stages: Vec<Document>) -> BoxStream<'static, Result<RawBatch>> {
        let (server, pipeline) = (self.server.clone(), [self.pipeline.clone(), stages].concat());
        let opened = async move {
            let cursor = server
                .call(|_, own| async move { own.aggregate(pipeline).allow_disk_use(true).batch().await });
            Ok::<_, Error>(cursor.await?.map_err(move |error| failed(error).at(&server.name)))
        };
        prefetched(stream::once(opened).try_flatten())
    }

    pub(super) async fn first(&self, stages: Vec<Document>) -> Result<Option<RawDocumentBuf>> {
        Ok(self.server.collect([self.pipeline.clone(), stages].concat()).await?.into_iter().next())
    }

    /// About `count` documents, and always the same: the oldest and the newest, which may have other fields.
    pub(super) fn sample(&self, count: Option<u64>) -> BoxStream<'static, Result<RawBatch>> {
        let limit = |count: u64| doc! { "$limit": i64::try_from(count).unwrap_or(i64::MAX) };
        let from_end = |order: i32, count| self.pages(vec![doc! { "$sort": { "_id": order } }, limit(count)]);
        match count {
            None => self.pages(Vec::new()),
            Some(count) if self.is_stored => {
                from_end(1, count.div_ceil(2)).chain(from_end(-1, count.div_ceil(2))).boxed()
            }
            Some(count) => self.pages(vec![limit(count)]),
        }
    }

    /// About how many documents there are, and their bytes.
    pub(super) async fn size(&self) -> Result<Option<(u64, u64)>> {
        if !self.is_stored {
            return Ok(None);
        }
        // Each shard answers for itself.
        let sum = |figure: &str| doc! { "$sum": { "$toLong": format!("$storageStats.{figure}") } };
        let stages = vec![
            doc! { "$collStats": { "storageStats": {} } },
            doc! { "$group": { "_id": null, "count": sum("count"), "size": sum("size") } },
        ];
        let figures = match self.first(stages).await {
            Err(error) if error.is_retryable() => return Err(error),
            // A role that may only find gets one split.
            figures => figures.ok().flatten(),
        };
        let figure = |name| u64::try_from(figures.as_ref()?.get_i64(name).ok()?).ok();
        Ok(figure("count").zip(figure("size")))
    }

    /// For each of up to `count` ranges of `_id`, the test that its documents pass. They have about as many each.
    pub(super) async fn ranges(&self, count: u64) -> Result<Vec<Document>> {
        let (count, mut bounds) = (count.min(MAX_SPLITS), Vec::new());
        if count > 1 {
            let size = (count * SAMPLES_PER_SPLIT) as i64;
            let stages = vec![
                doc! { "$sample": { "size": size } },
                doc! { "$project": { "_id": 1 } },
                doc! { "$sort": { "_id": 1 } },
            ];
            let drawn = self.server.collect(stages).await?;
            let step = drawn.len().div_ceil(count as usize).max(1);
            bounds.extend(
                drawn
                    .iter()
                    .step_by(step)
                    .skip(1)
                    .filter_map(|own| Bson::try_from(own.get("_id").ok()??).ok()),
            );
        }
        // A query's `$lt` sees only values of its own type. An expression's orders all types, as the index does.
        let test = |operator: &str, bound: &Bson| doc! { operator: ["$_id", { "$literal": bound }] };
        let range = |at: usize| {
            let first = at.checked_sub(1).map(|before| test("$gte", &bounds[before]));
            match Vec::from_iter(first.into_iter().chain(bounds.get(at).map(|end| test("$lt", end)))) {
                tests if tests.is_empty() => Document::new(),
                tests => doc! { "$expr": { "$and": tests } },
            }
        };
        Ok((0..=bounds.len()).map(range).collect())
    }
}
