//! A plan as text: its lineage, what each source is asked for, which shuffles run, and what is stored.

use std::collections::{HashMap, HashSet};

use bytesize::ByteSize;
use overhand_sdk::futures::FutureExt;
use overhand_sdk::futures::future::BoxFuture;
use overhand_sdk::{Estimate, Result, Support};
use overhand_shuffle_core::internal::choose_writer;
use overhand_shuffle_core::{Aggregate, ShuffleConfig};
use overhand_shuffle_storage::StorageUsage;
use overhand_shuffle_storage::internal::Digest;

use super::distribution::Exchange;
use super::properties::{PlanProperties, Planner};
use super::shuffle_identity;
use super::{Plan, Source, Step, Token, Top};
use crate::partitions::PlannedScan;
use crate::session::Session;

pub(crate) async fn explain(session: &Session, planner: &Planner, plan: &Plan) -> Result<String> {
    planner.properties(plan).await?;
    let mut text = Explanation {
        session,
        planner,
        lines: Vec::new(),
        seen: HashSet::new(),
        shuffles: HashMap::new(),
        tops: HashMap::new(),
    };
    text.add(plan, 0).await?;
    Ok(text.lines.join("\n"))
}

struct Explanation<'a> {
    session: &'a Session,
    planner: &'a Planner,
    lines: Vec<String>,
    seen: HashSet<Token>,
    /// The number of each distinct shuffle.
    shuffles: HashMap<Digest, usize>,
    /// The sorts of which only so many rows are wanted.
    tops: HashMap<Token, usize>,
}

impl Explanation<'_> {
    fn say(&mut self, indent: usize, step: String, details: Vec<String>) {
        self.lines.push(format!("{:indent$}{step}", ""));
        self.lines.extend(details.into_iter().map(|detail| format!("{:indent$}  {detail}", "")));
    }

    /// Steps come in the order in which they run. Those of a step's several inputs are indented before it.
    fn add<'b>(&'b mut self, plan: &'b Plan, indent: usize) -> BoxFuture<'b, Result<()>> {
        async move {
            let plan = &plan.current();
            if !self.seen.insert(plan.token) && !plan.inputs.is_empty() {
                self.say(indent, format!("As above, up to: {plan:?}"), Vec::new());
                return Ok(());
            }
            let inputs = self.planner.of_inputs(plan).await?;
            self.tops.extend(Top::of(plan).map(|top| (top.sort.token, top.rows)));
            match (&plan.step, &plan.inputs[..]) {
                (Step::Checkpoint(checkpoint), _) => self.add(&checkpoint.plan(), indent).await?,
                (_, [only]) => self.add(only, indent).await?,
                (_, several) => {
                    for (at, input) in several.iter().enumerate() {
                        self.say(indent, format!("Input {} of {}:", at + 1, several.len()), Vec::new());
                        self.add(input, indent + 4).await?;
                        if let Step::Join(join) = &plan.step {
                            let exchange = &join.exchanges(&inputs)[at];
                            let details = self.of_exchange(exchange, input, &inputs[at])?;
                            self.say(indent + 4, exchange.by.to_string(), details);
                        }
                    }
                }
            }
            let mut details = match (&plan.step, &self.planner.properties(plan).await?.scan) {
                (Step::Scan(source), Some(planned)) => of_scan(source, planned),
                (Step::Exchange(exchange), _)
                    if let Some(rows) = self.tops.get(&plan.token)
                        && plan.stored().is_none()
                        && !exchange.is_met_by(&inputs[0].partitioning) =>
                {
                    vec![format!("skipped: each task keeps its first {rows} rows"), of_ordering(exchange)]
                }
                (Step::Exchange(exchange), _) => self.of_exchange(exchange, &plan.inputs[0], &inputs[0])?,
                (Step::Join(join), _) => {
                    let (limit, mut lines) = (self.session.0.broadcast_limit, Vec::new());
                    lines.extend(join.broadcast_side(&inputs, limit).map(|side| {
                        let (small, large, limit) = (side as usize + 1, side.other() as usize + 1, ByteSize(limit as u64));
                        format!("broadcast: input {small}, if it fits in {limit}; input {large} is then not shuffled")
                    }));
                    lines
                }
                (Step::Persist(persistence), _) if persistence.is_ended() => {
                    vec!["stored: nothing, since it was unpersisted".into()]
                }
                (Step::Persist(persistence), _) => vec![of_usage(persistence.usage())],
                _ => Vec::new(),
            };
            if plan.stored().is_some() && !matches!(plan.step, Step::Persist(_)) {
                details.push("stored: by an earlier action, so the steps above do not run".into());
            }
            self.say(indent, format!("{plan:?}"), details);
            Ok(())
        }
        .boxed()
    }

    fn of_exchange(
        &mut self,
        exchange: &Exchange,
        input: &Plan,
        properties: &PlanProperties,
    ) -> Result<Vec<String>> {
        let (mut lines, next) = (Vec::new(), self.shuffles.len() + 1);
        let identity = shuffle_identity(properties.identity, exchange);
        if exchange.is_met_by(&properties.partitioning) {
            lines.push("skipped: the rows are in those partitions already".to_owned());
            if exchange.has_order_in(&properties.partitioning) {
                return Ok(lines);
            }
        } else if let Some(number) = self.shuffles.get(&identity) {
            return Ok(vec![format!("reuses: shuffle {number}")]);
        } else {
            self.shuffles.insert(identity, next);
            let dependency =
                exchange.dependency(&input.schema, self.session.0.serializer, properties.bytes)?;
            let (partitions, choice) =
                (dependency.partitioner.partitions(), choose_writer(&dependency, &ShuffleConfig::default())?);
            lines.push(format!("shuffle: {next}"));
            lines.push(match exchange.partitions {
                Some(parts) if parts < partitions => {
                    format!("partitions: {partitions}, coalesced into {parts}")
                }
                None if partitions > 1 => format!("partitions: {partitions}, coalesced by size"),
                _ => format!("partitions: {partitions}"),
            });
            lines.push(format!("writer: {} ({})", choice.kind, choice.reason));
            lines.push(format!("serializer: {}", dependency.serializer));
        }
        if let Some(aggregation) = &exchange.aggregation {
            let names: Vec<&str> = aggregation.aggregates().iter().map(Aggregate::name).collect();
            lines.push(format!(
                "combine: {}",
                if names.is_empty() { "distinct rows".into() } else { names.join(", ") }
            ));
        }
        lines.extend((!exchange.ordering.is_empty()).then(|| of_ordering(exchange)));
        Ok(lines)
    }
}

fn of_ordering(exchange: &Exchange) -> String {
    format!("sort: {}", Vec::from_iter(exchange.ordering.iter().map(ToString::to_string)).join(", "))
}

fn of_scan(source: &Source, PlannedScan { scan, plan, .. }: &PlannedScan) -> Vec<String> {
    let (request, all_columns) = (scan.request(), source.table.schema().fields().len());
    let names: Vec<&str> = request.schema.fields().iter().map(|field| field.name().as_str()).collect();
    let mut lines = vec![match names.len() == all_columns {
        true => format!("columns: all {all_columns}"),
        false => format!("columns: {} ({} of {all_columns})", names.join(", "), names.len()),
    }];
    for (filter, support) in scan.filters() {
        let how = match support {
            Support::Exact => "applied by the source",
            Support::Inexact => "pushed down to skip rows, then checked",
            Support::Unsupported => "applied after reading",
        };
        lines.push(format!("filter: {filter} ({how})"));
    }
    lines.extend(request.limit.map(|rows| format!("limit: {rows} (pushed down)")));
    lines.push(format!("splits: {}", plan.splits.len()));
    lines.extend(match plan.statistics.rows {
        Estimate::Exact(rows) => Some(format!("rows: {rows}")),
        Estimate::Estimated(rows) => Some(format!("rows: about {rows}")),
        Estimate::Unknown => None,
    });
    lines
}

fn of_usage(usage: StorageUsage) -> String {
    let places = [
        (usage.memory_bytes, "in memory"),
        (usage.disk_bytes, "on disk"),
        (usage.replica_bytes, "in replicas"),
    ];
    let used = places
        .iter()
        .filter(|(bytes, _)| *bytes > 0)
        .map(|(bytes, place)| format!(", {} {place}", ByteSize(*bytes)));
    match usage.partitions {
        0 => "stored: nothing yet".to_owned(),
        count => format!("stored: {count} partitions{}", used.collect::<String>()),
    }
}
