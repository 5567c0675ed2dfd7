//! Columns of single values. A number reaches its type as digits.

use std::sync::Arc;

use jiter::{Jiter, Peek};
use overhand_sdk::Result;
use overhand_sdk::arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, NullArray, NullBufferBuilder, PrimitiveArray, StringArray,
};
use overhand_sdk::arrow::buffer::OffsetBuffer;
use overhand_sdk::arrow::datatypes::{ArrowNativeType, ArrowPrimitiveType, DataType, Field};
use overhand_sdk::types::{is_json, is_uuid};

use super::fault::Outcome;
use super::quick::Scalar;
use super::rows::{Column, Room};
use crate::text::parse::{FromParsers, Reading, parsers_for};
use crate::text::quick::integer;
use crate::text::spelling::{parse_boolean, parse_bytes};

/// For a field that is not nested. An inferred text column takes only strings if it `was_null` all through the sample.
pub(super) fn leaf(field: &Field, reading: &Reading, was_null: bool) -> Result<Box<dyn Column>> {
    let bytes = |spelling| {
        Box::new(Bytes { spelling, values: Vec::new(), ends: vec![0], valid: NullBufferBuilder::new(0) })
    };
    Ok(match field.data_type() {
        DataType::Null => Box::new(Nulls(0)),
        DataType::Boolean => Box::new(Booleans { takes_text: !reading.is_inferred, values: Vec::new() }),
        _ if is_json(field) => bytes(Spelling::Json),
        text if text.is_string() && was_null => bytes(Spelling::String),
        text if text.is_string() && reading.is_inferred => bytes(Spelling::Scalar),
        text if text.is_string() => bytes(Spelling::Anything),
        DataType::FixedSizeBinary(size) => {
            bytes(Spelling::Hex { size: Some(*size as usize), may_be_uuid: is_uuid(field) })
        }
        binary if binary.is_binary() => bytes(Spelling::Hex { size: None, may_be_uuid: false }),
        other => parsers_for::<Unfinished>(other, reading)?.0(reading),
    })
}

struct Nulls(usize);

impl Column for Nulls {
    fn push(&mut self, _: &mut Jiter, _: Peek, _: &mut Room) -> Outcome<bool> {
        Ok(false)
    }

    fn push_null(&mut self) {
        self.0 += 1;
    }

    fn truncate(&mut self, len: usize) {
        self.0 = len;
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        Ok(Arc::new(NullArray::new(std::mem::take(&mut self.0))))
    }
}

struct Booleans {
    takes_text: bool,
    values: Vec<Option<bool>>,
}

impl Column for Booleans {
    fn push(&mut self, json: &mut Jiter, peek: Peek, _: &mut Room) -> Outcome<bool> {
        let value = match peek {
            Peek::True | Peek::False => Some(json.known_bool(peek)?),
            Peek::String if self.takes_text => parse_boolean(json.known_str()?),
            _ => None,
        };
        self.values.push(value);
        Ok(value.is_some())
    }

    fn push_null(&mut self) {
        self.values.push(None);
    }

    fn truncate(&mut self, len: usize) {
        self.values.truncate(len);
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        Ok(Arc::new(BooleanArray::from(std::mem::take(&mut self.values))))
    }
}

struct Unfinished(Box<MakeColumn>);

type MakeColumn = dyn FnOnce(&Reading) -> Box<dyn Column>;

impl FromParsers for Unfinished {
    fn of<T: ArrowPrimitiveType>(
        data_type: &DataType,
        quick: impl Fn(&[u8]) -> Option<T::Native> + Send + Sync + 'static,
        parse: impl Fn(&str) -> Option<T::Native> + Send + Sync + 'static,
    ) -> Self {
        let data_type = data_type.clone();
        Self(Box::new(move |reading| {
            let (is_numeric, valid) = (data_type.is_numeric(), NullBufferBuilder::new(0));
            let takes_text = !is_numeric || !reading.is_inferred;
            Box::new(Primitives::<T, _, _> {
                units_per_count: reading.units_per_count(&data_type),
                data_type,
                is_numeric,
                takes_text,
                quick,
                parse,
                values: Vec::new(),
                valid,
            })
        }))
    }
}

struct Primitives<T: ArrowPrimitiveType, Q, P> {
    data_type: DataType,
    is_numeric: bool,
    takes_text: bool,
    units_per_count: Option<i64>,
    quick: Q,
    parse: P,
    values: Vec<T::Native>,
    valid: NullBufferBuilder,
}

impl<T, Q, P> Column for Primitives<T, Q, P>
where
    T: ArrowPrimitiveType,
    Q: Fn(&[u8]) -> Option<T::Native> + Send,
    P: Fn(&str) -> Option<T::Native> + Send,
{
    fn push(&mut self, json: &mut Jiter, peek: Peek, _: &mut Room) -> Outcome<bool> {
        let value = if peek.is_num() {
            let digits = json.known_number_bytes(peek)?;
            match self.is_numeric {
                true => (self.quick)(digits).or_else(|| (self.parse)(str::from_utf8(digits).ok()?)),
                false => (self.parse)(&format!("@{}", digits.escape_ascii())),
            }
        } else if peek == Peek::String && self.takes_text {
            let text = json.known_str()?;
            (self.quick)(text.as_bytes()).or_else(|| (self.parse)(text).filter(|_| !text.starts_with('@')))
        } else {
            None
        };
        self.values.push(value.unwrap_or_default());
        self.valid.append_non_null();
        Ok(value.is_some())
    }

    fn push_scalar(&mut self, scalar: Scalar) -> bool {
        let value = match scalar {
            Scalar::Number(digits) if self.is_numeric => (self.quick)(digits),
            Scalar::Number(digits) if let Some(units) = self.units_per_count => integer(digits)
                .and_then(|count| T::Native::from_usize(count.checked_mul(units)?.try_into().ok()?)),
            Scalar::String(text, _) if self.takes_text => (self.quick)(text),
            _ => None,
        };
        value.map(|value| (self.values.push(value), self.valid.append_non_null())).is_some()
    }

    fn push_null(&mut self) {
        self.values.push(T::Native::default());
        self.valid.append_null();
    }

    fn truncate(&mut self, len: usize) {
        self.values.truncate(len);
        self.valid.truncate(len);
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        let values = take_with_room(&mut self.values);
        Ok(Arc::new(
            PrimitiveArray::<T>::try_new(values.into(), self.valid.finish())?
                .with_data_type(self.data_type.clone()),
        ))
    }
}

/// The next batch is likely to be as large.
fn take_with_room<T>(values: &mut Vec<T>) -> Vec<T> {
    const MAX_ROOM: usize = 1 << 20;
    std::mem::replace(values, Vec::with_capacity((values.len() + values.len() / 16).min(MAX_ROOM)))
}

/// Which values a column of text or bytes takes.
#[derive(Clone, Copy, PartialEq)]
enum Spelling {
    String,
    /// Numbers, `true` and `false` too, as they are written.
    Scalar,
    /// Objects and arrays too.
    Anything,
    /// Anything as it is written, so a string keeps its quotes.
    Json,
    Hex {
        size: Option<usize>,
        may_be_uuid: bool,
    },
}

struct Bytes {
    spelling: Spelling,
    values: Vec<u8>,
    ends: Vec<i32>,
    valid: NullBufferBuilder,
}

impl Column for Bytes {
    fn push(&mut self, json: &mut Jiter, peek: Peek, _: &mut Room) -> Outcome<bool> {
        let before = self.values.len();
        match (self.spelling, peek) {
            (Spelling::String | Spelling::Scalar | Spelling::Anything, Peek::String) => {
                self.values.extend_from_slice(json.known_str()?.as_bytes());
            }
            (Spelling::Hex { size, may_be_uuid }, Peek::String) => {
                let text = json.known_str()?;
                let parsed = parse_bytes(text, may_be_uuid, &mut self.values);
                if parsed.is_none() || size.is_some_and(|size| size != self.values.len() - before) {
                    return Ok(false);
                }
            }
            (Spelling::String | Spelling::Hex { .. }, _) | (Spelling::Scalar, Peek::Object | Peek::Array) => {
                return Ok(false);
            }
            _ => {
                let start = json.current_index();
                json.known_skip(peek)?;
                // Skipping does not look at what a string holds.
                let Ok(text) = simdutf8::basic::from_utf8(json.slice_to_current(start)) else {
                    return Ok(false);
                };
                self.values.extend_from_slice(text.as_bytes());
            }
        }
        self.valid.append_non_null();
        Ok(i32::try_from(self.values.len()).map(|end| self.ends.push(end)).is_ok())
    }

    fn push_scalar(&mut self, scalar: Scalar) -> bool {
        let (Spelling::String | Spelling::Scalar | Spelling::Anything, Scalar::String(text, is_ascii)) =
            (self.spelling, scalar)
        else {
            return false;
        };
        let end = i32::try_from(self.values.len() + text.len());
        let Some(end) = end.ok().filter(|_| is_ascii || simdutf8::basic::from_utf8(text).is_ok()) else {
            return false;
        };
        self.values.extend_from_slice(text);
        self.ends.push(end);
        self.valid.append_non_null();
        true
    }

    fn push_null(&mut self) {
        self.ends.push(self.values.len() as i32);
        self.valid.append_null();
    }

    fn truncate(&mut self, len: usize) {
        self.ends.truncate(len + 1);
        self.values.truncate(self.ends[self.ends.len() - 1] as usize);
        self.valid.truncate(len);
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        let (ends, values) = (
            OffsetBuffer::new(take_with_room(&mut self.ends).into()),
            take_with_room(&mut self.values).into(),
        );
        self.ends.push(0);
        Ok(match self.spelling {
            Spelling::Hex { .. } => Arc::new(BinaryArray::try_new(ends, values, self.valid.finish())?),
            _ => Arc::new(StringArray::try_new(ends, values, self.valid.finish())?),
        })
    }
}
