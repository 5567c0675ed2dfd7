//! Combining a reader's rows by key. A table that outgrows its memory is spilled in key order, and
//! the runs' groups are combined as they are merged.

use std::sync::Arc;

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{BatchStream, Result};

use super::sorter::{Sorter, holding};
use super::{Batches, Spiller};
use crate::combine::{Combiner, GroupTable};
use crate::keys::{KeyEncoder, SORT_HEADROOM_PER_ROW};
use crate::memory::may_hold;
use crate::normalize::slices;

pub(super) async fn combine(
    mut normalized: BatchStream,
    combiner: Arc<Combiner>,
    takes_states: bool,
    reads_all_maps: bool,
    spiller: Spiller,
) -> Result<Batches> {
    let mut table =
        if takes_states { GroupTable::of_states(&combiner)? } else { GroupTable::of_rows(&combiner)? };
    let mut reservation = spiller.task.reserve("shuffle combiner");
    let mut sorter = None;
    let has_keys = combiner.key_count() > 0;
    while let Some(batch) = normalized.try_next().await? {
        table.add(&batch)?;
        let memory = table.memory() + table.len() * SORT_HEADROOM_PER_ROW;
        if !may_hold(reservation.as_mut(), memory) && has_keys {
            sorter = Some(spill(&mut table, sorter.take(), &combiner, &spiller)?);
            reservation.try_resize(0);
        }
    }
    let states: Batches = if sorter.is_some() {
        let sorter = spill(&mut table, sorter, &combiner, &spiller)?;
        drop(reservation);
        Box::new(JoinEqualKeys { sorted: sorter.finish()?, table: GroupTable::of_states(&combiner)? })
    } else if !has_keys && table.len() == 0 && reads_all_maps {
        Box::new(std::iter::once(table.empty_group()))
    } else {
        holding(slices(&table.take_states()?), reservation)
    };
    Ok(Box::new(states.map(move |states| combiner.evaluate(&states?))))
}

fn spill(
    table: &mut GroupTable,
    sorter: Option<Sorter>,
    combiner: &Combiner,
    spiller: &Spiller,
) -> Result<Sorter> {
    let mut sorter = match sorter {
        Some(sorter) => sorter,
        None => {
            let by_keys = KeyEncoder::ascending(&combiner.states, (0..combiner.key_count()).collect())?;
            Sorter::new(&combiner.states, Arc::new(by_keys), spiller.clone())
        }
    };
    if table.len() > 0 {
        sorter.hold(table.take_states()?)?;
        sorter.spill()?;
    }
    Ok(sorter)
}

/// Turns states that are sorted by key into one state for each key.
struct JoinEqualKeys {
    sorted: Batches,
    /// Between batches it holds the last key, which the next batch may go on with.
    table: GroupTable,
}

impl JoinEqualKeys {
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        for batch in &mut self.sorted {
            self.table.add(&batch?)?;
            if self.table.len() > 1 {
                let states = self.table.take_states()?;
                let complete = states.num_rows() - 1;
                self.table.add(&states.slice(complete, 1))?;
                return Ok(Some(states.slice(0, complete)));
            }
        }
        (self.table.len() > 0).then(|| self.table.take_states()).transpose()
    }
}

impl Iterator for JoinEqualKeys {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_batch().transpose()
    }
}
