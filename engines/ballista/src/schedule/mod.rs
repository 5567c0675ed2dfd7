//! What is added to Ballista's scheduler, through its own hooks.
//!
//! | hook | file | for |
//! | --- | --- | --- |
//! | a job's state | `jobs`, `follow` | progress, a client that has gone, clean-up |
//! | the cluster's state | `state`, `bind` | slots, barrier stages, preferred executors |
//! | a job's graph | `graph` | one record for each map, recovery (`live`, `reruns`, `gang`), the `journal` |
//! | the optimizer | `joins` | broadcasts |

mod bind;
mod follow;
mod gang;
mod graph;
mod jobs;
mod joins;
mod journal;
mod live;
mod reruns;
mod state;

pub(crate) use follow::Keeper;
pub(crate) use jobs::Jobs;
pub(crate) use joins::with_join_rules;
pub(crate) use state::WatchedState;
