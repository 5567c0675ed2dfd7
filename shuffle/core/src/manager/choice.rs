//! Spark's rule for choosing a writer.

use overhand_sdk::{Error, Result};

use crate::{HandleKind, ShuffleConfig, ShuffleDependency, WriterChoice};

/// Spark packs a partition id into 24 bits.
const MAX_SERIALIZED_PARTITIONS: u32 = 1 << 24;

/// The writer for `dependency`, and why.
pub fn choose_writer(dependency: &ShuffleDependency, config: &ShuffleConfig) -> Result<WriterChoice> {
    let (partitions, threshold) = (dependency.partitioner.partitions(), config.bypass_merge_threshold);
    let serializer = dependency.serializer;
    let against_both = dependency.map_side_combine.then(|| "rows are combined on the map side".to_owned());
    let against_serialized = against_both.clone().or_else(|| {
        if !serializer.is_relocatable() {
            return Some(format!("{serializer} is not relocatable"));
        }
        (partitions > MAX_SERIALIZED_PARTITIONS).then(|| {
            format!("{partitions} partitions are over the serialized limit of {MAX_SERIALIZED_PARTITIONS}")
        })
    });
    let too_many = format!("{partitions} partitions are over the bypass threshold of {threshold}");
    let (kind, reason) = match (config.forced_writer, against_both, against_serialized) {
        (Some(kind @ HandleKind::BypassMergeSort), Some(obstacle), _)
        | (Some(kind @ HandleKind::Serialized), _, Some(obstacle)) => {
            return Err(Error::invalid_argument(format!("cannot force the {kind} writer: {obstacle}")));
        }
        (Some(kind), ..) => (kind, "the configuration forces it".to_owned()),
        (None, Some(combines), _) => (HandleKind::Base, combines),
        (None, None, _) if partitions <= threshold => (
            HandleKind::BypassMergeSort,
            format!(
                "no map-side combine, and the partition count {partitions} is within the bypass threshold of {threshold}"
            ),
        ),
        (None, None, None) => {
            (HandleKind::Serialized, format!("{too_many}, and {serializer} is relocatable"))
        }
        (None, None, Some(obstacle)) => (HandleKind::Base, format!("{too_many}, and {obstacle}")),
    };
    Ok(WriterChoice::new(kind, reason))
}
