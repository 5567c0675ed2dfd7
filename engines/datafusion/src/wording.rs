//! DataFusion's messages in the words of someone who writes SQL: no syntax trees, and `TEXT` for `Utf8`.

use datafusion::arrow::datatypes::DataType;
use datafusion::error::DataFusionError;
use overhand_sdk::{Error, ErrorKind, type_name};

/// How a message that holds a syntax tree starts, what it means, and the cure.
const TREES: [(&str, &str, &str); 5] = [
    (
        "Dot access not supported",
        "a dot follows a call, or a word that SQL reserves, such as user",
        "put such a word in double quotes, as in e.\"user\".city; give a call a name in a subquery",
    ),
    ("Physical plan does not support logical expression InSubquery", SUBQUERY, JOIN),
    ("Physical plan does not support logical expression Exists", SUBQUERY, JOIN),
    ("Physical plan does not support logical expression ScalarSubquery", SUBQUERY, JOIN),
    ("Physical plan does not support logical expression OuterReferenceColumn", SUBQUERY, JOIN),
];
const SUBQUERY: &str = "this subquery cannot run where it stands";
const JOIN: &str = "IN, EXISTS, ANY and ALL work in WHERE and HAVING, and see the columns of the query just around them. \
                    Otherwise use a join";

pub(crate) fn in_plain_words(kind: ErrorKind, error: &DataFusionError) -> Error {
    let text = match error.find_root() {
        DataFusionError::Plan(text) | DataFusionError::Execution(text) => text.clone(),
        DataFusionError::NotImplemented(text) => {
            match TREES.iter().find(|(start, ..)| text.starts_with(start)) {
                Some((_, message, hint)) => return Error::new(kind, *message).with_hint(*hint),
                None => error.find_root().to_string(),
            }
        }
        DataFusionError::ArrowError(cause, _) => cause.to_string(),
        _ => error.to_string(),
    };
    let text = text.split(DataFusionError::BACK_TRACE_SEP).next().unwrap_or_default();
    // A function that checks its own arguments has said what it wants.
    let own_words = text.split_once("user-defined coercion failed with: ").and_then(|(_, rest)| {
        Some(rest.trim_start_matches("Error during planning: ").split_once(". No function matches")?.0)
    });
    let text = own_words.unwrap_or(text);
    // Before this it lists why each signature failed, and takes that for a fault of its own.
    let text = text.find("No function matches").map_or(text, |start| &text[start..]);
    if text.starts_with("Invalid function 'window'") {
        return Error::new(kind, "there is no function `window`").with_hint(
            "write tumble(time, size) or hop(time, size, slide), as in tumble(t, INTERVAL '1 minute')",
        );
    }
    let error = Error::new(kind, with_sql_types(text).replace('\t', "  "));
    match text.contains("Timestamp(ns") && text.contains("exceeds the representable") {
        true => error.with_hint(
            "nanoseconds reach only from 1677 to 2262: CAST each date and time there to TIMESTAMP(6)",
        ),
        false => error,
    }
}

/// Arrow's names for types become SQL's, unless they are quoted or part of a longer name.
fn with_sql_types(text: &str) -> String {
    let is_part_of_name = |c: char| c.is_alphanumeric() || "_.\"`'".contains(c);
    let (mut out, mut rest) = (String::new(), text);
    while let Some(first) = rest.chars().next() {
        let may_start = first.is_ascii_uppercase() && !out.ends_with(is_part_of_name);
        let (name, length) =
            may_start.then(|| type_at(rest)).flatten().unwrap_or((first.into(), first.len_utf8()));
        out += &name;
        rest = &rest[length..];
    }
    out
}

/// SQL's name for the type that `text` starts with, and the length of Arrow's. A literal, as `Int64(1)`, is its value.
fn type_at(text: &str) -> Option<(String, usize)> {
    const MAX_LENGTH: usize = 2_000;
    let word = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len());
    let mut depth = 0;
    let closes = |c: char| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth == 0
    };
    let end = match text[word..].starts_with('(') {
        true => word + text[word..].chars().take(MAX_LENGTH).collect::<String>().find(closes)? + 1,
        false => word,
    };
    let parsed = |text: &str| text.parse::<DataType>().ok().filter(|own| !own.is_null());
    match parsed(&text[..end]) {
        Some(data_type) => Some((type_name(&data_type), end)),
        None => {
            parsed(&text[..word]).filter(|_| end > word).map(|_| (text[word + 1..end - 1].to_owned(), end))
        }
    }
}
