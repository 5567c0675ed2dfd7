//! Where and how a persisted partition is kept.

use std::fmt;

/// How rows are kept in memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryForm {
    /// As Arrow batches, which cost nothing to read.
    Arrow,
    /// As packed blocks, which are several times smaller.
    Packed,
}

/// Where a persisted partition is kept, and in how many copies. The default is
/// [`MEMORY_AND_DISK_PACKED`](Self::MEMORY_AND_DISK_PACKED).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StorageLevel {
    pub(crate) memory: Option<MemoryForm>,
    #[doc(hidden)]
    pub uses_disk: bool,
    pub(crate) copies: usize,
}

impl StorageLevel {
    /// Arrow batches in memory. What does not fit is computed again when it is needed.
    pub const MEMORY_ONLY: Self = Self { memory: Some(MemoryForm::Arrow), uses_disk: false, copies: 1 };
    /// As `MEMORY_ONLY`, in packed blocks.
    pub const MEMORY_ONLY_PACKED: Self = Self { memory: Some(MemoryForm::Packed), ..Self::MEMORY_ONLY };
    /// Arrow batches in memory, and in the scratch folders what does not fit.
    pub const MEMORY_AND_DISK: Self = Self { uses_disk: true, ..Self::MEMORY_ONLY };
    /// As `MEMORY_AND_DISK`, in packed blocks.
    pub const MEMORY_AND_DISK_PACKED: Self = Self { uses_disk: true, ..Self::MEMORY_ONLY_PACKED };
    /// Packed blocks in the scratch folders.
    pub const DISK_ONLY: Self = Self { memory: None, ..Self::MEMORY_AND_DISK };

    /// Keeps `copies` in all: the local one, and the others in replica stores.
    #[must_use]
    pub fn replicated(self, copies: usize) -> Self {
        Self { copies: copies.max(1), ..self }
    }

    /// The form in memory, unless it keeps nothing there.
    pub fn memory_form(self) -> Option<MemoryForm> {
        self.memory
    }
}

impl Default for StorageLevel {
    fn default() -> Self {
        Self::MEMORY_AND_DISK_PACKED
    }
}

impl fmt::Display for StorageLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match (self.memory, self.uses_disk) {
            (None, _) => "on disk",
            (Some(MemoryForm::Arrow), false) => "in memory as Arrow",
            (Some(MemoryForm::Arrow), true) => "in memory as Arrow, else on disk",
            (Some(MemoryForm::Packed), false) => "in memory packed",
            (Some(MemoryForm::Packed), true) => "in memory packed, else on disk",
        })?;
        if self.copies > 1 { write!(f, ", in {} copies", self.copies) } else { Ok(()) }
    }
}
