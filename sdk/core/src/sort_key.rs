//! One column of a sort order.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::arrow::datatypes::Schema;
use crate::{Error, Result, column_at, column_index};

/// A column and a direction. As in Spark, nulls come first ascending and last descending.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SortKey {
    /// The column's name. A key by position has one like `#2`, for display.
    pub column: String,
    /// The column's position, if that finds it in place of its name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub position: Option<usize>,
    /// Whether large values come first.
    pub descending: bool,
    /// Whether nulls come before all values.
    pub nulls_first: bool,
}

impl SortKey {
    /// Smallest first.
    pub fn asc(column: impl Into<String>) -> Self {
        Self { column: column.into(), position: None, descending: false, nulls_first: true }
    }

    /// Largest first.
    pub fn desc(column: impl Into<String>) -> Self {
        Self { column: column.into(), position: None, descending: true, nulls_first: false }
    }

    /// Smallest first, by the column at `position`, from 0. Columns may then share a name.
    pub fn asc_at(position: usize) -> Self {
        Self { position: Some(position), ..Self::asc(format!("#{position}")) }
    }

    /// Largest first, by the column at `position`.
    pub fn desc_at(position: usize) -> Self {
        Self { position: Some(position), ..Self::desc(format!("#{position}")) }
    }

    /// The position of its column in `schema`.
    pub fn index_in(&self, schema: &Schema) -> Result<usize> {
        self.position.map_or_else(|| column_index(schema, &self.column), |at| column_at(schema, at))
    }

    /// The same key, under the name that its column has in `schema`.
    #[doc(hidden)]
    pub fn named_in(self, schema: &Schema) -> Result<Self> {
        Ok(Self { column: schema.field(self.index_in(schema)?).name().clone(), position: None, ..self })
    }

    /// Puts nulls first or last, whatever the direction.
    #[must_use]
    pub fn with_nulls_first(self, nulls_first: bool) -> Self {
        Self { nulls_first, ..self }
    }
}

/// A bare name sorts ascending.
impl From<&str> for SortKey {
    fn from(column: &str) -> Self {
        Self::asc(column)
    }
}

/// Reads `name`, `name:asc` or `name:desc`.
impl FromStr for SortKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text.rsplit_once(':') {
            Some((column, way)) if way.eq_ignore_ascii_case("desc") => Self::desc(column),
            Some((column, way)) if way.eq_ignore_ascii_case("asc") => Self::asc(column),
            _ => Self::asc(text),
        })
    }
}

impl fmt::Display for SortKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.column)?;
        f.write_str(match (self.descending, self.nulls_first) {
            (false, true) => "",
            (false, false) => " nulls last",
            (true, false) => " desc",
            (true, true) => " desc nulls first",
        })
    }
}
