//! Building batches from rows of JSON. A row that fails is taken back whole.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiter::{Jiter, Peek};
use overhand_sdk::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use overhand_sdk::arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef};
use overhand_sdk::size::{BATCH_BYTES, BATCH_ROWS};
use overhand_sdk::types::{children, type_name_of};
use overhand_sdk::{Error, MemoryQuota, QuotaReservation, Result};

use super::fault::{Fault, Outcome, kind_of};
use super::leaves::leaf;
use super::nested::{Lists, Structs};
use super::quick::Scalar;
use super::reader::RowSink;
use super::settings::Settings;
use crate::columns::convert::{adapt_in_parts, decoded_field};
use crate::text::excerpt;
use crate::text::parse::Reading;

/// The values of one key, or the items of one list.
pub(super) trait Column: Send {
    /// Takes the value that starts with `peek`, which is not null. False if it is no value of the column's type.
    /// After that or a fault, the column must be truncated.
    fn push(&mut self, json: &mut Jiter, peek: Peek, room: &mut Room) -> Outcome<bool>;

    /// Takes a value without the parser. If it gives false, it has taken nothing.
    fn push_scalar(&mut self, _: Scalar) -> bool {
        false
    }

    fn as_structs(&mut self) -> Option<&mut Structs> {
        None
    }

    fn push_null(&mut self);

    fn push_nulls(&mut self, count: usize) {
        (0..count).for_each(|_| self.push_null());
    }

    fn truncate(&mut self, len: usize);

    /// The values so far, in the simplest layout that their type has.
    fn finish(&mut self) -> Result<ArrayRef>;
}

/// What a batch takes. As a struct of many fields, `{}` is far larger than its text.
pub(super) struct Room {
    bytes: u64,
    memory: QuotaReservation,
}

impl Room {
    #[inline]
    pub(super) fn take(&mut self, bytes: u64, index: usize) -> Outcome {
        self.bytes += bytes;
        // A vector doubles as it grows.
        let cure = "that is only as far as it was read: give far more --memory, or a schema with fewer keys, or with MAP or JSON";
        self.memory
            .grow_to(2 * self.bytes, "building the row")
            .map_err(|error| Fault::fatal(error.with_hint(cure), index))
    }
}

/// A column, with what its field allows.
pub(super) struct Slot {
    field: FieldRef,
    is_inferred: bool,
    /// What each value takes, beside its text and its items.
    pub(super) width: u64,
    pub(super) column: Box<dyn Column>,
}

impl Slot {
    #[inline]
    pub(super) fn push(&mut self, json: &mut Jiter, peek: Peek, room: &mut Room) -> Outcome {
        let start = json.current_index();
        if peek == Peek::Null {
            json.known_null()?;
            return self.push_missing(start);
        }
        if self.column.push(json, peek, room)? { Ok(()) } else { Err(self.misfit(json, peek, start)) }
    }

    pub(super) fn push_missing(&mut self, index: usize) -> Outcome {
        if !self.field.is_nullable() {
            return Err(Fault::new(
                Error::invalid_data("the value is missing").with_hint("take NOT NULL out of the schema"),
                index,
            ));
        }
        self.column.push_null();
        Ok(())
    }

    #[cold]
    fn misfit(&self, json: &mut Jiter, peek: Peek, start: usize) -> Box<Fault> {
        if json.current_index() == start
            && let Err(broken) = json.known_skip(peek)
        {
            return broken.into();
        }
        let (text, name) = (String::from_utf8_lossy(json.slice_to_current(start)), type_name_of(&self.field));
        let error = Error::invalid_data(format!(
            "`{}` is {}, and no value of type {name}",
            excerpt(&text),
            kind_of(peek)
        ));
        let is_dated = matches!(self.field.data_type(), DataType::Date32 | DataType::Timestamp(..));
        let cure = match peek {
            Peek::String if self.is_inferred && is_dated => {
                "the type comes from the first rows: set the option infer_rows=all, date_format or text_columns, or give a schema"
            }
            _ if self.is_inferred => {
                "the type comes from the first rows: set the option infer_rows=all, or give a schema"
            }
            Peek::String if is_dated => {
                "set the option date_format, as in %d/%m/%Y, or give the key a finer type or TEXT"
            }
            _ if is_dated && peek.is_num() => {
                "set the option epoch_unit to s, ms, us or ns, or give the key a finer type or BIGINT"
            }
            _ => "give the key a wider type, or TEXT or JSON, which take any value",
        };
        Fault::new(error.with_hint(cure), start)
    }

    pub(super) fn finish(&mut self) -> Result<(FieldRef, ArrayRef)> {
        let values = self.column.finish()?;
        let field = match values.data_type() == self.field.data_type() {
            true => self.field.clone(),
            false => Arc::new(self.field.as_ref().clone().with_data_type(values.data_type().clone())),
        };
        Ok((field, values))
    }
}

/// What a sample says of how to read values, by their paths, such as `user.tags[]`.
#[derive(Debug, Clone, Default)]
pub(super) struct Hints {
    pub(super) date_formats: HashMap<String, String>,
    /// Where it had nothing but nulls.
    pub(super) nulls: HashSet<String>,
}

pub(super) fn path_of_key(path: &str, key: &str) -> String {
    if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") }
}

pub(super) fn path_of_items(path: &str) -> String {
    format!("{path}[]")
}

/// How the rows of one table are read.
#[derive(Debug, Clone)]
pub(super) struct Decoding {
    pub(super) schema: SchemaRef,
    pub(super) is_inferred: bool,
    pub(super) settings: Settings,
    pub(super) hints: Hints,
}

impl Decoding {
    /// Builds the columns at `positions`, and gives batches of `wanted`, which may be fewer.
    pub(super) fn rows(&self, positions: &[usize], wanted: SchemaRef, memory: &MemoryQuota) -> Result<Rows> {
        let fields = self.schema.fields();
        let mut keys = Vec::from_iter(fields.iter().map(|field| (field.name().clone(), None)));
        for at in positions {
            let name = fields[*at].name();
            let slot = self.slot(&decoded_field(&fields[*at]), name);
            keys[*at].1 = Some(slot.map_err(|error| error.at(format_args!("column `{name}`")))?);
        }
        Ok(Rows {
            width: keys.iter().flat_map(|(_, slot)| slot).map(|slot| slot.width).sum(),
            // Another key could be lost only to one who wants them all.
            root: Structs::new(
                keys,
                self.is_inferred && positions.len() == fields.len(),
                self.settings.takes_last_key,
            ),
            room: Room { bytes: 0, memory: memory.reservation() },
            wanted,
        })
    }

    fn slot(&self, field: &FieldRef, path: &str) -> Result<Slot> {
        const BYTES_PER_VALUE: u64 = 8;
        let (within, mut width) = (children(field.data_type()), BYTES_PER_VALUE);
        let column: Box<dyn Column> = match (field.data_type(), &within[..]) {
            (DataType::Struct(_), fields) => {
                let key = |own: &FieldRef| {
                    Ok((own.name().clone(), Some(self.slot(own, &path_of_key(path, own.name()))?)))
                };
                let keys = fields.iter().map(key).collect::<Result<Vec<_>>>()?;
                width += keys.iter().flat_map(|(_, slot)| slot).map(|slot| slot.width).sum::<u64>();
                Box::new(Structs::new(keys, self.is_inferred, self.settings.takes_last_key))
            }
            (DataType::Map(..), [entry]) if let [_, value] = &children(entry.data_type())[..] => {
                Box::new(Lists::of_entries(self.slot(value, &path_of_items(path))?))
            }
            (DataType::FixedSizeList(_, size), [item]) => {
                Box::new(Lists::new(self.slot(item, &path_of_items(path))?, Some(*size as usize)))
            }
            (list, [item]) if !matches!(list, DataType::Union(..)) => {
                Box::new(Lists::new(self.slot(item, &path_of_items(path))?, None))
            }
            _ => {
                let usual = self.settings.usual_reading(self.is_inferred);
                let date_format = self.hints.date_formats.get(path).unwrap_or(&usual.date_format).clone();
                leaf(
                    field,
                    &Reading { date_format, ..usual },
                    self.is_inferred && self.hints.nulls.contains(path),
                )?
            }
        };
        Ok(Slot { field: field.clone(), is_inferred: self.is_inferred, width, column })
    }
}

pub(super) struct Rows {
    root: Structs,
    width: u64,
    room: Room,
    wanted: SchemaRef,
}

impl Rows {
    pub(super) fn push_empty(&mut self) -> Outcome {
        self.root.push_empty()
    }

    /// The rows so far. They are one batch, unless a dictionary's keys cannot count them.
    pub(super) fn finish(&mut self) -> Result<Vec<RecordBatch>> {
        let count = RecordBatchOptions::new().with_row_count(Some(self.len()));
        let (fields, columns, _): (Fields, _, _) = self.root.finish_struct()?.into_parts();
        self.room.bytes = 0;
        adapt_in_parts(
            &RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &count)?,
            &self.wanted,
        )
    }
}

impl RowSink for Rows {
    fn push_usual(&mut self, text: &[u8]) -> Option<usize> {
        let (rows, bytes) = (self.len(), self.room.bytes);
        let len = self.root.push_usual(text, &mut self.room);
        let len = len.filter(|len| self.room.take(self.width + *len as u64, 0).is_ok());
        if len.is_none() {
            self.root.truncate(rows);
            self.room.bytes = bytes;
        }
        len
    }

    fn push(&mut self, json: &mut Jiter) -> Outcome {
        let start = json.current_index();
        self.root.push(json, Peek::Object, &mut self.room)?;
        self.room.take(self.width + (json.current_index() - start) as u64, start)
    }

    fn len(&self) -> usize {
        self.root.len()
    }

    fn truncate(&mut self, len: usize) {
        self.root.truncate(len);
        self.room.bytes = self.room.bytes.min(if len == 0 { 0 } else { BATCH_BYTES as u64 });
    }

    fn is_full(&self) -> bool {
        self.len() >= BATCH_ROWS || (self.room.bytes >= BATCH_BYTES as u64 && self.len() > 0)
    }
}
