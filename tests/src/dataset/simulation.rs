//! Random jobs under random faults. Each action gives the reference rows or a clear error, and nothing is left.
//!
//! `OVERHAND_SEEDS=0..10000` runs other seeds. Even seeds use one thread.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use fastrand::Rng;
use overhand_sdk::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use overhand_sdk::arrow::datatypes::{Int64Type, SchemaRef};
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::{Output, SaveMode, Table, TableScan, parse_schema};
use overhand_shuffle::*;
use tempfile::TempDir;

use super::faults::{Faults, Faulty};
use crate::support::random::pick;
use crate::support::{files_in, read, sorted};

/// An id and a key.
type Rows = Vec<(i64, i64)>;

fn batch_of(rows: &[(i64, i64)]) -> RecordBatch {
    let column = |pick: fn(&(i64, i64)) -> i64| {
        Arc::new(Int64Array::from_iter_values(rows.iter().map(pick))) as ArrayRef
    };
    RecordBatch::try_new(
        parse_schema("id BIGINT, key BIGINT").unwrap(),
        vec![column(|row| row.0), column(|row| row.1)],
    )
    .unwrap()
}

fn rows_of(batches: &[RecordBatch]) -> Rows {
    let column = |batch: &RecordBatch, name| batch[name].as_primitive::<Int64Type>().values().to_vec();
    batches.iter().flat_map(|batch| column(batch, "id").into_iter().zip(column(batch, "key"))).collect()
}

/// Without a version, it gives its rows in another order each time.
struct Source {
    partitions: Vec<Rows>,
    has_version: bool,
    scans: AtomicI64,
    faults: Arc<Faults>,
}

#[async_trait]
impl TableScan for Source {
    fn schema(&self) -> SchemaRef {
        batch_of(&[]).schema()
    }

    fn partitions(&self) -> usize {
        self.partitions.len()
    }

    fn version(&self) -> Option<String> {
        self.has_version.then(|| "1".to_owned())
    }

    async fn scan(&self, partition: usize) -> Result<BatchStream> {
        let mut rows = self.partitions[partition].clone();
        if !self.has_version {
            Rng::with_seed(self.scans.fetch_add(1, Ordering::Relaxed) as u64).shuffle(&mut rows);
        }
        let batches: Vec<_> = rows.chunks(rows.len() / 3 + 1).map(|rows| Ok(batch_of(rows))).collect();
        Ok(self.faults.within(stream::iter(batches).boxed()))
    }
}

struct World {
    random: Rng,
    faults: Arc<Faults>,
    /// Every dataset so far, with its rows.
    made: Vec<(Dataset, Rows)>,
    /// Holds `scratch`, `replicas` and `kept`.
    spoilable: TempDir,
    output: TempDir,
}

impl World {
    fn new(seed: u64) -> Self {
        let (mut random, spoilable) = (Rng::with_seed(seed), TempDir::new().unwrap());
        let (faults, scratch) =
            (Faults::new(random.fork(), spoilable.path().into()), spoilable.path().join("scratch"));
        let config = ShuffleConfig::default()
            .with_scratch([&scratch])
            .with_bypass_merge_threshold(pick(&mut random, &[0, 200]));
        let registry = overhand_cli::registry()
            .with_folders(Faulty(overhand_connectors::Stores::default(), faults.clone()));
        let session = Session::builder(registry)
            .memory(MemoryBudget::MIN)
            .threads(if seed.is_multiple_of(2) { 1 } else { 3 })
            .scratch([scratch])
            .serializer(pick(&mut random, &[Serializer::Packed, Serializer::Packed, Serializer::ArrowIpc]))
            .shuffle_manager(Arc::new(Faulty(SortShuffleManager::new(config).unwrap(), faults.clone())))
            .replica_stores([format!("file://{}/replicas", spoilable.path().display())])
            .proactive_replication(random.bool())
            .fail_on_pin_leak(true)
            .build()
            .unwrap();
        *faults.session.lock().unwrap() = Some(session.clone());
        // The largest spill, and push cached blocks out.
        let most_rows = if seed % 50 < 2 { 20_000 } else { 60 };
        let partition =
            |_| (0..random.usize(..most_rows)).map(|_| (random.i64(0..1 << 20), random.i64(0..12))).collect();
        let partitions: Vec<Rows> = (0..4).map(partition).collect();
        let (rows, has_version) = (partitions.concat(), random.bool());
        let source =
            Table::from_scan(Source { partitions, has_version, scans: 0.into(), faults: faults.clone() });
        Self {
            random,
            faults,
            made: vec![(session.table(source), rows)],
            spoilable,
            output: TempDir::new().unwrap(),
        }
    }

    async fn add_step(&mut self) -> Result<()> {
        let ((dataset, mut rows), count) = (self.made[self.made.len() - 1].clone(), self.random.u32(1..5));
        let (other, other_rows) = pick(&mut self.random, &self.made);
        let place = format!("file://{}/kept/{}", self.spoilable.path().display(), self.made.len());
        let next = match self.random.u8(..14) {
            0 => {
                rows.retain(|row| row.0 % 5 > 0);
                dataset.filter_sql("id % 5 > 0")?
            }
            1 | 2 => dataset.repartition(count)?,
            3 => dataset.repartition_by([pick(&mut self.random, &["id", "key"])])?.partitions(count)?,
            4 => dataset.repartition_by(["key"])?,
            5 if rows.len() < 40 => dataset.sort(["key", "id"])?.partitions(count)?,
            5 | 6 => {
                rows = sorted(rows);
                rows.dedup();
                dataset.group_by(["id", "key"], [])?.partitions(count)?
            }
            7 => {
                rows.extend(other_rows);
                dataset.union(other)?
            }
            8 => {
                let mut largest = BTreeMap::new();
                sorted(other_rows).into_iter().for_each(|(id, key)| _ = largest.insert(key, id));
                rows.retain(|row| largest.get(&row.1).is_some_and(|largest| row.0 != *largest));
                let largest = other.group_by(["key"], [max("id").alias("largest")])?.partitions(count)?;
                dataset
                    .join(largest, ["key"], JoinKind::Inner)?
                    .filter_sql("id != largest")?
                    .select(["id", "key"])?
            }
            9 => {
                let (next, schema) = (AtomicI64::new(0), parse_schema("id BIGINT, key BIGINT, salt BIGINT")?);
                let salted = dataset.map_batches(schema.clone(), move |batch| {
                    let salt = (0..batch.num_rows()).map(|_| next.fetch_add(1, Ordering::Relaxed));
                    Ok(RecordBatch::try_new(
                        schema.clone(),
                        [batch.columns(), &[Arc::new(Int64Array::from_iter_values(salt))]].concat(),
                    )?)
                });
                let salted = salted.non_deterministic()?;
                // Its two halves make up all rows only if both see the same salt.
                let salted = if self.random.bool() {
                    salted.persist(StorageLevel::DISK_ONLY)?
                } else {
                    salted.repartition_by(["salt"])?.partitions(count)?
                };
                salted
                    .clone()
                    .filter_sql("salt % 7 < 3")?
                    .union(salted.filter_sql("salt % 7 >= 3")?)?
                    .select(["id", "key"])?
            }
            10 | 11 => {
                let levels = [
                    StorageLevel::MEMORY_ONLY,
                    StorageLevel::MEMORY_AND_DISK,
                    StorageLevel::default(),
                    StorageLevel::DISK_ONLY,
                ];
                dataset.persist(pick(&mut self.random, &levels).replicated(self.random.usize(1..3)))?
            }
            12 => dataset.lazy_checkpoint(place),
            _ if self.random.bool() => dataset.checkpoint(place).await?,
            _ => dataset.local_checkpoint().await?,
        };
        self.made.push((next, rows));
        Ok(())
    }

    async fn act(&mut self, turn: usize) -> Result<()> {
        let (dataset, expected) = self.made[self.made.len() - 1].clone();
        let batches = match self.random.u8(..3) {
            0 => dataset.collect().await?,
            1 => dataset.stream().try_collect().await?,
            _ => {
                let folder = self.output.path().join(turn.to_string());
                let sink = overhand_cli::registry().sink(&Output::new(&folder)).await?;
                let written =
                    dataset.write_to(Arc::new(Faulty(sink, self.faults.clone())), SaveMode::Error).await;
                written.inspect_err(|_| assert_eq!(files_in(&folder), [""; 0]))?;
                read(&folder).await.unwrap()
            }
        };
        assert!(sorted(rows_of(&batches)) == sorted(expected), "wrong rows after {:?}", self.faults.struck);
        Ok(())
    }
}

/// Counts the faults, and how each action ended.
async fn simulate(seed: u64, tally: &mut BTreeMap<String, u32>) {
    let (mut world, mut outcomes) = (World::new(seed), Vec::new());
    for _ in 0..world.random.usize(1..7) {
        outcomes.extend(world.add_step().await.err().map(Err));
    }
    for turn in 0..2 {
        outcomes.push(world.act(turn).await);
        if world.random.bool() {
            world.faults.struck.lock().unwrap().push("spoiled file");
            world.faults.spoil_a_file();
        }
    }
    let struck = world.faults.struck.lock().unwrap().clone();
    for error in outcomes.iter().filter_map(|outcome| outcome.as_ref().err()) {
        let is_explained = match error.kind() {
            ErrorKind::Cancelled => struck.contains(&"cancellation"),
            ErrorKind::ResourceExhausted => struck.contains(&"full disk"),
            ErrorKind::FetchFailed => error.hint().is_some(),
            ErrorKind::Io if error.is_retryable() => struck.contains(&"failed call"),
            // A store may notice a file being cut short while it reads it.
            ErrorKind::InvalidData | ErrorKind::NotFound | ErrorKind::Io => {
                error.message().contains(world.spoilable.path().to_str().unwrap())
            }
            _ => false,
        };
        assert!(is_explained && !struck.is_empty(), "{error:?} after {struck:?}");
    }
    let endings = outcomes.iter().map(|outcome| {
        outcome.as_ref().map_or_else(|error| format!("{:?}", error.kind()), |()| "right rows".into())
    });
    endings
        .chain(struck.iter().map(|fault| fault.to_string()))
        .for_each(|what| *tally.entry(what).or_default() += 1);

    world.made.clear();
    let session = world.faults.session.lock().unwrap().take().unwrap();
    assert_eq!(files_in(&world.spoilable.path().join("scratch")), [""; 0]);
    session.close().await.unwrap();
    assert_eq!(files_in(&world.spoilable.path().join("replicas")), [""; 0]);
}

#[tokio::test]
async fn random_jobs_under_random_faults() {
    let seeds = std::env::var("OVERHAND_SEEDS").unwrap_or("0..300".to_owned());
    let (first, end) =
        seeds.split_once("..").map(|(first, end)| (first.parse().unwrap(), end.parse().unwrap())).unwrap();
    let mut tally = BTreeMap::new();
    for seed in first..end {
        println!("seed {seed}");
        simulate(seed, &mut tally).await;
    }
    println!("{tally:#?}");
    assert!(u64::from(tally["right rows"]) >= end - first, "most actions should recover");
}
