//! Predicates and schemas written as SQL.

mod predicate;
mod schema;

pub use schema::parse_schema;
