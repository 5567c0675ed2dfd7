//! From text fields to Arrow columns.

use std::sync::Arc;

use overhand_sdk::Result;
use overhand_sdk::arrow::array::{
    ArrayRef, BinaryBuilder, BooleanArray, NullBufferBuilder, PrimitiveArray, StringArray, new_null_array,
};
use overhand_sdk::arrow::buffer::{NullBuffer, OffsetBuffer};
use overhand_sdk::arrow::compute::cast;
use overhand_sdk::arrow::datatypes::{ArrowPrimitiveType, DataType, Field};
use overhand_sdk::types::is_uuid;

use super::rows::{Cell, Cells};
use crate::text::parse::{FromParsers, Reading, parsers_for};
use crate::text::spelling::{is_null_spelling, parse_boolean, parse_bytes};

/// Makes a column of cells. It adds the rows that are no values of its type to the list, and leaves them null.
pub(super) type Converter = Box<dyn Fn(Cells, &mut Vec<usize>) -> Result<ArrayRef> + Send + Sync>;

/// For a field with no dictionary or runs. Its bytes are spelled in hex if `is_hex`.
pub(super) fn converter(field: &Field, reading: &Reading, is_hex: bool) -> Result<Converter> {
    let data_type = field.data_type().clone();
    Ok(match data_type {
        DataType::Null => Box::new(|cells, misfits| {
            parse_all::<()>(cells, misfits, |_| None, |_| None);
            Ok(new_null_array(&DataType::Null, cells.len))
        }),
        DataType::Boolean => Box::new(|cells, misfits| {
            let (values, nulls) = parse_all(cells, misfits, |_| None, parse_boolean);
            Ok(Arc::new(BooleanArray::new(values.into(), nulls)))
        }),
        DataType::FixedSizeBinary(_) => bytes(data_type, is_uuid(field)),
        _ if data_type.is_binary() && is_hex => bytes(data_type, false),
        _ if data_type.is_string() || data_type.is_binary() => {
            Box::new(move |cells, _| Ok(cast(&texts(cells)?, &data_type)?))
        }
        _ => parsers_for(&data_type, reading)?,
    })
}

impl FromParsers for Converter {
    fn of<T: ArrowPrimitiveType>(
        data_type: &DataType,
        quick: impl Fn(&[u8]) -> Option<T::Native> + Send + Sync + 'static,
        parse: impl Fn(&str) -> Option<T::Native> + Send + Sync + 'static,
    ) -> Self {
        let data_type = data_type.clone();
        Box::new(move |cells, misfits| {
            let (values, nulls) = parse_all(cells, misfits, &quick, &parse);
            Ok(Arc::new(
                PrimitiveArray::<T>::try_new(values.into(), nulls)?.with_data_type(data_type.clone()),
            ))
        })
    }
}

fn bytes(data_type: DataType, may_be_uuid: bool) -> Converter {
    let size = if let DataType::FixedSizeBinary(size) = data_type { Some(size as usize) } else { None };
    Box::new(move |cells, misfits| {
        let (mut all, mut value) = (BinaryBuilder::new(), Vec::new());
        for row in 0..cells.len {
            let (cell, text) = (cells.get(row), cells.get(row).text().unwrap_or_default());
            value.clear();
            let parsed = parse_bytes(&text, may_be_uuid, &mut value);
            let fits = cell != Cell::Null && parsed.is_some() && size.is_none_or(|size| size == value.len());
            misfits.extend((!fits && !is_null_spelling(&text)).then_some(row));
            all.append_option(fits.then_some(&value));
        }
        Ok(cast(&all.finish(), &data_type)?)
    })
}

fn parse_all<V: Default>(
    cells: Cells,
    misfits: &mut Vec<usize>,
    quick: impl Fn(&[u8]) -> Option<V>,
    parse: impl Fn(&str) -> Option<V>,
) -> (Vec<V>, Option<NullBuffer>) {
    let (mut valid, are_literal) = (NullBufferBuilder::new(cells.len), cells.are_literal());
    let mut with_care = |row: usize| {
        let text = cells.get(row).text();
        let text = text.as_deref().map_or("", str::trim_ascii);
        let value = if text.is_empty() { None } else { quick(text.as_bytes()).or_else(|| parse(text)) };
        if value.is_none() {
            misfits.extend((!is_null_spelling(text)).then_some(row));
            valid.append_n_non_nulls(row - valid.len());
            valid.append_null();
        }
        value.unwrap_or_default()
    };
    let value =
        |row| are_literal.then(|| quick(cells.raw(row).0)).flatten().unwrap_or_else(|| with_care(row));
    let values = (0..cells.len).map(value).collect();
    valid.append_n_non_nulls(cells.len - valid.len());
    (values, valid.finish())
}

fn texts(cells: Cells) -> Result<StringArray> {
    /// A field up to this long is copied as this many bytes, which needs no branch on its length.
    const STRIDE: usize = 48;
    let room: usize = (0..cells.len).map(|row| cells.raw(row).0.len()).sum();
    let (mut bytes, mut offsets, mut end) = (vec![0; room + STRIDE], vec![0; cells.len + 1], 0);
    let (mut valid, are_literal) = (NullBufferBuilder::new(cells.len), cells.are_literal());
    for (row, offset) in offsets[1..].iter_mut().enumerate() {
        let (raw, tail) = cells.raw(row);
        match tail.first_chunk::<STRIDE>() {
            Some(stride) if are_literal && (1..=STRIDE).contains(&raw.len()) && !cells.is_quoted(raw) => {
                bytes[end..end + STRIDE].copy_from_slice(stride);
                end += raw.len();
            }
            _ => match cells.get(row).bytes() {
                Some(value) => {
                    bytes[end..end + value.len()].copy_from_slice(&value);
                    end += value.len();
                }
                None => {
                    valid.append_n_non_nulls(row - valid.len());
                    valid.append_null();
                }
            },
        }
        *offset = end as i32;
    }
    bytes.truncate(end);
    valid.append_n_non_nulls(cells.len - valid.len());
    Ok(StringArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), valid.finish())?)
}
