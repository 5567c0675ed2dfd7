//! Fingerprints, over an encoding in which no two values of one type have the same bytes.
//!
//! | value | bytes |
//! | --- | --- |
//! | a number or a boolean | 16, little-endian |
//! | text, bytes | the length, then the bytes |
//! | a list, or an `Option` as a list of one or none | the count, then each item |
//! | a tuple | each part in turn |
//! | one of several kinds | the kind's name as text, then its parts |

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::ops::Range;
use std::path::PathBuf;

use overhand_sdk::arrow::datatypes::{DataType, Field, FieldRef, Schema, UnionMode};
use overhand_sdk::{Error, Result, SortKey};
use overhand_shuffle_core::{MapId, PartitionId};
use serde::Serialize;
use sha2::{Digest as _, Sha256};

/// The first half of a SHA-256.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Digest(u128);

impl Digest {
    pub fn of(parts: impl Encode) -> Self {
        let mut hasher = Sha256::new();
        parts.encode(&mut hasher);
        let hash = hasher.finalize();
        Self(hash.iter().take(size_of::<u128>()).fold(0, |digest, byte| digest << 8 | u128::from(*byte)))
    }

    /// Of the form in which `value` travels between processes. That keeps a literal's type, and a float's bits.
    pub fn of_serialized(value: &impl Serialize) -> Result<Self> {
        serde_json::to_string(value).map(Self::of).map_err(Error::external)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

/// What can go into a [`Digest`]. No value's bytes may be the start of another's.
pub trait Encode {
    fn encode(&self, out: &mut Sha256);
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Encode for $number {
            fn encode(&self, out: &mut Sha256) {
                out.update((*self as u128).to_le_bytes());
            }
        }
    )*};
}

numbers!(bool, i8, i32, i64, u32, u64, u128, usize);

macro_rules! tuples {
    ($(($($part:ident $at:tt),*))*) => {$(
        impl<$($part: Encode),*> Encode for ($($part,)*) {
            fn encode(&self, out: &mut Sha256) {
                $(self.$at.encode(out);)*
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4));

/// Encodes each type as some other value.
macro_rules! by_way_of {
    ($($kind:ty: |$value:ident| $form:expr;)*) => {$(
        impl Encode for $kind {
            fn encode(&self, out: &mut Sha256) {
                let $value = self;
                $form.encode(out);
            }
        }
    )*};
}

by_way_of! {
    str: |text| text.as_bytes();
    String: |text| text.as_bytes();
    Box<[u8]>: |bytes| bytes.as_ref();
    OsStr: |text| text.as_encoded_bytes();
    OsString: |text| text.as_os_str();
    PathBuf: |path| path.as_os_str();
    Digest: |digest| digest.0;
    MapId: |map| map.0;
    PartitionId: |partition| partition.0;
    SortKey: |key| (&key.column, key.descending, key.nulls_first);
    Schema: |schema| (&schema.fields()[..], schema.metadata());
    FieldRef: |field| field.as_ref();
    Field: |field| (field.name(), field.data_type(), field.is_nullable(), field.dict_is_ordered(), field.metadata());
}

impl Encode for [u8] {
    fn encode(&self, out: &mut Sha256) {
        self.len().encode(out);
        out.update(self);
    }
}

impl<T: Encode + ?Sized> Encode for &T {
    fn encode(&self, out: &mut Sha256) {
        (**self).encode(out);
    }
}

impl<T: Encode> Encode for [T] {
    fn encode(&self, out: &mut Sha256) {
        self.len().encode(out);
        self.iter().for_each(|item| item.encode(out));
    }
}

impl<T: Encode> Encode for Vec<T> {
    fn encode(&self, out: &mut Sha256) {
        self.as_slice().encode(out);
    }
}

impl<T: Encode> Encode for Option<T> {
    fn encode(&self, out: &mut Sha256) {
        self.as_slice().encode(out);
    }
}

impl<T: Encode> Encode for Range<T> {
    fn encode(&self, out: &mut Sha256) {
        (&self.start, &self.end).encode(out);
    }
}

impl Encode for HashMap<String, String> {
    fn encode(&self, out: &mut Sha256) {
        let mut pairs = Vec::from_iter(self);
        pairs.sort();
        pairs.encode(out);
    }
}

impl Encode for DataType {
    fn encode(&self, out: &mut Sha256) {
        match self {
            Self::List(item) => ("list", item).encode(out),
            Self::LargeList(item) => ("large list", item).encode(out),
            Self::ListView(item) => ("list view", item).encode(out),
            Self::LargeListView(item) => ("large list view", item).encode(out),
            Self::FixedSizeList(item, size) => ("fixed-size list", item, size).encode(out),
            Self::Map(entry, is_sorted) => ("map", entry, is_sorted).encode(out),
            Self::Struct(fields) => ("struct", &fields[..]).encode(out),
            Self::Union(variants, mode) => {
                ("union", Vec::from_iter(variants.iter()), *mode == UnionMode::Dense).encode(out)
            }
            Self::Dictionary(keys, values) => ("dictionary", &**keys, &**values).encode(out),
            Self::RunEndEncoded(ends, values) => ("runs", ends, values).encode(out),
            // The name that Arrow parses back, with its unit, zone, precision or width.
            flat => ("flat", flat.to_string()).encode(out),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_cannot_run_into_each_other() {
        assert_ne!(Digest::of(("ab", "c")), Digest::of(("a", "bc")));
        assert_ne!(Digest::of(vec!["a, b"]), Digest::of(vec!["a", "b"]));
        assert_ne!(Digest::of((vec![1], vec![2, 3])), Digest::of((vec![1, 2], vec![3])));
        assert_ne!(Digest::of(Some(None::<u32>)), Digest::of(None::<Option<u32>>));
    }

    #[test]
    fn every_part_of_a_nested_field_counts() {
        let item = Field::new("item", DataType::Int64, true);
        let items = [
            item.clone(),
            item.clone().with_name("element"),
            item.clone().with_nullable(false),
            item.clone().with_data_type(DataType::Decimal128(9, 2)),
            item.clone().with_data_type(DataType::Decimal128(9, 3)),
            item.with_metadata([("unit".to_owned(), "m".to_owned())].into()),
        ];
        let nested = |item| Field::new_struct("s", vec![Field::new_list("l", item, true)], true);
        let digests = std::collections::HashSet::from(items.map(nested).map(Digest::of));
        assert_eq!(digests.len(), 6);
    }
}
