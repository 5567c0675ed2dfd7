//! `count`, `min` and `max` by the server, for one token range or partition at a time.

use std::cmp::Ordering;
use std::sync::Arc;

use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::{Result, ScanAggregate, Value};
use scylla::cluster::metadata::{ColumnType, NativeType};
use scylla::response::PagingState;

use super::catalog::Layout;
use super::connection::{Cluster, Values, quoted};
use super::decode;
use super::pages::cells_of;
use super::restrictions::is_ordered;
use crate::files::background;

const AT_ONCE: usize = 4;

pub(super) struct Figure {
    pub(super) call: String,
    cql_type: ColumnType<'static>,
    /// How a value that takes the place of another compares to it. `None` for a count, which adds up.
    beyond: Option<Ordering>,
}

impl Figure {
    pub(super) fn of(aggregate: &ScanAggregate, layout: &Layout) -> Option<Self> {
        let count = |of: &str| Self {
            call: format!("count({of})"),
            cql_type: ColumnType::Native(NativeType::BigInt),
            beyond: None,
        };
        let Some(name) = aggregate.column() else { return Some(count("*")) };
        // A static column's value belongs to the partition, and a reader sees it in every row.
        let column = Some(&layout.columns[layout.position(name)?]).filter(|own| !own.is_static)?;
        let outermost = |function: &str, beyond| {
            let (call, cql_type) = (format!("{function}({})", quoted(name)), column.cql_type.clone());
            is_ordered(&cql_type).then_some(Self { call, cql_type, beyond: Some(beyond) })
        };
        match aggregate {
            ScanAggregate::Count(_) if matches!(column.cql_type, ColumnType::Native(_)) => {
                Some(count(&quoted(name)))
            }
            ScanAggregate::Min(_) => outermost("min", Ordering::Less),
            ScanAggregate::Max(_) => outermost("max", Ordering::Greater),
            _ => None,
        }
    }

    fn add(&self, total: &mut Value, cell: decode::Raw) -> Option<()> {
        let column = decode::column(&self.cql_type, &decode::arrow_type(&self.cql_type, None), &[cell]);
        match (&*total, Value::from_array(&column.ok()?, 0)?, self.beyond) {
            (Value::Int(sum), Value::Int(count), None) => *total = Value::Int(sum + count),
            (so_far, value, beyond) if *so_far == Value::Null || value.compare(so_far) == beyond => {
                *total = value
            }
            _ => {}
        }
        Some(())
    }
}

/// The figures over all of `statements`. `None` if one fails, as it does for a range that is too large to answer in
/// time. The rows are then read, which gives any other error.
pub(super) async fn totals(
    cluster: &Arc<Cluster>,
    figures: &[Figure],
    statements: Vec<(String, Values)>,
) -> Result<Option<Vec<Value>>> {
    let ask = |(select, values): (String, Values)| {
        let cluster = cluster.clone();
        background::start(async move {
            let statement = cluster.prepare(&select).await?;
            // Told the size of a page, the server goes through the rows in such steps, and gives one row.
            let answer = cluster.session.execute_single_page(&statement, values, PagingState::start()).await;
            answer
                .ok()
                .filter(|(_, next)| next.finished())
                .map(|(result, _)| cluster.rows_of(result))
                .transpose()
        })
    };
    let mut answers = stream::iter(statements).map(ask).buffer_unordered(AT_ONCE);
    let mut totals =
        Vec::from_iter(figures.iter().map(|figure| figure.beyond.map_or(Value::Int(0), |_| Value::Null)));
    while let Some(answer) = answers.try_next().await? {
        let Some(answer) = answer.filter(|page| page.rows_num() == 1) else { return Ok(None) };
        let mut cells = figures.iter().zip(&mut totals).zip(cells_of(&answer)?);
        if cells.try_for_each(|((figure, total), cell)| figure.add(total, cell)).is_none() {
            return Ok(None);
        }
    }
    Ok(Some(totals))
}
