//! From rows to commands.

use std::num::NonZero;

use overhand_sdk::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use overhand_sdk::arrow::datatypes::{DataType, Field};
use overhand_sdk::{Error, Options, Result, WriteJob};
use redis::{Cmd, cmd};

use crate::columns::convert::decoded_type;
use crate::database::address::{choice, time_to_live};
use crate::database::cells::{cast, in_column};
use crate::database::modes::{key_of, null_in_key};
use crate::redis::connection::{Server, Subject};
use crate::redis::keys::KEY;
use crate::redis::pattern::Pattern;
use crate::redis::rows::{ID, TIMESTAMP, VALUE};
use crate::text::format::Formatter;
use crate::{FileFormat, Json};

pub(super) struct Row {
    pub(super) key: Vec<u8>,
    pub(super) commands: Vec<Cmd>,
}

enum Naming {
    /// The column `_key` has the whole key.
    Column(usize, Pattern),
    /// The values of these columns go between the pattern's pieces.
    Parts(Vec<usize>, Vec<Vec<u8>>),
    Stream(String),
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Hash,
    String,
    Json,
    Entry,
}

pub(super) struct Encoder {
    naming: Naming,
    shape: Shape,
    /// The columns that are written.
    values: Vec<usize>,
    ttl_millis: Option<u64>,
    max_length: Option<NonZero<u64>>,
}

fn naming(pattern: &Pattern, job: &WriteJob, options: &Options) -> Result<Naming> {
    let (key, whole) = (key_of(job, options)?, job.schema.index_of(KEY).ok());
    match (whole.filter(|at| key.is_empty() || key == [*at]), pattern.pieces()) {
        (Some(at), _) => Ok(Naming::Column(at, pattern.clone())),
        (None, _) if key.is_empty() => Err(Error::invalid_argument("the rows have no key")
            .with_hint("name the column that takes the place of the *, as in --mode upsert --key id, or have a column `_key`")),
        (None, Some(pieces)) if pieces.len() == key.len() + 1 && pieces[1..key.len()].iter().all(|own| !own.is_empty()) => {
            Ok(Naming::Parts(key, pieces))
        }
        _ => Err(Error::invalid_argument(format!("the pattern needs a * for each of the key's {} columns, and no other wildcard", key.len()))
            .with_hint("write it as in order:*:*, with something between the stars")),
    }
}

/// Each value as text that reads back as it, or as the bytes that it is.
fn texts(field: &Field, column: &ArrayRef) -> Result<Vec<Option<Vec<u8>>>> {
    let column = cast(column, &decoded_type(column.data_type()))?;
    if column.data_type().is_nested() {
        return Err(Error::unsupported("a field holds no nested value")
            .with_hint("write the rows as JSON strings, with the format json"));
    }
    if column.data_type().is_string()
        || (column.data_type().is_binary() && field.extension_type_name().is_none())
    {
        return Ok(cast(&column, &DataType::BinaryView)?
            .as_binary_view()
            .iter()
            .map(|value| value.map(<[u8]>::to_vec))
            .collect());
    }
    let (formatter, nulls) = (Formatter::new(field, &column)?, column.logical_nulls());
    let text = |row| {
        let mut text = String::new();
        nulls
            .as_ref()
            .is_none_or(|nulls| nulls.is_valid(row))
            .then(|| formatter.write(row, &mut text).map(|()| text.into_bytes()))
            .transpose()
    };
    (0..column.len()).map(text).collect()
}

impl Encoder {
    pub(super) fn new(server: &Server, job: &WriteJob) -> Result<Self> {
        let (options, fields) = (&server.options, job.schema.fields());
        let is_json = choice(options, "value_format", &[("text", false), ("json", true)])?;
        let but = |names: &[&str]| {
            Vec::from_iter((0..fields.len()).filter(|at| !names.contains(&fields[*at].name().as_str())))
        };
        let (naming, shape, values) = match &server.subject {
            Subject::Stream(key) => (Naming::Stream(key.clone()), Shape::Entry, but(&[ID, TIMESTAMP])),
            Subject::Keys(pattern) => {
                let (naming, mut values) = (naming(pattern, job, options)?, but(&[KEY]));
                let shape = choice(options, "type", &[("hash", Shape::Hash), ("string", Shape::String)])?;
                if let (Shape::String, false, Naming::Parts(key, _)) = (shape, is_json, &naming) {
                    values.retain(|at| !key.contains(at) || fields[*at].name() == VALUE);
                }
                (naming, if is_json { Shape::Json } else { shape }, values)
            }
        };
        let (ttl, max_length) = (time_to_live(options)?, options.parse("max_length")?);
        let refusal = match shape {
            _ if values.is_empty() => Some(("there are no columns to write, beside the key", "add one")),
            Shape::String if values.len() > 1 => {
                Some(("a string holds one column, beside the key", "write the rows with the format json"))
            }
            Shape::Entry if ttl.is_some() || is_json => {
                Some(("a stream takes neither `ttl` nor a format", "the option max_length trims it"))
            }
            Shape::Hash | Shape::String | Shape::Json if max_length.is_some() => {
                Some(("`max_length` is for a stream", "leave it out"))
            }
            _ => None,
        };
        refusal.map_or(Ok(()), |(why, hint)| Err(Error::invalid_argument(why).with_hint(hint)))?;
        let encoder =
            Self { naming, shape, values, ttl_millis: ttl.map(|own| own.as_millis() as u64), max_length };
        encoder.rows(&RecordBatch::new_empty(job.schema.clone())).map(|_| encoder)
    }

    pub(super) fn rows(&self, batch: &RecordBatch) -> Result<Vec<Row>> {
        let (fields, count) = (batch.schema_ref().fields(), batch.num_rows());
        let column = |at: &usize| {
            texts(&fields[*at], batch.column(*at)).map_err(|error| in_column(&fields[*at], error))
        };
        let key_columns = match &self.naming {
            Naming::Column(at, _) => std::slice::from_ref(at),
            Naming::Parts(key, _) => key,
            Naming::Stream(_) => &[],
        };
        let parts = key_columns.iter().map(column).collect::<Result<Vec<_>>>()?;
        let columns = match self.shape {
            Shape::Json => vec![json_lines(&batch.project(&self.values)?)?],
            _ => self.values.iter().map(column).collect::<Result<_>>()?,
        };
        let row = |row: usize| {
            let part = |(at, values): (&usize, &Vec<Option<Vec<u8>>>)| {
                values[row].clone().ok_or_else(|| null_in_key(fields[*at].name()))
            };
            let key = self.key(key_columns.iter().zip(&parts).map(part).collect::<Result<_>>()?)?;
            let values = self
                .values
                .iter()
                .zip(&columns)
                .map(|(at, column)| (fields[*at].name().as_str(), column[row].as_deref()));
            Ok(Row { commands: self.commands(&key, &Vec::from_iter(values))?, key })
        };
        (0..count).map(row).collect()
    }

    fn key(&self, mut parts: Vec<Vec<u8>>) -> Result<Vec<u8>> {
        match &self.naming {
            Naming::Stream(key) => Ok(key.as_bytes().to_vec()),
            Naming::Column(_, pattern) => match parts.pop().unwrap_or_default() {
                key if pattern.matches(&key) => Ok(key),
                key => Err(Error::invalid_data(format!(
                    "the key `{}` does not match the pattern",
                    key.escape_ascii()
                ))
                .with_hint("widen the pattern, or name other columns as the key")),
            },
            Naming::Parts(_, pieces) => {
                let mut key = pieces[0].clone();
                for (at, (part, after)) in parts.iter().zip(&pieces[1..]).enumerate() {
                    let start = key.len();
                    key.extend(part.iter().chain(after));
                    if at + 1 < parts.len() && memchr::memmem::find(&key[start..], after) != Some(part.len())
                    {
                        let why = format!(
                            "`{}` has the `{}` that parts a key, so two rows could get one",
                            part.escape_ascii(),
                            after.escape_ascii()
                        );
                        return Err(Error::invalid_data(why)
                            .with_hint("put something else between the pattern's stars"));
                    }
                }
                Ok(key)
            }
        }
    }

    fn commands(&self, key: &[u8], fields: &[(&str, Option<&[u8]>)]) -> Result<Vec<Cmd>> {
        let present = Vec::from_iter(fields.iter().filter_map(|(name, value)| Some((*name, (*value)?))));
        let Some((_, first)) = present.first() else {
            let error = Error::invalid_data(format!(
                "a row for `{}` has only nulls, and the server has no empty value",
                key.escape_ascii()
            ));
            return Err(error.with_hint("leave those rows out"));
        };
        let on_key = |name: &str| cmd(name).arg(key).take();
        Ok(match self.shape {
            Shape::Entry => vec![
                on_key("XADD")
                    .arg(self.max_length.map(|own| ("MAXLEN", "~", own.get())))
                    .arg("*")
                    .arg(present)
                    .take(),
            ],
            // With GET it fails on a key of another type, which it would replace otherwise.
            Shape::String | Shape::Json => {
                vec![on_key("SET").arg(*first).arg("GET").arg(self.ttl_millis.map(|own| ("PX", own))).take()]
            }
            Shape::Hash => {
                let nulls =
                    Vec::from_iter(fields.iter().filter(|(_, value)| value.is_none()).map(|(name, _)| *name));
                let mut commands = vec![on_key("HSET").arg(present).take()];
                commands.extend((!nulls.is_empty()).then(|| on_key("HDEL").arg(nulls).take()));
                commands.extend(self.ttl_millis.map(|millis| on_key("PEXPIRE").arg(millis).take()));
                // No reader may see half a row, and no failure leave one that never expires.
                if commands.len() > 1 {
                    [vec![cmd("MULTI")], commands, vec![cmd("EXEC")]].concat()
                } else {
                    commands
                }
            }
        })
    }
}

fn json_lines(batch: &RecordBatch) -> Result<Vec<Option<Vec<u8>>>> {
    let mut encoder = Json::lines().encoder(&Options::default(), batch.schema_ref())?;
    let lines = Vec::from_iter(
        encoder
            .encode(batch)?
            .split_inclusive(|byte| *byte == b'\n')
            .map(|line| Some(line.trim_ascii_end().to_vec())),
    );
    match lines.len() == batch.num_rows() {
        true => Ok(lines),
        // A column of JSON has a line break of its own.
        false => (0..batch.num_rows())
            .map(|row| Ok(Some(encoder.encode(&batch.slice(row, 1))?.trim_ascii_end().to_vec())))
            .collect(),
    }
}
