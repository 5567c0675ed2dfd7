//! Figures over all of a scan's rows, which a source may find without returning the rows.

/// One such figure. It means what it does in SQL, with text and bytes in the order of their bytes.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias("AggregatePushdown"))]
pub enum ScanAggregate {
    /// How many rows.
    CountRows,
    /// How many of this column's values are not null.
    Count(String),
    /// This column's smallest value, or null if it has none.
    Min(String),
    /// This column's largest value, or null if it has none.
    Max(String),
}

impl ScanAggregate {
    /// The column that it reads.
    pub fn column(&self) -> Option<&str> {
        match self {
            Self::CountRows => None,
            Self::Count(name) | Self::Min(name) | Self::Max(name) => Some(name),
        }
    }
}
