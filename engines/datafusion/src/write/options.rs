//! What SQL can say of a write beside its format: the mode, the key and the id.

use std::any::Any;

use datafusion::config::{ConfigEntry, ConfigExtension, ExtensionOptions};
use overhand_sdk::{Error, JobId, Options, Output, Result};

use crate::error::to_engine;

const OVERWRITE_MODE: &str = "partition_overwrite_mode";

/// Removes the option `name` and gives its value, unless it is among the format's `own`.
pub(crate) fn take(options: &mut Options, name: &str, own: &[&str]) -> Option<String> {
    let value = options.get(name).filter(|_| !own.contains(&name))?.to_owned();
    *options = options.iter().filter(|(key, _)| *key != name).collect();
    Some(value)
}

fn take_key(options: &mut Options, own: &[&str]) -> Vec<String> {
    take(options, "key", own)
        .iter()
        .flat_map(|key| key.split(','))
        .map(|name| name.trim().to_owned())
        .collect()
}

/// An empty name is most often a shell variable that was not set, and every later write would be skipped.
pub(crate) fn write_id(name: &str) -> Result<JobId> {
    match name.trim() {
        "" => {
            Err(Error::invalid_argument("the write's id is empty").with_hint("give a name, or leave it out"))
        }
        _ => Ok(JobId::named(name)),
    }
}

/// Moves `mode`, `key` and `write_id` from the options of `output` to its fields.
pub(crate) fn apply_copy_options(output: &mut Output, own: &[&str]) -> Result<()> {
    output.mode = take(&mut output.options, "mode", own).map_or(Ok(output.mode), |mode| mode.parse())?;
    output.key = take_key(&mut output.options, own);
    output.id = take(&mut output.options, "write_id", own).as_deref().map(write_id).transpose()?;
    Ok(())
}

fn is_dynamic(mode: &str) -> Result<bool> {
    match mode.to_lowercase().as_str() {
        "dynamic" => Ok(true),
        "static" => Ok(false),
        _ => Err(Error::invalid_argument(format!("{OVERWRITE_MODE} is `static` or `dynamic`, not `{mode}`"))),
    }
}

/// The options of a table that shape an `INSERT`.
#[derive(Debug, Clone, Default)]
pub(crate) struct InsertOptions {
    /// Whether `INSERT OVERWRITE` replaces only the partitions that it has rows for. By default the session says.
    pub(crate) is_dynamic: Option<bool>,
    /// The columns by which `REPLACE INTO` tells rows apart.
    pub(crate) key: Vec<String>,
}

impl InsertOptions {
    pub(crate) fn take(options: &mut Options, own: &[&str]) -> Result<Self> {
        let is_dynamic = take(options, OVERWRITE_MODE, own).as_deref().map(is_dynamic).transpose()?;
        Ok(Self { is_dynamic, key: take_key(options, own) })
    }
}

/// What `SET overhand.…` sets.
#[derive(Debug, Clone, Default)]
pub(crate) struct Settings {
    pub(crate) is_dynamic: bool,
}

impl ConfigExtension for Settings {
    const PREFIX: &'static str = "overhand";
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
        Options::from_iter([(key, value)]).allow_only(&[OVERWRITE_MODE]).map_err(to_engine)?;
        self.is_dynamic = is_dynamic(value).map_err(to_engine)?;
        Ok(())
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        vec![ConfigEntry {
            key: format!("{}.{OVERWRITE_MODE}", Self::PREFIX),
            value: Some(if self.is_dynamic { "dynamic" } else { "static" }.into()),
            description: "What INSERT OVERWRITE replaces: the whole table (static), \
                          or the partitions that it has rows for (dynamic)",
        }]
    }
}
