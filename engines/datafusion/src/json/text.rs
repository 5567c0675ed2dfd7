//! JSON text, and paths into it. A value keeps its own spelling, so no number is rounded.

use datafusion::common::Result;
use jiter::Jiter;
use overhand_sdk::Error;

use crate::error::to_engine;

const SHOWN_CHARACTERS: usize = 40;

/// One value's text, which has been checked to its end.
#[derive(Clone, Copy)]
pub(super) struct Json<'a>(&'a str);

pub(super) enum Step {
    Key(String),
    /// From 0, or from the end if it is negative.
    Position(i64),
}

impl<'a> Json<'a> {
    pub(super) fn parse(text: &'a str) -> Result<Self> {
        let mut reader = Jiter::new(text.as_bytes());
        reader.next_skip().and_then(|()| reader.finish()).map_err(|why| {
            let start = String::from_iter(text.chars().take(SHOWN_CHARACTERS));
            let error = Error::invalid_data(format!("the text that starts with {start:?} is no JSON: {why}"));
            to_engine(error.with_hint("to pass over such rows, write CASE WHEN json_valid(j) THEN j END"))
        })?;
        Ok(Self(text.trim_ascii()))
    }

    pub(super) fn as_str(self) -> &'a str {
        self.0
    }

    /// A string's content, `None` for a null, and any other value as it is written.
    pub(super) fn to_text(self) -> Option<String> {
        let mut reader = Jiter::new(self.0.as_bytes());
        (self.0 != "null").then(|| reader.next_str().unwrap_or(self.0).to_owned())
    }

    /// Of a key that stands twice, the first value.
    pub(super) fn at(self, step: &Step) -> Option<Self> {
        match step {
            Step::Key(wanted) => {
                self.members()?.into_iter().find_map(|(key, value)| (key == *wanted).then_some(value))
            }
            Step::Position(position) => {
                let elements = self.elements()?;
                let start = if *position < 0 { elements.len() as i64 } else { 0 };
                elements.get(usize::try_from(start + position).ok()?).copied()
            }
        }
    }

    /// `None` unless it is an object.
    pub(super) fn members(self) -> Option<Vec<(String, Self)>> {
        let (mut reader, mut members) = (Jiter::new(self.0.as_bytes()), Vec::new());
        let mut next = reader.next_object().ok()?.map(str::to_owned);
        while let Some(key) = next {
            members.push((key, self.next_value(&mut reader)?));
            next = reader.next_key().ok()?.map(str::to_owned);
        }
        Some(members)
    }

    /// `None` unless it is an array.
    pub(super) fn elements(self) -> Option<Vec<Self>> {
        let (mut reader, mut elements) = (Jiter::new(self.0.as_bytes()), Vec::new());
        let mut next = reader.next_array().ok()?;
        while next.is_some() {
            elements.push(self.next_value(&mut reader)?);
            next = reader.array_step().ok()?;
        }
        Some(elements)
    }

    fn next_value(self, reader: &mut Jiter) -> Option<Self> {
        let start = reader.current_index();
        reader.next_skip().ok()?;
        self.0.get(start..reader.current_index()).map(|value| Self(value.trim_ascii()))
    }
}

/// A path such as `$.a."b c"[0]`. Text that does not start with `$` is one key.
pub(super) fn parse_path(written: &str) -> Result<Vec<Step>> {
    let unreadable = |rest: &str| {
        let error = Error::invalid_argument(format!("cannot read the JSON path {written:?} at {rest:?}"));
        to_engine(error.with_hint(
            "write it as $.a.\"b c\"[0]. For all of an array, use unnest(json_elements(j, '$.a'))",
        ))
    };
    let mut rest = match written.strip_prefix('$') {
        Some(rest) => rest,
        // PostgreSQL takes it for a key, and DuckDB for a JSON Pointer.
        None if written.starts_with('/') => return Err(unreadable(written)),
        None => return Ok(vec![Step::Key(written.to_owned())]),
    };
    let mut steps = Vec::new();
    while !rest.is_empty() {
        let (step, after) = first_step(rest).ok_or_else(|| unreadable(rest))?;
        steps.push(step);
        rest = after;
    }
    Ok(steps)
}

fn first_step(path: &str) -> Option<(Step, &str)> {
    if let Some(rest) = path.strip_prefix('[') {
        let (position, after) = rest.split_once(']')?;
        return Some((Step::Position(position.parse().ok()?), after));
    }
    let rest = path.strip_prefix('.')?;
    if rest.starts_with('"') {
        let mut reader = Jiter::new(rest.as_bytes());
        let key = reader.next_str().ok()?.to_owned();
        return Some((Step::Key(key), rest.get(reader.current_index()..)?));
    }
    let (key, after) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
    (!["", "*", "**"].contains(&key)).then(|| (Step::Key(key.to_owned()), after))
}
