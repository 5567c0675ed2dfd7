//! What a source knows about its rows before reading them.

use std::collections::BTreeMap;

use serde::ser::SerializeStruct;
use serde::{Deserialize, Serialize, Serializer};

use crate::Value;

/// A figure, and how far it can be trusted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[doc(alias("Precision"))]
pub enum Estimate<T> {
    /// The true value.
    Exact(T),
    /// A guess. As a `min` or `max` it is still a bound: no value lies beyond it.
    Estimated(T),
    /// Nothing is known.
    #[default]
    Unknown,
}

impl<T> Estimate<T> {
    /// The figure, exact or not.
    pub fn value(&self) -> Option<&T> {
        match self {
            Self::Exact(value) | Self::Estimated(value) => Some(value),
            Self::Unknown => None,
        }
    }

    fn loosen(self) -> Self {
        match self {
            Self::Exact(value) => Self::Estimated(value),
            other => other,
        }
    }
}

impl Estimate<u64> {
    fn plus(self, other: Self) -> Self {
        match (self, other, self.value().zip(other.value())) {
            (Self::Exact(a), Self::Exact(b), _) => Self::Exact(a.saturating_add(b)),
            (_, _, Some((a, b))) => Self::Estimated(a.saturating_add(*b)),
            _ => Self::Unknown,
        }
    }
}

/// Figures for a split or a whole scan. Start from `default()` and set what is known.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Statistics {
    /// How many rows.
    pub rows: Estimate<u64>,
    /// How many bytes the rows take, uncompressed.
    pub bytes: Estimate<u64>,
    /// Figures for columns, by name.
    pub columns: BTreeMap<String, ColumnStatistics>,
}

/// Figures for one column. NaN counts as the largest number.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct ColumnStatistics {
    /// The smallest value that is not null.
    pub min: Estimate<Value>,
    /// The largest value that is not null.
    pub max: Estimate<Value>,
    /// How many nulls.
    pub nulls: Estimate<u64>,
    /// How many different values. Engines order joins by it, so a rough guess is better than none.
    #[serde(default)]
    pub distinct: Estimate<u64>,
}

/// A checkpoint's manifest has no `distinct`. Formats that do not name their fields cannot leave one out.
impl Serialize for ColumnStatistics {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let has_distinct = self.distinct != Estimate::Unknown || !serializer.is_human_readable();
        let mut fields = serializer.serialize_struct("ColumnStatistics", 3 + usize::from(has_distinct))?;
        fields.serialize_field("min", &self.min)?;
        fields.serialize_field("max", &self.max)?;
        fields.serialize_field("nulls", &self.nulls)?;
        if has_distinct {
            fields.serialize_field("distinct", &self.distinct)?;
        }
        fields.end()
    }
}

impl Statistics {
    /// The figures of all `parts` together.
    pub fn sum<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut parts = parts.into_iter();
        let Some(mut total) = parts.next().cloned() else {
            return Self { rows: Estimate::Exact(0), bytes: Estimate::Exact(0), columns: BTreeMap::new() };
        };
        for part in parts {
            total.rows = total.rows.plus(part.rows);
            total.bytes = total.bytes.plus(part.bytes);
            total.columns.retain(|name, column| {
                let other = part.columns.get(name);
                other.map(|other| column.absorb(other, part.rows)).is_some()
            });
        }
        total
    }

    /// The figures after an unknown share of the rows is dropped.
    pub(crate) fn loosen(&mut self) {
        self.rows = self.rows.loosen();
        self.bytes = self.bytes.loosen();
        for column in self.columns.values_mut() {
            column.min = std::mem::take(&mut column.min).loosen();
            column.max = std::mem::take(&mut column.max).loosen();
            column.nulls = column.nulls.loosen();
            column.distinct = column.distinct.loosen();
        }
    }
}

impl ColumnStatistics {
    /// `other` speaks of `rows` more rows.
    fn absorb(&mut self, other: &Self, rows: Estimate<u64>) {
        self.distinct = self.distinct_with(other, rows).map_or(Estimate::Unknown, Estimate::Estimated);
        let outer = |ours: &Estimate<Value>, theirs: &Estimate<Value>, keep_ours| match ours
            .value()?
            .compare(theirs.value()?)?
        {
            order if order == keep_ours => Some(ours.clone()),
            _ => Some(theirs.clone()),
        };
        self.min = outer(&self.min, &other.min, std::cmp::Ordering::Less).unwrap_or_default();
        self.max = outer(&self.max, &other.max, std::cmp::Ordering::Greater).unwrap_or_default();
        self.nulls = self.nulls.plus(other.nulls);
    }

    /// A part that repeats each of its values many times has probably seen all that there are.
    fn distinct_with(&self, other: &Self, rows: Estimate<u64>) -> Option<u64> {
        const MANY_TIMES: u64 = 100;
        let (ours, theirs) = (*self.distinct.value()?, *other.distinct.value()?);
        let lies_below = |low: &Self, high: &Self| Some(low.max.value()?.compare(high.min.value()?)?.is_lt());
        let are_apart = lies_below(self, other) == Some(true) || lies_below(other, self) == Some(true);
        let repeats = rows.value().is_some_and(|rows| theirs.saturating_mul(MANY_TIMES) < *rows);
        Some(if repeats && !are_apart { ours.max(theirs) } else { ours.saturating_add(theirs) })
    }
}
