//! A session whose queries run on a cluster.

mod events;
mod frame;
mod history;
mod job;
mod kept;
mod planner;
mod portable;
mod rejects;
mod stream;
mod submit;

use std::path::PathBuf;
use std::sync::Arc;

use ballista_core::extension::{SessionConfigExt, SessionStateExt};
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use overhand_datafusion::internal::{Remote, WindowFunction, json_functions, to_engine};
use overhand_datafusion::{Overhand, WithOverhand};
use overhand_sdk::{Error, Registry};

pub use events::JobEvent;
pub use frame::ClusterFrameExt;

use crate::blocks::Fetcher;
use crate::net::{SchedulerAddress, Tls};
use crate::plan::Codec;
use events::Listener;
use frame::OnCluster;
use planner::ClientPlanner;
use submit::Connection;

/// A session that runs its queries and writes on the cluster at `url`, such as `df://127.0.0.1:50050`.
/// Every process of the cluster must have the sources of `registry` that the queries use.
pub async fn connect(url: &str, registry: Registry) -> Result<SessionContext> {
    ClusterClient::new(url).connect(registry).await
}

/// How to [`connect`], where the defaults will not do.
#[derive(Clone)]
#[must_use]
pub struct ClusterClient {
    url: String,
    tls: Option<PathBuf>,
    history: Option<PathBuf>,
    listener: Listener,
}

impl ClusterClient {
    /// For the cluster at `url`.
    pub fn new(url: impl Into<String>) -> Self {
        let warn = |event: &JobEvent| {
            if let JobEvent::Warning(warning) = event {
                tracing::warn!("{warning}");
            }
        };
        Self { url: url.into(), tls: None, history: None, listener: Arc::new(warn) }
    }

    /// Uses mutual TLS, with the certificates in `folder`. By default `OVERHAND_TLS` names it.
    pub fn tls(self, folder: impl Into<PathBuf>) -> Self {
        Self { tls: Some(folder.into()), ..self }
    }

    /// Writes an event log for each job in this local folder, for `overhand history`.
    pub fn history(self, folder: impl Into<PathBuf>) -> Self {
        Self { history: Some(folder.into()), ..self }
    }

    /// Tells `listener` how each job goes. By default warnings go to `tracing`.
    pub fn on_event(self, listener: impl Fn(&JobEvent) + Send + Sync + 'static) -> Self {
        Self { listener: Arc::new(listener), ..self }
    }

    /// As [`connect`].
    pub async fn connect(self, registry: Registry) -> Result<SessionContext> {
        let Self { url, tls, history, listener } = self;
        let scheduler = Tls::load(tls.as_deref())
            .and_then(|tls| SchedulerAddress::parse(&url, tls))
            .map_err(to_engine)?;
        if let Some(folder) = &history {
            std::fs::create_dir_all(folder)
                .map_err(|error| to_engine(Error::from(error).at(folder.display())))?;
        }
        scheduler.greet().await.map_err(to_engine)?;
        // Ballista's adaptive planner cannot run a finished stage again, and so recovers from no lost block.
        let mut config = SessionConfig::new_with_ballista().with_ballista_adaptive_query_planner(false);
        // Ballista prefers to sort because its hash joins cannot spill. Ours work in pieces.
        config.options_mut().optimizer.prefer_hash_join = true;
        let fetcher = Fetcher::new(scheduler.tls.clone(), registry.clone(), None);
        let codec = Codec::new(&registry, fetcher.clone());
        let connection = Arc::new(Connection { scheduler, codec, fetcher, history, listener });
        config.set_extension(Arc::new(Box::new(OnCluster(connection.clone())) as Box<dyn Remote>));
        config.set_extension(connection.clone());
        let config = config
            .with_ballista_query_planner(Arc::new(ClientPlanner { connection, rejects: Default::default() }));
        let builder = SessionStateBuilder::new_with_default_features().with_config(config);
        let state = builder.with_overhand(Overhand::new(registry).without_shuffle())?.build();
        let context = SessionContext::new_with_state(state.upgrade_for_ballista(url)?);
        // The upgrade leaves only Ballista's own functions.
        WindowFunction::for_users()
            .into_iter()
            .chain(json_functions())
            .for_each(|own| context.register_udf((*own).clone()));
        Ok(context)
    }
}

impl std::fmt::Debug for ClusterClient {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ClusterClient")
            .field("tls", &self.tls)
            .field("history", &self.history)
            .finish_non_exhaustive()
    }
}
