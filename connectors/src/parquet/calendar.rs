//! Files in the hybrid calendar of Spark 2 and Hive, which is Julian before 15 October 1582. Arrow's is Gregorian
//! throughout. As Spark does, a value is rebased so that it keeps the date and time of day that its writer saw.

use chrono::{DateTime, NaiveDate, Offset, TimeZone};
use overhand_sdk::arrow::array::timezone::Tz;
use overhand_sdk::arrow::array::{Array, ArrayData, ArrayRef, AsArray, make_array};
use overhand_sdk::arrow::compute::cast;
use overhand_sdk::arrow::datatypes::{DataType, Date32Type, Int64Type, TimeUnit};
use overhand_sdk::{Error, Result, Value};
use parquet::basic::Type;
use parquet::file::metadata::FileMetaData;
use parquet::schema::types::ColumnDescriptor;

use super::settings::Settings;

const FIRST_GREGORIAN_DAY: i32 = -141_427;
/// Before 1900 Java's old calendar kept each zone at its standard offset of today, and not at its local mean time.
const FIRST_UNCHANGED_SECOND: i64 = -2_208_988_800;
const SECONDS_PER_DAY: i64 = 86_400;

#[derive(Clone, Default)]
pub(super) struct Calendar {
    rebases_dates: bool,
    rebases_int96: bool,
    zone: Option<String>,
}

impl Calendar {
    pub(super) fn of(file: &FileMetaData, settings: &Settings) -> Self {
        let find = |key: &str| file.key_value_metadata().into_iter().flatten().find(|pair| pair.key == key);
        let get = |key: &str| find(key).and_then(|pair| pair.value.clone());
        let is_by_spark = find("org.apache.spark.sql.parquet.row.metadata").is_some();
        let version = get("org.apache.spark.version").map(|version| {
            Vec::from_iter(version.split('.').take(2).map(|number| number.parse().unwrap_or(u32::MAX)))
        });
        // Spark names its version since 2.4.
        let is_before = |first: [u32; 2]| {
            version.as_ref().map_or(is_by_spark && is_old_writer(file), |own| own[..] < first[..])
        };
        let by_hive = get("writer.date.proleptic").is_some_and(|own| own == "false");
        let is_julian =
            |first, key| settings.is_julian.unwrap_or(by_hive || is_before(first) || find(key).is_some());
        Self {
            rebases_dates: is_julian([3, 0], "org.apache.spark.legacyDateTime"),
            rebases_int96: is_julian([3, 1], "org.apache.spark.legacyINT96"),
            zone: settings
                .writer_zone
                .clone()
                .or(get("org.apache.spark.timeZone"))
                .or(get("writer.time.zone")),
        }
    }

    /// Whether some values of this column, which is read as `data_type`, may have to change.
    pub(super) fn rebases(&self, column: &ColumnDescriptor, data_type: &DataType) -> bool {
        match data_type {
            DataType::Timestamp(..) if column.physical_type() == Type::INT96 => self.rebases_int96,
            DataType::Date32 | DataType::Timestamp(_, Some(_)) => self.rebases_dates,
            _ => false,
        }
    }

    pub(super) fn is_gregorian(&self) -> bool {
        !self.rebases_dates && !self.rebases_int96
    }

    /// `column` in the Gregorian calendar. `leaves` are the Parquet columns that it was read from.
    pub(super) fn rebase(
        &self,
        column: &ArrayRef,
        leaves: &mut dyn Iterator<Item = &ColumnDescriptor>,
    ) -> Result<ArrayRef> {
        if column.data_type().is_nested() {
            let data = column.to_data();
            let child = |child: &ArrayData| Ok(self.rebase(&make_array(child.clone()), leaves)?.to_data());
            let children = data.child_data().iter().map(child).collect::<Result<_>>()?;
            return Ok(make_array(data.into_builder().child_data(children).build()?));
        }
        match column.data_type() {
            own if !leaves.next().is_some_and(|leaf| self.rebases(leaf, own)) => Ok(column.clone()),
            DataType::Timestamp(unit, _) => {
                let per_second = match unit {
                    TimeUnit::Second => 1,
                    TimeUnit::Millisecond => 1_000,
                    TimeUnit::Microsecond => 1_000_000,
                    TimeUnit::Nanosecond => 1_000_000_000,
                };
                let rebase = |count: i64| match count.div_euclid(per_second) {
                    FIRST_UNCHANGED_SECOND.. => Ok(count),
                    early => self
                        .rebase_second(early)
                        .and_then(|own| count.checked_add((own - early) * per_second))
                        .ok_or_else(|| self.refusal()),
                };
                let counts = cast(column, &DataType::Int64)?
                    .as_primitive::<Int64Type>()
                    .try_unary::<_, Int64Type, _>(rebase)?;
                Ok(cast(&counts, column.data_type())?)
            }
            _ => {
                let rebase = |day| rebase_day(day).ok_or_else(|| self.refusal());
                Ok(std::sync::Arc::new(
                    column.as_primitive::<Date32Type>().try_unary::<_, Date32Type, _>(rebase)?,
                ))
            }
        }
    }

    fn rebase_second(&self, second: i64) -> Option<i64> {
        let zone: Tz =
            self.zone.as_deref().map(|zone| if zone == "Z" { "UTC" } else { zone })?.parse().ok()?;
        let standard_offset = |year| {
            let offset = |month| {
                Some(
                    zone.offset_from_utc_date(&NaiveDate::from_ymd_opt(year, month, 15)?)
                        .fix()
                        .local_minus_utc(),
                )
            };
            offset(1).min(offset(7))
        };
        // Where that offset has changed, it is unknown which one the writer's Java had.
        let offset = standard_offset(2030)
            .filter(|now| (2010..2030).all(|year| standard_offset(year) == Some(*now)))?;
        let local = second + i64::from(offset);
        let day = rebase_day(local.div_euclid(SECONDS_PER_DAY).try_into().ok()?)?;
        let local = DateTime::from_timestamp(
            i64::from(day) * SECONDS_PER_DAY + local.rem_euclid(SECONDS_PER_DAY),
            0,
        )?;
        Some(zone.from_local_datetime(&local.naive_utc()).latest()?.timestamp())
    }

    fn refusal(&self) -> Error {
        let why = match &self.zone {
            Some(zone) => format!("that cannot be rebased for the zone {zone}"),
            None => "and does not say in which zone it was written".to_owned(),
        };
        Error::invalid_data(format!("it has a time before 1900 in the old Java calendar, {why}")).with_hint(
            "set the option writer_zone, as to UTC or Europe/Berlin, or calendar=gregorian to take such times as they are stored",
        )
    }
}

/// Other programs write Spark's schema too, but none with so old a library.
fn is_old_writer(file: &FileMetaData) -> bool {
    let version = file.created_by().and_then(|writer| writer.strip_prefix("parquet-mr version 1."));
    version.and_then(|version| version.split('.').next()?.parse().ok()).is_some_and(|minor: u32| minor <= 10)
}

/// Whether a stored bound is the same in both calendars.
pub(super) fn is_unchanged(bound: &Value) -> bool {
    match *bound {
        Value::Date(day) => day >= FIRST_GREGORIAN_DAY,
        Value::Timestamp(nanos) => nanos >= i128::from(FIRST_UNCHANGED_SECOND) * 1_000_000_000,
        _ => true,
    }
}

fn rebase_day(day: i32) -> Option<i32> {
    /// From 1 March of the Julian year 0 to 1970. Counting from March puts the leap day last.
    const DAYS_BEFORE_EPOCH: i64 = 719_470;
    if day >= FIRST_GREGORIAN_DAY {
        return Some(day);
    }
    let days = i64::from(day) + DAYS_BEFORE_EPOCH;
    let year = (4 * days + 3).div_euclid(1461);
    let day_of_year = days - (1461 * year).div_euclid(4);
    let month = (5 * day_of_year + 2) / 153;
    let first =
        NaiveDate::from_ymd_opt((year + month / 10).try_into().ok()?, (month as u32 + 2) % 12 + 1, 1)?;
    // A 29 February that the Gregorian calendar lacks becomes 1 March.
    Some(first.to_epoch_days() + (day_of_year - (153 * month + 2) / 5) as i32)
}
