//! Varints, and reading stored bytes without trusting them.

use overhand_sdk::{Error, Result};

use crate::block::damaged;

/// Seven bits to a byte, lowest first.
#[inline]
pub fn write_varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline]
pub(super) fn write_zigzag(value: i64, out: &mut Vec<u8>) {
    write_varint(((value << 1) ^ (value >> 63)) as u64, out);
}

/// The stored bytes that are still to be read.
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub(crate) fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.0.split_off(..len).ok_or_else(ends_early)
    }

    #[inline]
    pub(crate) fn byte(&mut self) -> Result<u8> {
        self.0.split_off_first().copied().ok_or_else(ends_early)
    }

    #[inline]
    pub(crate) fn varint(&mut self) -> Result<u64> {
        let mut value = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(out_of_range())
    }

    #[inline]
    pub(super) fn zigzag(&mut self) -> Result<i64> {
        self.varint().map(|value| (value >> 1) as i64 ^ -((value & 1) as i64))
    }

    /// A varint that is at most `most`.
    #[inline]
    pub fn count(&mut self, most: usize) -> Result<usize> {
        usize::try_from(self.varint()?).ok().filter(|count| *count <= most).ok_or_else(out_of_range)
    }
}

#[cold]
fn ends_early() -> Error {
    damaged("it ends early")
}

#[cold]
pub(super) fn out_of_range() -> Error {
    damaged("a number in it is out of range")
}
