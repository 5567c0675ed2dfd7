//! Finding the number of a key among those of a join's small side.

use overhand_sdk::Result;
use overhand_sdk::arrow::array::{Array, RecordBatch, downcast_integer_array};
use overhand_sdk::arrow::datatypes::{ArrowNativeType, Schema};
use overhand_sdk::size::slices;
use overhand_shuffle_core::internal::{KeyIndex, key_index};

use super::pairs::NO_ROW;

/// So many slots take no more memory than a key's place in a hash table.
const MAX_SLOTS_PER_KEY: u64 = 4;

pub(super) enum Lookup {
    /// For integers that lie close together, as most primary keys do: a slot for each from `first` on.
    Dense {
        first: i64,
        slots: Vec<u32>,
    },
    Hashed(Box<dyn KeyIndex>),
}

impl Lookup {
    /// Also gives the number of each row of `keys`, which has no nulls. They count up as keys first appear.
    pub(super) fn new(keys: &RecordBatch) -> Result<(Self, Vec<u32>)> {
        if let Some(dense) = Self::dense(keys) {
            return Ok(dense);
        }
        let fields = keys.schema_ref().fields().iter().map(|own| own.as_ref().clone().with_nullable(false));
        let mut index = key_index(&Schema::new(Vec::from_iter(fields)), (0..keys.num_columns()).collect())?;
        let mut numbers = Vec::with_capacity(keys.num_rows());
        for slice in slices(keys) {
            index.assign(&slice?, &mut numbers)?;
        }
        Ok((Self::Hashed(index), numbers))
    }

    fn dense(keys: &RecordBatch) -> Option<(Self, Vec<u32>)> {
        let [column] = keys.columns() else { return None };
        let values: Vec<i64> = map_integers(column, |value| value)?.into_iter().collect::<Option<_>>()?;
        let (first, last) = (*values.iter().min()?, *values.iter().max()?);
        let span =
            Some(last.abs_diff(first)).filter(|span| *span < MAX_SLOTS_PER_KEY * values.len() as u64)?;
        let (mut slots, mut next) = (vec![NO_ROW; span as usize + 1], 0);
        let number = |value: &i64| {
            let slot = &mut slots[value.abs_diff(first) as usize];
            if *slot == NO_ROW {
                (*slot, next) = (next, next + 1);
            }
            *slot
        };
        let numbers = values.iter().map(number).collect();
        Some((Self::Dense { first, slots }, numbers))
    }

    /// The number of each row's key, or [`NO_ROW`]. That of a null key means nothing.
    pub(super) fn find(&self, keys: &RecordBatch) -> Result<Vec<u32>> {
        Ok(match self {
            Self::Hashed(index) => index.find(keys)?.into_iter().map(|own| own.unwrap_or(NO_ROW)).collect(),
            Self::Dense { first, slots } => {
                let slot = |value: Option<i64>| slots.get(usize::try_from(value?.checked_sub(*first)?).ok()?);
                map_integers(keys.column(0), |value| slot(value).copied().unwrap_or(NO_ROW))
                    .unwrap_or_default()
            }
        })
    }

    pub(super) fn memory(&self) -> usize {
        match self {
            Self::Dense { slots, .. } => size_of_val(&slots[..]),
            Self::Hashed(index) => index.memory(),
        }
    }
}

/// `None` unless the column has integers. One that is too large for an `i64` comes as `None`.
fn map_integers<T>(column: &dyn Array, map: impl Fn(Option<i64>) -> T) -> Option<Vec<T>> {
    downcast_integer_array!(
        column => Some(column.values().iter().map(|value| map(value.to_i64())).collect()),
        _ => None
    )
}
