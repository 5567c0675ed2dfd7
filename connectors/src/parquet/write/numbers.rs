//! Pages of `INT32`, `INT64`, `FLOAT` and `DOUBLE`.

use multiversion::multiversion;
use overhand_sdk::arrow::array::{Array, AsArray};
use overhand_sdk::arrow::buffer::ScalarBuffer;
use overhand_sdk::arrow::compute::cast;
use overhand_sdk::arrow::datatypes::{ArrowNativeType, DataType, Decimal128Type, ToByteSlice};
use parquet::basic::{Encoding, Type};
use parquet::errors::{ParquetError, Result};
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::bits::{LARGEST_DELTA, width_of, write_deltas};
use super::chunk::{Values, Written};
use super::dictionary::{Dictionary, Entries};
use super::number_codes::NumberCodes;
use super::settings::Settings;

pub(super) fn values_for(data_type: &DataType, stored: Type, settings: Settings) -> Option<Box<dyn Values>> {
    use DataType as T;
    let is_signed = data_type.is_signed_integer()
        || matches!(data_type, T::UInt8 | T::UInt16 | T::Decimal128(..))
        || matches!(data_type, T::Date32 | T::Time32(_) | T::Time64(_) | T::Timestamp(..) | T::Duration(_));
    Some(match (stored, data_type) {
        (Type::INT32, _) if is_signed => Numbers::<i32>::boxed(settings),
        (Type::INT64, _) if is_signed => Numbers::<i64>::boxed(settings),
        (Type::FLOAT, T::Float32) => Numbers::<f32>::boxed(settings),
        (Type::DOUBLE, T::Float64) => Numbers::<f64>::boxed(settings),
        _ => return None,
    })
}

trait Number: ArrowNativeType {
    const LOWEST: Self;
    const HIGHEST: Self;

    fn bits(self) -> u64;

    /// The values that `bytes` hold, end to end.
    fn all_in(bytes: &[u8]) -> impl Iterator<Item = Self>;

    /// How far integers with these bounds lie apart.
    fn range(_bounds: (Self, Self)) -> Option<u64> {
        None
    }

    /// The low bits, and whether they are all of it.
    fn from_decimal(_digits: i128) -> (Self, bool) {
        (Self::default(), false)
    }

    /// The most that neighbours differ by, where deltas can hold them.
    fn largest_delta(_values: &[Self], _bounds: (Self, Self)) -> Option<u64> {
        None
    }

    fn write_deltas(_values: &[Self], _page: &mut Vec<u8>) {}

    fn as_stored(bounds: (Self, Self)) -> (Self, Self) {
        bounds
    }

    fn statistics(figures: ValueStatistics<Self>) -> Statistics;
}

macro_rules! integers {
    ($($native:ty => $variant:ident),*) => {$(
        impl Number for $native {
            const LOWEST: Self = Self::MIN;
            const HIGHEST: Self = Self::MAX;

            fn bits(self) -> u64 {
                self as u64
            }

            fn all_in(bytes: &[u8]) -> impl Iterator<Item = Self> {
                bytes.as_chunks().0.iter().map(|value| Self::from_ne_bytes(*value))
            }

            fn range((min, max): (Self, Self)) -> Option<u64> {
                Some(max.abs_diff(min).into())
            }

            fn from_decimal(digits: i128) -> (Self, bool) {
                (digits as Self, i128::from(digits as Self) == digits)
            }

            fn largest_delta(values: &[Self], (min, max): (Self, Self)) -> Option<u64> {
                let fitting = |delta| Some(u64::from(delta)).filter(|delta| *delta <= LARGEST_DELTA);
                let deltas = values.iter().zip(&values[1..]).map(|(a, b)| a.abs_diff(*b));
                fitting(max.abs_diff(min)).or_else(|| fitting(deltas.max()?))
            }

            fn write_deltas(values: &[Self], page: &mut Vec<u8>) {
                write_deltas(values, page);
            }

            fn statistics(figures: ValueStatistics<Self>) -> Statistics {
                Statistics::$variant(figures)
            }
        }
    )*};
}

macro_rules! floats {
    ($($native:ty => $variant:ident),*) => {$(
        impl Number for $native {
            const LOWEST: Self = Self::NEG_INFINITY;
            const HIGHEST: Self = Self::INFINITY;

            fn bits(self) -> u64 {
                self.to_bits().into()
            }

            fn all_in(bytes: &[u8]) -> impl Iterator<Item = Self> {
                bytes.as_chunks().0.iter().map(|value| Self::from_ne_bytes(*value))
            }

            /// The specification has a zero stand for both zeros.
            fn as_stored((min, max): (Self, Self)) -> (Self, Self) {
                (if min == 0.0 { -0.0 } else { min }, if max == 0.0 { 0.0 } else { max })
            }

            fn statistics(figures: ValueStatistics<Self>) -> Statistics {
                Statistics::$variant(figures)
            }
        }
    )*};
}

integers!(i32 => Int32, i64 => Int64);
floats!(f32 => Float, f64 => Double);

struct Numbers<N> {
    uses_deltas: bool,
    codes: NumberCodes,
    bounds: Option<(N, N)>,
}

impl<N: Number> Numbers<N> {
    fn boxed(settings: Settings) -> Box<dyn Values> {
        Box::new(Self { uses_deltas: settings.uses_deltas, codes: NumberCodes::default(), bounds: None })
    }
}

fn as_stored<N: Number>(values: &dyn Array) -> Result<ScalarBuffer<N>> {
    let data = match (values.as_primitive_opt::<Decimal128Type>(), values.data_type().primitive_width()) {
        (Some(decimals), _) => {
            let too_large = || {
                ParquetError::General(format!(
                    "a value is too large for {}",
                    overhand_sdk::type_name(values.data_type())
                ))
            };
            return narrow_decimals(decimals.values()).map(Into::into).ok_or_else(too_large);
        }
        (None, Some(..4)) => cast(values, &DataType::Int32)?.to_data(),
        (None, _) => values.to_data(),
    };
    Ok(ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len()))
}

#[multiversion(targets = "simd")]
fn narrow_decimals<N: Number>(decimals: &[i128]) -> Option<Vec<N>> {
    let (mut numbers, mut all_fit) = (vec![N::default(); decimals.len()], true);
    for (number, digits) in numbers.iter_mut().zip(decimals) {
        let fits;
        (*number, fits) = N::from_decimal(*digits);
        all_fit &= fits;
    }
    all_fit.then_some(numbers)
}

#[multiversion(targets = "simd")]
fn bounds_of<N: Number>(values: &[N]) -> Option<(N, N)> {
    let (mut min, mut max) = (N::HIGHEST, N::LOWEST);
    for value in values {
        min = if *value < min { *value } else { min };
        max = if *value > max { *value } else { max };
    }
    (min <= max).then(|| N::as_stored((min, max)))
}

/// The most entries with which codes take fewer bits than deltas would. An entry is counted at a
/// quarter of its size, since it compresses and later pages share it.
fn most_entries<N>(values_seen: usize, largest_delta: u64) -> usize {
    let (values, delta_bits) = (values_seen.max(8192), width_of(largest_delta) as usize + 1);
    let pays = |width: &usize| width + ((2 * size_of::<N>()) << width) / values < delta_bits;
    1 << (0..18).take_while(pays).last().unwrap_or(0)
}

impl<N: Number> Values for Numbers<N> {
    fn write(
        &mut self,
        values: &dyn Array,
        dictionary: &mut Dictionary,
        page: &mut Vec<u8>,
    ) -> Result<Written> {
        let values: &[N] = &as_stored(values)?;
        let bounds = bounds_of(values);
        let all_bounds: Vec<N> =
            [self.bounds, bounds].into_iter().flatten().flat_map(<[N; 2]>::from).collect();
        self.bounds = bounds_of(&all_bounds);

        let largest_delta =
            bounds.filter(|_| self.uses_deltas).and_then(|bounds| N::largest_delta(values, bounds));
        let most = largest_delta
            .map_or(usize::MAX, |delta| most_entries::<N>(dictionary.values_seen() + values.len(), delta));
        if let Some(known) = dictionary.open_entries() {
            let count = dictionary.values_seen() + values.len();
            self.codes.fit(self.bounds.and_then(N::range), count, N::all_in(known).map(N::bits));
        }
        let append_codes = |rows, entries: &mut Entries, codes: &mut Vec<u32>| {
            self.codes.extend(&values[rows], N::bits, |value| entries.add(&[value.to_byte_slice()]), codes)
        };
        let encoding = if dictionary.write(values.len(), most, append_codes, page).is_some() {
            Encoding::RLE_DICTIONARY
        } else if largest_delta.is_some() {
            N::write_deltas(values, page);
            Encoding::DELTA_BINARY_PACKED
        } else {
            page.extend_from_slice(values.to_byte_slice());
            Encoding::PLAIN
        };
        if encoding != Encoding::RLE_DICTIONARY {
            self.codes = NumberCodes::default();
        }
        Ok(Written {
            encoding,
            bounds: bounds.map(|(min, max)| (min.to_byte_slice().into(), max.to_byte_slice().into())),
        })
    }

    fn memory(&self) -> usize {
        self.codes.memory()
    }

    fn statistics(&self, nulls: u64) -> Statistics {
        let (min, max) = self.bounds.unzip();
        N::statistics(ValueStatistics::new(min, max, None, Some(nulls), false))
    }
}
