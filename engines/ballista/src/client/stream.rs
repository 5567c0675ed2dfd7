//! A stream's batches as jobs. The client keeps the logs and writes the output, and executors hold the state.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::DFSchemaRef;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use overhand_datafusion::internal::{Hole, Program, RemoteStream, cast_to, from_engine, to_engine};
use overhand_sdk::futures::future::try_join_all;
use overhand_sdk::futures::{FutureExt, StreamExt, TryStreamExt, future};
use overhand_sdk::{BatchStream, Error, Result, async_trait, random_id};
use overhand_shuffle::internal::lock;
use overhand_shuffle::{PackedEncoder, PartitionId};
use overhand_streaming::internal::{Batch, Finished, Outcome, RemoteBatch, Scanned, new_state_file};
use tokio::sync::OnceCell;

use super::kept::{run_with_kept, without_running};
use super::portable::portable;
use super::submit::Connection;
use crate::plan::stream::{
    Finding, OperatorSettings, QuerySpec, SourceSettings, SourceShare, StatePartition, StreamSpec,
};
use crate::plan::{Assignment, Step, StepNode};
use crate::protocol::{Ending, JobOptions, StreamBatch, from_json, to_json};

pub(super) struct ClusterStream {
    id: u64,
    connection: Arc<Connection>,
    context: Arc<TaskContext>,
    /// How executors open each stream, if they can.
    streams: OnceCell<Vec<Option<StreamSpec>>>,
    /// The executor that last had each operator's partition, by its first store.
    holders: Mutex<HashMap<(usize, usize), String>>,
}

/// One batch, while its job is put together.
struct Planning<'a> {
    batch: &'a Batch,
    remote: &'a RemoteBatch,
    query: QuerySpec,
    program: &'a Program,
    encoded: Vec<u8>,
    /// For each reader.
    shares: Vec<Vec<SourceShare>>,
}

/// Writes `batches` to a file in the checkpoint.
async fn spool(mut batches: BatchStream, batch: u64, remote: &RemoteBatch) -> Result<SourceShare> {
    let Some(first) = batches.try_next().await? else { return Ok(SourceShare::Nothing) };
    let (name, mut encoder, mut len) = (new_state_file(batch), PackedEncoder::new(&first.schema())?, 0);
    let (mut file, mut next) = (remote.folder.create(&name).await?, Some(first));
    while let Some(rows) = next {
        let mut bytes = Vec::new();
        len += encoder.encode(PartitionId(0), [&rows], &mut bytes)?.bytes;
        file.write(bytes.into()).await?;
        next = batches.try_next().await?;
    }
    file.finish().await.map(|()| SourceShare::Spooled(name, len))
}

impl ClusterStream {
    pub(super) fn new(connection: Arc<Connection>, state: &SessionState) -> Self {
        Self {
            id: random_id(),
            connection,
            context: state.task_ctx(),
            streams: OnceCell::new(),
            holders: Mutex::default(),
        }
    }

    async fn shares_of(
        &self,
        batch: &Batch,
        remote: &RemoteBatch,
        (stream, columns): (usize, &[usize]),
    ) -> Result<Vec<SourceShare>> {
        let spec_of =
            |input: &'_ Scanned| StreamSpec::of(input.stream.clone(), self.connection.codec.registry());
        let specs = self.streams.get_or_try_init(|| try_join_all(batch.inputs.iter().map(spec_of))).await?;
        let (input, count) = (&batch.inputs[stream], self.context.session_config().target_partitions());
        let mut shares = match &specs[stream] {
            _ if input.range.0 == input.range.1 => Vec::new(),
            Some(spec) => {
                let splits = |share| SourceShare::Splits(spec.clone().into(), share);
                input.shares(columns, count).await?.into_iter().map(splits).collect()
            }
            None => {
                let partitions = input.partitions(columns, count).await?.into_iter();
                try_join_all(partitions.map(|rows| spool(rows, batch.number, remote))).await?
            }
        };
        shares.resize_with(shares.len().max(1), || SourceShare::Nothing);
        Ok(shares)
    }

    fn source(planning: &Planning, reader: usize, schema: &DFSchemaRef) -> Result<StepNode> {
        let (stream, columns) = planning.program.readers().nth(reader).unwrap_or_default();
        let (query, range) = (planning.query.clone(), planning.batch.inputs[stream].range.clone());
        let assignment = |share| Ok(Assignment { text: to_json(share)?, preferred: None });
        Ok(StepNode {
            step: Step::Source(to_json(&SourceSettings { query, reader, columns: columns.to_vec(), range })?),
            assignments: planning.shares[reader].iter().map(assignment).collect::<Result<_>>()?,
            schema: schema.clone(),
            inputs: Vec::new(),
        })
    }

    fn operator(
        &self,
        planning: &Planning,
        stores: Range<usize>,
        inputs: Vec<LogicalPlan>,
        schema: &DFSchemaRef,
    ) -> Result<StepNode> {
        let Planning { batch, remote, query, program, encoded, .. } = planning;
        let (partitions, holders) = (batch.stores.partitions(), lock(&self.holders));
        let settings = |side| {
            to_json(&OperatorSettings {
                query: query.clone(),
                program: (encoded.clone(), program.mode.to_string()),
                first_store: stores.start,
                side,
                partitions,
                batch: batch.number,
                watermarks: batch.watermarks,
            })
        };
        let assignment = |partition: usize| {
            let runs =
                |store| remote.state.get(partition * program.stores() + store).cloned().unwrap_or_default();
            let text = to_json(&StatePartition { partition, stores: stores.clone().map(runs).collect() })?;
            Ok(Assignment { text, preferred: holders.get(&(stores.start, partition)).cloned() })
        };
        let routed = |(side, input)| {
            StepNode::routing(Step::Place { partitions, settings: settings(side)? }, input)
                .map_err(from_engine)
        };
        Ok(StepNode {
            step: Step::State(settings(0)?),
            assignments: (0..partitions).map(assignment).collect::<Result<_>>()?,
            schema: schema.clone(),
            inputs: inputs.into_iter().enumerate().map(routed).collect::<Result<_>>()?,
        })
    }

    fn job_of(&self, planning: &Planning) -> datafusion::error::Result<LogicalPlan> {
        let fill = |hole, schema: &DFSchemaRef| match hole {
            Hole::Source(reader) => Self::source(planning, reader, schema),
            Hole::Operator { stores, inputs } => self.operator(planning, stores, inputs, schema),
        };
        let plan = planning
            .program
            .filled(|hole, schema| fill(hole, schema).map(StepNode::into_plan).map_err(to_engine))?;
        portable(&plan, self.connection.codec.registry())
    }

    /// Takes in what the tasks have found. Each store must have been saved exactly once.
    fn finished(&self, Planning { batch, program, .. }: &Planning, ending: &Ending) -> Result<Finished> {
        let (mut saved, mut seen) =
            (vec![None; batch.stores.partitions() * program.stores()], HashMap::<_, Vec<_>>::new());
        let mut finished = Finished { left_files: ending.had_faults, ..Finished::default() };
        let uneven = || Error::external("a batch's tasks have not saved each state partition once");
        for (executor, note) in &ending.notes {
            match from_json(note)? {
                Finding::Read { reader, seen: own } => seen.entry(reader).or_default().push(own),
                Finding::Saved {
                    first_store,
                    state: StatePartition { partition, stores },
                    late_rows,
                    was_loaded,
                } => {
                    for (runs, at) in stores.into_iter().zip(partition * program.stores() + first_store..) {
                        *saved.get_mut(at).filter(|own| own.is_none()).ok_or_else(uneven)? = Some(runs);
                    }
                    finished.late_rows += late_rows;
                    finished.state_loads += u64::from(was_loaded);
                    lock(&self.holders).insert((first_store, partition), executor.clone());
                }
            }
        }
        for (reader, (stream, _)) in program.readers().enumerate() {
            batch.inputs[stream].add_seen(seen.remove(&reader).unwrap_or_default());
        }
        finished.saved = Some(saved.into_iter().collect::<Option<_>>().ok_or_else(uneven)?);
        Ok(finished)
    }

    async fn run(&self, program: &Program, schema: &SchemaRef, batch: &Batch) -> Result<Outcome> {
        let (Self { connection, context, .. }, remote) = (self, batch.remote.as_ref());
        let remote = remote.ok_or_else(|| Error::external("this batch is not for a cluster"))?;
        let plan = portable(&program.plan, connection.codec.registry()).map_err(from_engine)?;
        let mut planning = Planning {
            query: QuerySpec::new(self.id, &remote.checkpoint, connection.codec.registry())?,
            encoded: connection.codec.encode_plan(&without_running(&plan).await?).map_err(from_engine)?,
            shares: Vec::new(),
            batch,
            remote,
            program,
        };
        for reader in Vec::from_iter(program.readers()) {
            planning.shares.push(self.shares_of(batch, remote, reader).await?);
        }
        let stream = Some(StreamBatch { query: self.id, is_paced: remote.is_paced, load: remote.load });
        let (plan, options) =
            (self.job_of(&planning).map_err(from_engine)?, JobOptions { stream, ..JobOptions::default() });
        let (job, _) = run_with_kept(connection, &plan, context, options, true).await?;
        let mut finished = self.finished(&planning, &job.ending)?;
        let spooled = planning.shares.into_iter().flatten();
        let spooled =
            Vec::from_iter(spooled.filter_map(|share| {
                if let SourceShare::Spooled(name, _) = share { Some(name) } else { None }
            }));
        finished.left_files |= !spooled.is_empty() && remote.folder.delete(&spooled).await.is_err();
        let writers = std::thread::available_parallelism().map_or(1, usize::from);
        let typed = |rows: BatchStream| {
            let schema = schema.clone();
            rows.map(move |batch| cast_to(&batch?, &schema).map_err(from_engine)).boxed()
        };
        let partitions = connection.result_of(job, plan.schema().inner(), context, writers)?;
        Ok(Outcome {
            partitions: partitions.into_iter().map(typed).collect(),
            finished: future::ok(finished).boxed(),
        })
    }
}

#[async_trait]
impl RemoteStream for ClusterStream {
    async fn start(
        &self,
        program: &Program,
        schema: &SchemaRef,
        batch: Arc<Batch>,
    ) -> datafusion::error::Result<Outcome> {
        self.run(program, schema, &batch).await.map_err(to_engine)
    }
}
