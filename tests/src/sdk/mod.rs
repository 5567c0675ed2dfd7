//! The SDK, as a connector author uses it.

mod conformance;
mod leases;
mod predicates;
#[cfg(feature = "all-crates")]
mod registry;
mod tiers;
