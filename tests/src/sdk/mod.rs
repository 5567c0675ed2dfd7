//! The SDK, as a connector author uses it.

mod predicates;
mod registry;
mod tiers;
