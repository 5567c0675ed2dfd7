//! What query engines need: their own files, columns that share a name, and maps that come as they come.

use std::io::Write;

use super::codec::decoded;
use super::*;
use crate::support::{fails, lines, sorted};

fn finish_to(
    rig: &Rig,
    rows: &RecordBatch,
    data: &mut (dyn Write + Send),
    index: &mut Vec<u8>,
) -> Result<MapStatus> {
    let mut writer = rig.manager.writer(&rig.shuffle, MapId(0), &rig.task)?;
    block_on(writer.write(rows))?;
    block_on(writer.finish_to(data, index))
}

#[test]
fn a_destination_gets_the_bytes_that_the_manager_would_keep() {
    let rows = numbered(0..20_000);
    for ((writer, serializer), refused) in SETUPS.into_iter().flat_map(|setup| [(setup, 0.0), (setup, 1.0)]) {
        let dependency = by_key(&rows, 5).with_serializer(serializer);
        let rig = Rig::new(dependency, 1, Some(writer)).with_task(Stingy::task(refused, 0));
        let (mut data, mut index) = (Vec::new(), Vec::new());
        let status = finish_to(&rig, &rows, &mut data, &mut index).unwrap();
        assert!(rig.files().iter().all(|name| !name.starts_with("shuffle_")), "{:?}", rig.files());
        assert_eq!(rig.task.metrics().write.rows, 20_000);
        fails(rig.read(PartitionId(0)), &["missing"]);

        assert_eq!(rig.write(0, [rows.clone()]).unwrap(), status);
        assert!(data == std::fs::read(rig.data_file(0)).unwrap(), "{writer}, {serializer}");
        assert_eq!(index, std::fs::read(rig.index_file(0)).unwrap());
        if serializer == Serializer::Packed {
            assert_eq!(
                lines(&decoded(&rows.schema(), &data, 5000).unwrap()),
                lines(&rig.read_each().concat())
            );
        }
    }
}

#[test]
fn a_destination_that_fails_fails_the_map() {
    let rig = Rig::new(by_key(&numbered(0..0), 5), 1, None);
    let too_small = &mut &mut [0_u8; 100][..];
    fails(finish_to(&rig, &numbered(0..500), too_small, &mut Vec::new()), &["writing shuffle 7, map 0"]);
}

/// As a join gives them: `id`, `id` and `n`.
fn same_names() -> RecordBatch {
    batch!(
        "id" => Int64Array::from(vec![1, 2, 3, 4]),
        "id" => StringArray::from(vec!["b", "a", "b", "a"]),
        "n" => Int64Array::from(vec![10, 20, 30, 40]),
    )
}

fn shuffled(
    partitioner: impl Partitioner + 'static,
    with: impl Fn(ShuffleDependency) -> ShuffleDependency,
) -> Vec<String> {
    let rig = Rig::new(with(ShuffleDependency::new(same_names().schema(), partitioner)), 1, None);
    rig.write(0, [same_names()]).unwrap();
    lines(&rig.read_each().concat())
}

#[test]
fn keys_by_position_tell_columns_of_one_name_apart() {
    let (rows, named) = (same_names(), same_names().project(&[1]).unwrap());
    let by_second = HashPartitioner::by_position([1], 3);
    assert_eq!(by_second.hashes(&rows).unwrap(), HashPartitioner::new(["id"], 3).hashes(&named).unwrap());

    let keys = [SortKey::asc_at(1), SortKey::desc_at(0)];
    let mut sample = RangeSample::new(&rows.schema(), keys.clone(), 2).unwrap();
    sample.add(&rows).unwrap();
    let in_order = shuffled(sample.into_partitioner(), |shuffle| shuffle.with_key_ordering(keys.clone()));
    assert_eq!(in_order, ["4|a|40", "2|a|20", "3|b|30", "1|b|10"]);

    for combines in [false, true] {
        let group = |keys: &[usize]| {
            let aggregation = Aggregation::by_position(keys.to_vec(), [sum("id").by_position([0]), max("n")]);
            sorted(shuffled(by_second.clone(), |shuffle| {
                shuffle.with_aggregator(aggregation.clone()).with_map_side_combine(combines)
            }))
        };
        assert_eq!(group(&[1]), ["a|6|40", "b|4|30"]);
        assert_eq!(group(&[1, 0]), ["a|2|2|20", "a|4|4|40", "b|1|1|10", "b|3|3|30"]);
    }
}

#[test]
fn positions_are_checked() {
    let manager = SortShuffleManager::new(ShuffleConfig::default()).unwrap();
    let by =
        |position| ShuffleDependency::new(same_names().schema(), HashPartitioner::by_position([position], 3));
    let register = |dependency| manager.register_shuffle(ShuffleId(0), 1, dependency);
    fails(register(by(3)), &["no column at position 3", "columns is 3"]);
    fails(register(by(0).with_key_ordering([SortKey::asc_at(9)])), &["position 9"]);
    fails(register(by(0).with_aggregator(Aggregation::by_position([1], []))), &["could spread a group"]);
    for aggregate in [sum("n").by_position([]), min("n").by_position([]), count("n").by_position([0, 2])] {
        fails(
            register(by(0).with_aggregator(Aggregation::by_position([0], [aggregate]))),
            &["takes one column"],
        );
    }
}

#[cfg(feature = "all-crates")]
#[tokio::test]
async fn a_dataset_keeps_to_the_column_that_stood_at_a_position() {
    let rows = same_names().project(&[2, 0]).unwrap();
    let table = sdk::Table::from_batches(rows.schema(), vec![vec![rows]]);
    let rows = Session::new(sdk::Registry::new()).unwrap().table(table);
    let last_first = rows.clone().sort([SortKey::desc_at(1)]).unwrap().select(["n"]).unwrap();
    assert_eq!(lines(&last_first.collect().await.unwrap()), ["40", "30", "20", "10"]);
    assert_eq!(lines(&rows.aggregate([sum("n").by_position([1])]).unwrap().collect().await.unwrap()), ["10"]);
}

#[test]
fn maps_can_be_counted_after_they_are_written() {
    let rig = Rig::new(by_key(&numbered(0..0), 2), ShuffleHandle::UNCOUNTED as usize, None);
    let statuses = [0, 2].map(|map| rig.write(map, [numbered(i64::from(map)..i64::from(map) + 1)]).unwrap());
    fails(rig.read(rig.everything()), &["not counted", "set_maps"]);
    assert_eq!(lines(&rig.read(rig.everything().of_maps(2..3)).unwrap()), ["2|row number 2"]);
    assert_eq!(ShuffleSizes::new(&rig.shuffle, statuses).partitions().map(|size| size.rows).sum::<u64>(), 2);

    fails(rig.shuffle.set_maps(2), &["map 2 has been given a writer"]);
    rig.shuffle.set_maps(3).unwrap();
    fails(rig.shuffle.set_maps(4), &["it has 3"]);
    fails(rig.write(3, []), &["no map 3"]);
    fails(rig.read(rig.everything()), &["map 1", "missing"]);
    rig.write(1, [numbered(1..2)]).unwrap();
    assert_eq!(lines(&rig.read(rig.everything()).unwrap()).len(), 3);
}

#[test]
fn a_total_of_no_rows_has_its_row_before_the_maps_are_counted() {
    let total = ShuffleDependency::new(numbered(0..0).schema(), RoundRobinPartitioner::new(1))
        .with_aggregator(Aggregation::by_position([], [count_rows()]));
    let rig = Rig::new(total, ShuffleHandle::UNCOUNTED as usize, None);
    rig.write(0, []).unwrap();
    assert_eq!(lines(&rig.read(rig.everything().of_maps(0..1)).unwrap()), ["0"]);
}
