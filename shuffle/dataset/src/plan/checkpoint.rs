//! The step that takes the place of its lineage, once its checkpoint is written.

use std::sync::Mutex;

use overhand_sdk::Table;
use overhand_shuffle_core::internal::lock;
use overhand_shuffle_storage::Place;

use super::{Plan, Source};

pub(crate) struct Checkpointing {
    /// `None` for a local checkpoint.
    pub(crate) place: Option<Place>,
    state: Mutex<State>,
}

#[derive(Clone)]
enum State {
    Wanted(Plan),
    /// With the plan that scans it.
    Written(Plan),
}

impl Checkpointing {
    pub(crate) fn new(input: Plan, place: Option<Place>) -> Self {
        Self { place, state: Mutex::new(State::Wanted(input)) }
    }

    /// Its input, and once it is written its scan.
    pub(crate) fn plan(&self) -> Plan {
        let (State::Wanted(plan) | State::Written(plan)) = lock(&self.state).clone();
        plan
    }

    pub(crate) fn is_written(&self) -> bool {
        matches!(*lock(&self.state), State::Written(_))
    }

    pub(crate) fn place_name(&self) -> String {
        self.place.as_ref().map_or("the scratch folder".to_owned(), |place| place.location.to_string())
    }

    /// From now on its rows are read from `table`.
    pub(crate) fn set_written(&self, table: Table) {
        let name = match &self.place {
            Some(place) => format!("the checkpoint at {}", place.location),
            None => "a local checkpoint".to_owned(),
        };
        *lock(&self.state) =
            State::Written(Plan::of_source(Source { counts_as_input: false, ..Source::new(table, name) }));
    }
}
