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

/// More ranges would need too long a question, and a shorter walk is quick.
const MAX_EVEN_RANGES: u64 = 32;
const MIN_EVEN_ROWS: u64 = 50_000;

/// The values of the first columns of the key, or of some of them.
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

/// Up to `count` ascending bounds, about `rows` apart.
pub(super) async fn bounds(
    connection: &mut Connection,
    source: &Source,
    count: u64,
    rows: u64,
) -> Result<Vec<Bound>> {
    if count < MAX_EVEN_RANGES
        && rows >= MIN_EVEN_ROWS
        && let Some(bounds) = even(connection, source, count + 1).await?
    {
        return Ok(bounds);
    }
    walked(connection, source, count, rows).await
}

/// Equal steps of an integer key, if the server guesses about as many rows in each part of each. It reads no rows.
async fn even(connection: &mut Connection, source: &Source, ranges: u64) -> Result<Option<Vec<Bound>>> {
    // InnoDB never guesses over half of a table, so the parts must be well below that.
    const PARTS_OF_A_RANGE: usize = 4;
    let Some(column) = range_columns(source).first().copied().filter(|own| own.data_type.is_integer()) else {
        return Ok(None);
    };
    let (key, table, parts) = (&column.expression, &source.from, ranges as usize * PARTS_OF_A_RANGE);
    let ends = connection.first::<Row>(&format!("SELECT MIN({key}), MAX({key}) FROM {table}"), ()).await?;
    let end = |at: usize| ends.as_ref()?.get_opt::<i64, _>(at)?.ok().map(i128::from);
    let Some((least, greatest)) = end(0).zip(end(1)) else { return Ok(None) };
    let start = |part: usize| least + (greatest + 1 - least) * part as i128 / parts as i128;
    let select = |part| {
        format!("SELECT * FROM {table} WHERE {key} >= {} AND {key} < {}", start(part), start(part + 1))
    };
    let plan = explain(connection, &joined(0..parts, " UNION ALL ", select)).await?;
    let guesses = Vec::from_iter(plan.iter().map(|row| figure(row, "rows").unwrap_or(0.0)));
    let mean = guesses.iter().sum::<f64>() / parts as f64;
    let is_even = guesses.len() == parts && guesses.iter().all(|rows| (rows - mean).abs() < mean / 4.0);
    let bound = |range: usize| vec![Value::Int(start(range * PARTS_OF_A_RANGE) as i64)];
    Ok(is_even.then(|| (1..ranges as usize).map(bound).collect()))
}

/// The server walks its index from each bound to the next.
async fn walked(connection: &mut Connection, source: &Source, count: u64, rows: u64) -> Result<Vec<Bound>> {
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
    let plan = explain(connection, select).await?;
    let of_first = |name| figure(plan.first()?, name);
    let examined = of_first("rows").unwrap_or(0.0);
    Ok((examined as u64, (examined * of_first("filtered").unwrap_or(100.0) / 100.0).ceil() as u64))
}

async fn explain(connection: &mut Connection, select: &str) -> Result<Vec<Row>> {
    let (conn, server) = connection.parts()?;
    conn.query(format!("EXPLAIN FORMAT=TRADITIONAL {select}")).await.map_err(|error| server.failed(error))
}

fn figure(row: &Row, name: &str) -> Option<f64> {
    row.get_opt::<f64, _>(name)?.ok()
}
