//! What is known of a step's rows before any is read.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use overhand_sdk::futures::FutureExt;
use overhand_sdk::futures::future::BoxFuture;
use overhand_sdk::{Error, Result};
use overhand_shuffle_core::internal::lock;
use overhand_shuffle_storage::internal::{Digest, Partitioning};

use super::{Function, Plan, Source, Step, Token};
use crate::partitions::PlannedScan;

/// Plans are walked by recursion.
const MAX_DEPTH: usize = 500;

#[derive(Clone)]
pub(crate) struct PlanProperties {
    /// Equal, within this process, for steps that give equal rows.
    pub(crate) identity: Digest,
    /// Of the steps, and of the inputs' versions. Another process gets the same digests, unless `unknown` is set.
    pub(crate) plan: Digest,
    pub(crate) inputs: Digest,
    /// Why the rows cannot be recognised in another process, such as a closure among the steps.
    pub(crate) unknown: Option<String>,
    /// Whether a later action would get the same rows by running the steps after the last stored one.
    pub(crate) is_repeatable: bool,
    pub(crate) partitioning: Partitioning,
    /// About how many bytes all rows take.
    pub(crate) bytes: Option<u64>,
    /// Set for a scan.
    pub(crate) scan: Option<Arc<PlannedScan>>,
}

/// Finds the properties of each step once.
pub(crate) struct Planner {
    known: Mutex<HashMap<Token, Arc<PlanProperties>>>,
    threads: usize,
}

impl Planner {
    pub(crate) fn new(threads: usize) -> Self {
        Self { known: Mutex::default(), threads }
    }

    pub(crate) fn properties<'a>(&'a self, plan: &'a Plan) -> BoxFuture<'a, Result<Arc<PlanProperties>>> {
        async move {
            if let Some(known) = lock(&self.known).get(&plan.token) {
                return Ok(known.clone());
            }
            if plan.depth > MAX_DEPTH {
                return Err(Error::unsupported(format!("the plan is over {MAX_DEPTH} steps deep"))
                    .with_hint("cut its lineage with checkpoint or local_checkpoint"));
            }
            let properties = match (plan.stored(), &plan.step) {
                (Some((_, properties)), _) => properties,
                (None, Step::Scan(source)) => Arc::new(of_scan(plan, source).await?),
                (None, Step::Checkpoint(checkpoint)) => {
                    let inner = self.properties(&checkpoint.plan()).await?;
                    Arc::new(PlanProperties {
                        identity: Digest::of(plan.token),
                        scan: None,
                        ..PlanProperties::clone(&inner)
                    })
                }
                (None, _) => Arc::new(of_step(plan, &self.of_inputs(plan).await?, self.threads)?),
            };
            Ok(lock(&self.known).entry(plan.token).or_insert(properties).clone())
        }
        .boxed()
    }

    pub(crate) async fn of_inputs(&self, plan: &Plan) -> Result<Vec<Arc<PlanProperties>>> {
        let mut all = Vec::new();
        for input in &plan.inputs {
            all.push(self.properties(input).await?);
        }
        Ok(all)
    }

    pub(crate) fn scans(&self) -> Vec<Arc<PlannedScan>> {
        lock(&self.known).values().filter_map(|properties| properties.scan.clone()).collect()
    }
}

async fn of_scan(plan: &Plan, source: &Source) -> Result<PlanProperties> {
    let planned = source.planned().await?;
    let version = planned.plan.version.as_ref();
    let steps = Digest::of(("scan", source.request.identity()?, &*plan.schema));
    let opening = source.opening.as_ref();
    // The whole schema, since a column that is not read can still decide which field another one gets.
    let table = (&*source.table.schema(), opening.map(|opening| opening.public));
    let inputs = version
        .map_or_else(|| Digest::of(source.token), |version| Digest::of((table, version, planned.splits)));
    let read = opening.map_or_else(|| Digest::of(source.token), |opening| opening.whole);
    Ok(PlanProperties {
        identity: Digest::of((steps, inputs, read)),
        plan: steps,
        inputs,
        unknown: version.is_none().then(|| format!("{} has no version to compare", source.name)),
        is_repeatable: version.is_some() && planned.plan.is_repeatable,
        partitioning: Partitioning::of_scan(&planned.plan),
        bytes: planned.plan.statistics.bytes.value().copied(),
        scan: Some(planned),
    })
}

/// Of what the step itself does to its inputs.
fn step_identity(step: &Step) -> Result<Digest> {
    Ok(match step {
        Step::Select(columns) => Digest::of(("select", columns)),
        Step::Convert => Digest::of("convert"),
        Step::Column(column) => column.identity()?,
        Step::LimitBy(rows, keys) => Digest::of(("limit by", rows, keys)),
        Step::Filter(predicate) => Digest::of(("filter", Digest::of_serialized(predicate.expr())?)),
        Step::Map(Function { sees_order, is_deterministic, version, call: _ }) => {
            Digest::of(("map", sees_order, is_deterministic, version))
        }
        Step::Barrier(_, version) => Digest::of(("barrier", version)),
        Step::Pipe(pipe) => Digest::of(("pipe", pipe.identity())),
        Step::Limit(rows) => Digest::of(("limit", rows)),
        Step::Exchange(exchange) => Digest::of(("exchange", exchange.identity())),
        Step::Union => Digest::of("union"),
        Step::Join(join) => Digest::of(("join", join.identity())),
        Step::Scan(_) | Step::Persist(_) | Step::Checkpoint(_) => Digest::of("stored"),
    })
}

fn of_step(plan: &Plan, inputs: &[Arc<PlanProperties>], threads: usize) -> Result<PlanProperties> {
    let each =
        |digest: fn(&PlanProperties) -> Digest| inputs.iter().map(|input| digest(input)).collect::<Vec<_>>();
    let unknown = match &plan.step {
        Step::Map(Function { version: None, .. }) | Step::Barrier(_, None) => {
            Some("a map function has no version to compare")
        }
        Step::Exchange(exchange) if exchange.own_code.is_some() => {
            Some("a partitioner or aggregator of your own cannot be compared")
        }
        _ => None,
    };
    // These see whole partitions, which are cut by the number of threads unless they are counted.
    let sees_cuts =
        matches!(plan.step, Step::Pipe(_) | Step::Barrier(..) | Step::Map(Function { sees_order: true, .. }));
    let threads = (sees_cuts && inputs[0].partitioning.count.is_none()).then_some(threads);
    let step = Digest::of((step_identity(&plan.step)?, &*plan.schema, threads));
    // Two functions may share a version, and a stored result must be read from where it is stored.
    let own = matches!(plan.step, Step::Map(_) | Step::Barrier(..) | Step::Pipe(_) | Step::Persist(_))
        .then_some(plan.token);
    let scripts = if let Step::Pipe(pipe) = &plan.step { Some(pipe.file_versions()) } else { None };
    let bytes = inputs.iter().try_fold(0, |sum: u64, input| Some(sum.saturating_add(input.bytes?)));
    Ok(PlanProperties {
        identity: Digest::of((step, own, each(|properties| properties.identity))),
        plan: Digest::of((step, each(|properties| properties.plan))),
        inputs: Digest::of((scripts, each(|properties| properties.inputs))),
        unknown: inputs.iter().find_map(|input| input.unknown.clone()).or(unknown.map(str::to_owned)),
        is_repeatable: match &plan.step {
            Step::Pipe(_) | Step::Map(Function { is_deterministic: false, .. }) => false,
            Step::Barrier(..) => true,
            Step::Exchange(exchange) if !exchange.is_met_by(&inputs[0].partitioning) => true,
            _ => inputs.iter().all(|input| input.is_repeatable),
        },
        partitioning: partitioning_after(plan, inputs[0].partitioning.clone()),
        bytes: match &plan.step {
            Step::Limit(_) | Step::LimitBy(..) => None,
            Step::Exchange(exchange) if exchange.aggregation.is_some() => None,
            _ => bytes,
        },
        scan: None,
    })
}

fn partitioning_after(plan: &Plan, input: Partitioning) -> Partitioning {
    match &plan.step {
        Step::Select(columns) => input.renamed(|name| columns.iter().find(|kept| *kept == name).cloned()),
        Step::Convert => input.renamed(|name| {
            let (at, before) = plan.inputs[0].schema.column_with_name(name)?;
            let (before, after) = (before.data_type(), plan.schema.field(at));
            // Spark hashes all kinds of string alike, but not all widths of number.
            (before == after.data_type() || before.is_string()).then(|| after.name().clone())
        }),
        Step::Column(column) => {
            input.renamed(|name| (name != column.field().name()).then(|| name.to_owned()))
        }
        // Its shuffle's partitions were each sorted, but then coalesced.
        Step::LimitBy(..) => Partitioning { ordering: Vec::new(), is_sorted: false, ..input },
        Step::Map(_) | Step::Barrier(..) | Step::Pipe(_) => {
            Partitioning { count: input.count, ..Partitioning::default() }
        }
        Step::Limit(_) if input.is_sorted => Partitioning { keys: Vec::new(), count: None, ..input },
        Step::Exchange(exchange) => exchange.partitioning_after(&input),
        Step::Join(join) => Partitioning { count: join.partitions, ..Partitioning::default() },
        Step::Limit(_) | Step::Union => Partitioning::default(),
        Step::Scan(_) | Step::Filter(_) | Step::Persist(_) | Step::Checkpoint(_) => input,
    }
}
