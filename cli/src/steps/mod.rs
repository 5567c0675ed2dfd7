//! Steps that are given as text, which the command and the Python package share. They are no public interface.

mod aggregates;
mod select;

pub use aggregates::parse_aggregates;
pub use select::SelectList;
