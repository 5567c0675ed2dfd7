//! Agreement with what a real Spark was recorded to do.

use overhand_shuffle::arrow::array::AsArray;
use overhand_shuffle::arrow::datatypes::Int32Type;

use super::*;
use crate::support::{data_file, fails, lines, read};

#[tokio::test]
async fn hashes_are_sparks() {
    let batch = read(data_file("hashes.parquet")).await.unwrap().remove(0);
    let recorded = |name: &str| batch[name].as_primitive::<Int32Type>().values().to_vec();
    let keys: Vec<String> = batch.schema().fields()[..16].iter().map(|field| field.name().clone()).collect();
    for key in &keys {
        assert_eq!(
            HashPartitioner::new([key], 1).hashes(&batch).unwrap(),
            recorded(&format!("hash_{key}")),
            "{key}"
        );
    }
    let all = HashPartitioner::new(&keys, 200);
    assert_eq!(all.hashes(&batch).unwrap(), recorded("hash_all"));
    let partitions = all.assign(&batch, RowPosition::new(MapId(0), 0)).unwrap();
    assert_eq!(partitions.iter().map(|id| id.0 as i32).collect::<Vec<_>>(), recorded("partition_of_200"));
}

#[tokio::test]
async fn the_writer_is_sparks_choice_and_says_why() {
    let manager = SortShuffleManager::new(ShuffleConfig::default()).unwrap();
    let recorded = lines(&read(data_file("writer_choice.csv")).await.unwrap());
    assert_eq!(recorded.len(), 72);
    for (line, id) in recorded.iter().zip(0..) {
        let [partitions, relocatable, aggregator, combine, ordered, handle] =
            line.split('|').collect::<Vec<_>>()[..]
        else {
            panic!("{line}")
        };
        let mut dependency =
            by_key(&numbered(0..0), partitions.parse().unwrap()).with_map_side_combine(combine == "true");
        dependency.serializer = if relocatable == "true" { Serializer::Packed } else { Serializer::ArrowIpc };
        dependency.aggregator = (aggregator == "true").then(|| Aggregation::new(["key"], [count_rows()]));
        dependency.key_ordering.extend((ordered == "true").then(|| SortKey::asc("key")));
        let choice = manager.register_shuffle(ShuffleId(id), 1, dependency).unwrap().choice().clone();
        assert_eq!(format!("{:?}ShuffleHandle", choice.kind), handle, "{line}");
        assert!(
            choice.reason.contains(if combine == "true" { "combined" } else { partitions }),
            "{choice:?}"
        );
    }
}

#[test]
fn managers_are_found_by_name_in_any_case() {
    let managers = ShuffleManagers::default();
    for name in ["sort", "SORT", "Tungsten-Sort"] {
        let manager = managers.create(name, ShuffleConfig::default()).unwrap();
        assert!(format!("{manager:?}").starts_with("SortShuffleManager"));
    }
    fails(managers.create("hash", ShuffleConfig::default()), &["`hash`", "sort, tungsten-sort"]);

    let never_bypass = |config: ShuffleConfig| {
        Ok(Arc::new(SortShuffleManager::new(config.with_bypass_merge_threshold(0))?) as _)
    };
    let own = managers.with("Mine", never_bypass).create("mine", ShuffleConfig::default()).unwrap();
    let shuffle = own.register_shuffle(ShuffleId(0), 1, by_key(&numbered(0..0), 1)).unwrap();
    assert_eq!(shuffle.choice().kind, HandleKind::Serialized);
}
