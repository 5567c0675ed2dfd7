//! Tests across crates, through their public APIs. They share one binary because linking is slow.
#![cfg(test)]

mod connectors;
mod dataset;
mod sdk;
mod shuffle;
mod support;
