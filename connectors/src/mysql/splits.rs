//! Ranges of the primary key with about as many rows each, however its values are spread.

use mysql_async::Row;
use mysql_async::prelude::Queryable;
use overhand_sdk::arrow::datatypes::DataType;
use overhand_sdk::{Error, Result, Value};

use super::connection::{Connection, quoted};
use super::decode::{self, ZeroDates};
use super::filters::literal;
use super::source::{Column, Source};
use crate::database::joined;

/// The values of the first columns of the key, in one row.
pub(super) type Bound = Vec<Value>;

/// The first columns of the key, as far as their index is in the order in which they compare. An enum's is not.
pub(super) fn range_columns(source: &Source) -> Vec<&Column> {
    let is_ordered = |column: &&Column| match &column.data_type {
        DataType::Utf8 => column.character_set.is_some(),
        own => column.expression == quoted(&column.stored.name_str()) && !own.is_floating(),
    };
    source.key().iter().map(|at| &source.columns[*at]).take_while(is_ordered).collect()
}

/// The test for rows from `bound` on, or for those before it. It is spelled out, since the server would use no
/// index for a comparison of tuples.
pub(super) fn test(columns: &[&Column], bound: &[Value], is_lower: bool) -> Result<String> {
    let (beyond, at_last) = if is_lower { (">", ">=") } else { ("<", "<") };
    let mut test = None;
    for (column, value) in columns.iter().zip(bound).rev() {
        let foreign = || Error::invalid_argument("this split is another table's");
        let (name, value) = (&column.expression, literal(value, column).ok_or_else(foreign)?);
        test = Some(match test {
            None => format!("{name} {at_last} {value}"),
            Some(rest) => format!("({name} {beyond} {value} OR ({name} = {value} AND {rest}))"),
        });
    }
    Ok(test.unwrap_or_else(|| is_lower.to_string()))
}

/// Up to `count` ascending bounds, `rows` apart. The server walks its index from each to the next.
pub(super) async fn bounds(
    connection: &mut Connection,
    source: &Source,
    count: u64,
    rows: u64,
) -> Result<Vec<Bound>> {
    let (columns, mut bounds) = (range_columns(source), Vec::<Bound>::new());
    let names = joined(&columns, ", ", |column| column.expression.clone());
    while !columns.is_empty() && (bounds.len() as u64) < count {
        let start = test(&columns, bounds.last().map_or(&[], Vec::as_slice), true)?;
        let walk = format!(
            "SELECT {names} FROM {} WHERE {start} ORDER BY {names} LIMIT 1 OFFSET {rows}",
            source.from
        );
        let Some(row) = connection.first::<Row>(&walk, ()).await? else { break };
        let value = |(at, column): (usize, &&Column)| {
            let array =
                decode::column(&column.data_type, [row.as_ref(at)].into_iter(), ZeroDates::Fail).ok()?;
            Value::from_array(&array, 0).filter(|value| literal(value, column).is_some())
        };
        // The last range takes the rest, if a value cannot be spelled or has more rows than one step.
        match columns.iter().enumerate().map(value).collect::<Option<Bound>>() {
            Some(bound) if bounds.last() != Some(&bound) => bounds.push(bound),
            _ => break,
        }
    }
    Ok(bounds)
}

/// The server's guess at how many rows `select` looks at, and at how many of them it gives.
pub(super) async fn estimate(connection: &mut Connection, select: &str) -> Result<(u64, u64)> {
    let (conn, server) = connection.parts()?;
    let plan: Option<Row> = conn
        .query_first(format!("EXPLAIN FORMAT=TRADITIONAL {select}"))
        .await
        .map_err(|error| server.failed(error))?;
    let figure = |name: &str| plan.as_ref()?.get_opt::<f64, _>(name)?.ok();
    let examined = figure("rows").unwrap_or(0.0);
    Ok((examined as u64, (examined * figure("filtered").unwrap_or(100.0) / 100.0).ceil() as u64))
}
