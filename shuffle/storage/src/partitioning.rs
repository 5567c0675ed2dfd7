//! What is known of how rows lie in partitions, so that no shuffle is done twice.

use overhand_sdk::{ScanPlan, SortKey};
use serde::{Deserialize, Serialize};

/// Checkpoints store it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Partitioning {
    /// Rows that agree in these are in one partition. Empty if unknown.
    pub keys: Vec<String>,
    /// Set where partitions are numbered. With `keys`, a row's number comes from Spark's hash.
    pub count: Option<u32>,
    /// The order within each partition.
    pub ordering: Vec<SortKey>,
    /// Whether that order also holds from each partition to the next.
    pub is_sorted: bool,
}

impl Partitioning {
    pub fn of_scan(plan: &ScanPlan) -> Self {
        let numbers: Option<Vec<u32>> = plan.splits.iter().map(|split| split.partition()).collect();
        let are_numbered = |count: &u32| {
            numbers.as_ref().is_some_and(|all| all.is_sorted_by(|a, b| a < b) && all.last() < Some(count))
        };
        Self {
            keys: plan.partitioning.clone(),
            count: plan.partitions.filter(are_numbered),
            ordering: plan.ordering.clone(),
            is_sorted: plan.is_sorted,
        }
    }

    /// The partitioning once each column has the name that `renamed` gives it, or is gone.
    pub fn renamed(self, renamed: impl Fn(&str) -> Option<String>) -> Self {
        let keys = self.keys.iter().map(|key| renamed(key)).collect::<Option<_>>().unwrap_or_default();
        let keep = |mut key: SortKey| {
            key.column = renamed(&key.column)?;
            Some(key)
        };
        let ordering: Vec<_> = self.ordering.into_iter().map_while(keep).collect();
        Self { keys, count: self.count, is_sorted: self.is_sorted && !ordering.is_empty(), ordering }
    }
}
