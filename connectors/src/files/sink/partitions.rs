//! Which folders hold the partitions that a job has rows for, however their writers spelled the values.

use std::collections::HashSet;

use overhand_sdk::arrow::array::timezone::Tz;
use overhand_sdk::arrow::compute::kernels::cast_utils::string_to_datetime;
use overhand_sdk::arrow::datatypes::{DataType, SchemaRef};

use crate::files::hive::pairs;

type Values = Vec<(String, Option<String>)>;

pub(super) struct Partitions {
    schema: SchemaRef,
    whole: HashSet<Values>,
    /// Those of the folders on the way.
    outer: HashSet<Values>,
}

/// One spelling for each value, so that `month=03` is `month=3`. Where that is in doubt, the text itself.
fn canonical(text: &str, data_type: &DataType) -> Option<String> {
    match data_type {
        DataType::Dictionary(_, values) => canonical(text, values),
        DataType::Boolean => Some(text.to_lowercase()),
        DataType::Timestamp(_, zone) => {
            let zone: Tz = zone.as_deref().unwrap_or("+00:00").parse().ok()?;
            Some(string_to_datetime(&zone, text).ok()?.to_utc().to_string())
        }
        _ if data_type.is_integer() => Some(text.parse::<i128>().ok()?.to_string()),
        _ if data_type.is_floating() => Some((text.parse::<f64>().ok()? + 0.0).to_string()),
        _ if data_type.is_decimal() && text.contains('.') => {
            Some(text.trim_end_matches('0').trim_end_matches('.').to_owned())
        }
        _ => None,
    }
}

impl Partitions {
    pub(super) fn new<'a>(schema: &SchemaRef, folders: impl Iterator<Item = &'a str>) -> Self {
        let mut own = Self { schema: schema.clone(), whole: HashSet::new(), outer: HashSet::new() };
        for folder in folders {
            let values = own.values_of(folder);
            own.outer.extend((1..=values.len()).map(|count| values[..count].to_vec()));
            own.whole.insert(values);
        }
        own
    }

    fn values_of(&self, folders: &str) -> Values {
        let spell = |name: &str, text: &str| {
            let field = self.schema.field_with_name(name).ok();
            field.and_then(|field| canonical(text, field.data_type())).unwrap_or_else(|| text.to_owned())
        };
        pairs(folders).map(|(name, text)| (name.to_string(), text.map(|text| spell(&name, &text)))).collect()
    }

    pub(super) fn has(&self, folders: &str) -> bool {
        self.whole.contains(&self.values_of(folders))
    }

    pub(super) fn leads_to_one(&self, folders: &str) -> bool {
        self.outer.contains(&self.values_of(folders))
    }
}
