//! Typed columns from the server's values, which are all bytes. They are read as the fields of a CSV file are.

use std::collections::HashMap;

use overhand_sdk::arrow::array::timezone::Tz;
use overhand_sdk::arrow::array::{ArrayRef, new_null_array};
use overhand_sdk::arrow::datatypes::{ArrowPrimitiveType, DataType, Field};
use overhand_sdk::{Error, Options, Result, type_name};

use crate::database::cells::cast;
use crate::database::columns::{as_is, booleans, primitives, strings};
use crate::text::excerpt;
use crate::text::infer::{Evidence, Surroundings};
use crate::text::parse::{FromParsers, Reading, parsers_for};
use crate::text::settings::Settings;
use crate::text::spelling::{ISO_DATE, Numbers, parse_boolean};
use crate::text::verdict::Verdicts;

const MAX_FIELDS: usize = 10_000;

pub(super) type Converter = Box<dyn Fn(&[Option<&[u8]>]) -> Result<ArrayRef> + Send + Sync>;

/// A program wrote the values, so numbers have a point, and dates are in ISO 8601 unless an option says otherwise.
pub(super) fn settings(options: &Options) -> Result<Settings> {
    let mut settings = Settings::new(options, 1 << 20)?;
    settings.numbers = Some(Numbers::POINT);
    settings.date_format.get_or_insert(ISO_DATE.into());
    Ok(settings)
}

/// The fields that some values have, in the order in which they were first seen.
pub(super) struct Sample<'a> {
    settings: &'a Settings,
    utc: Tz,
    /// `None` for one that holds bytes.
    fields: Vec<(String, Option<Evidence>)>,
    positions: HashMap<Vec<u8>, usize>,
}

impl<'a> Sample<'a> {
    pub(super) fn new(settings: &'a Settings) -> Result<Self> {
        Ok(Self { settings, utc: "+00:00".parse()?, fields: Vec::new(), positions: HashMap::new() })
    }

    pub(super) fn add(&mut self, name: &[u8], value: Option<&[u8]>) -> Result<()> {
        // No column can have a name that is no text, so reading reports that field.
        let Ok(text) = str::from_utf8(name) else { return Ok(()) };
        let at = self.positions.get(name).copied().unwrap_or(self.fields.len());
        if at == MAX_FIELDS {
            let error = Error::invalid_data(format!("the values have over {MAX_FIELDS} fields between them"));
            return Err(error.with_hint("give a schema with those that are wanted"));
        } else if at == self.fields.len() {
            self.positions.insert(name.to_vec(), at);
            self.fields.push((text.to_owned(), Some(Evidence::new(false))));
        }
        match (value.map(str::from_utf8), &mut self.fields[at].1) {
            (Some(Ok(value)), Some(evidence)) => evidence.add(value, self.settings, &self.utc),
            (Some(Err(_)), evidence) => *evidence = None,
            _ => {}
        }
        Ok(())
    }

    pub(super) fn columns(&self) -> Result<Vec<Field>> {
        self.settings.check_text_columns(self.fields.iter().map(|(name, _)| name.as_str()))?;
        let column = |(name, evidence): &(String, Option<Evidence>)| {
            let Some(evidence) = evidence else { return Field::new(name, DataType::Binary, true) };
            let mut verdicts = Verdicts::default();
            verdicts.add("", evidence.verdict(self.settings, Surroundings::default()));
            let data_type = verdicts.data_type().filter(|_| !self.settings.is_text_column(name));
            Field::new(name, data_type.unwrap_or(DataType::Utf8), true)
        };
        Ok(self.fields.iter().map(column).collect())
    }
}

fn misfit(value: &[u8], data_type: &DataType) -> Error {
    Error::invalid_data(format!(
        "`{}` is not a value of type {}",
        excerpt(&String::from_utf8_lossy(value)),
        type_name(data_type)
    ))
    .with_hint("set the option infer_rows=all, text_columns or null, or give another schema")
}

impl FromParsers for Converter {
    fn of<T: ArrowPrimitiveType>(
        data_type: &DataType,
        quick: impl Fn(&[u8]) -> Option<T::Native> + Send + Sync + 'static,
        parse: impl Fn(&str) -> Option<T::Native> + Send + Sync + 'static,
    ) -> Self {
        let data_type = data_type.clone();
        Box::new(move |values| {
            primitives::<T, _>(&data_type, values, |value| {
                quick(value)
                    .or_else(|| parse(str::from_utf8(value).ok()?))
                    .ok_or_else(|| misfit(value, &data_type))
            })
        })
    }
}

pub(super) fn converter(data_type: &DataType, reading: &Reading) -> Result<Converter> {
    let data_type = data_type.clone();
    Ok(match &data_type {
        DataType::Boolean => Box::new(move |values| {
            // Programs write a truth as a digit too.
            let parse = |value: &[u8]| {
                parse_boolean(str::from_utf8(value).ok()?)
                    .or([b"0", b"1"].iter().position(|own| *own == value).map(|at| at == 1))
            };
            booleans(values, |value| parse(value).ok_or_else(|| misfit(value, &data_type)))
        }),
        DataType::Null => Box::new(move |values| match values.iter().flatten().next() {
            Some(value) => Err(misfit(value, &data_type)),
            None => Ok(new_null_array(&data_type, values.len())),
        }),
        DataType::Dictionary(_, values) => {
            let convert = converter(values, reading)?;
            Box::new(move |values| cast(&convert(values)?, &data_type))
        }
        own if own.is_string() => {
            Box::new(move |values| cast(&strings(&DataType::Utf8, values, as_is)?, &data_type))
        }
        own if own.is_binary() => {
            Box::new(move |values| cast(&strings(&DataType::Binary, values, as_is)?, &data_type))
        }
        own => parsers_for(own, reading)?,
    })
}
