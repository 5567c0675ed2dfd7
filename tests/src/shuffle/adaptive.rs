//! Planning reads from exact sizes.

use std::num::NonZeroU64;

use super::*;

/// `bytes[map][partition]`.
fn sizes(bytes: &[&[u64]]) -> ShuffleSizes {
    let rig = Rig::new(by_key(&numbered(0..0), bytes[0].len() as u32), bytes.len(), None);
    let status = |(bytes, map): (&&[u64], u32)| {
        let sizes = bytes.iter().zip(0..).filter(|(bytes, _)| **bytes > 0);
        MapStatus::new(
            MapId(map),
            sizes.map(|(bytes, partition)| PartitionSize::new(PartitionId(partition), 1, *bytes)),
        )
    };
    ShuffleSizes::new(&rig.shuffle, bytes.iter().zip(0..).map(status))
}

const TARGET: NonZeroU64 = NonZeroU64::new(100).unwrap();

#[test]
fn small_partitions_are_joined_and_none_is_split() {
    let plan = sizes(&[&[0, 30, 20, 0, 300, 10, 10, 0], &[0, 30, 20, 0, 300, 40, 40, 0]]).coalesce(TARGET);
    assert_eq!(plan, [0..4, 4..5, 5..8].map(ReadRange::partitions));
    assert_eq!(sizes(&[&[0, 0, 0]]).coalesce(TARGET), [ReadRange::partitions(0..3)]);
}

#[test]
fn a_skewed_partition_is_split_by_maps() {
    let map: &[u64] = &[5, 5, 100, 5, 5];
    let hot = |maps| ReadRange::partitions(2..3).of_maps(maps);
    let expected =
        [ReadRange::partitions(0..2), hot(0..1), hot(1..2), hot(2..3), ReadRange::partitions(3..5)];
    assert_eq!(sizes(&[map; 3]).split_skewed(TARGET), expected);
    let large_but_even: &[u64] = &[300, 300];
    assert_eq!(sizes(&[large_but_even; 2]).split_skewed(TARGET), [0..1, 1..2].map(ReadRange::partitions));
}

#[test]
fn a_status_is_exact_and_takes_about_two_bytes_a_partition() {
    let mut random = fastrand::Rng::with_seed(1);
    let size =
        |partition| PartitionSize::new(PartitionId(partition), random.u64(45..105), random.u64(1_500..2_500));
    let expected: Vec<_> = (0..10_000).map(size).collect();
    let status = MapStatus::new(MapId(3), expected.clone());
    assert_eq!(status.partitions().collect::<Vec<_>>(), expected);
    assert!(status.to_bytes().len() < 20_100, "{}", status.to_bytes().len());
    assert!(MapStatus::from_bytes(&status.to_bytes()[..999]).is_err());
}
