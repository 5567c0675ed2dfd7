//! What `with_overhand` leaves in a session.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use datafusion::common::plan_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::prelude::SessionConfig;
use overhand_sdk::Registry;
use overhand_shuffle::Session;

use crate::error::to_engine;
use crate::memory::EnginePool;

/// What a session that was set up carries.
pub(crate) struct Installed {
    pub(crate) registry: Registry,
    pub(crate) scratch: Vec<PathBuf>,
    session: OnceLock<Session>,
}

impl Installed {
    pub(crate) fn new(registry: Registry, scratch: Vec<PathBuf>) -> Self {
        Self { registry, scratch, session: OnceLock::new() }
    }

    pub(crate) fn of(config: &SessionConfig) -> Result<Arc<Self>> {
        config
            .get_extension()
            .ok_or_else(|| plan_datafusion_err!("call `with_overhand` on the session first"))
    }

    /// Where persisted rows are kept. It starts late, because the memory pool is known only then.
    pub(crate) fn session(&self, state: &SessionState) -> Result<&Session> {
        if let Some(session) = self.session.get() {
            return Ok(session);
        }
        let pool = EnginePool::new(&state.runtime_env().memory_pool, 1, usize::MAX);
        let builder = Session::builder(self.registry.clone()).memory_pool(pool).scratch(&self.scratch);
        let session = builder.build().map_err(to_engine)?;
        Ok(self.session.get_or_init(|| session))
    }
}

pub(crate) mod private {
    /// Keeps other crates from implementing the extension traits, which may so gain methods.
    pub trait Sealed {}

    impl Sealed for datafusion::execution::SessionStateBuilder {}
    impl Sealed for datafusion::prelude::SessionContext {}
    impl Sealed for datafusion::prelude::DataFrame {}
    impl Sealed for overhand_shuffle::Dataset {}
}
