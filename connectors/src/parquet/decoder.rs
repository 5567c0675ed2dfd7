//! Parquet files as a table: its schema, and the row groups that a scan needs.

use std::ops::Range;

use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::types::without_category_order;
use overhand_sdk::{BatchStream, Error, Estimate, Expr, Result, ScanRequest, Support, async_trait};
use parquet::file::metadata::RowGroupMetaData;

use super::footers::Footers;
use super::row_group::{self, Tests, decoded_size};
use super::settings::Settings;
use super::statistics::column_statistics;
use super::{bloom, guarded};
use crate::columns::merge::{GivenCheck, Merged, check_covered};
use crate::columns::metadata::lost_index;
use crate::files::{FILES_AT_ONCE, without_empty};
use crate::{FileDecoder, FilePart, StoredFile};

pub(super) struct ParquetDecoder {
    schema: SchemaRef,
    is_inferred: bool,
    footers: Footers,
    warnings: Vec<String>,
}

impl ParquetDecoder {
    pub(super) async fn open(
        files: &[StoredFile],
        settings: Settings,
        given: Option<SchemaRef>,
    ) -> Result<Self> {
        let memory = files.first().map(|file| file.memory().clone()).unwrap_or_default();
        let (footers, is_inferred, (empty, files)) =
            (Footers::new(settings, &memory), given.is_none(), without_empty(files));
        let (mut merged, mut check, mut ordered) = (Merged::default(), given.map(GivenCheck::new), None);
        let mut index = None;
        let read = |at: usize| {
            let (file, footers) = (files[at], &footers);
            async move {
                footers
                    .of(file, false)
                    .await
                    .map(|held| (file.name(), held))
                    .map_err(|error| error.at(file.name()))
            }
        };
        let mut found = stream::iter(0..files.len()).map(read).buffered(at_once(files.first().copied()));
        while let Some((file, held)) = found.try_next().await? {
            match &mut check {
                Some(check) => check.add(file, &held.footer.schema)?,
                None => merged.add(file, &held.footer.schema)?,
            }
            index = index.or_else(|| lost_index(file, &held.footer.schema).filter(|_| is_inferred));
            ordered = ordered.or(held.footer.ordered.first().map(|column| {
                format!("{file}: column `{column}` has ordered categories, and their order is not kept: its values sort as they are spelled; to keep it, store its codes too")
            }));
        }
        drop(found);
        let schema =
            check.map_or_else(|| Ok(without_category_order(&merged.schema().into())), GivenCheck::finish)?;
        let warnings = empty.into_iter().chain(ordered).chain(index).chain(merged.warnings).collect();
        Ok(Self { schema, is_inferred, footers, warnings })
    }
}

/// A disk answers at once, and each footer that waits its turn takes memory.
fn at_once(file: Option<&StoredFile>) -> usize {
    if file.is_some_and(StoredFile::is_local) { 1 } else { FILES_AT_ONCE }
}

#[async_trait]
impl FileDecoder for ParquetDecoder {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn warnings(&self) -> Vec<String> {
        self.warnings.clone()
    }

    fn support(&self, _filter: &Expr) -> Support {
        Support::Inexact
    }

    async fn parts(&self, file: &StoredFile, request: &ScanRequest) -> Result<Vec<FilePart>> {
        if file.size() == 0 {
            return Ok(Vec::new());
        }
        let held = self.footers.of(file, false).await?;
        let footer = &held.footer.named_as(&self.schema);
        if self.is_inferred {
            check_covered(&self.schema, &footer.schema)?;
        }
        let roots = footer.roots_of(&request.schema);
        let mask = footer.check_readable(&roots).map(|()| footer.mask(&roots))?;
        let describe = |(group, at): (&RowGroupMetaData, u64)| {
            let mut part = FilePart::new(at..at + 1);
            part.statistics.rows = Estimate::Exact(group.num_rows().max(0).unsigned_abs());
            part.statistics.bytes = Estimate::Estimated(decoded_size(group, &mask));
            part
        };
        let mut parts: Vec<_> = footer.metadata().row_groups().iter().zip(0..).map(describe).collect();
        for field in request.schema.fields() {
            let figures = guarded(|| Ok(column_statistics(footer, field))).ok().flatten();
            for (part, figures) in parts.iter_mut().zip(figures.unwrap_or_default()) {
                part.statistics.columns.insert(field.name().clone(), figures);
            }
        }
        let tests = &Tests::of(request);
        parts.retain(|part| {
            part.statistics.rows != Estimate::Exact(0) && tests.simple.may_match(&part.statistics)
        });
        let probe = |part: FilePart| async move {
            let may_match =
                bloom::may_match(file, footer, part.range.start as usize, &tests.simple, &tests.columns)
                    .await?;
            Ok::<_, Error>(Vec::from_iter(may_match.then_some(part)))
        };
        let parts: Vec<_> = stream::iter(parts).map(probe).buffered(FILES_AT_ONCE).try_concat().await?;
        // Fetched here, for many files side by side, rather than by each task.
        self.footers.of(file, !parts.is_empty() && !request.filters.is_empty()).await?;
        Ok(parts)
    }

    async fn read(&self, file: &StoredFile, part: Range<u64>, request: &ScanRequest) -> Result<BatchStream> {
        let held =
            self.footers.of(file, !request.filters.is_empty() || !request.runtime_filters.is_empty()).await?;
        let footer = held.footer.named_as(&self.schema);
        if footer.risks_overflow {
            row_group::check_nanoseconds(file, &footer, &self.footers.settings, part.start as usize, request)
                .await?;
        }
        let batches = row_group::read(file, footer, part.start as usize, request).await?;
        // The footer's memory is in use for as long as its rows are read.
        Ok(batches.inspect(move |_| _ = &held).boxed())
    }
}
