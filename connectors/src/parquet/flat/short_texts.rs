//! A small dictionary of short texts, such as flags and codes. Arrow's `take` calls `memcpy` for each row, and here a
//! row is one copy of a fixed size.

use std::sync::Arc;

use overhand_sdk::Result;
use overhand_sdk::arrow::array::{Array, ArrayRef, AsArray, StringArray};
use overhand_sdk::arrow::buffer::{Buffer, OffsetBuffer};

const MAX_BYTES: usize = 32;
const MAX_ENTRIES: usize = 1024;

pub(super) struct ShortTexts {
    padded: Vec<[u8; MAX_BYTES]>,
    lens: Vec<u8>,
}

impl ShortTexts {
    pub(super) fn of(entries: &dyn Array) -> Option<Self> {
        let entries = entries.as_string_opt::<i32>().filter(|own| own.len() <= MAX_ENTRIES)?;
        let pad = |entry: Option<&str>| {
            let (entry, mut padded) = (entry?.as_bytes(), [0; MAX_BYTES]);
            padded.get_mut(..entry.len())?.copy_from_slice(entry);
            Some((padded, entry.len() as u8))
        };
        let (padded, lens) = entries.iter().map(pad).collect::<Option<_>>()?;
        Some(Self { padded, lens })
    }

    /// Every code must be in the dictionary.
    pub(super) fn look_up(&self, codes: &[u32]) -> Result<ArrayRef> {
        let (mut offsets, mut end) = (Vec::with_capacity(codes.len() + 1), 0);
        offsets.push(0);
        offsets.extend(codes.iter().map(|code| {
            end += i32::from(self.lens[*code as usize]);
            end
        }));
        // The next text writes over the padding.
        let mut bytes = vec![0; end as usize + MAX_BYTES];
        for (code, start) in codes.iter().zip(&offsets) {
            bytes[*start as usize..][..MAX_BYTES].copy_from_slice(&self.padded[*code as usize]);
        }
        bytes.truncate(end as usize);
        Ok(Arc::new(StringArray::try_new(OffsetBuffer::new(offsets.into()), Buffer::from_vec(bytes), None)?))
    }
}

#[cfg(test)]
mod tests {
    use overhand_sdk::arrow::array::UInt32Array;
    use overhand_sdk::arrow::compute::take;

    use super::*;

    #[test]
    fn it_gives_what_take_gives_or_declines_a_long_entry() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let count = random.u32(1..6);
            let mut text =
                || String::from_iter((0..random.usize(..20)).map(|_| ['a', 'é', '€'][random.usize(..3)]));
            let entries = StringArray::from_iter_values(Vec::from_iter((0..count).map(|_| text())));
            let codes = UInt32Array::from_iter_values((0..random.usize(..100)).map(|_| random.u32(..count)));
            let found = ShortTexts::of(&entries).map(|short| short.look_up(codes.values()).unwrap());
            let is_short = entries.iter().flatten().all(|entry| entry.len() <= MAX_BYTES);
            assert_eq!(found, is_short.then(|| take(&entries, &codes, None).unwrap()));
        }
    }
}
