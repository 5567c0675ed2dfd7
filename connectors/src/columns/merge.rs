//! One schema for many files, with columns matched by name.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use overhand_sdk::arrow::compute::can_cast_types;
use overhand_sdk::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use overhand_sdk::types::{children, contrasted, map_children};
use overhand_sdk::{Error, Result, column_index, type_name};

use super::metadata;
use super::names::{names_of, other_spelling, positions_in, positions_of};

/// Every column of any file, in the order first seen. One that a file lacks is null there.
#[derive(Default)]
pub(crate) struct Merged {
    fields: Vec<Field>,
    /// For each column, the file that it was first seen in.
    first_files: Vec<Arc<str>>,
    /// What all files agree on. `None` before the first.
    metadata: Option<HashMap<String, String>>,
    /// Most files have the columns of the one before.
    latest: Fields,
    respelled: HashSet<String>,
    pub(crate) warnings: Vec<String>,
}

impl Merged {
    pub(crate) fn add(&mut self, file: &str, schema: &Schema) -> Result<()> {
        let is_first = self.metadata.is_none();
        self.metadata = Some(metadata::common(self.metadata.take(), schema.metadata()));
        if !is_first && self.latest == schema.fields {
            return Ok(());
        }
        self.latest = schema.fields.clone();
        let (names, file): (_, Arc<str>) = (names_of(&schema.fields), file.into());
        refuse_repeated_names(&schema.fields).map_err(|error| error.at(&file))?;
        let known = Vec::from_iter(self.fields.iter().map(|field| field.name().as_str()));
        let (positions, mut is_absent) = (positions_of(&known, &names), vec![true; known.len()]);
        for (field, position) in schema.fields().iter().zip(positions) {
            let Some(at) = position else {
                self.fields.push(field.as_ref().clone().with_nullable(field.is_nullable() || !is_first));
                self.first_files.push(file.clone());
                continue;
            };
            let (merged, name) = (&mut self.fields[at], field.name());
            if merged.name() != name && self.respelled.insert(name.clone()) {
                self.warnings.push(other_spelling(&file, name, merged.name()));
            }
            *merged = wider_field(merged, field).ok_or_else(|| {
                let ((known, new), first) =
                    (contrasted(merged.data_type(), field.data_type()), &self.first_files[at]);
                Error::invalid_data(format!("column `{name}` is {known} in {first}, but {new} in {file}"))
                    .with_hint("give a schema with the type to read it as")
            })?;
            is_absent[at] = false;
        }
        self.fields
            .iter_mut()
            .zip(is_absent)
            .filter(|(_, is_absent)| *is_absent)
            .for_each(|(field, _)| field.set_nullable(true));
        Ok(())
    }

    pub(crate) fn schema(&self) -> Schema {
        metadata::as_read(Schema::new_with_metadata(
            self.fields.clone(),
            self.metadata.clone().unwrap_or_default(),
        ))
    }
}

/// Columns are found by name, so the second would be lost.
pub(crate) fn refuse_repeated_names(fields: &Fields) -> Result<()> {
    let mut seen = HashSet::new();
    match fields.iter().find(|field| !seen.insert(field.name())) {
        Some(field) => Err(Error::unsupported(format!("two columns are called `{}`", field.name()))),
        None => Ok(()),
    }
}

fn wider_field(a: &Field, b: &Field) -> Option<Field> {
    Some(
        a.clone()
            .with_data_type(wider(a.data_type(), b.data_type())?)
            .with_nullable(a.is_nullable() || b.is_nullable()),
    )
}

/// The one narrowest type that holds every value of both.
fn wider(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType as T;
    let families = [T::is_signed_integer, T::is_unsigned_integer, T::is_floating];
    let by_width = std::cmp::max_by_key(a, b, |own| own.primitive_width());
    let is_bytes = |own: &DataType| matches!(own, T::Binary | T::LargeBinary | T::BinaryView);
    Some(match (a, b) {
        _ if a == b || b.is_null() || (a.is_string() && b.is_string()) || (is_bytes(a) && is_bytes(b)) => {
            a.clone()
        }
        (T::Null, _) => b.clone(),
        // Of two kinds of text the first counts, so the sides keep their order.
        (T::Dictionary(_, values), _) => wider(values, b)?,
        (_, T::Dictionary(_, values)) => wider(a, values)?,
        _ if families.iter().any(|is| is(a) && is(b)) => by_width.clone(),
        // A cast that overflows is an error, so the finer unit loses nothing in silence.
        (T::Timestamp(x, zone), T::Timestamp(y, other)) if zone.is_some() == other.is_some() => {
            T::Timestamp(*x.max(y), zone.clone())
        }
        (T::Duration(x), T::Duration(y)) => T::Duration(*x.max(y)),
        (T::Time32(x) | T::Time64(x), T::Time32(y) | T::Time64(y)) => if x > y { a } else { b }.clone(),
        (T::Date32, T::Date64) | (T::Date64, T::Date32) => T::Date64,
        (T::Struct(x), T::Struct(y)) => {
            let mut merged = Merged::default();
            [x, y].into_iter().try_for_each(|fields| merged.add("", &Schema::new(fields.clone()))).ok()?;
            T::Struct(merged.fields.into())
        }
        // Writers differ in what they call an entry, a key and a value.
        (T::Map(x, is_sorted), T::Map(y, other)) => {
            let (ours, theirs) = (children(x.data_type()), children(y.data_type()));
            let sides =
                ours.iter().zip(&theirs).map(|(x, y)| wider_field(x, y)).collect::<Option<Fields>>()?;
            T::Map(x.as_ref().clone().with_data_type(T::Struct(sides)).into(), *is_sorted && *other)
        }
        _ if item_of(a).is_some() && item_of(b).is_some() => {
            let item = Arc::new(wider_field(item_of(a)?, item_of(b)?)?);
            match (a, b) {
                (T::FixedSizeList(_, x), T::FixedSizeList(_, y)) if x == y => T::FixedSizeList(item, *x),
                (T::FixedSizeList(..), _) => T::List(item),
                _ => map_children(a, |_| item.clone()),
            }
        }
        (float, whole) | (whole, float) if float.is_floating() && whole.is_integer() => {
            (whole.primitive_width() <= Some(4)).then_some(T::Float64)?
        }
        _ => match digits(a).zip(digits(b)).map(|(a, b)| (a.0.max(b.0), a.1.max(b.1)))? {
            (..=19, 0) if a.is_integer() && b.is_integer() => T::Int64,
            (whole, scale) if whole + scale <= 38 => T::Decimal128((whole + scale) as u8, scale as i8),
            (whole, scale)
                if whole + scale <= 76 && [a, b].iter().any(|own| matches!(own, T::Decimal256(..))) =>
            {
                T::Decimal256((whole + scale) as u8, scale as i8)
            }
            _ => return None,
        },
    })
}

/// The item of any kind of list.
pub(crate) fn item_of(data_type: &DataType) -> Option<&FieldRef> {
    use DataType as T;
    match data_type {
        T::List(item)
        | T::LargeList(item)
        | T::ListView(item)
        | T::LargeListView(item)
        | T::FixedSizeList(item, _) => Some(item),
        _ => None,
    }
}

/// How many digits an exact number may have before its point, and after it.
fn digits(data_type: &DataType) -> Option<(i16, i16)> {
    use DataType as T;
    Some(match *data_type {
        T::Int8 | T::UInt8 => (3, 0),
        T::Int16 | T::UInt16 => (5, 0),
        T::Int32 | T::UInt32 => (10, 0),
        T::Int64 => (19, 0),
        T::UInt64 => (20, 0),
        T::Decimal32(all, scale)
        | T::Decimal64(all, scale)
        | T::Decimal128(all, scale)
        | T::Decimal256(all, scale) => (i16::from(all) - i16::from(scale), scale.into()),
        _ => return None,
    })
}

/// For a file that had no say in an inferred schema: nothing of it may be dropped or rounded.
pub(crate) fn check_covered(table: &Schema, file: &Schema) -> Result<()> {
    if table.fields() == file.fields() {
        return Ok(());
    }
    for (field, at) in
        file.fields().iter().zip(positions_of(&names_of(&table.fields), &names_of(&file.fields)))
    {
        let (name, own) = (field.name(), field.data_type());
        let known = table.field(at.ok_or_else(|| crate::files::unsampled_column(name))?).data_type();
        if wider(known, own).as_ref() != Some(known) {
            let (own, known) = contrasted(own, known);
            let message =
                format!("column `{name}` is {own}, but {known} in the files that gave the table its schema");
            return Err(
                Error::invalid_data(message).with_hint("set the option sample_folders=all, or give a schema")
            );
        }
    }
    Ok(())
}

/// Checks that some file has each of the user's columns, and that every file's can be converted.
pub(crate) struct GivenCheck {
    given: SchemaRef,
    is_found: Vec<bool>,
    first: Option<(String, SchemaRef)>,
}

impl GivenCheck {
    pub(crate) fn new(given: SchemaRef) -> Self {
        Self { is_found: vec![false; given.fields().len()], given, first: None }
    }

    pub(crate) fn add(&mut self, file: &str, schema: &SchemaRef) -> Result<()> {
        self.first.get_or_insert_with(|| (file.to_owned(), schema.clone()));
        let positions = positions_in(&names_of(&self.given.fields), &names_of(&schema.fields));
        for ((field, at), is_found) in self.given.fields().iter().zip(positions).zip(&mut self.is_found) {
            let Some(stored) = at.map(|at| schema.field(at)) else { continue };
            let (name, from, to) = (field.name(), stored.data_type(), field.data_type());
            *is_found = true;
            if !can_convert(from, to) {
                let message = format!(
                    "column `{name}` is {}, which cannot be read as {}",
                    type_name(from),
                    type_name(to)
                );
                return Err(Error::invalid_argument(message).at(file));
            }
        }
        Ok(())
    }

    pub(crate) fn finish(self) -> Result<SchemaRef> {
        let missing = self.given.fields().iter().zip(&self.is_found).find(|(_, is_found)| !**is_found);
        if let Some(((field, _), (file, schema))) = missing.zip(self.first) {
            column_index(&schema, field.name()).map_err(|error| error.at(file))?;
        }
        Ok(self.given)
    }
}

fn can_convert(from: &DataType, to: &DataType) -> bool {
    use DataType as T;
    match (from, to, item_of(from).zip(item_of(to))) {
        // A struct that shares no field would be nothing but nulls.
        (T::Struct(own), T::Struct(wanted), _) if !wanted.is_empty() => {
            let pairs = wanted.iter().zip(positions_in(&names_of(wanted), &names_of(own)));
            let mut shared = pairs.filter_map(|(wanted, at)| Some((&own[at?], wanted))).peekable();
            shared.peek().is_some()
                && shared.all(|(own, wanted)| can_convert(own.data_type(), wanted.data_type()))
        }
        (T::Map(own, _), T::Map(wanted, _), _) => {
            let (own, wanted) = (children(own.data_type()), children(wanted.data_type()));
            own.iter().zip(&wanted).all(|(own, wanted)| can_convert(own.data_type(), wanted.data_type()))
        }
        (_, _, Some((own, wanted))) => can_convert(own.data_type(), wanted.data_type()),
        (_, T::Dictionary(_, values), _) => can_convert(from, values),
        (_, T::RunEndEncoded(_, values), _) => can_convert(from, values.data_type()),
        _ => can_cast_types(from, to) || wider(from, to).is_some(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_merged_type_covers_dictionaries_and_text_of_every_kind() {
        use DataType as T;
        let dictionary = |keys: T, values: T| T::Dictionary(keys.into(), values.into());
        let kinds =
            [T::Utf8, T::Utf8View, dictionary(T::Int32, T::Utf8), dictionary(T::UInt32, T::LargeUtf8)];
        let schema = |own: &T| Schema::new(vec![Field::new("c", own.clone(), true)]);
        for (a, b) in kinds.iter().flat_map(|a| kinds.iter().map(move |b| (a, b))) {
            let merged = schema(&wider(a, b).unwrap());
            [a, b].into_iter().for_each(|own| check_covered(&merged, &schema(own)).unwrap());
        }
    }
}
