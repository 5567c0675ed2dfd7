//! Choosing a scan's files by what the log says of them, and cutting them into splits. No data file is opened.

use std::sync::Arc;

use overhand_sdk::arrow::array::{RecordBatch, RecordBatchOptions};
use overhand_sdk::arrow::datatypes::{Fields, Schema};
use overhand_sdk::{
    ColumnStatistics, Estimate, Filter, JobId, MemoryQuota, Predicate, QuotaReservation, Result, ScanPlan,
    ScanRequest, Split, Statistics, Value,
};
use serde::{Deserialize, Serialize};

use super::{Column, Columns, array_of};
use crate::files::{Splits, describe_constants, passes};

/// A file is cut into up to so many small shares, and beyond that into large ones.
const SMALL_SHARES: u64 = 8;
const SMALL_SHARE_BYTES: u64 = 16 << 20;
const LARGE_SHARE_BYTES: u64 = 128 << 20;
/// What a split takes beside its content.
const BYTES_PER_SPLIT: u64 = 200;

/// `D` is the format's own word on which of its rows are deleted.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct DataFile<D> {
    pub(crate) url: String,
    pub(crate) size: u64,
    /// The columns that have one value in all its rows, by name. The file need not store them.
    pub(crate) constants: Vec<(String, Value)>,
    pub(crate) deletes: D,
}

/// The row groups whose middle lies in one of a file's equal shares.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Share {
    pub(super) index: u64,
    pub(super) of: u64,
}

impl Share {
    pub(crate) const WHOLE: Self = Self { index: 0, of: 1 };
}

/// With the digest of the columns that it was planned for.
#[derive(Serialize, Deserialize)]
pub(super) struct FileSplit<F>(pub(super) F, pub(super) Share, pub(super) JobId);

/// One row, with the `constants` of a file that are among `columns`.
pub(super) fn constant_row(constants: &[(String, Value)], columns: &[Column]) -> Result<RecordBatch> {
    let (mut fields, mut values) = (Vec::new(), Vec::new());
    for (name, value) in constants {
        let Some(column) = columns.iter().find(|column| column.name() == name) else { continue };
        let value = array_of(value, column.field.data_type());
        values.push(value.map_err(|error| error.at(format_args!("partition column `{name}`")))?);
        fields.push(column.field.clone());
    }
    let one = RecordBatchOptions::new().with_row_count(Some(1));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(Fields::from(fields))), values, &one)?)
}

/// False if no row of `file` can pass `filter`, which tests `columns`.
pub(crate) fn may_match<D>(
    filter: &Filter,
    file: &DataFile<D>,
    columns: &[Column],
    mut figures: Statistics,
) -> Result<bool> {
    describe_constants(&constant_row(&file.constants, columns)?, &mut figures);
    Ok(filter.may_match(&figures))
}

pub(crate) struct Planner {
    /// The scan's columns.
    pub(crate) columns: Vec<Column>,
    /// The terms of its filters that statistics can judge.
    pub(crate) filter: Filter,
    predicates: Vec<Predicate>,
    table: Arc<Columns>,
    splits: Splits,
    total: Option<Statistics>,
    bytes: u64,
    memory: QuotaReservation,
}

impl Planner {
    pub(super) fn new(table: Arc<Columns>, request: &ScanRequest, memory: &MemoryQuota) -> Result<Self> {
        let predicates = request.filters.iter().map(|filter| Predicate::new(filter.clone(), &table.schema));
        Ok(Self {
            columns: table.among(&request.schema)?,
            filter: Filter::And(request.filters.iter().filter_map(Filter::from_expr).collect()),
            predicates: predicates.collect::<Result<_>>()?,
            table,
            splits: Splits::default(),
            total: None,
            bytes: 0,
            memory: memory.reservation(),
        })
    }

    /// Plans `file`, unless no row of it can pass. `rows` and the columns' figures leave out deleted rows.
    pub(crate) fn offer<D: Serialize>(&mut self, file: DataFile<D>, mut figures: Statistics) -> Result<()> {
        let row = constant_row(&file.constants, &self.columns).map_err(|error| error.at(&file.url))?;
        describe_constants(&row, &mut figures);
        let is_empty = figures.rows == Estimate::Exact(0);
        if is_empty || !self.filter.may_match(&figures) || !passes(&row, &self.predicates)? {
            return Ok(());
        }
        figures.bytes = Estimate::Estimated(self.decoded_bytes(file.size, figures.rows));
        self.total = Some(Statistics::sum(self.total.iter().chain([&figures])));
        let small = file.size.div_ceil(SMALL_SHARE_BYTES).clamp(1, SMALL_SHARES);
        let of = small.max(file.size / LARGE_SHARE_BYTES);
        let content = serde_json::to_vec(&file).map_or(0, |content| content.len() as u64);
        self.bytes = self.bytes.saturating_add(of.saturating_mul(content + BYTES_PER_SPLIT));
        self.memory.grow_to(self.bytes, "the list of the table's files")?;
        let figures = if of == 1 { figures } else { share_of(figures, of) };
        for index in 0..of {
            let split = Split::new(&FileSplit(&file, Share { index, of }, self.table.digest))?;
            self.splits.push(split.with_statistics(figures.clone()));
        }
        Ok(())
    }

    /// A log has only the size of all columns, compressed. Those of no fixed width are taken to share it.
    fn decoded_bytes(&self, size: u64, rows: Estimate<u64>) -> u64 {
        const COMPRESSION: u64 = 3;
        const OFFSET_BYTES: u64 = 8;
        let (all, size) = (&self.table.all, size.saturating_mul(COMPRESSION));
        let width = |column: &Column| column.field.data_type().primitive_width().map(|width| width as u64);
        let bytes = |column: &Column| match (rows.value(), width(column)) {
            (Some(rows), Some(width)) => rows.saturating_mul(width),
            (rows, _) => {
                rows.unwrap_or(&0).saturating_mul(OFFSET_BYTES).saturating_add(size / all.len() as u64)
            }
        };
        self.columns.iter().map(bytes).fold(0, u64::saturating_add)
    }

    /// The plan, and the memory that its splits take.
    pub(super) fn finish(self) -> (ScanPlan, QuotaReservation) {
        let mut plan = self.splits.into_plan();
        plan.statistics = self.total.unwrap_or(plan.statistics);
        (plan, self.memory)
    }
}

fn share_of(mut figures: Statistics, shares: u64) -> Statistics {
    let divided = |whole: Estimate<u64>| whole.value().map_or(whole, |all| Estimate::Estimated(all / shares));
    let loosened =
        |bound: &Estimate<Value>| bound.value().cloned().map_or(Estimate::Unknown, Estimate::Estimated);
    (figures.rows, figures.bytes) = (divided(figures.rows), divided(figures.bytes));
    for ColumnStatistics { min, max, nulls, .. } in figures.columns.values_mut() {
        (*min, *max) = (loosened(min), loosened(max));
        *nulls = if *nulls == Estimate::Exact(0) { *nulls } else { divided(*nulls) };
    }
    figures
}
