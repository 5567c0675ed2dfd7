//! From values to text that reads back as the same value. A value that has no such text is refused.

use std::fmt::Write;

use overhand_sdk::arrow::array::timezone::Tz;
use overhand_sdk::arrow::array::{Array, AsArray, make_array};
use overhand_sdk::arrow::buffer::ScalarBuffer;
use overhand_sdk::arrow::compute::kernels::cast_utils::{
    parse_interval_day_time, parse_interval_month_day_nano, parse_interval_year_month,
};
use overhand_sdk::arrow::datatypes::*;
use overhand_sdk::arrow::util::display::{ArrayFormatter, FormatOptions};
use overhand_sdk::types::is_uuid;
use overhand_sdk::{Error, Result, type_name};

use super::spelling::{ISO_DATE, NANOS_PER_SECOND, nanos_per, parse_duration, parse_moment};

/// From 1973 to 9999, in seconds. Before that, some zones were off UTC by seconds, which an offset does not show.
const PLAIN_INSTANTS: std::ops::Range<i128> = 94_694_400..253_402_214_400;
/// About 250,000 years, a little under what the calendar reaches.
const MAX_SECONDS: i128 = 7_900_000_000_000;

type Spell<'a> = Box<dyn Fn(usize, &mut String) -> Option<()> + 'a>;

/// Writes the values of one flat column.
pub(crate) struct Formatter<'a> {
    data_type: &'a DataType,
    spell: Spell<'a>,
}

impl<'a> Formatter<'a> {
    pub(crate) fn new(field: &Field, array: &'a dyn Array) -> Result<Self> {
        use DataType as T;
        let arrows =
            ArrayFormatter::try_new(array, &const { FormatOptions::new().with_display_error(false) })?;
        let plain = move |row: usize, out: &mut String| arrows.value(row).write(out).ok();
        let spell: Spell = match array.data_type() {
            T::FixedSizeBinary(_) if is_uuid(field) => Box::new(move |row, out| {
                let start = out.len();
                plain(row, out)
                    .map(|()| [20, 16, 12, 8].into_iter().for_each(|at| out.insert(start + at, '-')))
            }),
            T::Decimal32(..) => decimals::<Decimal32Type>(array, plain),
            T::Decimal64(..) => decimals::<Decimal64Type>(array, plain),
            T::Decimal128(..) => decimals::<Decimal128Type>(array, plain),
            T::Decimal256(..) => decimals::<Decimal256Type>(array, plain),
            T::Date64 => instants(array, TimeUnit::Millisecond, plain)?,
            T::Timestamp(unit, _) => instants(array, *unit, plain)?,
            T::Duration(unit) => {
                let counts = counts_of(array);
                read_back(plain, move |row, text| {
                    parse_duration(text) == Some(i128::from(counts[row]) * nanos_per(*unit))
                })
            }
            T::Interval(IntervalUnit::YearMonth) => {
                intervals::<IntervalYearMonthType, _>(array, plain, parse_interval_year_month)
            }
            T::Interval(IntervalUnit::DayTime) => {
                intervals::<IntervalDayTimeType, _>(array, plain, parse_interval_day_time)
            }
            T::Interval(IntervalUnit::MonthDayNano) => {
                intervals::<IntervalMonthDayNanoType, _>(array, plain, parse_interval_month_day_nano)
            }
            _ => Box::new(plain),
        };
        Ok(Self { data_type: array.data_type(), spell })
    }

    /// Appends the value in `row`, which is not null.
    #[inline]
    pub(crate) fn write(&self, row: usize, out: &mut String) -> Result<()> {
        (self.spell)(row, out).ok_or_else(|| {
            let message =
                format!("a value is beyond the range that {} has as text", type_name(self.data_type));
            Error::invalid_data(message)
                .with_hint("filter those rows out, leave the column out, or write Parquet or Arrow")
        })
    }
}

fn counts_of(array: &dyn Array) -> ScalarBuffer<i64> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

fn read_back<'a>(
    plain: impl Fn(usize, &mut String) -> Option<()> + 'a,
    is_same: impl Fn(usize, &str) -> bool + 'a,
) -> Spell<'a> {
    Box::new(move |row, out| {
        let start = out.len();
        plain(row, out).filter(|()| is_same(row, &out[start..]))
    })
}

fn intervals<'a, T: ArrowPrimitiveType, E: 'a>(
    array: &'a dyn Array,
    plain: impl Fn(usize, &mut String) -> Option<()> + 'a,
    parse: fn(&str) -> Result<T::Native, E>,
) -> Spell<'a> {
    read_back(plain, move |row, text| {
        parse(text).is_ok_and(|own| own == array.as_primitive::<T>().value(row))
    })
}

/// Arrow would cut off the digits that the precision has no room for.
fn decimals<'a, T: DecimalType>(
    array: &'a dyn Array,
    plain: impl Fn(usize, &mut String) -> Option<()> + 'a,
) -> Spell<'a> {
    let decimals = array.as_primitive::<T>();
    let (precision, scale) = (decimals.precision(), decimals.scale());
    Box::new(move |row, out| match decimals.value(row) {
        zero if scale < 0 && zero.is_zero() => out.write_char('0').ok(),
        value => T::is_valid_decimal_precision(value, precision).then(|| plain(row, out))?,
    })
}

fn instants<'a>(
    array: &'a dyn Array,
    unit: TimeUnit,
    plain: impl Fn(usize, &mut String) -> Option<()> + 'a,
) -> Result<Spell<'a>> {
    let (counts, utc, is_zoned) = (
        counts_of(array),
        "+00:00".parse::<Tz>()?,
        matches!(array.data_type(), DataType::Timestamp(_, Some(_))),
    );
    let in_utc = make_array(
        array.to_data().into_builder().data_type(DataType::Timestamp(unit, Some("+00:00".into()))).build()?,
    );
    let per_second = (NANOS_PER_SECOND / nanos_per(unit)) as i64;
    Ok(Box::new(move |row, out| {
        let (start, seconds) = (out.len(), i128::from(counts[row] / per_second));
        (seconds.abs() < MAX_SECONDS).then(|| plain(row, out))??;
        let is_same = |text: &str| {
            parse_moment(text, ISO_DATE, &utc)
                .is_some_and(|own| own.nanos == i128::from(counts[row]) * nanos_per(unit))
        };
        if !is_zoned || PLAIN_INSTANTS.contains(&seconds) || is_same(&out[start..]) {
            return Some(());
        }
        out.truncate(start);
        ArrayFormatter::try_new(&in_utc, &FormatOptions::new().with_display_error(false))
            .ok()?
            .value(row)
            .write(out)
            .ok()
    }))
}
