//! Naming and rewriting Arrow types. But for [`type_name`], this is for Overhand's own crates.

use std::sync::Arc;

use crate::arrow::array::{Array, ArrayRef, AsArray, StringViewArray, make_array};
use crate::arrow::compute::cast;
use crate::arrow::compute::kernels::cast_utils::Parser;
use crate::arrow::datatypes::{
    ArrowNativeTypeOp, DataType, Date32Type, Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type,
    DecimalType, Field, FieldRef, Fields, IntervalUnit, Schema, SchemaRef, TimeUnit,
};
use crate::{Error, Result};

/// How many levels a column may have: one for itself, one more in a list or struct, and two more in a map.
/// Arrow's own files cannot describe much more.
pub const MAX_NESTING: usize = 60;
/// The extension type of 16 bytes that are a UUID.
pub const UUID: &str = "arrow.uuid";
/// The extension type of text that is JSON.
pub const JSON: &str = "arrow.json";
const EXTENSION_NAME: &str = "ARROW:extension:name";
const EXTENSION_METADATA: &str = "ARROW:extension:metadata";

/// The type as users write it in a [schema](crate::parse_schema). How it is laid out in memory is left out.
///
/// ```
/// use overhand_sdk::arrow::datatypes::DataType;
///
/// assert_eq!(overhand_sdk::type_name(&DataType::new_list(DataType::Utf8View, true)), "ARRAY<TEXT>");
/// ```
pub fn type_name(data_type: &DataType) -> String {
    use DataType as T;
    let digits = |unit: &TimeUnit| if *unit == TimeUnit::Nanosecond { "(9)" } else { "" };
    let name = match data_type {
        T::Null => "NULL",
        T::Boolean => "BOOLEAN",
        T::Int8 => "TINYINT",
        T::Int16 => "SMALLINT",
        T::Int32 => "INT",
        T::Int64 => "BIGINT",
        T::UInt8 => "TINYINT UNSIGNED",
        T::UInt16 => "SMALLINT UNSIGNED",
        T::UInt32 => "INT UNSIGNED",
        T::UInt64 => "BIGINT UNSIGNED",
        T::Float16 => "HALF FLOAT",
        T::Float32 => "REAL",
        T::Float64 => "DOUBLE",
        T::Utf8 | T::LargeUtf8 | T::Utf8View => "TEXT",
        T::Binary | T::LargeBinary | T::BinaryView | T::FixedSizeBinary(_) => "BINARY",
        T::Date32 | T::Date64 => "DATE",
        T::Duration(_) => "DURATION",
        T::Interval(IntervalUnit::YearMonth) => "INTERVAL YEAR TO MONTH",
        T::Interval(IntervalUnit::DayTime) => "INTERVAL DAY TO SECOND",
        T::Interval(IntervalUnit::MonthDayNano) => "INTERVAL",
        T::Time32(unit) | T::Time64(unit) => return format!("TIME{}", digits(unit)),
        T::Timestamp(unit, None) => return format!("TIMESTAMP{}", digits(unit)),
        T::Timestamp(unit, Some(_)) => return format!("TIMESTAMPTZ{}", digits(unit)),
        T::Decimal32(all, scale) | T::Decimal64(all, scale) => return format!("DECIMAL({all},{scale})"),
        T::Decimal128(all, scale) | T::Decimal256(all, scale) => return format!("DECIMAL({all},{scale})"),
        T::Dictionary(_, values) => return type_name(values),
        T::RunEndEncoded(_, values) => return type_name_of(values),
        T::Struct(fields) => return format!("STRUCT<{}>", describe_columns(fields)),
        T::Union(..) => return format!("UNION<{}>", describe_columns(&children(data_type).into())),
        T::Map(entry, _) => {
            let sides = Vec::from_iter(children(entry.data_type()).iter().map(|side| type_name_of(side)));
            return format!("MAP<{}>", sides.join(", "));
        }
        T::List(item)
        | T::LargeList(item)
        | T::ListView(item)
        | T::LargeListView(item)
        | T::FixedSizeList(item, _) => {
            return format!("ARRAY<{}>", type_name_of(item));
        }
    };
    name.to_owned()
}

/// As [`type_name`], and it knows the extension types.
pub fn type_name_of(field: &Field) -> String {
    match () {
        () if is_uuid(field) => "UUID".to_owned(),
        () if is_json(field) => "JSON".to_owned(),
        () => type_name(field.data_type()),
    }
}

/// Names for two types that differ. They are Arrow's where SQL's would be the same.
pub fn contrasted(a: &DataType, b: &DataType) -> (String, String) {
    let names = (type_name(a), type_name(b));
    if names.0 == names.1 { (a.to_string(), b.to_string()) } else { names }
}

/// As `id BIGINT, "first name" TEXT`.
pub fn describe_columns(fields: &Fields) -> String {
    let column = |field: &FieldRef| format!("{} {}", crate::names::quoted(field.name()), type_name_of(field));
    Vec::from_iter(fields.iter().map(column)).join(", ")
}

/// Whether it holds UUIDs. A cast may keep an extension's name, so the type counts too.
pub fn is_uuid(field: &Field) -> bool {
    field.extension_type_name() == Some(UUID) && *field.data_type() == DataType::FixedSizeBinary(16)
}

/// Whether it holds JSON as text.
pub fn is_json(field: &Field) -> bool {
    field.extension_type_name() == Some(JSON) && field.data_type().is_string()
}

/// `field`, of the extension type `name`.
pub fn with_extension(mut field: Field, name: &str) -> Field {
    field.metadata_mut().insert(EXTENSION_NAME.to_owned(), name.to_owned());
    if name == JSON {
        field.metadata_mut().insert(EXTENSION_METADATA.to_owned(), String::new());
    }
    field
}

/// The bytes of a UUID that is written with its four hyphens.
pub fn parse_uuid(text: &str) -> Option<[u8; 16]> {
    let is_grouped = text.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && !text.contains('+');
    is_grouped.then(|| u128::from_str_radix(&text.replace('-', ""), 16).ok().map(u128::to_be_bytes))?
}

/// The fields directly within a type. A dictionary has none.
pub fn children(data_type: &DataType) -> Vec<FieldRef> {
    use DataType as T;
    match data_type {
        T::List(item) | T::LargeList(item) | T::ListView(item) | T::LargeListView(item) => vec![item.clone()],
        T::FixedSizeList(item, _) | T::Map(item, _) => vec![item.clone()],
        T::Struct(fields) => fields.to_vec(),
        T::Union(variants, _) => variants.iter().map(|(_, field)| field.clone()).collect(),
        T::RunEndEncoded(ends, values) => vec![ends.clone(), values.clone()],
        _ => Vec::new(),
    }
}

/// Whether `data_type`, or any type inside it, passes `test`.
pub fn has_type(data_type: &DataType, test: &impl Fn(&DataType) -> bool) -> bool {
    test(data_type)
        || matches!(data_type, DataType::Dictionary(_, values) if has_type(values, test))
        || children(data_type).iter().any(|child| has_type(child.data_type(), test))
}

/// `data_type`, with each of its [`children`] changed in turn.
pub fn map_children(data_type: &DataType, mut change: impl FnMut(&FieldRef) -> FieldRef) -> DataType {
    use DataType as T;
    match data_type {
        T::List(item) => T::List(change(item)),
        T::LargeList(item) => T::LargeList(change(item)),
        T::ListView(item) => T::ListView(change(item)),
        T::LargeListView(item) => T::LargeListView(change(item)),
        T::FixedSizeList(item, size) => T::FixedSizeList(change(item), *size),
        T::Map(entry, is_sorted) => T::Map(change(entry), *is_sorted),
        T::Struct(fields) => T::Struct(fields.iter().map(change).collect()),
        T::Union(variants, mode) => {
            T::Union(variants.iter().map(|(id, field)| (id, change(field))).collect(), *mode)
        }
        T::RunEndEncoded(ends, values) => T::RunEndEncoded(change(ends), change(values)),
        flat => flat.clone(),
    }
}

/// `schema`, with each field changed after those within it, depth first.
pub fn map_fields(schema: &Schema, change: &mut dyn FnMut(Field) -> Field) -> SchemaRef {
    fn within(data_type: &DataType, change: &mut dyn FnMut(Field) -> Field) -> DataType {
        match data_type {
            DataType::Dictionary(keys, values) => {
                DataType::Dictionary(keys.clone(), within(values, change).into())
            }
            other => map_children(other, |child| changed(child, change)),
        }
    }
    fn changed(field: &FieldRef, change: &mut dyn FnMut(Field) -> Field) -> FieldRef {
        let data_type = within(field.data_type(), change);
        Arc::new(change(field.as_ref().clone().with_data_type(data_type)))
    }
    let fields = Vec::from_iter(schema.fields().iter().map(|field| changed(field, change)));
    Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()))
}

/// The columns that have ordered categories, at any depth.
pub fn ordered_columns(schema: &Schema) -> Vec<&String> {
    let is_ordered = |column: &&FieldRef| {
        let is_ordered = |field: &Field| field.dict_is_ordered() == Some(true);
        is_ordered(column)
            || (column.data_type().is_nested()
                && Schema::new([(*column).clone()]).flattened_fields().into_iter().any(is_ordered))
    };
    schema.fields().iter().filter(is_ordered).map(|column| column.name()).collect()
}

/// For rows whose dictionaries are built anew. The new order of their values means nothing.
pub fn without_category_order(schema: &SchemaRef) -> SchemaRef {
    match ordered_columns(schema).is_empty() {
        true => schema.clone(),
        false => map_fields(schema, &mut |field| field.with_dict_is_ordered(false)),
    }
}

/// The error for what has more than [`MAX_NESTING`] levels.
pub fn too_deep() -> Error {
    Error::unsupported(format!("it nests more than {MAX_NESTING} levels deep")).with_hint("flatten it first")
}

/// How many levels a column of this type has.
pub fn levels_of(data_type: &DataType) -> usize {
    match data_type {
        DataType::Dictionary(_, values) => levels_of(values),
        other => 1 + children(other).iter().map(|child| levels_of(child.data_type())).max().unwrap_or(0),
    }
}

/// Refuses a column of more than [`MAX_NESTING`] levels.
pub fn check_nesting(schema: &Schema) -> Result<()> {
    match schema.fields().iter().find(|field| levels_of(field.data_type()) > MAX_NESTING) {
        Some(field) => Err(too_deep().at(format_args!("column `{}`", field.name()))),
        None => Ok(()),
    }
}

/// An error if a decimal, at any depth, has more digits than its type. Arrow leaves that unchecked.
pub fn check_digits(values: &dyn Array) -> Result<()> {
    fn fits<T: DecimalType>(values: &dyn Array) -> bool {
        let values = values.as_primitive::<T>();
        let max = T::MAX_FOR_EACH_PRECISION.get(usize::from(values.precision())).copied().unwrap_or_default();
        let fits = |value: T::Native| (value <= max) & (value >= max.neg_wrapping());
        // What lies under a null is looked at only if something does not fit.
        values.values().iter().fold(true, |all, value| all & fits(*value))
            || values.iter().flatten().all(fits)
    }
    let is_within = match values.data_type() {
        DataType::Decimal32(..) => fits::<Decimal32Type>(values),
        DataType::Decimal64(..) => fits::<Decimal64Type>(values),
        DataType::Decimal128(..) => fits::<Decimal128Type>(values),
        DataType::Decimal256(..) => fits::<Decimal256Type>(values),
        nested if nested.is_nested() => {
            return values
                .to_data()
                .child_data()
                .iter()
                .try_for_each(|child| check_digits(&make_array(child.clone())));
        }
        _ => true,
    };
    let too_large = || {
        Error::new(
            crate::ErrorKind::Overflow,
            format!("a value is too large for {}", type_name(values.data_type())),
        )
    };
    if is_within { Ok(()) } else { Err(too_large().with_hint("give it a type with more digits")) }
}

/// `texts`, with each date and time cut to its date. Arrow would cast one with an offset to its day in UTC,
/// where SQL takes the day that is written.
pub fn written_days(texts: &ArrayRef) -> Result<ArrayRef> {
    fn day_of(text: &str) -> &str {
        match text.split_once(['T', 't', ' ']) {
            Some((day, _)) if Date32Type::parse(text).is_some() && Date32Type::parse(day).is_some() => day,
            _ => text,
        }
    }
    let views = cast(texts, &DataType::Utf8View)?;
    let days = StringViewArray::from_iter(views.as_string_view().iter().map(|text| text.map(day_of)));
    Ok(cast(&days, texts.data_type())?)
}
