//! Tests across crates, through their public APIs. They share one binary because linking is slow.
#![cfg(test)]

#[cfg(feature = "all-crates")]
mod connectors;
#[cfg(feature = "all-crates")]
mod dataset;
mod sdk;
mod shuffle;
mod support;
