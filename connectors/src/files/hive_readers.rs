//! What other programs make of our partition folders. `tests/readers` holds these findings to those programs.

use std::collections::BTreeMap;

use super::hive::{NULL, fits, pairs};

/// What another reader gets wrong in the table that has `folders`, each a path such as `k=1/j=x/`.
pub(super) fn reader_warnings<'a>(folders: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut columns = BTreeMap::<&str, Column>::new();
    for name in folders.flat_map(|path| path.split('/')) {
        let Some(((stored, _), (column, value))) = name.split_once('=').zip(pairs(name).next()) else {
            continue;
        };
        let found =
            columns.entry(stored).or_insert_with(|| Column { name: column.into(), ..Column::default() });
        found.has_value |= value.is_some();
        found
            .faults
            .extend(value.and_then(|value| fault_of(&value)).filter(|fault| !found.faults.contains(fault)));
    }
    let mut warnings = Vec::new();
    for (stored, Column { name, has_value, faults }) in columns {
        if stored != name {
            let why = format!("DuckDB and Polars call it `{stored}`; to avoid that, give it a plainer name");
            warnings.push(format!("the partition column `{name}` is escaped in folder names, so {why}"));
        }
        let only_nulls = "has only nulls, so pyarrow cannot read the table until it has another value";
        let faults = faults.into_iter().chain((!has_value).then_some(only_nulls));
        warnings.extend(faults.map(|fault| format!("the partition column `{name}` {fault}")));
    }
    warnings
}

#[derive(Default)]
struct Column {
    name: String,
    has_value: bool,
    faults: Vec<&'static str>,
}

fn fault_of(value: &str) -> Option<&'static str> {
    let has_more_after =
        |pattern| fits(value, pattern).is_some_and(|rest| rest.starts_with(['.', 'Z', '+', '-']));
    Some(match value {
        "" => "has an empty value, so Spark cannot read the table; to avoid that, make it null or other text",
        NULL => "has the text that stands for null, so pyarrow and Polars read it as null",
        _ if has_more_after("0000-00-00T00:00:00") => {
            "has a timestamp with a zone or a fraction, so Spark reads it as text unless it is given a schema"
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::reader_warnings;

    #[test]
    fn each_fault_is_named_once_with_its_reader() {
        let of = |folders: &[&str]| reader_warnings(folders.iter().copied());
        let sound = ["", "k=a b/t=2024-01-02 03%3a04%3a05/", "k=__HIVE_DEFAULT_PARTITION__/t=2024-01-02/"];
        assert_eq!(of(&sound), [""; 0]);
        for (folder, words) in [
            ("k=/", "`k` has an empty value, so Spark"),
            ("%5Fyear=1/", "DuckDB and Polars call it `%5Fyear`"),
            ("k=%5F_HIVE_DEFAULT_PARTITION__/", "pyarrow and Polars"),
            ("k=__HIVE_DEFAULT_PARTITION__/", "only nulls, so pyarrow"),
            ("k=2024-01-02T03%3A04%3A05Z/", "Spark reads it as text"),
            ("k=2024-01-02 03%3a04%3a05.250/", "Spark reads it as text"),
        ] {
            let warnings = of(&[&format!("j=1/{folder}"), &format!("j=2/{folder}")]);
            assert!(warnings.len() == 1 && warnings[0].contains(words), "{warnings:?}");
        }
    }
}
