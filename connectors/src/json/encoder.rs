//! Writing JSON. Arrow spells the plain values. It would turn some others into null, or into the text of an error.

use std::sync::LazyLock;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StructArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Float64Type, SchemaRef};
use arrow::json::writer::{EncoderOptions, make_encoder};
use bytes::Bytes;
use jiter::Jiter;
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::types::{check_nesting, children, is_json, is_uuid, map_fields};
use overhand_sdk::{Error, Result, type_name};

use crate::columns::convert::{adapt, decoded_schema};
use crate::columns::merge::{item_of, refuse_repeated_names};
use crate::text::format::Formatter;
use crate::{FileEncoder, StoredFile, Upload};

const ARRAY_START: &[u8] = b"[\n";
const BETWEEN_ROWS: &[u8] = b",\n";
const ARRAY_END: &[u8] = b"\n]\n";
const EMPTY_ARRAY: &[u8] = b"[]\n";

pub(super) struct JsonEncoder {
    /// With no dictionaries or runs, and one kind of list.
    schema: SchemaRef,
    writes_array: bool,
    has_rows: bool,
}

impl JsonEncoder {
    pub(super) fn new(schema: &SchemaRef, writes_array: bool) -> Result<Self> {
        check_nesting(schema).and_then(|()| refuse_repeated_names(schema.fields()))?;
        let schema = decoded_schema(schema);
        if let Some(field) = schema.fields().iter().find(|field| !is_writable(field.data_type())) {
            let message =
                format!("JSON cannot hold `{}`, of type {}", field.name(), type_name(field.data_type()));
            return Err(Error::unsupported(message).with_hint("leave that column out, or write Arrow"));
        }
        let schema = map_fields(&schema, &mut |field| match item_of(field.data_type()).cloned() {
            Some(item) => field.with_data_type(DataType::List(item)),
            None => field,
        });
        Ok(Self { schema, writes_array, has_rows: false })
    }
}

fn is_writable(data_type: &DataType) -> bool {
    match data_type {
        DataType::Union(..) => false,
        DataType::Map(entry, _)
            if !children(entry.data_type()).first().is_some_and(|key| key.data_type().is_string()) =>
        {
            false
        }
        DataType::Struct(fields) if refuse_repeated_names(fields).is_err() => false,
        other => children(other).iter().all(|child| is_writable(child.data_type())),
    }
}

impl FileEncoder for JsonEncoder {
    fn encode(&mut self, batch: &RecordBatch) -> Result<Bytes> {
        let rows = StructArray::from(adapt(batch, &self.schema)?);
        let (mut write, mut out) = (objects(&rows, true)?, Vec::new());
        for row in 0..batch.num_rows() {
            if self.writes_array {
                out.extend_from_slice(if std::mem::replace(&mut self.has_rows, true) {
                    BETWEEN_ROWS
                } else {
                    ARRAY_START
                });
            }
            write(row, &mut out)?;
            out.extend((!self.writes_array).then_some(b'\n'));
        }
        Ok(out.into())
    }

    fn finish(self: Box<Self>) -> Result<Bytes> {
        Ok(Bytes::from_static(match (self.writes_array, self.has_rows) {
            (false, _) => b"",
            (true, false) => EMPTY_ARRAY,
            (true, true) => ARRAY_END,
        }))
    }
}

/// Appends the value in a row.
type Write<'a> = Box<dyn FnMut(usize, &mut Vec<u8>) -> Result<()> + 'a>;

fn writer<'a>(field: &'a FieldRef, array: &'a ArrayRef) -> Result<Write<'a>> {
    let mut write: Write = match field.data_type() {
        DataType::Struct(_) => objects(array.as_struct(), false)?,
        DataType::List(item) => {
            let lists = array.as_list::<i32>();
            let mut item = writer(item, lists.values())?;
            Box::new(move |row, out| write_all(*b"[]", span(lists.value_offsets(), row), out, &mut item))
        }
        DataType::Map(..) => {
            let (maps, sides) = (array.as_map(), array.as_map().entries().fields());
            let (mut key, mut value) = (writer(&sides[0], maps.keys())?, writer(&sides[1], maps.values())?);
            let mut entry = move |at, out: &mut Vec<u8>| {
                key(at, out).map(|()| out.push(b':')).and_then(|()| value(at, out))
            };
            Box::new(move |row, out| write_all(*b"{}", span(maps.value_offsets(), row), out, &mut entry))
        }
        _ => leaf(field, array)?,
    };
    Ok(match array.logical_nulls() {
        Some(nulls) => Box::new(move |row, out| {
            if nulls.is_valid(row) {
                return write(row, out);
            }
            out.extend_from_slice(b"null");
            Ok(())
        }),
        None => write,
    })
}

fn span(offsets: &[i32], row: usize) -> std::ops::Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

fn write_all(
    [opening, closing]: [u8; 2],
    all: std::ops::Range<usize>,
    out: &mut Vec<u8>,
    mut write: impl FnMut(usize, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    out.push(opening);
    for at in all.clone() {
        out.extend((at > all.start).then_some(b','));
        write(at, out)?;
    }
    out.push(closing);
    Ok(())
}

/// Errors name their column if these `are_rows`.
fn objects(structs: &StructArray, are_rows: bool) -> Result<Write<'_>> {
    let member = |(field, column): (_, _)| {
        let field: &FieldRef = field;
        Ok((
            field.name(),
            format!("{}:", serde_json::Value::from(field.name().as_str())),
            writer(field, column)?,
        ))
    };
    let mut members =
        structs.fields().iter().zip(structs.columns()).map(member).collect::<Result<Vec<_>>>()?;
    Ok(Box::new(move |row, out| {
        write_all(*b"{}", 0..members.len(), out, |at, out| {
            let (name, key, write) = &mut members[at];
            out.extend_from_slice(key.as_bytes());
            write(row, out)
                .map_err(|error| if are_rows { error.at(format_args!("column `{name}`")) } else { error })
        })
    }))
}

fn leaf<'a>(field: &'a FieldRef, array: &'a ArrayRef) -> Result<Write<'a>> {
    static OPTIONS: LazyLock<EncoderOptions> = LazyLock::new(EncoderOptions::default);
    let data_type = field.data_type();
    if is_json(field) {
        let texts = cast(array, &DataType::Utf8View)?.as_string_view().clone();
        return Ok(Box::new(move |row, out| write_json(texts.value(row), out)));
    }
    if data_type.is_temporal() || data_type.is_decimal() || is_uuid(field) {
        let (formatter, mut text) = (Formatter::new(field, array)?, String::new());
        let quote = if data_type.is_decimal() { "" } else { "\"" };
        return Ok(Box::new(move |row, out| {
            text.clear();
            formatter.write(row, &mut text)?;
            [quote, &text, quote].iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
            Ok(())
        }));
    }
    let mut encoder = make_encoder(field, array, &OPTIONS)?;
    let doubles = data_type.is_floating().then(|| cast(array, &DataType::Float64)).transpose()?;
    let doubles = doubles.map(|doubles| doubles.as_primitive::<Float64Type>().clone());
    Ok(Box::new(move |row, out| {
        if doubles.as_ref().is_some_and(|doubles| !doubles.value(row).is_finite()) {
            let error = Error::invalid_data("it holds NaN or infinity, which JSON cannot");
            return Err(error.with_hint("filter those rows out, or write Parquet or CSV"));
        }
        encoder.encode(row, out);
        Ok(())
    }))
}

/// Text of the type JSON goes in as it is, on one line.
fn write_json(text: &str, out: &mut Vec<u8>) -> Result<()> {
    let mut json = Jiter::new(text.as_bytes());
    json.next_skip().and_then(|()| json.finish()).map_err(|_| {
        Error::invalid_data(format!("`{}` is not JSON, though its type says so", crate::text::excerpt(text)))
            .with_hint("read the column as TEXT")
    })?;
    // In JSON a line break can only be white space.
    out.extend(text.bytes().map(|byte| if byte == b'\n' || byte == b'\r' { b' ' } else { byte }));
    Ok(())
}

/// Copies the rows of `parts`, which encoders wrote, into one file.
pub(super) async fn join(parts: &[StoredFile], writes_array: bool, out: &mut Upload) -> Result<()> {
    let (start, end) = if writes_array { (ARRAY_START.len() as u64, ARRAY_END.len() as u64) } else { (0, 0) };
    let mut has_rows = false;
    for part in parts.iter().filter(|part| part.size() > start + end) {
        if writes_array {
            out.write(Bytes::from_static(if std::mem::replace(&mut has_rows, true) {
                BETWEEN_ROWS
            } else {
                ARRAY_START
            }))
            .await?;
        }
        let mut rows = part.stream(start..part.size() - end);
        while let Some(bytes) = rows.try_next().await? {
            out.write(bytes).await?;
        }
    }
    match writes_array {
        true => out.write(Bytes::from_static(if has_rows { ARRAY_END } else { EMPTY_ARRAY })).await,
        false => Ok(()),
    }
}
