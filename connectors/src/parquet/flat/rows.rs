//! Which rows, or which values of a page, are wanted.

use std::ops::Range;

use overhand_sdk::arrow::buffer::ScalarBuffer;

/// Ascending positions.
#[derive(Clone)]
pub(super) enum Rows {
    All(Range<u32>),
    Only(ScalarBuffer<u32>),
}

impl Rows {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::All(range) => range.len(),
            Self::Only(list) => list.len(),
        }
    }

    pub(super) fn first(&self) -> Option<u32> {
        match self {
            Self::All(range) => range.clone().next(),
            Self::Only(list) => list.first().copied(),
        }
    }

    pub(super) fn split_at(&self, count: usize) -> (Self, Self) {
        match self {
            Self::All(range) => {
                let middle = range.start + count as u32;
                (Self::All(range.start..middle), Self::All(middle..range.end))
            }
            Self::Only(list) => {
                (Self::Only(list.slice(0, count)), Self::Only(list.slice(count, list.len() - count)))
            }
        }
    }

    /// How many lie before `end`.
    pub(super) fn count_before(&self, end: u32) -> usize {
        match self {
            Self::All(range) => (range.start..range.end.min(end)).len(),
            Self::Only(list) => list.partition_point(|row| *row < end),
        }
    }

    pub(super) fn counted_from(&self, start: u32) -> Self {
        match self {
            Self::All(range) => Self::All(range.start - start..range.end - start),
            Self::Only(list) => Self::Only(list.iter().map(|row| row - start).collect()),
        }
    }

    /// Those at the places `kept` among them.
    pub(super) fn only(&self, kept: &[u32]) -> Self {
        Self::Only(match self {
            Self::All(range) => kept.iter().map(|at| range.start + at).collect(),
            Self::Only(list) => kept.iter().map(|at| list[*at as usize]).collect(),
        })
    }
}
