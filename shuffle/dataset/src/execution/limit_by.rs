//! The first rows of each key, among rows whose equal keys are neighbours.

use overhand_sdk::arrow::array::{BooleanArray, RecordBatch};
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::StreamExt;
use overhand_sdk::{BatchStream, Result, column_index, select};
use overhand_shuffle_core::internal::{KeyEncoder, normalize_all, normalized_schema, restore_all};

pub(super) fn first_of_each(
    batches: BatchStream,
    schema: &SchemaRef,
    keys: &[String],
    rows: usize,
) -> Result<BatchStream> {
    let normalized = normalized_schema(schema)?;
    let columns = keys.iter().map(|key| column_index(schema, key)).collect::<Result<_>>()?;
    let encoder = KeyEncoder::ascending(&normalized, columns)?;
    let (mut current, mut seen) = (Vec::new(), 0);
    let keep = move |batch: Result<RecordBatch>| {
        let (batch, mut kept) = (batch?, Vec::new());
        for key in &encoder.encode(&batch)? {
            if current != key.data() {
                key.data().clone_into(&mut current);
                seen = 0;
            }
            seen += 1;
            kept.push(seen <= rows);
        }
        select::filter(&batch, &BooleanArray::from(kept))
    };
    Ok(restore_all(normalize_all(batches, normalized).map(keep).boxed(), schema.clone()))
}
