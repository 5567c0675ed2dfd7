//! Writing to an [`OverhandTable`].

use std::sync::PoisonError;

use datafusion::catalog::Session;
use datafusion::common::{not_impl_err, plan_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::dml::InsertOp;
use overhand_sdk::{Output, SaveMode};

use super::readers::readers_of;
use super::{Origin, OverhandTable, open_as};
use crate::error::to_engine;
use crate::write::Destination;
use crate::write::options::Settings;

impl OverhandTable {
    /// A new write to it.
    #[doc(hidden)]
    pub async fn destination(&self, operation: InsertOp, state: &dyn Session) -> Result<Destination> {
        let origin = self.origin.as_ref().filter(|origin| origin.input.more_locations.is_empty());
        let origin = origin.ok_or_else(|| {
            plan_datafusion_err!("only a table that was opened from one location can be written to")
        })?;
        let Origin { registry, output, insert, copy, .. } = origin;
        let by_session = state.config_options().extensions.get().is_some_and(|own: &Settings| own.is_dynamic);
        let output = match operation {
            InsertOp::Append => output.clone(),
            InsertOp::Overwrite if insert.is_dynamic.unwrap_or(by_session) => {
                self.dynamic_overwrite(origin).await.map_err(to_engine)?
            }
            InsertOp::Overwrite => output.clone().mode(SaveMode::Overwrite),
            InsertOp::Replace if insert.key.is_empty() => {
                return not_impl_err!(
                    "{operation} needs a table with the option `key`: set it, or use INSERT INTO or INSERT OVERWRITE"
                );
            }
            InsertOp::Replace => output.clone().upsert(&insert.key),
        };
        let mut readers = readers_of(&output.location, state).await?;
        readers.push(self.invalidator());
        let opened =
            Destination::open(registry, output, copy.clone(), self.schema.clone(), state.runtime_env());
        let mut destination = opened.await.map_err(to_engine)?;
        destination.readers = readers;
        Ok(destination)
    }

    /// Refuses a query that reads this table while its rows show there.
    #[doc(hidden)]
    pub fn check_apart_from(&self, destination: &Destination) -> Result<()> {
        let opening = self.opening.lock().unwrap_or_else(PoisonError::into_inner);
        destination.check_apart_from(&opening.table).map_err(to_engine)
    }

    /// As in Spark, a table with no partitions is replaced whole.
    async fn dynamic_overwrite(&self, origin: &Origin) -> overhand_sdk::Result<Output> {
        let mut output = origin.output.clone();
        if output.partition_by.is_empty() {
            // Another process may have given it partitions since it was opened.
            output.partition_by =
                open_as(&origin.registry, &origin.input, &self.schema).await?.partition_by();
        }
        let is_whole = output.partition_by.is_empty();
        Ok(output.mode(if is_whole { SaveMode::Overwrite } else { SaveMode::OverwritePartitions }))
    }
}
