//! Range, round robin and the user's own. Spark's hash is checked in `spark`.

use super::*;
use crate::support::{fails, lines, row_count, sorted};

fn ids(partitioner: &dyn Partitioner, batch: &RecordBatch) -> Vec<u32> {
    partitioner.assign(batch, RowPosition::new(MapId(0), 0)).unwrap().iter().map(|id| id.0).collect()
}

fn ranges(maps: &[RecordBatch], partitions: u32) -> RangePartitioner {
    let mut whole = RangeSample::new(&maps[0].schema(), ["key"], partitions).unwrap();
    for (batch, seed) in maps.iter().zip(0..) {
        let mut own = whole.fork(seed);
        own.add(batch).unwrap();
        whole.merge(own);
    }
    whole.into_partitioner()
}

#[test]
fn the_remainder_is_exact_for_any_partition_count() {
    let rows = numbered(0..3000);
    for partitions in [1, 3, 200, 16_777_217, i32::MAX as u32, u32::MAX] {
        let partitioner = HashPartitioner::new(["key"], partitions);
        let plain = partitioner
            .hashes(&rows)
            .unwrap()
            .into_iter()
            .map(|hash| i64::from(hash).rem_euclid(partitions.into()) as u32);
        assert_eq!(ids(&partitioner, &rows), plain.collect::<Vec<_>>());
    }
}

#[test]
fn ranges_over_disjoint_sorted_maps_of_unequal_size_are_even_and_do_not_overlap() {
    let maps = [numbered(0..90_000), numbered(90_000..91_000), numbered(91_000..120_000)];
    let partitioner = ranges(&maps, 10);
    let all: Vec<u32> = maps.iter().flat_map(|batch| ids(&partitioner, batch)).collect();
    assert!(all.is_sorted());
    let sizes: Vec<usize> = all.chunk_by(PartialEq::eq).map(<[u32]>::len).collect();
    assert!(sizes.len() == 10 && sizes.iter().all(|size| (10_000..14_000).contains(size)), "{sizes:?}");
}

#[test]
fn a_key_equal_to_a_bound_goes_to_the_lower_partition() {
    assert_eq!(ids(&ranges(&[numbered(0..4)], 2), &numbered(-1..6)), [0, 0, 0, 1, 1, 1, 1]);
}

#[test]
fn one_repeated_key_stays_in_one_range_and_within_the_budget() {
    let rows =
        batch!("key" => Int64Array::from_value(5, 150_000), "n" => Int64Array::from_iter_values(0..150_000));
    let budget = MemoryBudget::new(MemoryBudget::MIN).unwrap();
    let dependency = ShuffleDependency::new(rows.schema(), ranges(std::slice::from_ref(&rows), 8))
        .with_key_ordering(["key"]);
    let rig = Rig::new(dependency, 1, None).with_task(TaskContext::new(budget.clone()));
    assert_eq!(rig.write(0, [rows.clone()]).unwrap().partitions().count(), 1);
    assert_eq!(lines(&rig.read(PartitionId(0)).unwrap()), lines(&[rows]));
    assert!(rig.task.metrics().read.spills.count > 1);
    assert!(budget.peak() <= budget.limit() && budget.held() == 0, "{budget:?}");
}

#[test]
fn round_robin_is_even_and_a_retry_in_another_order_loses_nothing() {
    let rig =
        Rig::new(ShuffleDependency::new(numbered(0..0).schema(), RoundRobinPartitioner::new(7)), 1, None);
    assert!(!rig.shuffle.dependency().partitioner.is_repeatable());
    rig.write(0, [numbered(100..103), numbered(103..170)]).unwrap();
    let mut read: Vec<_> = (0..3).map(|partition| rig.read(PartitionId(partition)).unwrap()).collect();
    rig.write(0, [numbered(103..170), numbered(100..103)]).unwrap();
    read.extend((3..7).map(|partition| rig.read(PartitionId(partition)).unwrap()));
    assert!(read.iter().all(|batches| row_count(batches) == 10));
    assert_eq!(sorted(lines(&read.concat())), lines(&[numbered(100..170)]));

    std::fs::write(rig.data_file(0), "spoiled").unwrap();
    fails(rig.write(0, [numbered(103..170), numbered(100..103)]), &["map 0", "cannot run again"]);
    fails(rig.read(PartitionId(3)), &["all of its maps and readers"]);
}

/// Takes the key for the partition, and leaves out the last `skipped` rows.
#[derive(Debug)]
struct KeyAsId {
    skipped: usize,
}

impl Partitioner for KeyAsId {
    fn partitions(&self) -> u32 {
        3
    }

    fn assign(&self, batch: &RecordBatch, _: RowPosition) -> Result<Vec<PartitionId>> {
        let keys: &Int64Array = arrow::array::AsArray::as_primitive(&batch["key"]);
        Ok(keys.values()[self.skipped..].iter().map(|key| PartitionId(*key as u32)).collect())
    }
}

#[test]
fn a_users_partitioner_is_followed_and_checked() {
    let rig =
        |skipped| Rig::new(ShuffleDependency::new(numbered(0..0).schema(), KeyAsId { skipped }), 1, None);
    let sound = rig(0);
    sound.write(0, [numbered(0..3)]).unwrap();
    assert_eq!(lines(&sound.read(PartitionId(2)).unwrap()), ["2|row number 2"]);
    fails(rig(0).write(0, [numbered(0..4)]), &["partition 3 of 3"]);
    fails(rig(1).write(0, [numbered(0..3)]), &["2 ids for 3 rows"]);
}
