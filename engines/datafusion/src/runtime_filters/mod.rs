//! Telling scans which rows a join or a top-k above them has no use for.

mod collect;
mod keys;
mod top_k;
mod trace;

pub(crate) use trace::with_runtime_filters;
