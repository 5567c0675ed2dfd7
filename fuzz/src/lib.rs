//! What the fuzz targets share: real outputs to start from, and a limit on memory.

pub mod text;

use std::alloc::System;
use std::sync::Arc;

use overhand_shuffle::arrow::array::*;
use overhand_shuffle::arrow::compute::cast;
use overhand_shuffle::arrow::datatypes::{DataType, Field, Int32Type};
use overhand_shuffle::futures::StreamExt;
use overhand_shuffle::futures::executor::block_on;
use overhand_shuffle::*;

#[global_allocator]
static ALLOCATOR: cap::Cap<System> = cap::Cap::new(System, usize::MAX);

/// Reads to the end or to an error. It aborts if a batch is not valid Arrow, or if more is allocated
/// than `stored_bytes` justify: the format's limit, with room for buffers that double as they grow.
pub fn drain(mut batches: BatchStream, stored_bytes: usize) {
    let justified = 4 * ((16 << 20) + 1024 * stored_bytes);
    assert!(ALLOCATOR.set_limit(ALLOCATOR.allocated() + justified).is_ok());
    while let Some(Ok(batch)) = block_on(batches.next()) {
        assert!(batch.columns().iter().all(|column| column.to_data().validate_full().is_ok()));
    }
    assert!(ALLOCATOR.set_limit(usize::MAX).is_ok());
}

/// A column for each kind of page, and for each way back from a normalized type.
pub fn sample_columns() -> Result<Vec<ArrayRef>> {
    use DataType as T;
    let numbers: ArrayRef =
        Arc::new(Int32Array::from_iter((0..300).map(|n| (n % 7 > 0).then_some(n * n % 1000))));
    let labels = cast(&Int32Array::from_iter((0..300).map(|n| (n % 50 > 0).then_some(n % 3))), &T::Utf8)?;
    let prose: ArrayRef =
        Arc::new(StringArray::from_iter_values((0..300).map(|n| format!("{n} föxes jump"))));
    let lists = (0..300).map(|n| (n % 9 > 0).then_some([Some(n), None]));
    let lists: ArrayRef = Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists));
    let item = |data_type| Arc::new(Field::new_list_field(data_type, true));
    let dictionary = T::Dictionary(T::Int8.into(), T::Utf8.into());
    let conversions = [
        (
            &numbers,
            [T::Boolean, T::Int16, T::Int64, T::Float64, T::Decimal128(20, 2), T::Decimal256(50, 2)].to_vec(),
        ),
        (&labels, [T::Utf8, T::Utf8View, dictionary].to_vec()),
        (&prose, [T::Utf8, T::Utf8View, T::LargeBinary].to_vec()),
        (
            &lists,
            [T::List(item(T::Utf8)), T::LargeList(item(T::Int64)), T::FixedSizeList(item(T::Int32), 2)]
                .to_vec(),
        ),
    ];
    let columns = conversions.iter().flat_map(|(column, types)| types.iter().map(|to| cast(column, to)));
    let mut columns: Vec<_> = columns.collect::<Result<_, _>>()?;
    columns.push(Arc::new(StructArray::try_from(vec![("n", numbers), ("list", lists)])?));
    Ok(columns)
}

/// Registers a shuffle of `column`, and writes its one map.
pub fn shuffled(
    manager: &SortShuffleManager,
    id: u32,
    column: ArrayRef,
    partitions: u32,
    serializer: Serializer,
) -> Result<ShuffleHandle> {
    let rows = RecordBatch::try_from_iter_with_nullable([("x", column, true)])?;
    let dependency = ShuffleDependency::new(rows.schema(), RoundRobinPartitioner::new(partitions));
    let shuffle = manager.register_shuffle(ShuffleId(id), 1, dependency.with_serializer(serializer))?;
    block_on(write_map(manager, &shuffle, MapId(0), &task()?, sdk::batch_stream([Ok::<_, Error>(rows)])))?;
    Ok(shuffle)
}

/// A task with ample memory.
pub fn task() -> Result<TaskContext> {
    MemoryBudget::new(1 << 30).map(TaskContext::new)
}

/// `original`, changed as `edits` says: each three bytes are a position and its new byte.
pub fn edited(original: &[u8], edits: &[u8]) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for [low, high, byte] in edits.as_chunks().0 {
        bytes[usize::from(u16::from_le_bytes([*low, *high])) % original.len()] = *byte;
    }
    bytes
}
