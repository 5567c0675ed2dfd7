//! What our processes tell each other beyond Ballista's protocol. It rides in fields that Ballista carries and does
//! not read, so that it also passes through a scheduler or an executor that the user starts.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use ballista_core::ConfigProducer;
use ballista_core::serde::protobuf::operator_metric::Metric as SentMetric;
use ballista_core::serde::protobuf::{KeyValuePair, RunningJob, TaskStatus};
use ballista_core::utils::default_config_producer;
use datafusion::config::{ConfigEntry, ConfigExtension, ExtensionOptions};
use datafusion::physical_plan::metrics::{Count, Metric, MetricValue, MetricsSet};
use datafusion::prelude::SessionConfig;
use overhand_sdk::{Error, Result};
use overhand_shuffle::Event;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Tells our text from Ballista's own.
const MARK: &str = "overhand:";

pub(crate) fn to_json(message: &impl Serialize) -> Result<String> {
    serde_json::to_string(message).map_err(Error::external)
}

pub(crate) fn from_json<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(Error::external)
}

/// Messages that travel among a session's settings, as JSON.
#[derive(Debug, Clone, Default)]
struct Settings(BTreeMap<String, String>);

impl ConfigExtension for Settings {
    const PREFIX: &'static str = "overhand_cluster";
}

impl ExtensionOptions for Settings {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }

    fn set(&mut self, key: &str, value: &str) -> datafusion::error::Result<()> {
        self.0.insert(key.to_owned(), value.to_owned());
        Ok(())
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        let entry = |(key, value): (&String, &String)| ConfigEntry {
            key: format!("{}.{key}", Self::PREFIX),
            value: Some(value.clone()),
            description: "",
        };
        self.0.iter().map(entry).collect()
    }
}

/// `base`, whose sessions take our settings, and start with `storage`.
pub(crate) fn with_settings(
    base: Option<ConfigProducer>,
    storage: Option<&StorageFolder>,
) -> Result<ConfigProducer> {
    let base = base.unwrap_or_else(|| Arc::new(default_config_producer));
    let storage = storage.map(to_json).transpose()?.map(|json| (StorageFolder::KEY.to_owned(), json));
    let settings = Settings(storage.into_iter().collect());
    Ok(Arc::new(move || base().with_option_extension(settings.clone())))
}

/// A message among a session's settings.
pub(crate) trait Setting: Serialize + DeserializeOwned {
    const KEY: &'static str;

    fn of(config: &SessionConfig) -> Option<Self> {
        from_json(config.options().extensions.get::<Settings>()?.0.get(Self::KEY)?).ok()
    }

    fn to_pair(&self) -> Result<KeyValuePair> {
        Ok(KeyValuePair { key: format!("{}.{}", Settings::PREFIX, Self::KEY), value: Some(to_json(self)?) })
    }
}

/// From our client. A job without it is from one of Ballista's own.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct JobOptions {
    /// Whether later jobs read its result, as a persisted frame.
    pub(crate) is_kept: bool,
    /// Those of each operator cost the scheduler time that grows with the square of the tasks.
    pub(crate) wants_metrics: bool,
    pub(crate) wants_sizes: bool,
    pub(crate) stream: Option<StreamBatch>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct StreamBatch {
    pub(crate) query: u64,
    /// Whether batches start at an interval.
    pub(crate) is_paced: bool,
    /// The time of the batch before, over that interval.
    pub(crate) load: Option<f64>,
}

impl Setting for JobOptions {
    const KEY: &'static str = "job";
}

/// From the scheduler: the folder or URL that gets a copy of each map's output.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StorageFolder(pub(crate) String);

impl Setting for StorageFolder {
    const KEY: &'static str = "storage";
}

/// An executor, as others fetch from it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Holder {
    /// As the job's graph knows it.
    pub(crate) id: String,
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl Holder {
    /// Ends the id under which stored output is listed, so that Ballista does not give it up with its executor.
    pub(crate) const STORED: &str = " (stored)";

    pub(crate) fn executor(&self) -> &str {
        self.id.trim_end_matches(Self::STORED)
    }
}

impl From<&ballista_core::serde::scheduler::ExecutorMetadata> for Holder {
    fn from(executor: &ballista_core::serde::scheduler::ExecutorMetadata) -> Self {
        Self { id: executor.id.clone(), host: executor.host.clone(), port: executor.port }
    }
}

/// From the scheduler, for the tasks of a barrier stage.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Gang {
    /// Drawn for each attempt at the stage.
    pub(crate) id: u64,
    pub(crate) attempt: u32,
    /// The host and port of each task's executor. They meet at the first.
    pub(crate) peers: Vec<(String, u16)>,
}

impl Setting for Gang {
    const KEY: &'static str = "gang";
}

/// From a task to the scheduler, as the name of one more metric.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct TaskNotes {
    /// What each of its partitions gave.
    pub(crate) rows: Vec<u64>,
    pub(crate) spills: u64,
    pub(crate) spilled_bytes: u64,
    /// The shuffle's writer and the bytes of each partition, if the client wants them.
    pub(crate) sizes: Option<(String, Vec<u64>)>,
    /// What its steps have to tell the client.
    pub(crate) for_client: Vec<String>,
}

impl TaskNotes {
    pub(crate) fn to_metrics(&self) -> MetricsSet {
        let mut metrics = MetricsSet::new();
        if let Ok(json) = to_json(self) {
            let value = MetricValue::Count { name: format!("{MARK}{json}").into(), count: Count::new() };
            metrics.push(Arc::new(Metric::new(value, None)));
        }
        metrics
    }

    pub(crate) fn take_from(status: &mut TaskStatus) -> Option<Self> {
        let Some(SentMetric::Count(count)) = &status.metrics.last()?.metrics.first()?.metric else {
            return None;
        };
        let notes = from_json(count.name.strip_prefix(MARK)?).ok()?;
        status.metrics.pop().map(|_| notes)
    }
}

/// From the scheduler to our client, in place of the scheduler's name in a running job's status.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Update {
    pub(crate) executors: usize,
    pub(crate) stages: usize,
    /// Since the last update.
    pub(crate) events: Vec<Event>,
    /// It comes just before the last status.
    pub(crate) ending: Option<Ending>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Ending {
    pub(crate) storage: Option<StorageFolder>,
    /// The notes of the tasks whose output counts, each with its executor.
    pub(crate) notes: Vec<(String, String)>,
    /// Whether a task has failed, or an executor was lost.
    pub(crate) had_faults: bool,
    /// Whether the last failure may not happen again.
    pub(crate) may_pass: bool,
}

impl Update {
    pub(crate) fn to_status(&self) -> Result<RunningJob> {
        Ok(RunningJob { scheduler: format!("{MARK}{}", to_json(self)?), ..RunningJob::default() })
    }

    pub(crate) fn of(status: &RunningJob) -> Result<Option<Self>> {
        status.scheduler.strip_prefix(MARK).map(from_json).transpose()
    }
}
