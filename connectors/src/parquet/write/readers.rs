//! The column types for which other programs refuse a whole file. `tests/readers` holds these findings to them.

use overhand_sdk::arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use overhand_sdk::types::ordered_columns;

/// One for each type, however many columns have it.
pub(in crate::parquet) fn reader_warnings(schema: &Schema) -> Vec<String> {
    let mut faults = Vec::<(&str, Vec<String>)>::new();
    for column in schema.fields() {
        let alone = Schema::new([column.clone()]);
        let Some(fault) = alone.flattened_fields().into_iter().find_map(fault_of) else { continue };
        let name = format!("`{}`", column.name());
        match faults.iter_mut().find(|(known, _)| *known == fault) {
            Some((_, names)) => names.push(name),
            None => faults.push((fault, vec![name])),
        }
    }
    let unordered = ordered_columns(schema).into_iter().map(|name| {
        format!("column `{name}` has ordered categories, and is written without their order; to keep it, write Arrow")
    });
    faults
        .iter()
        .map(|(fault, names)| format!("because of {}, {fault}", names.join(", ")))
        .chain(unordered)
        .collect()
}

fn fault_of(field: &Field) -> Option<&'static str> {
    let stored = match field.data_type() {
        DataType::Dictionary(_, values) => values,
        plain => plain,
    };
    Some(match stored {
        DataType::Timestamp(TimeUnit::Nanosecond, _) => {
            "Spark cannot read this output: it has no timestamps in nanoseconds; if that matters, cast the timestamps to TIMESTAMP(6), or to TIMESTAMPTZ(6) if they have a zone"
        }
        DataType::Time32(_) | DataType::Time64(_) => {
            "Spark cannot read this output: it has no time of day; if that matters, cast to TEXT"
        }
        DataType::Float16 => {
            "Spark cannot read this output: it has no half-precision floats; if that matters, cast to FLOAT"
        }
        DataType::Decimal256(39.., _) => {
            "Spark and Polars cannot read this output: their decimals have 38 digits; if that matters, cast to TEXT"
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_type_is_named_once_with_its_columns() {
        let of = |types: &[DataType]| {
            let fields = types.iter().zip('a'..).map(|(own, name)| Field::new(name, own.clone(), true));
            reader_warnings(&Schema::new(Vec::from_iter(fields)))
        };
        assert_eq!(
            of(&[DataType::Timestamp(TimeUnit::Microsecond, None), DataType::Decimal256(38, 2)]),
            [""; 0]
        );
        let nanoseconds = DataType::Timestamp(TimeUnit::Nanosecond, Some("UTC".into()));
        let warnings = of(&[
            DataType::new_list(nanoseconds.clone(), true),
            DataType::Decimal256(39, 0),
            DataType::Dictionary(DataType::Int8.into(), nanoseconds.into()),
        ]);
        assert_eq!(warnings.len(), 2, "{warnings:?}");
        assert!(warnings[0].starts_with("because of `a`, `c`, Spark cannot"), "{warnings:?}");
        assert!(warnings[1].starts_with("because of `b`, Spark and Polars cannot"), "{warnings:?}");
    }
}
