//! Holding what a plan says of its rows to the rows themselves.

use std::cmp::Ordering;

use super::fault;
use super::rows::Rows;
use crate::arrow::array::{Array, RecordBatch};
use crate::{Estimate, Result, Scan, ScanAggregate, SortKey, Statistics, Value, column_index};

fn values_of(rows: &RecordBatch, column: &str) -> Result<Vec<Option<Value>>> {
    let values = rows.column(column_index(rows.schema_ref(), column)?);
    Ok((0..values.len()).map(|row| Value::from_array(values, row)).collect())
}

pub(super) fn check_statistics(claimed: &Statistics, rows: &RecordBatch) -> Result<()> {
    let check_count = |what: &str, claimed: Estimate<u64>, found: usize| match claimed {
        Estimate::Exact(claimed) if claimed != found as u64 => {
            Err(fault(format!("the statistics say exactly {claimed} {what}, but there are {found}")))
        }
        _ => Ok(()),
    };
    check_count("rows", claimed.rows, rows.num_rows())?;
    for (name, figures) in &claimed.columns {
        let nulls = rows.column(column_index(rows.schema_ref(), name)?).logical_null_count();
        check_count(&format!("nulls in `{name}`"), figures.nulls, nulls)?;
        let values: Vec<Value> = values_of(rows, name)?.into_iter().flatten().collect();
        for (what, claimed, beyond) in
            [("min", &figures.min, Ordering::Less), ("max", &figures.max, Ordering::Greater)]
        {
            let Some(bound) = claimed.value() else { continue };
            let find = |order| values.iter().find(|value| value.compare(bound) == Some(order));
            let problem = match find(beyond) {
                Some(value) => format!("there is the value {value}"),
                None if matches!(claimed, Estimate::Exact(_)) && find(Ordering::Equal).is_none() => {
                    "no row has that value, so it is not exact".to_owned()
                }
                None => continue,
            };
            return Err(fault(format!("the statistics give `{name}` the {what} {bound}, but {problem}")));
        }
    }
    Ok(())
}

/// Asks for the count, and for the figures of one column: which one follows from the rows.
pub(super) async fn check_aggregates(scan: &Scan, rows: &RecordBatch) -> Result<()> {
    let mut asked = vec![(ScanAggregate::CountRows, Some(Value::Int(rows.num_rows() as i64)))];
    if let Some(at) = rows.num_rows().checked_rem(rows.num_columns()) {
        let name = rows.schema_ref().field(at).name();
        let count = rows.num_rows() - rows.column(at).logical_null_count();
        let values: Option<Vec<Value>> = values_of(rows, name)?.into_iter().collect();
        let outermost = |beyond| {
            let outer = |a: Value, b: &Value| {
                if a == Value::Null || b.compare(&a) == Some(beyond) { b.clone() } else { a }
            };
            Some(values.as_ref()?.iter().fold(Value::Null, outer))
        };
        asked.push((ScanAggregate::Count(name.clone()), Some(Value::Int(count as i64))));
        asked.push((ScanAggregate::Min(name.clone()), outermost(Ordering::Less)));
        asked.push((ScanAggregate::Max(name.clone()), outermost(Ordering::Greater)));
    }
    for (aggregate, expected) in asked {
        let answer = scan.aggregate(std::slice::from_ref(&aggregate)).await?.and_then(|mut all| all.pop());
        if let Some((answer, expected)) = answer.zip(expected)
            && answer != expected
            && answer.compare(&expected) != Some(Ordering::Equal)
        {
            return Err(fault(format!("it answers {aggregate:?} with {answer}, but that is {expected}")));
        }
    }
    Ok(())
}

pub(super) fn check_ordering(keys: &[SortKey], rows: &RecordBatch) -> Result<()> {
    let columns: Vec<_> = keys.iter().map(|key| values_of(rows, &key.column)).collect::<Result<_>>()?;
    for row in 1..rows.num_rows() {
        for (key, values) in keys.iter().zip(&columns) {
            let (Some(before), Some(after)) = (&values[row - 1], &values[row]) else { break };
            let (order, is_reversed) = match before.compare(after) {
                Some(order) => (order, key.descending),
                None => ((*after == Value::Null).cmp(&(*before == Value::Null)), !key.nulls_first),
            };
            match if is_reversed { order.reverse() } else { order } {
                Ordering::Less => break,
                Ordering::Equal => {}
                Ordering::Greater => {
                    return Err(fault(format!(
                        "the plan claims the order `{key}`, but {before} comes before {after}"
                    )));
                }
            }
        }
    }
    Ok(())
}

pub(super) fn check_partitioning(columns: &[String], splits: &[RecordBatch]) -> Result<()> {
    let mut seen = Rows::default();
    for rows in splits.iter().filter(|_| !columns.is_empty()) {
        let keys: Vec<_> =
            columns.iter().map(|name| column_index(rows.schema_ref(), name)).collect::<Result<_>>()?;
        if let Some(key) = seen.absorb(Rows::of([&rows.project(&keys)?])?) {
            let columns = columns.join(", ");
            return Err(fault(format!(
                "the plan claims to be partitioned by {columns}, but {key} is in two splits"
            )));
        }
    }
    Ok(())
}
