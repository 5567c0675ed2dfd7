//! Combining the rows that share a key.

mod count;
mod extreme;
pub(crate) mod key_index;
mod sum;
mod table;

use std::fmt;
use std::sync::Arc;

use overhand_sdk::arrow::array::ArrayRef;
use overhand_sdk::arrow::datatypes::{DataType, Schema};
use overhand_sdk::{Error, Result};

pub(crate) use table::{Combiner, GroupTable};

use crate::keys::Columns;

/// A function of all the rows of a group, such as a sum. Implement it for your own.
///
/// It may be computed in parts, on both sides of a shuffle and around spills, in any order.
pub trait Aggregator: Send + Sync + fmt::Debug {
    /// An accumulator with no groups, for input columns of these types.
    ///
    /// Dictionary and run-end encoded columns come as their values, maps and fixed-size lists as
    /// lists, and fixed-size binaries as binaries.
    fn accumulator(&self, input: &[DataType]) -> Result<Box<dyn Accumulator>>;

    /// Whether a result is one of the first column's values, and so gets that column's own type back.
    fn picks_a_value(&self) -> bool {
        false
    }
}

/// The running state of many groups, updated a whole column at a time.
pub trait Accumulator: Send {
    /// Makes the number of groups `groups`, by adding empty ones.
    fn grow(&mut self, groups: usize);

    /// Adds row `i` of `input` to group `groups[i]`.
    fn update(&mut self, input: &[ArrayRef], groups: &[u32]) -> Result<()>;

    /// Adds row `i` of `states`, which came from [`take_states`](Self::take_states), to group `groups[i]`.
    fn merge(&mut self, states: &[ArrayRef], groups: &[u32]) -> Result<()>;

    /// Columns with a row of state for each group, always of the same types. Leaves no groups.
    fn take_states(&mut self) -> Result<Vec<ArrayRef>>;

    /// The result for each row of `states`.
    fn evaluate(&self, states: &[ArrayRef]) -> Result<ArrayRef>;

    /// The bytes held.
    fn memory(&self) -> usize;
}

/// An [`Aggregator`] with its input columns and the name of its result.
#[derive(Debug, Clone)]
pub struct Aggregate {
    name: String,
    columns: Columns,
    aggregator: Arc<dyn Aggregator>,
    /// The function, unless it is a user's own.
    #[doc(hidden)]
    pub built_in: Option<&'static str>,
}

impl Aggregate {
    /// Applies `aggregator` to `columns`, and calls the result `name`.
    pub fn new(
        name: impl Into<String>,
        columns: impl IntoIterator<Item = impl Into<String>>,
        aggregator: impl Aggregator + 'static,
    ) -> Self {
        Self {
            name: name.into(),
            columns: Columns::named(columns),
            aggregator: Arc::new(aggregator),
            built_in: None,
        }
    }

    /// Renames the result. Built-in ones are otherwise named like `sum(price)`.
    #[must_use]
    pub fn alias(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Reads the columns at `positions`, from 0, in place of those that it names.
    #[must_use]
    pub fn by_position(self, positions: impl IntoIterator<Item = usize>) -> Self {
        Self { columns: Columns::at(positions), ..self }
    }

    /// The same, with the names that its columns have in `schema`.
    #[doc(hidden)]
    pub fn named_in(self, schema: &Schema) -> Result<Self> {
        let names = self.columns.find_in(schema)?.into_iter().map(|at| schema.field(at).name());
        Ok(Self { columns: Columns::named(names), ..self })
    }

    /// The name of the result.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The columns that it reads by name.
    pub fn columns(&self) -> &[String] {
        &self.columns.names
    }

    fn input_columns(&self, schema: &Schema) -> Result<Vec<usize>> {
        let columns = self.columns.find_in(schema)?;
        match (self.built_in, columns.len()) {
            (None, _) | (Some(_), 1) | (Some("count"), 0) => Ok(columns),
            (Some(function), given) => {
                Err(Error::invalid_argument(format!("`{function}` takes one column, not {given}"))
                    .at(format_args!("`{}`", self.name))
                    .with_hint("give `by_position` one position"))
            }
        }
    }

    fn built_in(function: &'static str, column: String, aggregator: impl Aggregator + 'static) -> Self {
        Self { built_in: Some(function), ..Self::new(format!("{function}({column})"), [column], aggregator) }
    }
}

/// The sum of the values that are not null. Integers give 64 bits, and decimals ten more digits.
/// Overflow is an error.
pub fn sum(column: impl Into<String>) -> Aggregate {
    Aggregate::built_in("sum", column.into(), sum::Sum)
}

/// The mean of the values that are not null: a double, or a decimal with four more digits.
pub fn avg(column: impl Into<String>) -> Aggregate {
    Aggregate::built_in("avg", column.into(), sum::Avg)
}

/// The smallest value that is not null.
pub fn min(column: impl Into<String>) -> Aggregate {
    Aggregate::built_in("min", column.into(), extreme::Extreme(std::cmp::Ordering::Less))
}

/// The largest value that is not null. NaN is above every number.
pub fn max(column: impl Into<String>) -> Aggregate {
    Aggregate::built_in("max", column.into(), extreme::Extreme(std::cmp::Ordering::Greater))
}

/// How many values are not null.
pub fn count(column: impl Into<String>) -> Aggregate {
    Aggregate::built_in("count", column.into(), count::Count)
}

/// How many rows there are: `count(*)`.
pub fn count_rows() -> Aggregate {
    Aggregate { built_in: Some("count"), ..Aggregate::new("count(*)", [""; 0], count::Count) }
}

/// Keys to group by, and what to compute for each group. The result has the keys, then the aggregates.
///
/// With no aggregates it gives the distinct keys. With no keys it gives one row.
#[derive(Debug, Clone)]
pub struct Aggregation {
    keys: Columns,
    aggregates: Vec<Aggregate>,
}

impl Aggregation {
    /// The columns whose values are compared or added: the keys, and those of each built-in function but `count`.
    #[doc(hidden)]
    pub fn compared_columns(&self) -> impl Iterator<Item = &String> {
        let comparing = self.aggregates.iter().filter(|one| one.built_in.is_some_and(|name| name != "count"));
        self.keys().iter().chain(comparing.flat_map(Aggregate::columns))
    }

    /// Computes `aggregates` for each distinct value of `keys`.
    pub fn new(
        keys: impl IntoIterator<Item = impl Into<String>>,
        aggregates: impl IntoIterator<Item = Aggregate>,
    ) -> Self {
        Self { keys: Columns::named(keys), aggregates: aggregates.into_iter().collect() }
    }

    /// As [`new`](Self::new), with the keys at `positions`, from 0. Columns may then share a name.
    pub fn by_position(
        positions: impl IntoIterator<Item = usize>,
        aggregates: impl IntoIterator<Item = Aggregate>,
    ) -> Self {
        Self { keys: Columns::at(positions), aggregates: aggregates.into_iter().collect() }
    }

    /// The columns that it groups by name.
    pub fn keys(&self) -> &[String] {
        &self.keys.names
    }

    /// What it computes.
    pub fn aggregates(&self) -> &[Aggregate] {
        &self.aggregates
    }
}

/// Calls `visit` with the group and value of each row that is not null.
#[inline]
fn for_each_valid<T: overhand_sdk::arrow::datatypes::ArrowPrimitiveType>(
    values: &overhand_sdk::arrow::array::PrimitiveArray<T>,
    groups: &[u32],
    mut visit: impl FnMut(usize, T::Native),
) {
    use overhand_sdk::arrow::array::Array;
    match values.nulls() {
        Some(nulls) => nulls.valid_indices().for_each(|row| visit(groups[row] as usize, values.value(row))),
        None => groups.iter().zip(values.values()).for_each(|(group, value)| visit(*group as usize, *value)),
    }
}
