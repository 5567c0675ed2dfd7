//! The names of a checkpoint's files. Those that order its writers are hidden, so that a release which
//! does not know them passes over them.

use overhand_sdk::JobId;
use overhand_sdk::random_id;

use super::manifest::MANIFEST;
use crate::local::finished_name;

/// Not `part-`, which a sink would take for its own, and delete in an overwrite.
const PART_PREFIX: &str = "rows-";
pub(super) const DATA_ENDING: &str = ".blocks";
pub(super) const RECEIPT_ENDING: &str = ".done";
const COMMIT_PREFIX: &str = ".overhand-commit-";
const DRAFT_PREFIX: &str = ".overhand-draft-";

/// Marks the parts of one write, as the first half of each attempt's number.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Owner(u32);

impl Owner {
    pub(super) fn of(job: JobId) -> Self {
        Self((job.0 >> 32 ^ job.0) as u32)
    }

    pub(super) fn new_attempt(self) -> u64 {
        u64::from(self.0) << 32 | random_id() >> 32
    }

    pub(super) fn owns(self, name: &str) -> bool {
        attempt_of(finished_name(name)).is_some_and(|attempt| attempt >> 32 == u64::from(self.0))
    }
}

pub(super) fn part_name(number: u32, attempt: u64, ending: &str) -> String {
    format!("{PART_PREFIX}{number:05}-{attempt:016x}{ending}")
}

pub(super) fn commit_name(generation: u64) -> String {
    format!("{COMMIT_PREFIX}{generation:016x}")
}

pub(super) fn draft_name(job: JobId) -> String {
    format!("{DRAFT_PREFIX}{job}")
}

fn hex(digits: &str) -> Option<u64> {
    let is_hex = digits.len() == 16 && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    u64::from_str_radix(digits, 16).ok().filter(|_| is_hex)
}

/// `None` for all but a commit record.
pub(super) fn generation_of(name: &str) -> Option<u64> {
    hex(name.strip_prefix(COMMIT_PREFIX)?)
}

/// `None` for all but a part or a receipt.
pub(super) fn attempt_of(name: &str) -> Option<u64> {
    let rest = name.strip_prefix(PART_PREFIX)?;
    let (number, attempt) =
        rest.strip_suffix(DATA_ENDING).or(rest.strip_suffix(RECEIPT_ENDING))?.split_once('-')?;
    number.parse::<u32>().ok().and(hex(attempt))
}

/// Whether a checkpoint could have written a file of this name. No other is ever deleted.
pub(super) fn is_ours(name: &str) -> bool {
    let name = finished_name(name);
    let is_draft = name.strip_prefix(DRAFT_PREFIX).and_then(hex).is_some();
    name == MANIFEST || is_draft || attempt_of(name).or(generation_of(name)).is_some()
}
