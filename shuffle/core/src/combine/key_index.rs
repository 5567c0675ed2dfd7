//! Numbering the distinct keys of a table, in the order in which they first appear.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use overhand_sdk::Result;
use overhand_sdk::arrow::array::{ArrayRef, RecordBatch};
use overhand_sdk::arrow::buffer::{MutableBuffer, NullBuffer};
use overhand_sdk::arrow::datatypes::{DataType, Schema};
use overhand_sdk::arrow::row::Rows;

use crate::keys::{KeyEncoder, canonical};
use crate::normalize::{primitive_array, primitive_bytes};

const MAX_WORDS: usize = 4;

/// The number of each distinct key, which is its group.
pub trait KeyIndex: Send + Sync {
    /// Appends the group of each row, and makes groups for new keys.
    fn assign(&mut self, normalized: &RecordBatch, groups: &mut Vec<u32>) -> Result<()>;

    /// The group of each row whose key has one.
    fn find(&self, normalized: &RecordBatch) -> Result<Vec<Option<u32>>>;

    /// How many groups there are.
    fn groups(&self) -> usize;

    /// The bytes that it holds.
    fn memory(&self) -> usize;

    /// Columns with each group's key. Leaves no groups.
    fn take_keys(&mut self) -> Result<Vec<ArrayRef>>;
}

/// An empty index of those `columns`.
pub fn key_index(normalized: &Schema, columns: Vec<usize>) -> Result<Box<dyn KeyIndex>> {
    let Some((fields, words)) = lay_out(normalized, &columns) else {
        let encoder = KeyEncoder::ascending(normalized, columns)?;
        return Ok(Box::new(ByBytes { keys: encoder.no_rows(), encoder, slots: Slots::default() }));
    };
    Ok(match words {
        0 | 1 => ByWords::<1>::boxed(fields),
        2 => ByWords::<2>::boxed(fields),
        3 => ByWords::<3>::boxed(fields),
        _ => ByWords::<MAX_WORDS>::boxed(fields),
    })
}

#[derive(Default)]
struct Slots {
    /// The hash is kept beside the group, so that growing does not touch the keys.
    table: HashTable<(u32, u32)>,
    hasher: RandomState,
}

impl Slots {
    /// The key's hash, and the group for which `is_match` holds.
    #[inline(always)]
    fn find(&self, key: impl Hash, is_match: impl Fn(usize) -> bool) -> (u32, Option<u32>) {
        let hash = (self.hasher.hash_one(key) >> 32) as u32;
        let is_same = |(other, group): &(u32, u32)| *other == hash && is_match(*group as usize);
        (hash, self.table.find(widen(hash), is_same).map(|(_, group)| *group))
    }

    /// The group for which `is_match` holds, or else the next free one.
    #[inline(always)]
    fn group_of(&mut self, key: impl Hash, is_match: impl Fn(usize) -> bool) -> usize {
        let (hash, found) = self.find(key, is_match);
        if let Some(group) = found {
            return group as usize;
        }
        let next = self.table.len();
        self.table.insert_unique(widen(hash), (hash, next as u32), |(hash, _)| widen(*hash));
        next
    }
}

#[inline(always)]
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

/// Keys of any type, in Arrow's row format.
struct ByBytes {
    encoder: KeyEncoder,
    keys: Rows,
    slots: Slots,
}

impl KeyIndex for ByBytes {
    fn assign(&mut self, normalized: &RecordBatch, groups: &mut Vec<u32>) -> Result<()> {
        for key in &self.encoder.encode(normalized)? {
            let group = self.slots.group_of(key.data(), |group| self.keys.row(group) == key);
            if group == self.keys.num_rows() {
                self.keys.push(key);
            }
            groups.push(group as u32);
        }
        Ok(())
    }

    fn find(&self, normalized: &RecordBatch) -> Result<Vec<Option<u32>>> {
        let keys = self.encoder.encode(normalized)?;
        Ok(keys
            .iter()
            .map(|key| self.slots.find(key.data(), |group| self.keys.row(group) == key).1)
            .collect())
    }

    fn groups(&self) -> usize {
        self.keys.num_rows()
    }

    fn memory(&self) -> usize {
        self.keys.size() + self.slots.table.allocation_size()
    }

    fn take_keys(&mut self) -> Result<Vec<ArrayRef>> {
        self.slots = Slots::default();
        let keys = std::mem::replace(&mut self.keys, self.encoder.no_rows());
        Ok(self.encoder.converter().convert_rows(&keys)?)
    }
}

/// Where a fixed-width column lies in a key's bytes.
struct KeyField {
    column: usize,
    data_type: DataType,
    start: usize,
    width: usize,
    /// A byte that is 1 where the value is null.
    null_flag: Option<usize>,
}

/// Lays fixed-width columns end to end, if they fit in a few words.
fn lay_out(normalized: &Schema, columns: &[usize]) -> Option<(Vec<KeyField>, usize)> {
    let (mut fields, mut end) = (Vec::new(), 0);
    for &column in columns {
        let field = normalized.field(column);
        let (start, width) = (end, field.data_type().primitive_width()?);
        let null_flag = field.is_nullable().then_some(start + width);
        end = start + width + usize::from(field.is_nullable());
        fields.push(KeyField { column, data_type: field.data_type().clone(), start, width, null_flag });
    }
    Some((fields, end.div_ceil(8))).filter(|(_, words)| *words <= MAX_WORDS)
}

/// Fixed-width keys, which hash and compare as a few words.
struct ByWords<const N: usize> {
    fields: Vec<KeyField>,
    keys: Vec<[[u8; 8]; N]>,
    slots: Slots,
}

impl<const N: usize> ByWords<N> {
    fn boxed(fields: Vec<KeyField>) -> Box<dyn KeyIndex> {
        Box::new(Self { fields, keys: Vec::new(), slots: Slots::default() })
    }

    fn pack(&self, normalized: &RecordBatch) -> Result<Vec<[[u8; 8]; N]>> {
        let mut keys = vec![[[0; 8]; N]; normalized.num_rows()];
        for field in &self.fields {
            let column = canonical(normalized.column(field.column))?;
            let values = primitive_bytes(&column)?;
            with_constant_width(field.width, |width| {
                for (key, value) in keys.iter_mut().zip(values.chunks_exact(width)) {
                    key.as_flattened_mut()[field.start..][..width].copy_from_slice(value);
                }
            });
            if let Some((nulls, flag)) = column.nulls().zip(field.null_flag) {
                for row in (!nulls.inner()).set_indices() {
                    keys[row].as_flattened_mut()[field.start..flag].fill(0);
                    keys[row].as_flattened_mut()[flag] = 1;
                }
            }
        }
        Ok(keys)
    }
}

/// Lets the compiler turn copies of the usual widths into single moves.
#[inline(always)]
fn with_constant_width(width: usize, mut body: impl FnMut(usize)) {
    match width {
        4 => body(4),
        8 => body(8),
        other => body(other),
    }
}

/// Hashes a word at a time.
struct Words<const N: usize>([[u8; 8]; N]);

impl<const N: usize> Hash for Words<N> {
    #[inline(always)]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.iter().for_each(|word| hasher.write_u64(u64::from_ne_bytes(*word)));
    }
}

impl<const N: usize> KeyIndex for ByWords<N> {
    fn assign(&mut self, normalized: &RecordBatch, groups: &mut Vec<u32>) -> Result<()> {
        for key in self.pack(normalized)? {
            let group = self.slots.group_of(Words(key), |group| self.keys[group] == key);
            if group == self.keys.len() {
                self.keys.push(key);
            }
            groups.push(group as u32);
        }
        Ok(())
    }

    fn find(&self, normalized: &RecordBatch) -> Result<Vec<Option<u32>>> {
        let find = |key| self.slots.find(Words(key), |group| self.keys[group] == key).1;
        Ok(self.pack(normalized)?.into_iter().map(find).collect())
    }

    fn groups(&self) -> usize {
        self.keys.len()
    }

    fn memory(&self) -> usize {
        self.keys.capacity() * N * 8 + self.slots.table.allocation_size()
    }

    fn take_keys(&mut self) -> Result<Vec<ArrayRef>> {
        self.slots = Slots::default();
        let keys = std::mem::take(&mut self.keys);
        let column = |field: &KeyField| {
            let mut values = MutableBuffer::with_capacity(keys.len() * field.width);
            with_constant_width(field.width, |width| {
                keys.iter()
                    .for_each(|key| values.extend_from_slice(&key.as_flattened()[field.start..][..width]));
            });
            let nulls =
                field.null_flag.map(|flag| keys.iter().map(|key| key.as_flattened()[flag] == 0).collect());
            let nulls = nulls.filter(|nulls: &NullBuffer| nulls.null_count() > 0);
            primitive_array(&field.data_type, values.into(), nulls)
        };
        self.fields.iter().map(column).collect()
    }
}
