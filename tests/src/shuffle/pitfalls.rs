//! Inputs that have broken other shuffles.

use overhand_shuffle::arrow::array::*;
use overhand_shuffle::arrow::buffer::{NullBuffer, OffsetBuffer};
use overhand_shuffle::arrow::compute::cast;
use overhand_shuffle::arrow::datatypes::{DataType, Field, Int8Type, Schema};

use super::*;
use crate::support::{array, fails, lines, row_count, sorted};

fn hashes(key: ArrayRef) -> Vec<i32> {
    HashPartitioner::new(["key"], 1).hashes(&batch!("key" => key)).unwrap()
}

fn in_lists(items: ArrayRef, length: usize) -> ArrayRef {
    let (item, lists) =
        (Arc::new(Field::new_list_field(items.data_type().clone(), true)), items.len() / length);
    array(ListArray::new(item, OffsetBuffer::from_repeated_length(length, lists), items, None))
}

fn counted(rows: RecordBatch) -> Vec<String> {
    let rig = Rig::new(by_key(&rows, 50).with_aggregator(Aggregation::new(["key"], [count_rows()])), 1, None);
    rig.write(0, [rows]).unwrap();
    sorted(lines(&rig.read_each().concat()))
}

#[test]
fn zeros_and_nans_are_each_one_key() {
    let odd_nan = f64::from_bits(0xFFF0_0000_0000_0123);
    let rows = batch!("key" => Float64Array::from(vec![f64::NAN, 0.0, odd_nan, f64::INFINITY, -0.0]), "n" => Int8Array::from(vec![2, 1, 3, 0, 2]));
    assert_eq!(counted(rows.clone()), ["0.0|2", "NaN|2", "inf|1"]);
    let rig = Rig::new(by_key(&rows, 1).with_key_ordering(["key", "n"]), 1, None);
    rig.write(0, [rows]).unwrap();
    assert_eq!(lines(&rig.read(PartitionId(0)).unwrap()), ["0.0|1", "-0.0|2", "inf|0", "NaN|2", "NaN|3"]);
}

#[test]
fn a_strings_partition_does_not_depend_on_its_encoding() {
    let plain = array(StringArray::from(vec![Some("a"), None, Some("longer than twelve bytes"), Some("")]));
    let dictionary = DataType::Dictionary(Box::new(DataType::Int8), Box::new(DataType::Utf8));
    for encoding in [DataType::LargeUtf8, DataType::Utf8View, dictionary] {
        let encoded = cast(&plain, &encoding).unwrap();
        assert_eq!(hashes(encoded.clone()), hashes(plain.clone()));
        assert_eq!(hashes(in_lists(encoded, 2)), hashes(in_lists(plain.clone(), 2)));
    }
}

#[test]
fn null_structs_are_one_key_whatever_they_hide() {
    let fields = vec![Field::new("hidden", DataType::Int32, true)].into();
    let key =
        StructArray::new(fields, vec![array(Int32Array::from(vec![1, 2]))], Some(NullBuffer::new_null(2)));
    assert_eq!(counted(batch!("key" => key)), ["NULL|2"]);
}

#[test]
fn a_slice_costs_only_its_own_rows_and_bytes() {
    let text = StringArray::from_iter(
        (0..50_000).map(|row| (row % 3 > 0).then(|| format!("the text of row {row}"))),
    );
    let whole = batch!("key" => text.clone(), "view" => cast(&text, &DataType::Utf8View).unwrap(), "list" => in_lists(array(text), 1));
    for (writer, serializer) in SETUPS {
        let rig = Rig::new(by_key(&whole, 1).with_serializer(serializer), 1, Some(writer));
        assert!(rig.write(0, [whole.slice(30_001, 5)]).unwrap().bytes() < 2_000);
        assert_eq!(lines(&rig.read(PartitionId(0)).unwrap()), lines(&[whole.slice(30_001, 5)]));
    }
}

#[test]
fn the_row_count_survives_with_no_columns_no_rows_or_no_maps() {
    let options = RecordBatchOptions::new().with_row_count(Some(10));
    let no_columns = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), vec![], &options).unwrap();
    let empty_struct = batch!("nothing" => StructArray::new_empty_fields(10, None));
    for (rows, (writer, serializer)) in
        [no_columns, empty_struct].iter().flat_map(|rows| SETUPS.map(|setup| (rows, setup)))
    {
        for (maps, expected) in
            [(vec![vec![rows.clone(); 2]], 20), (vec![vec![rows.slice(0, 0)]], 0), (vec![], 0)]
        {
            let dependency = ShuffleDependency::new(rows.schema(), RoundRobinPartitioner::new(3))
                .with_serializer(serializer);
            let rig = Rig::new(dependency, maps.len(), Some(writer)).with_task(Stingy::task(0.5, 3));
            rig.write_all(&maps);
            assert_eq!(row_count(&rig.read_each().concat()), expected);
        }
    }
}

#[test]
fn bytes_written_follow_the_data_not_the_buffers_that_views_share() {
    let mut random = fastrand::Rng::with_seed(1);
    let texts =
        (0..8_000).map(|_| std::iter::repeat_with(|| random.alphanumeric()).take(100).collect::<String>());
    let views = array(StringViewArray::from_iter_values(texts));
    let rows = batch!("key" => views.clone(), "nested" => in_lists(views, 1));
    for (writer, serializer) in SETUPS {
        let rig = Rig::new(by_key(&rows, 200).with_serializer(serializer), 1, Some(writer));
        assert!(rig.write(0, [rows.clone()]).unwrap().bytes() < 2 * 8_000 * 140);
    }
}

/// 8,192 rows of one 300 KB string: 2.3 GiB in one partition, from an array of under a megabyte.
#[test]
fn one_string_viewed_many_times_stays_within_the_budget_and_comes_back_in_many_batches() {
    let text = "overhand ".repeat(300_000 / 9);
    let one = StringViewArray::from_iter_values([&text]);
    let views = StringViewArray::new(vec![one.views()[0]; 8_192].into(), one.data_buffers().to_vec(), None);
    let budget = MemoryBudget::new(32 << 20).unwrap();
    let as_utf8 = batch!("key" => StringArray::from_iter_values([&text; 8]));
    for batches in [vec![batch!("key" => views)], vec![as_utf8; 1_024]] {
        let dependency = ShuffleDependency::new(batches[0].schema(), RoundRobinPartitioner::new(1));
        let rig = Rig::new(dependency, 1, None).with_task(TaskContext::new(budget.clone()));
        rig.write(0, batches).unwrap();
        let (mut stream, mut rows) = (rig.stream(PartitionId(0)).unwrap(), 0);
        while let Some(batch) = block_on(stream.try_next()).unwrap() {
            assert!(batch.get_array_memory_size() < 16 << 20);
            assert!(lines(&[batch.slice(batch.num_rows() - 1, 1)])[0] == text);
            rows += batch.num_rows();
        }
        assert_eq!(rows, 8_192);
    }
    assert!(budget.peak() <= budget.limit());
}

#[test]
fn different_int8_dictionaries_never_overflow_their_keys() {
    let map = |start: usize| {
        let values = StringArray::from_iter_values((start..start + 100).map(|value| value.to_string()));
        let keys =
            array(DictionaryArray::<Int8Type>::new(Int8Array::from_iter_values(0..100), array(values)));
        batch!("key" => keys.clone(), "nested" => in_lists(keys, 1))
    };
    let batches = vec![map(100), map(200), map(300)];
    for (writer, serializer) in SETUPS {
        let rig = Rig::new(
            by_key(&batches[0], 1).with_serializer(serializer).with_key_ordering(["key"]),
            1,
            Some(writer),
        );
        rig.write(0, batches.clone()).unwrap();
        assert_eq!(lines(&rig.read(PartitionId(0)).unwrap()), lines(&batches));
    }
}

#[test]
fn spilling_succeeds_while_others_hold_the_whole_budget() {
    let budget = MemoryBudget::new(MemoryBudget::MIN).unwrap();
    let mut hog = budget.reserve("another operator");
    assert!(hog.try_resize(budget.limit()));
    for writer in WRITERS {
        let dependency = by_key(&numbered(0..0), 2).with_key_ordering(["key"]);
        let rig = Rig::new(dependency, 1, Some(writer)).with_task(TaskContext::new(budget.clone()));
        rig.write(0, [numbered(0..40_000)]).unwrap();
        assert_eq!(lines(&rig.read(rig.everything()).unwrap()), lines(&[numbered(0..40_000)]));
        let metrics = rig.task.metrics();
        assert!(metrics.write.spills.count > 1 && metrics.read.spills.count > 1, "{metrics:?}");
    }
}

#[test]
fn rows_in_order_or_nearly_so_come_out_as_a_stable_sort_gives_them() {
    const ROWS: i64 = 30_000;
    let shapes: [fn(i64) -> i64; 4] = [|_| 7, |row| row / 3, |row| row % (ROWS - 1), |row| ROWS - row];
    for (key_of, refused) in shapes.into_iter().flat_map(|shape| [(shape, 0.0), (shape, 0.5)]) {
        let rows_of = |rows: &[i64]| {
            batch!(
                "key" => Int64Array::from_iter_values(rows.iter().copied().map(key_of)),
                "text" => StringArray::from_iter(rows.iter().map(|row| (row % 5 > 0).then(|| format!("{row:0>300}")))),
            )
        };
        let mut rows = Vec::from_iter(0..ROWS);
        let rig = Rig::new(by_key(&rows_of(&[]), 1).with_key_ordering(["key"]), 1, None);
        rig.write(0, rows.chunks(10_000).map(rows_of)).unwrap();
        let rig = rig.with_task(Stingy::task(refused, 1));
        rows.sort_by_key(|row| key_of(*row));
        assert!(lines(&rig.read(PartitionId(0)).unwrap()) == lines(&[rows_of(&rows)]));
        assert_eq!(rig.task.metrics().read.spills.count > 0, refused > 0.0);
    }
}

#[test]
fn hundreds_of_spills_merge_in_passes_and_keep_their_order() {
    for (writer, serializer) in SETUPS {
        let dependency = by_key(&numbered(0..0), 1).with_serializer(serializer);
        let rig = Rig::new(dependency, 1, Some(writer)).with_task(Stingy::task(1.0, 0));
        rig.write(0, (0..300).map(|start| numbered(start * 3..start * 3 + 3))).unwrap();
        assert!(rig.task.metrics().write.spills.count >= 300);
        assert_eq!(lines(&rig.read(PartitionId(0)).unwrap()), lines(&[numbered(0..900)]));
    }
}

#[test]
fn sixteen_million_partitions_cost_only_their_index_entries() {
    let rig = Rig::new(by_key(&numbered(0..0), 1 << 24), 1, None);
    let status = rig.write(0, [numbered(100..200)]).unwrap();
    assert!(status.bytes() < 100 * 50 && status.to_bytes().len() < 500);
    assert_eq!(std::fs::metadata(rig.index_file(0)).unwrap().len(), 8 * ((1 << 24) + 1));
    let each = status.partitions().flat_map(|size| rig.read(size.partition).unwrap());
    assert_eq!(sorted(lines(&each.collect::<Vec<_>>())), lines(&[numbered(100..200)]));
    assert_eq!(row_count(&rig.read(rig.everything()).unwrap()), 100);
}

#[test]
fn nesting_past_the_limit_is_refused() {
    let deep = (0..33).fold(DataType::Int8, |inner, _| DataType::new_list(inner, true));
    let dependency = ShuffleDependency::new(
        Arc::new(Schema::new(vec![Field::new("deep", deep, true)])),
        RoundRobinPartitioner::new(1),
    );
    let manager = SortShuffleManager::new(ShuffleConfig::default()).unwrap();
    fails(manager.register_shuffle(ShuffleId(0), 1, dependency), &["`deep`", "32 levels"]);
}

#[test]
fn a_null_among_the_values_of_a_dictionary_that_allows_none_comes_back() {
    let values = array(StringArray::from(vec![Some("a"), None]));
    let keys = array(DictionaryArray::<Int8Type>::new(Int8Array::from(vec![0, 1]), values));
    let rows = RecordBatch::try_from_iter_with_nullable([("key", keys, false)]).unwrap();
    let rig = Rig::new(by_key(&rows, 1), 1, None);
    rig.write(0, [rows]).unwrap();
    assert_eq!(lines(&rig.read(PartitionId(0)).unwrap()), ["a", "NULL"]);
}

#[test]
fn one_long_tag_among_two_million_short_ones_in_a_row_comes_back() {
    let long = "x".repeat(1000);
    let tags = StringArray::from_iter_values((0..2_000_000).map(|at| if at == 9 { &long } else { "a" }));
    let rows = batch!("key" => in_lists(array(tags), 2_000_000));
    let rig = Rig::new(ShuffleDependency::new(rows.schema(), RoundRobinPartitioner::new(1)), 1, None);
    rig.write(0, [rows.clone()]).unwrap();
    assert!(rig.read(PartitionId(0)).unwrap() == [rows]);
}
