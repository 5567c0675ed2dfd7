//! Parquet files for a caller whose own catalog says what their columns are.

use std::ops::Range;
use std::sync::Arc;

use overhand_sdk::arrow::datatypes::{Field, FieldRef, Fields, Schema};
use overhand_sdk::{
    BatchStream, ColumnStatistics, Estimate, MemoryQuota, Options, Result, ScanRequest, Statistics,
};
use parquet::file::metadata::RowGroupMetaData;

use super::footer::Footer;
use super::footers::{Footers, Held};
use super::row_group::{self, Tests};
use super::settings::Settings;
use super::statistics::column_statistics;
use super::{bloom, guarded};
use crate::StoredFile;

/// It passes over a stored Arrow schema, which may lack the field ids that Parquet's own has.
pub(crate) struct PlainReader(Footers);

impl PlainReader {
    pub(crate) fn new(options: &Options, memory: &MemoryQuota) -> Result<Self> {
        Ok(Self(Footers::new(Settings { uses_arrow_schema: false, ..Settings::new(options)? }, memory)))
    }

    pub(crate) async fn open(&self, file: StoredFile, wants_page_index: bool) -> Result<OpenFile> {
        let held = self.0.of(&file, wants_page_index).await?;
        Ok(OpenFile { file, footer: held.footer.clone(), _held: held })
    }
}

pub(crate) struct OpenFile {
    file: StoredFile,
    footer: Footer,
    _held: Arc<Held>,
}

impl OpenFile {
    pub(crate) fn fields(&self) -> Fields {
        self.footer.schema.fields().clone()
    }

    /// Requests then know its columns by `names`.
    pub(crate) fn rename(&mut self, names: Vec<String>) {
        let named = |(field, name): (&FieldRef, String)| field.as_ref().clone().with_name(name);
        self.footer.schema =
            Arc::new(Schema::new(Fields::from_iter(self.fields().iter().zip(names).map(named))));
    }

    /// The positions of each row group's rows.
    pub(crate) fn rows_of_groups(&self) -> Vec<Range<u64>> {
        let mut end = 0_u64;
        let span = |group: &RowGroupMetaData| {
            let start = end;
            end = end.saturating_add(group.num_rows().max(0).unsigned_abs());
            start..end
        };
        self.footer.metadata().row_groups().iter().map(span).collect()
    }

    /// The row groups whose middle row lies in one of so many equal `shares` of all rows.
    pub(crate) fn groups_in_share(&self, share: u64, shares: u64) -> Vec<usize> {
        let spans = self.rows_of_groups();
        let total = u128::from(spans.last().map_or(0, |last| last.end));
        let share_of =
            |rows: &Range<u64>| u128::from(rows.start.midpoint(rows.end)) * u128::from(shares) / total;
        (0..spans.len())
            .filter(|at| !spans[*at].is_empty() && share_of(&spans[*at]) == share.into())
            .collect()
    }

    fn statistics_of_groups<'a>(&self, fields: impl Iterator<Item = &'a Field>) -> Vec<Statistics> {
        let mut groups = vec![Statistics::default(); self.footer.metadata().num_row_groups()];
        for (group, rows) in groups.iter_mut().zip(self.rows_of_groups()) {
            group.rows = Estimate::Exact(rows.end - rows.start);
        }
        for field in fields {
            let figures = guarded(|| Ok(column_statistics(&self.footer, field))).ok().flatten();
            for (group, figures) in groups.iter_mut().zip(figures.unwrap_or_default()) {
                group.columns.insert(field.name().clone(), figures);
            }
        }
        groups
    }

    /// The figures of one column in the whole file.
    pub(crate) fn statistics(&self, field: &Field) -> ColumnStatistics {
        let mut total = Statistics::sum(&self.statistics_of_groups([field].into_iter()));
        total.columns.remove(field.name()).unwrap_or_default()
    }

    pub(crate) async fn groups_that_may_match(
        &self,
        groups: Vec<usize>,
        request: &ScanRequest,
    ) -> Result<Vec<usize>> {
        let (tests, mut kept) = (Tests::of(request), Vec::new());
        let figures = self.statistics_of_groups(tests.columns.fields().iter().map(AsRef::as_ref));
        for group in groups {
            if tests.simple.may_match(&figures[group])
                && bloom::may_match(&self.file, &self.footer, group, &tests.simple, &tests.columns).await?
            {
                kept.push(group);
            }
        }
        Ok(kept)
    }

    pub(crate) async fn read(&self, group: usize, request: &ScanRequest) -> Result<BatchStream> {
        self.footer.check_readable(&self.footer.roots_of(&request.schema))?;
        row_group::read(&self.file, self.footer.clone(), group, request).await
    }
}
