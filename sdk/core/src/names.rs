//! Finding things by name, and naming the nearest one when that fails.

use crate::arrow::datatypes::Schema;
use crate::{Error, Result};

const MAX_NAMES_LISTED: usize = 20;
const MIN_SIMILARITY: f64 = 0.75;

/// The position of the column called `name`. The error names the nearest column.
///
/// ```
/// let schema = overhand_sdk::parse_schema("id BIGINT, price DOUBLE").unwrap();
/// let error = overhand_sdk::column_index(&schema, "prise").unwrap_err();
/// assert_eq!(error.hint(), Some("did you mean `price`?"));
/// ```
pub fn column_index(schema: &Schema, name: &str) -> Result<usize> {
    let names = schema.fields().iter().map(|field| field.name().as_str());
    let mut matches = names.clone().enumerate().filter(|(_, n)| *n == name);
    match (matches.next(), matches.next()) {
        (Some((index, _)), None) => Ok(index),
        (Some(_), Some(_)) => {
            Err(Error::invalid_argument(format!("more than one column is called `{name}`"))
                .with_hint("give the columns different names, or in a shuffle choose its keys by position"))
        }
        (None, _) => Err(unknown_name("column", name, names)),
    }
}

/// `position`, if `schema` has a column there.
pub fn column_at(schema: &Schema, position: usize) -> Result<usize> {
    let count = schema.fields().len();
    match position < count {
        true => Ok(position),
        false => Err(Error::invalid_argument(format!("there is no column at position {position}"))
            .with_hint(format!("positions count from 0, and the number of columns is {count}"))),
    }
}

/// The error for a `name` that is not among the `known` ones. It names the nearest.
pub fn unknown_name<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    let known: Vec<&str> = known.into_iter().collect();
    let wanted = name.to_lowercase();
    let nearest = known
        .iter()
        .map(|candidate| (similarity(&wanted, &candidate.to_lowercase()), candidate))
        .filter(|(score, _)| *score >= MIN_SIMILARITY)
        .max_by(|a, b| a.0.total_cmp(&b.0));
    let sorted =
        wanted.strip_suffix(" desc").and_then(|own| known.iter().find(|name| name.to_lowercase() == own));
    let hint = match nearest {
        _ if let Some(column) = sorted => format!("as a sort key, write `{column}:desc`"),
        Some((_, nearest)) => format!("did you mean `{nearest}`?"),
        None if known.is_empty() => format!("no {what}s are known here"),
        None if known.len() > MAX_NAMES_LISTED => format!(
            "the {what}s are {} and {} more",
            known[..MAX_NAMES_LISTED].join(", "),
            known.len() - MAX_NAMES_LISTED
        ),
        None => format!("the {what}s are {}", known.join(", ")),
    };
    Error::invalid_argument(format!("there is no {what} `{name}`")).with_hint(hint)
}

/// Whether `typed` differs from `meant` by no more than letter case, separators and one wrong letter.
pub fn is_slip_for(typed: &str, meant: &str) -> bool {
    let [a, b] = [typed, meant].map(|name| name.to_lowercase().replace(['_', '-', ' '], ""));
    let letters = |name: &str| name.replace(|own: char| own.is_ascii_digit(), "");
    // `line1` and `line2` are two names.
    a == b
        || (a.len().max(b.len()) >= 4
            && letters(&a) != letters(&b)
            && strsim::damerau_levenshtein(&a, &b) == 1)
}

/// Jaro-Winkler forgives a cut-off ending, and edit distance a missing prefix. Both are too harsh
/// on one slip in a short name.
fn similarity(a: &str, b: &str) -> f64 {
    let is_one_slip = a.len().max(b.len()) >= 3 && strsim::damerau_levenshtein(a, b) == 1;
    let least = if is_one_slip { MIN_SIMILARITY } else { 0.0 };
    strsim::jaro_winkler(a, b).max(strsim::normalized_damerau_levenshtein(a, b)).max(least)
}

/// A column's name as SQL spells it.
pub(crate) fn quoted(name: &str) -> String {
    let is_bare = name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    if is_bare { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}
