//! `count`, `min` and `max` by the server, where every value that they meet is of its column's own type.

use bson::{Bson, Document, RawDocument, doc};
use overhand_sdk::{Expr, ScanAggregate, Value};

use super::decode::{self, UnknownFields, unless_null};
use super::filters::{Queries, own_types};
use super::paths::Column;

/// Whether the server orders the column's values as the SDK does. Its NaN is the least number.
fn is_ordered(queries: &Queries, column: &Column) -> bool {
    match own_types(column) {
        ["string"] => queries.has_simple_collation,
        _ => !column.field.data_type().is_floating(),
    }
}

/// For each document, whether the column or a document around it has a value of another type.
fn oddities(column: &Column) -> impl Iterator<Item = Document> {
    (1..=column.path.len()).map(|depth| {
        let own = if depth == column.path.len() { own_types(column) } else { &["object"] };
        let allowed = [own, &["null", "missing"]].concat();
        doc! { "$not": { "$in": [{ "$type": format!("${}", column.path[..depth].join(".")) }, allowed] } }
    })
}

/// The stage that finds all of `aggregates`, and whether they are `inexact`.
pub(super) fn stage(queries: &Queries, aggregates: &[ScanAggregate], filters: &[Expr]) -> Option<Document> {
    let (mut group, mut odd) = (doc! { "_id": null }, Vec::new());
    for name in
        filters.iter().flat_map(Expr::columns).chain(aggregates.iter().filter_map(ScanAggregate::column))
    {
        let (column, _) = queries.column(name)?;
        if own_types(column).is_empty() || (own_types(column) == ["string"] && !queries.has_simple_collation)
        {
            return None;
        }
        odd.extend(oddities(column));
    }
    for (at, aggregate) in aggregates.iter().enumerate() {
        let ordered = |name| {
            queries
                .column(name)
                .filter(|(own, _)| is_ordered(queries, own))
                .map(|(_, path)| format!("${path}"))
        };
        let figure = match aggregate {
            ScanAggregate::CountRows => doc! { "$sum": 1_i64 },
            ScanAggregate::Count(name) => {
                doc! { "$sum": { "$toLong": { "$gt": [format!("${}", queries.column(name)?.1), null] } } }
            }
            ScanAggregate::Min(name) => doc! { "$min": ordered(name)? },
            ScanAggregate::Max(name) => doc! { "$max": ordered(name)? },
            _ => return None,
        };
        group.insert(format!("f{at}"), figure);
    }
    group.insert(
        "inexact",
        doc! { "$max": if odd.is_empty() { Bson::from(false) } else { doc! { "$or": odd }.into() } },
    );
    Some(doc! { "$group": group })
}

/// What that stage has found. It gives no document where it gets none.
pub(super) fn values(
    queries: &Queries,
    aggregates: &[ScanAggregate],
    found: Option<&RawDocument>,
) -> Option<Vec<Value>> {
    if found.is_some_and(|found| !found.get_bool("inexact").is_ok_and(|is_inexact| !is_inexact)) {
        return None;
    }
    let value = |(at, aggregate): (usize, &ScanAggregate)| {
        let figure = found.and_then(|found| found.get(format!("f{at}")).ok()?).and_then(unless_null);
        match aggregate {
            ScanAggregate::Min(name) | ScanAggregate::Max(name) => {
                let column = decode::column(&queries.column(name)?.0.field, &[figure], UnknownFields::Ignore);
                Value::from_array(&column.ok()?, 0)
            }
            _ => figure.map_or(Some(0), |own| own.as_i64().or(own.as_i32().map(i64::from))).map(Value::Int),
        }
    };
    aggregates.iter().enumerate().map(value).collect()
}
