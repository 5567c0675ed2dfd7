//! What a table asks of the rows and files that are added to it.

use std::num::NonZeroU64;
use std::sync::Arc;

use overhand_sdk::arrow::array::{ArrayRef, RecordBatch};
use overhand_sdk::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef, TimeUnit};
use overhand_sdk::types::{check_nesting, children};
use overhand_sdk::{Error, JobId, Options, Result, SaveMode};

use super::Columns;
use super::conform::{check_fields, conform};
use crate::columns::convert::decoded_type;
use crate::columns::merge::item_of;
use crate::files::StorePath;

pub(crate) const WRITE_OPTIONS: &[&str] = &["compression", "row_group_rows", "file_bytes", "sync"];

/// Iceberg's default.
const DEFAULT_FILE_BYTES: u64 = 512 << 20;

#[derive(Clone)]
pub(crate) struct WriteSettings {
    pub(super) options: Options,
    pub(super) file_bytes: u64,
    /// Whether local files are made to survive a loss of power before the commit names them.
    pub(super) syncs: bool,
}

impl WriteSettings {
    pub(crate) fn new(options: &Options, mode: SaveMode) -> Result<Self> {
        let replaces = matches!(mode, SaveMode::Overwrite | SaveMode::OverwritePartitions | SaveMode::Upsert);
        Ok(Self {
            options: options.clone(),
            file_bytes: options.parse("file_bytes")?.map_or(DEFAULT_FILE_BYTES, NonZeroU64::get),
            syncs: options.parse("sync")?.unwrap_or(false) || replaces,
        })
    }
}

/// Refuses rows that the table may not hold.
pub(crate) type Check = Box<dyn Fn(&RecordBatch) -> Result<()> + Send + Sync>;
type Transform = Box<dyn Fn(&ArrayRef) -> Result<ArrayRef> + Send + Sync>;

pub(crate) struct PartitionField {
    pub(crate) name: String,
    pub(crate) column: usize,
    /// `None` takes the column's values as they are.
    pub(crate) transform: Option<Transform>,
}

pub(crate) struct Layout {
    /// How messages call the table.
    pub(crate) table: String,
    pub(crate) columns: Arc<Columns>,
    pub(crate) partition: Vec<PartitionField>,
    /// Whether files hold the partition columns too.
    pub(crate) stores_partition_columns: bool,
    pub(crate) checks: Vec<Check>,
    /// Where data files go.
    pub(crate) folder: StorePath,
    /// Equal in every process where files are written and checked alike.
    pub(crate) digest: JobId,
}

impl Layout {
    /// Refuses a job whose columns the table cannot take whole.
    pub(crate) fn check_job(&self, job: &Schema) -> Result<()> {
        check_fields(job.fields(), self.columns.schema.fields(), "").map_err(|error| error.at(&self.table))
    }

    /// A job's rows with the table's columns, if they pass its checks.
    pub(super) fn conform(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let checked = |batch| self.checks.iter().try_for_each(|check| check(&batch)).map(|()| batch);
        conform(batch, &self.columns.schema).and_then(checked).map_err(|error| error.at(&self.table))
    }
}

/// The type that lake tables have for values of `data_type`. If they have none, it stays as it is.
pub(super) fn stored_type(data_type: &DataType) -> DataType {
    use DataType as T;
    let member = |field: &FieldRef, name: &str, is_nullable| {
        let stored = Field::new(name, stored_type(field.data_type()), is_nullable);
        Arc::new(stored.with_metadata(field.metadata().clone()))
    };
    match data_type {
        T::Dictionary(..) | T::RunEndEncoded(..) => stored_type(&decoded_type(data_type)),
        T::UInt8 => T::Int16,
        T::UInt16 => T::Int32,
        T::UInt32 => T::Int64,
        T::UInt64 => T::Decimal128(20, 0),
        T::Float16 => T::Float32,
        T::LargeUtf8 | T::Utf8View => T::Utf8,
        T::LargeBinary | T::BinaryView => T::Binary,
        T::Date64 => T::Date32,
        T::Time32(_) | T::Time64(_) => T::Time64(TimeUnit::Microsecond),
        T::Timestamp(_, zone) => T::Timestamp(TimeUnit::Microsecond, zone.as_ref().map(|_| "UTC".into())),
        T::Decimal32(digits, scale) | T::Decimal64(digits, scale) | T::Decimal256(digits @ ..=38, scale) => {
            T::Decimal128(*digits, *scale)
        }
        T::Struct(fields) => {
            T::Struct(fields.iter().map(|field| member(field, field.name(), true)).collect())
        }
        T::Map(entries, _) => {
            let halves = children(entries.data_type()).into_iter().zip([("key", false), ("value", true)]);
            let halves = halves.map(|(half, (name, is_nullable))| member(&half, name, is_nullable));
            T::Map(Field::new("key_value", T::Struct(halves.collect()), false).into(), false)
        }
        other => item_of(other).map_or_else(|| other.clone(), |item| T::List(member(item, "element", true))),
    }
}

/// The columns of a new table for a job's rows. As in Spark, each may hold nulls, so that later jobs fit too.
pub(crate) fn storable_schema(job: &Schema) -> Result<SchemaRef> {
    check_nesting(job)?;
    if job.fields().is_empty() {
        return Err(Error::invalid_argument("a table needs a column"));
    }
    Ok(Arc::new(Schema::new(children(&stored_type(&DataType::Struct(job.fields().clone()))))))
}
