//! Parquet files as a table: its schema, and the row groups that a scan needs.

use std::ops::Range;
use std::sync::Arc;

use overhand_sdk::arrow::datatypes::{SchemaRef, TimeUnit};
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::{BatchStream, Error, Estimate, Expr, Result, ScanRequest, Support, async_trait};
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::file::metadata::RowGroupMetaData;

use super::footers::Footers;
use super::row_group::{self, Tests, decoded_size, projection};
use super::statistics::column_statistics;
use super::{bloom, guarded, schema, types};
use crate::files::FILES_AT_ONCE;
use crate::{FileDecoder, FilePart, StoredFile};

pub(super) struct ParquetDecoder {
    schema: SchemaRef,
    is_inferred: bool,
    footers: Footers,
}

impl ParquetDecoder {
    pub(super) async fn open(
        files: &[StoredFile],
        int96_unit: TimeUnit,
        given: Option<SchemaRef>,
    ) -> Result<Self> {
        let (footers, is_inferred) = (Footers::new(int96_unit), given.is_none());
        let known = &footers;
        let read = |at: usize| async move {
            known.of(&files[at], false).await.map_err(|error| error.at(files[at].name()))
        };
        let found: Vec<_> =
            stream::iter(0..files.len()).map(read).buffered(FILES_AT_ONCE).try_collect().await?;
        let schemas = files.iter().map(StoredFile::name).zip(found.iter().map(ArrowReaderMetadata::schema));
        let schema = match given {
            Some(given) => schema::check_given(&given, schemas).map(|()| given)?,
            None => Arc::new(schema::merge(schemas)?),
        };
        Ok(Self { schema, is_inferred, footers })
    }
}

#[async_trait]
impl FileDecoder for ParquetDecoder {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn support(&self, _filter: &Expr) -> Support {
        Support::Inexact
    }

    async fn parts(&self, file: &StoredFile, request: &ScanRequest) -> Result<Vec<FilePart>> {
        let footer = &self.footers.of(file, false).await?;
        if self.is_inferred {
            schema::check_covered(&self.schema, footer.schema())?;
        }
        let mask = projection(footer, &request.schema);
        types::refuse_intervals(footer, &mask)?;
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
        let footer = self.footers.of(file, !request.filters.is_empty()).await?;
        row_group::read(file, footer, part.start as usize, request).await
    }
}
