//! Some files and their decoder, as a table. The columns that folders name are added here.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use overhand_sdk::arrow::array::{RecordBatch, RecordBatchOptions, UInt32Array};
use overhand_sdk::arrow::compute::take;
use overhand_sdk::arrow::datatypes::{Schema, SchemaRef};
use overhand_sdk::futures::{FutureExt, StreamExt, TryStreamExt, stream};
use overhand_sdk::{
    BatchStream, Error, Expr, JobId, Options, Predicate, QuotaReservation, Result, ScanPlan, ScanPlanner,
    ScanRequest, Split, Support, async_trait, column_index,
};
use serde::{Deserialize, Serialize};

use super::hive::{Keys, folders_of_file};
use super::listing::{Listing, Root};
use super::lost_update::Overwrites;
use super::splits::{Splits, describe_constants, passes};
use super::store_path::StoreKind;
use super::stored::Version;
use super::{FILES_AT_ONCE, FileDecoder, FileFormat, FilePart, StoredFile};
use crate::sync::lock;

pub(super) struct FileTable {
    /// A root with unlisted folders is listed again for each scan, as far as its filters allow.
    roots: Vec<(Root, Arc<Listing>)>,
    /// For the listings and the splits of the largest plan.
    memory: Mutex<QuotaReservation>,
    keys: Keys,
    schema: SchemaRef,
    decoder: Arc<dyn FileDecoder>,
    /// Where the files are and how they are read. Splits add each file's own version.
    version: Option<String>,
    /// For each root, the version of its commit log that the latest plan was made from.
    planned_at: Vec<AtomicU64>,
    overwrites: Overwrites,
}

/// Its root, its path, its version and its part. There may be very many, so it has no names.
#[derive(Serialize, Deserialize)]
struct FileSplit(usize, String, Version, (u64, u64));

impl FileTable {
    pub(super) async fn open(
        format: &dyn FileFormat,
        roots: Vec<(Root, Listing)>,
        options: &Options,
        given: Option<SchemaRef>,
    ) -> Result<Self> {
        let folders = roots.iter().flat_map(|(_, listing)| {
            let of_files = listing.files.iter().map(|(path, _)| folders_of_file(path));
            of_files.chain(listing.unlisted.iter().map(String::as_str))
        });
        let mut keys =
            if options.parse("hive")? == Some(false) { Keys::default() } else { Keys::infer(folders) };
        let in_files = |schema: &Schema, keys: &Keys| -> Vec<_> {
            schema.fields().iter().filter(|field| !keys.has(field.name())).cloned().collect()
        };
        let files = roots
            .iter()
            .flat_map(|(root, listing)| listing.files.iter().map(|(path, version)| root.file(path, version)));
        let files = files.collect::<Result<Vec<_>>>()?;
        let given_in_files = given.as_ref().map(|given| Arc::new(Schema::new(in_files(given, &keys))));
        let decoder = match format.decoder(&files, options, given_in_files).await {
            Ok(decoder) => decoder,
            Err(error) => return Err(blame_any(&roots, error).await),
        };
        // Some writers keep a partition column in the files too, and there it has its true type.
        keys.retype(given.as_ref().unwrap_or(&decoder.schema()));
        let schema = given.unwrap_or_else(|| {
            let mut fields = in_files(&decoder.schema(), &keys);
            fields.extend(keys.fields().cloned());
            Arc::new(Schema::new_with_metadata(fields, decoder.schema().metadata().clone()))
        });
        // A web address may differ only in its query, which must not be kept.
        let version = roots.iter().all(|(root, _)| !matches!(root.place.kind, StoreKind::Web)).then(|| {
            let places = roots.iter().map(|(root, _)| match root.place.local() {
                Some(path) => path.to_string_lossy(),
                None => root.place.name.as_str().into(),
            });
            let settings = format.read_options().iter().chain(&["hive"]).map(|key| (key, options.get(key)));
            // How text is read is guessed from the sample, even from files that a filter then rules out.
            let sample = files.iter().filter(|_| format.is_compressed_whole());
            let sample = sample.fold(JobId(0), |digest, file| {
                JobId::named(&serde_json::json!([digest.0, file.name(), file.version()]).to_string())
            });
            serde_json::json!([format.name(), Vec::from_iter(places), Vec::from_iter(settings), sample])
                .to_string()
        });
        Ok(Self { keys, schema, version, ..Self::of_roots(roots, decoder) })
    }

    fn of_roots(roots: Vec<(Root, Listing)>, decoder: Arc<dyn FileDecoder>) -> Self {
        let planned_at = roots.iter().map(|(_, listing)| listing.log.version.into()).collect();
        let (keys, overwrites) = Default::default();
        let memory = Mutex::new(
            roots.first().map(|(root, _)| root.place.memory.clone()).unwrap_or_default().reservation(),
        );
        let roots = roots.into_iter().map(|(root, listing)| (root, Arc::new(listing))).collect();
        Self { roots, memory, keys, schema: decoder.schema(), decoder, version: None, planned_at, overwrites }
    }

    /// Other files of the same folder, read as these are.
    pub(super) fn with_files(&self, root: Root, listing: Listing) -> Self {
        let (keys, schema) = (self.keys.clone(), self.schema.clone());
        Self { keys, schema, ..Self::of_roots(vec![(root, listing)], self.decoder.clone()) }
    }

    /// The path and version of each file that `splits` lie in.
    pub(super) fn files_in(splits: &[Split]) -> Result<Vec<(String, Version)>> {
        let file = |split: &Split| split.content().map(|FileSplit(_, path, version, _)| (path, version));
        let mut files = splits.iter().map(file).collect::<Result<Vec<_>>>()?;
        files.dedup();
        Ok(files)
    }

    pub(super) fn watched_by(self, overwrites: Overwrites) -> Self {
        Self { overwrites, ..self }
    }

    pub(super) fn of_files(files: &[StoredFile], decoder: Arc<dyn FileDecoder>) -> Self {
        let roots = files.iter().map(|file| (file.place().clone().into(), Listing::of_file(file))).collect();
        Self::of_roots(roots, decoder)
    }

    fn is_on_keys(&self, filter: &Expr) -> bool {
        let columns = filter.columns();
        !columns.is_empty() && columns.iter().all(|name| self.keys.has(name))
    }

    /// The request as the decoder sees it, which knows nothing of folders.
    fn within_files(&self, request: &ScanRequest) -> Result<ScanRequest> {
        let (stored, mut inner) = (self.decoder.schema(), request.clone());
        if self.keys.fields().next().is_some() {
            let names = request.schema.fields().iter().map(|field| field.name());
            let columns = names.filter(|name| !self.keys.has(name)).map(|name| column_index(&stored, name));
            inner.columns = columns.collect::<Result<_>>()?;
            inner.schema = Arc::new(stored.project(&inner.columns)?);
        }
        inner.filters.retain(|filter| !self.is_on_keys(filter));
        inner.runtime_filters.retain(|filter| !self.keys.has(filter.column()));
        Ok(inner)
    }

    /// The files of one root, in the folders that `filters` allow.
    async fn files_of(&self, root: usize, filters: &[Predicate]) -> Result<Arc<Listing>> {
        let (source, opened) = &self.roots[root];
        let choose = |folders: &[String]| -> Result<Vec<bool>> {
            let allows = |path: &String| {
                self.keys
                    .row_of(path)
                    .and_then(|row| passes(&row, filters))
                    .map_err(|error| source.at(path, error))
            };
            folders.iter().map(allows).collect()
        };
        let listing = if opened.unlisted.is_empty() {
            opened.clone()
        } else {
            Arc::new(source.snapshot(&choose).await?)
        };
        listing.refuse_unreadable(source)?;
        if let Some(overwrite) = listing.log.reshaped_since(&opened.log) {
            let error = Error::invalid_data(format!("{overwrite} replaced the table after it was opened"));
            return Err(error.at(&source.place.name).with_hint("run the job again, to read the new rows"));
        }
        self.planned_at[root].store(listing.log.version, Ordering::Relaxed);
        Ok(listing)
    }

    /// The splits of one file, or none if its folders do not pass `filters`.
    async fn splits_of(
        &self,
        root: usize,
        (path, version): &(String, Version),
        filters: &[Predicate],
        inner: &ScanRequest,
    ) -> Result<Vec<Split>> {
        let source = &self.roots[root].0;
        let row = self.keys.row_of_file(path).map_err(|error| source.at(path, error))?;
        if !passes(&row, filters)? {
            return Ok(Vec::new());
        }
        let file = source.file(path, version)?.counting(&inner.metrics);
        let parts = match self.decoder.parts(&file, inner).await {
            Ok(parts) => parts,
            Err(error) => return Err(source.blame(path, error.at(file.name())).await),
        };
        let split = |FilePart { range, mut statistics }| {
            describe_constants(&row, &mut statistics);
            let content = FileSplit(root, path.clone(), version.clone(), (range.start, range.end));
            Ok(Split::new(&content)?.with_statistics(statistics))
        };
        parts.into_iter().map(split).collect()
    }
}

/// As [`Root::blame`], where it is not known which file is gone.
async fn blame_any(roots: &[(Root, Listing)], error: Error) -> Error {
    for (root, listing) in roots {
        let is_named =
            |path: &str| root.place.child(path).is_ok_and(|file| error.message().contains(&file.name));
        if let Some((path, _)) = listing.files.iter().find(|(path, _)| is_named(path)) {
            return root.blame(path, error).await;
        }
    }
    error
}

fn with_constants(batch: &RecordBatch, row: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let (first, mut stored) = (UInt32Array::from_value(0, batch.num_rows()), batch.columns().iter());
    let columns = schema.fields().iter().filter_map(|field| match row.column_by_name(field.name()) {
        Some(value) => Some(take(value, &first, None)),
        None => stored.next().cloned().map(Ok),
    });
    let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_, _>>()?, &rows)?)
}

#[async_trait]
impl ScanPlanner for FileTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn warnings(&self) -> Vec<String> {
        self.decoder.warnings()
    }

    fn partition_by(&self) -> Vec<String> {
        self.keys.fields().map(|field| field.name().clone()).collect()
    }

    fn prefetches(&self) -> bool {
        self.roots.iter().all(|(root, _)| root.place.local().is_none())
    }

    fn support(&self, filter: &Expr) -> Support {
        match filter.columns().iter().any(|name| self.keys.has(name)) {
            false => self.decoder.support(filter),
            true if self.is_on_keys(filter) => Support::Exact,
            true => Support::Unsupported,
        }
    }

    async fn plan(&self, request: &ScanRequest) -> Result<ScanPlan> {
        let on_keys = request.filters.iter().filter(|filter| self.is_on_keys(filter));
        let on_keys: Vec<_> =
            on_keys.map(|filter| Predicate::new(filter.clone(), &self.schema)).collect::<Result<_>>()?;
        let (inner, mut splits, mut bytes) = (self.within_files(request)?, Splits::default(), 0);
        for (at, (root, _)) in self.roots.iter().enumerate() {
            let listing = self.files_of(at, &on_keys).await?;
            let (files, example) = (listing.files.len(), listing.files.first().map_or("", |(path, _)| path));
            bytes += root.memory_for(files, example);
            let room = lock(&self.memory).grow_to(bytes, format_args!("a list of {files} files"));
            room.map_err(|error| error.at(&root.place.name))?;
            let of_file = |file: usize| self.splits_of(at, &listing.files[file], &on_keys, &inner);
            let mut found = stream::iter(0..files).map(of_file).buffered(FILES_AT_ONCE);
            while let Some(own) = found.try_next().await? {
                own.into_iter().for_each(|split| splits.push(split));
            }
        }
        let mut plan = splits.into_plan();
        plan.version = self.version.clone();
        Ok(plan)
    }

    async fn read(&self, split: &Split, request: &ScanRequest) -> Result<BatchStream> {
        let FileSplit(root, path, version, (start, end)) = split.content()?;
        let found = self.roots.get(root).zip(self.planned_at.get(root));
        let ((root, _), planned_at) =
            found.ok_or_else(|| Error::invalid_argument("this split is another table's"))?;
        self.overwrites.note_read(&root.place, planned_at.load(Ordering::Relaxed));
        let file = root.file(&path, &version)?.counting(&request.metrics);
        let (name, row, schema) =
            (file.name().to_owned(), self.keys.row_of_file(&path)?, request.schema.clone());
        let batches = self.decoder.read(&file, start..end, &self.within_files(request)?).await;
        let complete = move |batch: Result<RecordBatch>| match row.num_columns() {
            0 => batch,
            _ => with_constants(&batch?, &row, &schema),
        };
        let root = root.clone();
        let explain = move |error: Error| {
            let (root, path, error) = (root.clone(), path.clone(), error.at(&name));
            async move { Err(root.blame(&path, error).await) }
        };
        match batches {
            Ok(batches) => Ok(batches.map(complete).or_else(move |error| explain(error).boxed()).boxed()),
            Err(error) => explain(error).await.map(|_| stream::empty().boxed()),
        }
    }
}
