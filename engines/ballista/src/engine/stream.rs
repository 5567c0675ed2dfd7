//! One partition of a stream's batch: reading its share of a source, or running an operator on its state.

use std::sync::Arc;
use std::time::SystemTime;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use overhand_datafusion::internal::{RunningOperator, from_engine};
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::{BatchStream, Error, Folder, Result};
use overhand_shuffle::PackedDecoder;
use overhand_streaming::internal::{Batch, Scanned, Stores};

use super::queries::{Queries, Query};
use crate::plan::Codec;
use crate::plan::stream::{Finding, OperatorSettings, SourceSettings, SourceShare, StatePartition};

const CHUNK_BYTES: u64 = 4 << 20;

pub(super) enum Started {
    Source {
        rows: BatchStream,
        /// `None` where the client has counted the rows.
        counted: Option<(usize, Box<Scanned>)>,
    },
    Operator(Box<Operating>),
}

pub(super) struct Operating {
    query: Arc<Query>,
    settings: OperatorSettings,
    checkpoint: Arc<dyn Folder>,
    stores: Stores,
    was_loaded: bool,
    running: RunningOperator,
}

fn spooled(folder: Arc<dyn Folder>, name: String, len: u64, schema: &SchemaRef) -> Result<BatchStream> {
    let read = move |start: u64| {
        let (folder, name, end) = (folder.clone(), name.clone(), len.min(start + CHUNK_BYTES));
        async move {
            let bytes = Some(folder.read(&name, Some(start..end)).await?)
                .filter(|own| own.len() as u64 == end - start);
            bytes.ok_or_else(|| {
                Error::invalid_data("this file is cut off").at(format_args!("{folder}/{name}"))
            })
        }
    };
    let chunks = stream::iter((0..len).step_by(CHUNK_BYTES as usize)).then(read).boxed();
    let next = async |(mut chunks, mut decoder): (stream::BoxStream<'static, Result<_>>, PackedDecoder)| loop {
        if let Some(batch) = decoder.next_batch()? {
            return Ok(Some((batch, (chunks, decoder))));
        }
        let Some(chunk) = chunks.try_next().await? else { return decoder.finish().map(|()| None) };
        decoder.push(chunk)?;
    };
    Ok(stream::try_unfold((chunks, PackedDecoder::new(schema)?), next).boxed())
}

impl Started {
    pub(super) async fn source(
        queries: &Queries,
        codec: &Codec,
        SourceSettings { query, reader, columns, range }: SourceSettings,
        share: SourceShare,
        schema: &SchemaRef,
    ) -> Result<Self> {
        let (query, registry) = (queries.of(&query), codec.registry());
        let (rows, counted) = match share {
            SourceShare::Nothing => (stream::empty().boxed(), None),
            SourceShare::Spooled(name, len) => {
                (spooled(query.checkpoint(registry).await?, name, len, schema)?, None)
            }
            SourceShare::Splits(stream, share) => {
                let stream = query.stream(&stream, registry).await?;
                let (scanned, rows) = Scanned::of_share(stream, range, &columns, share).await?;
                (rows, Some((reader, scanned.into())))
            }
        };
        Ok(Self::Source { rows, counted })
    }

    pub(super) async fn operator(
        queries: &Queries,
        (codec, context): (&Codec, &TaskContext),
        settings: OperatorSettings,
        state: StatePartition,
        schema: SchemaRef,
        inputs: Vec<BatchStream>,
    ) -> Result<Self> {
        let query = queries.of(&settings.query);
        let operator = query.operator(&settings, codec, context).map_err(from_engine)?;
        let (checkpoint, held) =
            (query.checkpoint(codec.registry()).await?, query.take_stores(&settings, &state));
        let was_loaded = held.is_none() && state.stores.iter().any(|runs| !runs.is_empty());
        let own = (state.partition..state.partition + 1, settings.partitions);
        let stores = match held {
            Some(stores) => stores,
            None => Stores::load(&*checkpoint, &operator.stores(), own, &query.memory, &state.stores).await?,
        };
        let batch = Batch {
            number: settings.batch,
            // The client has put the time into the plan.
            time: SystemTime::UNIX_EPOCH,
            inputs: Vec::new(),
            watermarks: settings.watermarks,
            stores: stores.clone(),
            remote: None,
        };
        let running = operator.start(Arc::new(batch), schema, inputs);
        Ok(Self::Operator(Box::new(Operating { query, settings, checkpoint, stores, was_loaded, running })))
    }

    pub(super) fn rows(&mut self) -> BatchStream {
        match self {
            Self::Source { rows, .. } => std::mem::replace(rows, stream::empty().boxed()),
            Self::Operator(own) => own.running.output(),
        }
    }

    /// Saves its state, which counts only if the client names it in the batch's commit.
    pub(super) async fn finish(self) -> Result<Option<Finding>> {
        let Operating { query, settings, checkpoint, stores, was_loaded, running } = match self {
            Self::Operator(own) => *own,
            Self::Source { counted, .. } => {
                return Ok(counted.map(|(reader, scanned)| Finding::Read { reader, seen: scanned.seen() }));
            }
        };
        let late_rows = running.finish().await?;
        let state = StatePartition {
            partition: stores.held().start,
            stores: stores.save(&*checkpoint, settings.batch).await?,
        };
        query.keep_stores(&settings, &state, stores);
        Ok(Some(Finding::Saved { first_store: settings.first_store, state, late_rows, was_loaded }))
    }
}
