//! Matching columns by name. As in Spark, `Amount` in one file is `amount` in another.

use std::collections::{HashMap, HashSet};

use overhand_sdk::arrow::datatypes::Fields;

pub(crate) fn names_of(fields: &Fields) -> Vec<&str> {
    fields.iter().map(|field| field.name().as_str()).collect()
}

/// For each of a `table`'s columns, its position in a `file`. Letter case counts only where either has both spellings.
pub(crate) fn positions_in(table: &[&str], file: &[&str]) -> Vec<Option<usize>> {
    if table == file {
        return (0..file.len()).map(Some).collect();
    }
    let mut exact: HashMap<&str, usize> = (0..file.len()).rev().map(|at| (file[at], at)).collect();
    let mut positions = Vec::from_iter(table.iter().map(|name| exact.remove(name)));
    if exact.is_empty() {
        return positions;
    }
    let unique = |names: &[&str]| {
        let mut folded = HashMap::<String, Option<usize>>::new();
        for (at, name) in names.iter().enumerate() {
            folded.entry(name.to_lowercase()).and_modify(|known| *known = None).or_insert(Some(at));
        }
        folded
    };
    let (in_file, left): (_, HashSet<usize>) = (unique(file), exact.into_values().collect());
    for (name, column) in unique(table) {
        if let Some((column, at)) =
            column.zip(in_file.get(&name).copied().flatten().filter(|at| left.contains(at)))
        {
            positions[column] = Some(at);
        }
    }
    positions
}

/// For each of a `file`'s columns, its position in a `table`.
pub(crate) fn positions_of(table: &[&str], file: &[&str]) -> Vec<Option<usize>> {
    let mut positions = vec![None; file.len()];
    for (column, at) in positions_in(table, file).into_iter().enumerate() {
        at.into_iter().for_each(|at| positions[at] = Some(column));
    }
    positions
}

pub(crate) fn other_spelling(file: &str, own: &str, known: &str) -> String {
    format!(
        "{file}: column `{own}` is read as the other files' `{known}`; to keep them apart, give a schema with both"
    )
}
