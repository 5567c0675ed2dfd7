//! What a shuffle really allocates, for data that defeats narrowing. The allocator counts for the whole
//! process, so this is one test in a binary of its own.
#![cfg(test)]

use std::alloc::System;
use std::sync::Arc;

use overhand_shuffle::arrow::array::*;
use overhand_shuffle::arrow::datatypes::{DataType, Field};
use overhand_shuffle::futures::TryStreamExt;
use overhand_shuffle::futures::executor::block_on;
use overhand_shuffle::*;

#[global_allocator]
static ALLOCATOR: cap::Cap<System> = cap::Cap::new(System, usize::MAX);

const BUDGET: usize = 16 << 20;
const BESIDE_BUDGET: usize = 32 << 20;
const ROWS: usize = 4096;

fn rows_of(columns: Vec<ArrayRef>) -> RecordBatch {
    let key: ArrayRef = Arc::new(Int32Array::from_iter_values((0..columns[0].len() as i32).rev()));
    let named = columns.into_iter().enumerate().map(|(at, column)| (format!("c{at}"), column, true));
    RecordBatch::try_from_iter_with_nullable(named.chain([("key".to_owned(), key, false)])).unwrap()
}

/// `times` batches of `usual`, and then one of `last`.
fn then(usual: Vec<ArrayRef>, times: usize, last: Vec<ArrayRef>) -> Vec<RecordBatch> {
    [vec![rows_of(usual); times], vec![rows_of(last)]].concat()
}

fn cases() -> Vec<(&'static str, Vec<RecordBatch>)> {
    let labels = |len: usize| -> Vec<ArrayRef> {
        vec![Arc::new(StringArray::from_iter_values(
            (0..ROWS / 2).map(|row| (row % 10).to_string().repeat(len)),
        ))]
    };
    let constants = |value| vec![Arc::new(Int64Array::from_value(value, ROWS)) as ArrayRef; 100];
    let noise = |rows: usize, len: usize| -> Vec<ArrayRef> {
        let mut bytes = vec![0; rows * len];
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        vec![Arc::new(BinaryArray::from_iter_values(bytes.chunks(len)))]
    };
    let embedding = DataType::FixedSizeList(Arc::new(Field::new_list_field(DataType::Float32, true)), 1536);
    vec![
        ("codes that turn into text", then(labels(1000), 40, labels(1025))),
        ("an outlier after constants", then(constants(0), 25, constants(i64::MAX))),
        ("nulls of a fixed size", vec![rows_of(vec![new_null_array(&embedding, ROWS)]); 2]),
        ("noise", vec![rows_of(noise(1024, 2000)); 40]),
        ("huge rows", vec![rows_of(noise(1, 3 << 20)); 40]),
    ]
}

#[test]
fn writers_and_readers_stay_near_their_budget() {
    for (name, batches) in cases() {
        for writer in [HandleKind::BypassMergeSort, HandleKind::Serialized, HandleKind::Base] {
            // Past the limit an allocation fails and the process aborts, so this names the case.
            eprintln!("{name}, {writer}");
            ALLOCATOR.set_limit(ALLOCATOR.allocated() + BUDGET + BESIDE_BUDGET).unwrap();
            let manager =
                SortShuffleManager::new(ShuffleConfig::default().with_forced_writer(writer)).unwrap();
            let mut dependency =
                ShuffleDependency::new(batches[0].schema(), HashPartitioner::new(["key"], 200));
            if writer == HandleKind::Base {
                dependency = dependency.with_key_ordering(["key"]);
            }
            let shuffle = manager.register_shuffle(ShuffleId(0), 1, dependency).unwrap();
            let task = TaskContext::new(MemoryBudget::new(BUDGET).unwrap());
            let input = sdk::batch_stream(batches.clone().into_iter().map(Result::<_>::Ok));
            block_on(write_map(&manager, &shuffle, MapId(0), &task, input)).unwrap();
            let output = manager.reader(&shuffle, ReadRange::partitions(0..200), &task).unwrap();
            let rows = block_on(output.try_fold(0, async |rows, batch| Ok(rows + batch.num_rows()))).unwrap();
            assert_eq!(rows, batches.iter().map(RecordBatch::num_rows).sum::<usize>());
        }
    }
}
