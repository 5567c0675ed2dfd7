//! A data file as the log describes it, and how far its statistics can be trusted.

use std::collections::BTreeMap;
use std::sync::Arc;

use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use delta_kernel::engine::to_json_bytes;
use delta_kernel::{Engine, FilteredEngineData, SnapshotRef};
use overhand_sdk::arrow::compute::kernels::cast_utils::string_to_datetime;
use overhand_sdk::arrow::datatypes::DataType;
use overhand_sdk::{ColumnStatistics, Error, ErrorKind, Estimate, Result, Statistics, Value};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::log::{Log, ROOT, engine_in, kernel_error};
use crate::lake::{Column, DataFile, Deletions};

const NANOS_PER_MILLI: i128 = 1_000_000;
/// Spark cuts text in statistics to so many characters.
const TEXT_PREFIX: usize = 32;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct DeletionVector {
    storage_type: String,
    path_or_inline_dv: String,
    offset: Option<i32>,
    size_in_bytes: i32,
    cardinality: i64,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Constants {
    #[serde(default)]
    partition_values: BTreeMap<String, Option<String>>,
}

/// An `add` action, or the row that the kernel's scan makes of one.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Add {
    /// A URI, so percent-encoded.
    pub(super) path: String,
    size: u64,
    stats: Option<String>,
    pub(super) deletion_vector: Option<DeletionVector>,
    #[serde(default)]
    partition_values: BTreeMap<String, Option<String>>,
    #[serde(default)]
    file_constant_values: Constants,
    pub(super) data_change: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Figures {
    num_records: Option<u64>,
    min_values: Json,
    max_values: Json,
    null_count: Json,
}

pub(super) fn damaged_log(cause: serde_json::Error) -> Error {
    Error::from_cause(ErrorKind::InvalidData, cause).at("its log is damaged")
}

/// The batches of the kernel's scan, whose selected rows are the files of `snapshot`.
pub(super) fn scan_batches(
    engine: &dyn Engine,
    snapshot: SnapshotRef,
    mut visit: impl FnMut(FilteredEngineData) -> Result<()>,
) -> Result<()> {
    let scan = snapshot.scan_builder().without_row_transforms().build().map_err(kernel_error)?;
    let mut batches = scan.scan_metadata(engine).map_err(kernel_error)?;
    batches.try_for_each(|batch| visit(batch.map_err(kernel_error)?.scan_files))
}

pub(super) fn for_each_file(
    engine: &dyn Engine,
    snapshot: SnapshotRef,
    mut visit: impl FnMut(Add) -> Result<()>,
) -> Result<()> {
    scan_batches(engine, snapshot, |batch| {
        let lines = to_json_bytes(std::iter::once(Ok(batch))).map_err(kernel_error)?;
        serde_json::Deserializer::from_slice(&lines)
            .into_iter()
            .try_for_each(|add| visit(add.map_err(damaged_log)?))
    })
}

fn decoded(uri: &str) -> Result<String> {
    let text = percent_decode_str(uri).decode_utf8();
    text.map(Into::into)
        .map_err(|_| Error::invalid_data(format!("its log has the path {uri}, which is no UTF-8")))
}

impl Add {
    /// Its partition values stay text, which is parsed where it is needed.
    pub(super) fn to_file(&self, partition: &[Column]) -> Result<DataFile<Option<DeletionVector>>> {
        let constant = |column: &Column| {
            let mut values = self.partition_values.iter().chain(&self.file_constant_values.partition_values);
            let name = column.stored.name();
            let found = values.find(|(own, _)| *own == name || own.to_lowercase() == name.to_lowercase());
            let text = found.and_then(|(_, text)| text.clone()).filter(|text| !text.is_empty());
            (column.name().to_owned(), text.map_or(Value::Null, Value::Text))
        };
        let (constants, deletes) = (partition.iter().map(constant).collect(), self.deletion_vector.clone());
        Ok(DataFile { url: decoded(&self.path)?, size: self.size, constants, deletes })
    }

    /// Statistics only spare work, so any that cannot be read count as unknown.
    pub(super) fn statistics(&self, columns: &[Column]) -> Statistics {
        let figures: Figures =
            self.stats.as_ref().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        let deleted = self.deletion_vector.as_ref().map_or(0, |vector| vector.cardinality.unsigned_abs());
        let mut statistics = Statistics::default();
        statistics.rows = figures
            .num_records
            .and_then(|all| all.checked_sub(deleted))
            .map_or(Estimate::Unknown, Estimate::Exact);
        for column in columns.iter().filter(|column| !column.field.data_type().is_nested()) {
            let (name, data_type, mut own) =
                (column.stored.name(), column.field.data_type(), ColumnStatistics::default());
            own.min = bound(&figures.min_values[name], data_type, false)
                .map_or(Estimate::Unknown, Estimate::Estimated);
            own.max = bound(&figures.max_values[name], data_type, true)
                .map_or(Estimate::Unknown, Estimate::Estimated);
            own.nulls = match figures.null_count[name].as_u64() {
                Some(nulls) if nulls == 0 || deleted == 0 => Estimate::Exact(nulls),
                nulls => nulls.map_or(Estimate::Unknown, Estimate::Estimated),
            };
            statistics.columns.insert(column.name().to_owned(), own);
        }
        statistics
    }

    /// Keeps of its statistics only the count of rows.
    pub(super) fn slimmed(self) -> Self {
        let figures: Option<Figures> = self.stats.as_ref().and_then(|json| serde_json::from_str(json).ok());
        Self {
            stats: figures.and_then(|own| own.num_records).map(|rows| format!(r#"{{"numRecords":{rows}}}"#)),
            ..self
        }
    }
}

/// A bound that holds whichever writer's rounding has made `stated`.
fn bound(stated: &Json, data_type: &DataType, is_max: bool) -> Option<Value> {
    let outward = if is_max { 1 } else { -1 };
    let instant = || string_to_datetime(&chrono::Utc, stated.as_str()?).ok();
    Some(match data_type {
        _ if data_type.is_integer() => Value::Int(stated.as_i64()?),
        // Some writers leave NaN out, yet it is the largest value. The column may once have had single precision.
        _ if data_type.is_floating() => {
            Value::Float((stated.as_f64().filter(|_| !is_max)? as f32).next_down().into())
        }
        DataType::Decimal128(digits, scale) => {
            // Some writers take it through a double, which keeps 15 digits.
            let units = stated.as_f64()? * 10_f64.powi((*scale).into());
            let slack = if *digits > 14 { (units.abs() * 1e-14) as i128 * outward } else { 0 };
            Value::Decimal {
                unscaled: (units.round() as i128).checked_add(slack)?,
                scale: scale.unsigned_abs(),
            }
        }
        DataType::Utf8 => match stated.as_str()? {
            // Older writers end a cut text with a character that others lie above.
            text if is_max
                && (text.chars().count() >= TEXT_PREFIX || text.ends_with(['\u{fffd}', '\u{7f}'])) =>
            {
                Value::Text(format!("{}{1}{1}", text.trim_end_matches(['\u{fffd}', '\u{7f}']), char::MAX))
            }
            text => text.into(),
        },
        DataType::Date32 => Value::Date(instant()?.timestamp().div_euclid(86_400).try_into().ok()?),
        // They are cut to milliseconds.
        DataType::Timestamp(..) => {
            Value::Timestamp((i128::from(instant()?.timestamp_millis()) + outward) * NANOS_PER_MILLI)
        }
        _ => return None,
    })
}

impl DeletionVector {
    pub(super) async fn read(own: Option<&Self>, log: &Log) -> Result<Deletions> {
        let Some(Self { storage_type, path_or_inline_dv, offset, size_in_bytes, cardinality }) = own.cloned()
        else {
            return Ok(Deletions::default());
        };
        // One with an absolute path, as in a shallow clone, lies outside the store that the kernel is given.
        let (elsewhere, path) = match storage_type.as_str() {
            "p" => {
                let place = log.places.of(&decoded(&path_or_inline_dv)?)?;
                let name = path_or_inline_dv.rsplit('/').next().unwrap_or_default();
                (Some(engine_in(&place.parent())?), format!("{ROOT}{name}"))
            }
            _ => (None, path_or_inline_dv),
        };
        let read = move |engine: &dyn Engine| {
            let (storage, root) = (elsewhere.as_deref().unwrap_or(engine).storage_handler(), ROOT.parse());
            let root = root.map_err(Error::external)?;
            let positions = storage_type
                .parse()
                .and_then(|kind| {
                    DeletionVectorDescriptor::try_new(kind, path, offset, size_in_bytes, cardinality)
                })
                .and_then(|vector| vector.read(storage, &root))
                .map_err(|error| kernel_error(error).at("a deletion vector"))?;
            if positions.len() != cardinality.unsigned_abs() {
                return Err(Error::invalid_data(
                    "a deletion vector has another number of rows than the log says",
                ));
            }
            Ok(Deletions { positions: Arc::new(positions), keys: Vec::new() })
        };
        log.run(read).await
    }
}
