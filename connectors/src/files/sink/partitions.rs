//! Which folders hold the partitions that a job has rows for. Writers spell one value in several ways, but a
//! folder's name does not say its type: `007` may be the number 7, or other text than `7`.

use std::collections::{HashMap, HashSet};

use overhand_sdk::arrow::array::timezone::Tz;
use overhand_sdk::arrow::compute::kernels::cast_utils::{string_to_datetime, string_to_time_nanoseconds};
use overhand_sdk::arrow::datatypes::{DataType, SchemaRef};

use crate::files::hive::pairs;

type Values = Vec<(String, Option<String>)>;

pub(super) struct Partitions {
    schema: SchemaRef,
    certain: HashSet<Values>,
    /// The job's folders, by what they may mean.
    possible: HashMap<Values, String>,
    /// The same for the folders on the way.
    outer: HashSet<Values>,
}

fn plain(data_type: &DataType) -> &DataType {
    if let DataType::Dictionary(_, values) = data_type { values } else { data_type }
}

fn instant(text: &str, zone: Option<&str>) -> Option<String> {
    let zone: Tz = zone.unwrap_or("+00:00").parse().ok()?;
    Some(string_to_datetime(&zone, text).ok()?.to_utc().to_string())
}

/// One spelling for each value, of the types whose spellings leave no doubt.
fn certain(text: &str, data_type: &DataType) -> Option<String> {
    match data_type {
        DataType::Boolean => Some(text.to_lowercase()),
        DataType::Date32 | DataType::Date64 => instant(text, None),
        DataType::Timestamp(_, zone) => instant(text, zone.as_deref()),
        DataType::Time32(_) | DataType::Time64(_) => Some(string_to_time_nanoseconds(text).ok()?.to_string()),
        _ => None,
    }
}

/// One spelling for all that could be the same number or time.
fn possible(text: &str, data_type: &DataType) -> Option<String> {
    let number = || match text.parse::<i128>() {
        // A double would confuse long ids.
        Ok(whole) if !data_type.is_floating() => Some(whole.to_string()),
        _ => Some((text.parse::<f64>().ok()? + 0.0).to_string()),
    };
    certain(text, data_type).or_else(number).or_else(|| instant(text, None))
}

impl Partitions {
    pub(super) fn new<'a>(schema: &SchemaRef, folders: impl Iterator<Item = &'a str>) -> Self {
        let (certain_ones, possible_ones, outer) = Default::default();
        let mut own = Self { schema: schema.clone(), certain: certain_ones, possible: possible_ones, outer };
        for folder in folders {
            let values = own.values_of(folder, possible);
            own.outer.extend((1..=values.len()).map(|count| values[..count].to_vec()));
            own.possible.insert(values, folder.to_owned());
            own.certain.insert(own.values_of(folder, certain));
        }
        own
    }

    fn values_of(&self, folders: &str, spelling: fn(&str, &DataType) -> Option<String>) -> Values {
        let spell = |name: &str, text: &str| {
            let field = self.schema.field_with_name(name).ok();
            field
                .and_then(|field| spelling(text, plain(field.data_type())))
                .unwrap_or_else(|| text.to_owned())
        };
        pairs(folders).map(|(name, text)| (name.to_string(), text.map(|text| spell(&name, &text)))).collect()
    }

    pub(super) fn has(&self, folders: &str) -> bool {
        self.certain.contains(&self.values_of(folders, certain))
    }

    pub(super) fn leads_to_one(&self, folders: &str) -> bool {
        self.outer.contains(&self.values_of(folders, possible))
    }

    /// One of the table's `folders` that may or may not be one of the job's, and that one. There is no doubt
    /// where the job has text, and the table tells the two spellings apart already.
    pub(super) fn in_doubt<'a>(
        &self,
        folders: impl Iterator<Item = &'a str> + Clone,
    ) -> Option<(&'a str, &str)> {
        let present: HashSet<_> = folders.clone().map(|folder| self.values_of(folder, certain)).collect();
        folders.filter(|folder| !self.has(folder)).find_map(|folder| {
            let own = self.possible.get(&self.values_of(folder, possible))?;
            let values = self.values_of(own, certain);
            let is_text = |name: &str| {
                self.schema.field_with_name(name).is_ok_and(|field| plain(field.data_type()).is_string())
            };
            let mut pairs = values.iter().zip(self.values_of(folder, certain));
            let differs_in_text_only = pairs.all(|(own, other)| *own == other || is_text(&own.0));
            (!(differs_in_text_only && present.contains(&values))).then_some((folder, own.as_str()))
        })
    }
}
