//! A plan as text: what the source is asked for, and which writer each shuffle gets.

use overhand_sdk::{Estimate, Result, Support};

use super::Session;
use super::plan::{Action, Exchange, Plan};
use crate::manager::choose_writer;
use crate::{ShuffleConfig, ShuffleDependency};

pub(super) async fn explain(session: &Session, plan: &Plan) -> Result<String> {
    let scan = plan.source.scan()?;
    let (planned, request) = (scan.plan().await?, scan.request());
    let names: Vec<&str> = request.schema.fields().iter().map(|field| field.name().as_str()).collect();
    let all_columns = plan.source.table.schema().fields().len();
    let mut lines = vec![format!("Scan {}", plan.source.name)];
    lines.push(match names.len() == all_columns {
        true => format!("  columns: all {all_columns}"),
        false => format!("  columns: {} ({} of {all_columns})", names.join(", "), names.len()),
    });
    for (filter, support) in scan.filters() {
        let how = match support {
            Support::Exact => "applied by the source",
            Support::Inexact => "pushed down to skip rows, then checked",
            Support::Unsupported => "applied after reading",
        };
        lines.push(format!("  filter: {filter} ({how})"));
    }
    lines.extend(request.limit.map(|rows| format!("  limit: {rows} (pushed down)")));
    lines.push(format!("  splits: {}", planned.splits.len()));
    lines.extend(match planned.statistics.rows {
        Estimate::Exact(rows) => Some(format!("  rows: {rows}")),
        Estimate::Estimated(rows) => Some(format!("  rows: about {rows}")),
        Estimate::Unknown => None,
    });
    let (mut schema, mut bytes) = (scan.schema(), planned.statistics.bytes.value().copied());
    for step in &plan.steps {
        lines.push(format!("{:?}", step.action));
        match &step.action {
            Action::Exchange(exchange) => {
                describe(exchange, &exchange.dependency(&schema, session.0.serializer, bytes)?, &mut lines)?;
                bytes = bytes.filter(|_| exchange.aggregation.is_none());
            }
            Action::Limit(_) => bytes = None,
            _ => {}
        }
        schema = step.schema.clone();
    }
    Ok(lines.join("\n"))
}

fn describe(exchange: &Exchange, dependency: &ShuffleDependency, lines: &mut Vec<String>) -> Result<()> {
    let partitions = dependency.partitioner.partitions();
    lines.push(match exchange.partitions {
        Some(parts) if parts < partitions => format!("  partitions: {partitions}, joined into {parts}"),
        None if partitions > 1 => format!("  partitions: {partitions}, joined by size"),
        _ => format!("  partitions: {partitions}"),
    });
    let choice = choose_writer(dependency, &ShuffleConfig::default())?;
    lines.push(format!("  writer: {} ({})", choice.kind, choice.reason));
    lines.push(format!("  serializer: {}", dependency.serializer));
    if let Some(aggregation) = &exchange.aggregation {
        let names: Vec<&str> = aggregation.aggregates().iter().map(crate::Aggregate::name).collect();
        lines.push(format!(
            "  combine: {}",
            if names.is_empty() { "distinct rows".into() } else { names.join(", ") }
        ));
    }
    if !exchange.ordering.is_empty() {
        let keys: Vec<String> = exchange.ordering.iter().map(ToString::to_string).collect();
        lines.push(format!("  sort: {}", keys.join(", ")));
    }
    Ok(())
}
