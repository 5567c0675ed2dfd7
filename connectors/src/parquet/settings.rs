//! The options for reading Parquet.

use overhand_sdk::arrow::datatypes::TimeUnit;
use overhand_sdk::{Error, Options, Result};

pub(super) const OPTIONS: &[&str] = &["int96_unit", "int96_zone", "calendar", "writer_zone", "statistics"];

#[derive(Clone)]
pub(super) struct Settings {
    /// Nanoseconds reach only from 1677 to 2262, and `9999-12-31` is a common value in Spark's files.
    pub(super) int96_unit: TimeUnit,
    /// Whether an `INT96` is an instant, as in Spark and Hive, or a local time, as in Impala.
    pub(super) is_int96_zoned: bool,
    /// Whether early dates are Julian. `None` leaves that to each file.
    pub(super) is_julian: Option<bool>,
    /// The writer's time zone, where a file does not name it.
    pub(super) writer_zone: Option<String>,
    /// `None` trusts the statistics of the writers that are known to get them right.
    pub(super) trusts_statistics: Option<bool>,
    /// Whether the Arrow schema that a writer has stored decides the types.
    pub(super) uses_arrow_schema: bool,
}

impl Settings {
    pub(super) fn new(options: &Options) -> Result<Self> {
        let either = |key: &str, yes: &str, no: &str| match options.get(key) {
            Some(other) if other != yes && other != no => {
                Err(Error::invalid_argument(format!("option `{key}` must be {yes} or {no}")))
            }
            given => Ok(given.map(|given| given == yes)),
        };
        Ok(Self {
            int96_unit: if either("int96_unit", "us", "ns")? == Some(false) {
                TimeUnit::Nanosecond
            } else {
                TimeUnit::Microsecond
            },
            is_int96_zoned: either("int96_zone", "utc", "none")?.unwrap_or(true),
            is_julian: either("calendar", "julian", "gregorian")?,
            writer_zone: options.get("writer_zone").map(String::from),
            trusts_statistics: either("statistics", "trust", "ignore")?,
            uses_arrow_schema: true,
        })
    }
}
