//! The general path: every Arrow type is rewritten to a few simple ones on the way in, and restored
//! on the way out. Hashing, sorting, grouping and packing then know only these:
//!
//! | type | normalized form |
//! | --- | --- |
//! | null, boolean, primitives, strings, binaries, lists, structs | itself |
//! | dictionary, run-end encoded | its values |
//! | fixed-size binary | binary |
//! | fixed-size list, list view, map | list |
//! | union | a struct of the type id and one column for each variant |
//! | struct with no fields | a struct of one null column |

mod arrays;
mod restore;

use std::sync::Arc;

use overhand_sdk::arrow::array::{
    ArrayRef, PrimitiveArray, RecordBatch, RecordBatchOptions, downcast_primitive,
};
use overhand_sdk::arrow::buffer::{Buffer, NullBuffer, ScalarBuffer};
use overhand_sdk::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::{BatchStream, Error, Result};

pub(crate) use arrays::{normalize, normalize_batch};
pub(crate) use overhand_sdk::size::slices;
pub use overhand_sdk::size::{BATCH_BYTES, BATCH_ROWS, batch_size, row_sizes};
pub use overhand_sdk::types::describe_columns;
pub(crate) use restore::restore_batch;

const MAX_DEPTH: usize = 32;

/// The normalized form of `schema`. It is `schema` itself where nothing needs rewriting.
pub fn normalized_schema(schema: &SchemaRef) -> Result<SchemaRef> {
    for field in schema.fields() {
        if is_deeper_than(field.data_type(), MAX_DEPTH) {
            let message = format!("column `{}` nests over {MAX_DEPTH} levels deep", field.name());
            return Err(Error::unsupported(message).with_hint("flatten it, or leave it out"));
        }
    }
    let fields: Fields = schema.fields().iter().map(normalized_field).collect();
    Ok(match fields == *schema.fields() {
        true => schema.clone(),
        false => Arc::new(Schema::new(fields)),
    })
}

fn is_deeper_than(data_type: &DataType, levels: usize) -> bool {
    use DataType as T;
    let deeper = |child: &DataType| levels == 0 || is_deeper_than(child, levels - 1);
    match data_type {
        T::List(item) | T::LargeList(item) | T::ListView(item) | T::LargeListView(item) => {
            deeper(item.data_type())
        }
        T::FixedSizeList(item, _) | T::Map(item, _) | T::RunEndEncoded(_, item) => deeper(item.data_type()),
        T::Dictionary(_, values) => deeper(values),
        T::Struct(fields) => fields.iter().any(|field| deeper(field.data_type())),
        T::Union(variants, _) => variants.iter().any(|(_, field)| deeper(field.data_type())),
        _ => false,
    }
}

fn normalized_type(data_type: &DataType) -> DataType {
    use DataType as T;
    match data_type {
        T::Dictionary(_, values) => normalized_type(values),
        T::RunEndEncoded(_, values) => normalized_type(values.data_type()),
        T::FixedSizeBinary(_) => T::Binary,
        T::List(item) | T::Map(item, _) => T::List(normalized_field(item)),
        T::LargeList(item) => T::LargeList(normalized_field(item)),
        // A null fixed-size list may hide nulls in items that allow none.
        T::FixedSizeList(item, _) | T::ListView(item) | T::LargeListView(item) => {
            T::List(nullable_normalized_field(item))
        }
        T::Struct(fields) if fields.is_empty() => {
            T::Struct(vec![Field::new("nothing", T::Null, true)].into())
        }
        T::Struct(fields) => T::Struct(fields.iter().map(normalized_field).collect()),
        T::Union(variants, _) => {
            let type_id = Arc::new(Field::new("type_id", T::Int8, true));
            let variants = variants.iter().map(|(_, field)| nullable_normalized_field(field));
            T::Struct(std::iter::once(type_id).chain(variants).collect())
        }
        normalized => normalized.clone(),
    }
}

/// An encoded column can hold nulls in its values that its field does not declare.
fn normalized_field(field: &FieldRef) -> FieldRef {
    match normalized_type(field.data_type()) == *field.data_type() {
        true => field.clone(),
        false => nullable_normalized_field(field),
    }
}

fn nullable_normalized_field(field: &FieldRef) -> FieldRef {
    Arc::new(Field::new(field.name(), normalized_type(field.data_type()), true))
}

/// `batches` in their normalized form, and in slices of a bounded size.
pub fn normalize_all(batches: BatchStream, normalized: SchemaRef) -> BatchStream {
    let sliced = batches.map_ok(|batch| stream::iter(slices(&batch))).try_flatten();
    sliced.map(move |slice| normalize_batch(&slice?, &normalized)).boxed()
}

/// Normalized batches, with `schema` again.
pub fn restore_all(normalized: BatchStream, schema: SchemaRef) -> BatchStream {
    normalized
        .map_ok(move |normalized| stream::iter(restore_batch(normalized, &schema)))
        .try_flatten()
        .boxed()
}

/// A batch that keeps its row count even with no columns.
pub fn batch_of(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

/// An array of any primitive type over `values`, which must be aligned for it.
pub(crate) fn primitive_array(
    data_type: &DataType,
    values: Buffer,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    macro_rules! build {
        ($t:ty) => {{
            let array = PrimitiveArray::<$t>::try_new(ScalarBuffer::from(values), nulls)?;
            Ok(Arc::new(array.with_data_type(data_type.clone())))
        }};
    }
    downcast_primitive! {
        data_type => (build),
        other => Err(not_normalized(other)),
    }
}

/// The bytes of a primitive array's values.
pub(crate) fn primitive_bytes(array: &dyn overhand_sdk::arrow::array::Array) -> Result<&[u8]> {
    overhand_sdk::arrow::array::downcast_primitive_array!(
        array => Ok(array.values().inner().as_slice()),
        other => Err(not_normalized(other))
    )
}

pub(crate) fn not_normalized(data_type: &DataType) -> Error {
    Error::unsupported(format!("{data_type} is not a valid Arrow type here"))
}
