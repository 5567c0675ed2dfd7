//! Random schemas of every Arrow type, through every writer, serializer and budget, against a reference.

use std::collections::BTreeMap;

use fastrand::Rng;
use overhand_shuffle::arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::*;
use crate::support::cells::{Cell, Row, rows_of};
use crate::support::{random, sorted};

/// `OVERHAND_CASES` asks for a longer run.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("OVERHAND_CASES").map_or(250, |count| count.parse().unwrap())
}

struct Case {
    random: Rng,
    schema: SchemaRef,
    maps: Vec<Vec<RecordBatch>>,
    partitions: u32,
    /// Printed with a failure.
    label: String,
}

impl Case {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let flat = random::flat_types();
        let key = match seed % 2 {
            0 => Field::new("key", flat[seed as usize / 2 % flat.len()].clone(), true),
            _ => random::field(&mut random, "key", 2),
        };
        let fields =
            vec![key, random::field(&mut random, "value", 3), Field::new("number", DataType::Int32, true)];
        let schema = Arc::new(Schema::new(fields));
        // A few cases have blocks of several pages.
        let sizes: &[usize] = if seed % 50 == 7 { &[330, 9000] } else { &[0, 1, 9, 70, 330] };
        let map = |random: &mut Rng| {
            let sizes: Vec<usize> = (0..random.usize(..4)).map(|_| random::pick(random, sizes)).collect();
            sizes.into_iter().map(|rows| random::batch(random, &schema, rows)).collect()
        };
        let maps = (0..random.usize(1..4)).map(|_| map(&mut random)).collect();
        let (partitions, label) = (random::pick(&mut random, &[1, 2, 13]), format!("seed {seed}, {schema}"));
        Self { random, schema, maps, partitions, label }
    }

    fn dependency(&self) -> ShuffleDependency {
        ShuffleDependency::new(self.schema.clone(), HashPartitioner::new(["key"], self.partitions))
    }

    fn rows(&self) -> Vec<Row> {
        rows_of(&self.maps.concat())
    }

    /// The rows of each partition.
    fn run(&mut self, dependency: ShuffleDependency) -> Vec<Vec<Row>> {
        let (mut writer, mut serializer) = random::pick(&mut self.random, &SETUPS);
        if dependency.map_side_combine {
            writer = HandleKind::Base;
        }
        let as_ipc = self.dependency().with_serializer(Serializer::ArrowIpc);
        if let Err(error) = ShuffleHandle::new(ShuffleId(0), 1, as_ipc, WriterChoice::new(writer, "")) {
            assert!(error.to_string().contains("dictionary of dictionaries"), "{error}");
            serializer = Serializer::Packed;
        }
        let task = Stingy::task(random::pick(&mut self.random, &[0.0, 0.4, 1.0]), self.random.u64(..));
        self.label += &format!(", {writer}, {serializer}");
        println!("{}", self.label);
        let rig =
            Rig::new(dependency.with_serializer(serializer), self.maps.len(), Some(writer)).with_task(task);
        let sizes = ShuffleSizes::new(&rig.shuffle, rig.write_all(&self.maps));
        let partitions = rig.read_each();
        assert!(partitions.iter().flatten().all(|batch| batch.schema() == rig.shuffle.output_schema()));
        let metrics = rig.task.metrics();
        assert_eq!(sizes.partitions().map(|size| size.rows).sum::<u64>(), metrics.read.rows);
        assert_eq!((sizes.total_bytes(), metrics.write.rows), (metrics.read.bytes, metrics.read.rows));
        partitions.iter().map(|batches| rows_of(batches)).collect()
    }
}

#[test]
fn every_row_arrives_once_in_its_partition_in_the_order_written() {
    for mut case in seeds().map(Case::new) {
        let partitioner = HashPartitioner::new(["key"], case.partitions);
        let mut expected = vec![Vec::new(); case.partitions as usize];
        let mut partition_of_key = BTreeMap::new();
        for batch in case.maps.concat() {
            let ids = partitioner.assign(&batch, RowPosition::new(MapId(0), 0)).unwrap();
            for (row, id) in rows_of(&[batch]).into_iter().zip(ids) {
                assert_eq!(*partition_of_key.entry(row[0].canonical()).or_insert(id), id, "{}", case.label);
                expected[id.0 as usize].push(row);
            }
        }
        assert!(case.run(case.dependency()) == expected, "{}", case.label);
    }
}

#[test]
fn ranges_with_an_ordering_give_a_total_order() {
    for mut case in seeds().map(Case::new) {
        // Arrow orders nulls inside nested values by the direction, as the reference does only ascending.
        let is_flat = random::flat_types().contains(case.schema.field(0).data_type());
        let descending = is_flat && case.random.bool();
        let keys =
            [if descending { SortKey::desc("key") } else { SortKey::asc("key") }, SortKey::asc("number")];
        let mut sample = RangeSample::new(&case.schema, keys.clone(), case.partitions).unwrap();
        case.maps.iter().flatten().for_each(|batch| sample.add(batch).unwrap());
        let dependency =
            ShuffleDependency::new(case.schema.clone(), sample.into_partitioner()).with_key_ordering(keys);

        let mut expected = case.rows();
        expected.sort_by(|a, b| {
            let by_key = a[0].canonical().cmp(&b[0].canonical());
            (if descending { by_key.reverse() } else { by_key }).then_with(|| a[2].cmp(&b[2]))
        });
        assert!(case.run(dependency).concat() == expected, "{}", case.label);
    }
}

#[test]
fn groups_match_the_reference_with_and_without_map_side_combine() {
    for mut case in seeds().map(Case::new) {
        let mut aggregates = vec![count_rows(), count("number"), sum("number")];
        if !case.schema.field(1).data_type().to_string().contains("Union") {
            aggregates.extend([min("value"), max("value")]);
        }
        let (compared, aggregation) = (1 + aggregates.len(), Aggregation::new(["key"], aggregates));
        let dependency =
            case.dependency().with_aggregator(aggregation).with_map_side_combine(case.random.bool());

        let mut groups: BTreeMap<Cell, Vec<Row>> = BTreeMap::new();
        case.rows().into_iter().for_each(|row| groups.entry(row[0].canonical()).or_default().push(row));
        let expected = groups.into_iter().map(|(key, rows)| {
            let valid = |column: usize| {
                rows.iter().map(move |row| row[column].canonical()).filter(|cell| *cell != Cell::Null)
            };
            let add = |a, b| match (a, b) {
                (Cell::Integer(a), Cell::Integer(b)) => Cell::Integer(a + b),
                other => panic!("{other:?}"),
            };
            let counts = [rows.len(), valid(2).count()].map(|count| Cell::integer(count as i64));
            let others =
                [valid(2).reduce(add), valid(1).min(), valid(1).max()].map(|cell| cell.unwrap_or(Cell::Null));
            [&[key][..], &counts, &others].concat()
        });
        let expected: Vec<Row> = expected.collect();
        let cut = |rows: Vec<Row>| sorted(rows.into_iter().map(|row| row[..compared].to_vec()).collect());
        assert!(cut(case.run(dependency).concat()) == cut(expected), "{}", case.label);
    }
}
