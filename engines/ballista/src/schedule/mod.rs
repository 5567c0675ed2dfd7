//! What is added to Ballista's scheduler, through its own hooks.

mod graph;
mod joins;
mod live;
mod reruns;
mod state;

pub(crate) use joins::with_join_rules;
pub(crate) use state::WatchedState;
