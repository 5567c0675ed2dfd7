//! Leaving out what no row refers to.
//!
//! Arrow writes views with all of their buffers, dictionaries with all of their values, and list views with all of
//! their items. Those still hold the rows that were filtered out.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, MutableArrayData, UInt64Array, make_array, new_empty_array,
};
use arrow::compute::{CastOptions, cast_with_options, concat};
use arrow::datatypes::{DataType, Field};
use arrow::row::{RowConverter, SortField};
use overhand_sdk::select::take;
use overhand_sdk::types::{children, map_children};
use overhand_sdk::{Error, Result, type_name};

const BYTES_PER_KEY: u64 = 64;
const WRITE_A_STREAM: &str = "write a stream, as .arrows, where dictionaries change";

/// What becomes of a dictionary array, given its field.
pub(super) type OnDictionary<'a> = &'a mut dyn FnMut(&Field, ArrayRef) -> Result<ArrayData>;

/// `column` with only the bytes of its own rows. Each dictionary in it goes to `on_dictionary`, depth first.
pub(super) fn compact(field: &Field, column: &ArrayRef, on_dictionary: OnDictionary) -> Result<ArrayRef> {
    let mut data = column.to_data();
    if !children(field.data_type()).is_empty() {
        let mut copy = MutableArrayData::new(vec![&data], false, data.len());
        copy.try_extend(0, 0, data.len())?;
        data = copy.freeze();
    }
    compact_leaves(field, data, on_dictionary).map(make_array)
}

/// As [`compact`], where each dictionary serves this one array.
pub(super) fn compact_alone(field: &Field, column: &ArrayRef) -> Result<ArrayRef> {
    compact(field, column, &mut |field, array| {
        let mut dictionary = Dictionary::default();
        dictionary.add(field, &array).and_then(|keys| dictionary.with_keys(field, keys))
    })
}

fn compact_leaves(field: &Field, data: ArrayData, on_dictionary: OnDictionary) -> Result<ArrayData> {
    let fields = children(data.data_type());
    match data.data_type() {
        DataType::Utf8View => Ok(make_array(data).as_string_view().gc().into_data()),
        DataType::BinaryView => Ok(make_array(data).as_binary_view().gc().into_data()),
        DataType::Dictionary(..) => on_dictionary(field, make_array(data)),
        _ if fields.is_empty() => Ok(data),
        data_type => {
            let within = fields.iter().zip(data.child_data());
            let within = within.map(|(field, child)| compact_leaves(field, child.clone(), on_dictionary));
            let within = within.collect::<Result<Vec<_>>>()?;
            let mut types = within.iter().map(ArrayData::data_type);
            let data_type = map_children(data_type, |field| {
                Arc::new(
                    field.as_ref().clone().with_data_type(types.next().unwrap_or(field.data_type()).clone()),
                )
            });
            Ok(data.into_builder().data_type(data_type).child_data(within).build()?)
        }
    }
}

/// The values that the rows of one field have used so far.
#[derive(Default)]
pub(super) struct Dictionary {
    pieces: Vec<ArrayRef>,
    /// Gives each value bytes to look it up by.
    converter: Option<RowConverter>,
    keys: HashMap<Box<[u8]>, u64>,
    /// What it holds, with the copies that writing it will take.
    pub(super) bytes: u64,
}

impl Dictionary {
    /// Takes in the values that `array` uses, and returns its keys into all values so far.
    pub(super) fn add(&mut self, field: &Field, array: &ArrayRef) -> Result<ArrayData> {
        let array = array.as_any_dictionary();
        let (keys, values) = (array.keys(), array.values());
        let refused =
            |why: &str| Error::unsupported(format!("`{}` {why}", field.name())).with_hint(WRITE_A_STREAM);
        // Ordered categories are part of the type, whether a row has them or not.
        if field.dict_is_ordered() == Some(true) {
            match self.pieces.first() {
                _ if values.is_empty() => {}
                Some(first) if first != values => return Err(refused("has ordered categories that change")),
                Some(_) => {}
                None => self.pieces.push(values.clone()),
            }
            return Ok(keys.to_data());
        }
        if values.is_empty() {
            return Ok(keys.to_data());
        }
        let old_keys = array.normalized_keys();
        let old_key = |row: usize| keys.is_valid(row).then(|| old_keys[row]);
        let mut used = Vec::from_iter((0..keys.len()).filter_map(old_key).map(|key| key as u64));
        used.sort_unstable();
        used.dedup();
        let candidates = take(values, &UInt64Array::from(used.clone()))?;
        let converter = match &mut self.converter {
            Some(converter) => converter,
            none => none.insert(RowConverter::new(vec![SortField::new(values.data_type().clone())])?),
        };
        let (mut fresh, mut new_keys) = (Vec::new(), Vec::new());
        for (row, old) in converter.convert_columns(&[candidates])?.iter().zip(&used) {
            let next = self.keys.len() as u64;
            let key = *self.keys.entry(row.as_ref().into()).or_insert(next);
            fresh.extend((key == next).then_some(*old));
            self.bytes += u64::from(key == next) * (4 * row.as_ref().len() as u64 + BYTES_PER_KEY);
            new_keys.push(key);
        }
        if !fresh.is_empty() {
            self.pieces.push(compact_values(&take(values, &UInt64Array::from(fresh))?)?);
        }
        let new_key = |row| Some(new_keys[used.binary_search(&(old_key(row)? as u64)).ok()?]);
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        cast_with_options(&UInt64Array::from_iter((0..keys.len()).map(new_key)), keys.data_type(), &strict)
            .map(|keys| keys.to_data())
            .map_err(|_| {
                refused(&format!(
                    "has more values than keys of type {} can count",
                    type_name(keys.data_type())
                ))
            })
    }

    /// The dictionary array that has `keys` into all values so far.
    pub(super) fn with_keys(&self, field: &Field, keys: ArrayData) -> Result<ArrayData> {
        let values = match (field.data_type(), &self.pieces[..]) {
            (DataType::Dictionary(_, values), []) => new_empty_array(values),
            (_, pieces) => compact_values(&concat(&Vec::from_iter(pieces.iter().map(AsRef::as_ref)))?)?,
        };
        Ok(keys
            .into_builder()
            .data_type(field.data_type().clone())
            .child_data(vec![values.to_data()])
            .build()?)
    }
}

fn compact_values(values: &ArrayRef) -> Result<ArrayRef> {
    compact_alone(&Field::new("values", values.data_type().clone(), true), values)
}
