//! The SDK, as a connector author uses it.

mod conformance;
mod predicates;
mod registry;
mod tiers;
