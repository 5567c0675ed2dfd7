//! Where a small block lies in its file, as one number that the scheduler passes from writer to reader.
//!
//! It travels as the block's count of batches, which Ballista carries but never uses, and spares
//! the reader a request for the index. Beside a large block that request costs little.

use std::ops::Range;

const LEN_BITS: u32 = 20;
/// Ballista sends the count as a signed number.
const START_BITS: u32 = 63 - LEN_BITS;
const UNTOLD: u64 = 0;

pub(super) fn pack(bytes: Range<u64>) -> u64 {
    let len = bytes.end - bytes.start;
    if len >> LEN_BITS == 0 && bytes.start >> START_BITS == 0 {
        bytes.start << LEN_BITS | len
    } else {
        UNTOLD
    }
}

pub(super) fn unpack(packed: i64) -> Option<Range<u64>> {
    let packed = u64::try_from(packed).ok().filter(|packed| *packed != UNTOLD)?;
    let (start, len) = (packed >> LEN_BITS, packed % (1 << LEN_BITS));
    Some(start..start + len)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_extent_arrives_exactly_or_not_at_all() {
        let sent = |start: u64, len: u64| unpack(pack(start..start + len) as i64);
        let (last_start, longest) = ((1 << 43) - 1, (1 << 20) - 1);
        for (start, len) in [(0, 1), (7, 300), (0, longest), (last_start, longest)] {
            assert_eq!(sent(start, len), Some(start..start + len));
        }
        assert_eq!([sent(7, longest + 1), sent(last_start + 1, 1), unpack(-1)], [None, None, None]);
    }
}
