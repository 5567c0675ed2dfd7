//! Finding the table's rows that have one of a job's keys, and rewriting their files without them.
//!
//! The job's own rows are in data files by then. Keys go into buckets by their hash, and one bucket is in memory at a time.

use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;
use std::sync::Arc;

use overhand_sdk::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use overhand_sdk::arrow::datatypes::UInt64Type;
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{BatchStream, CompareOp, Error, Filter, MemoryQuota, Result, Value, WriteJob};
use roaring::RoaringTreemap;

use super::DeltaSink;
use super::rules::Target;
use crate::delta::files::{Add, DeletionVector, for_each_file};
use crate::lake::{
    Column, DataFile, Deletions, Groups, KeySet, LakeWriter, Reader, WriteSettings, WrittenFile,
    key_converter, may_match,
};

type Identity = (String, Option<DeletionVector>);

pub(super) struct Upsert<'a> {
    sink: &'a DeltaSink,
    job: &'a WriteJob,
    own: &'a [WrittenFile],
    /// What replaces each file that has been searched, if it has any of the keys. After a lost race only new
    /// files are searched.
    searched: HashMap<Identity, Option<Vec<WrittenFile>>>,
    has_checked_keys: bool,
}

impl<'a> Upsert<'a> {
    pub(super) fn new(sink: &'a DeltaSink, job: &'a WriteJob, own: &'a [WrittenFile]) -> Self {
        Self { sink, job, own, searched: HashMap::new(), has_checked_keys: false }
    }

    /// The paths of the files to remove, and the files with their other rows.
    pub(super) async fn changes_to(
        &mut self,
        target: &Target,
    ) -> Result<(HashSet<String>, Vec<WrittenFile>)> {
        let key =
            self.job.key.iter().map(|name| target.columns.position(name)).collect::<Result<Vec<_>>>()?;
        let candidates = self.candidates(target, &key).await?;
        let identity = |add: &Add| (add.path.clone(), add.deletion_vector.clone());
        let fresh =
            Vec::from_iter(candidates.iter().filter(|add| !self.searched.contains_key(&identity(add))));
        if !fresh.is_empty() || !self.has_checked_keys {
            let places = &self.sink.log.places;
            let reader =
                Reader::new(target.columns.matching.clone(), &Default::default(), &places.root.memory)?;
            let files = fresh
                .iter()
                .map(|add| add.to_file(&target.partition_columns()))
                .collect::<Result<Vec<_>>>()?;
            let key = Vec::from_iter(key.iter().map(|at| target.columns.all[*at].clone()));
            let hits = self.search(target, &reader, &key, &files).await?;
            self.has_checked_keys = true;
            for ((add, file), hits) in fresh.into_iter().zip(&files).zip(hits) {
                let rewritten = self.rewrite(target, &reader, file, hits).await?;
                self.searched.insert(identity(add), rewritten);
            }
        }
        let (mut removed, mut added) = (HashSet::new(), Vec::new());
        for add in candidates {
            if let Some(Some(rewritten)) = self.searched.get(&identity(&add)) {
                added.extend(rewritten.iter().cloned());
                removed.insert(add.path);
            }
        }
        Ok((removed, added))
    }

    /// The table's files whose statistics allow for one of the job's keys.
    async fn candidates(&self, target: &Target, key: &[usize]) -> Result<Vec<Add>> {
        let Some(snapshot) = target.version.as_ref().map(|version| version.snapshot.clone()) else {
            return Ok(Vec::new());
        };
        let range_of = |file: &WrittenFile| {
            let terms = key.iter().flat_map(|at| {
                let (bounds, name) = (&file.bounds[*at], target.columns.all[*at].name());
                let (min, max) = match target.partition.iter().position(|own| own == at) {
                    Some(place) => (Some(&file.partition[place]), Some(&file.partition[place])),
                    None => (bounds.min.as_ref(), bounds.max.as_ref().filter(|_| bounds.nans == 0)),
                };
                let term = move |(op, bound): (CompareOp, Option<&Value>)| {
                    Some(Filter::Compare(name.to_owned(), op, bound?.clone()))
                };
                [(CompareOp::GtEq, min), (CompareOp::LtEq, max)].into_iter().filter_map(term)
            });
            Filter::And(terms.collect())
        };
        let filter = Filter::Or(self.own.iter().map(range_of).collect());
        let (partition, key) = (
            target.partition_columns(),
            Vec::from_iter(key.iter().map(|at| target.columns.all[*at].clone())),
        );
        let list = move |engine: &dyn delta_kernel::Engine| {
            let mut found = Vec::new();
            for_each_file(engine, snapshot, |add| {
                if may_match(&filter, &add.to_file(&partition)?, &key, add.statistics(&key))? {
                    found.push(add.slimmed());
                }
                Ok(())
            })?;
            Ok(found)
        };
        self.sink.log.run(list).await
    }

    async fn read<D>(
        &self,
        reader: &Reader,
        file: &DataFile<D>,
        columns: &[Column],
        deletions: Deletions,
    ) -> Result<BatchStream> {
        let stored = self.sink.log.places.file(&file.url, file.size)?;
        reader.read_whole(stored, (columns, &file.constants), None, deletions).await
    }

    /// For each of `files`, the positions of the rows that have one of the job's keys.
    async fn search<D>(
        &self,
        target: &Target,
        reader: &Reader,
        key: &[Column],
        files: &[DataFile<D>],
    ) -> Result<Vec<RoaringTreemap>> {
        const USUAL_KEY_BYTES: u64 = 24;
        let rows: u64 = self.own.iter().map(|file| file.rows).sum();
        let bytes = rows * (KeySet::BYTES_PER_KEY + USUAL_KEY_BYTES * key.len() as u64);
        let (buckets, hasher) =
            (bytes.div_ceil(MemoryQuota::FREE_BYTES / 2).max(1), foldhash::fast::RandomState::default());
        let (converter, mut new, mut old) = (key_converter(key)?, Groups::new(), Groups::new());
        // A row of a bucket has the key's bytes, and then what else is given.
        let push = |groups: &mut Groups, batch: &RecordBatch, more: Vec<(&str, ArrayRef)>| -> Result<()> {
            let keys = converter.convert_columns(batch.columns())?.try_into_binary()?;
            let all = RecordBatch::try_from_iter(
                [("key", Arc::new(keys.clone()) as ArrayRef)].into_iter().chain(more),
            )?;
            groups.push(all, keys.iter().flatten().map(|key| (hasher.hash_one(key) % buckets) as usize))
        };
        let names = Vec::from_iter(target.partition_columns().iter().map(|column| column.name().to_owned()));
        for file in self.own {
            let constants = names.iter().cloned().zip(file.partition.iter().cloned()).collect();
            let file = DataFile { url: file.path.clone(), size: file.size, constants, deletes: () };
            let mut batches = self.read(reader, &file, key, Deletions::default()).await?;
            while let Some(batch) = batches.try_next().await? {
                if let Some(at) = batch.columns().iter().position(|column| column.null_count() > 0) {
                    return Err(Error::invalid_data(format!(
                        "the key's column `{}` has a null",
                        key[at].name()
                    ))
                    .with_hint("filter those rows out, or choose another key"));
                }
                push(&mut new, &batch, Vec::new())?;
            }
        }
        for (file, number) in files.iter().zip(0..) {
            let (mut batches, mut first) = (self.read(reader, file, key, Deletions::default()).await?, 0);
            while let Some(batch) = batches.try_next().await? {
                let positions = UInt64Array::from_iter_values(first..first + batch.num_rows() as u64);
                first += batch.num_rows() as u64;
                let numbers = UInt64Array::from_value(number, batch.num_rows());
                push(&mut old, &batch, vec![("file", Arc::new(numbers)), ("position", Arc::new(positions))])?;
            }
        }
        let mut hits = vec![RoaringTreemap::new(); files.len()];
        for bucket in 0..buckets as usize {
            let mut keys = KeySet::new(key.to_vec(), &self.sink.log.places.root.memory)?;
            while let Some(batch) = new.pop(bucket)? {
                for own in batch.column(0).as_binary::<i32>().iter().flatten() {
                    if !keys.insert(own)? {
                        let values = converter.convert_rows([converter.parser().parse(own)])?;
                        let values = Vec::from_iter(
                            values.iter().filter_map(|own| Some(Value::from_array(own, 0)?.to_string())),
                        );
                        return Err(Error::invalid_data(format!(
                            "the job has the key {} twice",
                            values.join(", ")
                        ))
                        .with_hint("keep one row of each key first"));
                    }
                }
            }
            while let Some(batch) = old.pop(bucket)? {
                let [file, position] =
                    [1, 2].map(|at| batch.column(at).as_primitive::<UInt64Type>().values());
                let found = batch
                    .column(0)
                    .as_binary::<i32>()
                    .iter()
                    .flatten()
                    .enumerate()
                    .filter(|(_, own)| keys.contains(own));
                found.for_each(|(row, _)| _ = hits[file[row] as usize].insert(position[row]));
            }
        }
        Ok(hits)
    }

    /// `None` if the rows at `hits` are all deleted already.
    async fn rewrite(
        &self,
        target: &Target,
        reader: &Reader,
        file: &DataFile<Option<DeletionVector>>,
        hits: RoaringTreemap,
    ) -> Result<Option<Vec<WrittenFile>>> {
        if hits.is_empty() {
            return Ok(None);
        }
        let deleted = DeletionVector::read(file.deletes.as_ref(), &self.sink.log).await?.positions;
        if hits.is_subset(&deleted) {
            return Ok(None);
        }
        let deletions = Deletions { positions: Arc::new(hits | &*deleted), keys: Vec::new() };
        let mut batches = self.read(reader, file, &target.columns.all, deletions).await?;
        let (layout, settings) =
            (target.clone().into_layout()?, WriteSettings::new(&self.sink.options, self.job.mode)?);
        let mut writer = LakeWriter::new(Arc::new(layout), settings, self.sink.staging.clone(), self.job.id);
        while let Some(batch) = batches.try_next().await? {
            writer.write_conformed(batch).await?;
        }
        Ok(Some(writer.close().await?.files))
    }
}
