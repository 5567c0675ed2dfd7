//! Columns of objects and arrays.

use std::collections::HashMap;
use std::sync::Arc;

use jiter::{Jiter, Peek};
use overhand_sdk::arrow::array::{
    ArrayRef, ListArray, MapArray, NullBufferBuilder, StringBuilder, StructArray,
};
use overhand_sdk::arrow::buffer::OffsetBuffer;
use overhand_sdk::arrow::datatypes::Field;
use overhand_sdk::{Error, Result};

use super::fault::{Fault, Outcome};
use super::quick::{Lead, after_spaces, scalar};
use super::rows::{Column, Room, Slot};

/// Objects with known keys. A row is one too.
pub(super) struct Structs {
    keys: Vec<Key>,
    positions: HashMap<String, usize>,
    /// How many of the keys are built.
    built: usize,
    /// Whether a key that the schema lacks is an error, unless its value is null.
    refuses_others: bool,
    takes_last_key: bool,
    /// How many of the latest objects are null, and not yet in the keys' slots. Events of one kind lack the objects
    /// of all other kinds, so nulls come in long runs.
    nulls_owed: usize,
    valid: NullBufferBuilder,
}

struct Key {
    name: String,
    lead: Option<Lead>,
    /// `None` for one that is only skipped.
    slot: Option<Slot>,
    /// How many values the slot has.
    len: usize,
}

impl Structs {
    pub(super) fn new(keys: Vec<(String, Option<Slot>)>, refuses_others: bool, takes_last_key: bool) -> Self {
        Self {
            positions: keys.iter().map(|(name, _)| name.clone()).zip(0..).collect(),
            built: keys.iter().filter(|(_, slot)| slot.is_some()).count(),
            keys: keys
                .into_iter()
                .map(|(name, slot)| Key { lead: Lead::of(&name), name, slot, len: 0 })
                .collect(),
            refuses_others,
            takes_last_key,
            nulls_owed: 0,
            valid: NullBufferBuilder::new(0),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.valid.len()
    }

    /// Keys mostly come in the schema's order, so `likely` is tried first.
    #[inline]
    fn position_of(&self, name: &str, likely: usize) -> Result<usize, Option<String>> {
        match self.keys.get(likely) {
            Some(key) if key.name == name => Ok(likely),
            _ => {
                self.positions.get(name).copied().ok_or_else(|| self.refuses_others.then(|| name.to_owned()))
            }
        }
    }

    #[inline]
    fn push_nulls_owed(&mut self) {
        if self.nulls_owed > 0 {
            let count = std::mem::take(&mut self.nulls_owed);
            for key in &mut self.keys {
                key.slot.iter_mut().for_each(|slot| slot.column.push_nulls(count));
                key.len += count;
            }
        }
    }

    /// Gives a null to each key that the latest object lacked.
    fn fill_up(&mut self, index: usize) -> Outcome {
        let len = self.len();
        for key in self.keys.iter_mut().filter(|key| key.len == len) {
            if let Some(slot) = &mut key.slot {
                key.len += 1;
                slot.push_missing(index).map_err(|fault| fault.in_key(&key.name))?;
            }
        }
        Ok(())
    }

    /// As [`Column::push`] for the object that `text` starts with, but only what is unusual goes to the parser. It gives
    /// the object's length, or `None` in place of any fault.
    pub(super) fn push_usual(&mut self, text: &[u8], room: &mut Room) -> Option<usize> {
        let (len, mut filled, mut likely) = (self.len(), 0, 0);
        let mut rest = text.strip_prefix(b"{")?;
        self.push_nulls_owed();
        loop {
            rest = after_spaces(rest);
            let expected = self.keys.get(likely).and_then(|key| key.lead.as_ref()?.strip(rest));
            let (found, value) =
                expected.map_or_else(|| self.other_key(rest), |value| Some((Some(likely), value)))?;
            let (value, mut slot) = (after_spaces(value), None);
            if let Some(at) = found {
                let key = &mut self.keys[at];
                if key.len > len {
                    return None;
                }
                (likely, slot) = (at + 1, key.slot.as_mut());
                if slot.is_some() {
                    (key.len, filled) = (len + 1, filled + 1);
                }
            }
            rest = match scalar(value) {
                Some((own, after)) if slot.as_mut().is_none_or(|slot| slot.column.push_scalar(own)) => after,
                _ => after_parsing(value, slot, room)?,
            };
            match after_spaces(rest) {
                [b',', next @ ..] => rest = next,
                [b'}', after @ ..] => {
                    if filled < self.built {
                        self.fill_up(0).ok()?;
                    }
                    self.valid.append_non_null();
                    return Some(text.len() - after.len());
                }
                _ => return None,
            }
        }
    }

    /// The position of the key that `text` starts with, if the schema has it, and what follows its colon.
    fn other_key<'a>(&self, text: &'a [u8]) -> Option<(Option<usize>, &'a [u8])> {
        let mut json = Jiter::new(text);
        let found = self.positions.get(json.next_str().ok()?).copied();
        let value = after_spaces(&text[json.current_index()..]).strip_prefix(b":")?;
        (found.is_some() || !self.refuses_others).then_some((found, value))
    }

    /// Adds a row of nulls.
    pub(super) fn push_empty(&mut self) -> Outcome {
        self.push_nulls_owed();
        self.fill_up(0).map(|()| self.valid.append_non_null())
    }

    pub(super) fn finish_struct(&mut self) -> Result<StructArray> {
        self.push_nulls_owed();
        let (len, mut fields, mut columns) = (self.len(), Vec::new(), Vec::new());
        for key in &mut self.keys {
            if let Some(slot) = &mut key.slot {
                let (field, column) = slot.finish()?;
                fields.push(field);
                columns.push(column);
            }
            key.len = 0;
        }
        Ok(StructArray::try_new_with_length(fields.into(), columns, self.valid.finish(), len)?)
    }
}

impl Column for Structs {
    #[inline]
    fn push(&mut self, json: &mut Jiter, peek: Peek, room: &mut Room) -> Outcome<bool> {
        if peek != Peek::Object {
            return Ok(false);
        }
        self.push_nulls_owed();
        let (len, mut filled, mut likely) = (self.len(), 0, 0);
        let mut next = json.known_object()?.map(|name| self.position_of(name, likely));
        while let Some(found) = next {
            match found.map(|at| (at, &mut self.keys[at])) {
                Ok((at, Key { name, slot: Some(slot), len: own, .. })) => {
                    if *own > len && !self.takes_last_key {
                        return Err(repeated_key(json.current_index()).in_key(name));
                    } else if *own > len {
                        slot.column.truncate(len);
                    } else {
                        (*own, filled) = (len + 1, filled + 1);
                    }
                    let peek = json.peek()?;
                    slot.push(json, peek, room).map_err(|fault| fault.in_key(name))?;
                    likely = at + 1;
                }
                Ok((at, key)) => {
                    json.next_skip().map_err(|error| Box::<Fault>::from(error).in_key(&key.name))?;
                    likely = at + 1;
                }
                Err(Some(name)) if json.peek()? != Peek::Null => {
                    return Err(unsampled_key(json.current_index()).in_key(&name));
                }
                Err(_) => json.next_skip()?,
            }
            next = json.next_key()?.map(|name| self.position_of(name, likely));
        }
        if filled < self.built {
            self.fill_up(json.current_index())?;
        }
        self.valid.append_non_null();
        Ok(true)
    }

    fn as_structs(&mut self) -> Option<&mut Structs> {
        Some(self)
    }

    fn push_null(&mut self) {
        self.nulls_owed += 1;
        self.valid.append_null();
    }

    fn truncate(&mut self, len: usize) {
        self.push_nulls_owed();
        for key in &mut self.keys {
            key.slot.iter_mut().for_each(|slot| slot.column.truncate(len));
            key.len = len;
        }
        self.valid.truncate(len);
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        Ok(Arc::new(self.finish_struct()?))
    }
}

/// Gives `slot` the value that `text` starts with, or skips it.
fn after_parsing<'a>(text: &'a [u8], mut slot: Option<&mut Slot>, room: &mut Room) -> Option<&'a [u8]> {
    if text.strip_prefix(b"{").is_some_and(|within| after_spaces(within).starts_with(b"\""))
        && let Some(structs) = slot.as_mut().and_then(|slot| slot.column.as_structs())
    {
        return structs.push_usual(text, room).map(|len| &text[len..]);
    }
    let mut json = Jiter::new(text).with_allow_inf_nan();
    let peek = json.peek().ok()?;
    match slot {
        Some(slot) => slot.push(&mut json, peek, room).ok()?,
        None => json.known_skip(peek).ok()?,
    }
    Some(&text[json.current_index()..])
}

fn repeated_key(index: usize) -> Box<Fault> {
    let error = Error::invalid_data("the object has this key twice");
    Fault::new(error.with_hint("set the option duplicate_keys=last to keep the later value"), index)
}

fn unsampled_key(index: usize) -> Box<Fault> {
    let error = Error::invalid_data("the rows that gave the table its schema lack this key");
    Fault::new(
        error.with_hint("set the options infer_rows=all and sample_folders=all, or give a schema"),
        index,
    )
}

/// Arrays, or objects whose keys are data.
pub(super) struct Lists {
    items: Slot,
    /// Of a map, in which each item has one.
    keys: Option<Vec<String>>,
    /// How many items each list must have.
    size: Option<usize>,
    ends: Vec<i32>,
    valid: NullBufferBuilder,
}

impl Lists {
    pub(super) fn new(items: Slot, size: Option<usize>) -> Self {
        Self { items, keys: None, size, ends: vec![0], valid: NullBufferBuilder::new(0) }
    }

    pub(super) fn of_entries(values: Slot) -> Self {
        Self { keys: Some(Vec::new()), ..Self::new(values, None) }
    }

    fn end(&self) -> usize {
        self.ends[self.ends.len() - 1] as usize
    }
}

impl Column for Lists {
    fn push(&mut self, json: &mut Jiter, peek: Peek, room: &mut Room) -> Outcome<bool> {
        let mut count = 0;
        match (&mut self.keys, peek) {
            (None, Peek::Array) => {
                let mut next = json.known_array()?;
                while let Some(peek) = next {
                    room.take(self.items.width, json.current_index())?;
                    self.items.push(json, peek, room).map_err(|fault| fault.in_item(count))?;
                    (next, count) = (json.array_step()?, count + 1);
                }
            }
            (Some(keys), Peek::Object) => {
                let mut next = json.known_object()?.map(String::from);
                while let Some(key) = next {
                    room.take(self.items.width + 2 * size_of::<String>() as u64, json.current_index())?;
                    let peek = json.peek()?;
                    self.items.push(json, peek, room).map_err(|fault| fault.in_key(&key))?;
                    keys.push(key);
                    (next, count) = (json.next_key()?.map(String::from), count + 1);
                }
            }
            _ => return Ok(false),
        }
        self.valid.append_non_null();
        Ok(self.size.is_none_or(|size| size == count)
            && i32::try_from(self.end() + count).map(|end| self.ends.push(end)).is_ok())
    }

    fn push_null(&mut self) {
        self.ends.push(self.end() as i32);
        self.valid.append_null();
    }

    fn truncate(&mut self, len: usize) {
        self.ends.truncate(len + 1);
        let end = self.end();
        self.items.column.truncate(end);
        self.keys.iter_mut().for_each(|keys| keys.truncate(end));
        self.valid.truncate(len);
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        let (ends, nulls) =
            (OffsetBuffer::new(std::mem::replace(&mut self.ends, vec![0]).into()), self.valid.finish());
        let (item, items) = self.items.finish()?;
        let Some(keys) = &mut self.keys else {
            return Ok(Arc::new(ListArray::try_new(item, ends, items, nulls)?));
        };
        let mut texts = StringBuilder::new();
        keys.drain(..).for_each(|key| texts.append_value(key));
        let keys: ArrayRef = Arc::new(texts.finish());
        let fields = vec![Field::new("key", keys.data_type().clone(), false).into(), item];
        let entries = StructArray::try_new(fields.clone().into(), vec![keys, items], None)?;
        Ok(Arc::new(MapArray::try_new(
            Field::new_struct("entries", fields, false).into(),
            ends,
            entries,
            nulls,
            false,
        )?))
    }
}
